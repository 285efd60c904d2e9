"""DuckDB: rows go in and out as Arrow, and the source may be CSV or Parquet files."""

import re
import shutil
import stat
from collections.abc import Generator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import URL, Connection, TableClause, func
from sqlalchemy.exc import DBAPIError

from timv.schemas.dataset import Dataset
from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.base import Batch, Executor, Field, as_table
from timv.tasks.warehouse.dialects.embedded import Embedded
from timv.tasks.warehouse.dialects.portable import COMMON_TYPES, Holdings
from timv.tasks.warehouse.dialects.private_files import PRIVATE_FILES
from timv.tasks.warehouse.dialects.types import typed
from timv.tasks.warehouse.sql import Sql, rows_of
from timv.tasks.warehouse.waiting import wait_for

if TYPE_CHECKING:
    import pandas as pd

_STREAMED_CELLS = 2_000_000
_THREAD_MEGABYTES, _COLUMN_MEGABYTES = 200, 6  # for each thread
# The databases whose memory timv has limited, and those for which that was too little
_LIMITED: set[URL] = set()
_OUTGROWN: set[URL] = set()


class DuckDB(Embedded):
    driver = "duckdb"
    extra = "duckdb"
    modules = ("duckdb", "duckdb_sqlalchemy")
    grammar = "postgresql"
    syntax = "duckdb"

    double_type = "DOUBLE"
    time_type = "TIMESTAMPTZ"
    holdings = Holdings(
        COMMON_TYPES
        | {"single": "FLOAT", "double": "DOUBLE", "instant": "TIMESTAMPTZ"}
        | {"uuid": "UUID", "binary": "BLOB", "text": "VARCHAR"},
        most_digits=38,
        most_scale=38,
    )

    def __init__(self, url: URL, dataset: Dataset) -> None:
        super().__init__(url, dataset)
        if dataset.only_reads:
            self.url = self.url.update_query_dict({"access_mode": "read_only"})
        elif not dataset.is_behind_files and not self._is_shared():  # else its folder is private
            self.session_guard = PRIVATE_FILES

    def _is_shared(self) -> bool:
        return self.file.exists() and bool(self.file.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))

    @property
    def may_create_file(self) -> bool:
        """Where the source is in other files, the database only receives the output."""
        return super().may_create_file or not self.dataset.source.table

    def connect(self) -> Connection:
        busy = f"another process has {self.file} open, and a DuckDB file admits one process"
        return wait_for(self._connect_if_free, self.dataset.wait_seconds, busy, "close it")

    def _connect_if_free(self) -> Connection | None:
        import duckdb

        try:
            return super().connect()
        except DBAPIError as error:
            # DuckDB has no error codes, and a damaged file raises the same class.
            if isinstance(error.orig, duckdb.IOException) and "Could not set lock" in str(error):
                return None
            raise

    def prepare(self, session: Executor) -> None:
        folder = self.literal(str(self.dataset.folder))
        session.run(f"SET autoinstall_known_extensions = false; SET file_search_path = {folder}")
        session.run("SET enable_progress_bar = false")
        if self.dataset.is_behind_files:
            # It takes a minute for a gigabyte of long text, and this file is only timv's.
            session.run("SET disabled_compression_methods = 'dict_fsst'")
        if self.url in _OUTGROWN and self.url in _LIMITED:
            session.run("RESET memory_limit")
            _LIMITED.discard(self.url)

    def make_room(self, session: Executor, width: int) -> None:
        """Left alone, DuckDB keeps all that it reads until it has most of the machine's memory."""
        is_the_users = self.dataset.side == "source" and not self.dataset.source.path
        is_settled = is_the_users or "memory_limit" in self.url.query or self.url in _OUTGROWN
        if self.dataset.saves_memory and not is_settled:
            _LIMITED.add(self.url)
            threads = session.value("SELECT current_setting('threads')")
            megabytes = max(threads, 2) * (_THREAD_MEGABYTES + _COLUMN_MEGABYTES * width)
            session.run("RESET memory_limit")
            most = "parse_formatted_bytes(current_setting('memory_limit'))"
            if megabytes * 10**6 < session.value(f"SELECT {most}"):
                session.run(f"SET memory_limit = '{megabytes}MB'")

    def give_way(self, error: BaseException) -> bool:
        import duckdb

        if not isinstance(error, duckdb.OutOfMemoryException) or self.url not in _LIMITED:
            return False
        _OUTGROWN.add(self.url)
        return True

    def is_empty(self, session: Executor) -> bool:
        parts = ("tables", "views", "functions", "schemas")
        own = "WHERE NOT internal AND database_name = current_database()"
        return not any(session.rows(f"SELECT 1 FROM duckdb_{part}() {own}") for part in parts)

    def delete_file(self) -> None:
        for suffix in ("", ".wal"):
            Path(f"{self.file}{suffix}").unlink(missing_ok=True)
        shutil.rmtree(f"{self.file}.tmp", ignore_errors=True)

    def is_transient(self, error: BaseException) -> bool:
        import duckdb

        return isinstance(error, duckdb.TransactionException)

    def is_nan(self, cell: Sql, column: Column) -> Sql | None:
        return func.isnan(cell) if column.kind == "float" else None

    def key(self, cell: Sql, column: Column) -> Sql:
        return cell if column.plain in ("INTEGER", "BIGINT") else self.text(cell)

    def exact(self, cell: Sql, column: Column) -> Sql:
        is_plain = column.kind in ("integer", "float", "boolean") or column.plain == "BLOB"
        return cell if is_plain and "HUGEINT" not in column.plain else self.text(cell)

    def utc(self, moment: datetime) -> str:
        return f"{super().utc(moment)}+00"

    def original(self) -> TableClause:
        from timv.tasks.warehouse.dialects.duckdb_files.relations import file_relation

        path = self.dataset.source.path
        return as_table(file_relation(path, self.dataset)) if path else super().original()

    def query(self) -> str:
        from timv.tasks.warehouse.dialects.duckdb_files.relations import with_exact_files

        return with_exact_files(super().query(), self.dataset)

    def catalogue_names(self, session: Executor) -> tuple[str | None, str | None]:
        database, schema = session.rows("SELECT current_database(), current_schema()")[0]
        return database, self.dataset.output.namespace or schema

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        listing = session.rows(f"DESCRIBE {self.render(rows_of(target.alias('q')))}")
        return [
            typed(name, kind, self.syntax, nullable=nullable == "YES", is_single=kind == "FLOAT")
            for name, kind, nullable, *_ in listing
        ]

    def describe_query(self, session: Executor, query: TableClause) -> list[Column]:
        return self.describe(session, query)

    def is_built_in(self, column: Column) -> bool:
        return not re.search(r"UNION\(|VARIANT", column.plain)  # their text does not say which type

    def definitions(self, session: Executor, target: TableClause) -> list[str]:
        schema = self.literal(target.schema) if target.schema else "current_schema()"
        where = f"schema_name = {schema} AND table_name = {self.literal(target.name)}"
        found = (f"SELECT sql FROM duckdb_{part}() WHERE {where}" for part in ("tables", "indexes"))
        return [sql for (sql,) in session.rows(" UNION ALL ".join(found))]

    def read(self, connection: Connection, sql: str, fields: list[Field]) -> pd.DataFrame:
        rows = connection.connection.sql(sql).to_arrow_table()
        return rows.to_pandas(use_threads=False, split_blocks=True)

    def stream(self, connection: Connection, sql: str, width: int) -> Generator[Batch]:
        batches = connection.connection.sql(sql).to_arrow_reader(_STREAMED_CELLS // width)
        yield from (batch.columns for batch in batches)

    def write(self, connection: Connection, target: TableClause, frame: pd.DataFrame) -> None:
        import pyarrow as pa

        # DuckDB finds the variable by its name. A registered table would be kept until the commit.
        timv_upload = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)  # noqa: F841
        cursor = connection.connection.cursor()
        cursor.execute("SET SESSION python_scan_all_frames = true")
        cursor.execute(f"INSERT INTO {self.name(target)} BY NAME FROM timv_upload")
        cursor.execute("RESET SESSION python_scan_all_frames")
