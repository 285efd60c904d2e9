"""Values that are likely to stand for "unknown", such as -999, or 0 for a pulse not taken."""

import numpy as np
import pandas as pd

from timv_core.arrays import Floats, Indices
from timv_core.vocabulary import DASHES, NULL_WORDS

_STOCK_NUMBERS = [sign * (10**digits - 1) for sign in (1, -1) for digits in range(1, 10)] + [-1]
_MOST_AT_ONE_END = 4  # as in 997, 998 and 999, for three reasons why an answer is missing
_FEWEST_ROWS, _LEAST_SHARE = 5, 0.003  # for any other number to count as frequent
_FEWEST_OTHERS = 10  # among fewer distinct values, each lies apart from the rest
_JUDGED_ROWS = 20_000
_GROUPS = 20


def likely_sentinels(values: pd.DataFrame, names: list[str]) -> dict[str, list[int | float | str]]:
    found = {
        name: _far_numbers(cells)
        if (cells := values[name].dropna()).dtype.kind == "f"
        else _words(cells)
        for name in names
    }
    for name, marks in dict(found).items():
        # Zeros that come together, as in a row where nothing was measured, explain nothing.
        others = [n for n in values if n != name and not set(found.get(n, ())) & set(marks)]
        found[name] = [mark for mark in marks if not _is_real(mark, values[name], values[others])]
    return {name: marks for name, marks in found.items() if marks}


def _words(cells: pd.Series) -> list[int | float | str]:
    distinct = cells.drop_duplicates()
    words = distinct.str.strip().str.lower()
    has_signs = (words == "+").any()  # then a dash is a minus
    return sorted(distinct[words.isin(NULL_WORDS if has_signs else NULL_WORDS | DASHES)])


def _far_numbers(cells: pd.Series) -> list[int | float | str]:
    distinct, counts = np.unique(cells[np.isfinite(cells)], return_counts=True)
    low = _far_at_start(distinct, counts)
    high = _far_at_start(distinct[low:][::-1], counts[low:][::-1])
    ends = [*distinct[:low].tolist(), *distinct[len(distinct) - high :].tolist()]
    return [int(value) if value.is_integer() else value for value in ends]


def _far_at_start(distinct: Floats, counts: Indices) -> int:
    """How many of the first values lie apart from all that follow them."""
    for size in range(min(_MOST_AT_ONE_END, len(distinct) - 3), 0, -1):
        marks, rest, weights = distinct[:size], distinct[size:], counts[size:]
        is_frequent = counts[:size] >= max(_FEWEST_ROWS, _LEAST_SHARE * counts.sum())
        is_frequent &= len(rest) >= _FEWEST_OTHERS
        if not (is_frequent | np.isin(marks, _STOCK_NUMBERS)).all():
            continue
        edge, quartile = rest[np.searchsorted(np.cumsum(weights) / weights.sum(), [0.01, 0.25])]
        is_far = abs(marks[-1] - rest[0]) > np.ptp(rest)
        # The other values thin out well before they reach it.
        is_detached = abs(marks[-1] - rest[0]) > max(
            abs(quartile - edge), 2 * abs(rest[1] - rest[0])
        )
        is_spike = counts[size - 1] > 2 * weights[0] + 1
        is_negative = marks[-1] < 0 <= rest.min() and (is_detached or (size == 1 and is_spike))
        is_zero = marks[-1] == 0 < rest.min() and is_detached
        if is_far or is_negative or is_zero:
            return size
    return 0


def _is_real(mark: int | float | str, cells: pd.Series, others: pd.DataFrame) -> bool:
    """Another column explains a real value: the area 0 of no garage, or Namibia's code NA."""
    is_mark = cells[:_JUDGED_ROWS].dropna() == mark
    if isinstance(mark, str):
        return _is_explained(is_mark, others, 0.75)
    is_common = is_mark.mean() > 0.5
    return mark not in _STOCK_NUMBERS and (is_common or _is_explained(is_mark, others, 0.25))


def _is_explained(is_mark: pd.Series, others: pd.DataFrame, least: float) -> bool:
    """Whether some column saves that share of the mistakes of always guessing one way."""
    marked = is_mark.sum()
    mistakes = min(marked, len(is_mark) - marked)
    for _, other in others.loc[is_mark.index].items():
        if other.dtype.kind == "f" and other.nunique() > _GROUPS:
            other = np.ceil(other.rank(pct=True, method="min") * _GROUPS)
        groups = is_mark.groupby(other, dropna=False).agg(["sum", "size"])
        # A group must be marked in two more rows than not, or small ones would explain anything.
        left = marked - (2 * groups["sum"] - groups["size"] - 1).clip(lower=0).sum()
        if mistakes - left > max(least * mistakes, 2):
            return True
    return False
