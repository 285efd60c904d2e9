"""PostgreSQL: rows are read through ADBC and written through COPY."""

from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlencode

from sqlalchemy import URL, Connection

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.portable import Dialect, Field
from timv.tasks.warehouse.dialects.types import typed

if TYPE_CHECKING:
    import pandas as pd

    from timv.tasks.warehouse.connection import Session

_SETTINGS = (
    "SET LOCAL DateStyle = ISO",
    "SET LOCAL extra_float_digits = 1",
    "SET LOCAL jit = off",  # compiling a statement of many columns takes longer than running it
    "SET LOCAL work_mem = '128MB'",
    "SET LOCAL default_statistics_target = 10",  # a small sample is enough to plan by
)
# A domain may stand on another domain, so each column's type is followed down to its base.
_COLUMNS = """
    WITH RECURSIVE types AS (
        SELECT attnum, atttypid AS oid, atttypmod AS size, ARRAY[]::oid[] AS domains
        FROM pg_attribute WHERE attrelid = {0}::regclass AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attnum, typbasetype, typtypmod, domains || oid
        FROM types JOIN pg_type USING (oid) WHERE typtype = 'd'
    )
    SELECT a.attname,
           format_type(a.atttypid, a.atttypmod),
           CASE WHEN a.attcollation <> t.typcollation THEN a.attcollation::regcollation::text END,
           format_type(base.oid, types.size),
           base.typcategory,
           NOT a.attnotnull,
           (SELECT array_agg(enumlabel::text ORDER BY enumsortorder)
            FROM pg_enum WHERE enumtypid = base.oid),
           EXISTS (SELECT FROM pg_type WHERE oid = ANY(types.domains) AND typnotnull),
           ARRAY(SELECT pg_get_expr(conbin, 0) FROM pg_constraint
                 WHERE contypid = ANY(types.domains) AND contype = 'c' ORDER BY conname)
    FROM types
    JOIN pg_attribute a ON a.attrelid = {0}::regclass AND a.attnum = types.attnum
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type base ON base.oid = types.oid AND base.typtype <> 'd'
    ORDER BY a.attnum
"""
_DEFINITIONS = """
    SELECT 'CREATE TABLE t (' || pg_get_constraintdef(oid) || ')'
    FROM pg_constraint WHERE conrelid = {0}::regclass AND contype = 'c'
    UNION ALL
    SELECT format('CREATE TABLE t ("%s" AS (%s))',
                  replace(attname, '"', '""'), pg_get_expr(adbin, adrelid))
    FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = {0}::regclass AND attgenerated <> ''
    UNION ALL
    SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = {0}::regclass
    ORDER BY 1
"""
# By pg_type.typcategory. These may be called anything, so their names are not parsed.
_KINDS = {"S": "text", "E": "text", "A": "other", "C": "other"}


class PostgreSQL(Dialect):
    driver = "postgresql+psycopg"
    extra = "postgres"
    modules = ("psycopg", "adbc_driver_postgresql")
    connect_args: ClassVar[dict[str, Any]] = {"connect_timeout": 20}
    syntax = "postgres"
    sweeps_beside_publishing = True
    transient = (
        r"^(08|57P0|40001|40P01|53300|55P03)"
        r"|[Cc]onnection (refused|reset|timeout|is closed|is lost)"
        r"|closed the connection|database system is|terminating connection|too many clients"
        r"|Is the server running|no connection to the server|EOF detected"
    )

    text_type = "TEXT"
    time_type = "TIMESTAMPTZ"
    scratch_table = "UNLOGGED TABLE"
    try_lock = "SELECT pg_try_advisory_lock({number})"
    index_rows = "CREATE INDEX ON {table} USING brin (timv_row) WITH (pages_per_range = 32)"
    analyse = "ANALYZE {table}"
    retype = "ALTER COLUMN {name} TYPE {type} USING NULL"
    probe = "TEMPORARY VIEW"

    def prepare(self, session: "Session") -> None:
        session.run("; ".join(_SETTINGS))

    def literal(self, text: str) -> str:
        return "E" + super().literal(text.replace("\\", "\\\\"))

    def in_double_range(self, cell: str, column: Column) -> str:
        if column.kind != "decimal" or (column.limit or 1e300) < 1e300:
            return cell
        return (
            f"CASE WHEN abs({cell}) > 1e300 THEN sign({cell}) * 1e300"
            f" WHEN abs({cell}) < 1e-300 THEN 0 ELSE {cell} END"
        )

    def key(self, cell: str, column: Column) -> str:
        return cell if column.kind == "integer" else self.text(cell)

    def is_nan(self, cell: str, column: Column) -> str | None:
        return f"{cell} = 'NaN'" if column.kind != "integer" else None

    def describe(self, session: "Session", namespace: str | None, table: str) -> list[Column]:
        relation = self.literal(session.warehouse.relation(namespace, table))
        columns = []
        for name, declared, collation, plain, category, *rest in session.rows(
            _COLUMNS.format(relation)
        ):
            facts = dict(
                zip(("nullable", "labels", "forbids_null", "domain_checks"), rest, strict=True)
            )
            facts |= {"kind": _KINDS[category]} if category in _KINDS else {}
            declared += f" COLLATE {collation}" if collation else ""
            columns.append(
                typed(name, declared, self.syntax, plain, is_single=plain == "real", **facts)
            )
        return columns

    def definitions(self, session: "Session", namespace: str | None, table: str) -> list[str]:
        relation = self.literal(session.warehouse.relation(namespace, table))
        return [sql for (sql,) in session.rows(_DEFINITIONS.format(relation))]

    def read(
        self, connection: Connection, url: URL, sql: str, fields: list[Field]
    ) -> "pd.DataFrame":
        import pyarrow as pa
        from adbc_driver_manager import AdbcConnection, AdbcStatement

        given = url.translate_connect_args(username="user", database="dbname")
        options = urlencode(self.connect_args | given | dict(url.query), True, quote_via=quote)
        with AdbcConnection(_database(options)) as reader, AdbcStatement(reader) as statement:
            for preparation in ("BEGIN READ ONLY", *_SETTINGS):
                statement.set_sql_query(preparation)
                statement.execute_update()
            statement.set_sql_query(sql)
            rows = pa.table(statement.execute_query()[0])
        return rows.to_pandas(use_threads=False, split_blocks=True)

    def write(self, connection: Connection, table: str, frame: "pd.DataFrame") -> None:
        import pyarrow as pa
        from pyarrow import csv

        text = pa.BufferOutputStream()
        rows = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        csv.write_csv(rows, text, csv.WriteOptions(include_header=False, batch_size=8192))
        into = f"COPY {table} ({', '.join(frame.columns)}) FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
        with connection.connection.cursor().copy(into) as copy:
            copy.write(memoryview(text.getvalue()))


@cache
def _database(options: str) -> Any:
    """It holds no connection. Making one reads all of the server's types, which is slow."""
    import adbc_driver_postgresql

    return adbc_driver_postgresql.connect(f"postgresql://?{options}")
