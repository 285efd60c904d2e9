"""For an incremental run: the unchanged rows whose fills a change to a lookup may affect."""

from collections.abc import Mapping

from sqlalchemy import TableClause, func, or_, select

from timv.schemas.rule_records import RuleColumn, RuleTest
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.rule_sql import RuleSql, by_key
from timv.tasks.warehouse.sql import Query, Sql, cell, rows_of, same
from timv.tasks.warehouse.staging.scratch import CHANGE, Change


def rows_to_look_up_again(
    session: Session,
    whole: Cells,
    changes: TableClause,
    tables: list[RuleTest],
    columns: Mapping[str, RuleColumn],
) -> Query | None:
    """A row that lacks a key may get any entry. One that lacks the value gets its own key's.

    None if no entry has changed.
    """
    shape, itself = whole.shape, changes.alias("c")
    source, changed = (
        RuleSql(whole, columns),
        RuleSql(Cells(whole.dialect, shape, changes), columns),
    )
    reasons = []
    for rule in tables:
        *keys, value = (whole.clean(shape.by_name[name]).is_(None) for name in rule.columns)
        own = _hashed(whole, [source.value(name) for name in rule.columns[:-1]])
        unsettled = _unsettled_keys(rule, source, changed)
        if session.count(unsettled.subquery("n")):
            reasons += [*keys, value & own.in_(unsettled)]
    if not reasons:
        return None
    return (
        rows_of(whole.rows, or_(*reasons))
        .outerjoin(itself, same(itself, whole.rows, shape.key))
        .where(cell(itself, shape.key[0]).is_(None))
    )


def _unsettled_keys(rule: RuleTest, source: RuleSql, changed: RuleSql) -> Query:
    """The hashes of the changed rows' keys, less those whose entry cannot have changed: where all
    rows agree, as they are and as they were, and one of them is itself unchanged."""
    change = cell(changed.cells.rows, CHANGE)
    rows, keys = by_key(
        rule,
        source.pairs(rule, unchanged=1, touched=0),
        changed.pairs(rule, change == int(Change.NEW), unchanged=-1, touched=1),
        changed.pairs(rule, change == int(Change.STALE), unchanged=0, touched=1),
    )
    value = cell(rows, "v")
    is_unsettled = (func.min(value) != func.max(value)) | (func.sum(cell(rows, "unchanged")) == 0)
    found = keys.having(func.max(cell(rows, "touched")) == 1, is_unsettled).subquery("u")
    return select(_hashed(source.cells, list(found.columns)).label("h")).select_from(found)


def _hashed(cells: Cells, keys: list[Sql]) -> Sql:
    """Any database can search among hashes, which it may not do among long texts."""
    return cells.hashed([func.coalesce(cells.dialect.text(key), "") for key in keys])
