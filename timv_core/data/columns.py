"""How one column's values become numbers and back. It is settled at fit and never guessed again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types as dtypes

from timv_core.compute.arrays import Floats, Indices, require
from timv_core.data.options import MAX_CATEGORIES

CODES = 256  # a column's codes fit one byte; 0 is a gap
UNSEEN = -1.0  # a category that training never saw: not a gap, yet unknown as a predictor
_GRID_LIMIT = 8192  # values that fills may be snapped to
_MOST_SINGLETONS = 0.02  # of the rows; then nearly every value that exists has been seen
_OUTLIER_SPANS = 20  # an outlier lies this many times the bulk's range beyond the bulk
_TRIMMED_ONE_IN = 200  # of the values at each end are not part of the bulk
_CONSTANT_SPAN = 1000  # times its value stands in for the range of a constant bulk
# Part of each bin's size is its width, up to a share of the range, so that long tails get bins.
_WIDTH_WEIGHT, _WIDEST_STEP = 0.2, 0.02
_LARGEST = 1e150  # its square is still finite


@dataclass(frozen=True)
class NumberEncoder:
    name: str
    edges: Floats  # a value's code is 1 + the number of edges below it
    low: float  # the observed range, without wild outliers
    high: float
    decimals: int | None  # fills are rounded to this many places
    grid: Floats  # if not empty, fills are the nearest of these observed values
    is_decimal: bool = False
    # Values such as -999, which are no gaps, yet are not learned from and are unknown as predictors
    sentinels: Floats = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        require(self.edges.ndim == 1 and len(self.edges) <= CODES - 2, "too many bins")

    @classmethod
    def fit(cls, name: str, series: pd.Series, snap: bool, sentinels: Sequence[float] = ()) -> Self:
        values = as_floats(name, series)
        ordered = _without_outliers(values[~np.isin(values, sentinels)])
        if not len(ordered):
            return cls(name, np.empty(0), np.nan, np.nan, None, np.empty(0))
        distinct, counts = np.unique(ordered, return_counts=True)
        whole = dtypes.is_integer_dtype(series.dtype) or inferred(series) == "integer"
        is_decimal = inferred(series) == "decimal"
        repeats = len(distinct) <= _GRID_LIMIT and np.sum(counts == 1) <= _MOST_SINGLETONS * len(
            ordered
        )
        grid = distinct[
            np.linspace(0, len(distinct) - 1, min(len(distinct), _GRID_LIMIT), dtype=int)
        ]
        return cls(
            name,
            _bin_edges(distinct, counts),
            float(ordered[0]),
            float(ordered[-1]),
            0 if whole else _decimals(distinct) if snap or is_decimal else None,
            grid if snap and (repeats or _has_distant_clusters(ordered)) else np.empty(0),
            is_decimal,
            np.array(sentinels, np.float64),
        )

    @property
    def code_count(self) -> int:
        return len(self.edges) + 2

    def encode(self, series: pd.Series) -> Floats:
        return as_floats(self.name, series)

    def usable(self, values: Floats) -> Any:
        return (values >= self.low) & (values <= self.high)

    def outliers(self, values: Floats) -> Any:
        return (np.abs(values) < _LARGEST) & ~self.usable(values) & ~np.isin(values, self.sentinels)

    def nearest_valid(self, values: Floats) -> Floats:
        """The nearest values that the column can hold."""
        if len(self.grid):
            return self.grid[np.searchsorted((self.grid[1:] + self.grid[:-1]) / 2, values)]
        if self.decimals is not None:
            values = np.round(values, self.decimals) + 0.0  # adding 0 turns -0.0 into 0.0
        return np.clip(values, self.low, self.high)

    def next_valid(self, values: Floats, sign: int = 1) -> Floats:
        """The next values that the column can hold; downwards with a `sign` of -1."""
        if len(self.grid):
            grid = sign * self.grid[::sign]
            return sign * grid[np.searchsorted(grid, sign * values).clip(max=len(grid) - 1)]
        half_step = 0 if self.decimals is None else 0.4999 * 10.0**-self.decimals
        return self.nearest_valid(values + sign * half_step)

    def decode(self, values: Floats, dtype: Any) -> Any:
        return pd.Series(values).astype(dtype if dtypes.is_numeric_dtype(dtype) else object).array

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
        if series.dtype.kind in "iub" and not (np.r_[self.low, self.edges, self.high] % 1).any():
            values = np.round(values)  # whole in training too, though its gaps made it floats
        series = _able_to_hold(series, values)
        if self.is_decimal and series.dtype == object:
            return _assigned(series, rows, [Decimal(repr(value)) for value in values.tolist()])
        whole = self.decimals == 0 and series.dtype == object
        return _assigned(series, rows, self.decode(values, "Int64" if whole else series.dtype))


@dataclass(frozen=True)
class CategoryEncoder:
    name: str
    categories: list[Any]  # commonest first; a value is encoded as its place here
    levels: list[Any] = field(default_factory=list)  # of an ordered categorical, lowest first

    @classmethod
    def fit(cls, name: str, series: pd.Series) -> Self:
        counts = series.value_counts(sort=False)
        if len(counts) > MAX_CATEGORIES:
            raise ValueError(f"column {name!r} is past the limit of {MAX_CATEGORIES:,} categories")
        pairs = zip(counts.index.tolist(), counts.tolist(), strict=True)
        ranked = sorted(pairs, key=lambda pair: (-pair[1], str(pair[0])))
        levels = series.dtype.categories.tolist() if getattr(series.dtype, "ordered", False) else []
        return cls(name, [category for category, count in ranked if count], levels)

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

    @cached_property
    def _places_by_number(self) -> dict[Decimal | None, int]:
        places = {_as_decimal(value): place for place, value in enumerate(self.categories)}
        return places | {None: int(UNSEEN)}

    def encode(self, series: pd.Series) -> Floats:
        if isinstance(series.dtype, pd.StringDtype) and self.is_text:
            found = pc.index_in(pa.array(series.array), value_set=self._texts)
            places = np.asarray(found.fill_null(-1))
            return np.r_[np.arange(len(self.categories)), np.nan, UNSEEN][places]
        places, distinct = pd.factorize(series)
        found = self._index.get_indexer(pd.Index(distinct, dtype=object, tupleize_cols=False))
        # A small file is often read with other dtypes: the code "3" as 3.0, or True as 1.
        for place in np.flatnonzero(found == UNSEEN):
            if not (self.is_text and isinstance(distinct[place], str)):
                found[place] = self._places_by_number.get(_as_decimal(distinct[place]), UNSEEN)
        return np.append(found, np.nan)[places]

    def usable(self, values: Floats) -> Any:
        return values >= 0

    def nearest_valid(self, values: Floats) -> Floats:
        return values

    def decode(self, values: Floats, dtype: Any) -> Any:
        places = values.astype(np.intp)
        if isinstance(dtype, pd.StringDtype) and self.is_text:
            return pd.array(self._texts.take(places), dtype=dtype)
        return self._index.to_numpy()[places]

    def put(self, series: pd.Series, rows: Indices, values: Floats) -> pd.Series:
        """A copy of `series` with `values` in those rows, in a wider dtype only if need be."""
        if _is_dictionary(series):
            plain = series.astype(pd.ArrowDtype(series.dtype.pyarrow_dtype.value_type))
            return self.put(plain, rows, values).astype(series.dtype)
        fills = self.decode(values, series.dtype)
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = self._with_categories(series, pd.unique(fills).tolist())
        elif series.isna().all() and (
            series.dtype.kind in "fmM" or series.dtype == "null[pyarrow]"
        ):
            series = series.astype(object)  # pandas gives a column of nothing but gaps any dtype
        elif series.dtype.kind in "fiub":
            numbers = pd.to_numeric(fills, errors="coerce")
            if pd.isna(numbers).any():
                return _assigned(series.astype(object), rows, fills)
            series = _able_to_hold(series, numbers)
            fills = pd.Series(numbers).astype(series.dtype).array
        elif isinstance(series.dtype, pd.StringDtype):
            fills = pd.array(fills, dtype=series.dtype)
        return _assigned(series, rows, fills)

    def _with_categories(self, series: pd.Series, needed: list[Any]) -> pd.Series:
        present = series.cat.categories.tolist()
        added = sorted({*needed} - {*present}, key=str)
        if not added or not series.cat.ordered:
            return series.cat.add_categories(added)
        if not {*present, *added} <= {*self.levels}:
            raise ValueError(
                f"column {self.name!r} is ordered, and a fill has no place in that order: give the"
                " column the categories that it had in training"
            )
        return series.cat.set_categories([c for c in self.levels if c in {*present, *added}])


ColumnEncoder = NumberEncoder | CategoryEncoder
NamedSeries = pd.DataFrame | dict[str, pd.Series]  # a dict, where a frame's lookups are too slow


def fit_encoder(
    name: str, series: pd.Series, snap: bool = False, sentinels: Sequence[float] = ()
) -> ColumnEncoder | None:
    """The column's encoder, or None for dates, lists and others that are passed through."""
    if isinstance(series.dtype, pd.CategoricalDtype) or _is_dictionary(series):
        return CategoryEncoder.fit(name, series)
    kind = inferred(series)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: column {name!r}")
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return NumberEncoder.fit(name, series, snap, sentinels)
    if kind in ("string", "boolean", "empty"):
        return CategoryEncoder.fit(name, series)
    if kind.startswith("mixed") and series.map(dtypes.is_hashable).all():
        return CategoryEncoder.fit(name, series)
    return None


