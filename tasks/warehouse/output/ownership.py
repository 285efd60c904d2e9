"""timv overwrites only what it has written itself."""

from timv.schemas.errors import TimvError, listed
from timv.schemas.run import PublishedRun
from timv.schemas.table import ADDED_COLUMNS, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.output.definitions import REJECT_REASON
from timv.tasks.warehouse.output.tables import Tables, is_timv_output

_WAY_OUT = "name another output.table, or drop or rename it yourself"


def check_ownership(session: Session, shape: Shape, previous: PublishedRun | None) -> None:
    tables, longest = Tables(session.dialect), session.dialect.longest_name
    if session.dataset.output.path:
        OutputFiles(tables).check()
    if len(tables.output.name.encode()) > longest:
        raise TimvError(f"output.table is longer than this database's {longest} bytes")
    present = list(filter(session.exists, tables.public))
    if present and not is_timv_output(session, tables.output):
        raise TimvError(f"{present[0].name!r} exists and timv did not create it: {_WAY_OUT}")
    check_contents(session, list(shape.by_name), previous)


def check_contents(session: Session, coming: list[str], previous: PublishedRun | None) -> None:
    """Someone may have added to the output, or replaced it. `coming` are the source's columns."""
    tables = Tables(session.dialect)
    ours = {*coming, *ADDED_COLUMNS, *(previous.column_types if previous else ())}
    if session.exists(tables.rejects):  # a run that then failed adds its new columns to both
        ours |= (rejects := {column.name for column in session.describe(tables.rejects)})
        if REJECT_REASON not in rejects:
            raise TimvError(
                f"{tables.rejects.name!r} exists and timv did not create it: {_WAY_OUT}"
            )
    if not session.exists(tables.output):
        return
    name = tables.output.name
    if foreign := [c.name for c in session.describe(tables.output) if c.name not in ours]:
        raise TimvError(
            f"{name!r} has the column {listed(foreign)}, which timv did not create: {_WAY_OUT}"
        )
    if not previous and session.count(tables.output):
        raise TimvError(f"{name!r} holds rows that timv did not publish: {_WAY_OUT}")
