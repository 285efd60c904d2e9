"""How one column's values become numbers and back. It is settled at fit and never guessed again."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types as dtypes

from timv_core.arrays import Floats, Indices, require
from timv_core.vocabulary import MAX_CATEGORIES

CODES = 256  # a column's codes fit one byte; 0 is a gap
UNSEEN = -1.0  # a category that training never saw: not a gap, yet unknown as a predictor
_GRID_LIMIT = 8192
_OUTLIER_SPANS = 20
_LARGEST = 1e150  # its square is still finite


@dataclass(frozen=True)
class NumberColumn:
    name: str
    edges: Floats  # a value's code is 1 + the number of edges below it
    low: float  # the observed range, without wild outliers
    high: float
    decimals: int | None  # fills are rounded to this many places
    grid: Floats  # if not empty, fills are the nearest of these observed values
    is_decimal: bool = False

    def __post_init__(self) -> None:
        require(self.edges.ndim == 1 and len(self.edges) <= CODES - 2, "too many bins")

    @classmethod
    def fit(cls, name: str, series: pd.Series, snap: bool) -> Self:
        ordered = _without_outliers(_as_floats(name, series))
        if not len(ordered):
            return cls(name, np.empty(0), np.nan, np.nan, None, np.empty(0))
        distinct, counts = np.unique(ordered, return_counts=True)
        whole = dtypes.is_integer_dtype(series.dtype) or _inferred(series) == "integer"
        is_decimal = _inferred(series) == "decimal"
        repeats = len(distinct) <= _GRID_LIMIT and np.sum(counts == 1) <= 0.02 * len(ordered)
        return cls(
            name,
            _bin_edges(distinct, counts),
            float(ordered[0]),
            float(ordered[-1]),
            0 if whole else _decimals(distinct) if snap or is_decimal else None,
            distinct if snap and repeats else np.empty(0),
            is_decimal,
        )

    @property
    def code_count(self) -> int:
        return len(self.edges) + 2

    def encode(self, series: pd.Series) -> Floats:
        return _as_floats(self.name, series)

    def usable(self, values: Floats) -> Any:
        return (values >= self.low) & (values <= self.high)

    def settle(self, values: Floats) -> Floats:
        """The nearest values that the column can hold."""
        if len(self.grid):
            return self.grid[np.searchsorted((self.grid[1:] + self.grid[:-1]) / 2, values)]
        if self.decimals is not None:
            values = np.round(values, self.decimals) + 0.0  # adding 0 turns -0.0 into 0.0
        return np.clip(values, self.low, self.high)

    def settle_upwards(self, values: Floats, sign: int = 1) -> Floats:
        """The next values that the column can hold; downwards with a `sign` of -1."""
        if len(self.grid):
            grid = sign * self.grid[::sign]
            return sign * grid[np.searchsorted(grid, sign * values).clip(max=len(grid) - 1)]
        half_step = 0 if self.decimals is None else 0.4999 * 10.0**-self.decimals
        return self.settle(values + sign * half_step)

    def decode(self, values: Floats, dtype: Any) -> Any:
        if dtypes.is_integer_dtype(dtype):
            values = np.round(values)
        return pd.array(values, dtype=dtype if dtypes.is_numeric_dtype(dtype) else object)

    def put(self, series: pd.Series, rows: Indices, values: Floats) -> pd.Series:
        """A copy of `series` with `values` in those rows."""
        if series.dtype.kind == "f" and isinstance(series.dtype, np.dtype):
            floats = series.to_numpy(copy=True)
            floats[rows] = values
            return pd.Series(floats, series.index, copy=False)
        if pa.types.is_decimal(getattr(series.dtype, "pyarrow_dtype", pa.null())):
            decimals = pa.array(values).cast(series.dtype.pyarrow_dtype, safe=False)
            return _assigned(series, rows, pd.array(decimals, dtype=series.dtype))
        series = series if dtypes.is_numeric_dtype(series.dtype) else series.astype(object)
        if self.is_decimal and series.dtype == object:
            return _assigned(series, rows, [Decimal(repr(value)) for value in values.tolist()])
        whole = self.decimals == 0 and series.dtype == object
        return _assigned(series, rows, self.decode(values, "Int64" if whole else series.dtype))


@dataclass(frozen=True)
class CategoryColumn:
    name: str
    categories: list[Any]  # commonest first; a value is encoded as its place here

    @classmethod
    def fit(cls, name: str, series: pd.Series) -> Self:
        counts = series.value_counts(sort=False)
        if len(counts) > MAX_CATEGORIES:
            raise ValueError(f"column {name!r} is past the limit of {MAX_CATEGORIES:,} categories")
        pairs = zip(counts.index.tolist(), counts.tolist(), strict=True)
        ranked = sorted(pairs, key=lambda pair: (-pair[1], str(pair[0])))
        return cls(name, [category for category, count in ranked if count])

    @property
    def code_count(self) -> int:
        """The rarest categories share the last code."""
        return min(len(self.categories) + 1, CODES)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.categories, dtype=object, tupleize_cols=False)

    @cached_property
    def is_text(self) -> bool:
        return all(isinstance(category, str) for category in self.categories)

    @cached_property
    def _texts(self) -> pa.Array:
        return pa.array([*self.categories, None], pa.large_string())

    def encode(self, series: pd.Series) -> Floats:
        if isinstance(series.dtype, pd.StringDtype) and self.is_text:
            found = pc.index_in(pa.array(series.array), value_set=self._texts)
            places = np.asarray(found.fill_null(-1))
            return np.r_[np.arange(len(self.categories)), np.nan, UNSEEN][places]
        places, distinct = pd.factorize(series)
        found = self._index.get_indexer(pd.Index(distinct, dtype=object, tupleize_cols=False))
        return np.append(found, np.nan)[places]

    def usable(self, values: Floats) -> Any:
        return values >= 0

    def settle(self, values: Floats) -> Floats:
        return values

    def decode(self, values: Floats, dtype: Any) -> Any:
        places = values.astype(np.intp)
        if isinstance(dtype, pd.StringDtype) and self.is_text:
            return pd.array(self._texts.take(places), dtype=dtype)
        return self._index.to_numpy()[places]

    def put(self, series: pd.Series, rows: Indices, values: Floats) -> pd.Series:
        """A copy of `series` with `values` in those rows, in a wider dtype only if need be."""
        if isinstance(series.dtype, pd.CategoricalDtype):
            needed = self._index[np.unique(values).astype(np.intp)]
            series = series.cat.add_categories(
                [c for c in needed if c not in series.cat.categories]
            )
        elif series.isna().all() and (
            series.dtype.kind in "fmM" or series.dtype == "null[pyarrow]"
        ):
            series = series.astype(object)  # pandas gives a column of nothing but gaps any dtype
        return _assigned(series, rows, self.decode(values, series.dtype))


Column = NumberColumn | CategoryColumn
Cells = pd.DataFrame | dict[str, pd.Series]  # taking a column from a frame is slow


def fit_column(name: str, series: pd.Series, snap: bool = False) -> Column | None:
    """The column's treatment, or None for dates, lists and others that are passed through."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return CategoryColumn.fit(name, series)
    kind = _inferred(series)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: column {name!r}")
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return NumberColumn.fit(name, series, snap)
    if kind in ("string", "boolean", "empty"):
        return CategoryColumn.fit(name, series)
    if kind.startswith("mixed") and series.map(dtypes.is_hashable).all():
        return CategoryColumn.fit(name, series)
    return None


