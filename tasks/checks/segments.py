"""An outage in one segment, such as a region, which the whole table's NULL rate would hide."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from timv.schemas.config import Config
from timv.schemas.manifest import Manifest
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
    """What a baseline keeps: where it is usual for a column to be NULL."""
    cells = rows.values[:CHECKED_ROWS]
    gaps = cells[[name for name in cells if roles[name].is_modelled]].isna()
    gaps = gaps.loc[:, gaps.any()]
    found: SegmentRates = {}
    for gate in _gates(cells, roles):
        rates, sizes = _by_value(gaps, cells[gate])
        unusual = rates[sizes > 2].round(3).stack()
        found[gate] = {}
        for (value, name), rate in unusual[unusual > _USUAL_RATE].items():
            found[gate].setdefault(value, {})[name] = rate
    return found


def emptied_segments(
    config: Config,
    census: Census,
    baselines: list[Baseline],
    model: Manifest,
    sample: Callable[[], Rows],
) -> list[EmptiedSegment]:
    """For each column that would be filled, the segment that best accounts for its new gaps."""
    baseline = baselines[0]

    def has_new_gaps(name: str) -> bool:
        """Enough for a sizeable segment. Without them, no sample need be read."""
        rates = [b.census.rate(name) for b in baselines if name in census.comparable(b.census)]
        new = census.gaps[name] - min(rates) * census.rows
        return new >= max(_FEWEST_ROWS, _LEAST_SHARE * census.rows) / 3

    watched = [
        name
        for name in census.comparable(baseline.census)
        if name in model.proofs
        and config.rules(name).fill is not False
        and baseline.census.rate(name) < _USUAL_RATE
        and has_new_gaps(name)
    ]
    if not watched or not baseline.segments:
        return []
    cells = sample().values[:CHECKED_ROWS]
    gaps, found = cells[cells.columns.intersection(watched)].isna(), []
    for gate in cells.columns.intersection(list(baseline.segments)):
        if config.rules(gate).predictor is False:
            continue
        rates, sizes = _by_value(gaps, cells[gate])
        rates = rates[sizes >= max(_FEWEST_ROWS, _LEAST_SHARE * len(cells))].stack()
        for (value, name), new in rates[rates > _USUAL_RATE].items():
            old = baseline.segments[gate].get(value, {}).get(name, baseline.census.rate(name))
            size = int(sizes[value])
            if (
                config.checks.has_vanished(old, new)
                and old <= _USUAL_RATE
                and rate_shift(old, size, new, size) > 0
            ):
                found.append((size * (2 * new - 1), EmptiedSegment(name, gate, value, old, new)))
    return list({sign.column: sign for _, sign in sorted(found)}.values())


def _gates(cells: pd.DataFrame, roles: dict[str, Role]) -> list[str]:
    """The columns that can mark out segments, those with the fewest values first."""
    counts = {name: cells[name].nunique() for name in cells if roles[name].is_predictor}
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
