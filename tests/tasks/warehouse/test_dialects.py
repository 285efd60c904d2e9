"""What a dialect must do. Each test runs on every database."""

import math
from contextlib import ExitStack
from datetime import UTC, datetime

import pandas as pd
import pytest
from sqlalchemy import case, literal, select, table

from timv.schemas.errors import TimvError, Transient
from timv.tasks import read_config
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.dialects.base import as_table
from timv.tasks.warehouse.source.catalogue import source_shape
from timv.tasks.warehouse.sql import cell, flag, insert_row, rows_of, verbatim
from timv.tasks.warehouse.waiting import wait_for

AWKWARD = "it's 100% :a \\ {0} %(b)s \"`é漢--"
SOURCE, MADE = table("src"), table("made")


@pytest.fixture
def warehouse(any_site):
    any_site.sql(
        "CREATE TABLE src (id INTEGER PRIMARY KEY, word VARCHAR(20), amount NUMERIC(6, 2),"
        " share DOUBLE PRECISION, day DATE, code VARCHAR(5) NOT NULL UNIQUE, CHECK (amount > 0))",
        "INSERT INTO src VALUES (1, 'a', 1.25, 0.1, '2024-02-29', 'x'),"
        " (2, NULL, NULL, NULL, NULL, 'y')",
    )
    return Warehouse(read_config(any_site.path).dataset)


@pytest.fixture
def session(warehouse):
    with warehouse.session(writes=True) as opened:
        yield opened


def texts(session, *rows):
    """A new table of text, with each row's place in `n`. Its columns, and a query for its rows."""
    frame = pd.DataFrame(list(rows), dtype="str").add_prefix("c")
    types = dict.fromkeys(frame, session.dialect.text_type)
    session.dialect.create_table(session, MADE, types | {"n": "INTEGER"})
    session.write(MADE, frame.assign(n=range(len(frame))))
    return [cell(MADE, name) for name in frame], rows_of(MADE).order_by(cell(MADE, "n"))


def each(session, rows, expression):
    return [value for (value,) in session.rows(rows.with_only_columns(expression))]


def test_any_name_and_any_text_stay_as_they_are(session):
    dialect, target = session.dialect, table(AWKWARD.replace("\\", ""))
    dialect.create_table(session, target, {AWKWARD: dialect.text_type, "order": "INTEGER"})
    session.run(insert_row(target, {AWKWARD: AWKWARD, "order": 1}))
    assert [column.name for column in session.describe(target)] == [AWKWARD, "order"]
    found = select(cell(target, AWKWARD)).where(cell(target, AWKWARD) == AWKWARD)
    assert session.value(found) == AWKWARD
    assert session.value(select(flag(verbatim("':a%' LIKE ':a%' -- a comment")))) == 1


def test_a_table_and_a_query_are_described_alike(session):
    dialect = session.dialect
    columns = session.describe(SOURCE)
    assert [c.kind for c in columns] == ["integer", "text", "decimal", "float", "date", "text"]
    assert (columns[2].scale, columns[1].nullable, columns[5].nullable) == (2, True, False)
    queried = dialect.describe_query(session, as_table("(SELECT * FROM src)"))
    assert [(c.name, c.kind) for c in queried] == [(c.name, c.kind) for c in columns]


def test_the_sources_key_and_constraints_are_found(session):
    shape = source_shape(session)
    assert (shape.key, shape.constraints.unique) == (["id"], ["code"])
    checked = [] if session.dialect.syntax == "snowflake" else [["amount"]]
    assert [check.columns for check in shape.constraints.checks] == checked


def test_rows_in_bulk_come_back_exactly(warehouse):
    dialect = warehouse.dialect
    frame = pd.DataFrame({
        "k": [2**62 + 1, -1, 0],
        "number": [0.1 + 0.2, math.nan, -1e300],
        "text": pd.Series([AWKWARD + "\n,", None, ""], dtype="str"),
    })  # fmt: skip
    types = {"k": "BIGINT", "number": dialect.double_type, "text": dialect.text_type}
    with warehouse.session(writes=True) as session:
        dialect.create_table(session, MADE, types, is_scratch=True)
        session.write(MADE, frame)
    query = select(*(cell(MADE, name).label(f"timv_{n}") for n, name in enumerate(frame)))
    with warehouse.session() as session:
        found = session.read(query, ["key", "number", "text"]).set_axis(frame.columns, axis=1)
    found = found.astype({"k": "int64"}).sort_values("k", ignore_index=True)
    pd.testing.assert_frame_equal(
        found, frame.sort_values("k", ignore_index=True), check_exact=True
    )


def test_numerals_are_told_from_other_text(session):
    numerals = {"12": 12, "-1.5": -1.5, " 3 ": 3, ".5": 0.5, "1e3": 1000}
    others = ["", "1x", "1,5", "1 2", "-"]
    (text,), rows = texts(session, *([word] for word in (*numerals, *others)))
    number = case((session.dialect.is_numeral(text), session.dialect.numeral(text)))
    assert each(session, rows, number) == [*numerals.values(), *[None] * len(others)]


