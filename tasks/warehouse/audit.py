"""The database's own proof that a run's inputs are whole, and that its output is made of them.

Publishing runs both parts inside its transaction, so nothing can come between them and the commit.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from timv.schemas.errors import SnapshotLost, TimvError
from timv.schemas.notes import Outcome, unpack_note
from timv.schemas.records import Tally
from timv.schemas.table import Column
from timv.tasks.warehouse.census import counts, take_census
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.expressions import flag, groups
from timv.tasks.warehouse.scratch import LOST, Scratch

_COMPARED_TOGETHER = 400  # each takes three columns, and a PostgreSQL join holds 1,664

Count = tuple[str, int, int]  # what was counted, how many there are, and how many there should be


def audit_run(scratch: Scratch, tally: Tally) -> None:
    with scratch.warehouse.session() as session:
        audit_inputs(session, scratch, tally)


def audit_inputs(session: Session, scratch: Scratch, tally: Tally) -> None:
    stage = scratch.stage
    copies = [("rows are staged", session.count(scratch.rows), stage.staged.rows)]
    if stage.incremental:
        stale = session.count(f"{scratch.changes} WHERE timv_stale = 1")
        copies.append(("rows are to be replaced", stale, stage.replaced_rows))
    # A crash empties PostgreSQL's unlogged tables.
    if any(expected and not found for _, found, expected in copies):
        raise SnapshotLost(LOST)
    _require(copies)
    _require(_rows(session, scratch, tally))
    _require(_gaps(session, scratch, tally))


def audit_output(session: Session, scratch: Scratch, tally: Tally) -> tuple[int, int]:
    """Each staged row is published with its observed values. Return both tables' sizes."""
    tables, stage = scratch.tables, scratch.stage
    sizes = session.count(tables.output), session.count(tables.rejects)
    _require([("rows are in the output and rejects", sum(sizes), stage.census.rows)])
    compare = _by_key if stage.shape.key else _by_content
    rest = scratch.accepted_rows(tally.rejected > 0)
    cells = [_Cell(c, scratch.cells.raw(c), *_fill_of(c, scratch)) for c in stage.shape.columns]
    cells += [_Cell(column, f"k.{column.name}") for column in scratch.score_columns]
    _require(compare(session, scratch, tables.output, cells, *rest))
    if tally.rejected:
        rest = f"{scratch.rows} s JOIN {scratch.refusals} r ON r.timv_row = s.timv_row", "1 = 1"
        cells = [_Cell(column, scratch.cells.raw(column)) for column in stage.shape.columns]
        _require(compare(session, scratch, tables.rejects, cells, *rest))
    return sizes


class _Cell(NamedTuple):
    """What a published cell must be. Its parts are compared apart, and never through the
    expression that joined them, which is where a database could change a value."""

    column: Column
    staged: str
    is_gap: str | None = None
    fill: str | None = None

    def either(self, test: Callable[[str | None], str]) -> str:
        if not self.is_gap:
            return test(self.staged)
        return f"CASE WHEN {self.is_gap} THEN {test(self.fill)} ELSE {test(self.staged)} END"


def _fill_of(column: Column, scratch: Scratch) -> tuple[str | None, str | None]:
    alias, disguised = scratch.patched.get(column.name), scratch.cells.is_disguised(column)
    is_null = f"{scratch.cells.raw(column)} IS NULL"
    if disguised:
        return f"{is_null} OR {disguised}", alias and f"p.{alias}"
    return (is_null, f"p.{alias}") if alias else (None, None)


def _by_key(
    session: Session, scratch: Scratch, table: str, cells: list[_Cell], staged: str, where: str
) -> Iterator[Count]:
    dialect = session.dialect

    def is_wrong(cell: _Cell) -> str:
        published = f"o.{dialect.quote(cell.column.name)}"
        return cell.either(
            lambda right: (
                dialect.differs(published, right, cell.column)
                if right
                else f"{published} IS NOT NULL"
            )
        )

    key = map(dialect.quote, scratch.stage.shape.key)
    rest = f"{staged} LEFT JOIN {table} o ON {' AND '.join(f'o.{n} = s.{n}' for n in key)}"
    for group in groups(cells, _COMPARED_TOGETHER):
        tests = {cell.column.name: flag(is_wrong(cell)) for cell in group}
        found = counts(session, list(tests.values()), f"{rest} WHERE {where}")
        for name, test in tests.items():
            yield f"published values of {name!r} differ from the staged ones", found[test], 0


