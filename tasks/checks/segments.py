"""An outage in one segment, such as a region, which the whole table's NULL rate would hide."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from timv.schemas.config import Config
from timv.schemas.records import Baseline, Census, SegmentRates
from timv.schemas.table import Role
from timv.tasks.warehouse.reading import Rows
from timv.tasks.warehouse.sampling import CHECKED_ROWS
from timv_core.drift import rate_shift

_LEAST_SHARE, _FEWEST_ROWS = 0.01, 30  # for a segment to be sizeable
_MOST_VALUES = 100  # of a number; with more it is an amount, and marks out no segments
_MOST_GATES = 50
_USUAL_RATE = 0.5  # a baseline records only the NULL rates above this


class EmptiedSegment(NamedTuple):
    column: str
    gate: str
    value: str
    old_rate: float
    new_rate: float

    def describe(self, with_value: bool) -> str:
        where = f"{self.gate!r} is {self.value!r}" if with_value else f"{self.gate!r} has one value"
        return (
            f"column {self.column!r} went from {self.old_rate:.0%} to {self.new_rate:.0%} NULL"
            f" where {where}"
        )


def segment_rates(rows: Rows, roles: dict[str, Role]) -> SegmentRates:
    """What a baseline keeps: the sizeable segments, and where a column is usually NULL."""
    cells = rows.values[:CHECKED_ROWS]
    gaps = cells[[name for name in cells if roles[name].is_modelled]].isna()
    gaps = gaps.loc[:, gaps.any()]
    found: SegmentRates = {}
    for gate in _gates(cells, roles):
        rates, sizes = _by_value(gaps, cells[gate])
        unusual = rates[sizes > 2].round(3).stack()
        found[gate] = {value: {} for value in sizes.index[_is_sizeable(sizes, len(cells))]}
        for (value, name), rate in unusual[unusual > _USUAL_RATE].items():
            found[gate].setdefault(value, {})[name] = rate
    return found


def emptied_segments(
    config: Config,
    census: Census,
    baselines: list[Baseline],
    names: list[str],
    sample: Callable[[], Rows],
) -> list[EmptiedSegment]:
    """For each of those columns, the segment that best accounts for its new gaps, if any does."""
    anchor, latest = baselines[0], baselines[-1]

    def gained(name: str, baseline: Baseline) -> float:
        """The rise in the column's NULL rate."""
        is_comparable = name in census.comparable(baseline.census)
        return census.rate(name) - baseline.census.rate(name) if is_comparable else 0

    # Without enough new gaps for a sizeable segment, no sample need be read.
    least = max(_FEWEST_ROWS / max(census.rows, 1), _LEAST_SHARE) / 3
    watched = [
        name
        for name in census.comparable(anchor.census)
        if name in names and max(gained(name, anchor), gained(name, latest)) >= least
    ]
    if not watched or not anchor.segments:
        return []
    cells = sample().values[:CHECKED_ROWS]
    gaps, found = cells[cells.columns.intersection(watched)].isna(), []
    for gate in cells.columns.intersection(list(anchor.segments)):
        rates, sizes = _by_value(gaps, cells[gate])
        rates, usual = rates[_is_sizeable(sizes, len(cells))].stack(), anchor.segments[gate]
        for (value, name), new in rates[rates > _USUAL_RATE].items():
            old, size = usual.get(value, {}).get(name, anchor.census.rate(name)), int(sizes[value])
            # A segment that came later, such as one day's load, stops a run only on its arrival.
            is_news = value in usual or gained(name, latest) >= size / len(cells) / 2
            is_sure = old <= _USUAL_RATE and rate_shift(old, size, new, size) > 0
            if is_news and is_sure and config.checks.has_vanished(old, new):
                found.append((size * (2 * new - 1), EmptiedSegment(name, gate, value, old, new)))
    allowed = (s for _, s in sorted(found) if config.rules(s.gate).predictor is not False)
    return list({sign.column: sign for sign in allowed}.values())


def _is_sizeable(sizes: pd.Series, rows: int) -> pd.Series:
    return sizes >= max(_FEWEST_ROWS, _LEAST_SHARE * rows)


def _gates(cells: pd.DataFrame, roles: dict[str, Role]) -> list[str]:
    """The columns that can mark out segments, those with the fewest values first."""
    counts = {
        name: column.nunique()
        for name, column in cells.items()
        if roles[name].is_predictor and column.count() > len(column) / 2
    }
    gates = [
        name
        for name, count in counts.items()
        if 1 < count <= (10 if roles[name].use == "category" else 1) * _MOST_VALUES
    ]
    return sorted(gates, key=lambda name: (roles[name].use != "category", counts[name]))[
        :_MOST_GATES
    ]


def _by_value(gaps: pd.DataFrame, gate: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """NULL rates and sizes, by the gate's value as text."""
    groups = gaps.groupby(gate)
    rates, sizes = groups.mean(), groups.size()
    labels = [f"{value:.15g}" if isinstance(value, float) else value for value in sizes.index]
    return rates.set_axis(labels), sizes.set_axis(labels)
