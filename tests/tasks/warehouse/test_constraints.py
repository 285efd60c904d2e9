"""No published fill breaks what the source's own definition demands."""

import numpy as np
import pandas as pd
import pytest

BROKEN = "the fill would break a constraint of the source"


def stays(rows=900):
    """`ends` is barely above `starts`, so that many estimates fall on the wrong side."""
    random = np.random.default_rng(0)
    level = random.uniform(0, 1000, rows)
    starts = (level + random.normal(0, 40, rows)).round(2)
    frame = pd.DataFrame(
        {"id": range(rows), "level": level, "starts": starts, "ends": starts + 0.5}
    )
    n = frame["id"]
    return frame.assign(
        starts=frame["starts"].mask(n % 7 == 0), ends=frame["ends"].mask(n % 11 == 3)
    )


COLUMNS = "id INTEGER PRIMARY KEY, level DOUBLE PRECISION, starts NUMERIC(8, 2), ends NUMERIC(8, 2)"


@pytest.mark.parametrize("batch_rows", [100, 1000])
def test_a_check_withholds_only_the_fills_that_break_it(site, batch_rows):
    site.load(stays(), f"{COLUMNS}, CONSTRAINT \"in (order)\" CHECK (ends > starts OR 'a)' = '')")
    site.configure(f"[execution]\nbatch_rows = {batch_rows}", model="find_rules = false")
    site.run()
    assert not site.one("SELECT COUNT(*) FROM clean WHERE ends <= starts")
    assert site.reasons("starts").keys() == {None, BROKEN}
    refused = "clean_fills f JOIN src s ON s.id = f.id WHERE column_name = 'starts' AND ends > 0"
    guesses = site.sql(f"SELECT guess, ends FROM {refused} AND reason = '{BROKEN}'")
    assert len(guesses) > 10
    assert all(float(guess) >= float(ends) for guess, ends in guesses)


def test_a_check_keeps_its_columns_collation(sqlite):
    columns = f"{COLUMNS}, ward TEXT COLLATE NOCASE, CHECK (starts IS NULL OR ward = 'a')"
    sqlite.load(stays().assign(ward="A"), columns).run()
    assert sqlite.reasons("starts").keys() == {None}


def test_unique_columns_are_not_estimated_and_generated_ones_follow_their_inputs(site):
    n = pd.Series(range(600))
    frame = pd.DataFrame({"id": n, "size": n / 10 + 0.05})
    for place, name in enumerate(("badge", "seat", "tag", "net", "fee")):
        frame[name] = (n * 1.5).mask(n % 13 == place)
    stored = "STORED" if site.kind == "postgres" else "VIRTUAL"
    site.sql(
        "CREATE TABLE src (id INTEGER PRIMARY KEY, size FLOAT8, badge FLOAT8 UNIQUE, seat FLOAT8,"
        f" tag FLOAT8, net FLOAT8, fee FLOAT8, gross FLOAT8 GENERATED ALWAYS AS (net * 2) {stored},"
        f" due FLOAT8 GENERATED ALWAYS AS (COALESCE(fee, 0)) {stored},"
        " UNIQUE (seat, size), UNIQUE (id, net))",
        "CREATE UNIQUE INDEX by_tag ON src (tag)",
    )
    site.load(frame, None, f"src ({', '.join(frame)})")
    site.configure("[columns.badge]\nfill = true", model="min_confidence = 0\nfind_rules = false")
    site.run()
    assert {name: set(site.reasons(name)) for name in ("badge", "seat", "tag", "gross", "fee")} == {
        **{name: {"unique in the source"} for name in ("badge", "seat", "tag")},
        "gross": {None},
        "fee": {BROKEN},
    }
    assert site.reasons("net").keys() == {None}
    assert not site.one("SELECT COUNT(*) FROM clean WHERE gross <> net * 2")


def test_a_domain_binds_fills_even_through_a_query(postgres):
    postgres.sql(
        "CREATE DOMAIN whole AS NUMERIC(6, 1) CHECK (VALUE % 1 = 0)",
        "CREATE DOMAIN even AS whole NOT NULL CHECK (VALUE % 2 = 0)",
    )
    n = pd.Series(range(900))
    frame = pd.DataFrame({"id": n, "level": n + 0.5, "amount": (n // 2 * 2).mask(n % 5 == 0, -2)})
    postgres.load(frame, "id INTEGER PRIMARY KEY, level REAL, amount even")
    postgres.configure(
        "[columns.amount]\nmissing = [-2]", 'query = "SELECT * FROM src"\nkey = "id"'
    )
    postgres.run()
    assert postgres.reasons("amount").keys() == {None, BROKEN}
    assert not postgres.one("SELECT COUNT(*) FROM clean WHERE amount % 2 <> 0")
