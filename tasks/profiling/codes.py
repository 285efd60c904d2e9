"""Telling codes from amounts among whole numbers, by their values alone.

Rows with nearly the same amount are alike in other columns. Rows with nearly the same customer
number are strangers, while rows with exactly the same one are alike.
"""

from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from timv_core.arrays import Floats, Indices

Meaning = Literal["amount", "label", "key", "ordered key"]

_ROWS = 10_000
_MOST_CELLS = 300_000
_FEWEST_ROWS = 100
_FEWEST_KEYS = 30  # fewer distinct values are labels, such as payment types
_MANY_KEYS = 100
_SIGMAS = 4
_LEAST_LIKENESS = 0.1
_LEAST_KEPT = 0.3  # of the likeness of equal values, by neighbouring ones, if order matters


class Codes:
    def __init__(self, values: pd.DataFrame) -> None:
        self.values = values[: max(min(_ROWS, _MOST_CELLS // max(values.shape[1], 1)), 2000)]

    def meaning(self, name: str) -> Meaning:
        """An ordered key rises with something, such as a signing date, so its size informs."""
        cells = self.values[name].to_numpy()
        rows = np.flatnonzero(np.isfinite(cells))
        distinct, groups, counts = np.unique(cells[rows], return_inverse=True, return_counts=True)
        if len(rows) < _FEWEST_ROWS or len(distinct) < 3 or (distinct % 1).any() or distinct[0] < 0:
            return "amount"
        is_few = len(distinct) < _FEWEST_KEYS
        is_count = distinct[0] == 0 and counts[0] > len(rows) / 2
        if is_count or len(distinct) > 0.9 * len(rows) or not (is_few or _is_even(distinct)):
            return "amount"
        same, near, noise = self._likeness(name, rows, groups, len(distinct))
        related = same > _LEAST_LIKENESS + noise[0]
        is_ordered = ((near > _LEAST_LIKENESS / 2 + noise[1]) & (near > _LEAST_KEPT * same)).any()
        if is_few:
            is_label = related.any() and near[related].sum() < _LEAST_KEPT / 3 * same[related].sum()
            return "label" if is_label and not is_ordered else "amount"
        jumps = related & (near < _LEAST_KEPT * same) & (same - near > noise[2])
        if is_ordered:
            is_key = len(distinct) >= _MANY_KEYS and (jumps & (same > 0.9)).any()
            return "ordered key" if is_key else "amount"
        is_drawn = len(distinct) >= _MANY_KEYS and _is_even(np.sort(cells[rows]))
        return "key" if jumps.any() or is_drawn else "amount"

    @cached_property
    def _ranks(self) -> tuple[Floats, Floats]:
        """Rows by columns, and for each column what makes any two categories differ by 1."""
        is_number = np.array([dtype.kind == "f" for dtype in self.values.dtypes])
        ranks = self.values.rank(method="average", pct=True).to_numpy(np.float64, na_value=np.nan)
        return ranks, np.where(is_number, 1, 1e9)

    def _likeness(
        self, name: str, rows: Indices, groups: Indices, count: int
    ) -> tuple[Floats, Floats, Floats]:
        """For each other column, how much less rows differ in it than rows with distant values do,
        if their values are the same and if they are neighbours. Also the noise in those two and
        in their difference."""
        random = np.random.default_rng(0)
        order = np.argsort(groups + random.random(len(groups)))
        rows, groups = rows[order], groups[order]
        starts = np.searchsorted(groups, np.arange(count + 1))

        def any_row_of(chosen: Indices) -> Indices:
            return rows[random.integers(starts[chosen], starts[chosen + 1])]

        repeats = groups[1:] == groups[:-1]
        below, others = groups < count - 1, random.permutation(groups)
        distant = np.abs(groups - others) > 1
        same, near, far = (
            self._differences(*pairs)
            for pairs in (
                (rows[1:][repeats], rows[:-1][repeats]),
                (rows[below], any_row_of(groups[below] + 1)),
                (rows[distant], any_row_of(others[distant])),
            )
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = np.hypot([same[1], near[1], same[1]], [far[1], far[1], near[1]])
            if count >= _FEWEST_KEYS:  # rows of one value are one piece of evidence
                noise[1:] = np.maximum(
                    noise[1:],
                    far[1] * np.sqrt(distant.sum() / count) * (1 - same[0] / far[0]).clip(0),
                )
            is_usable = (self.values.columns != name) & (far[0] > 0)
            same_likeness, near_likeness = (
                np.where(is_usable, 1 - part[0] / far[0], 0) for part in (same, near)
            )
            return same_likeness, near_likeness, _SIGMAS * noise / far[0]

    def _differences(self, ones: Indices, others: Indices) -> tuple[Floats, Floats]:
        """The mean for each column, and its standard error."""
        ranks, scales = self._ranks
        apart = np.minimum(np.abs(ranks[ones] - ranks[others]) * scales, 1)
        pairs = np.maximum((~np.isnan(apart)).sum(axis=0), 1e-9)
        mean = np.nansum(apart, axis=0) / pairs
        variance = np.nansum((apart - mean) ** 2, axis=0) / pairs
        return mean, np.sqrt((variance + 0.25 / pairs) / pairs)


def _is_even(ordered: Floats) -> bool:
    """Whether the values spread evenly over their range, as serial and random numbers do."""
    spread = (ordered - ordered[0]) / np.ptp(ordered)
    evenly = np.linspace(0, 1, len(ordered))
    return bool(np.abs(spread - evenly).max() < 0.05 + 1.5 / np.sqrt(len(np.unique(ordered))))
