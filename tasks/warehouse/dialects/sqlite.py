"""SQLite, where any cell may hold anything."""

import sqlite3
import threading
from collections.abc import Sequence
from hashlib import md5

from sqlalchemy import TableClause, func, literal

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.base import Executor
from timv.tasks.warehouse.dialects.embedded import Embedded
from timv.tasks.warehouse.dialects.portable import COMMON_TYPES, Holdings
from timv.tasks.warehouse.dialects.rendering import Template, cast
from timv.tasks.warehouse.dialects.types import parsed, typed
from timv.tasks.warehouse.sql import Sql


class SQLite(Embedded):
    driver = grammar = "sqlite"
    syntax = "sqlite"
    loose_types = True
    replaces_views = False
    session_guard = threading.RLock()  # even a reader and a writer get in each other's way

    text_type = "TEXT"
    double_type = "REAL"
    row_number_type = "INTEGER PRIMARY KEY"
    probe_kind = "TEMPORARY VIEW"
    holdings = Holdings(
        COMMON_TYPES | {"double": "REAL", "instant": "TIMESTAMP", "binary": "BLOB", "text": "TEXT"},
        most_digits=15,  # a decimal is kept as a double
        most_scale=15,
        has_nan=False,
    )

    def prepare(self, session: Executor) -> None:
        def digest(*cells: object) -> str:
            return md5(ascii(cells).encode(), usedforsecurity=False).hexdigest()

        session.connection.connection.create_function("timv_md5", -1, digest, deterministic=True)
        session.run(f"PRAGMA busy_timeout = {1000 * self.lock_seconds}")
        session.run("PRAGMA cache_size = -64000")
        session.run("PRAGMA secure_delete = ON")  # or a forgotten row would stay in the file

    def begin_writing(self, session: Executor) -> None:
        session.run("BEGIN IMMEDIATE")  # the driver would leave CREATE and DROP outside it

    def is_lock_timeout(self, error: BaseException) -> bool:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the rest is its subtype
        return code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def rounded(self, value: Sql | float, column: Column) -> Sql:
        if isinstance(value, float):  # it has no word for infinity
            value = literal(str(value).replace("inf", "9e999"))
        return super().rounded(value, column)

    def is_text(self, cell: Sql) -> Sql:
        return func.typeof(cell) == "text"

    def is_binary(self, cell: Sql) -> Sql:
        return func.typeof(cell) == "blob"

    def is_numeral(self, cell: Sql) -> Sql:
        # The comparison turns text into a number only where all of it is one.
        return self.numeral(cell) == cell

    def trimmed(self, cell: Sql) -> Sql:
        return func.trim(cell, func.char(*map(ord, " \t\r\N{NO-BREAK SPACE}")))

    def numeral(self, cell: Sql) -> Sql:
        return cast(cell, "NUMERIC")

    def has_bytes(self, cell: Sql, typed: str) -> Sql:
        return func.hex(cell) == typed.upper()

    def seconds(self, cell: Sql, column: Column) -> Sql:
        """A date is ISO text, or a number that is taken to be seconds already."""
        return Template(
            "CASE WHEN typeof({0}) IN ('integer', 'real') THEN {0} WHEN {0} GLOB '[12]???-*'"
            # SQLite would read the 31st of February as a day in March.
            " AND date(substr({0}, 1, 10), '+0 days') = substr({0}, 1, 10)"
            " THEN ROUND((julianday({0}) - 2440587.5) * 86400, 3) END",
            cell,
        )

    def fingerprint(self, cell: Sql, column: Column, exact: bool = True) -> Sql:
        return cell

    def hashed(self, fingerprints: Sequence[Sql]) -> Sql:
        return func.timv_md5(*fingerprints)

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        columns = []
        for _, name, declared, required, _, _, hidden in session.rows(
            f"PRAGMA table_xinfo({self.quote(target.name)})"
        ):
            if hidden != 1:
                # Outside a STRICT table, ANY would turn text into numbers.
                declared = "" if declared.upper() == "ANY" else declared
                # Any word may be a type. With no `plain` type, the column's values decide.
                plain = declared if parsed(declared, self.syntax) else ""
                column = typed(name, declared, self.syntax, plain, nullable=not required)
                columns.append(column.model_copy(update={"limit": None}))
        return columns

    def definitions(self, session: Executor, target: TableClause) -> list[str]:
        found = session.rows(
            f"SELECT sql FROM sqlite_master WHERE tbl_name = {self.literal(target.name)}"
            " AND type IN ('table', 'index') AND sql IS NOT NULL"
        )
        return [sql for (sql,) in found]

    def enforces_key(self, session: Executor) -> bool:
        return False  # a primary key may hold NULLs

    def retype_column(self, session: Executor, target: TableClause, name: str, kind: str) -> None:
        self.drop_column(session, target, name)
        self.add_column(session, target, name, kind)

    def index_row_numbers(self, session: Executor, target: TableClause) -> None:
        session.run(f"CREATE INDEX {target.name}_rows ON {target.name} (timv_row)")
