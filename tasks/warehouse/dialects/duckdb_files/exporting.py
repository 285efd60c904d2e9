"""DuckDB's tables as Parquet and Delta hold them. A type that they would round becomes text."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import TableClause, select

from timv.tasks.warehouse.dialects.base import Dialect, Executor
from timv.tasks.warehouse.dialects.rendering import cast
from timv.tasks.warehouse.sql import cell

if TYPE_CHECKING:
    import pyarrow as pa

_NOT_IN_PARQUET = "U?HUGEINT|BIGNUM|INTERVAL|TIME WITH TIME ZONE|BIT|UNION"
_NOT_IN_DELTA = rf'{_NOT_IN_PARQUET}|TIME|\w+_NS|UUID|ENUM|JSON|VARIANT|GEOMETRY|U\w*INT\w*|NULL"'
_ENDS_A_TYPE = r"($|[,()\[])"  # a field's name is followed by a space
_WIDER_IN_DELTA = {
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INTEGER",
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
    "TIMESTAMP_S": "TIMESTAMP",
    "TIMESTAMP_MS": "TIMESTAMP",
}
_BATCH_ROWS = 50_000


def copy_to_parquet(
    dialect: Dialect, session: Executor, rows: TableClause, file: Path, marks: dict[str, str]
) -> None:
    query = _exact(dialect, session, rows, _NOT_IN_PARQUET, {})
    pairs = ", ".join(f"{key}: {dialect.literal(value)}" for key, value in marks.items())
    options = f"FORMAT parquet, USE_TMP_FILE false, KV_METADATA {{{pairs}}}"
    session.run(f"COPY ({query}) TO {dialect.literal(str(file))} ({options})")


def rows_for_delta(dialect: Dialect, session: Executor, rows: TableClause) -> pa.RecordBatchReader:
    session.run("SET SESSION TimeZone = 'UTC'")  # the only zone that Delta has
    query = _exact(dialect, session, rows, _NOT_IN_DELTA, _WIDER_IN_DELTA)
    return session.connection.connection.sql(query).to_arrow_reader(_BATCH_ROWS)


def _exact(
    dialect: Dialect, session: Executor, rows: TableClause, absent: str, wider: dict[str, str]
) -> str:
    values = []
    for column in dialect.describe(session, rows):
        value = cell(rows, column.name)
        is_absent = re.search(rf"\b({absent}){_ENDS_A_TYPE}", column.plain)
        kind = wider.get(column.plain) or (is_absent and dialect.text_type)
        values.append((cast(value, kind) if kind else value).label(column.name))
    return dialect.render(select(*values).select_from(rows))