def test_dates_and_iso_text_are_seconds_since_1970(session):
    dialect, leap_day = session.dialect, datetime(2024, 2, 29, tzinfo=UTC).timestamp()
    day = next(column for column in session.describe(SOURCE) if column.name == "day")
    in_order = rows_of(SOURCE).order_by(cell(SOURCE, "id"))
    assert each(session, in_order, dialect.seconds(cell(SOURCE, "day"), day)) == [leap_day, None]
    times = {
        "2024-02-29": leap_day,
        "2024-02-29 01:00": leap_day + 3600,
        "2024-02-29T00:00:07": leap_day + 7,
        "1969-12-31 23:59:59": -1,
        "2023-02-31": None,
        "2024-13-01": None,
        "soon": None,
    }
    (text,), rows = texts(session, *([time] for time in times))
    seconds = dialect.seconds(text, session.describe(MADE)[0])
    assert each(session, rows, seconds) == list(times.values())


def test_a_difference_in_case_or_in_being_null_is_a_difference(session):
    pairs = [("a", "a"), (None, None), ("a", "A"), ("a", None), (None, "")]
    (one, other), rows = texts(session, *pairs)
    differs = session.dialect.differs(one, other, session.describe(MADE)[0])
    assert each(session, rows, flag(differs)) == [None, None, 1, 1, 1]


def test_only_equal_rows_have_equal_hashes(session):
    pairs = [("a|", "b"), ("a", "|b"), ("?", "b"), (None, "b"), ("A|", "b"), ("a|", "b")]
    columns, rows = texts(session, *pairs)
    dialect, described = session.dialect, session.describe(MADE)[: len(columns)]
    hashes = each(
        session,
        rows,
        dialect.hashed(list(map(dialect.fingerprint, columns, described, strict=True))),
    )
    assert len(set(hashes)) == len(pairs) - 1
    assert hashes[0] == hashes[-1]
    assert {len(bytes.fromhex(found)) for found in hashes} == {16}


def test_what_a_user_types_is_compared_as_the_column_holds_it(session):
    cells = Cells(session.dialect, source_shape(session), SOURCE)
    for name, typed in {"word": "a", "amount": 1.25, "share": "0.1", "day": "2024-02-29"}.items():
        column = cells.shape.by_name[name]
        assert session.count(cells.rows, cells.equals(cells.raw(column), column, typed)) == 1, name


def test_a_time_is_stored_in_utc(session):
    dialect, moment = session.dialect, datetime(2027, 3, 28, 1, 30, tzinfo=UTC)
    dialect.create_table(session, MADE, {"at": dialect.time_type})
    session.run(insert_row(MADE, {"at": dialect.utc(moment)}))
    assert pd.to_datetime(session.value(select(cell(MADE, "at"))), utc=True) == moment


def test_tables_and_views_follow_their_definitions(session):
    dialect, view = session.dialect, table("seen")
    dialect.create_copy(session, MADE, select(cell(SOURCE, "id").label("timv_row")))
    dialect.index_row_numbers(session, MADE)
    dialect.index_for_joins(session, "joined", SOURCE, session.describe(SOURCE)[:2])
    dialect.analyse(session, MADE)
    assert session.count(MADE) == 2
    other = table("other")
    dialect.create_table(session, other, {"a": "INTEGER", "b": "INTEGER"})
    dialect.add_column(session, other, "c", "DATE")
    dialect.drop_column(session, other, "a")
    dialect.retype_column(session, other, "b", dialect.text_type)
    assert {c.name: c.kind for c in session.describe(other)} == {"b": "text", "c": "date"}
    dialect.create_view(session, view, select(literal(7).label("a")))
    assert session.value(rows_of(view)) == 7
    dialect.drop_view(session, view)
    dialect.drop_table(session, other)
    dialect.drop_table(session, other)
    assert not session.exists(view)
    assert not session.exists(other)


def test_a_trial_keeps_nothing(warehouse, any_site):
    with warehouse.session(writes=True, trial=True) as session:
        session.run(SOURCE.delete())
    assert any_site.one("SELECT COUNT(*) FROM src") == 2


def test_a_lock_admits_one_holder_and_dies_with_it(warehouse):
    def take(held, name):
        session = held.enter_context(warehouse.connect())
        return session.dialect.try_lock(session, name, held)

    with ExitStack() as first, ExitStack() as second:
        assert [take(first, "a1"), take(second, "a1"), take(second, "b2")] == [True, False, True]
        first.close()
        assert wait_for(lambda: take(second, "a1"), 10, "the lock is held", "")


def test_a_database_has_one_identity_and_a_mistake_is_not_retried(warehouse):
    assert warehouse.identity() == Warehouse(warehouse.dataset).identity() is not None
    with pytest.raises(TimvError) as raised, warehouse.session() as session:
        session.count(table("absent"))
    assert not isinstance(raised.value, Transient)