def _assigned(series: pd.Series, rows: Indices, values: Any) -> pd.Series:
    if len(rows) == len(series):  # as for a single row, where pandas' assignment is the main cost
        return pd.Series(values, series.index, series.dtype)
    cells, chosen = series.array.copy(), np.zeros(len(series), bool)
    chosen[rows] = True
    cells[chosen] = values
    return pd.Series(cells, series.index, series.dtype, copy=False)


def _inferred(series: pd.Series) -> str:
    return dtypes.infer_dtype(series.dropna() if series.dtype == object else series)


def _as_floats(name: str, series: pd.Series) -> Floats:
    if series.dtype == np.float64:
        return series.to_numpy()
    try:
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise ValueError(f"column {name!r} held numbers in training, and now does not") from None


def _without_outliers(values: Floats) -> Floats:
    """The finite values in order, less those so far out that they would drag every fill."""
    ordered = np.sort(values[np.abs(values) < _LARGEST])
    if len(ordered) < 4:
        return ordered
    # Distinct values count too, or the few non-zeros of a mostly zero column would all be wild.
    cores = [ordered, np.unique(ordered)]
    cores = [core[1 + len(core) // 200 : -1 - len(core) // 200] for core in cores if len(core) > 3]
    low, high = min(core[0] for core in cores), max(core[-1] for core in cores)
    reach = _OUTLIER_SPANS * (high - low or 1000 * max(abs(high), 1))
    return ordered[(ordered >= low - reach) & (ordered <= high + reach)]


def _bin_edges(distinct: Floats, counts: Any) -> Floats:
    if len(distinct) < CODES:
        return distinct[:-1]
    # Bins of equal count, where one frequent value may not use up many, and long tails get more.
    weight = np.minimum(counts, counts.sum() / CODES)
    width = np.minimum(np.diff(distinct, append=distinct[-1]) / np.ptp(distinct), 0.02)
    share = np.cumsum(weight / weight.sum() + 0.2 * width)
    cuts = np.searchsorted(share, (np.arange(CODES - 2) + np.pi / 4) / (CODES - 1) * share[-1])
    return distinct[np.unique(cuts)]


def _decimals(distinct: Floats) -> int | None:
    # Values that came from single precision are round only in single precision.
    single = np.abs(distinct).max() < 1e38 and np.array_equal(distinct.astype(np.float32), distinct)
    for places in range(11):
        if np.array_equal(np.round(distinct, places).astype("f4" if single else "f8"), distinct):
            return places
    return None
