"""Reading published rows back: one by its key, with its gaps opened again, or a sample."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import FromClause, and_, false, func, select

from timv.schemas.errors import TimvError
from timv.schemas.run import PublishedRun
from timv.schemas.table import HASH, KNN_COLUMNS, Column, Role, Shape
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.output.definitions import REJECT_REASON
from timv.tasks.warehouse.output.fills_view import fills_key, shown_columns
from timv.tasks.warehouse.output.tables import Tables
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.source.sampling import threshold
from timv.tasks.warehouse.sql import Query, Sql, cell, rows_of

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class PublishedGap(NamedTuple):
    column_name: str
    fill: str | None
    reason: str | None
    method: str | None
    confidence: float | None
    low: float | None
    high: float | None
    original: str | None
    guess: str | None = None  # these two are not in tables of format 1
    rule: str | None = None


def published_cells(session: Session, shape: Shape, run: PublishedRun) -> Cells:
    """An output of format 1 lacks a keyless row's hash, so its rows are found in the source."""
    if shape.key or HASH in run.column_types:
        return Cells(session.dialect, shape, Tables(session.dialect).output)
    return Cells(session.dialect, shape, session.dialect.source()).keyed(exact=run.format > 1)


def has_key(
    cells: Cells, key: list[str], rows: FromClause | None = None, names: Sequence[str] = ()
) -> Sql:
    """Whether a row's key starts as a user typed. Other `rows` may have other `names` for it."""
    columns, rows = cells.shape.key_columns, cells.rows if rows is None else rows
    parts = zip(names or [column.name for column in columns], columns, key, strict=False)
    return and_(*(_equals(cells, cell(rows, name), column, typed) for name, column, typed in parts))


def look_up(
    session: Session, selection: Selection, run: PublishedRun, key: list[str]
) -> tuple[Rows, list[PublishedGap], dict[str, object]]:
    """The row as the models saw it, its gaps, and its KNN scores. It is of `published_cells`."""
    tables, cells, shape = Tables(session.dialect), selection.cells, selection.cells.shape
    key_names = [column.name for column in shape.key_columns]

    def with_key(rows: FromClause, names: list[str], *selected: str) -> Query:
        found = select(*(cell(rows, name) for name in selected)).select_from(rows)
        return found.where(has_key(cells, key, rows, names))

    row = selection.read(session, with_key(cells.rows, key_names))
    if not len(row):
        if shape.key and (why := session.rows(with_key(tables.rejects, key_names, REJECT_REASON))):
            raise TimvError(f"that row was rejected: {why[0][0]}")
        raise TimvError("no published row has that key")
    shown = shown_columns(session, tables)
    fields = [name for name in PublishedGap._fields if name in shown]
    listing = session.rows(with_key(tables.fills, fills_key(shape), *fields))
    places = {name: place for place, name in enumerate(run.column_types)}
    gaps = sorted((PublishedGap(*gap) for gap in listing), key=lambda gap: places[gap.column_name])
    for gap in gaps:
        row.reopen(gap.column_name, np.ones(len(row), bool))
    has_key_in_output = shape.key or HASH in run.column_types
    scored = [name for name in KNN_COLUMNS if name in run.column_types and has_key_in_output]
    scores = session.rows(with_key(tables.output, key_names, *scored))[0] if scored else ()
    return row, gaps, dict(zip(scored, scores, strict=True))


def key_of_a_fill(session: Session, shape: Shape, name: str, method: str) -> list[str] | None:
    """As a user would type it: of the column's fill by that method with the widest interval."""
    dialect, fills = session.dialect, Tables(session.dialect).fills
    key = [dialect.text(cell(fills, part)) for part in fills_key(shape)]
    is_wanted = cell(fills, "column_name") == name, cell(fills, "method") == method
    found = select(*key).select_from(fills).where(*is_wanted, cell(fills, "fill").is_not(None))
    widest = found.order_by((cell(fills, "high") - cell(fills, "low")).desc(), *key).limit(1)
    return next(map(list, session.rows(widest)), None)


def sample_published(
    session: Session, cells: Cells, roles: dict[str, Role], observed: str, share: float
) -> Rows:
    """Those columns of `published_cells`, less the rows with a gap in `observed`."""
    shape = cells.shape
    selection = Selection(cells, with_keys=False)
    for name, role in roles.items():
        selection.add_values(shape.by_name[name], role)
    row_hash = cells.hash_of(shape.key_columns)
    chosen = rows_that_observe(cells, [observed]).where(row_hash < threshold(share))
    return selection.read(session, chosen)


def rows_that_observe(cells: Cells, names: list[str]) -> Query:
    """Of `published_cells`, the rows in which none of those columns was a gap."""
    shape, fills = cells.shape, Tables(cells.dialect).fills.alias("f")
    pairs = zip(fills_key(shape), shape.key_columns, strict=True)
    is_same_row = (cell(fills, theirs) == cells.raw(ours) for theirs, ours in pairs)
    gap = cell(fills, "column_name")
    return rows_of(cells.rows, gap.is_(None)).outerjoin(fills, and_(*is_same_row, gap.in_(names)))


def _equals(cells: Cells, raw: Sql, column: Column, typed: str) -> Sql:
    """Whole numbers stay whole, as floats would confuse close keys."""
    if column.kind == "binary":
        return cells.dialect.has_bytes(raw, typed)
    if column.is_text and _UUID.fullmatch(typed):  # in a database with no type for it
        return func.lower(raw) == typed.lower()
    typed = typed.lower() if column.kind == "other" and _UUID.fullmatch(typed) else typed
    is_whole = column.is_number and typed.removeprefix("-").isdecimal()
    test = cells.equals(raw, column, int(typed) if is_whole else typed)
    return false() if test is None else test
