"""Dropping all of an output's tables."""

from sqlalchemy import TableClause

from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.output.tables import Tables, is_timv_output


def own_tables(session: Session) -> list[TableClause]:
    """Those that exist. The runs table is last, as it marks the others as timv's."""
    tables = Tables(session.dialect)
    names = sorted(session.reflect("get_table_names", tables.namespace))
    inner = [tables.named(name) for name in names if name.startswith(tables.prefix)]
    if not is_timv_output(session, tables.output):
        return inner
    public = filter(session.exists, (tables.fills, tables.output, tables.rejects))
    return [*public, *inner, tables.runs]


def drop_all(session: Session) -> None:
    view = Tables(session.dialect).fills.name
    for target in own_tables(session):
        drop = session.dialect.drop_view if target.name == view else session.dialect.drop_table
        drop(session, target)
