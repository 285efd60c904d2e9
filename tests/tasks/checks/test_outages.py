"""Broken feeds stop a run, drift asks for a retrain, and ordinary change does neither."""

import numpy as np
import pytest
from prefect import get_client

from tests.sites import CUSTOMERS, customers
from timv.schemas.errors import Outage

NEWEST = "'income' is (NULL in .* of the newest|100% NULL in the new or changed rows)"


def test_an_unseen_category_is_kept_and_counted(sqlite):
    sqlite.load().run()
    sqlite.sql("UPDATE src SET plan = 'gold' WHERE id = 1")
    scored = sqlite.score()
    assert sqlite.one("SELECT plan FROM clean WHERE id = 1") == "gold"
    assert [(f.column, f.kind, f.is_drift) for f in scored.findings] == [
        ("plan", "new categories", False)
    ]
    sqlite.sql("UPDATE src SET plan = 'gold' WHERE id < 100")
    assert [sqlite.score().asks_for_retrain for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("damage", "sign"),
    [
        ("DELETE FROM src", "600 rows to 0"),
        ("UPDATE src SET age = NULL WHERE id % 3 > 0", "'age' went from .*% to .*% NULL"),
    ],
)
def test_an_outage_stops_scoring_and_training(site, damage, sign):
    site.load().run()
    before = site.published()
    site.sql(damage)
    for act in (site.score, site.train):
        with pytest.raises(Outage, match=f"{sign}.*--accept-change"):
            act()
    assert site.published() == before
    assert len(list(site.folder.glob("models/*/versions/*"))) == 1
    site.score(accept_change=True)
    site.score()
    assert site.published() != before


def test_ordinary_variation_is_no_outage_and_no_drift(sqlite):
    sqlite.load().run()
    for seed, rows, gaps in ((1, 450, 0.11), (2, 900, 0.06)):
        sqlite.sql("DELETE FROM src")
        assert not sqlite.load(customers(rows, seed, gaps), None).score().findings


def test_a_slow_slide_is_caught_against_the_training_profile(sqlite):
    sqlite.load().run()
    sqlite.sql("UPDATE src SET age = NULL WHERE id % 10 < 2")
    assert sqlite.score().findings[0].kind == "NULL rate"
    sqlite.sql("UPDATE src SET age = NULL WHERE id % 10 < 4")
    with pytest.raises(Outage, match="since training"):
        sqlite.score()
    sqlite.train(accept_change=True)
    assert sqlite.score().published


def more_customers(first, rows, **changes):
    frame = customers(rows, seed=first).assign(version=first, **changes)
    return frame.assign(id=frame["id"] + first)


@pytest.mark.parametrize("source", ["", 'updated_at = "version"', "key = []"])
def test_new_rows_that_lack_a_column_are_an_outage(site, source):
    site.load(customers(3000)).configure(source=f'table = "src"\n{source}')
    site.run()
    site.load(more_customers(3000, 100), None).score()
    before = site.published()
    site.load(more_customers(3100, 100, income=None), None)
    with pytest.raises(Outage, match=NEWEST):
        site.run()
    assert site.published() == before


def test_the_newest_rows_are_seen_at_the_first_run_and_after_an_update(sqlite):
    sqlite.load(customers(3000)).run()
    sqlite.sql("UPDATE src SET income = NULL WHERE id > 2900")
    for output in ("clean", "another"):
        sqlite.configure(output=output)
        with pytest.raises(Outage, match=NEWEST):
            sqlite.run()


def test_neither_a_stray_value_nor_a_block_hides_an_empty_end(sqlite):
    frame = customers(3000)
    frame.loc[frame["id"] % 40 == 0, ["income", "score"]] = None
    frame.loc[2700:2998, "income"] = None
    with pytest.raises(Outage, match=NEWEST):
        sqlite.load(frame).run()


def test_a_table_that_is_sorted_with_its_nulls_last_is_no_outage(sqlite):
    assert sqlite.load(customers(3000).sort_values("income").assign(id=range(3000))).run().published


def test_one_segment_of_the_new_rows_is_an_outage(sqlite):
    sqlite.load(customers(6000)).run()
    new = more_customers(6000, 600)
    sqlite.load(new.assign(income=new["income"].mask(new["plan"] == "basic")), None)
    with pytest.raises(Outage, match="new or changed rows where 'plan' is 'basic'"):
        sqlite.score()


