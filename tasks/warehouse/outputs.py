"""The tables that users read: whether timv may write to them, and giving them their shape."""

from timv.schemas.errors import TimvError, Transient, listed
from timv.schemas.job import TABLES_FORMAT, Published
from timv.schemas.table import CONTENT_KEY, KNN_COLUMNS, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.runs import create_runs_table
from timv.tasks.warehouse.scratch import Scratch
from timv.tasks.warehouse.tables import Tables, is_timv_output

REJECT_REASON = "timv_reason"
# Over the gaps `c` and their notes `n`. A view can gain columns only at its end.
_FILLS_COLUMNS = {
    "column_name": "n.column_name",
    "fill": "CASE WHEN n.reason IS NULL THEN c.fill END",
    "reason": "n.reason",
    "method": "n.method",
    "confidence": "c.confidence",
    "low": "c.low",
    "high": "c.high",
    "original": "c.original",
    "model_version": "n.model_version",
    "guess": "CASE WHEN n.reason IS NOT NULL THEN c.fill END",
}


def check_ownership(
    session: Session, tables: Tables, shape: Shape, previous: Published | None
) -> bool:
    """Refuse to overwrite what timv did not write. Return whether all its tables are there."""
    output = tables.names["output"]
    if len(output.encode()) > session.dialect.longest_name:
        raise TimvError(
            f"output.table is longer than this database's {session.dialect.longest_name} bytes"
        )
    present = [name for name in tables.names.values() if tables.exists(session, name)]
    way_out = "name another output.table, or drop or rename it yourself"
    if present and not is_timv_output(session, tables.namespace, output):
        raise TimvError(f"{present[0]!r} exists and timv did not create it: {way_out}")
    if output in present:
        ours = {*shape.by_name, *KNN_COLUMNS, *(previous.column_types if previous else ())}
        columns = session.dialect.describe(session, tables.namespace, output)
        if foreign := [column.name for column in columns if column.name not in ours]:
            raise TimvError(
                f"{output!r} has the column {listed(foreign)}, which timv did not create: {way_out}"
            )
        if not previous and session.count(tables.output):
            raise TimvError(f"{output!r} holds rows that timv did not publish: {way_out}")
    return len(present) == len(tables.names)


def layouts(scratch: Scratch) -> dict[str, dict[str, str]]:
    """The column types of the output and of the rejects."""
    source = {column.name: column.declared for column in scratch.stage.shape.columns}
    reason = {REJECT_REASON: scratch.warehouse.dialect.text_type}
    # A sentinel may be left NULL, which its column's domain may forbid.
    nullable = {
        column.name: column.plain
        for column in scratch.stage.shape.columns
        if column.forbids_null and scratch.stage.config.rules(column.name).missing
    }
    return {"output": source | nullable | scratch.score_types, "rejects": source | reason}


def prepare_existing(session: Session, scratch: Scratch) -> None:
    """This shuts readers out for a moment, so it is not left to the long transaction."""
    tables = scratch.tables
    for part, types in layouts(scratch).items():
        if tables.exists(session, table := tables.names[part]):
            session.dialect.allow_deletes(session, tables.named(table))
            present = {c.name for c in session.dialect.describe(session, tables.namespace, table)}
            for name in (name for name in types if name not in present):
                added = f"{session.dialect.quote(name)} {types[name]} NULL"
                session.run(f"ALTER TABLE {tables.named(table)} ADD COLUMN {added}")


def give_shape(session: Session, scratch: Scratch) -> list[str]:
    """Create what is missing, and follow columns that were dropped or retyped. Return warnings."""
    tables, stage, dialect = scratch.tables, scratch.stage, session.dialect
    new = [part for part, name in tables.names.items() if not tables.exists(session, name)]
    if "runs" in new:
        create_runs_table(session, tables)  # first, as it marks the others as timv's
    for part, types in layouts(scratch).items():
        table = tables.names[part]
        if part not in new:
            before = stage.previous.column_types if stage.previous else {}
            _alter(session, tables, table, types, before)
            continue
        tables.create(session, table, types)
        dialect.allow_deletes(session, tables.named(table))
        if stage.shape.key:
            tables.index_for_joins(session, table, {c.name: c for c in stage.shape.key_columns})
    if tables.exists(session, tables.notes_name):
        dialect.make_private(session, tables.notes)
    else:
        texts = dict.fromkeys(
            ("column_name", "reason", "method", "model_version"), dialect.text_type
        )
        numbers = {"generation": "INTEGER", "note": "INTEGER PRIMARY KEY"}
        tables.create(session, tables.notes_name, numbers | texts)
    if "fills" in new:
        _create_fills_view(session, scratch, "CREATE")
    else:
        _update_fills_view(session, scratch)
    created = [tables.named(tables.names[part]) for part in new]
    warning = dialect.limit_to_source_readers(session, created) if created else None
    return [warning] if warning else []


def _update_fills_view(session: Session, scratch: Scratch) -> None:
    previous, view = scratch.stage.previous, scratch.tables.fills
    if previous and previous.cells_table == scratch.cells_name:
        if previous.format == TABLES_FORMAT:
            return
        if session.dialect.replaces_views:  # this keeps the views that users have built on it
            _create_fills_view(session, scratch, "CREATE OR REPLACE")
            return
    grants = session.dialect.grants(session, view)
    session.run(f"DROP VIEW {view}")
    _create_fills_view(session, scratch, "CREATE")
    session.dialect.make_private(session, view)
    for grant in grants:
        session.run(grant)


def fills_key(shape: Shape) -> list[str]:
    """What the fills view calls the key's columns."""
    return [
        f"key_{name}" if name.lower() in _FILLS_COLUMNS else name
        for name in shape.key or CONTENT_KEY
    ]


def _alter(
    session: Session, tables: Tables, table: str, types: dict[str, str], before: dict[str, str]
) -> None:
    dialect = session.dialect
    for column in dialect.describe(session, tables.namespace, table):
        name, wanted = dialect.quote(column.name), types.get(column.name)
        changes = []
        if wanted is None:
            changes = [f"DROP COLUMN {name}"]
        elif before.get(column.name, wanted) != wanted:
            changes = [f"DROP COLUMN {name}", f"ADD COLUMN {name} {wanted} NULL"]
            changes = [dialect.retype.format(name=name, type=wanted)] if dialect.retype else changes
        try:
            for change in changes:
                session.run(f"ALTER TABLE {tables.named(table)} {change}")
        except Transient:
            raise
        except TimvError as error:
            what = "was dropped" if wanted is None else f"became {wanted}"
            raise TimvError(
                f"the source's column {column.name!r} {what}, and {table!r} cannot follow: drop"
                f" the view or index of yours that depends on it, and run again ({error})"
            ) from None


def _create_fills_view(session: Session, scratch: Scratch, create: str) -> None:
    """What all gaps of one kind share is kept once, as a note. Gaps with no note are not live."""
    tables, names = scratch.tables, fills_key(scratch.stage.shape)
    columns = [f"c.k{place} AS {session.dialect.quote(name)}" for place, name in enumerate(names)]
    columns += [f"{sql} AS {name}" for name, sql in _FILLS_COLUMNS.items()]
    session.run(
        f"{create} VIEW {tables.fills} AS SELECT {', '.join(columns)}"
        f" FROM {tables.named(scratch.cells_name)} c"
        f" JOIN {tables.notes} n ON n.generation = c.generation AND n.note = c.note"
    )
