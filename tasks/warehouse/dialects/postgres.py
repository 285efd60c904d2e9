"""PostgreSQL: rows are read through ADBC and written through COPY."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlencode

from sqlalchemy import Connection, TableClause, false

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.base import Batch, Dialect, Executor, Field, OpenSession
from timv.tasks.warehouse.dialects.portable import COMMON_TYPES, Holdings
from timv.tasks.warehouse.dialects.postgres_access import Access
from timv.tasks.warehouse.dialects.rendering import Template, quote_text
from timv.tasks.warehouse.dialects.types import parsed, typed
from timv.tasks.warehouse.sql import Sql, rows_of

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "1",
    "jit": "off",  # compiling a statement of many columns takes longer than running it
    "work_mem": "128MB",
    "default_statistics_target": "10",  # a small sample is enough to plan by
    # The connection that holds the run's lock is idle for as long as the run takes.
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
}
# SQLSTATEs: a lost connection, a shutdown or crash, a serialization failure, a deadlock, and too
# many connections.
_TRANSIENT = ("08", "57P0", "40001", "40P01", "53300")
_LOCK_NOT_AVAILABLE = "55P03"
_PASSING = "deadlock|conflict with recovery|lock timeout"
_NOT_YET = "too many|connection slots|database system is|Connection refused|closed the connection"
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
_RESULT_TYPES = """
    SELECT format_type(oid, size), typcategory
    FROM (VALUES {}) found (place, oid, size) JOIN pg_type USING (oid) ORDER BY place
"""
_INHERITED = """
    SELECT 1 FROM pg_class WHERE oid = {}::regclass AND relkind = 'r' AND relhassubclass
"""
_LACKS_REPLICA_IDENTITY = """
    SELECT 1 FROM pg_class c
    JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_publication_tables p ON (schemaname, tablename) = (nspname, relname)
    WHERE c.oid = {}::regclass AND relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
"""
_IDENTITY = """
    SELECT system_identifier, oid::bigint FROM pg_control_system(), pg_database
    WHERE datname = current_database()