def test_new_rows_are_found_by_a_key_with_no_order(sqlite):
    def scattered(frame):
        return frame.assign(id=frame["id"] * 7919 % 10_007)

    sqlite.load(scattered(customers(3000))).run()
    sqlite.load(scattered(more_customers(3000, 60, income=None)), None)
    with pytest.raises(Outage, match="100% NULL in the new or changed rows"):
        sqlite.score()


def test_an_accepted_loss_stays_accepted_until_the_values_return(sqlite):
    sqlite.load(customers(3000)).run()
    sqlite.load(more_customers(3000, 100, income=None), None).run(accept_change=True)
    sqlite.load(more_customers(3100, 100, income=None), None).run()
    sqlite.load(more_customers(3200, 100), None).run()
    sqlite.load(more_customers(3300, 100, income=None), None)
    with pytest.raises(Outage, match="'income'"):
        sqlite.run()


def test_what_is_rightly_null_in_new_rows_is_no_outage(sqlite):
    frame = customers(3000)
    frame["score"] = frame["score"].mask(frame["plan"] == "basic")
    sqlite.load(frame).configure(
        source='table = "src"\nupdated_at = "version"', model='target = "churned"'
    )
    sqlite.run()
    sqlite.load(more_customers(3000, 100, churned=None, plan="basic", score=None), None)
    scored = sqlite.score()
    assert scored.tally.rows - scored.refilled_rows == 100
    sqlite.sql("UPDATE src SET version = 9000 WHERE income IS NULL")
    assert sqlite.score().tally.rows > 200


def test_an_outage_in_one_segment_is_named_to_the_user_alone(site):
    regions = np.random.default_rng(5).choice(["north", *"abcdefghi"], 3000)
    site.load(customers(3000).assign(region=regions), f"{CUSTOMERS}, region VARCHAR(5)").run()
    site.sql("UPDATE src SET income = NULL WHERE region = 'north'")
    for act in (site.score, site.train):
        with pytest.raises(
            Outage, match=r"'income' went from .* to 100% NULL where 'region' is 'north'"
        ):
            act()
    with get_client(sync_client=True) as client:
        messages = " ".join(run.state.message or "" for run in client.read_flow_runs())
    assert "where 'region' has one value" in messages
    assert "north" not in messages
    site.score(accept_change=True)
    site.train()
    assert site.score().published


def test_one_group_in_a_segment_that_was_tiny_is_no_outage(sqlite):
    frame = customers(3000)
    frame.loc[:5, ["plan", "score"]] = "group", None
    sqlite.load(frame).run()
    new = more_customers(3000, 150)
    new.loc[:39, ["plan", "income"]] = "group", None
    assert sqlite.load(new, None).score().published


def test_no_retrain_moves_the_baseline(sqlite):
    sqlite.load(customers(2000, gaps=0.05)).run()
    for tenths in (1, 2):
        sqlite.sql(f"UPDATE src SET income = NULL WHERE id % 10 < {tenths}")
        assert sqlite.train().promoted
        sqlite.score()
    sqlite.sql("UPDATE src SET income = NULL WHERE id % 10 < 3")
    for act in (sqlite.train, sqlite.score):
        with pytest.raises(Outage, match="since training, column 'income' went from 5% to 3"):
            act()


def test_new_customers_alone_are_no_drift(sqlite):
    sqlite.load(customers(3000)).configure(source='table = "src"\nupdated_at = "version"')
    sqlite.run()
    sqlite.load(more_customers(3000, 600).query("age < 25"), None)
    scored = sqlite.score()
    assert (scored.incremental, scored.findings) == (True, [])
    sqlite.sql("UPDATE src SET score = score + 4, version = 9000 WHERE id < 2500")
    assert [(f.column, f.is_drift) for f in sqlite.score().findings] == [("score", True)]


def test_the_first_run_finds_no_drift(sqlite):
    frame = customers(3000)
    frame.loc[::100, "plan"] = [f"odd{n}" for n in range(30)]
    assert sqlite.load(frame).run().findings == []
