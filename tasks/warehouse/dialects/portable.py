"""The facts that timv needs about a database, with the answers that standard SQL gives."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from uuid import uuid4

from sqlalchemy import URL, Connection, inspect

from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.types import typed

if TYPE_CHECKING:
    import pandas as pd

    from timv.tasks.warehouse.connection import Session

Field = Literal["number", "text", "key"]  # how a selected column arrives; a key arrives as it is

_FETCHED_CELLS = 500_000
_NUMERAL = "[-+]?([0-9]{1,99}[.]?[0-9]{0,99}|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})?"


class Dialect:
    driver: str | None = None  # the SQLAlchemy driver that timv uses, whichever the URL names
    extra: str | None = None  # of timv's, which installs `modules`
    modules: tuple[str, ...] = ()
    syntax: str | None = None  # sqlglot's name for the dialect
    connect_args: ClassVar[dict[str, Any]] = {}
    is_file = False
    reads_files = False  # its queries can read CSV and Parquet
    one_at_a_time = False  # even readers and a writer get in each other's way
    loose_types = False  # a cell may hold what its column's type does not allow
    joins_need_indexes = False
    replaces_views = True  # has CREATE OR REPLACE VIEW
    sweeps_beside_publishing = False
    transient = r"^08|^40001"  # searched for in an error's SQLSTATE and message
    longest_name = 63  # in bytes

    text_type = "VARCHAR"
    double_type = "DOUBLE PRECISION"
    single_type = "REAL"
    time_type = "TIMESTAMP"
    row_type = "BIGINT"  # of a row number that a table is joined by
    scratch_table = "TABLE"
    begin_writing: str | None = None
    try_lock: str | None = None  # without one, a file is locked
    index_rows: str | None = None  # on a scratch table's row numbers
    analyse: str | None = None  # without statistics, each batch would scan the whole stage
    retype: str | None = None  # without one, the column is dropped and added
    probe = "VIEW"  # what is created to learn a query's types

    def prepare(self, session: "Session") -> None:
        """Set up a new connection."""

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def text(self, cell: str) -> str:
        return f"CAST({cell} AS {self.text_type})"

    def number(self, cell: str) -> str:
        return f"CAST({cell} AS {self.double_type})"

    def in_double_range(self, cell: str, column: Column) -> str:
        """A cell of a number column, such that `number` cannot fail on it."""
        return cell

    def matches(self, text: str, pattern: str) -> str:
        """Whether the whole text fits the regular expression."""
        return f"{text} ~ {self.literal(f'^({pattern})$')}"

    def is_text(self, cell: str) -> str:
        """Whether a cell that may hold text does. It spares the others a slower test."""
        return f"{cell} IS NOT NULL"

    def is_numeral(self, cell: str) -> str:
        """Whether a cell that may hold text holds a number."""
        return self.matches(self.trimmed(cell), _NUMERAL)

    def trimmed(self, cell: str) -> str:
        return f"TRIM({self.text(cell)})"

    def numeral(self, cell: str) -> str:
        """The number in a cell that `is_numeral`."""
        return self.number(self.trimmed(cell))

    def key(self, cell: str, column: Column) -> str:
        """A key as it is read, such that writing it back gives the same value."""
        return cell

    def fingerprint(self, cell: str, column: Column) -> str:
        """Text that is never NULL, and differs when the value does."""
        return f"COALESCE({self.text(cell)}, '?')"

    def md5(self, fingerprints: Sequence[str]) -> str:
        return "MD5(" + " || '|' || ".join(fingerprints) + ")"

    def is_nan(self, cell: str, column: Column) -> str | None:
        """Whether a cell of a number column is a gap, though not NULL."""
        return None

    def index(self, name: str, table: str, columns: dict[str, Column]) -> str:
        return f"CREATE INDEX {name} ON {table} ({', '.join(map(self.quote, columns))})"

    def describe(self, session: "Session", namespace: str | None, table: str) -> list[Column]:
        found = inspect(session.connection).get_columns(table, namespace)
        names = (column["type"].compile(session.connection.dialect) for column in found)
        return [
            typed(c["name"], name, self.syntax, nullable=c["nullable"])
            for c, name in zip(found, names, strict=True)
        ]

    def definitions(self, session: "Session", namespace: str | None, table: str) -> list[str]:
        """CREATE TABLE and CREATE INDEX statements that show the table's constraints."""
        return []

    def describe_query(self, session: "Session", query: str) -> list[Column]:
        name = f"timv_probe_{uuid4().hex[:8]}"
        session.run(f"CREATE {self.probe} {name} AS SELECT * FROM {query} q WHERE 1 = 0")
        columns = self.describe(session, None, name)
        session.run(f"DROP {self.probe.split()[-1]} {name}")
        return columns

    def read(
        self, connection: Connection, url: URL, sql: str, fields: list[Field]
    ) -> "pd.DataFrame":
        """The columns of `sql` are called timv_0, timv_1 and so on."""
        import pandas as pd
        import pyarrow as pa

        types = {"number": pa.float64(), "text": pa.large_string()}

        def as_frame(rows: Sequence[Sequence[object]]) -> pd.DataFrame:
            cells = list(zip(*rows, strict=True)) or [()] * len(fields)
            columns = [
                pd.Series(part, dtype=object)
                if field == "key"
                else pa.array(part, types[field]).to_pandas()
                for part, field in zip(cells, fields, strict=True)
            ]
            return pd.DataFrame(dict(enumerate(columns)), copy=False)

        cursor, parts = self.cursor(connection), []
        cursor.execute(sql)
        while rows := cursor.fetchmany(_FETCHED_CELLS // len(fields)):
            parts.append(as_frame(rows))
        return pd.concat(parts or [as_frame([])], ignore_index=True)

    def cursor(self, connection: Connection) -> Any:
        """One that does not hold a whole result in memory."""
        return connection.connection.cursor()

    def write(self, connection: Connection, table: str, frame: "pd.DataFrame") -> None:
        """Append the frame, whose column names need no quotes. NaN is NULL."""
        style, places = connection.dialect.paramstyle, range(1, frame.shape[1] + 1)
        marks = [
            {"qmark": "?", "format": "%s", "pyformat": "%s"}.get(style, f":{n}") for n in places
        ]
        table = table.replace("%", "%%") if "format" in style else table
        columns = (cells.to_numpy(object, na_value=None).tolist() for _, cells in frame.items())
        connection.connection.cursor().executemany(
            f"INSERT INTO {table} ({', '.join(frame.columns)}) VALUES ({', '.join(marks)})",
            list(zip(*columns, strict=True)),
        )
