"""Counting rows and gaps, and checking the key, inside the database."""

from collections import Counter
from collections.abc import Mapping

from sqlalchemy import func, select

from timv.schemas.census import Census
from timv.schemas.errors import TimvError, Transient, listed
from timv.schemas.record import digest
from timv.schemas.snapshot import IrregularColumns
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.sql import EVERY_COLUMN, Query, Sql, flag, groups, rows_of

_COUNTS_IN_A_QUERY = 1000  # PostgreSQL selects at most 1,664


def count_values[Key](session: Session, asked: Mapping[Key, Sql], rows: Query) -> Counter[Key]:
    """In how many of the rows each expression is not NULL."""
    found: Counter[Key] = Counter()
    for keys in groups(list(asked), _COUNTS_IN_A_QUERY):
        (counts,) = session.rows(rows.with_only_columns(*(func.count(asked[k]) for k in keys)))
        found.update(dict(zip(keys, counts, strict=True)))
    return found


def take_census(session: Session, cells: Cells) -> tuple[Census, IrregularColumns]:
    names, asked = list(cells.shape.by_name), {("rows", ""): EVERY_COLUMN}
    for column in cells.shape.columns:
        asked["known", column.name] = cells.raw(column)
        tests = {"disguised": cells.is_disguised(column), "stray": cells.is_stray(column)}
        asked |= {(kind, column.name): flag(t) for kind, t in tests.items() if t is not None}
    found = count_values(session, asked, rows_of(cells.rows))
    rows = found["rows", ""]
    census = Census(
        rows=rows,
        gaps={name: rows - found["known", name] + found["disguised", name] for name in names},
        sentinels={name: digest(values, 8) for name, values in session.dataset.missing.items()},
    )
    return census, IrregularColumns(
        disguised={name for name in names if found["disguised", name]},
        stray={name for name in names if found["stray", name]},
    )


def check_mirror(session: Session, census: Census) -> None:
    """A crash empties PostgreSQL's unlogged tables."""
    if (mirror := session.dataset.mirror) and mirror.rows != census.rows:
        raise Transient("the database lost its copy of the source")


def check_key(session: Session, cells: Cells, census: Census) -> None:
    shape = cells.shape
    if not shape.key or shape.key_is_enforced:
        return
    way_out = "mend the source, or set source.key to other columns, or to [] for no key"
    if gappy := [name for name in shape.key if census.gaps[name]]:
        raise TimvError(f"the key column {listed(gappy)} holds NULLs: {way_out}")
    key = list(map(cells.raw, shape.key_columns))
    repeats = select(*key).group_by(*key).having(func.count() > 1)
    if repeated := session.count(repeats.subquery("k")):
        raise TimvError(
            f"the key {listed(shape.key)} has duplicates, of {repeated:,} values: {way_out}"
        )
