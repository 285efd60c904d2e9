"""DuckDB: rows go in and out as Arrow."""

from typing import TYPE_CHECKING

from sqlalchemy import Connection

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.portable import Dialect, Field
from timv.tasks.warehouse.dialects.types import typed

if TYPE_CHECKING:
    import pandas as pd

    from timv.tasks.warehouse.connection import Session


class DuckDB(Dialect):
    driver = "duckdb"
    extra = "duckdb"
    modules = ("duckdb", "duckdb_sqlalchemy")
    syntax = "duckdb"
    is_file = reads_files = True
    longest_name = 1000

    double_type = "DOUBLE"
    time_type = "TIMESTAMPTZ"
    retype = "ALTER COLUMN {name} TYPE {type} USING NULL"

    def prepare(self, session: "Session") -> None:
        folder = self.literal(str(session.warehouse.config.path.parent))
        session.run(f"SET autoinstall_known_extensions = false; SET file_search_path = {folder}")
        session.run("SET enable_progress_bar = false")

    def is_transient(self, error: BaseException) -> bool:
        import duckdb

        return isinstance(error, duckdb.TransactionException)

    def is_busy_file(self, error: BaseException) -> bool:
        import duckdb

        # DuckDB has no error codes, and a damaged file raises the same class.
        return isinstance(error, duckdb.IOException) and "Could not set lock" in str(error)

    def key(self, cell: str, column: Column) -> str:
        return cell if column.plain in ("INTEGER", "BIGINT") else self.text(cell)

    def is_nan(self, cell: str, column: Column) -> str | None:
        return f"isnan({cell})" if column.kind == "float" else None

    def describe(self, session: "Session", namespace: str | None, table: str) -> list[Column]:
        return self.describe_query(session, session.warehouse.relation(namespace, table))

    def definitions(self, session: "Session", namespace: str | None, table: str) -> list[str]:
        schema = self.literal(namespace) if namespace else "current_schema()"
        where = f"schema_name = {schema} AND table_name = {self.literal(table)}"
        found = (f"SELECT sql FROM duckdb_{part}() WHERE {where}" for part in ("tables", "indexes"))
        return [sql for (sql,) in session.rows(" UNION ALL ".join(found))]

    def describe_query(self, session: "Session", query: str) -> list[Column]:
        return [
            typed(
                name,
                declared,
                self.syntax,
                nullable=nullable == "YES",
                is_single=declared == "FLOAT",
            )
            for name, declared, nullable, *_ in session.rows(f"DESCRIBE SELECT * FROM {query} q")
        ]

    def read(self, connection: Connection, sql: str, fields: list[Field]) -> "pd.DataFrame":
        return (
            connection.connection.sql(sql)
            .to_arrow_table()
            .to_pandas(use_threads=False, split_blocks=True)
        )

    def write(self, connection: Connection, table: str, frame: "pd.DataFrame") -> None:
        import pyarrow as pa

        cursor = connection.connection.cursor()
        cursor.register(
            "timv_upload", pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        )
        cursor.execute(f"INSERT INTO {table} BY NAME SELECT * FROM timv_upload")
        cursor.unregister("timv_upload")
