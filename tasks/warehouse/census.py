"""Counting rows and gaps, and checking the key, inside the database."""

from timv.schemas.config import digest
from timv.schemas.errors import TimvError, listed
from timv.schemas.job import Oddities
from timv.schemas.records import Census
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.expressions import Cells, flag, groups

_COUNTS_IN_A_QUERY = 1000


def counts(session: Session, expressions: list[str], rest: str) -> dict[str, int]:
    """How many values each expression has, FROM `rest`."""
    found: dict[str, int] = {}
    for group in groups(list(dict.fromkeys(expressions)), _COUNTS_IN_A_QUERY):
        (row,) = session.rows(f"SELECT {', '.join(f'COUNT({e})' for e in group)} FROM {rest}")
        found |= zip(group, row, strict=True)
    return found


def take_census(session: Session, cells: Cells, relation: str) -> tuple[Census, Oddities]:
    columns = cells.shape.columns
    disguised = {c.name: flag(test) for c in columns if (test := cells.is_disguised(c))}
    stray = {c.name: flag(test) for c in columns if (test := cells.is_stray(c))}
    asked = ["*", *map(cells.raw, columns), *disguised.values(), *stray.values()]
    found = counts(session, asked, f"{relation} s")
    gaps = {
        c.name: found["*"] - found[cells.raw(c)] + found.get(disguised.get(c.name, ""), 0)
        for c in columns
    }
    rules = session.warehouse.config.columns
    sentinels = {name: digest(rule.missing, 8) for name, rule in rules.items() if rule.missing}
    return Census(rows=found["*"], gaps=gaps, sentinels=sentinels), Oddities(
        disguised={name for name, test in disguised.items() if found[test]},
        stray={name for name, test in stray.items() if found[test]},
    )


def check_key(session: Session, cells: Cells, relation: str, census: Census) -> None:
    shape = cells.shape
    if not shape.key or shape.key_is_enforced:
        return
    way_out = "mend the source, or set source.key to other columns, or to [] for no key"
    if gappy := [name for name in shape.key if census.gaps[name]]:
        raise TimvError(f"the key column {listed(gappy)} holds NULLs: {way_out}")
    key = ", ".join(map(cells.raw, shape.key_columns))
    repeats = f"SELECT {key} FROM {relation} s GROUP BY {key} HAVING COUNT(*) > 1"
    if repeated := session.count(f"({repeats}) k"):
        raise TimvError(
            f"the key {listed(shape.key)} has duplicates, of {repeated:,} values: {way_out}"
        )
