"""What a declared SQL type says about a column's values."""

from functools import cache
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from timv.schemas.table import Column, Kind

_TYPE_NAMES: dict[Kind, str] = {
    "boolean": "BOOLEAN",
    "integer": "TINYINT SMALLINT MEDIUMINT INT BIGINT INT128"
    " UTINYINT USMALLINT UMEDIUMINT UINT UBIGINT UINT128",
    "decimal": "DECIMAL UDECIMAL",
    "float": "FLOAT DOUBLE UDOUBLE",
    "date": "DATE",
    "time": "DATETIME TIMESTAMP TIMESTAMPTZ TIMESTAMPNTZ TIMESTAMP_S TIMESTAMP_MS TIMESTAMP_NS"
    " TIMESTAMPLTZ",
    "binary": "BINARY VARBINARY TINYBLOB BLOB MEDIUMBLOB LONGBLOB BIT GEOMETRY",
    "text": "CHAR NCHAR BPCHAR VARCHAR NVARCHAR TINYTEXT TEXT MEDIUMTEXT LONGTEXT NAME ENUM",
}
_KINDS = {name: kind for kind, names in _TYPE_NAMES.items() for name in names.split()}


@cache
def parsed(declared: str, syntax: str | None) -> tuple[str, tuple[int, ...]] | None:
    """The type's name as sqlglot has it, and its sizes. None for a type that it does not know."""
    # It refuses a few sizes, as in numeric(6,-2), and qualifiers, as in float unsigned.
    for spelling in (declared, declared.partition("(")[0], declared.partition(" ")[0]):
        try:
            found = exp.DataType.build(spelling, dialect=syntax)
        except SqlglotError:
            continue
        if isinstance(found.this, str):  # one of PostgreSQL's inner types, such as oid
            return found.this, ()
        sizes = [part.name for part in found.expressions if isinstance(part, exp.DataTypeParam)]
        return found.this.name, tuple(int(size) for size in sizes if size.isdecimal())
    return None


def typed(
    name: str, declared: str, syntax: str | None, plain: str | None = None, **facts: Any
) -> Column:
    """`facts` are what the database knows better than the type's name."""
    plain = declared if plain is None else plain
    type_name, sizes = parsed(plain, syntax) or ("", ())
    kind = "boolean" if (type_name, sizes) == ("TINYINT", (1,)) else _KINDS.get(type_name, "other")
    found: dict[str, Any] = {"kind": kind}
    if kind == "text" and type_name != "ENUM":
        found |= {"is_text": True, "max_length": sizes[0] if sizes else None}
    elif kind == "decimal" and sizes:
        digits, scale = (*sizes, 0)[:2]
        found |= {"scale": scale, "limit": 10.0 ** min(digits - scale, 300)}
    elif kind == "integer":
        found |= {"scale": 0, "limit": 2.0**63}
    return Column(name=name, declared=declared, plain=plain, **found | facts)