def _assigned(series: pd.Series, rows: Indices, values: Any) -> pd.Series:
    if isinstance(series.dtype, pd.SparseDtype):
        return _assigned(series.sparse.to_dense(), rows, np.asarray(values)).astype(series.dtype)
    if len(rows) == len(series):  # as for a single row, where pandas' assignment is the main cost
        return pd.Series(values, series.index, series.dtype)
    cells, chosen = series.array.copy(), np.zeros(len(series), bool)
    chosen[rows] = True
    cells[chosen] = values
    return pd.Series(cells, series.index, series.dtype, copy=False)


def _able_to_hold(series: pd.Series, numbers: Any) -> pd.Series:
    """A column of whole numbers or booleans, in a wider dtype if `numbers` need one."""
    if series.dtype.kind not in "iub":
        return series
    if (numbers % 1).any():
        return series.astype("Float64")
    with np.errstate(invalid="ignore"):
        fits = np.array_equal(numbers.astype(series.dtype.numpy_dtype), numbers)
    return series if fits else series.astype("Int64")


def _as_decimal(value: object) -> Decimal | None:
    try:
        number = Decimal(int(value) if isinstance(value, bool | np.bool_) else str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def _is_dictionary(series: pd.Series) -> bool:
    return bool(pa.types.is_dictionary(getattr(series.dtype, "pyarrow_dtype", pa.null())))


def inferred(series: pd.Series) -> str:
    return dtypes.infer_dtype(series.dropna() if series.dtype == object else series)


def as_floats(name: str, series: pd.Series) -> Floats:
    if series.dtype == np.float64:
        return series.to_numpy()
    try:
        return series.to_numpy(dtype=np.float64, na_value=np.nan)
    except TypeError, ValueError:
        raise ValueError(f"column {name!r} held numbers in training, and now does not") from None


def _without_outliers(values: Floats) -> Floats:
    """The finite values in order, less those so far out that they would drag every fill."""
    ordered = np.sort(values[np.abs(values) < _LARGEST])
    if len(ordered) < 4:
        return ordered
    # Distinct values count too, or the few non-zeros of a mostly zero column would all be wild.
    cores = [ordered, np.unique(ordered)]
    trims = [(core, 1 + len(core) // _TRIMMED_ONE_IN) for core in cores if len(core) > 3]
    cores = [core[trim:-trim] for core, trim in trims]
    low, high = min(core[0] for core in cores), max(core[-1] for core in cores)
    reach = _OUTLIER_SPANS * (high - low or _CONSTANT_SPAN * max(abs(high), 1))
    return ordered[(ordered >= low - reach) & (ordered <= high + reach)]


def _has_distant_clusters(ordered: Floats) -> bool:
    """Whether the values form clusters so far apart that a mean would fall between them."""
    bulk = ordered[len(ordered) // 20 : -1 - len(ordered) // 20]
    return len(bulk) >= 30 and bool(np.diff(bulk).max() > np.ptp(bulk) / 3)


def _bin_edges(distinct: Floats, counts: Any) -> Floats:
    if len(distinct) < CODES:
        return distinct[:-1]
    # Bins of equal count, where one frequent value may not use up many, and long tails get more.
    weight = np.minimum(counts, counts.sum() / CODES)
    width = np.minimum(np.diff(distinct, append=distinct[-1]) / np.ptp(distinct), _WIDEST_STEP)
    share = np.cumsum(weight / weight.sum() + _WIDTH_WEIGHT * width)
    # An irrational offset keeps cuts off round shares, where rounding errors could move them.
    cuts = np.searchsorted(share, (np.arange(CODES - 2) + np.pi / 4) / (CODES - 1) * share[-1])
    return distinct[np.unique(cuts)]


def _decimals(distinct: Floats) -> int | None:
    # Values that came from single precision are round only in single precision.
    single = np.abs(distinct).max() < 1e38 and np.array_equal(distinct.astype(np.float32), distinct)
    for places in range(11):
        if np.array_equal(np.round(distinct, places).astype("f4" if single else "f8"), distinct):
            return places
    return None
