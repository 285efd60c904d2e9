"""The database's own proof that a run's inputs are whole, and that its output is made of them.

Publishing runs both parts inside its transaction, so nothing can come between them and the commit.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import FromClause, case, func, literal, null, or_, select, union_all

from timv.schemas.errors import SnapshotLost, TimvError
from timv.schemas.outcomes import FILLS, unpack_note
from timv.schemas.run import Tally
from timv.schemas.table import FLAGS, Column
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.counting import count_values, take_census
from timv.tasks.warehouse.rule_sql import RuleSql, contradictions
from timv.tasks.warehouse.sql import Query, Sql, cell, flag, groups, rows_of, same
from timv.tasks.warehouse.staging.scratch import IS_STALE, LOST, Scratch

_COMPARED_TOGETHER = 400  # each takes three columns, and a PostgreSQL join holds 1,664

Count = tuple[str, int, int]  # what was counted, how many there are, and how many there should be


def audit_run(scratch: Scratch, tally: Tally, suspended: set[str]) -> None:
    with scratch.warehouse.session() as session:
        audit_inputs(session, scratch, tally, suspended)


def audit_inputs(session: Session, scratch: Scratch, tally: Tally, suspended: set[str]) -> None:
    """The fills need not obey the rules that are `suspended`."""
    snapshot = scratch.snapshot
    copies = [("rows are staged", session.count(scratch.copy), snapshot.staged.rows)]
    if snapshot.incremental:
        stale = session.count(scratch.changes, IS_STALE)
        copies.append(("rows are to be replaced", stale, snapshot.replaced_rows))
    # A crash empties PostgreSQL's unlogged tables.
    if any(expected and not found for _, found, expected in copies):
        raise SnapshotLost(LOST)
    _require(copies)
    _require(_rows(session, scratch, tally))
    _require(_gaps(session, scratch, tally))
    _require(_rules(session, scratch, tally, suspended))


def audit_output(session: Session, scratch: Scratch, tally: Tally) -> tuple[int, int]:
    """Each staged row is published with its observed values. Return both tables' sizes."""
    tables, snapshot, columns = scratch.tables, scratch.snapshot, scratch.snapshot.shape.columns
    sizes = session.count(tables.output), session.count(tables.rejects)
    _require([("rows are in the output and rejects", sum(sizes), snapshot.census.rows)])
    compare = _by_key if snapshot.shape.key else _by_content
    expected = [_filled(column, scratch) for column in columns]
    expected += [_Expected(column, scratch.added[column.name]) for column in snapshot.added_columns]
    accepted = scratch.accepted_rows(tally.rejected > 0)
    _require(compare(session, scratch.cells, tables.output.alias("o"), expected, accepted))
    if tally.rejected:
        expected = [_Expected(column, scratch.cells.raw(column)) for column in columns]
        rejected = scratch.rejected_rows()
        _require(compare(session, scratch.cells, tables.rejects.alias("o"), expected, rejected))
    return sizes


class _Expected(NamedTuple):
    """What a published cell must be. The staged value and the fill are compared apart, and never
    through the expression that joined them, which is where a database could change a value."""

    column: Column
    staged: Sql
    is_gap: Sql | None = None
    fill: Sql | None = None

    def either(self, test: Callable[[Sql | None], Sql]) -> Sql:
        """The test of the fill in a gap, and of the staged value elsewhere."""
        if self.is_gap is None:
            return test(self.staged)
        return case((self.is_gap, test(self.fill)), else_=test(self.staged))


def _filled(column: Column, scratch: Scratch) -> _Expected:
    raw, fill = scratch.cells.raw(column), scratch.fill_of(column)
    if (disguised := scratch.cells.is_disguised(column)) is not None:
        return _Expected(column, raw, or_(raw.is_(None), disguised), fill)
    return _Expected(column, raw, None if fill is None else raw.is_(None), fill)


def _by_key(
    session: Session, cells: Cells, published: FromClause, expected: list[_Expected], staged: Query
) -> Iterator[Count]:
    def is_wrong(wanted: _Expected) -> Sql:
        found = cell(published, wanted.column.name)

        def differs(right: Sql | None) -> Sql:
            if right is None:
                return found.is_not(None)
            return cells.dialect.differs(found, right, wanted.column)

        return wanted.either(differs)

    both = staged.outerjoin(published, same(published, cells.rows, cells.shape.key))
    for group in groups(expected, _COMPARED_TOGETHER):
        tests = {wanted.column.name: flag(is_wrong(wanted)) for wanted in group}
        for name, count in count_values(session, tests, both).items():
            yield f"published values of {name!r} differ from the staged ones", count, 0


