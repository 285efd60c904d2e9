"""The rules that a table has are found, in spite of gaps, rounding and mistakes, and no others."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.tables import made_up, orders
from tests.core.samples import hidden
from timv_core.data.encoding import Encoding
from timv_core.rules.discovery.finder import RuleFinder

ROWS = 2000


def found(frame):
    finder = RuleFinder(frame, Encoding.fit(frame))
    finder.find(list(frame))
    return {rule.name for rule in finder.rules}


def shuffled(frame, seed=0):
    random = np.random.default_rng(seed)
    return frame.apply(lambda column: column.iloc[random.permutation(len(column))].array)


def spoiled(frame, share):
    """In that share of the rows, one cell is another row's."""
    random = np.random.default_rng(3)
    chosen = random.integers(frame.shape[1] / share, size=len(frame))
    return frame.mask(chosen[:, None] == np.arange(frame.shape[1]), shuffled(frame))


def amounts(seed):
    random = np.random.default_rng(seed)
    a, b, c = random.lognormal([4, 3, 2], 0.8, (ROWS, 3)).round(2).T
    return random, a, b, c, random.integers(1, 10, ROWS)


def equations(seed):
    random, a, b, c, n = amounts(seed)
    rate, rare = random.choice([0, 0.05, 0.1, 0.25], ROWS), a * (random.random(ROWS) < 0.02)
    weight, height = random.normal([75, 170], [12, 9], (ROWS, 2)).T
    shares = dict(zip("pqrst", 100 * random.dirichlet([2] * 5, ROWS).T, strict=True))
    start = pd.Timestamp("2024") + pd.to_timedelta(random.integers(10**7, size=ROWS), "s")
    return {
        "y = a + b + c": {"y": (a + b + c).round(2), "a": a, "b": b, "c": c},
        "y = b + c + rare": {"y": (b + c + rare).round(2), "b": b, "c": c, "rare": rare},
        "y = 0.19 * a": {"y": (a * 0.19).round(2), "a": a},
        "y = 1.8 * a + 32": {"y": (1.8 * a + 32).round(1), "a": a},
        "y = a * n": {"y": a * n, "a": a, "n": n},
        "y = a / n": {"y": (a / n).round(2), "a": a, "n": n},
        "y = a * n + c": {"y": (a * n + c).round(2), "a": a, "n": n, "c": c},
        "y = a * n + b - c": {"y": (a * n + b - c).round(2), "a": a, "b": b, "c": c, "n": n},
        "y = a * n - a * n * rate": {
            "y": (a * n * (1 - rate)).round(2),
            "a": a,
            "n": n,
            "rate": rate,
        },
        "bmi = 10000 * weight / height^2": {
            "bmi": (weight / (height / 100) ** 2).round(1),
            "weight": weight.round(1),
            "height": height.round(1),
        },
        "p + q + r + s + t = 100": {name: share.round(1) for name, share in shares.items()},
        "end = start + n": {
            "start": start.normalize(),
            "end": start.normalize() + n * pd.Timedelta("1D"),
            "n": n,
        },
        "end = start + n / 1440": {"start": start, "end": start + n * pd.Timedelta("1min"), "n": n},
    }


def as_set(name):
    """Terms that are added may come in any order."""
    return [set(side.split(" + ")) for side in name.split(" = ")]


@pytest.mark.parametrize("name", equations(0))
@pytest.mark.parametrize(("seed", "dirt"), [(0, 1e-9), (1, 0.01), (2, 0.005)])
def test_an_equation_is_found(name, seed, dirt):
    frame = pd.DataFrame(equations(seed)[name]).join(made_up(ROWS, 5))
    rules = [rule for rule in found(hidden(spoiled(frame, dirt), 0.15)) if " = " in rule]
    assert list(map(as_set, rules)) == [as_set(name)]


