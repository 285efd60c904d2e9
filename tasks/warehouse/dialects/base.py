"""What timv needs of a database, with defaults that are close to PostgreSQL's SQL.

A dialect overrides what differs. tests/tasks/warehouse/test_dialects.py says what each must do.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol
from uuid import uuid4

from sqlalchemy import (
    URL,
    ClauseElement,
    Connection,
    Engine,
    NullPool,
    TableClause,
    create_engine,
    false,
    inspect,
    quoted_name,
    table,
)

from timv.schemas.dataset import Dataset, without_credentials
from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.expressions import Expressions
from timv.tasks.warehouse.dialects.portable import Holdings
from timv.tasks.warehouse.dialects.rendering import grammar, quote_name, quote_text
from timv.tasks.warehouse.sql import Query, Statement, rows_of

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Field = Literal["number", "text", "key"]  # how a selected column arrives; a key arrives as it is
type Batch = Sequence[pa.Array | Sequence[object]]  # each column's cells

_FETCHED_CELLS = 500_000
# Others queue behind a statement that waits for a lock, so it gives up early and its step is
# retried. Six tries then take half of the time that the user allows, and the pauses the rest.
_LOCK_SHARE, _MOST_LOCK_SECONDS = 1 / 12, 3600


class Executor(Protocol):
    """What a dialect may do with a session."""

    connection: Connection

    def run(self, statement: Statement) -> None: ...
    def rows(self, statement: Statement) -> list[Any]: ...
    def value(self, statement: Statement) -> Any: ...
    def commit(self) -> None: ...
    def result_of(self, statement: Statement) -> Any: ...
    def reflect(self, method: str, *names: str | None) -> Any: ...


OpenSession = Callable[[], AbstractContextManager[Executor]]


class Dialect(Expressions):
    driver: str  # the SQLAlchemy driver that timv uses, whichever the URL names
    extra: str | None = None  # timv's extra that installs `modules`
    modules: tuple[str, ...] = ()
    connect_args: ClassVar[dict[str, Any]] = {}
    grammar: str  # the SQLAlchemy dialect that writes statements
    syntax: str | None = None  # the sqlglot dialect that parses them

    is_file = False
    replaces_views = True  # has CREATE OR REPLACE VIEW
    reads_apart = False  # rows are read on a second connection
    alter_converts_cells = False  # so its errors may quote one
    longest_name = 63  # in bytes
    row_hash = "md5"  # the function that gives a key to a table with none
    session_guard: AbstractContextManager[Any] = nullcontext()  # held around each session

    holdings: Holdings  # for the rows of another database
    row_number_type = "BIGINT"
    scratch_kind = "TABLE"
    probe_kind = "VIEW"  # what is created to learn a query's types

    quote = staticmethod(quote_name)
    literal = staticmethod(quote_text)

    def __init__(self, url: URL, dataset: Dataset) -> None:
        self.url, self.dataset = url.set(drivername=self.driver), dataset
        seconds = round(dataset.wait_seconds * _LOCK_SHARE)
        self.lock_seconds = min(max(seconds, 1), _MOST_LOCK_SECONDS)

    def render(self, statement: Statement) -> str:
        if not isinstance(statement, ClauseElement):
            return statement
        writer = grammar(self.grammar, self.quote, self.literal)
        return str(statement.compile(dialect=writer, compile_kwargs={"literal_binds": True}))

    def stored(self, name: str) -> str:
        """As the catalogue has it."""
        return name

    def bare(self, name: str) -> str:
        """A column's name, as another database is to have it."""
        return name

    def name(self, target: TableClause) -> str:
        return ".".join(self.quote(part) for part in (target.schema, target.name) if part)

    # Connections

    @property
    def place(self) -> str:
        """The URL after its scheme, with no credentials."""
        port = f":{self.url.port}" if self.url.port else ""
        return f"{self.url.host or ''}{port}/{self.url.database or ''}"

    def connect(self) -> Connection:
        options = (pair for pair in self.connect_args.items() if pair[0] not in self.url.query)
        return _engine(self.url, *options).connect()

    def prepare(self, session: Executor) -> None:
        """Set up a new connection, with `lock_seconds` as the limit of each wait for a lock."""

    def begin_writing(self, session: Executor) -> None:
        """Open a transaction that will write, if the driver's own is not enough."""

    def use_utc(self, session: Executor) -> None:
        """For the rest of the session, if a value could change on its way through local time."""

    def local_times(self, session: Executor, columns: list[Column]) -> list[str]:
        """The columns whose instants are shown in a local time, with no offset to tell which."""
        return []

    def try_lock(self, session: Executor, name: str, held: ExitStack) -> bool:
        """Take a lock that dies with the connection, or with `held`. The name is hexadecimal."""
        raise NotImplementedError

    def holds_lock(self, session: Executor) -> bool:
        """Whether the session still has the lock that it took. It may raise instead."""
        session.run("SELECT 1")
        return True

    def abandon(self, connection: Connection) -> None:
        """Undo what was not committed, if closing the connection is not enough."""

    def identity(self, open_session: OpenSession) -> str | None:
        """What tells this database from all others, whatever host name or path leads to it."""
        return None

    def make_room(self, session: Executor, width: int) -> None:
        """Limit the memory of a database in this process, to what that many columns need."""

    def give_way(self, error: BaseException) -> bool:
        """If that limit is the cause of the error, lift it for the next try."""
        return False

    def is_empty(self, session: Executor) -> bool:
        """This and `delete_file` are for a database that timv made for one output."""
        return False

    def delete_file(self) -> None: ...

    # The driver's errors

    def message(self, error: BaseException) -> str:
        return ": ".join(map(str, error.args))

    def is_transient(self, error: BaseException) -> bool:
        """Whether an error, by its class or code, may be gone at another try."""
        return False

    def is_lock_timeout(self, error: BaseException) -> bool:
        return False

    def may_connect_later(self, error: BaseException) -> bool:
        return self.is_transient(error)

    # The catalogue

    @property
    def source_name(self) -> str:
        """For messages and manifests, so with no credentials."""
        if mirror := self.dataset.mirror:
            return mirror.source_name
        source = self.dataset.source
        if source.path:
            return without_credentials(source.path)
        what = ".".join(filter(None, (source.namespace, source.table)))
        what = what if source.table else "a query"
        return f"{what} in {self.url.get_backend_name()}://{self.place}"

    def source(self) -> TableClause:
        if mirror := self.dataset.mirror:
            return table(mirror.table, schema=self.dataset.output.namespace)
        return self.original()

    def original(self) -> TableClause:
        """The user's table, or their query in the place of one."""
        source = self.dataset.source
        if source.table:
            return table(source.table, schema=source.namespace)
        return as_table(f"(\n{self.query()}\n)")

    def query(self) -> str:
        return (self.dataset.source.query or "").strip().rstrip(";")

    def catalogue_names(self, session: Executor) -> tuple[str | None, str | None]:
        """The output's database, if SQL can name one, and its schema."""
        return None, self.dataset.output.namespace or session.connection.dialect.default_schema_name

    def reflect(self, connection: Connection, method: str, *names: str | None) -> Any:
        return getattr(inspect(connection), method)(*names)

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        raise NotImplementedError

    def describe_query(self, session: Executor, query: TableClause) -> list[Column]:
        probe = table(f"timv_probe_{uuid4().hex[:8]}")
        no_rows = rows_of(query.alias("q"), false())
        session.run(f"CREATE {self.probe_kind} {self.name(probe)} {self._as(session, no_rows)}")
        columns = self.describe(session, probe)
        session.run(f"DROP {self.probe_kind.split()[-1]} {self.name(probe)}")
        return columns

    def describe_result(self, session: Executor, query: TableClause) -> list[Column]:
        """The same, with no right to create anything."""
        return self.describe_query(session, query)

    def is_built_in(self, column: Column) -> bool:
        """Whether any database of this kind has the column's type, and reads back its `exact`."""
        return False

    def definitions(self, session: Executor, target: TableClause) -> list[str]:
        """CREATE TABLE and CREATE INDEX statements that show the table's constraints."""
        return []

    def lineage(self, session: Executor) -> list[tuple[str, str]]:
        """The schema and name of each table behind the source, where the database tracks that."""
        return []

    def partitions(self, session: Executor, schema: str | None) -> list[str]:
        """The tables that are only parts of another."""
        return []

    def enforces_key(self, session: Executor) -> bool:
        """Whether the source table's primary key rules out NULLs and duplicates in all its rows."""
        return True

    # Tables and views

    def create_table(
        self,
        session: Executor,
        target: TableClause,
        types: dict[str, str],
        key: str | None = None,
        is_scratch: bool = False,
    ) -> None:
        """Each column but the primary `key` admits NULL."""
        types = types | ({key: f"{types[key]} PRIMARY KEY"} if key else {})
        columns = [
            f"{self.quote(name)} {kind}" + ("" if "PRIMARY KEY" in kind else " NULL")
            for name, kind in types.items()
        ]
        if not any("PRIMARY KEY" in kind for kind in types.values()):
            columns += self.hidden_key(session)
        kind = self.scratch_kind if is_scratch else "TABLE"
        session.run(f"CREATE {kind} {self.name(target)} ({', '.join(columns)})")

    def create_copy(self, session: Executor, target: TableClause, query: ClauseElement) -> None:
        """A scratch table with the query's rows and types."""
        session.run(f"CREATE {self.scratch_kind} {self.name(target)} {self._as(session, query)}")

    def _as(self, session: Executor, query: ClauseElement) -> str:
        key = "".join(f"({column}) " for column in self.hidden_key(session))
        return f"{key}AS {self.render(query)}"

    def hidden_key(self, session: Executor) -> list[str]:
        """An invisible primary key, on a server that demands one of each table."""
        return []

    def drop_table(self, session: Executor, target: TableClause) -> None:
        session.run(f"DROP TABLE IF EXISTS {self.name(target)}")

    def create_view(
        self, session: Executor, view: TableClause, query: Query, replace: bool = False
    ) -> None:
        create = "CREATE OR REPLACE" if replace else "CREATE"
        session.run(f"{create} VIEW {self.name(view)} AS {self.render(query)}")

    def drop_view(self, session: Executor, view: TableClause) -> None:
        session.run(f"DROP VIEW {self.name(view)}")

    def add_column(self, session: Executor, target: TableClause, name: str, kind: str) -> None:
        self.alter(session, target, f"ADD COLUMN {self.quote(name)} {kind} NULL")

    def drop_column(self, session: Executor, target: TableClause, name: str) -> None:
        self.alter(session, target, f"DROP COLUMN {self.quote(name)}")

    def retype_column(self, session: Executor, target: TableClause, name: str, kind: str) -> None:
        """Its values need not be kept, as every row is about to be written again."""
        self.alter(session, target, f"ALTER COLUMN {self.quote(name)} TYPE {kind} USING NULL")

    def alter(self, session: Executor, target: TableClause, change: str) -> None:
        session.run(f"ALTER TABLE {self.name(target)} {change}")

    def index_row_numbers(self, session: Executor, target: TableClause) -> None:
        """Make it quick to read a range of `timv_row`."""

    def index_for_joins(
        self, session: Executor, name: str, target: TableClause, columns: list[Column]
    ) -> None:
        """For a database that would otherwise join by comparing every pair of rows."""

    def analyse(self, session: Executor, *targets: TableClause) -> None:
        """Give the planner statistics, if it would scan a whole table for each batch without."""

    def allow_deletes(self, session: Executor, target: TableClause) -> None:
        """Prepare a table that has no primary key for DELETE."""

    # Who may read

    def make_private(self, session: Executor, target: TableClause) -> None:
        """Take back what the server granted on one of timv's inner tables."""

    def limit_to_source_readers(self, session: Executor, targets: list[TableClause]) -> str | None:
        """Keep new tables from anyone who cannot read all of the source. Return any warning."""
        return None

    def grants(self, session: Executor, target: TableClause) -> list[str]:
        """Statements that restore the grants which dropping the table would lose."""
        return []

    # Rows in bulk

    def read(self, connection: Connection, sql: str, fields: list[Field]) -> pd.DataFrame:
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

        parts = list(map(as_frame, self.fetch(connection, sql, _FETCHED_CELLS // len(fields))))
        return pd.concat(parts or [as_frame([])], ignore_index=True)

    def stream(self, connection: Connection, sql: str, width: int) -> Generator[Batch]:
        """The rows of one statement, a batch at a time."""
        for rows in self.fetch(connection, sql, _FETCHED_CELLS // width):
            yield list(zip(*rows, strict=True))

    def fetch(self, connection: Connection, sql: str, size: int) -> Iterator[Any]:
        cursor = self.cursor(connection)
        cursor.execute(sql)
        while rows := cursor.fetchmany(size):
            yield rows

    def cursor(self, connection: Connection) -> Any:
        """One that does not hold a whole result in memory."""
        return connection.connection.cursor()

    def write(self, connection: Connection, target: TableClause, frame: pd.DataFrame) -> None:
        """Append the frame. NaN is NULL."""
        marks = ["?"] * frame.shape[1]
        columns = (cells.to_numpy(object, na_value=None).tolist() for _, cells in frame.items())
        connection.connection.cursor().executemany(
            f"INSERT INTO {self.with_columns(target, frame)} VALUES ({', '.join(marks)})",
            list(zip(*columns, strict=True)),
        )

    def with_columns(self, target: TableClause, frame: pd.DataFrame) -> str:
        return f"{self.name(target)} ({', '.join(map(self.quote, frame.columns))})"


def as_table(sql: str) -> TableClause:
    """A query in parentheses, which can stand wherever a table can."""
    return table(quoted_name(sql, quote=False))


@cache
def _engine(url: URL, *options: tuple[str, Any]) -> Engine:
    return create_engine(url, poolclass=NullPool, connect_args=dict(options))
