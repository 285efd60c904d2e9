"""Comparing models, finding segments, and measuring drift."""

import numpy as np
import pandas as pd

from tests.core.frames import hidden, people
from timv_core.applicability import find_segments
from timv_core.columns import NumberColumn
from timv_core.drift import Histogram
from timv_core.encoding import Encoding
from timv_core.evaluation import compare_fills
from timv_core.filling import FillModel


def test_a_contest_allows_for_noise():
    one, other, poor = (
        FillModel.fit(hidden(people(rows, seed))) for rows, seed in ((2000, 1), (2000, 2), (12, 3))
    )
    fresh = people(1500, 4)
    assert not compare_fills(fresh, one, other).challenger_is_worse
    assert not compare_fills(fresh, other, one).challenger_is_worse
    assert compare_fills(fresh, poor, one).challenger_is_worse
    assert compare_fills(fresh, one, None).challenger < 0.8


def test_a_model_that_learned_nothing_is_no_worse_than_the_mean():
    noise = people(400)[["noise"]]
    model = FillModel.fit(noise)
    assert not compare_fills(noise + 0.5, model, None).challenger_is_worse


def test_a_column_that_is_rare_everywhere_has_no_segment():
    random = np.random.default_rng(3)
    lead = random.exponential(100, 20_000).round()
    seen = random.random(20_000) < 0.15 * np.exp(-lead / 60)
    frame = pd.DataFrame({"lead": lead, "company": np.where(seen, "x", None)})
    encoding = Encoding.fit(frame)
    assert find_segments(encoding, encoding.table(encoding.values(frame)), np.arange(2)) == {}


def test_segments_are_found_where_they_are_and_nowhere_else():
    truth = people(5000).round({"age": 0})
    frame = hidden(truth, 0.3)
    frame["height"] = frame["height"].where(truth["age"].between(25, 69) & (truth["region"] != "w"))
    encoding = Encoding.fit(frame)
    found = find_segments(encoding, encoding.table(encoding.values(frame)), np.arange(6))
    assert {name: {s.describe(encoding) for s in parts} for name, parts in found.items()} == {
        "height": {"age < 25", "age > 69", "region is w"}
    }


def test_a_segment_may_need_two_columns():
    frame = people(5000).round({"age": 0}).assign(wave=["first", "second"] * 2500)
    frame["height"] = hidden(frame, 0.05)["height"].mask(
        (frame["wave"] == "second") & (frame["age"] > 25)
    )
    encoding = Encoding.fit(frame)
    found = find_segments(encoding, encoding.table(encoding.values(frame)), np.arange(7))
    assert [s.describe(encoding) for s in found["height"]] == ["wave is second and age > 25"]


def test_drift_is_an_effect_size():
    ages = people()["age"]
    column = NumberColumn.fit("age", ages, snap=False)
    histogram = Histogram.fit(column, ages.to_numpy())

    def shift(rows, by):
        return histogram.shift(
            histogram.count(column, np.random.default_rng(1).uniform(18, 80, rows) + by)
        )

    assert shift(30, 0) == 0
    assert shift(1_000_000, 0.5) < 0.02
    assert shift(1000, 15) > 0.25
