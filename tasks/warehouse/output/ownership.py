"""timv overwrites only what it has written itself."""

from timv.schemas.errors import TimvError, listed
from timv.schemas.run import PublishedRun
from timv.schemas.table import ADDED_COLUMNS, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.output.tables import Tables, is_timv_output

_WAY_OUT = "name another output.table, or drop or rename it yourself"


def check_ownership(session: Session, shape: Shape, previous: PublishedRun | None) -> None:
    tables, longest = Tables(session.dialect), session.dialect.longest_name
    name = tables.output.name
    if session.dataset.output.path:
        OutputFiles(tables).check()
    if len(name.encode()) > longest:
        raise TimvError(f"output.table is longer than this database's {longest} bytes")
    present = list(filter(session.exists, tables.public))
    if present and not is_timv_output(session, tables.output):
        raise TimvError(f"{present[0].name!r} exists and timv did not create it: {_WAY_OUT}")
    if tables.output not in present:
        return
    ours = {*shape.by_name, *ADDED_COLUMNS, *(previous.column_types if previous else ())}
    if tables.rejects in present:  # a run that then failed adds its new columns to both
        ours |= {column.name for column in session.describe(tables.rejects)}
    if foreign := [c.name for c in session.describe(tables.output) if c.name not in ours]:
        raise TimvError(
            f"{name!r} has the column {listed(foreign)}, which timv did not create: {_WAY_OUT}"
        )
    if not previous and session.count(tables.output):
        raise TimvError(f"{name!r} holds rows that timv did not publish: {_WAY_OUT}")
