"""What the database knows about the source."""

from collections import Counter
from contextlib import suppress

import sqlglot
from sqlalchemy import TableClause, table
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from timv.schemas.dataset import Dataset
from timv.schemas.errors import TimvError, did_you_mean, listed
from timv.schemas.table import Column, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.lake.delta import is_delta
from timv.tasks.warehouse.output.tables import is_timv_output
from timv.tasks.warehouse.source.constraints import source_constraints
from timv.tasks.warehouse.source.numerals import with_actual_kinds
from timv_core.data.options import MAX_COLUMNS

Name = tuple[str | None, str]  # a schema, if one is given, and a table


def is_elsewhere(dataset: Dataset) -> bool:
    """Whether the database that timv works in cannot read the source itself."""
    if path := dataset.source.path:
        is_duckdb = (dataset.database_url or "").strip().startswith("duckdb")
        return not is_duckdb or "://" in path or is_delta(dataset.locate(path))
    return dataset.database_url != dataset.source.database_url


def source_shape(session: Session, trained: Shape | None = None) -> Shape:
    """Where only a column's values show its kind, the kind in `trained` stands."""
    if mirror := session.dataset.mirror:
        shape = mirror.shape
    else:
        shape = declared_shape(session)
        refuse_own_output(session)
    session.dialect.make_room(session, len(shape.columns))
    known = trained.by_name if trained else {}
    return shape.with_columns(with_actual_kinds(session, shape.columns, shape.key, known))


def declared_shape(session: Session) -> Shape:
    source, dialect = session.dataset.source, session.dialect
    if source.table:
        columns, primary_key = _describe_table(session, dialect.original())
    else:
        describe = dialect.describe_result if session.dataset.only_reads else dialect.describe_query
        columns, primary_key = describe(session, dialect.original()), []
    if len(columns) > MAX_COLUMNS:
        raise TimvError(f"the source has {len(columns)} columns, past the limit of {MAX_COLUMNS}")
    if repeated := [name for name, count in Counter(c.name for c in columns).items() if count > 1]:
        raise TimvError(f"source.query gives the column {listed(repeated)} twice: rename one")
    key = primary_key if source.key is None else source.key
    return Shape(
        columns=columns,
        key=key,
        key_is_enforced=bool(key)
        and set(key) == set(primary_key)
        and dialect.enforces_key(session),
        constraints=source_constraints(session, columns, key),
        is_an_output=bool(source.table) and is_timv_output(session, dialect.original()),
    )


def _describe_table(session: Session, source: TableClause) -> tuple[list[Column], list[str]]:
    """Its columns and its primary key."""
    _require_table(session, source)
    columns = session.describe(source)
    key = session.reflect("get_pk_constraint", source.name, source.schema)["constrained_columns"]
    if not set(key) <= {column.name for column in columns}:
        key = []  # an invisible one, which the server added
    references = session.reflect("get_foreign_keys", source.name, source.schema)
    foreign = {name for reference in references for name in reference["constrained_columns"]}
    return [c.model_copy(update={"is_foreign_key": c.name in foreign}) for c in columns], key


def _require_table(session: Session, source: TableClause) -> None:
    name, schema = source.name, source.schema
    present = session.reflect("get_table_names", schema) + session.reflect("get_view_names", schema)
    # Some databases find a table in any case, while their catalogues know only one spelling.
    stored = session.dialect.stored
    is_misspelt = stored(name) not in map(stored, present) and name.lower() in map(
        str.lower, present
    )
    if session.exists(source) and not is_misspelt:
        return
    hint = ": give the schema as source.schema" if "." in name else did_you_mean(name, present)
    raise TimvError(f"the source {session.dialect.source_name} does not exist{hint}")


def refuse_own_output(session: Session) -> None:
    """Fills that came back as source rows would pass for observed values."""
    source, output, dialect = session.dataset.source, session.dataset.output, session.dialect
    sql = source.query or ""
    if source.table:
        if (source.table, source.namespace) == (output.table, output.namespace):
            raise TimvError(
                "the output is the source, which timv never writes to: name another output.table"
            )
        if source.table in session.reflect("get_view_names", source.namespace):
            sql = session.reflect("get_view_definition", source.table, source.namespace) or ""
    if not is_timv_output(session, table(output.table, schema=output.namespace)):
        return
    schema = output.namespace or session.connection.dialect.default_schema_name
    is_named = any(
        name.lower() == output.table.lower()
        and (given == schema or source.namespace == output.namespace)
        for given, name in tables_in(sql, dialect.syntax)
    )
    if is_named or (schema, output.table) in dialect.lineage(session):
        raise TimvError("the source reads from the output, so timv would learn from its own fills")


def tables_in(sql: str | None, syntax: str | None) -> set[Name]:
    """Of SQL that sqlglot only partly understands, those in that part."""
    with suppress(SqlglotError):
        trees = sqlglot.parse(sql or "", syntax, error_level=ErrorLevel.IGNORE)
        return {(t.db or None, t.name) for tree in trees if tree for t in tree.find_all(exp.Table)}
    return set()
