"""From one column's model to its fills, with their confidence."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Flags, Floats, Hashes, Indices, realigned
from timv_core.data.columns import NumberEncoder
from timv_core.data.encoding import Encoding, Table
from timv_core.imputation.confidence import Calibration
from timv_core.imputation.selection import ColumnModel


class Fills(NamedTuple):
    """The fills of one column. A number has a 90% interval.

    `probability` is that of the best guess being exactly right, even where a draw stands in for it.
    For a number it is NaN, unless one value is more likely than not.
    """

    rows: Indices
    values: Floats  # encoded
    probability: Floats | None = None
    low: Floats | None = None
    high: Floats | None = None
    is_best: Flags | None = None  # false for a draw that differs from the best guess

    @classmethod
    def joined(cls, parts: list[Fills]) -> Fills:
        if len(parts) == 1:
            return parts[0]
        fields = zip(*parts, strict=True)
        return cls(*(None if field[0] is None else np.concatenate(field) for field in fields))  # type: ignore[arg-type]

    def only(self, chosen: Flags | Indices) -> Fills:
        return Fills(*(None if part is None else part[chosen] for part in self))  # type: ignore[arg-type]

    def at(self, rows: Indices) -> Fills:
        """In those rows. One that has no fill gets NaN."""
        parts = (None if p is None else realigned(p, self.rows, rows, np.nan) for p in self[1:])
        return Fills(rows, *parts)  # type: ignore[arg-type]

    @property
    def confidence(self) -> Floats:
        """The probability that each fill is right, where that is known."""
        assert self.probability is not None
        assert self.is_best is not None
        return np.where(self.is_best, self.probability, np.nan)


def fill_column(
    model: ColumnModel,
    encoding: Encoding,
    table: Table,
    rows: Indices,
    confidence: bool,
    seeds: Hashes | None,
) -> Fills:
    column, guess = encoding.columns[model.column], model.guesser.guess(table, rows)
    best, probability = column.nearest_valid(guess.value), np.full(len(rows), np.nan)
    if model.frequent:
        likely, probability = model.frequent.likely(table, rows)
        best = np.where(np.isnan(likely), best, likely)
    values = best
    if seeds is not None:
        seeds = pd.util.hash_array(seeds + np.uint64(model.column + 1))
        values = model.donors.draw(guess, seeds, not isinstance(column, NumberEncoder))
    segments = [(rare, rare.holds(table, rows)) for rare in model.rare]
    for rare, inside in segments:
        values[inside] = rare.fill(None if seeds is None else seeds[inside])
    if not confidence:
        return Fills(rows, values)
    if isinstance(model.confidence, Calibration):
        return Fills(
            rows, values, model.confidence.probability(guess.certainty), is_best=values == best
        )
    assert isinstance(column, NumberEncoder)
    margin = model.confidence.of(table, rows)
    low = column.next_valid(guess.value - margin)
    high = column.next_valid(guess.value + margin, -1)
    for rare, inside in segments:
        probability[inside], (low[inside], high[inside]) = np.nan, rare.interval
    low, high = np.minimum(low, values), np.maximum(high, values)
    return Fills(rows, values, probability, low, high, values == best)
