"""The part of a dialect that needs no connection: its types, and SQL over one cell."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import case, false, func, literal

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.rendering import Template, cast
from timv.tasks.warehouse.sql import Sql

_NUMERAL = "[-+]?([0-9]{1,99}[.]?[0-9]{0,99}|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})?"
# Only days that exist, as a cast of any other would stop the statement.
_ISO_TIME = (
    "^([12][0-9]{3}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    "|(0[13578]|1[02])-31)|((19|20)(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
    "([ T]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9].*)?)?$"
)


class Expressions:
    loose_types = False  # a cell may hold what its column's type does not allow

    text_type = "VARCHAR"
    double_type = "DOUBLE PRECISION"
    single_type = "REAL"
    time_type = "TIMESTAMP"
    local_time_type = "TIMESTAMP"  # with no zone

    def row_number(self, among: Sql | None = None) -> Sql:
        """In any order, among all rows or those that share a value."""
        return func.row_number().over(partition_by=among)

    def matches(self, text: Sql, pattern: str) -> Sql:
        return text.regexp_match(pattern)

    def exact(self, cell: Sql, column: Column) -> Sql:
        """A cell for another database: a number, a boolean or bytes as it is, or else its text."""
        return cell

    def text(self, cell: Sql) -> Sql:
        return cast(cell, self.text_type)

    def number(self, cell: Sql) -> Sql:
        return cast(cell, self.double_type)

    def rounded(self, value: Sql | float, column: Column) -> Sql:
        """A number, which may be infinite, at the precision of the column's floats."""
        if isinstance(value, int | float):
            value = literal(str(value).replace("inf", "Infinity"))
        return cast(value, self.single_type if column.is_single else self.double_type)

    def in_double_range(self, cell: Sql, column: Column) -> Sql:
        """A cell of a number column, such that `number` cannot fail on it."""
        return cell

    def is_nan(self, cell: Sql, column: Column) -> Sql | None:
        """Whether a cell of a number column is NaN. None if it cannot be."""
        return None

    def is_text(self, cell: Sql) -> Sql:
        """Whether a cell that may hold text does. It spares the others a slower test."""
        return cell.is_not(None)

    def is_binary(self, cell: Sql) -> Sql:
        """Whether a cell of a column with no useful type holds bytes."""
        return false()

    def is_numeral(self, cell: Sql) -> Sql:
        """Whether a cell that may hold text holds a number."""
        return self.matches(self.trimmed(cell), f"^({_NUMERAL})$")

    def trimmed(self, cell: Sql) -> Sql:
        return func.trim(self.text(cell))

    def numeral(self, cell: Sql) -> Sql:
        """The number in a cell that `is_numeral`."""
        return self.number(self.trimmed(cell))

    def key(self, cell: Sql, column: Column) -> Sql:
        """A key as it is read, such that writing it back gives the same value."""
        return cell

    def key_in_utc(self, cell: Sql, column: Column) -> Sql | None:
        """What to write back under `use_utc`, where `key` gives an ambiguous local time."""
        return None

    def has_bytes(self, cell: Sql, typed: str) -> Sql:
        """Whether a binary key is the one that a user typed, as the database shows it."""
        return self.text(cell) == typed

    def moment(self, text: str, column: Column) -> Sql:
        """A date or time as the user wrote it."""
        return literal(text)

    def seconds(self, cell: Sql, column: Column) -> Sql:
        """Since 1970, of a date or time. ISO text is read to the second, with no zone."""
        if column.kind in ("date", "time"):
            return self.epoch(cell, column)
        text, plain = self.text(cell), column.model_copy(update={"plain": self.local_time_type})
        moment = cast(func.substr(text, 1, len("2000-01-01 00:00:00")), plain.plain)
        return case((self.matches(text, _ISO_TIME), self.epoch(moment, plain)))

    def epoch(self, cell: Sql, column: Column) -> Sql:
        return func.date_part("epoch", cell)

    def utc(self, moment: datetime) -> str:
        """A time in UTC, as `time_type` takes it."""
        return f"{moment:%Y-%m-%d %H:%M:%S}"

    def differs(self, one: Sql, other: Sql, column: Column) -> Sql:
        """Whether two cells hold different values, where NULL is a value too."""
        return one.is_distinct_from(other)

    def spelling(self, cell: Sql, column: Column) -> Sql:
        """The cell as text, for a hash."""
        return self.text(cell)

    def fingerprint(self, cell: Sql, column: Column, exact: bool = True) -> Sql:
        """Text that is never NULL. If `exact`, it tells NULL from "?", and holds no bare "|"."""
        text = self.spelling(cell, column)
        if exact and (not column.is_number or column.is_text or self.loose_types):
            for mark in "^?|":
                text = func.replace(text, mark, f"^{mark}")
        return func.coalesce(text, "?")

    def hashed(self, fingerprints: Sequence[Sql]) -> Sql:
        """32 hexadecimal digits. They are stored, so a dialect's hash must never change."""
        return Template(
            "MD5(" + " || '|' || ".join(["{}"] * len(fingerprints)) + ")", *fingerprints
        )