def _by_content(
    session: Session, scratch: Scratch, table: str, cells: list[_Cell], staged: str, where: str
) -> Iterator[Count]:
    """With no key to join by, both sides must have each row's hash equally often."""
    dialect, hashed = session.dialect, scratch.cells.hashed

    def expected(cell: _Cell) -> str:
        return cell.either(lambda right: dialect.fingerprint(right or "NULL", cell.column))

    published = [dialect.fingerprint(f"o.{dialect.quote(c.column.name)}", c.column) for c in cells]
    both = (
        f"SELECT {hashed(list(map(expected, cells)))} AS row_hash, 1 AS side FROM {staged}"
        f" WHERE {where} UNION ALL SELECT {hashed(published)}, -1 FROM {table} o"
    )
    unmatched = f"(SELECT row_hash FROM ({both}) b GROUP BY row_hash HAVING SUM(side) < 0) u"
    yield "published rows differ from the staged ones", session.count(unmatched), 0


def _require(found: Iterable[Count]) -> None:
    for what, count, expected in found:
        if count != expected:
            raise TimvError(
                f"audit failed: {count:,} {what}, where there should be {expected:,}."
                " Nothing was changed"
            )


def _rows(session: Session, scratch: Scratch, tally: Tally) -> Iterator[Count]:
    rows = scratch.stage.staged.rows
    yield "rows were read", tally.rows, rows
    yield "rows were rejected", session.count(scratch.refusals), tally.rejected
    if scratch.score_types:
        yield "rows were scored", session.count(scratch.scores), rows


def _gaps(session: Session, scratch: Scratch, tally: Tally) -> Iterator[Count]:
    """Every gap of an accepted row has either a fill that keeps the rules, or a reason."""
    stage = scratch.stage
    gaps = Counter(take_census(session, scratch.cells, scratch.rows)[0].gaps)
    if tally.rejected:
        refused = (
            f"(SELECT s.* FROM {scratch.rows} s JOIN {scratch.refusals} r ON r.timv_row ="
            " s.timv_row)"
        )
        gaps.subtract(take_census(session, scratch.cells, refused)[0].gaps)
    filled: Counter[int] = Counter()
    explained: Counter[int] = Counter()
    for note, cells, keyed in session.rows(
        f"SELECT note, COUNT(*), COUNT(k0) FROM {scratch.gaps} WHERE generation ="
        f" {stage.generation} GROUP BY note"
    ):
        yield "gaps have a key", keyed, cells
        place, outcome = unpack_note(note)
        (filled if outcome == Outcome.FILLED else explained)[place] += cells
    breaches = {
        name: flag(test) for name in scratch.patched if (test := _breaks_range(scratch, name))
    }
    patch = counts(session, [*scratch.patched.values(), *breaches.values()], scratch.patch)
    for place, name in enumerate(stage.shape.by_name):
        fills = patch.get(scratch.patched.get(name, ""), 0)
        yield f"fills of {name!r} are on record", filled[place], fills
        yield f"NULLs of {name!r} have a reason", explained[place], gaps[name] - fills
        yield (
            f"fills of {name!r} are outside its min and max",
            patch.get(breaches.get(name, ""), 0),
            0,
        )


def _breaks_range(scratch: Scratch, name: str) -> str | None:
    rules, column, dialect = (
        scratch.stage.config.rules(name),
        scratch.stage.shape.by_name[name],
        scratch.warehouse.dialect,
    )
    limits = [
        (sign, limit) for sign, limit in (("<", rules.min), (">", rules.max)) if limit is not None
    ]
    kind = dialect.single_type if column.is_single else dialect.double_type
    cell = f"CAST({scratch.patched[name]} AS {kind})"
    return " OR ".join(f"{cell} {sign} CAST({limit!r} AS {kind})" for sign, limit in limits) or None
