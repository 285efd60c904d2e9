"""Reading rows for the models: numbers as floats, and everything else as text."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import case, func

from timv.schemas.errors import TimvError
from timv.schemas.table import ROW_NUMBER, Column, Role
from timv.tasks.warehouse.cells import Cells, null_where
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.dialects.base import Field
from timv.tasks.warehouse.sql import Query, Sql, cell, flag, groups, rows_of
from timv_core.compute.arrays import Flags, Hashes, Indices

LONGEST_CATEGORY = 255
_IN_UTC = "in UTC: "  # starts the name of an extra that holds a part of the key
_EXACT = "exact: "
_LONG = "long: "
_DOUBLE_DIGITS = 15  # that a double always keeps
_MOST_ITEMS = 1500  # PostgreSQL selects at most 1,664


class _Item(NamedTuple):
    part: str  # of `Rows`
    name: str  # in that part
    sql: Sql
    field: Field


@dataclass(frozen=True)
class Rows:
    """Every part has the same default index. Parts other than `keys` are named by column."""

    keys: pd.DataFrame
    values: pd.DataFrame  # a gap is NaN
    unread_gaps: pd.DataFrame  # flags, for columns whose values are not needed
    originals: pd.DataFrame  # the text of disguised gaps
    stray: pd.DataFrame  # flags
    extras: pd.DataFrame  # what else the caller asked for

    def __len__(self) -> int:
        return len(self.keys)

    def gaps(self, column: str) -> Flags:
        if column in self.values:
            return self.values[column].isna().to_numpy()
        if column in self.unread_gaps:
            return self.unread_gaps[column].notna().to_numpy()
        return np.zeros(len(self), bool)

    def take(self, chosen: Flags | Indices) -> Rows:
        return Rows(*(part.iloc[chosen].reset_index(drop=True) for part in self._parts))

    def followed_by(self, *others: Rows) -> Rows:
        parts = zip(*(rows._parts for rows in (self, *others)), strict=True)
        return Rows(*(pd.concat(frames, ignore_index=True) for frames in parts))

    @property
    def _parts(self) -> tuple[pd.DataFrame, ...]:
        return self.keys, self.values, self.unread_gaps, self.originals, self.stray, self.extras

    def exact(self, column: str) -> pd.Series:
        """After `Selection.add_exact`."""
        return self.extras[_EXACT + column]

    def long_digits(self, column: str) -> pd.Series | None:
        """After `Selection.add_long_digits`. None if doubles hold all of these rows' values."""
        texts = self.extras.get(_LONG + column)
        return texts if texts is not None and texts.notna().any() else None

    def reopen(self, column: str, filled: Flags) -> None:
        """Make those published cells gaps again."""
        for part, name in ((self.values, column), (self.extras, _EXACT + column)):
            if name in part:
                part[name] = part[name].mask(filled)

    @property
    def numbers(self) -> Indices:
        """Of staged rows."""
        return self.extras["row"].to_numpy(np.int64)

    @property
    def keys_to_write(self) -> pd.DataFrame:
        """After `Selection.add_keys_to_write`."""
        return self.keys.assign(
            **{n: self.extras[_IN_UTC + n] for n in self.keys if _IN_UTC + n in self.extras}
        )

    @cached_property
    def key_texts(self) -> pd.Series:
        first, *others = (_texts(cells) for _, cells in self.keys.items())
        for texts in others:
            first = first + ", " + texts
        return first

    @cached_property
    def identities(self) -> Hashes:
        """A hash of each key, the same in every run."""
        return identities(self.key_texts)


def identities(keys: pd.Series) -> Hashes:
    return pd.util.hash_array(_texts(keys).to_numpy(object), categorize=False)


def _texts(cells: pd.Series) -> pd.Series:
    if cells.dtype == object:
        return cells.map(str).astype("str")
    return cells.astype("int64[pyarrow]").astype("str") if cells.dtype.kind == "i" else cells


