"""Snowflake: rows go in as staged Parquet files, and come out as Arrow.

Snowflake keeps an unquoted name in upper case. timv knows such a name in lower case, as SQLAlchemy
does, and one that really is in lower case with its quotes: "age".
"""

import os
import re
from collections.abc import Generator
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    NullPool,
    TableClause,
    create_engine,
    false,
    func,
    literal,
    quoted_name,
    table,
)

from timv.schemas.dataset import Dataset
from timv.schemas.table import HELPER_PREFIX, Column
from timv.tasks.warehouse.dialects.base import Batch, Dialect, Executor, Field, OpenSession
from timv.tasks.warehouse.dialects.lease import LeaseRow
from timv.tasks.warehouse.dialects.portable import COMMON_TYPES, Holdings
from timv.tasks.warehouse.dialects.rendering import Template, cast, quote_name, quote_text
from timv.tasks.warehouse.dialects.types import typed
from timv.tasks.warehouse.sql import Sql, rows_of

if TYPE_CHECKING:
    import pandas as pd

_LOWER, _UPPER = "[a-z_][a-z0-9_$]*", "[A-Z_][A-Z0-9_$]*"
_MOMENT = "YYYY-MM-DD HH24:MI:SS.FF9"
# An account may have set any of these otherwise.
_SETTINGS = {
    **{f"{kind}_INPUT_FORMAT": "AUTO" for kind in ("DATE", "TIME", "TIMESTAMP")},
    **{f"TIMESTAMP_{kind}_OUTPUT_FORMAT": f"{_MOMENT}TZH:TZM" for kind in ("TZ", "LTZ")},
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": _MOMENT,
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF9",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,
    "QUERY_TAG": "timv",
    "CLIENT_TELEMETRY_ENABLED": False,
    "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False,
}
_CURRENT_PLACE = "SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()"
_LOCK_TIMEOUT = 625
_SESSION_ENDED = 250002, 390104, 390111, 390112, 390114
_SEMI_STRUCTURED = "VARIANT", "OBJECT", "ARRAY", "MAP", "GEOGRAPHY", "GEOMETRY"
_RESULT_TYPES = {"FIXED": "NUMBER({0.precision},{0.scale})", "REAL": "FLOAT", "TEXT": "VARCHAR"}


def stored_name(name: str) -> str:
    if re.fullmatch(_LOWER, name):
        return name.upper()
    return name[1:-1] if re.fullmatch(f'"+{_LOWER}"+', name) else name


def known_name(stored: str) -> str:
    if re.fullmatch(_UPPER, stored):
        return stored.lower()
    return f'"{stored}"' if re.fullmatch(f'{_LOWER}|"+{_LOWER}"+', stored) else stored


