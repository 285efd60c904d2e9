"""MySQL and MariaDB. The driver handles each cell in Python, so Arrow takes what it can off it."""

import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from hashlib import md5
from typing import TYPE_CHECKING, Any, ClassVar

from sqlalchemy import Connection, TableClause, false, func

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.base import Dialect, Executor, Field, OpenSession
from timv.tasks.warehouse.dialects.portable import COMMON_TYPES, Holdings
from timv.tasks.warehouse.dialects.rendering import Template, quote_text
from timv.tasks.warehouse.dialects.types import parsed, typed
from timv.tasks.warehouse.sql import Sql, rows_of

if TYPE_CHECKING:
    import pandas as pd

_STATEMENT_BYTES = 1_000_000  # well under any max_allowed_packet
_LONGEST_INDEXED = 191  # characters of four bytes, in an index of 767 bytes
_LOCK_WAIT_TIMEOUT = 1205
_TRANSIENT_CODES = {
    1040: "too many connections",
    1053: "the server is shutting down",
    1213: "a deadlock",
    1317: "the statement was killed",
    1927: "the connection was killed",
    2003: "no server answers",
    2006: "the server has gone away",
    2013: "the connection was lost",
    4031: "the connection was idle",
}
_RESULT_TYPES = {
    **dict.fromkeys((1, 2, 3, 8, 9), "bigint"),
    **{4: "float", 5: "double", 7: "timestamp", 10: "date", 11: "time", 12: "datetime"},
    246: "decimal(65,{})",
}
_HIDDEN_KEYS = ("my_row_id", "timv_id")  # the server's own, and timv's
_IDENTITY = (
    "SHOW VARIABLES WHERE Variable_name IN ('server_uuid', 'server_uid', 'hostname', 'datadir')"
)
_DEMANDS_A_KEY = (
    "SHOW VARIABLES WHERE Value = 'ON' AND Variable_name IN ('sql_require_primary_key',"
    " 'sql_generate_invisible_primary_key', 'innodb_force_primary_key')"
)


