"""Rows as the rules take them: numbers with all their digits, dates as dates, and other text."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from timv.schemas.table import Column, Role, Shape
from timv.schemas.values import as_moments
from timv.tasks.warehouse.reading import Rows, Selection
from timv_core.compute.arrays import Flags

DAY_LAYOUT = "%Y-%m-%d"
_TEXT_LAYOUTS = [
    DAY_LAYOUT,
    *(
        f"{DAY_LAYOUT}{between}%H:%M{seconds}{zone}"
        for between in " T"
        for seconds in (":%S", ":%S.%f", "")
        for zone in ("", "Z", "+00:00")
    ),
]
_JUDGED_VALUES = 500
_MOST_LONG_COLUMNS = 500  # PostgreSQL selects at most 1,664 values
_MOST_STRAYS = 0.02


def date_layout(column: Column, texts: pd.Series, loose_types: bool) -> str | None:
    """How a fill must be written to look like the column's dates. None if it holds other things."""
    some = texts.dropna()[:_JUDGED_VALUES]
    if column.is_number or not len(some):
        return None
    if column.kind in ("date", "time") and not loose_types:
        if column.kind == "date":
            return DAY_LAYOUT
        fractions = texts.str.extract(r":\d\d\.(\d*[1-9])", expand=False).str.len().max()
        zone = "+00" if "with time zone" in column.plain.lower() else ""
        return (
            None
            if fractions > 6
            else f"{DAY_LAYOUT} %H:%M:%S{'.%f' if fractions > 0 else ''}{zone}"
        )
    if some.str.match(r"\d{4}-\d\d-\d\d").mean() < 1 - _MOST_STRAYS:
        return None
    moments = as_moments(some)
    fits = (
        own for own in _TEXT_LAYOUTS if (moments.dt.strftime(own) != some).mean() <= _MOST_STRAYS
    )
    return next(fits, None)


def columns_with_long_numbers(rows: Rows, shape: Shape) -> list[str]:
    """The whole numbers and decimals of which a double may have lost digits."""

    def is_long(values: pd.Series) -> bool:
        some = values.dropna()[:_JUDGED_VALUES].tolist()
        return values.abs().max() >= 1e14 or any(float(f"{value:.14g}") != value for value in some)

    exact = (
        c.name for c in shape.columns if c.kind in ("integer", "decimal") and c.name in rows.values
    )
    found = [
        name for name in exact if rows.values[name].dtype.kind == "f" and is_long(rows.values[name])
    ]
    return found[:_MOST_LONG_COLUMNS]


def holds_days(role: Role) -> bool:
    return role.date_layout == DAY_LAYOUT and role.use != "timestamp"


def are_sentinels(values: pd.Series, column: Column, role: Role) -> Flags:
    """A number that stands for a category is read as text."""
    if not role.sentinels:
        return np.zeros(len(values), bool)
    return (values.astype(float) if column.is_number else values).isin(role.sentinels).to_numpy()


def add_rule_columns(selection: Selection, names: Iterable[str], roles: Mapping[str, Role]) -> None:
    for name in names:
        column = selection.cells.shape.by_name[name]
        if not selection.has_values(name):
            selection.add_values(column, roles[name])
        if roles[name].use != "category":
            selection.add_long_digits(column)


def rule_cells(
    rows: Rows, names: Iterable[str], shape: Shape, roles: Mapping[str, Role]
) -> tuple[dict[str, pd.Series], dict[str, Flags]]:
    """After `add_rule_columns`. The flags mark the cells that no rule may read."""
    cells, blocked = {}, {}
    for name in names:
        role, values = roles[name], rows.values[name]
        is_blocked = are_sentinels(values, shape.by_name[name], role)
        if role.date_layout:
            moments = as_moments(values).dt.tz_localize(None)
            is_blocked = is_blocked | (moments.isna() & values.notna()).to_numpy()
            values = moments
            if holds_days(role):
                is_blocked |= (moments > moments.dt.normalize()).to_numpy()
                days = pa.array(moments).cast(pa.date32(), safe=False)
                values = pd.Series(days, dtype=pd.ArrowDtype(days.type))
        elif shape.by_name[name].is_single and values.dtype.kind == "f":
            values = values.astype(np.float32)
        elif (digits := rows.long_digits(name)) is not None:
            exact = digits.fillna(values.astype("str")).mask(values.isna())
            values = exact.astype(object).map(
                lambda text: Decimal(text.strip()), na_action="ignore"
            )
        cells[name] = values
        if is_blocked.any():
            blocked[name] = is_blocked
    return cells, blocked


def cell_texts(cells: pd.Series, role: Role) -> pd.Series:
    """The other way: the text that the database reads as each of those values."""
    if role.date_layout:
        return pd.to_datetime(cells).dt.strftime(role.date_layout).astype("str")
    if role.use == "category" or pd.api.types.infer_dtype(cells) == "string":
        return cells.astype("str")
    return cells.map(lambda cell: f"{Decimal(str(cell)):f}".removesuffix(".0")).astype("str")
