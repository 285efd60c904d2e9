"""MySQL and MariaDB. The driver handles each cell in Python, so Arrow takes what it can off it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.portable import Dialect, Field
from timv.tasks.warehouse.dialects.types import typed

if TYPE_CHECKING:
    import pandas as pd

    from timv.tasks.warehouse.connection import Session

_STATEMENT_BYTES = 1_000_000  # well under any max_allowed_packet


class MySQL(Dialect):
    driver = "mysql+pymysql"
    extra = "mysql"
    modules = ("pymysql",)
    syntax = "mysql"
    joins_need_indexes = True
    transient = r"\b(1040|1053|1205|1213|1927|2002|2003|2006|2013)\b:"

    text_type = "LONGTEXT CHARACTER SET utf8mb4"
    double_type = "DOUBLE"
    single_type = "FLOAT"
    time_type = "DATETIME"
    row_type = "BIGINT PRIMARY KEY"
    try_lock = "SELECT GET_LOCK(MD5(CONCAT_WS('.', DATABASE(), 'timv', {number})), 0)"
    index_rows = "CREATE INDEX timv_row ON {table} (timv_row)"
    retype = "MODIFY {name} {type} NULL"
    probe = "TEMPORARY TABLE"

    def prepare(self, session: "Session") -> None:
        # At the default level, copying the source would block those who write to it.
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        # Zero dates that the source holds must fit the output too.
        session.run(
            "SET SESSION default_storage_engine = InnoDB, sql_mode = TRIM(BOTH ',' FROM"
            " REGEXP_REPLACE(@@sql_mode, '(NO_ZERO_DATE|NO_ZERO_IN_DATE|TRADITIONAL),?', ''))"
        )

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, text: str) -> str:
        # What a backslash means depends on the server's mode.
        return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text else super().literal(text)

    def text(self, cell: str) -> str:
        return f"CAST({cell} AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin"

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} REGEXP {self.literal(f'^({pattern})$')}"

    def fingerprint(self, cell: str, column: Column) -> str:
        opaque = column.kind in ("binary", "other")
        return super().fingerprint(f"HEX({cell})" if opaque else cell, column)

    def md5(self, fingerprints: Sequence[str]) -> str:
        return f"MD5(CONCAT_WS('|', {', '.join(fingerprints)}))"

    def index(self, name: str, table: str, columns: dict[str, Column]) -> str:
        def part(name: str, column: Column) -> str:
            unbounded = "text" in column.plain.split()[0] or "blob" in column.plain.split()[0]
            return self.quote(name) + "(64)" * (unbounded or (column.max_length or 0) > 191)

        return f"CREATE INDEX {name} ON {table} ({', '.join(map(part, columns, columns.values()))})"

    def cursor(self, connection: Connection) -> Any:
        from pymysql.cursors import SSCursor

        return connection.connection.cursor(SSCursor)

    def describe(self, session: "Session", namespace: str | None, table: str) -> list[Column]:
        listing = session.rows(
            f"SHOW FULL COLUMNS FROM {session.warehouse.relation(namespace, table)}"
        )
        return [
            typed(
                name,
                declared + (f" COLLATE {collation}" if collation else ""),
                self.syntax,
                nullable=nullable == "YES",
                is_single=declared.startswith("float"),
            )
            for name, declared, collation, nullable, *_ in listing
        ]

    def definitions(self, session: "Session", namespace: str | None, table: str) -> list[str]:
        if table in session.reflect("get_view_names", namespace):
            return []  # showing a view takes a privilege that reading it does not
        (found,) = session.rows(f"SHOW CREATE TABLE {session.warehouse.relation(namespace, table)}")
        return [found[1]]

    def read(
        self, connection: Connection, url: URL, sql: str, fields: list[Field]
    ) -> "pd.DataFrame":
        """A row's numbers travel as one cell."""
        import pandas as pd
        import pyarrow as pa
        import pyarrow.compute as pc

        numbers = [place for place, field in enumerate(fields) if field == "number"]
        others = [place for place, field in enumerate(fields) if field != "number"]
        packed = "".join(f", IFNULL(timv_{place}, 'nan')" for place in numbers)
        selected = [*(f"timv_{place}" for place in others), f"CONCAT_WS(',', 0{packed})"]
        frame = super().read(
            connection,
            url,
            f"SELECT {', '.join(selected)} FROM ({sql}) q",
            [*(fields[place] for place in others), "text"],
        )
        cells = pc.split_pattern(pa.array(frame.pop(len(others))), ",")
        values = pc.list_flatten(cells).cast(pa.float64()).to_numpy().reshape(-1, 1 + len(numbers))
        unpacked = pd.DataFrame(values[:, 1:], columns=numbers)
        return frame.set_axis(others, axis=1).join(unpacked).sort_index(axis=1)

    def write(self, connection: Connection, table: str, frame: "pd.DataFrame") -> None:
        import pandas as pd
        import pyarrow as pa
        import pyarrow.compute as pc

        def literal(value: object) -> str:
            if isinstance(value, bytes):
                return f"X'{value.hex()}'"
            return str(connection.connection.escape(value))

        def literals(cells: pd.Series) -> pa.Array:
            if cells.dtype.kind in "if":
                return pa.array(cells, from_pandas=True).cast(pa.string()).fill_null("NULL")
            places, distinct = pd.factorize(cells)
            texts = pa.array([*map(literal, distinct.tolist()), "NULL"])
            return texts.take(places % len(texts))

        rows = pc.binary_join_element_wise(*(literals(cells) for _, cells in frame.items()), ",")
        step = max(_STATEMENT_BYTES // pc.max(pc.binary_length(rows)).as_py(), 1)
        into, cursor = (
            f"INSERT INTO {table} ({', '.join(frame.columns)})",
            connection.connection.cursor(),
        )
        for start in range(0, len(rows), step):
            cursor.execute(f"{into} VALUES ({'),('.join(rows[start : start + step].to_pylist())})")
