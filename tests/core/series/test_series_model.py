"""`Imputer` with an entity and a time, as a user calls it."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

from timv_core import Imputer
from timv_core.series import excerpt
from timv_core.series.traits import Survey

KEY = {"entity": "station", "time": "at"}
NUMBERS = ["heat", "load", "meter"]


@cache
def stations(hours=600, count=5):
    """Shared weather, a daily cycle, a meter, a state that lasts, and constants."""
    random, parts = np.random.default_rng(0), []
    weather, hour = random.normal(size=hours).cumsum(), np.arange(hours)
    for number in range(count):
        heat = weather + 4 * np.sin(hour * np.pi / 12) + number + random.normal(0, 0.2, hours)
        part = {
            "station": f"s{number}",
            "at": pd.date_range("2024-01-01", periods=hours, freq="h"),
            "heat": heat,
            "load": 2 * heat + random.normal(size=hours).cumsum(),
            "meter": 1000 * number + random.exponential(1, hours).cumsum().round(1),
            "state": np.array(["on", "off", "idle"])[(random.random(hours) < 0.04).cumsum() % 3],
            "serial": pd.array([2**60 + number] * hours, "Int64"),
            "built": pd.Timestamp(2000 + number, 1, 1),
        }
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)


def with_gaps(frame, run=6):
    """Single cells, and outages of every column."""
    random, names = np.random.default_rng(1), frame.columns[2:]
    outages = (random.random(len(frame) // run + 1) < 0.06).repeat(run)[: len(frame)]
    hidden = (random.random((len(frame), len(names))) < 0.06) | outages[:, None]
    return frame.assign(**frame[names].mask(hidden))


@cache
def fitted(**options):
    return Imputer(**KEY, **options).fit(with_gaps(stations()))


def error(filled, name, truth=None):
    truth = stations() if truth is None else truth
    return (filled[name] - truth[name]).abs()[with_gaps(truth)[name].isna()].mean()


def test_fills_are_far_better_than_interpolation():
    gappy = with_gaps(stations())
    filled = fitted().transform(gappy)
    lines = gappy.groupby("station")[NUMBERS].transform(
        pd.Series.interpolate, limit_direction="both"
    )
    assert filled.notna().all(axis=None)
    assert filled.where(gappy.notna()).equals(gappy)
    assert error(filled, "heat") < 0.3 * error(lines, "heat")
    assert error(filled, "load") < 0.6 * error(lines, "load")
    assert (filled["state"] == stations()["state"])[gappy["state"].isna()].mean() > 0.85
    assert set(fitted().report_.loc[[*NUMBERS, "state"], "method"]) == {"series"}


def test_constants_are_carried_exactly_in_any_type():
    gappy = with_gaps(stations())
    names = ["serial", "built"]
    assert fitted().transform(gappy)[names].equals(stations()[names])
    fills = fitted().fills(gappy).query("column in @names")
    assert set(fills["method"]) == {"lookup"}
    assert len(fills) == gappy[names].isna().sum().sum()


def test_a_rare_event_is_no_constant():
    frame = pd.DataFrame({"who": np.arange(2000) // 4, "when": np.arange(2000) % 4})
    frame["alarm"] = np.where(np.arange(2000) % 199 == 0, "yes", "no")
    assert not Imputer(entity="who", time="when").fit(frame).series_.traits.constants


def orders_with(null_rule):
    """300 orders of 8 lines, each order with one date, and NULLs by that rule."""
    random, order, line = np.random.default_rng(0), np.arange(2400) // 8, np.arange(2400) % 8
    frame = pd.DataFrame({"order": order, "line": line, "luck": random.random(2400)})
    frame["status"] = np.where(random.random(2400) < 0.06, "cancelled", "sent")
    frame["turn"] = random.integers(1, 6, 300)[order]
    frame["day"] = pd.to_datetime(pd.Series(order), unit="D").mask(frame.eval(null_rule))
    return frame


@pytest.mark.parametrize(
    ("null_rule", "is_constant"),
    [
        ("luck < 0.1", True),
        ("luck < 0.6", True),
        ("luck < 0.1 or order < 15", True),
        ("luck < 0.1 or order > 100", False),
        ("luck < 0.02 or line < turn", False),
        ("luck < 0.02 or line > turn", False),
        ("luck < 0.02 or status == 'cancelled'", False),
    ],
)
def test_only_cells_that_were_lost_are_carried(null_rule, is_constant):
    frame = orders_with(null_rule).drop(columns=["luck", "turn"])
    assert ("day" in Survey.of(frame, ["order"], "line", True).traits.constants) == is_constant


def test_a_flag_that_is_set_or_null_is_no_constant():
    frame = orders_with("luck < 0.5").drop(columns="luck")
    frame["refunded"] = np.where(frame["day"].isna(), None, "Y")
    assert "refunded" not in Survey.of(frame, ["order"], "line", True).traits.constants


def test_a_price_that_training_never_saw_is_kept_between_its_neighbours():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"product": np.arange(4000) // 200, "day": np.arange(4000) % 200})
    frame["price"] = np.array([9.99, 14.99, 19.99])[(random.random(4000) < 0.03).cumsum() % 3]
    imputer = Imputer(entity="product", time="day", snap=True).fit(frame)
    later = frame[:50].assign(price=np.where(np.arange(50) == 25, np.nan, 12.99))
    assert imputer.transform(later)["price"][25] == 12.99


def test_a_meter_passes_the_range_that_it_or_its_tier_had_in_training():
    random, member = np.random.default_rng(0), np.arange(6000) // 120
    frame = pd.DataFrame({"member": member, "week": np.arange(6000) % 120})
    frame["points"] = pd.Series(random.integers(50, 150, 6000)).groupby(member).cumsum() * 1.0
    frame["tier"] = pd.cut(frame["points"], [0, 2000, 4000, np.inf], labels=list("abc"))
    frame["far_apart"] = frame["points"] + member % 2 * 1e7
    imputer = Imputer(entity="member", time="week", snap=True).fit(frame.query("week < 60"))
    names, is_hidden = ["points", "far_apart"], frame["week"] % 10 == 5
    filled = imputer.transform(frame.assign(**frame[names].mask(is_hidden, axis=0)))
    assert filled.groupby("member")[names].diff().min(axis=None) > 0


def test_an_entity_that_never_shows_its_constant_gets_one_guess():
    new = stations().query("station == 's1'").assign(station="new", serial=pd.NA)
    assert fitted().transform(new.astype({"serial": "Int64"}))["serial"].nunique() == 1


def test_a_new_entity_is_not_pulled_towards_the_level_of_the_others():
    truth = stations().copy()
    is_new = truth["station"] == "s2"
    truth.loc[is_new, "station"], truth.loc[is_new, "heat"] = "new", truth["heat"] + 200
    gappy = with_gaps(truth)
    errors = (fitted().transform(gappy)["heat"] - truth["heat"]).abs()
    assert errors[is_new & gappy["heat"].isna()].mean() < 0.6


@pytest.mark.parametrize("options", [{}, {"draws": True}, {"snap": True}])
def test_a_meter_never_runs_backwards(options):
    filled = fitted(**options).transform(with_gaps(stations(), run=40))
    assert filled.groupby("station")["meter"].diff().min() >= 0


def test_a_series_may_leave_its_training_range_and_bring_new_categories():
    later = stations().assign(station=lambda f: f["station"] + "b")
    later = later.assign(meter=later["meter"] + 1e5, state=later["state"].replace("on", "turbo"))
    gappy = with_gaps(later)
    filled = fitted().transform(gappy)
    assert error(filled, "meter", later) < 1.5
    assert (filled["state"] == later["state"])[gappy["state"].isna()].mean() > 0.8


@pytest.mark.parametrize("draws", [False, True])
def test_neither_the_order_of_rows_nor_the_threads_change_a_fill(monkeypatch, draws):
    gappy = with_gaps(stations())
    gappy.loc[::7, "at"] = gappy["at"].shift()  # repeated times, and a NULL
    gappy = gappy.drop_duplicates()  # nothing tells which twin comes first
    imputer = fitted(draws=draws)
    expected = imputer.transform(gappy)
    monkeypatch.setenv("TIMV_THREADS", "1")
    assert imputer.transform(gappy.sample(frac=1, random_state=0)).sort_index().equals(expected)


def test_with_no_look_ahead_a_later_row_changes_no_earlier_fill():
    gappy, imputer = with_gaps(stations()), fitted(look_ahead=False)
    filled, is_early = imputer.transform(gappy), gappy["at"] < "2024-01-15"
    changed = gappy.copy()
    changed.loc[~is_early, NUMBERS] += 50
    changed.loc[~is_early, ["state", "serial"]] = "off", 7
    for other in (changed, gappy[is_early]):
        assert imputer.transform(other)[is_early[other.index]].equals(filled[is_early])
    last = gappy.groupby("station")[NUMBERS].ffill()
    assert error(filled, "heat") < 0.7 * error(last, "heat")


def test_intervals_and_draws_fit_the_errors():
    gappy = with_gaps(stations())
    fills = fitted().fills(gappy).query("column == 'load'")
    truth = stations()["load"].to_numpy()[fills["row"]]
    assert 0.82 < np.mean((fills["low"] <= truth) & (truth <= fills["high"])) < 0.97
    best, drawn = (error(fitted(draws=d).transform(gappy), "load") for d in (False, True))
    assert 1.15 * best < drawn < 1.8 * best


def test_rows_with_no_entity_no_time_or_no_neighbour_are_filled():
    gappy = with_gaps(stations())
    gappy.loc[::11, "station"], gappy.loc[::13, "at"] = None, None
    for rows in (gappy, gappy[gappy["heat"].isna()][:1], gappy[:0]):
        filled = fitted().transform(rows)
        assert filled[[*NUMBERS, "state"]].notna().all(axis=None)
        assert filled[["station", "at"]].equals(rows[["station", "at"]])


def test_one_series_needs_no_entity_and_finds_its_season():
    random = np.random.default_rng(0)
    values = np.tile(random.normal(0, 5, 17), 80) + random.normal(0, 0.3, 17 * 80)
    frame = pd.DataFrame({"step": range(len(values)), "value": values})
    gappy = frame.assign(value=frame["value"].mask(random.random(len(frame)) < 0.1))
    filled = Imputer(time="step").fit_transform(gappy)
    assert (filled - frame)["value"][gappy["value"].isna()].abs().mean() < 0.5


def test_groups_need_no_time():
    random, groups = np.random.default_rng(0), np.arange(3000) // 6
    frame = pd.DataFrame({"group": groups, "value": random.normal(0, 9, 500)[groups]})
    frame["value"] += random.normal(size=len(frame))
    gappy = frame.assign(value=frame["value"].mask(random.random(len(frame)) < 0.1))
    filled = Imputer(entity="group").fit_transform(gappy)
    assert (filled - frame)["value"][gappy["value"].isna()].abs().mean() < 1.1


def test_a_time_that_means_nothing_costs_no_accuracy():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 4000))
    frame = pd.DataFrame({"n": range(4000), "a": a, "b": b, "c": a * b})
    gappy = frame.assign(c=frame["c"].mask(random.random(4000) < 0.1))
    flat, timed = (
        (Imputer(time=time, rules=None).fit_transform(gappy) - frame)["c"].abs().sum()
        for time in (None, "n")
    )
    assert timed < 1.1 * flat


def test_a_large_table_trains_on_rows_that_keep_their_neighbours(monkeypatch):
    monkeypatch.setattr(excerpt, "_EXAMPLES", 600)
    truth = stations(hours=5000)
    filled = Imputer(**KEY).fit_transform(with_gaps(truth))
    assert error(filled, "heat", truth) < 0.4


@pytest.mark.parametrize("rows", [1, 2, 5, 30])
@pytest.mark.parametrize("look_ahead", [True, False])
def test_tiny_tables(rows, look_ahead):
    frame = pd.DataFrame({"day": range(rows), "n": np.arange(rows) * 2.0, "word": "a"})
    frame.loc[1::4, ["n", "word"]] = None
    filled = Imputer(time="day", look_ahead=look_ahead).fit_transform(frame)
    assert filled.notna().all(axis=None)
    if look_ahead and rows == 30:
        assert filled["n"][:-1].tolist() == pytest.approx(range(0, 58, 2), abs=0.2)


def test_a_wild_or_infinite_value_spoils_no_fill():
    gappy = with_gaps(stations())
    gappy.loc[[100, 900], "heat"] = 1e300, np.inf
    assert error(fitted().transform(gappy), "load") < 1.1 * error(
        fitted().transform(with_gaps(stations())), "load"
    )


def test_the_same_times_in_other_forms_give_the_same_fills():
    gappy = with_gaps(stations())
    expected = fitted().transform(gappy)[NUMBERS]
    zoned = gappy["at"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kathmandu")
    for times in (
        zoned,
        zoned.astype(str),
        gappy["at"].dt.to_period("h"),
        gappy["at"].astype(object),
    ):
        assert fitted().transform(gappy.assign(at=times))[NUMBERS].equals(expected)
    filled = fitted().transform(pl.from_pandas(gappy))
    assert filled[NUMBERS].to_pandas().equals(expected)
    assert filled["serial"].null_count() == filled["built"].null_count() == 0


def test_a_saved_model_gives_the_same_fills(tmp_path):
    gappy = with_gaps(stations())
    fitted().save(tmp_path / "model")
    assert Imputer.load(tmp_path / "model").fills(gappy).equals(fitted().fills(gappy))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entity": "statoin"}, "no column 'statoin'"),
        ({"time": "state"}, "time column 'state' must hold numbers, dates"),
        ({"entity": "station", "look_ahead": False}, "needs a time column"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Imputer(**options).fit(stations())
