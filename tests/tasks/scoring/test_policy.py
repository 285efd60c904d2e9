"""Which columns and rows are filled, and what is refused."""

import fsspec
import numpy as np
import pandas as pd
import pytest

from tests.sites import CUSTOMERS, customers
from timv.schemas.errors import TimvError


def test_what_is_not_filled_unless_asked(postgres):
    frame, n = customers(), pd.Series(range(600))
    extras = {
        "shop INTEGER REFERENCES shops": (n % 3).astype("Int64"),
        "account_id BIGINT": (n % 40 + 2**53).astype("Int64"),
        "contact TEXT": "p" + n.astype(str) + "@example.org",
        "remark TEXT": "the customer rang us about order " + n.astype(str),
        "joined DATE": (
            (
                pd.Timestamp("2020-01-01")
                + pd.to_timedelta(customers(gaps=0)["age"].astype(int), "D")
            ).astype(str)
        ),
        "seen TEXT": "2021-03-0" + (n % 9 + 1).astype(str),
        "extra JSONB": "[" + (n % 2).astype(str) + "]",
        "rare INTEGER": (n % 5).astype("Int64").where(np.random.default_rng(0).random(600) < 0.35),
        "never INTEGER": n.where(n < 0),
    }
    frame = frame.join(pd.DataFrame(extras).mask(n % 10 == 7))
    postgres.sql(
        "CREATE TABLE shops (n INTEGER PRIMARY KEY)", "INSERT INTO shops VALUES (0), (1), (2)"
    )
    postgres.load(frame, ", ".join([CUSTOMERS, *extras])).configure(model="find_rules = false")
    postgres.run()
    assert {name.split()[0]: set(postgres.reasons(name.split()[0])) for name in extras} == {
        "shop": {"foreign key"},
        "account_id": {"identifier"},
        "contact": {"identifier"},
        "remark": {"free text"},
        "joined": {"date or time"},
        "seen": {"date or time"},
        "extra": {"of type jsonb"},
        "rare": {"more than half NULL"},
        "never": {"not learnable: all NULL in training"},
    }

    asked = ("shop", "account_id", "joined", "seen", "extra", "rare")
    sections = "".join(f"[columns.{name}]\nfill = true\n" for name in asked)
    postgres.configure(sections, model="min_confidence = 0\nfind_rules = false")
    assert "columns.joined.fill" in postgres.score().warnings[0]
    assert postgres.reasons("rare").keys() == {None}
    assert postgres.run().training.promoted
    assert postgres.frame("clean")[list(asked)].notna().all().all()
    assert (
        postgres.one(
            "SELECT COUNT(*) FROM clean WHERE account_id NOT IN (SELECT account_id FROM src WHERE"
            " account_id > 0)"
        )
        == 0
    )
    assert (
        postgres.one(
            "SELECT AVG(ABS(joined - DATE '2020-01-01' - age)) FROM clean WHERE id % 10 = 8"
        )
        < 2
    )


def test_not_applicable_gaps_stay_and_random_ones_are_filled(sqlite):
    frame, random = customers(1000), np.random.default_rng(0)
    frame["married"] = random.random(1000) < 0.7
    known = frame["married"] & (random.random(1000) < 0.9)
    frame["spouse_income"] = customers(1000, gaps=0)["income"].where(known)
    sqlite.load(frame, f"{CUSTOMERS}, married BOOLEAN, spouse_income REAL").run()
    single, unknown = (~frame["married"]).sum(), (frame["married"] & ~known).sum()
    assert sqlite.reasons("spouse_income") == {
        "not applicable: never observed where married is 0": single,
        None: unknown,
    }
    assert sqlite.one("SELECT COUNT(spouse_income) FROM clean WHERE NOT married") == 0

    sqlite.configure(
        '[columns.spouse_income]\nnot_applicable = false\n[columns.age]\nfill_where = "married --'
        ' only"\n[columns.score]\nnot_applicable = "id <= 500"'
    )
    assert not sqlite.score().warnings
    assert sqlite.one("SELECT COUNT(spouse_income) FROM clean") == 1000
    assert (
        sqlite.reasons("age")["outside fill_where"]
        == (frame["age"].isna() & ~frame["married"]).sum()
    )
    assert sqlite.reasons("score")["not applicable"] == frame["score"][:500].isna().sum()


