"""Reaching the database, and running statements in one transaction."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, FromClause, TableClause, func, make_url, select
from sqlalchemy.exc import ArgumentError

from timv.schemas.dataset import Dataset
from timv.schemas.errors import TimvError
from timv.schemas.table import Column
from timv.tasks.warehouse.dialects import DIALECTS
from timv.tasks.warehouse.dialects.any_database import AnyDatabase
from timv.tasks.warehouse.dialects.base import Batch, Dialect, Field
from timv.tasks.warehouse.failures import translated
from timv.tasks.warehouse.sql import Query, Sql, Statement

if TYPE_CHECKING:
    import pandas as pd


class Warehouse:
    """The database that timv works in, or the one that it only reads a source from."""

    def __init__(self, dataset: Dataset) -> None:
        url = _parsed_url(dataset)
        dialect = _dialect_for(url, dataset)
        if not all(map(find_spec, dialect.modules)):
            raise TimvError(
                "the database's driver is not installed: in timv's checkout, run"
                f' pip install ".[{dialect.extra}]"'
            )
        self.dataset, self.dialect = dataset, dialect(url, dataset)

    def identity(self) -> str | None:
        return self.dialect.identity(self.session)

    @contextmanager
    def session(self, writes: bool = False, trial: bool = False) -> Iterator[Session]:
        """One transaction, committed if the block ends without an error, unless it is a trial."""
        with self.dialect.session_guard, self.connect(writes) as session:
            if writes:
                self.dialect.begin_writing(session)
            yield session
            if not trial:
                session.commit()

    @contextmanager
    def connect(self, writes: bool = False) -> Iterator[Session]:
        connection = _guarded(self.dialect, self.dialect.connect, None)
        try:
            session = Session(self.dialect, connection, writes)
            _guarded(self.dialect, connection.begin, None)
            self.dialect.prepare(session)
            yield session
        finally:
            self.dialect.abandon(connection)
            connection.invalidate()  # closes it, and rolls back, even where the server has gone
            connection.close()


class Session:
    """Every statement passes through here, and raises only timv's errors."""

    def __init__(self, dialect: Dialect, connection: Connection, writes: bool) -> None:
        self.dialect, self.connection, self.writes = dialect, connection, writes
        self.dataset = dialect.dataset

    def run(self, statement: Statement) -> None:
        sql = self.dialect.render(statement)
        _guarded(self.dialect, lambda: self._execute(sql).close(), sql)

    def rows(self, statement: Statement) -> list[Any]:
        sql = self.dialect.render(statement)
        return _guarded(self.dialect, lambda: list(self._execute(sql)), sql)

    def value(self, statement: Statement) -> Any:
        return self.rows(statement)[0][0]

    def count(self, rows: FromClause, *conditions: Sql) -> int:
        return int(self.value(select(func.count()).select_from(rows).where(*conditions)))

    def read(self, query: Query, fields: list[Field]) -> pd.DataFrame:
        if self.dialect.reads_apart:
            # An ALTER could wait for this transaction's locks, and the read for that ALTER.
            assert not self.writes
            self.commit()
        sql = self.dialect.render(query)
        return _guarded(self.dialect, lambda: self.dialect.read(self.connection, sql, fields), sql)

    def stream(self, query: Query) -> Generator[Batch]:
        """One moment of the rows, in flat memory."""
        if self.dialect.reads_apart:
            self.commit()
        sql, width = self.dialect.render(query), len(query.selected_columns)
        with closing(self.dialect.stream(self.connection, sql, width)) as batches:
            while batch := _guarded(self.dialect, lambda: next(batches, None), sql):
                yield batch

    def result_of(self, statement: Statement) -> Any:
        """The driver's cursor, for its description of the result."""
        sql = self.dialect.render(statement)
        return _guarded(self.dialect, lambda: self._execute(sql).cursor, sql)

    def write(self, target: TableClause, frame: pd.DataFrame) -> None:
        if len(frame):
            dialect, name = self.dialect, self.dialect.name(target)
            _guarded(dialect, lambda: dialect.write(self.connection, target, frame), name)

    def exists(self, target: TableClause) -> bool:
        return bool(self.reflect("has_table", target.name, target.schema))

    def describe(self, target: TableClause) -> list[Column]:
        return self.dialect.describe(self, target)

    def reflect(self, method: str, *names: str | None) -> Any:
        """Ask SQLAlchemy's inspector."""
        ask = partial(self.dialect.reflect, self.connection, method, *names)
        return _guarded(self.dialect, ask, str(names))

    def commit(self) -> None:
        _guarded(self.dialect, self.connection.commit, "COMMIT")

    def _execute(self, sql: str) -> Any:
        return self.connection.exec_driver_sql(sql, execution_options={"no_parameters": True})


def _guarded[Result](dialect: Dialect, call: Callable[[], Result], statement: str | None) -> Result:
    try:
        return call()
    except TimvError:
        raise
    except Exception as error:
        failure = translated(error, dialect, statement)
    raise failure  # outside the handler, so that the driver's error is not attached


def _dialect_for(url: URL, dataset: Dataset) -> type[Dialect]:
    if dataset.only_reads and dataset.source.path:
        from timv.tasks.warehouse.dialects.duckdb_files.file_source import FileSource

        return FileSource
    if dialect := DIALECTS.get(name := url.get_backend_name()):
        return dialect
    if dataset.only_reads:
        return AnyDatabase
    raise TimvError(
        f"timv does not write to {name}: set output.url to PostgreSQL, MySQL, MariaDB, Snowflake,"
        " DuckDB or SQLite, or output.path to a Parquet file or a Delta table"
    )


def _parsed_url(dataset: Dataset) -> URL:
    side = dataset.side
    if not (text := dataset.database_url):
        raise TimvError(f"{side}.url_env names {getattr(dataset, side).url_env}, which is not set")
    try:
        url = make_url(text.strip())
    except ArgumentError, ValueError:
        url = None
    if url is None or "@" in f"{url.host}{url.database if url.host else ''}":
        raise TimvError(
            f"the {side}'s URL cannot be read: write it like postgresql://user:password@host/name"
            " or sqlite:///file.db, with %40 for an @ in the password"
        )
    return url
