"""SQLite, where any cell may hold anything."""

from collections.abc import Sequence
from hashlib import md5
from typing import TYPE_CHECKING, Any, ClassVar

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.portable import Dialect
from timv.tasks.warehouse.dialects.types import typed

if TYPE_CHECKING:
    from timv.tasks.warehouse.connection import Session


class SQLite(Dialect):
    driver = "sqlite"
    connect_args: ClassVar[dict[str, Any]] = {"timeout": 10}
    is_file = one_at_a_time = loose_types = True
    transient = "database is locked"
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
        session.run("PRAGMA cache_size = -64000")

    def numeric(self, cell: str) -> str:
        return f"CASE WHEN NOT {self.is_stray(cell)} THEN CAST({cell} AS NUMERIC) END"

    def fingerprint(self, cell: str, column: Column) -> str:
        return cell

    def md5(self, fingerprints: Sequence[str]) -> str:
        return f"timv_md5({', '.join(fingerprints)})"

    def is_nan(self, cell: str, column: Column) -> str | None:
        blank = f"lower(trim({cell}, char(32, 9, 13, 160))) IN ('', 'nan')"
        return f"(typeof({cell}) = 'text' AND {blank})"

    def is_stray(self, cell: str) -> str | None:
        # The comparison turns text into a number only where all of it is one.
        return f"CAST({cell} AS NUMERIC) <> {cell}"

    def describe(self, session: "Session", namespace: str | None, table: str) -> list[Column]:
        columns = []
        for _, name, declared, required, _, _, hidden in session.rows(
            f"PRAGMA table_xinfo({self.quote(table)})"
        ):
            if hidden != 1:
                # Outside a STRICT table, ANY would turn text into numbers.
                column = typed(
                    name, "" if declared.upper() == "ANY" else declared, nullable=not required
                )
                columns.append(column.model_copy(update={"limit": None}))
        return columns