def test_a_barred_column_and_the_target_drive_nothing(sqlite):
    sqlite.load().configure(model='target = "churned"')
    sqlite.run()
    sqlite.configure("[columns.age]\npredictor = false\nfill = false", model='target = "churned"')
    results = []
    for act in (sqlite.score, sqlite.score, sqlite.run, sqlite.score):
        sqlite.sql(
            "UPDATE src SET age = 97 - age, churned = CASE churned WHEN 'no' THEN 'yes' WHEN 'yes'"
            " THEN 'no' END"
        )
        act()
        results.append(
            sqlite.sql("SELECT income, score, plan, knn_distance FROM clean ORDER BY id")
        )
    assert results[0] == results[1]
    assert results[2] == results[3]


def test_knn_sees_gaps_and_not_fills(sqlite):
    sqlite.load().sql("INSERT INTO src (id) VALUES (0)")
    sqlite.configure(model='target = "income"\nfill_blocks = true\nmin_confidence = 0')
    sqlite.run()
    assert sqlite.sql(
        "SELECT knn_prediction, knn_distance, age IS NULL FROM clean WHERE id = 0"
    ) == [(None, None, 0)]
    clean = sqlite.frame("clean")[1:]
    assert clean["knn_prediction"].corr(clean["income"]) > 0.9
    assert clean["knn_prediction"].notna().all()


def test_a_fill_that_breaks_todays_rules_stays_null(sqlite):
    sqlite.load().run()
    sqlite.sql("UPDATE src SET age = 60 WHERE age > 60")
    sqlite.configure("[columns.age]\nmax = 60")
    sqlite.score()
    assert sqlite.reasons("age")["the fill would break the contract"] > 5
    assert sqlite.one("SELECT MAX(age) FROM clean") == 60


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ("id INTEGER PRIMARY KEY", "(1), (2)"),
        ("x REAL", "(1.5), (NULL), (2.5)"),
        ("x REAL, y TEXT", "(1, NULL)"),
        ("x INTEGER, y VARCHAR(3)", "(7, 'a'), (7, 'a'), (NULL, NULL)"),
    ],
)
def test_tiny_tables(sqlite, columns, rows):
    sqlite.sql(f"CREATE TABLE src ({columns})")
    with pytest.raises(TimvError, match="no rows to learn from"):
        sqlite.run()
    sqlite.sql(f"INSERT INTO src VALUES {rows}")
    assert sqlite.run().source_rows == sqlite.one("SELECT COUNT(*) FROM clean") == rows.count("(")


def test_timv_never_learns_from_its_own_output(sqlite):
    sqlite.load().configure("[knn]\nenabled = false")
    sqlite.run()
    sqlite.sql("CREATE VIEW again AS SELECT * FROM clean")
    for source, output in (
        ('table = "clean"', "twice"),
        ('table = "again"', "clean"),
        ('query = "SELECT * FROM clean"', "clean"),
    ):
        sqlite.configure(source=source, output=output)
        with pytest.raises(TimvError, match=r"timv filled|its own fills"):
            sqlite.train()


def test_a_model_of_another_source_is_refused(sqlite):
    sqlite.load().load(table="other").run()
    sqlite.configure(source='table = "other"')
    with pytest.raises(TimvError, match="trained on another source"):
        sqlite.run()


def test_a_column_that_a_user_added_to_the_output_is_not_wiped(sqlite):
    sqlite.load().run()
    sqlite.sql("ALTER TABLE clean ADD COLUMN mine TEXT DEFAULT 'kept'")
    with pytest.raises(TimvError, match="'mine', which timv did not create"):
        sqlite.score()


def test_a_dry_run_from_nothing_leaves_nothing(site):
    assert site.load().run(dry_run=True).tally.filled > 100
    assert site.tables() == {"src"}
    assert not (site.folder / "models").exists()
    assert not fsspec.filesystem("memory").find("/")
    with pytest.raises(TimvError, match="no current model"):
        site.score()


def test_too_many_columns_are_refused(sqlite):
    sqlite.sql(f"CREATE TABLE src ({', '.join(f'c{n} REAL' for n in range(1001))})")
    with pytest.raises(TimvError, match="1001 columns, past the limit of 1000"):
        sqlite.run()
