"""A mixed-type frame as arrays, shared by every method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Self

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Codes, Flags, Floats, Indices, Singles
from timv_core.compute.compiled import inlined, kernel
from timv_core.compute.threads import in_threads
from timv_core.data.columns import (
    CODES,
    CategoryEncoder,
    ColumnEncoder,
    NamedSeries,
    NumberEncoder,
    fit_encoder,
)
from timv_core.data.options import MAX_COLUMNS

Sentinels = Mapping[str, Sequence[float]]  # by column
NO_SENTINELS: Sentinels = MappingProxyType({})
THREADED_ROWS = 20_000  # with fewer, starting threads takes longer than converting the columns


@dataclass(frozen=True)
class Table:
    """Encoded rows. Arrays are indexed by column, then row."""

    values: Floats  # a number, or a category's place; NaN is a gap
    codes: Codes  # the same, binned; 0 is unknown
    # What the Gaussians expect in each cell, given the rest of its row: see boosting/gaussian.py
    conditionals: Singles = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))

    @property
    def rows(self) -> int:
        return int(self.values.shape[1])


@dataclass(frozen=True)
class Encoding:
    columns: list[ColumnEncoder]

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, snap: bool = False, sentinels: Sentinels = NO_SENTINELS
    ) -> Self:
        if frame.shape[1] > MAX_COLUMNS:
            raise ValueError(f"{frame.shape[1]} columns is past the limit of {MAX_COLUMNS}")
        fitted = (
            fit_encoder(str(name), series, snap, sentinels.get(str(name), ()))
            for name, series in frame.items()
        )
        return cls([column for column in fitted if column is not None])

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def is_category(self) -> Flags:
        return np.array([isinstance(column, CategoryEncoder) for column in self.columns], bool)

    @cached_property
    def code_counts(self) -> Indices:
        return np.array([column.code_count for column in self.columns], np.int64)

    @cached_property
    def _edges(self) -> Floats:
        edges = np.full((len(self.columns), CODES), np.inf)
        for row, column in zip(edges, self.columns, strict=True):
            if isinstance(column, NumberEncoder):
                row[: len(column.edges)] = column.edges
        return edges

    @cached_property
    def _sentinels(self) -> dict[int, Floats]:
        return {
            place: column.sentinels
            for place, column in enumerate(self.columns)
            if isinstance(column, NumberEncoder) and len(column.sentinels)
        }

    def values(self, cells: NamedSeries, threads: int | None = None) -> list[Floats]:
        """One array a column. Columns of plain floats are not copied."""
        pairs = [(column, cells[column.name]) for column in self.columns]
        threads = threads if pairs and len(pairs[0][1]) > THREADED_ROWS else 1
        return list(in_threads(lambda pair: pair[0].encode(pair[1]), pairs, threads))

    def table(self, values: list[Floats], rows: slice = slice(None)) -> Table:
        stacked = np.stack([column[rows] for column in values])
        codes = binned(stacked, self._edges, self.is_category)
        for place, sentinels in self._sentinels.items():
            codes[place, np.isin(stacked[place], sentinels)] = 0
        return Table(stacked, codes)


@inlined
def code_of(value: float, edges: Floats, column: int) -> int:
    """1 + the number of edges below the value, by a binary search with no branches."""
    below = np.uint64(0)
    for step in (128, 64, 32, 16, 8, 4, 2, 1):
        below += np.uint64(step) * np.uint64(edges[column, below + np.uint64(step - 1)] < value)
    return np.int64(below) + 1  # type: ignore[return-value]


@kernel
def binned(values: Floats, edges: Floats, is_category: Flags) -> Codes:
    codes = np.empty(values.shape, np.uint8)
    for column in range(len(values)):
        if is_category[column]:
            for row in range(values.shape[1]):
                value = values[column, row]
                codes[column, row] = np.uint8(min(value + 1, CODES - 1) if value >= 0 else 0.0)
        else:
            for row in range(values.shape[1]):
                value = values[column, row]
                code = code_of(value, edges, column)
                codes[column, row] = 0 if np.isnan(value) else code
    return codes
