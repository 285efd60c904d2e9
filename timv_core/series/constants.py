"""What is constant for an entity, such as a date of birth, is copied to its other rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Flags, Indices
from timv_core.data.columns import NamedSeries
from timv_core.imputation.fills import Fills
from timv_core.series.meaningful_gaps import gaps_mean_none
from timv_core.series.timeline import NO_ROW, Timeline, anchors

_FEWEST_PAIRS = 10
_LEAST_STEADY_SHARE = 0.95  # of the entities; the rest may hold mistakes


class Carried(NamedTuple):
    rows: Indices  # of the frame
    sources: Indices
    confidence: float

    def only(self, chosen: Flags) -> Carried:
        return Carried(self.rows[chosen], self.sources[chosen], self.confidence)


def constancy(series: pd.Series, others: Iterable[pd.Series], line: Timeline) -> float | None:
    """The chance that an entity's other rows give the right value. None unless it is constant."""
    every = pd.factorize(series)[0][line.rows]
    entities, places = line.entities[every >= 0], every[every >= 0]
    is_pair = entities[1:] == entities[:-1]
    if is_pair.sum() < _FEWEST_PAIRS:
        return None
    changes = is_pair & (places[1:] != places[:-1])
    # Entities that hold only the commonest value prove nothing: any rare event leaves most so.
    is_rare = places != np.bincount(places).argmax()
    telling = np.unique(entities[1:][is_pair & (is_rare[1:] | is_rare[:-1])])
    if len(np.unique(entities[1:][changes])) >= (1 - _LEAST_STEADY_SHARE) * len(telling):
        return None
    if gaps_mean_none(series, others, line):
        return None
    return float(1 - (changes.sum() + 1) / (is_pair.sum() + 2))


def carry(frame: NamedSeries, constants: dict[str, float], line: Timeline) -> dict[str, Carried]:
    return {
        n: _carried(frame[n], line, chance) for n, chance in constants.items() if frame[n].hasnans
    }


def with_carried(frame: NamedSeries, carried: dict[str, Carried]) -> dict[str, pd.Series]:
    """Cells are copied and never converted, so they stay exact in any type."""
    cells = {str(name): series for name, series in frame.items()}
    for name in cells.keys() & carried.keys():
        taken = np.arange(len(cells[name]))
        taken[carried[name].rows] = carried[name].sources
        cells[name] = cells[name].take(taken).set_axis(cells[name].index)
    return cells


def _carried(series: pd.Series, line: Timeline, confidence: float) -> Carried:
    """Nothing is carried to a gap between two values that differ."""
    places = pd.factorize(series)[0][line.rows]
    previous, following = anchors(places >= 0, line.spans(whole_entities=True), len(line))
    sources = np.where(previous == NO_ROW, following, previous)
    is_disputed = (following != NO_ROW) & (places[following] != places[sources])
    chosen = np.flatnonzero((places < 0) & (sources != NO_ROW) & ~is_disputed)
    chosen = chosen[np.argsort(line.rows[chosen])]
    return Carried(line.rows[chosen], line.rows[sources[chosen]], confidence)


def alike_in_each_entity(fills: Fills, places: Indices, line: Timeline) -> Fills:
    """An entity that never shows its constant gets its first gap's guess in every gap."""
    order = np.argsort(places)
    entities = line.spans(whole_entities=True).first[places]
    firsts = order[np.searchsorted(entities[order], entities)]
    return fills.only(firsts)._replace(rows=fills.rows)
