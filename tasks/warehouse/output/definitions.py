"""Creating the tables that users read, and keeping their columns in step with the source's."""

from sqlalchemy import TableClause

from timv.schemas.errors import TimvError, Transient
from timv.schemas.snapshot import Snapshot
from timv.schemas.table import Column
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.output.fills_view import define_fills_view
from timv.tasks.warehouse.output.runs import create_runs_table
from timv.tasks.warehouse.output.tables import Tables

REJECT_REASON = "timv_reason"


def output_types(snapshot: Snapshot) -> dict[str, str]:
    def declared(column: Column) -> str:
        """A sentinel may be left NULL, which its column's domain may forbid."""
        has_sentinels = column.name in snapshot.dataset.missing
        return column.plain if column.forbids_null and has_sentinels else column.declared

    types = {column.name: declared(column) for column in snapshot.shape.columns}
    return types | {column.name: column.plain for column in snapshot.added_columns}


def column_types(tables: Tables, snapshot: Snapshot) -> dict[TableClause, dict[str, str]]:
    """Of the output and of the rejects."""
    rejects = {column.name: column.declared for column in snapshot.shape.columns}
    rejects[REJECT_REASON] = tables.dialect.text_type
    return {tables.output: output_types(snapshot), tables.rejects: rejects}


def prepare_existing(session: Session, tables: Tables, snapshot: Snapshot) -> None:
    """This shuts readers out for a moment, so it is not left to the long transaction."""
    for target, types in column_types(tables, snapshot).items():
        if session.exists(target):
            session.dialect.allow_deletes(session, target)
            present = {column.name for column in session.describe(target)}
            if snapshot.previous:
                # A run that failed may have added a column, which is still empty.
                for name in present - {*snapshot.previous.column_types, REJECT_REASON}:
                    session.dialect.drop_column(session, target, name)
                    present.remove(name)
            for name in (name for name in types if name not in present):
                session.dialect.add_column(session, target, name, types[name])


def define_tables(session: Session, tables: Tables, snapshot: Snapshot) -> list[str]:
    """Create what is missing, and follow columns that were dropped or retyped. Return warnings."""
    new = [target for target in tables.public if not session.exists(target)]
    if tables.runs in new:
        create_runs_table(session, tables)  # first, as it marks the others as timv's
    for target, types in column_types(tables, snapshot).items():
        if target not in new:
            before = snapshot.previous.column_types if snapshot.previous else {}
            _follow_source(session, target, types, before)
            continue
        tables.create(session, target, types)
        session.dialect.allow_deletes(session, target)
        if snapshot.shape.key:
            tables.index_key(session, target, snapshot.shape)
    define_fills_view(session, tables, snapshot)
    warning = session.dialect.limit_to_source_readers(session, new) if new else None
    return [warning] if warning else []


def _follow_source(
    session: Session, target: TableClause, types: dict[str, str], before: dict[str, str]
) -> None:
    for name in (column.name for column in session.describe(target)):
        wanted = types.get(name)
        try:
            if wanted is None:
                session.dialect.drop_column(session, target, name)
            elif before.get(name, wanted) != wanted:
                session.dialect.retype_column(session, target, name, wanted)
        except Transient:
            raise
        except TimvError as error:
            what = "was dropped" if wanted is None else f"became {wanted}"
            raise TimvError(
                f"the source's column {name!r} {what}, and {target.name!r} cannot follow: drop"
                " that column there, with any view or index of yours on it, and run again"
                f" ({error})"
            ) from None
