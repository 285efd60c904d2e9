"""Before anything is published, the database's own counts must bear out what the batches report."""

from collections import Counter
from collections.abc import Iterator

from timv.schemas.errors import TimvError
from timv.schemas.notes import Outcome, unpack_note
from timv.schemas.records import Tally
from timv.tasks.warehouse.census import counts, take_census
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.expressions import flag
from timv.tasks.warehouse.scratch import Scratch


def audit_run(scratch: Scratch, tally: Tally) -> None:
    with scratch.warehouse.session() as session:
        for audit in (_rows, _gaps):
            for what, found, expected in audit(session, scratch, tally):
                if found != expected:
                    raise TimvError(
                        f"audit failed: {found:,} {what}, where there should be {expected:,}"
                    )


def _rows(session: Session, scratch: Scratch, tally: Tally) -> Iterator[tuple[str, int, int]]:
    rows = scratch.stage.staged.rows
    yield "rows were read", tally.rows, rows
    yield "rows were rejected", session.count(scratch.refusals), tally.rejected
    if scratch.score_types:
        yield "rows were scored", session.count(scratch.scores), rows


def _gaps(session: Session, scratch: Scratch, tally: Tally) -> Iterator[tuple[str, int, int]]:
    """Every gap of an accepted row has either a fill that keeps the rules, or a reason."""
    stage = scratch.stage
    gaps = Counter(stage.staged.gaps)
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