class MySQL(Dialect):
    driver = "mysql+pymysql"
    extra = "mysql"
    modules = ("pymysql",)
    # connect_timeout ends before the server's greeting, so `connect` lifts this limit after it.
    connect_args: ClassVar[dict[str, Any]] = {"read_timeout": 20}
    grammar = "mysql"
    syntax = "mysql"
    alter_converts_cells = True

    text_type = "LONGTEXT CHARACTER SET utf8mb4"
    double_type = "DOUBLE"
    single_type = "FLOAT"
    time_type = local_time_type = "DATETIME"
    row_number_type = "BIGINT PRIMARY KEY"
    probe_kind = "TEMPORARY TABLE"
    holdings = Holdings(
        COMMON_TYPES
        | {"single": "FLOAT", "double": "DOUBLE", "binary": "LONGBLOB", "time": "TIME(6)"}
        | {"timestamp": "DATETIME(6)", "instant": "DATETIME(6)"},  # a TIMESTAMP ends in 2038
        most_digits=65,
        most_scale=30,
        has_nan=False,
        has_infinity=False,
        utc_offset="",
    )

    @staticmethod
    def quote(name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    @staticmethod
    def literal(text: str) -> str:
        # What a backslash means depends on the server's mode.
        return f"_utf8mb4 X'{text.encode().hex()}'" if "\\" in text else quote_text(text)

    def connect(self) -> Connection:
        """pymysql has no public way to change a time-out or to tune its keepalives."""
        connection = super().connect()
        driver: Any = connection.connection.driver_connection
        if "read_timeout" not in self.url.query:
            driver._read_timeout = None
        if sys.platform == "linux" and not driver.unix_socket:
            # A server that vanishes without a word is then noticed within about two minutes.
            keepalives = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6}
            for option, value in keepalives.items():
                driver._sock.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection

    def prepare(self, session: Executor) -> None:
        # At the default level, copying the source would block those who write to it.
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        seconds = self.lock_seconds
        session.run(
            f"SET SESSION lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds},"
            " sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615,"
            " wait_timeout = 604800, @timv_zone = @@time_zone"  # a week, for the run's lock
        )
        server: Any = session.connection.dialect
        if not server.is_mariadb and server.server_version_info >= (9, 6):
            self.row_hash = "sha2"  # MD5 has left the server
        # Other collations take "a", "A" and "a " for one key.
        exact = "utf8mb4_nopad_bin" if server.is_mariadb else "utf8mb4_0900_bin"
        types = self.holdings.types | {"text": f"{self.text_type} COLLATE {exact}"}
        self.holdings = replace(self.holdings, types=types)
        # Zero dates that the source holds must fit the output too.
        session.run(
            "SET SESSION default_storage_engine = InnoDB, sql_mode = TRIM(BOTH ',' FROM"
            " REGEXP_REPLACE(@@sql_mode, '(NO_ZERO_DATE|NO_ZERO_IN_DATE|TRADITIONAL),?', ''))"
        )

    def use_utc(self, session: Executor) -> None:
        # An expression takes a TIMESTAMP through local time, where one autumn hour comes twice.
        session.run("SET SESSION time_zone = '+00:00'")

    def local_times(self, session: Executor, columns: list[Column]) -> list[str]:
        names = [column.name for column in columns if column.plain.startswith("timestamp")]
        days = (f"UNIX_TIMESTAMP('2025-{month}-01') % 86400" for month in ("01", "07"))
        return names if names and session.value(f"SELECT {' + '.join(days)}") else []

    def try_lock(self, session: Executor, name: str, held: ExitStack) -> bool:
        # A lock's name holds for the whole server, and has at most 64 characters.
        words = f"{self.url.database}.timv.{int(name, 16)}".encode()
        name = md5(words, usedforsecurity=False).hexdigest()
        return bool(session.value(f"SELECT GET_LOCK('{name}', 0)"))

    def identity(self, open_session: OpenSession) -> str | None:
        with open_session() as session:
            return str([self.url.database, *map(tuple, session.rows(_IDENTITY))])

    def is_transient(self, error: BaseException) -> bool:
        import pymysql

        is_closed = isinstance(error, pymysql.InterfaceError)
        return is_closed or (isinstance(error, pymysql.Error) and error.args[0] in _TRANSIENT_CODES)

    def is_lock_timeout(self, error: BaseException) -> bool:
        return error.args[:1] == (_LOCK_WAIT_TIMEOUT,)

    def text(self, cell: Sql) -> Sql:
        return Template("CAST({} AS CHAR CHARACTER SET utf8mb4) COLLATE utf8mb4_bin", cell)

    def key(self, cell: Sql, column: Column) -> Sql:
        """A FLOAT is sent with only six digits."""
        return self.number(cell) if column.is_single else cell

    def key_in_utc(self, cell: Sql, column: Column) -> Sql | None:
        if not column.plain.startswith("timestamp"):
            return None
        # Given a column, UNIX_TIMESTAMP reads the stored value. Only the zero date gives 0.
        since_epoch = "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP({0}) SECOND"
        return Template(f"IF(UNIX_TIMESTAMP({{0}}) > 0, {since_epoch}, {{0}})", cell)

    def exact(self, cell: Sql, column: Column) -> Sql:
        if (in_utc := self.key_in_utc(cell, column)) is not None:
            return func.concat(self.text(in_utc), "+00:00")
        if column.plain.startswith(("date", "time")):  # the driver misreads zero dates
            return self.text(cell)
        return self.key(cell, column)

    def has_bytes(self, cell: Sql, typed: str) -> Sql:
        return func.hex(cell) == typed.upper()

    def moment(self, text: str, column: Column) -> Sql:
        if not column.plain.startswith("timestamp") or text.startswith("0000"):
            return super().moment(text, column)
        return Template("CONVERT_TZ({}, @timv_zone, @@time_zone)", text)

    def epoch(self, cell: Sql, column: Column) -> Sql:
        """A date with a zero in it has none."""
        seconds = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 1e6"
        if column.plain.startswith("timestamp"):
            seconds = "UNIX_TIMESTAMP({0}) * 1e0"
        return Template(f"IF(MONTH({{0}}) > 0 AND DAY({{0}}) > 0, {seconds}, NULL)", cell)

    def differs(self, one: Sql, other: Sql, column: Column) -> Sql:
        if column.kind in ("text", "binary", "other"):  # a collation may ignore case
            one, other = self.spelling(one, column), self.spelling(other, column)
        return super().differs(one, other, column)

    def spelling(self, cell: Sql, column: Column) -> Sql:
        return self.text(func.hex(cell) if column.kind in ("binary", "other") else cell)

    def hashed(self, fingerprints: Sequence[Sql]) -> Sql:
        joined = func.concat_ws("|", *fingerprints)
        return func.md5(joined) if self.row_hash == "md5" else func.left(func.sha2(joined, 256), 32)

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        listing = session.rows(f"SHOW FULL COLUMNS FROM {self.name(target)}")
        return [
            typed(
                name,
                declared + (f" COLLATE {collation}" if collation else ""),
                self.syntax,
                nullable=nullable == "YES",
                is_single=declared.startswith("float"),
            )
            for name, declared, collation, nullable, _, _, extra, *_ in listing
            if not (name in _HIDDEN_KEYS and "INVISIBLE" in extra)
        ]

    def describe_result(self, session: Executor, query: TableClause) -> list[Column]:
        """The driver's codes do not tell text from bytes, so there the values decide."""
        described = session.result_of(rows_of(query.alias("q"), false())).description
        return [
            typed(name, kind, self.syntax, is_single=kind == "float")
            for name, code, *_, scale, _ in described
            for kind in [_RESULT_TYPES.get(code, "").format(scale)]
        ]

    def definitions(self, session: Executor, target: TableClause) -> list[str]:
        if target.name in session.reflect("get_view_names", target.schema):
            return []  # showing a view takes a privilege that reading it does not
        (found,) = session.rows(f"SHOW CREATE TABLE {self.name(target)}")
        return [found[1]]

    def hidden_key(self, session: Executor) -> list[str]:
        is_demanded = session.rows(_DEMANDS_A_KEY)
        return ["timv_id BIGINT AUTO_INCREMENT INVISIBLE PRIMARY KEY"] if is_demanded else []

    def retype_column(self, session: Executor, target: TableClause, name: str, kind: str) -> None:
        self.alter(session, target, f"MODIFY {self.quote(name)} {kind} NULL")

    def index_row_numbers(self, session: Executor, target: TableClause) -> None:
        session.run(f"CREATE INDEX timv_row ON {self.name(target)} (timv_row)")

    def index_for_joins(
        self, session: Executor, name: str, target: TableClause, columns: list[Column]
    ) -> None:
        def indexed(column: Column) -> str:
            type_name, _ = parsed(column.plain, self.syntax) or ("", ())
            is_long = (column.max_length or 0) > _LONGEST_INDEXED
            prefix = "(64)" if is_long or type_name.endswith(("TEXT", "BLOB")) else ""
            return self.quote(column.name) + prefix

        parts = ", ".join(map(indexed, columns))
        session.run(f"CREATE INDEX {name} ON {self.name(target)} ({parts})")

    def limit_to_source_readers(self, session: Executor, targets: list[TableClause]) -> str | None:
        """A grant on a whole database cannot be taken back for one table."""
        source, output, default = self.dataset.source, self.dataset.output, self.url.database
        is_beside = (source.namespace or default) == (output.namespace or default)
        if is_beside and not self.dataset.mirror:
            return None
        return "whoever has a grant on the output's whole schema can read the source's rows there"

    def cursor(self, connection: Connection) -> Any:
        from pymysql.cursors import SSCursor

        return connection.connection.cursor(SSCursor)

    def read(self, connection: Connection, sql: str, fields: list[Field]) -> pd.DataFrame:
        """The driver is slow for each cell, so a row's numbers travel as one."""
        import pandas as pd
        import pyarrow as pa
        import pyarrow.compute as pc

        numbers = [place for place, field in enumerate(fields) if field == "number"]
        others = [place for place, field in enumerate(fields) if field != "number"]
        packed = "".join(f", IFNULL(timv_{place}, 'nan')" for place in numbers)
        selected = [*(f"timv_{place}" for place in others), f"CONCAT_WS(',', 0{packed})"]
        frame = super().read(
            connection,
            f"SELECT {', '.join(selected)} FROM ({sql}) q",
            [*(fields[place] for place in others), "text"],
        )
        cells = pc.split_pattern(pa.array(frame.pop(len(others))), ",")
        values = pc.list_flatten(cells).cast(pa.float64()).to_numpy().reshape(-1, 1 + len(numbers))
        unpacked = pd.DataFrame(values[:, 1:], columns=numbers)
        return frame.set_axis(others, axis=1).join(unpacked).sort_index(axis=1)

    def write(self, connection: Connection, target: TableClause, frame: pd.DataFrame) -> None:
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
        into = f"INSERT INTO {self.with_columns(target, frame)}"
        cursor = connection.connection.cursor()
        for start in range(0, len(rows), step):
            cursor.execute(f"{into} VALUES ({'),('.join(rows[start : start + step].to_pylist())})")
