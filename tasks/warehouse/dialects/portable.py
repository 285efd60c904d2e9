"""The types in which values move between databases, and what each database has for them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.types import parsed

Family = Literal[
    "boolean", "int32", "int64", "decimal", "single", "double",
    "date", "time", "timestamp", "instant", "uuid", "binary", "text",
]  # fmt: skip


class Portable(NamedTuple):
    family: Family
    digits: int = 0  # these two are a decimal's
    scale: int = 0


COMMON_TYPES = {
    "boolean": "BOOLEAN",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "decimal": "DECIMAL",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
}


@dataclass(frozen=True)
class Holdings:
    """What a database can hold exactly."""

    types: dict[str, str]  # by family. Where one has none, the next choice is taken
    most_digits: int
    most_scale: int
    has_nan: bool = True
    has_infinity: bool = True
    has_nul: bool = True  # the character, in text
    utc_offset: str = "+00:00"  # how an instant's text ends

    def type_for(self, portable: Portable) -> str | None:
        family, digits, scale = portable
        if family != "decimal":
            return self.types.get(family)
        fits = scale <= min(digits, self.most_scale) and digits <= self.most_digits
        return f"{self.types[family]}({digits},{scale})" if fits else None


TEXT = Portable("text")
_DOUBLE = Portable("double")
_UNSIZED = [Portable("decimal", 38, 9), Portable("decimal", 38, 20)]
_WHOLE = [Portable("int64"), Portable("decimal", 38), Portable("decimal", 39)]
_SMALL = "TINYINT SMALLINT MEDIUMINT INT UTINYINT USMALLINT UMEDIUMINT".split()
_ZONED = "TIMESTAMPTZ", "TIMESTAMPLTZ"
_OTHERS: dict[str, Family] = {"UUID": "uuid", "TIME": "time"}
_UNTYPED: list[Family] = ["boolean", "date", "timestamp", "instant", "binary"]


def choices(column: Column, syntax: str | None, is_loose: bool, most_digits: int) -> list[Portable]:
    """The types to try for a source's column before text, the best first."""
    if not column.plain:
        return [Portable("int64"), _DOUBLE, *_UNSIZED, *map(Portable, _UNTYPED)]
    name, sizes = parsed(column.plain, syntax) or ("", ())
    # With loose types, any number may be a double, and any date a count of seconds.
    doubles, seconds = ([_DOUBLE], [Portable("int64"), _DOUBLE]) if is_loose else ([], [])
    match column.kind:
        case "boolean":
            return [Portable("boolean"), Portable("int64")]
        case "integer" if name in _SMALL and not is_loose:
            return [Portable("int32")]
        case "integer":
            return _WHOLE + doubles
        case "decimal" if sizes:
            digits, scale = (*sizes, 0)[:2]
            return [Portable("decimal", min(digits, most_digits), scale), *doubles]
        case "decimal":
            return doubles + _UNSIZED
        case "float":
            return [Portable("single"), _DOUBLE] if column.is_single else [_DOUBLE]
        case "date":
            return [Portable("date"), Portable("timestamp"), *seconds]
        case "time" if name in _ZONED:
            return [Portable("instant")]
        case "time":
            return [Portable("timestamp"), Portable("instant"), *seconds]
        case "binary":
            return [Portable("binary")]
    return [Portable(_OTHERS[name])] if name in _OTHERS else []
