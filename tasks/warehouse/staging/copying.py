"""Copying one moment of the source to a scratch table, which every later step reads."""

from functools import partial
from typing import NamedTuple

from sqlalchemy import FromClause, TableClause, column, literal, select, union_all

from timv.schemas.census import Census
from timv.schemas.rule_records import RuleColumn, RuleTest
from timv.schemas.run import PublishedRun
from timv.schemas.series import NeighbourRows, Series
from timv.schemas.snapshot import IrregularColumns
from timv.schemas.table import ROW_NUMBER
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.counting import check_key, check_mirror, take_census
from timv.tasks.warehouse.output.tables import Tables
from timv.tasks.warehouse.placing import placement
from timv.tasks.warehouse.sql import Query, Sql, cell, flag, insert_from, rows_of, same, verbatim
from timv.tasks.warehouse.staging.context_rows import (
    affected_rows,
    context_rows,
    numbered_in_tiles,
    plan_batches,
)
from timv.tasks.warehouse.staging.lookup_changes import rows_to_look_up_again
from timv.tasks.warehouse.staging.scratch import CHANGE, IS_STALE, Change


class Copied(NamedTuple):
    staged: Census
    census: Census  # of the whole source
    irregular: IrregularColumns
    replaced_rows: int
    refilled_rows: int
    batches: dict[range, NeighbourRows]
    has_whole_copy: bool


def is_intact(session: Session, previous: PublishedRun) -> bool:
    """If someone else has dropped a table, or deleted or added rows, only a rebuild helps."""
    tables = Tables(session.dialect)
    if not all(map(session.exists, tables.public)):
        return False
    return session.count(tables.output) + session.count(tables.rejects) == previous.census.rows


def copy_source(
    session: Session,
    run_id: str,
    source: Cells,
    *,
    conditions: dict[str, str],
    series: Series | None,
    rules: list[RuleTest],
    rule_columns: dict[str, RuleColumn],
    batch_rows: int,
    published_rows: int,
    incremental: bool,
) -> Copied:
    """The copy has a flag for each of the user's SQL `conditions`, under that name."""
    dialect, shape, tables = session.dialect, source.shape, Tables(session.dialect)
    copy, changes = (tables.scratch(run_id, part) for part in ("stage", "changes"))
    chosen, replaced, refilled = source, published_rows, 0
    lookups = [rule for rule in rules if rule.is_table]
    # Unchanged rows inform the fills too, and must be of the same moment.
    has_whole_copy = incremental and bool(series or lookups)
    if incremental:
        if has_whole_copy:
            source = _copy_whole(session, tables.scratch(run_id, "whole"), source, series)
        _copy_changes(session, changes, source)
        named = partial(tables.scratch, run_id)
        again = rows_to_look_up_again(session, source, named, lookups, rule_columns)
        if again is not None:
            refilled = _add_affected(session, changes, source, again)
        if series:
            again = affected_rows(source, changes, series)
            refilled = _add_affected(session, changes, source, again)
        chosen = Cells(
            dialect, shape, rows_of(changes, column(CHANGE) != int(Change.STALE)).subquery()
        )
        replaced = session.count(changes, IS_STALE)
    _copy_rows(session, copy, chosen.keyed(), conditions, series)
    whole = Cells(dialect, shape, copy)
    staged, irregular = take_census(session, whole)
    census = staged
    if incremental:
        census, whole = take_census(session, source)[0], source
    check_mirror(session, census)
    check_key(session, whole, census)
    census = census.model_copy(update={"rows": published_rows - replaced + staged.rows})
    batches = _equal_batches(staged.rows, batch_rows)
    if series:
        context = tables.scratch(run_id, "context")
        _copy_numbered(session, context, context_rows(whole, copy, series, incremental))
        batches = plan_batches(session, copy, context, batch_rows)
    return Copied(staged, census, irregular, replaced, refilled, batches, has_whole_copy)


def _equal_batches(rows: int, size: int) -> dict[range, NeighbourRows]:
    """Ranges of the copy's row numbers, so keys of any kind or skew split evenly."""
    count = -(-rows // size)
    ranges = (range(1 + rows * i // count, 1 + rows * (i + 1) // count) for i in range(count))
    return dict.fromkeys(ranges, NeighbourRows([], []))


def _copy_rows(
    session: Session,
    copy: TableClause,
    cells: Cells,
    conditions: dict[str, str],
    series: Series | None,
) -> None:
    shape, place = cells.shape, placement(cells, series) if series else {}
    rows = select(
        (numbered_in_tiles(place) if series else cells.dialect.row_number()).label(ROW_NUMBER),
        *cells.all_raw,
        *(() if shape.key else map(cells.raw, shape.key_columns)),
        *(flag(verbatim(sql)).label(name) for name, sql in conditions.items()),
        *_labelled(place),
    )
    _copy_numbered(session, copy, rows)


def _copy_numbered(session: Session, target: TableClause, rows: Query) -> None:
    Tables(session.dialect).create_copy(session, target, rows)
    session.dialect.index_row_numbers(session, target)
    session.dialect.analyse(session, target)


def _copy_whole(
    session: Session, whole: TableClause, source: Cells, series: Series | None
) -> Cells:
    tables, place = Tables(session.dialect), placement(source, series) if series else {}
    tables.create_copy(session, whole, select(*source.all_raw, *_labelled(place)))
    tables.index_key(session, whole, source.shape)
    session.dialect.analyse(session, whole)
    return Cells(session.dialect, source.shape, whole)


def _copy_changes(session: Session, changes: TableClause, source: Cells) -> None:
    """Source rows that are not published as they are, and published rows that are stale.

    Every key and timestamp is compared, since a watermark misses late commits and deletes. It is
    one statement, so that it sees one moment.
    """
    dialect, shape, tables = session.dialect, source.shape, Tables(session.dialect)
    compared = [*shape.key, session.dataset.source.updated_at or ""]

    def unmatched(cells: Cells, others: list[FromClause], change: Change) -> Query:
        rows = select(literal(int(change)).label(CHANGE), *cells.all_raw).select_from(cells.rows)
        for place, other in enumerate(others):
            other = other.alias(f"o{place}")
            rows = rows.outerjoin(other, same(cells.rows, other, compared))
            rows = rows.where(cell(other, compared[0]).is_(None))
        return rows

    published: list[FromClause] = [tables.output, tables.rejects]
    gone = (unmatched(Cells(dialect, shape, t), [source.table], Change.STALE) for t in published)
    tables.create_copy(session, changes, union_all(unmatched(source, published, Change.NEW), *gone))
    tables.index_key(session, changes, shape)
    dialect.analyse(session, changes)


def _add_affected(session: Session, changes: TableClause, whole: Cells, rows: Query) -> int:
    """Return how many there are so far."""
    refilled = int(Change.REFILLED)
    rows = rows.with_only_columns(literal(refilled), *whole.all_raw)
    session.run(insert_from(changes, [CHANGE, *whole.shape.by_name], rows))
    session.dialect.analyse(session, changes)
    return session.count(changes, column(CHANGE) == refilled)


def _labelled(values: dict[str, Sql]) -> list[Sql]:
    return [value.label(name) for name, value in values.items()]
