"""Columns that a category settles: a city its country, an income band the income's range.

Each is guessed by its own model, so without this the fills of one row could contradict each other.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from timv_core.arrays import Floats, Indices, require
from timv_core.boosting.model import column_gains
from timv_core.encoding import Encoding, Table
from timv_core.guess import Lesson

FEWEST_ROWS = 20  # with a category, for it to settle anything
_MOST_TRIED = 2


@dataclass(frozen=True)
class Tie:
    """Every training row with a category of the leader had the follower within these limits."""

    leader: int
    follower: int
    low: Floats  # for each category; NaN where too few rows had it
    high: Floats

    def __post_init__(self) -> None:
        require(self.low.shape == self.high.shape, "a tie's limits")

    @classmethod
    def between(cls, leader: int, follower: int, encoding: Encoding, table: Table) -> Self | None:
        categories, values = table.values[leader], table.values[follower]
        known = (categories >= 0) & encoding.columns[follower].usable(values)
        seen = pd.Series(values[known]).groupby(categories[known]).agg(["min", "max", "size"])
        common = seen[seen["size"] >= FEWEST_ROWS].sort_values("min")
        if common["min"].nunique() < 2:
            return None
        if (seen["min"] < seen["max"]).any():
            apart = (common["min"].to_numpy()[1:] >= common["max"].to_numpy()[:-1]).all()
            if encoding.is_category[follower] or not apart:
                return None
        limits = common.reindex(np.arange(seen.index.max() + 1))
        return cls(leader, follower, limits["min"].to_numpy(), limits["max"].to_numpy())

    def held(self, values: Floats, categories: Floats) -> Floats:
        """The nearest values that go with those categories of the leader."""
        known = (categories >= 0) & (categories < len(self.low))
        places = np.where(known, categories, 0).astype(np.int64)
        return np.where(
            known, np.fmin(np.fmax(values, self.low[places]), self.high[places]), values
        )


def find_ties(
    encoding: Encoding, table: Table, columns: list[int], predictors: Indices
) -> list[Tie]:
    """At most one for each of `columns`, with leaders before their followers."""

    def rank(column: int) -> tuple[bool, int, int]:
        """Finer categories lead coarser ones and numbers, so that ties form no circle."""
        return not encoding.is_category[column], -encoding.code_counts[column], column

    ties = []
    categories = predictors[encoding.is_category[predictors]].tolist()
    for follower in sorted(columns, key=rank):
        if not (leaders := [column for column in categories if rank(column) < rank(follower)]):
            continue
        gains = column_gains(Lesson.of_column(encoding, table, follower, predictors))
        likeliest = sorted(leaders, key=lambda column: -gains[column])[:_MOST_TRIED]
        found = (Tie.between(leader, follower, encoding, table) for leader in likeliest)
        if tie := next(filter(None, found), None):
            ties.append(tie)
    return ties
