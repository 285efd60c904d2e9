"""What the rules settle is exact, and all other fills obey them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.tables import orders
from tests.core.samples import hidden
from timv_core import Imputer

TRUTH = orders(4000)
GAPPY = hidden(TRUTH, 0.2)


@pytest.fixture(scope="module")
def imputer():
    return Imputer().fit(GAPPY)


def offenders(filled):
    """Written out by hand, as a twin of the kernels."""
    prices, cities = (
        TRUTH.groupby("product")["price"].first(),
        TRUTH.groupby("postcode")["city"].first(),
    )
    return {
        "product": ((filled.qty * filled.price + filled.tax - filled.total).abs() > 1e-6).sum(),
        "sum": ((filled.paid + filled.debt - filled.total).abs() > 1e-6).sum(),
        "price": (filled["product"].map(prices) != filled.price).sum(),
        "city": (filled.postcode.map(cities) != filled.city).sum(),
        "dates": (filled.delivered < filled.ordered).sum(),
        "negative": (filled.select_dtypes("number") < 0).sum().sum(),
    }


def test_what_is_determined_is_exact_and_names_its_rule(imputer):
    fills, filled = imputer.fills(GAPPY), imputer.transform(GAPPY)
    deduced = fills[fills["method"].isin(["rule", "lookup"])]
    for name, own in deduced.groupby("column"):
        assert own["fill"].tolist() == TRUTH[name][own["row"]].tolist()
        assert filled[name][own["row"]].equals(TRUTH[name][own["row"]])
    assert deduced["rule"].notna().all()
    assert deduced["confidence"].min() > 0.95
    # The product gives the price, a sum the total, and those two the quantity.
    chained = GAPPY[["price", "qty", "total"]].isna().all(axis=1)
    chained &= GAPPY[["product", "tax", "paid", "debt"]].notna().all(axis=1)
    assert 0 < chained.sum() == chained[deduced["row"][deduced["column"] == "qty"]].sum()


@pytest.mark.parametrize("options", [{}, {"draws": True}, {"snap": True}])
def test_no_filled_row_breaks_a_rule(options):
    filled = Imputer(**options).fit_transform(GAPPY)
    assert filled.drop(columns=["ordered", "delivered"]).notna().all(axis=None)
    assert not any(offenders(filled).values()), offenders(filled)
    assert (
        min(
            offenders(Imputer(rules=None, **options).fit_transform(GAPPY))[n]
            for n in ("product", "sum")
        )
        > 500
    )


def test_a_fill_does_not_depend_on_the_other_rows(imputer):
    whole = imputer.transform(GAPPY)
    pd.testing.assert_frame_equal(imputer.transform(GAPPY[::-7]), whole[::-7])
    for row in range(25):
        pd.testing.assert_frame_equal(imputer.transform(GAPPY[row : row + 1]), whole[row : row + 1])


def test_a_saved_model_keeps_its_rules(imputer, tmp_path):
    imputer.save(tmp_path)
    loaded = Imputer.load(tmp_path)
    assert loaded.rules_ == imputer.rules_
    pd.testing.assert_frame_equal(loaded.fills(GAPPY), imputer.fills(GAPPY))


def test_the_least_certain_estimate_moves_most():
    random = np.random.default_rng(0)
    hint = random.normal(500, 50, 4000)
    frame = pd.DataFrame({"hint": hint, "sure": hint + random.normal(0, 1, 4000)})
    frame = frame.assign(unsure=random.normal(500, 50, 4000)).round(2)
    frame = frame.assign(total=(frame["sure"] + frame["unsure"]).round(2))
    # No model has seen a total, so the rule alone shares out what the estimates lack.
    training = frame.assign(total=frame["total"].mask(frame.index >= 3))
    filled = (
        Imputer(rules=["total = sure + unsure"])
        .fit(training)
        .transform(frame.assign(sure=np.nan, unsure=np.nan))
    )
    assert np.allclose(filled["sure"] + filled["unsure"], frame["total"], rtol=0, atol=1e-9)
    assert ((filled - frame)[["sure", "unsure"]].std() < 3).all()


def test_a_date_is_estimated_from_its_distance_with_an_interval(imputer):
    fills = imputer.fills(GAPPY).query("column == 'delivered'").set_index("row")
    assert fills.index.equals(GAPPY.index[GAPPY["delivered"].isna() & GAPPY["ordered"].notna()])
    errors = (TRUTH["delivered"][fills.index] - pd.to_datetime(fills["fill"])).dt.days
    assert set(fills["method"]) == {"distance"}
    assert errors.abs().mean() < 2.1
    assert 0.85 < errors.between(fills["low"], fills["high"]).mean() < 0.98
    assert imputer.report_.loc["delivered", "method"] == "distance"


def test_whoever_paid_in_full_gets_no_debt():
    truth = TRUTH[["qty", "total", "paid"]].assign(is_settled=TRUTH["debt"] == 0)
    gappy = truth.assign(paid=GAPPY["paid"])
    filled = Imputer(snap=True).fit_transform(gappy)
    assert (filled["paid"] == filled["total"]).equals(truth["is_settled"])


@pytest.mark.parametrize(
    "kind",
    [
        lambda n: pd.array(n, "Int64"),
        lambda n: pd.array(n, "int64[pyarrow]"),
        lambda n: pd.array(n.tolist(), object),
        lambda n: pd.array([Decimal(int(own)).scaleb(-10) for own in n], object),
    ],
)
def test_long_numbers_are_exact(kind):
    a, b, c = np.random.default_rng(0).integers(2**59, 2**60, (3, 500))
    parts = {"a": a, "b": b, "c": c, "part": a + b, "whole": a + b + c}
    truth = pd.DataFrame({name: pd.Series(kind(cells)) for name, cells in parts.items()})
    gappy = truth.mask(np.arange(500)[:, None] % 20 == np.arange(5))
    gappy.loc[gappy.index % 20 == 10, ["part", "whole"]] = None
    filled = Imputer().fit_transform(gappy)
    assert filled.to_numpy().tolist() == truth.to_numpy().tolist()
    gappy.loc[gappy.index % 20 == 11, ["a", "b"]] = None
    filled = Imputer().fit_transform(gappy)
    assert (filled["a"] + filled["b"]).tolist() == truth["part"].tolist()


def test_two_equations_settle_two_gaps_together():
    a, b = np.random.default_rng(0).integers(1000, size=(2, 300))
    truth = pd.DataFrame({"a": a, "b": b, "both": a + b, "apart": a - b}).astype(float)
    imputer = Imputer(rules=["both = a + b", "apart = a - b"]).fit(truth)
    gappy = truth.assign(a=np.nan, b=np.nan)
    assert imputer.transform(gappy).equals(truth)
    assert set(imputer.fills(gappy)["method"]) == {"rule"}


def test_a_total_of_zero_settles_parts_that_are_never_negative(imputer):
    row = TRUTH[:1].assign(qty=0.0, tax=0.0, total=0.0, paid=np.nan, debt=np.nan)
    assert imputer.fills(row)[["fill", "method"]].to_numpy().tolist() == [[0, "rule"]] * 2


def test_observed_values_that_contradict_the_rules_give_no_deduction(imputer):
    row = TRUTH[:1].assign(paid=TRUTH["total"][0] + 5, debt=np.nan)
    fill = imputer.fills(row).iloc[0]
    assert fill["fill"] >= 0
    assert fill["method"] != "rule"
    pd.testing.assert_frame_equal(
        imputer.transform(row).drop(columns="debt"), row.drop(columns="debt")
    )


@pytest.mark.parametrize(
    "kind",
    [
        lambda days: days.dt.date,
        lambda days: days.astype("date32[pyarrow]"),
        lambda days: days.dt.tz_localize("Asia/Kathmandu"),
        lambda days: days.dt.as_unit("ns") + pd.Timedelta(123_456_789),
        lambda days: days + pd.Timedelta(123_456, "us"),
    ],
)
def test_dates_of_any_kind_are_deduced(kind):
    truth = TRUTH[["ordered", "delivered"]][:500]
    truth = truth.apply(kind).assign(days=(truth["delivered"] - truth["ordered"]).dt.days * 1.0)
    gappy = truth.mask(np.arange(500)[:, None] % 10 == np.arange(3))
    pd.testing.assert_frame_equal(Imputer().fit_transform(gappy), truth)


def test_a_polars_frame_is_filled_alike(imputer):
    frame = pl.from_pandas(GAPPY)
    assert Imputer().fit_transform(frame).equals(pl.from_pandas(imputer.transform(GAPPY)))


def test_a_lookup_keeps_values_of_any_type(tmp_path):
    key = pd.Series(np.arange(3000) % 500)
    truth = pd.DataFrame({
        "key": key + 2**60,
        "born": pd.Timestamp("1990") + pd.to_timedelta(key**2 % 9973, "D"),
        "wait": pd.to_timedelta(key**3 % 997, "s"),
        "account": (key**2 % 991 + 2**61).astype("Int64"),
        "noise": np.random.default_rng(0).random(3000),
    })  # fmt: skip
    gappy = hidden(truth, 0.1).assign(key=truth["key"], noise=truth["noise"])
    Imputer().fit(gappy).save(tmp_path)
    pd.testing.assert_frame_equal(Imputer.load(tmp_path).transform(gappy), truth)


def test_a_key_whose_rows_disagree_settles_nothing():
    frame = TRUTH[["postcode", "city", "tax"]].copy()
    split = frame.index[frame["postcode"] == "00007"]
    frame.loc[split[::2], "city"] = "Elsewhere"
    fills = Imputer().fit(frame).fills(frame.assign(city=None))
    assert fills["row"][fills["method"] != "lookup"].tolist() == split.tolist()


def test_a_series_obeys_its_rules():
    random, hours = np.random.default_rng(0), np.arange(3000)
    day, night = (100 + random.normal(size=(2, 3000)).cumsum(axis=1) ** 2).round(1)
    truth = pd.DataFrame({"day": day, "night": night, "both": (day + night).round(1)})
    gappy = hidden(truth, 0.2).assign(hour=hours)
    filled = Imputer(time="hour").fit_transform(gappy)
    assert np.allclose(filled["day"] + filled["night"], filled["both"], rtol=0, atol=1e-9)
    alone = gappy.isna().sum(axis=1) == 1
    assert filled[list(truth)][alone].equals(truth[alone])


def test_an_estimated_key_suits_all_that_it_settles():
    hour = np.random.default_rng(0).integers(300 * 12, size=20_000)
    truth = pd.DataFrame({"slot": hour.astype(str), "day": hour // 12, "hour": hour % 12})
    truth = truth.assign(row=truth["day"] % 7, column=truth["day"] // 7 % 5).drop(columns="day")
    rules = [f"slot -> {name}" for name in ("hour", "row", "column")]
    filled = Imputer("tmi", rules=rules).fit(truth).transform(truth[:300].assign(slot=None))
    assert len(filled.merge(truth.drop_duplicates())) == 300


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_no_date_comes_from_a_placeholder_or_lies_out_of_range(unit):
    truth = TRUTH[["ordered", "delivered"]].astype(f"datetime64[{unit}]")
    imputer = Imputer().fit(truth.assign(days=(truth["delivered"] - truth["ordered"]).dt.days))
    last = "9999-12-31" if unit == "us" else "2262-01-01"
    rows = {"ordered": [last, None, "2024-01-01"], "delivered": [None, last, None]}
    rows = pd.DataFrame(rows, dtype=f"datetime64[{unit}]").assign(days=[5, np.nan, 1e7])
    assert imputer.fills(rows)["column"].tolist() == ["days"]


def test_a_key_is_not_chosen_for_having_no_entry():
    truth = TRUTH[["postcode", "city", "tax"]]
    lacking = truth.assign(city=truth["city"].mask(truth["postcode"] == "00007"))
    rows = truth[:50].assign(postcode=None, city="Newtown")
    filled, plain = (Imputer(rules=own).fit(lacking).transform(rows) for own in ("auto", None))
    assert filled.equals(plain)


def test_a_deduced_value_keeps_to_its_type():
    a, b = np.random.default_rng(0).uniform(1e7, 4e7, (2, 200)).round(6)
    truth = pd.DataFrame({"a": a, "b": b, "c": (a + b).round(6)})
    assert Imputer().fit(truth).transform(truth[:1].assign(c=np.nan)).equals(truth[:1])
    a, b = np.random.default_rng(0).integers(2**61, size=(2, 200))
    truth = pd.DataFrame({"a": a, "b": b, "c": a + b}, dtype="Int64")
    too_large = pd.DataFrame({"a": [2**62 + 1], "b": [2**62 + 3], "c": [None]}, dtype="Int64")
    assert Imputer().fit(truth).fills(too_large)["method"].item() != "rule"