@pytest.mark.parametrize("dirt", [1e-9, 0.02])
def test_the_rules_of_orders(dirt):
    assert found(hidden(spoiled(orders(3000), dirt), 0.1)) >= {
        "total = price * qty + tax",
        "total = paid + debt",
        "delivered >= ordered",
        "product -> price",
        "postcode -> city",
    }


@pytest.mark.parametrize("rows", [30, 200, 5000])
@pytest.mark.parametrize("seed", range(3))
def test_shuffled_columns_have_none(rows, seed):
    random = np.random.default_rng(seed)
    rare = pd.DataFrame(random.random((rows, 12)) < np.geomspace(0.002, 0.5, 12)).astype(int)
    frame = orders(rows, seed).join(made_up(rows, 20)).join(rare.add_prefix("flag"))
    assert found(hidden(shuffled(frame, seed), 0.1)) == set()


def test_columns_that_are_merely_close_have_no_equation():
    _, a, b, c, _ = amounts(0)
    noise = np.random.default_rng(9).normal(0, 0.5, ROWS)
    assert not any(
        " = " in rule
        for rule in found(pd.DataFrame({"a": a, "b": b, "c": c, "y": (a + b + noise).round(2)}))
    )


def test_two_columns_settle_a_third():
    random = np.random.default_rng(0)
    store, item = random.integers([8, 30], size=(ROWS, 2)).T
    prices = random.integers(100, 140, (8, 30)) / 10
    frame = made_up(ROWS, 4).assign(store=store, item=item.astype(str), price=prices[store, item])
    assert found(hidden(frame, 0.1)) == {"store, item -> price"}


def test_copies_of_rows_are_no_evidence():
    frame = made_up(1000, 6).round(3)
    assert found(pd.concat([frame, frame], ignore_index=True)) == set()


def test_a_single_value_settles_a_column_in_spite_of_slips():
    random, area, *_ = amounts(0)
    veneer = random.choice(["None", "Brick", "Stone"], ROWS)
    area = np.where(veneer == "None", random.random(ROWS) < 0.004, area.round() + 2)
    assert found(pd.DataFrame({"veneer": veneer, "area": area})) == {
        "veneer -> area",
        "area -> veneer",
    }


def test_a_small_error_in_long_numbers_is_seen():
    random = np.random.default_rng(0)
    a, b = random.integers(2**60, 2**61, (2, ROWS))
    assert found(pd.DataFrame({"a": a, "b": b, "y": a + b})) == {"y = a + b"}
    assert (
        found(pd.DataFrame({"a": a, "b": b, "y": a + b + random.integers(9, size=ROWS)})) == set()
    )


def test_a_rule_is_found_among_a_thousand_columns():
    _, a, b, c, n = amounts(0)
    frame = made_up(ROWS, 995).assign(a=a, b=b, c=c, n=n, y=(a * n + b).round(2))
    assert found(hidden(frame, 0.05)) == {"y = a * n + b"}


def test_a_column_that_few_rows_know_does_not_hide_a_rule():
    frame = pd.DataFrame(equations(0)["bmi = 10000 * weight / height^2"])
    length = frame["height"] + np.random.default_rng(0).normal(0, 0.3, ROWS)
    frame = hidden(frame, 0.1).assign(length=length.round(1).where(frame.index % 12 == 0))
    assert "bmi = 10000 * weight / height^2" in found(frame)


def test_a_column_that_is_null_until_an_event_is_no_lookup():
    random, patient = np.random.default_rng(0), np.arange(1200) // 6
    seen = pd.Timestamp("2020") + pd.to_timedelta(
        np.sort(random.integers(999, size=(200, 6))).ravel(), "D"
    )
    frame = pd.DataFrame(
        {"patient": patient, "seen": seen, "ward": random.integers(50, size=200)[patient]}
    )
    assert "patient -> ward" in found(frame.assign(ward=hidden(frame, 0.6)["ward"]))
    assert "patient -> ward" not in found(
        frame.assign(ward=frame["ward"].where(frame.index % 6 > 2))
    )
