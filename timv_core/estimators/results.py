"""A table's fills as `Imputer` returns them: in its columns, or as a list."""

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from timv_core.data.columns import CategoryEncoder, ColumnEncoder
from timv_core.imputation.fill_model import FillModel
from timv_core.imputation.table_fills import TableFills
from timv_core.rules.ruling import Basis

_FIELDS = ["row", "column", "fill", "method", "confidence", "low", "high", "rule"]


def filled_column(name: str, found: TableFills) -> pd.Series:
    series = found.cells[name]
    if not (fills := found.fills.get(name)):
        return series
    cells = found.rulings[name].cells if name in found.rulings else ()
    if len(cells) < len(fills.rows):
        if len(cells):
            fills = fills.only(~np.isin(fills.rows, found.rulings[name].cells.index))
        series = _encoder(name, found).put(series, fills.rows, fills.values)
    return _with_cells(series, found.rulings[name].cells) if len(cells) else series


def listed_fills(found: TableFills, model: FillModel) -> pd.DataFrame:
    parts: list[tuple[Any, ...]] = []
    for name, (rows, _, chance) in found.carried.items():
        values = found.cells[name].iloc[rows].to_numpy(object)
        parts.append((rows, name, values, "lookup", chance, None, None, None))
    for name, fills in found.fills.items():
        values, rules = np.full((2, len(fills.rows)), None)
        method = np.full(len(fills.rows), None)
        if name in model.by_name:
            values[:] = _encoder(name, found).decode(fills.values, object)
            method[:] = model.by_name[name].evaluation.method
        if name in found.support:
            method[found.support[name].from_series] = "series"
        if ruling := found.rulings.get(name):
            values[np.searchsorted(fills.rows, ruling.cells.index)] = ruling.cells.to_numpy(object)
            applied = model.rules.applied
            rules = np.array([*(rule.name for rule in applied), None])[ruling.rules]
            methods = np.array([*(rule.method for rule in applied), None])[ruling.rules]
            method = np.where(ruling.bases == Basis.DEDUCED, methods, method)
            method[ruling.bases == Basis.DISTANCE] = "distance"
            rules[ruling.is_impossible] = None
        parts.append(
            (fills.rows, name, values, method, fills.confidence, fills.low, fills.high, rules)
        )
    frames = [pd.DataFrame(dict(zip(_FIELDS, part, strict=True))) for part in parts]
    every = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_FIELDS)
    return every.astype(dict.fromkeys(("confidence", "low", "high"), float) | {"rule": "str"})


def _encoder(name: str, found: TableFills) -> ColumnEncoder:
    return found.encoding.columns[found.encoding.names.index(name)]


def _with_cells(series: pd.Series, cells: pd.Series) -> pd.Series:
    """Values of any type, each of which must arrive exactly."""
    places, distinct = pd.factorize(cells)
    if series.dtype.kind == "M" and not isinstance(series.dtype, pd.ArrowDtype):
        series = series.copy()
        series.iloc[cells.index] = pd.to_datetime(cells).to_numpy(object)
        return series
    is_short = (type(n) in (int, Decimal) and Decimal(repr(float(n))) == n for n in distinct)
    if series.dtype.kind == "f" and all(is_short):
        series = series.copy()
        series.iloc[cells.index] = cells.astype(float).astype(series.dtype).array
        return series
    return CategoryEncoder("", distinct.tolist()).put(series, cells.index.to_numpy(), places)