def _by_content(
    session: Session, cells: Cells, published: FromClause, expected: list[_Expected], staged: Query
) -> Iterator[Count]:
    """With no key to join by, both sides must have each row's hash equally often."""
    fingerprint = cells.dialect.fingerprint

    def right(wanted: _Expected) -> Sql:
        return wanted.either(lambda v: fingerprint(null() if v is None else v, wanted.column))

    def side(rows: Query, parts: list[Sql], sign: int) -> Query:
        row_hash = cells.hashed(parts).label("row_hash")
        return rows.with_only_columns(row_hash, literal(sign).label("side"))

    found = [fingerprint(cell(published, e.column.name), e.column) for e in expected]
    sides = side(staged, list(map(right, expected)), 1), side(rows_of(published), found, -1)
    both = union_all(*sides).subquery("b")
    row_hash, surplus = cell(both, "row_hash"), func.sum(cell(both, "side"))
    unmatched = select(row_hash).group_by(row_hash).having(surplus < 0)
    yield "published rows differ from the staged ones", session.count(unmatched.subquery("u")), 0


def _require(found: Iterable[Count]) -> None:
    for what, count, expected in found:
        if count != expected:
            raise TimvError(
                f"audit failed: {count:,} {what}, where there should be {expected:,}."
                " Nothing was changed"
            )


def _rows(session: Session, scratch: Scratch, tally: Tally) -> Iterator[Count]:
    rows = scratch.snapshot.staged.rows
    yield "rows were read", tally.rows, rows
    yield "rows were rejected", session.count(scratch.rejected), tally.rejected
    if scratch.snapshot.score_columns:
        yield "rows were scored", session.count(scratch.scores), rows


def _gaps(session: Session, scratch: Scratch, tally: Tally) -> Iterator[Count]:
    """Every gap of an accepted row has either a fill that keeps the rules, or a reason."""
    snapshot, shape = scratch.snapshot, scratch.snapshot.shape
    gaps = Counter(take_census(session, scratch.cells)[0].gaps)
    if tally.rejected:
        rejected = scratch.rejected_rows().with_only_columns(*scratch.cells.all_raw).subquery()
        cells = Cells(scratch.dialect, shape, rejected, snapshot.irregular)
        gaps.subtract(take_census(session, cells)[0].gaps)
    filled: Counter[int] = Counter()
    explained: Counter[int] = Counter()
    note, key, generation = (cell(scratch.gaps, n) for n in ("note", "k0", "generation"))
    by_note = select(note, func.count(), func.count(key)).group_by(note)
    for number, count, keyed in session.rows(by_note.where(generation == snapshot.generation)):
        yield "gaps have a key", keyed, count
        place, outcome = unpack_note(number)
        (filled if outcome in FILLS else explained)[place] += count
    patch = _count_fills(session, scratch)
    if scratch.has_flags:
        yield (
            "filled rows have no flags",
            session.count(scratch.patch, cell(scratch.patch, FLAGS).is_(None)),
            0,
        )
    for place, name in enumerate(shape.by_name):
        fills = patch["fills", name]
        yield f"fills of {name!r} are on record", filled[place], fills
        yield f"NULLs of {name!r} have a reason", explained[place], gaps[name] - fills
        outside = patch["below", name] + patch["above", name]
        yield f"fills of {name!r} are outside its min and max", outside, 0


def _rules(
    session: Session, scratch: Scratch, tally: Tally, suspended: set[str]
) -> Iterator[Count]:
    """No row breaks a rule in which it has a fill."""
    snapshot, asked = scratch.snapshot, {}
    filled = {name for name in scratch.patched if tally.column(name).filled}
    rules = [r for r in snapshot.rules if r.name not in suspended and filled & {*r.columns}]
    if not rules:
        return
    cells, marks = scratch.filled_rows(name for rule in rules for name in rule.columns)
    published = RuleSql(cells, snapshot.rule_columns)
    others = RuleSql(scratch.whole, snapshot.rule_columns) if snapshot.incremental else None
    if tables := [rule for rule in rules if rule.is_table]:
        for place, count in session.rows(contradictions(tables, published, marks, others)):
            yield f"keys have a fill that breaks the rule {tables[place].name}", count, 0
    for rule in (rule for rule in rules if not rule.is_table):
        has_a_fill = or_(*(marks[name] for name in rule.columns if name in marks))
        asked[rule.name] = flag(has_a_fill & published.is_broken(rule))
    for name, count in count_values(session, asked, rows_of(cells.rows)).items():
        yield f"filled rows break the rule {name}", count, 0


def _count_fills(session: Session, scratch: Scratch) -> Counter[tuple[str, str]]:
    """By column: its fills, and those below and above its limits."""
    asked, rounded = {}, scratch.dialect.rounded
    for name, stored in scratch.patched.items():
        column, fill = scratch.snapshot.shape.by_name[name], cell(scratch.patch, stored)
        low, high = scratch.snapshot.limits[name]
        asked["fills", name] = fill
        if low is not None:
            asked["below", name] = flag(rounded(fill, column) < rounded(low, column))
        if high is not None:
            asked["above", name] = flag(rounded(fill, column) > rounded(high, column))
    return count_values(session, asked, rows_of(scratch.patch))
