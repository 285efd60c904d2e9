"""SQL for a source's cells. Reading and publishing share it, so they agree on what a gap is."""

import math
from collections.abc import Sequence

from sqlalchemy import FromClause, and_, case, func, null, or_, select

from timv.schemas.snapshot import IrregularColumns
from timv.schemas.table import Column, Shape
from timv.schemas.values import as_number, as_text
from timv.tasks.warehouse.dialects.base import Dialect
from timv.tasks.warehouse.sql import Sql, cell, flag, groups, rows_of
from timv_core.data.null_words import NULL_WORDS

_HASHED_TOGETHER = 50  # databases limit the depth of an expression


class Cells:
    """Expressions over the source, a copy of it or the output.

    With `irregular`, the other columns are left as they are, which is quicker.
    """

    def __init__(
        self,
        dialect: Dialect,
        shape: Shape,
        rows: FromClause,
        irregular: IrregularColumns | None = None,
    ) -> None:
        self.dialect, self.shape, self.irregular = dialect, shape, irregular
        self.table, self.rows = rows, rows.alias("s")

    def raw(self, column: Column) -> Sql:
        return cell(self.rows, column.name)

    @property
    def all_raw(self) -> list[Sql]:
        return list(map(self.raw, self.shape.columns))

    def may_hold_text(self, column: Column) -> bool:
        return column.is_number and (column.is_text or self.dialect.loose_types)

    def is_disguised(self, column: Column) -> Sql | None:
        """Whether the cell is a gap that is not NULL. None if it cannot be."""
        dialect, dataset = self.dialect, self.dialect.dataset
        if column.name in (*self.shape.key, dataset.source.updated_at):
            return None
        if self.irregular and column.name not in self.irregular.disguised:
            return None
        raw = self.raw(column)
        tests = [self.equals(raw, column, value) for value in dataset.missing.get(column.name, ())]
        if self.may_hold_text(column):
            is_word = func.lower(dialect.trimmed(raw)).in_(sorted(NULL_WORDS))
            tests.append(and_(dialect.is_text(raw), is_word))
        elif column.is_number:
            tests.append(dialect.is_nan(raw, column))
        possible = [test for test in tests if test is not None]
        return or_(*possible) if possible else None

    def equals(self, raw: Sql, column: Column, value: object) -> Sql | None:
        """Whether the cell holds a value that a user wrote. None if it cannot."""
        dialect, number = self.dialect, as_number(value)
        if column.is_number and number is not None:
            if self.may_hold_text(column):
                raw = case((dialect.is_numeral(raw), dialect.numeral(raw)))
            if column.is_single or math.isinf(number):
                return raw == dialect.rounded(number, column)
            return None if math.isnan(number) else raw == number
        if column.kind in ("date", "time") and not dialect.loose_types:
            return raw == dialect.moment(as_text(value), column)
        return dialect.text(raw) == as_text(value)

    def clean(self, column: Column) -> Sql:
        """The cell, or NULL for any kind of gap."""
        return null_where(self.is_disguised(column), self.raw(column))

    def number(self, column: Column) -> Sql:
        """A number column's cell, such that it can be read as a double."""
        value = null_where(self.is_stray(column), self.clean(column))
        if self.may_hold_text(column):
            value = self.dialect.numeral(value)
        return self.dialect.in_double_range(value, column)

    @property
    def has_a_gap(self) -> Sql:
        gaps = [self.clean(column).is_(None) for column in self.shape.columns]
        # A long chain of ORs would be too deep an expression.
        return case(*((gap, 1) for gap in gaps), else_=0) == 1

    def is_stray(self, column: Column) -> Sql | None:
        """Whether a cell of a number column holds text that is neither a number nor a gap."""
        if not self.may_hold_text(column) or column.name in self.shape.key:
            return None
        if self.irregular and column.name not in self.irregular.stray:
            return None
        stray, disguised = ~self.dialect.is_numeral(self.raw(column)), self.is_disguised(column)
        return stray if disguised is None else and_(stray, flag(disguised).is_(None))

    def hash_of(self, columns: Sequence[Column], exact: bool = True) -> Sql:
        """Format 1's hash is not `exact`: it takes the text "?" for NULL."""
        return self.hashed([self.dialect.fingerprint(self.raw(c), c, exact) for c in columns])

    def hashed(self, parts: list[Sql]) -> Sql:
        while True:
            parts = list(map(self.dialect.hashed, groups(parts, _HASHED_TOGETHER)))
            if len(parts) == 1:
                return parts[0]

    def keyed(self, exact: bool = True) -> Cells:
        """The same rows, with a key made from each one's content if they have none."""
        if self.shape.key:
            return self
        hash_name, ordinal_name = (column.name for column in self.shape.key_columns)
        row_hash = self.hash_of(self.shape.columns, exact).label(hash_name)
        hashed = select(*self.all_raw, row_hash).subquery("h")
        ordinal = self.dialect.row_number(among=cell(hashed, hash_name))
        numbered = rows_of(hashed).add_columns(ordinal.label(ordinal_name))
        return Cells(self.dialect, self.shape, numbered.subquery(), self.irregular)


def null_where(condition: Sql | None, value: Sql) -> Sql:
    return value if condition is None else case((condition, null()), else_=value)
