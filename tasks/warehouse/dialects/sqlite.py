"""SQLite, where any cell may hold anything."""

import sqlite3
from collections.abc import Sequence
from hashlib import md5
from typing import TYPE_CHECKING

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.portable import Dialect
from timv.tasks.warehouse.dialects.types import parsed, typed

if TYPE_CHECKING:
    from timv.tasks.warehouse.connection import Session


class SQLite(Dialect):
    driver = "sqlite"
    syntax = "sqlite"
    is_file = one_at_a_time = loose_types = True
    replaces_views = False
    longest_name = 1000

    text_type = "TEXT"
    double_type = "REAL"
    row_type = "INTEGER PRIMARY KEY"
    begin_writing = "BEGIN IMMEDIATE"  # the driver would leave CREATE and DROP outside it
    index_rows = "CREATE INDEX {name} ON {bare} (timv_row)"
    probe = "TEMPORARY VIEW"

    def prepare(self, session: "Session") -> None:
        def digest(*cells: object) -> str:
            return md5(ascii(cells).encode(), usedforsecurity=False).hexdigest()

        session.connection.connection.create_function("timv_md5", -1, digest, deterministic=True)
        session.run(f"PRAGMA busy_timeout = {1000 * session.warehouse.lock_seconds}")
        session.run("PRAGMA cache_size = -64000")

    def is_lock_timeout(self, error: BaseException) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the rest is its subtype
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def differs(self, one: str, other: str, column: Column) -> str:
        return f"{one} IS NOT {other}"

    def is_text(self, cell: str) -> str:
        return f"typeof({cell}) = 'text'"

    def is_numeral(self, cell: str) -> str:
        # The comparison turns text into a number only where all of it is one.
        return f"CAST({cell} AS NUMERIC) = {cell}"

    def trimmed(self, cell: str) -> str:
        return f"trim({cell}, char(32, 9, 13, 160))"

    def numeral(self, cell: str) -> str:
        return f"CAST({cell} AS NUMERIC)"

    def fingerprint(self, cell: str, column: Column, exact: bool = True) -> str:
        return cell

    def md5(self, fingerprints: Sequence[str]) -> str:
        return f"timv_md5({', '.join(fingerprints)})"

    def describe(self, session: "Session", namespace: str | None, table: str) -> list[Column]:
        columns = []
        for _, name, declared, required, _, _, hidden in session.rows(
            f"PRAGMA table_xinfo({self.quote(table)})"
        ):
            if hidden != 1:
                # Outside a STRICT table, ANY would turn text into numbers.
                declared = "" if declared.upper() == "ANY" else declared
                # Any word may be a type. With no `plain` type, the column's values decide.
                plain = declared if parsed(declared, self.syntax) else ""
                column = typed(name, declared, self.syntax, plain, nullable=not required)
                columns.append(column.model_copy(update={"limit": None}))
        return columns

    def definitions(self, session: "Session", namespace: str | None, table: str) -> list[str]:
        found = session.rows(
            f"SELECT sql FROM sqlite_master WHERE tbl_name = {self.literal(table)}"
            " AND type IN ('table', 'index') AND sql IS NOT NULL"
        )
        return [sql for (sql,) in found]