class Snowflake(Dialect):
    driver = grammar = "snowflake"
    syntax = extra = "snowflake"
    modules = ("snowflake", "snowflake.sqlalchemy")
    longest_name = 255

    double_type = single_type = "FLOAT"
    time_type = "TIMESTAMP_TZ"
    local_time_type = "TIMESTAMP_NTZ"
    scratch_kind = "TRANSIENT TABLE"  # it stays out of Fail-safe
    holdings = Holdings(
        COMMON_TYPES
        | {"double": "FLOAT", "timestamp": "TIMESTAMP_NTZ", "instant": "TIMESTAMP_TZ"}
        | {"binary": "BINARY", "text": "VARCHAR"},
        most_digits=38,
        most_scale=37,
    )

    def __init__(self, url: URL, dataset: Dataset) -> None:
        super().__init__(url, dataset)
        self._leases: dict[Executor, LeaseRow] = {}

    @staticmethod
    def quote(name: str) -> str:
        return quote_name(stored_name(name))

    @staticmethod
    def literal(text: str) -> str:
        return quote_text(text.replace("\\", "\\\\"))

    def stored(self, name: str) -> str:
        return stored_name(name)

    def bare(self, name: str) -> str:
        return stored_name(name) if name.startswith('"') else name

    def connect(self) -> Connection:
        # Otherwise the connector asks each cloud's metadata service where it runs, and reports it.
        os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        return _engine(self.url, self.lock_seconds).connect()

    def begin_writing(self, session: Executor) -> None:
        """Creating the stage would commit a transaction. It goes with the session."""
        session.run(f"CREATE TEMPORARY STAGE IF NOT EXISTS {self._stage}")

    def abandon(self, connection: Connection) -> None:
        """A failed statement leaves its transaction open, with its locks."""
        with suppress(Exception):
            connection.rollback()

    def try_lock(self, session: Executor, name: str, held: ExitStack) -> bool:
        lease = LeaseRow(session, self._own(f"lock_{name}"))
        if is_taken := lease.take():
            held.callback(lease.release)
            self._leases[session] = lease
        return is_taken

    def holds_lock(self, session: Executor) -> bool:
        return self._leases[session].renew()

    def identity(self, open_session: OpenSession) -> str | None:
        with open_session() as session:
            driver: Any = session.connection.connection.driver_connection
            return str([driver.account, *session.rows(_CURRENT_PLACE)[0]])

    def is_transient(self, error: BaseException) -> bool:
        from snowflake.connector import errors

        is_cut = isinstance(error, errors.OperationalError | errors.InterfaceError)
        return is_cut or getattr(error, "errno", None) in _SESSION_ENDED

    def is_lock_timeout(self, error: BaseException) -> bool:
        return getattr(error, "errno", None) == _LOCK_TIMEOUT

    def message(self, error: BaseException) -> str:
        """The cause comes after a line such as "SQL compilation error:"."""
        return str(getattr(error, "raw_msg", None) or error).replace(":\n", ": ", 1)

    def row_number(self, among: Sql | None = None) -> Sql:
        return func.row_number().over(partition_by=among, order_by=literal(1))

    def matches(self, text: Sql, pattern: str) -> Sql:
        return Template("REGEXP_LIKE({}, {})", text, pattern)

    def text(self, cell: Sql) -> Sql:
        """A collation would make unlike texts equal."""
        return Template("COLLATE({}, '')", super().text(cell))

    def exact(self, cell: Sql, column: Column) -> Sql:
        if column.plain.startswith(_SEMI_STRUCTURED):
            return Template("TO_JSON(CAST({} AS VARIANT))", cell)
        return cell if column.kind in ("float", "boolean", "binary") else self.text(cell)

    key = exact

    def is_nan(self, cell: Sql, column: Column) -> Sql | None:
        return cell == cast("NaN", self.double_type) if column.kind == "float" else None

    def has_bytes(self, cell: Sql, typed: str) -> Sql:
        return func.hex_encode(cell) == typed.upper()

    def epoch(self, cell: Sql, column: Column) -> Sql:
        moment = cast(cell, self.local_time_type) if column.plain == "DATE" else cell
        return Template("(CAST(DATE_PART(epoch_microsecond, {}) AS FLOAT) / 1e6)", moment)

    def utc(self, moment: datetime) -> str:
        return f"{super().utc(moment)}+00:00"

    def differs(self, one: Sql, other: Sql, column: Column) -> Sql:
        if column.kind in ("text", "binary", "other"):
            one, other = self.spelling(one, column), self.spelling(other, column)
        return super().differs(one, other, column)

    def spelling(self, cell: Sql, column: Column) -> Sql:
        if column.kind == "float":  # its text lacks the last digits
            return Template("({} || ' ' || CAST(HASH({}) AS VARCHAR))", self.text(cell), cell)
        return (
            func.hex_encode(cell)
            if column.plain.startswith("BINARY")
            else self.text(self.exact(cell, column))
        )

    def reflect(self, connection: Connection, method: str, *names: str | None) -> Any:
        given = (name and _for_the_inspector(stored_name(name)) for name in names)
        return _with_known_names(super().reflect(connection, method, *given))

    def catalogue_names(self, session: Executor) -> tuple[str | None, str | None]:
        database, schema = session.rows(_CURRENT_PLACE)[0]
        namespace = self.dataset.output.namespace
        return database, stored_name(namespace) if namespace else schema

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        return [
            self._typed(name, declared, nullable=nullable == "Y")
            for name, declared, _, nullable, *_ in self._listing(session, target)
        ]

    def describe_query(self, session: Executor, query: TableClause) -> list[Column]:
        from snowflake.connector.constants import FIELD_ID_TO_NAME

        return [
            self._typed(found.name, _RESULT_TYPES.get(kind, kind).format(found))
            for found in session.result_of(rows_of(query.alias("q"), false())).description
            for kind in [FIELD_ID_TO_NAME[found.type_code]]
        ]

    def definitions(self, session: Executor, target: TableClause) -> list[str]:
        """Snowflake enforces no UNIQUE constraint, but it says what a column is for."""
        clauses = []
        for name, *_, is_unique, _, expression in (
            row[:9] for row in self._listing(session, target)
        ):
            clauses += [f"{quote_name(name)} UNIQUE"] if is_unique == "Y" else []
            clauses += [f"{quote_name(name)} AS ({expression})"] if expression else []
        return [f"CREATE TABLE t ({clause})" for clause in clauses]

    def enforces_key(self, session: Executor) -> bool:
        return False

    def create_view(
        self, session: Executor, view: TableClause, query: Any, replace: bool = False
    ) -> None:
        create, kept = ("CREATE OR REPLACE", " COPY GRANTS") if replace else ("CREATE", "")
        session.run(f"{create} VIEW {self.name(view)}{kept} AS {self.render(query)}")

    def retype_column(self, session: Executor, target: TableClause, name: str, kind: str) -> None:
        self.drop_column(session, target, name)
        self.add_column(session, target, name, kind)

    def limit_to_source_readers(self, session: Executor, targets: list[TableClause]) -> str | None:
        return (
            "the source's masking and row access policies do not cover the output, and its schema's"
            " future grants do: check who can read it"
        )

    def read(self, connection: Connection, sql: str, fields: list[Field]) -> pd.DataFrame:
        import pyarrow as pa

        cursor = connection.connection.cursor()
        cursor.execute(sql)
        rows = cursor.fetch_arrow_all(force_return_table=True)
        types = {"number": pa.float64(), "text": pa.large_string()}
        columns = [
            cells.cast(types.get(field, cells.type))
            for cells, field in zip(rows.columns, fields, strict=True)
        ]
        frame = pa.table(columns, rows.column_names).to_pandas(use_threads=False)
        keys = (name for name, field in zip(frame, fields, strict=True) if field == "key")
        return frame.astype({name: object for name in keys if frame[name].dtype != "str"})

    def stream(self, connection: Connection, sql: str, width: int) -> Generator[Batch]:
        cursor = connection.connection.cursor()
        cursor.execute(sql)
        for rows in cursor.fetch_arrow_batches():
            yield from (batch.columns for batch in rows.to_batches())

    def write(self, connection: Connection, target: TableClause, frame: pd.DataFrame) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        cursor, upload = connection.connection.cursor(), f"@{self._stage}/{uuid4().hex}"
        with TemporaryDirectory(prefix="timv-") as folder:
            file = Path(folder, "rows.parquet")
            pq.write_table(rows.rename_columns(list(map(stored_name, frame))), file)
            cursor.execute(
                f"PUT {self.literal(f'file://{file.as_posix()}')} {upload} AUTO_COMPRESS = FALSE"
            )
        cursor.execute(
            f"COPY INTO {self.name(target)} FROM {upload}"
            " FILE_FORMAT = (TYPE = PARQUET BINARY_AS_TEXT = FALSE)"
            " MATCH_BY_COLUMN_NAME = CASE_SENSITIVE ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
        )

    @property
    def _stage(self) -> str:
        return self._own("uploads")

    def _own(self, part: str) -> str:
        output = self.dataset.output
        return self.name(table(f"{HELPER_PREFIX}{output.identity}_{part}", schema=output.namespace))

    def _listing(self, session: Executor, target: TableClause) -> list[Any]:
        return session.rows(f"DESCRIBE TABLE {self.name(target)}")

    def _typed(self, stored: str, declared: str, **facts: Any) -> Column:
        column = typed(known_name(stored), declared, self.syntax, **facts)
        if declared.startswith(_SEMI_STRUCTURED):  # a fill's text would be loaded as a string
            return column.model_copy(update={"kind": "binary"})
        if column.kind == "decimal" and column.scale == 0:
            limit = min(column.limit or 0, 2.0**63)
            return column.model_copy(update={"kind": "integer", "limit": limit})
        return column


def _for_the_inspector(stored: str) -> str:
    return stored.lower() if re.fullmatch(_UPPER, stored) else quoted_name(stored, quote=True)


def _with_known_names(found: Any) -> Any:
    """The inspector marks a name that really is in lower case, and folds no reserved word."""
    if isinstance(found, dict):
        return {key: _with_known_names(value) for key, value in found.items()}
    if isinstance(found, list):
        return list(map(_with_known_names, found))
    is_as_stored = getattr(found, "quote", None) or (isinstance(found, str) and found.isupper())
    return known_name(str(found)) if is_as_stored else found


@cache
def _engine(url: URL, lock_seconds: int) -> Engine:
    settings = {"session_parameters": _SETTINGS | {"LOCK_TIMEOUT": lock_seconds}}
    # By default, the connector tries a server that does not answer for ever.
    return create_engine(url, poolclass=NullPool, connect_args=settings | {"retry_max_attempts": 4})
