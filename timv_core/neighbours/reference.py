"""The rows that are searched, and how their labels become a vote."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from timv_core.arrays import Floats, Indices, Singles, require, within
from timv_core.encoding import Table
from timv_core.neighbours.blocks import similar_order
from timv_core.neighbours.metric import Metric
from timv_core.neighbours.search import NOBODY, Index, index_of, search


class Found(NamedTuple):
    """For each query, its nearest rows first. Places past the last that qualifies hold NOBODY."""

    distances: Floats
    rows: Indices

    def closeness(self, power: float) -> Floats:
        """Weights of votes: distance to the power of -`power`, and 0 for NOBODY."""
        if not power:
            return (self.rows != NOBODY).astype(np.float64)
        nearest = np.where(self.rows[:, :1] == NOBODY, 0, self.distances[:, :1])
        return (self.rows != NOBODY) * ((nearest + 0.02) / (self.distances + 0.02)) ** power


@dataclass(frozen=True)
class Reference:
    metric: Metric
    points: Singles
    order: Indices  # similar rows side by side

    def __post_init__(self) -> None:
        require(self.points.shape == (len(self.order), len(self.metric.axes)), "reference points")
        require(len(self.order) and within(self.order, len(self.order)), "the reference's order")

    @classmethod
    def of(cls, metric: Metric, table: Table, rows: Indices) -> Self:
        points = metric.place(table, rows)
        return cls(metric, points, similar_order(points, metric.costs))

    @cached_property
    def _index(self) -> Index:
        return index_of(self.metric, self.points, self.order)

    def nearest(self, queries: Singles, count: int, own_rows: Indices | None = None) -> Found:
        shape = len(queries), min(count, len(self.order))
        distances, rows = np.empty(shape, np.float32), np.empty(shape, np.int64)
        own_rows = np.full(len(queries), NOBODY) if own_rows is None else own_rows
        search(self._index, queries, own_rows, distances, rows)
        return Found(distances.astype(np.float64) / self.metric.unit, rows)

    def among_themselves(self, rows: Indices, count: int) -> Found:
        """The neighbours of reference rows, of which none is its own."""
        return self.nearest(self.points[rows], count, rows)
