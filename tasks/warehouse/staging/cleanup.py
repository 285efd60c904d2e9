"""Clearing away what any run left behind."""

from contextlib import suppress

from sqlalchemy import TableClause, column

from timv.schemas.errors import Busy
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.lock import SAMPLING, locked
from timv.tasks.warehouse.output.runs import latest_run
from timv.tasks.warehouse.output.tables import Tables


def clear_away(warehouse: Warehouse) -> None:
    """Drop every run's scratch tables, and gaps that were never published. Hold the lock first."""
    tables = Tables(warehouse.dialect)
    with warehouse.session() as session:
        names = session.reflect("get_table_names", tables.namespace)
    if tables.sampled.name in names:
        with suppress(Busy), locked(warehouse, SAMPLING, 0), warehouse.session(True) as session:
            session.dialect.drop_table(session, tables.sampled)
    if not (scratch := [name for name in names if name.startswith(tables.scratch_prefix)]):
        return
    with warehouse.session(writes=True) as session:
        for name in scratch:
            session.dialect.drop_table(session, tables.named(name))
        # Read only now: without its scratch tables, no stray run can still publish.
        live = latest_run(session)
        for gaps in (tables.named(name) for name in names if name.startswith(tables.gaps_prefix)):
            if not live or gaps.name != live.gaps_table:
                session.dialect.drop_table(session, gaps)
            elif not all(n.startswith(tables.scratch(live.run_id, "").name) for n in scratch):
                delete_other_generations(session, gaps, live.generation)


def delete_other_generations(session: Session, gaps: TableClause, generation: int) -> None:
    session.run(gaps.delete().where(column("generation") != generation))
