"""The tables and files that a source reads, through any views."""

from contextlib import suppress
from typing import NamedTuple

import sqlglot
from sqlglot.errors import SqlglotError

from timv.schemas.dataset import Dataset
from timv.schemas.errors import TimvError
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.source.catalogue import Name, is_elsewhere, tables_in


class Reads(NamedTuple):
    tables: set[Name]
    paths: list[str]


def is_written_where_read(writer: Dataset, reader: Dataset) -> bool:
    """Whichever address each gives. Two databases that cannot be told apart count as one."""

    def identity(dataset: Dataset) -> str | None:
        with suppress(TimvError):
            return Warehouse(dataset).identity()
        return None

    return identity(writer) == identity(reader.at_source)


def what_is_read(dataset: Dataset) -> Reads:
    """Where the database does not answer, only what the configuration itself names."""
    source = dataset.source
    if source.path:
        return Reads(set(), [dataset.locate(source.path)])
    tables = {(source.namespace, source.table)} if source.table else tables_in(source.query, None)
    with suppress(TimvError):
        warehouse = Warehouse(dataset.at_source if is_elsewhere(dataset) else dataset)
        tables |= tables_in(source.query, warehouse.dialect.syntax)
        with warehouse.session() as session:
            tables = _with_tables_behind(session, tables)
    return Reads(tables, list(map(dataset.locate, _texts_in(source.query))))


def _with_tables_behind(session: Session, tables: set[Name]) -> set[Name]:
    found, waiting = set(tables), list(tables)
    while waiting:
        schema, name = waiting.pop()
        if name in session.reflect("get_view_names", schema):
            sql = session.reflect("get_view_definition", name, schema)
            waiting += (new := tables_in(sql, session.dialect.syntax) - found)
            found |= new
    return found


def _texts_in(query: str | None) -> list[str]:
    """Any of them may be the path of a file that DuckDB reads."""
    with suppress(SqlglotError):
        tokens = sqlglot.tokenize(query or "", "duckdb")
        return [
            token.text
            for token in tokens
            if token.token_type == sqlglot.TokenType.STRING and "." in token.text
        ]
    return []
