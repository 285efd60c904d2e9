"""A database that timv only reads, through whichever dialect SQLAlchemy has for it."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import URL, ClauseElement, Connection, TableClause, false, types

from timv.schemas.dataset import Dataset
from timv.schemas.table import Column
from timv.tasks.warehouse.dialects.base import Dialect, Executor
from timv.tasks.warehouse.dialects.types import typed
from timv.tasks.warehouse.sql import Statement, rows_of

# Floats come first, as some dialects derive theirs from Numeric.
_DECLARED = {
    types.Float: "DOUBLE",
    types.Boolean: "BOOLEAN",
    types.Integer: "BIGINT",
    types.String: "TEXT",
    types.DateTime: "TIMESTAMP",
    types.Date: "DATE",
    types.Time: "TIME",
    types.Uuid: "UUID",
}


class AnyDatabase(Dialect):
    loose_types = True  # its driver may give anything

    def __init__(self, url: URL, dataset: Dataset) -> None:
        self.driver = url.drivername
        super().__init__(url, dataset)

    def prepare(self, session: Executor) -> None:
        self._writer = session.connection.dialect

    def render(self, statement: Statement) -> str:
        if not isinstance(statement, ClauseElement):
            return statement
        return str(statement.compile(dialect=self._writer))

    def is_transient(self, error: BaseException) -> bool:
        return isinstance(error, ConnectionError | TimeoutError)

    def describe(self, session: Executor, target: TableClause) -> list[Column]:
        return [
            typed(found["name"], _declared(found["type"]), None, nullable=found["nullable"])
            for found in session.reflect("get_columns", target.name, target.schema)
        ]

    def describe_result(self, session: Executor, query: TableClause) -> list[Column]:
        result = session.result_of(rows_of(query.alias("q"), false()))
        return [typed(name, "", None) for name, *_ in result.description]

    def enforces_key(self, session: Executor) -> bool:
        return False

    def fetch(self, connection: Connection, sql: str, size: int) -> Iterator[Any]:
        options = {"no_parameters": True, "stream_results": True}
        yield from connection.exec_driver_sql(sql, execution_options=options).partitions(size)


def _declared(kind: Any) -> str:
    """Empty where only the values can tell."""
    if name := next((name for base, name in _DECLARED.items() if isinstance(kind, base)), None):
        return name
    if isinstance(kind, types.Numeric):
        return f"DECIMAL({kind.precision},{kind.scale or 0})" if kind.precision else "DECIMAL"
    return ""
