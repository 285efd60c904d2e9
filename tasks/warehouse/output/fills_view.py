"""The fills view. What all gaps of one column and outcome share is kept once, as a note."""

from sqlalchemy import case, select

from timv.schemas.snapshot import Snapshot
from timv.schemas.table import CONTENT_KEY, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.output.tables import NOTE_TEXTS, Tables, gaps_key
from timv.tasks.warehouse.sql import Query, cell, same

# In the view's order. A view can gain columns only at its end.
FILLS_COLUMNS = (
    *("column_name", "fill", "reason", "method", "confidence", "low", "high", "original"),
    *("model_version", "guess", "rule"),
)


def fills_key(shape: Shape) -> list[str]:
    """What the view calls the key's columns."""
    return [
        f"key_{name}" if name.lower() in FILLS_COLUMNS else name
        for name in shape.key or CONTENT_KEY
    ]


def shown_columns(session: Session, tables: Tables) -> list[str]:
    """A view of an older format lacks the last ones."""
    return [column.name for column in session.describe(tables.fills)]


def define_fills_view(session: Session, tables: Tables, snapshot: Snapshot) -> None:
    dialect, view, previous = session.dialect, tables.fills, snapshot.previous
    if session.exists(tables.notes):
        dialect.make_private(session, tables.notes)
        if "rule" not in {column.name for column in session.describe(tables.notes)}:
            dialect.add_column(session, tables.notes, "rule", dialect.text_type)
    else:
        tables.create(session, tables.notes, tables.notes_types, key="note")
    query = _query(tables, snapshot.shape)
    has_same_key = previous and previous.gaps_table == tables.gaps(snapshot.shape).name
    if not session.exists(view):
        dialect.create_view(session, view, query)
        return
    present, wanted = shown_columns(session, tables), list(query.selected_columns.keys())
    if has_same_key and present == wanted:
        return
    # Replacing it keeps the views that stand on it.
    if has_same_key and dialect.replaces_views and present == wanted[: len(present)]:
        dialect.create_view(session, view, query, replace=True)
    else:
        grants = dialect.grants(session, view)
        dialect.drop_view(session, view)
        dialect.create_view(session, view, query)
        dialect.make_private(session, view)
        for grant in grants:
            session.run(grant)


def _query(tables: Tables, shape: Shape) -> Query:
    """Gaps that are not yet published have no note of their generation, so they do not show."""
    gaps, notes = tables.gaps(shape).alias("c"), tables.notes.alias("n")
    values = {name: cell(notes if name in NOTE_TEXTS else gaps, name) for name in FILLS_COLUMNS}
    values["fill"] = case((values["reason"].is_(None), cell(gaps, "fill")))
    values["guess"] = case((values["reason"].is_not(None), cell(gaps, "fill")))
    key = zip(gaps_key(shape), fills_key(shape), strict=True)
    return select(
        *(cell(gaps, stored).label(shown) for stored, shown in key),
        *(value.label(name) for name, value in values.items()),
    ).select_from(gaps.join(notes, same(gaps, notes, ["generation", "note"])))
