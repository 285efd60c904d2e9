"""A date is estimated from its distance to related dates, such as the length of a stay.

The same model tells where a number equals one that bounds it, as a payment often does the bill.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Floats, Hashes, Indices
from timv_core.data.columns import NumberEncoder
from timv_core.data.encoding import Encoding
from timv_core.data.evaluation import Evaluation
from timv_core.data.options import Method
from timv_core.imputation.fill_model import FillModel
from timv_core.imputation.fills import Fills
from timv_core.rules.quantity import SECONDS_IN_A_DAY, Quantity
from timv_core.rules.relation import Relation

_FEWEST_ROWS = 20  # that know both columns
_MOST_SPREAD = 0.7  # of a date's own, for its distance from another to be the better guide
_ANCHORS = 2  # for each date
_MOST_PAIRS = 24
_LEAST_EQUAL_SHARE = 0.2


@dataclass(frozen=True)
class Distances:
    pairs: list[list[str]]  # a distance is the first column less the second
    scales: list[int]  # its units in one of the columns': a distance between times is in seconds
    filled: list[str]  # the columns that are estimated in this way
    spreads: list[float]  # of each date among them, in days, and NaN for a number
    model: FillModel  # of the row model's columns, and then one for each distance

    @classmethod
    def fit(
        cls,
        pairs: list[tuple[Quantity, Quantity]],
        numbers: Mapping[str, Floats],
        encoding: Encoding,
        values: list[Floats],
        method: Method,
        barred: Collection[str],
    ) -> Self:
        """Each pair is a column to fill and its anchor. `values` are the rows in that encoding."""
        filled = list(dict.fromkeys(one.name for one, _ in pairs))
        dates = {one.name: numbers[one.name] for one, _ in pairs if one.is_date}
        spreads = {name: float(own[np.isfinite(own)].std()) for name, own in dates.items()}
        pairs = list({frozenset(pair): pair for pair in pairs}.values())
        scales = [
            SECONDS_IN_A_DAY if a.is_date and max(a.steps, b.steps) > 1 else 1 for a, b in pairs
        ]
        encoders, distances = [], []
        for (one, other), scale in zip(pairs, scales, strict=True):
            cells = (numbers[one.name] - numbers[other.name]) * scale
            distances.append(np.round(cells, 0 if one.is_date else 9))
            name = f"{one.name} - {other.name}\0"  # no column's name ends so
            encoders.append(NumberEncoder.fit(name, pd.Series(distances[-1]), snap=True))
        names = [encoder.name for encoder in encoders]
        model = FillModel.learn(
            Encoding([*encoding.columns, *encoders]),
            [*values, *distances],
            method,
            snap=True,
            targets=names,
            barred=[*barred, *names, *(own.name for pair in pairs for own in pair)],
        )
        named = [[one.name, other.name] for one, other in pairs]
        return cls(named, scales, filled, [spreads.get(name, np.nan) for name in filled], model)

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        """Of each date, in days, as its closest anchor gives it."""
        found = {}
        every = zip(self.model.evaluations.values(), self.scales, self.pairs, strict=True)
        widest_first = sorted(every, key=lambda own: -own[0].error / own[1])
        for name, spread in zip(self.filled, self.spreads, strict=True):
            for own, scale, pair in widest_first if spread > 0 else ():
                if name in pair:
                    used = [*(other for other in pair if other != name), *own.predictors]
                    figures = own.error / scale, spread, own.held_out_cells
                    found[name] = Evaluation("distance", True, "RMSE", *figures, used)
        return found

    def guesses(
        self, place: int, values: list[Floats], rows: Indices, seeds: Hashes | None
    ) -> Fills:
        """Of one pair's distance in those rows, in the columns' own unit."""
        name = self.model.encoding.names[place - len(self.pairs)]
        cells = [own[rows] for own in values] + [np.full(len(rows), np.nan)] * len(self.pairs)
        chosen = None if seeds is None else seeds[rows]
        fills = self.model.fill(cells, [name], confidence=True, seeds=chosen)[name]
        scaled = {
            part: getattr(fills, part) / self.scales[place] for part in ("values", "low", "high")
        }
        return fills._replace(rows=rows, **scaled)


def related_dates(
    dates: list[Quantity], numbers: Mapping[str, Floats], wanted: Collection[str]
) -> list[tuple[Quantity, Quantity]]:
    """Each wanted date, with each of the few that it lies closest to."""

    def anchors(one: Quantity) -> Iterator[tuple[float, Quantity]]:
        for other in (other for other in dates if other is not one):
            cells, anchor = numbers[one.name], numbers[other.name]
            known = np.isfinite(cells) & np.isfinite(anchor)
            if known.sum() >= _FEWEST_ROWS:
                spread = _spread(cells[known] - anchor[known])
                if spread < _MOST_SPREAD * _spread(cells[known]):
                    yield spread, other

    return [
        (one, other)
        for one in [one for one in dates if one.name in wanted][:_MOST_PAIRS]
        for _, other in sorted(anchors(one), key=lambda found: found[0])[:_ANCHORS]
    ][:_MOST_PAIRS]


def often_equal(
    orders: list[Relation], operands: Mapping[str, object], numbers: Mapping[str, Floats]
) -> list[tuple[Quantity, Quantity]]:
    """The two numbers of each order that many rows meet exactly, both ways round."""
    found = []
    for order in (order for order in orders if len(order.columns) == 2):
        one, other = (operands[name] for name in order.columns)
        assert isinstance(one, Quantity)
        assert isinstance(other, Quantity)
        cells, bound = numbers[one.name], numbers[other.name]
        telling = np.isfinite(cells) & np.isfinite(bound) & ((cells != 0) | (bound != 0))
        equal = np.sum(cells[telling] == bound[telling])
        if not one.is_date and equal >= max(_LEAST_EQUAL_SHARE * telling.sum(), _FEWEST_ROWS):
            found += [(one, other), (other, one)]
    return found[:_MOST_PAIRS]


def _spread(values: Floats) -> float:
    """It ignores the few rows with a placeholder, such as the year 9999."""
    low, high = np.quantile(values, [0.1, 0.9])
    return float(high - low)
