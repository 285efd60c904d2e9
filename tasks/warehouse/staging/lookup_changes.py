"""For an incremental run: the unchanged rows whose fills a change to a lookup may affect."""

from collections.abc import Callable, Mapping

from sqlalchemy import TableClause, func, or_, select, union_all

from timv.schemas.rule_records import RuleColumn, RuleTest
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.output.tables import Tables
from timv.tasks.warehouse.rule_sql import Listing, RuleSql
from timv.tasks.warehouse.sql import Query, Sql, cell, rows_of, same
from timv.tasks.warehouse.staging.scratch import CHANGE, Change


def rows_to_look_up_again(
    session: Session,
    whole: Cells,
    named: Callable[[str], TableClause],
    tables: list[RuleTest],
    columns: Mapping[str, RuleColumn],
) -> Query | None:
    """A row that lacks a key may get any entry. One that lacks the value gets its own key's.

    None if no entry has changed. `named` gives the run's scratch tables.
    """
    changes = named("changes")
    shape, itself = whole.shape, changes.alias("c")
    source, changed = (
        RuleSql(whole, columns),
        RuleSql(Cells(whole.dialect, shape, changes), columns),
    )
    reasons = []
    for place, rule in enumerate(tables):
        *keys, value = (whole.clean(shape.by_name[name]).is_(None) for name in rule.columns)
        own = _hashed(whole, [source.value(name) for name in rule.columns[:-1]])
        unsettled = _unsettled_keys(rule, source, changed)
        found = named(f"keys{place}")
        Tables(whole.dialect).create_copy(session, found, unsettled)
        if session.count(found):
            reasons += [*keys, value & own.in_(select(cell(found, "h")))]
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
    change, listing = cell(changed.cells.rows, CHANGE), Listing([rule])
    rows = union_all(
        source.listing(rule.columns, unchanged=1, touched=0),
        changed.listing(rule.columns, change == int(Change.NEW), unchanged=-1, touched=1),
        changed.listing(rule.columns, change == int(Change.STALE), unchanged=0, touched=1),
    ).subquery("p")
    value = listing.value(rows, rule.columns[-1])
    is_unsettled = (func.min(value) != func.max(value)) | (func.sum(cell(rows, "unchanged")) == 0)
    keys = listing.by_key(rows, rule.columns[:-1]).where(value.is_not(None))
    found = keys.having(func.max(cell(rows, "touched")) == 1, is_unsettled).subquery("u")
    return select(_hashed(source.cells, list(found.columns)).label("h")).select_from(found)


def _hashed(cells: Cells, keys: list[Sql]) -> Sql:
    """Any database can search among hashes, which it may not do among long texts."""
    return cells.hashed([func.coalesce(cells.dialect.text(key), "") for key in keys])