"""
# By pg_type.typcategory. These may be called anything, so their names are not parsed.
_KINDS = {"S": "text", "E": "text", "A": "other", "C": "other"}


class PostgreSQL(Dialect):
    driver = "postgresql+psycopg"
    extra = "postgres"
    modules = ("psycopg", "adbc_driver_postgresql")
    # With these, a server that vanishes without a word is noticed within about two minutes.
    connect_args: ClassVar[dict[str, Any]] = {
        "connect_timeout": 20,
        "keepalives_idle": 60,
        "keepalives_interval": 10,
        "keepalives_count": 6,
    }
    grammar = "postgresql"
    syntax = "postgres"
    reads_apart = True

    text_type = "TEXT"
    time_type = "TIMESTAMPTZ"
    scratch_kind = "UNLOGGED TABLE"
    probe_kind = "TEMPORARY VIEW"
    holdings = Holdings(
        COMMON_TYPES
        | {"single": "REAL", "double": "DOUBLE PRECISION", "instant": "TIMESTAMPTZ"}
        | {"uuid": "UUID", "binary": "BYTEA", "text": "TEXT"},
        most_digits=1000,
        most_scale=1000,
        has_nul=False,
    )

    @staticmethod
    def literal(text: str) -> str:
        return "E" + quote_text(text.replace("\\", "\\\\"))

    def prepare(self, session: Executor) -> None:
        settings = _SETTINGS | {"lock_timeout": f"{self.lock_seconds}s"}
        pairs = ", ".join(f"('{name}', '{value}')" for name, value in settings.items())
        # An older server lacks some of them.
        self._setting_up = (
            f"SELECT set_config(name, value, false) FROM (VALUES {pairs}) wanted (name, value)"
            " WHERE current_setting(name, true) IS NOT NULL"
        )
        session.run(self._setting_up)

    def try_lock(self, session: Executor, name: str, held: ExitStack) -> bool:
        return bool(session.value(f"SELECT pg_try_advisory_lock({int(name, 16)})"))

    def identity(self, open_session: OpenSession) -> str | None:
        with open_session() as session:
            if session.value("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')"):
                return str(session.rows(_IDENTITY))
        return None

    def is_transient(self, error: BaseException) -> bool:
        import adbc_driver_manager
        import psycopg

        if code := getattr(error, "sqlstate", None):
            return bool(code.startswith(_TRANSIENT))
        if "ERROR:  " in str(error):  # from the middle of a read, where Arrow drops the code
            return bool(re.search(_PASSING, str(error)))
        # Only the server gives codes, so with none the fault is in the connection.
        return isinstance(error, psycopg.OperationalError | adbc_driver_manager.Error | OSError)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) == _LOCK_NOT_AVAILABLE

    def may_connect_later(self, error: BaseException) -> bool:
        """libpq gives no code while it connects, but it can tell whether the server is up."""
        import psycopg

        if not isinstance(error, psycopg.OperationalError):
            return False
        given = self.url.get_dialect()().create_connect_args(self.url)[1]
        options = psycopg.conninfo.make_conninfo(**self.connect_args | dict(given))
        is_up = psycopg.pq.PGconn.ping(options.encode()) == psycopg.pq.Ping.OK
        # A full server counts as up, and one that was starting may be up by now.
        return not is_up or bool(re.search(_NOT_YET, str(error)))

    def is_nan(self, cell: Sql, column: Column) -> Sql | None:
        return cell == "NaN" if column.kind != "integer" else None

    def in_double_range(self, cell: Sql, column: Column) -> Sql:
        if column.kind != "decimal" or (column.limit or 1e300) < 1e300:
            return cell
        return Template(
            "CASE WHEN abs({0}) > 1e300 THEN sign({0}) * 1e300"
            " WHEN abs({0}) < 1e-300 THEN 0 ELSE {0} END",
            cell,
        )

    def key(self, cell: Sql, column: Column) -> Sql:
        return cell if column.kind == "integer" else self.text(cell)

    def exact(self, cell: Sql, column: Column) -> Sql:
        is_plain = column.kind in ("integer", "float", "boolean") or column.plain == "bytea"
        return cell if is_plain else self.text(cell)

    def utc(self, moment: datetime) -> str:
        return f"{super().utc(moment)}+00"

    def differs(self, one: Sql, other: Sql, column: Column) -> Sql:
        if column.kind == "other":  # json and point have no equality
            one, other = self.text(one), self.text(other)
        return super().differs(one, other, column)

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        relation = self.literal(self.name(target))
        columns = []
        for name, declared, collation, plain, category, *rest in session.rows(
            _COLUMNS.format(relation)
        ):
            facts = dict(
                zip(("nullable", "labels", "forbids_null", "domain_checks"), rest, strict=True)
            )
            declared += f" COLLATE {collation}" if collation else ""
            columns.append(self._typed(name, declared, plain, category, **facts))
        return columns

    def describe_result(self, session: Executor, query: TableClause) -> list[Column]:
        """A replica has no temporary views."""
        shown = session.result_of(rows_of(query.alias("q"), false()))
        result = shown.pgresult
        found = (f"({n}, {result.ftype(n)}::oid, {result.fmod(n)})" for n in range(result.nfields))
        types = session.rows(_RESULT_TYPES.format(", ".join(found)))
        return [
            self._typed(column.name, plain, plain, category)
            for column, (plain, category) in zip(shown.description, types, strict=True)
        ]

    def _typed(self, name: str, declared: str, plain: str, category: str, **facts: Any) -> Column:
        facts |= {"kind": _KINDS[category]} if category in _KINDS else {}
        return typed(name, declared, self.syntax, plain, is_single=plain == "real", **facts)

    def is_built_in(self, column: Column) -> bool:
        return not column.labels and parsed(column.plain, self.syntax) is not None

    def definitions(self, session: Executor, target: TableClause) -> list[str]:
        relation = self.literal(self.name(target))
        return [sql for (sql,) in session.rows(_DEFINITIONS.format(relation))]

    def lineage(self, session: Executor) -> list[tuple[str, str]]:
        if self.dataset.only_reads and self.dataset.source.query:
            return []  # it would take a temporary view
        return [(table.schema, table.name) for table in Access(self, session).source_tables()]

    def partitions(self, session: Executor, schema: str | None) -> list[str]:
        namespace = self.literal(self.quote(schema or "public"))
        where = f"relispartition AND relnamespace = {namespace}::regnamespace"
        return [name for (name,) in session.rows(f"SELECT relname FROM pg_class WHERE {where}")]

    def enforces_key(self, session: Executor) -> bool:
        """A table also shows the rows of those that inherit from it, and its key covers none."""
        return not session.rows(_INHERITED.format(self.literal(self.name(self.original()))))

    def index_row_numbers(self, session: Executor, target: TableClause) -> None:
        session.run(
            f"CREATE INDEX ON {self.name(target)} USING brin (timv_row) WITH (pages_per_range = 32)"
        )

    def analyse(self, session: Executor, *targets: TableClause) -> None:
        session.run(f"ANALYZE (SKIP_LOCKED) {', '.join(map(self.name, targets))}")

    def allow_deletes(self, session: Executor, target: TableClause) -> None:
        """A table in a publication must say how its subscribers can tell its rows apart."""
        if session.rows(_LACKS_REPLICA_IDENTITY.format(self.literal(self.name(target)))):
            self.alter(session, target, "REPLICA IDENTITY FULL")

    def make_private(self, session: Executor, target: TableClause) -> None:
        Access(self, session).revoke(self.name(target), kept=[])

    def limit_to_source_readers(self, session: Executor, targets: list[TableClause]) -> str | None:
        return Access(self, session).limit_to_source_readers(list(map(self.name, targets)))

    def grants(self, session: Executor, target: TableClause) -> list[str]:
        name = self.name(target)
        return [grant.statement(name) for grant in Access(self, session).grants_on(name)]

    def read(self, connection: Connection, sql: str, fields: list[Field]) -> pd.DataFrame:
        with self._reading(connection, sql) as batches:
            return batches.read_all().to_pandas(use_threads=False, split_blocks=True)

    def stream(self, connection: Connection, sql: str, width: int) -> Generator[Batch]:
        with self._reading(connection, sql) as batches:
            yield from (batch.columns for batch in batches)

    @contextmanager
    def _reading(self, connection: Connection, sql: str) -> Iterator[pa.RecordBatchReader]:
        import pyarrow as pa
        from adbc_driver_manager import AdbcConnection, AdbcStatement

        # Of the URL's hosts, the one that answered the first connection.
        reached: Any = connection.connection.driver_connection
        reached = reached.info
        given = reached.get_parameters() | {"password": reached.password}
        given |= {"host": reached.host, "port": reached.port, "user": reached.user}
        options = urlencode(given, quote_via=quote)
        with AdbcConnection(_database(options)) as reader, AdbcStatement(reader) as statement:
            for preparation in ("BEGIN READ ONLY", self._setting_up):
                statement.set_sql_query(preparation)
                statement.execute_update()
            statement.set_sql_query(sql)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                yield batches

    def write(self, connection: Connection, target: TableClause, frame: pd.DataFrame) -> None:
        import pyarrow as pa
        from pyarrow import csv

        text = pa.BufferOutputStream()
        rows = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        for place, cells in enumerate(rows.columns):
            if pa.types.is_large_binary(cells.type):
                digits = [
                    None if cell is None else f"\\x{cell.hex()}" for cell in cells.to_pylist()
                ]
                rows = rows.set_column(place, str(place), pa.array(digits, pa.large_string()))
        csv.write_csv(rows, text, csv.WriteOptions(include_header=False, batch_size=8192))
        into = f"COPY {self.with_columns(target, frame)} FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
        with connection.connection.cursor().copy(into) as copy:
            copy.write(memoryview(text.getvalue()))


@cache
def _database(options: str) -> Any:
    """It holds no connection. Making one reads all of the server's types, which is slow."""
    import adbc_driver_postgresql

    return adbc_driver_postgresql.connect(f"postgresql://?{options}")