class Selection:
    """A SELECT list, and the part of `Rows` to which each of its columns goes."""

    def __init__(self, cells: Cells, with_keys: bool = True) -> None:
        self.cells, self.dialect = cells, cells.dialect
        self.items = [
            _Item("keys", column.name, self.dialect.key(cells.raw(column), column), "key")
            for column in (cells.shape.key_columns if with_keys else ())
        ]

    def add_keys_to_write(self) -> None:
        for column in self.cells.shape.key_columns:
            if (key := self.dialect.key_in_utc(self.cells.raw(column), column)) is not None:
                self.items.append(_Item("extras", _IN_UTC + column.name, key, "key"))

    def add_values(self, column: Column, role: Role, shorten: bool = False) -> None:
        if column.is_number and role.use != "category":
            self._add_number("values", column.name, self.cells.number(column))
            return
        text = self.dialect.text(null_where(self.cells.is_stray(column), self.cells.clean(column)))
        if shorten:  # only long text, as SQLite's SUBSTR also cuts at a NUL
            start = func.substr(text, 1, LONGEST_CATEGORY + 1)
            text = case((func.length(text) > LONGEST_CATEGORY, start), else_=text)
        self.items.append(_Item("values", column.name, text, "text"))

    def add_exact(self, column: Column) -> None:
        """A double loses digits of a long integer, and some databases' text those of a double."""
        is_double = column.kind == "float" or (
            column.kind == "decimal" and self.dialect.loose_types
        )
        if is_double and not column.is_text:
            self.add_extra(_EXACT + column.name, self.cells.number(column))
        else:
            self.add_text(_EXACT + column.name, self.dialect.text(self.cells.clean(column)))

    def add_long_digits(self, column: Column) -> None:
        """The text of each whole number or decimal that a double may not hold."""
        is_short = column.limit and column.limit * 10 ** min(column.scale or 0, 99) <= 1e15
        if column.kind == "integer" or (column.kind == "decimal" and not self.dialect.loose_types):
            value = null_where(self.cells.is_stray(column), self.cells.clean(column))
            text = self.dialect.text(value)
            if not is_short:
                self.add_text(_LONG + column.name, case((func.length(text) > _DOUBLE_DIGITS, text)))

    def has_values(self, name: str) -> bool:
        return any(item[:2] == ("values", name) for item in self.items)

    def add_gaps(self, column: Column) -> None:
        self._add_number("unread_gaps", column.name, flag(self.cells.clean(column).is_(None)))

    def add_originals(self, column: Column) -> None:
        if (disguised := self.cells.is_disguised(column)) is not None:
            original = case((disguised, self.dialect.text(self.cells.raw(column))))
            self.items.append(_Item("originals", column.name, original, "text"))

    def add_stray(self, column: Column) -> None:
        if (stray := self.cells.is_stray(column)) is not None:
            self._add_number("stray", column.name, flag(stray))

    def add_extra(self, name: str, number: Sql) -> None:
        self._add_number("extras", name, number)

    def add_text(self, name: str, text: Sql) -> None:
        self.items.append(_Item("extras", name, text, "text"))

    def add_condition(self, name: str, condition: Sql) -> None:
        """An extra that is 1 where the condition holds."""
        self.add_extra(name, flag(condition))

    def add_split(self) -> None:
        """With no key, what decides whether a row is held out. It must never change for a row."""
        self.add_text("split", self.cells.hash_of(self.cells.shape.columns, exact=False))

    def read(self, session: Session, chosen: Query) -> Rows:
        """`chosen` says which of `cells.rows`, and in what order."""
        return _as_rows(self.items, _read(session, self.items, chosen))

    def read_distinct(self, session: Session, chosen: Query, most: int) -> Rows:
        """Each row once, with the extra `rows`: how often it occurs."""
        labelled = (item.sql.label(f"c{place}") for place, item in enumerate(self.items))
        every = chosen.with_only_columns(*labelled).subquery("d")
        items = [
            item._replace(sql=own) for item, own in zip(self.items, every.columns, strict=True)
        ]
        # MySQL would ignore spaces at the end of a text.
        lengths = [func.length(item.sql) for item in items if item.field == "text"]
        items.append(_Item("extras", "rows", self.dialect.number(func.count()), "number"))
        distinct = rows_of(every).group_by(*every.columns, *lengths).limit(most)
        return _as_rows(items, _read(session, items, distinct))

    def read_numbered(self, session: Session, chosen: Query) -> Rows:
        """Staged rows, with the extra `row`. A wide selection takes several statements."""
        number = self.dialect.number(cell(self.cells.rows, ROW_NUMBER))
        last = _Item("extras", "row", number, "number")
        parts = [_read(session, [*part, last], chosen) for part in groups(self.items, _MOST_ITEMS)]
        if len(parts) > 1:
            parts = [part.sort_values(part.columns[-1], ignore_index=True) for part in parts]
            parts = [*(part.iloc[:, :-1] for part in parts[:-1]), parts[-1]]
        return _as_rows([*self.items, last], pd.concat(parts, axis=1))

    def _add_number(self, part: str, name: str, number: Sql) -> None:
        self.items.append(_Item(part, name, self.dialect.number(number), "number"))


def _read(session: Session, items: list[_Item], chosen: Query) -> pd.DataFrame:
    selected = (item.sql.label(f"timv_{place}") for place, item in enumerate(items))
    try:
        return session.read(chosen.with_only_columns(*selected), [item.field for item in items])
    except TimvError as error:
        named = re.sub(
            r"(?<=column .)timv_(\d+)\b", lambda alias: items[int(alias[1])].name, str(error)
        )
        raise type(error)(named) from None


def _as_rows(items: list[_Item], frame: pd.DataFrame) -> Rows:
    parts: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for (part, name, *_), (_, cells) in zip(items, frame.items(), strict=True):
        parts[part][name] = cells
    names = "keys", "values", "unread_gaps", "originals", "stray", "extras"
    return Rows(*(pd.DataFrame(parts[part], frame.index, copy=False) for part in names))
