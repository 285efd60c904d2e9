"""Numbers for which a mean is the wrong answer: frequent values, rare segments and sentinels."""

import numpy as np
import pandas as pd
import pytest

from tests.core.samples import hidden, people
from timv_core import Imputer, KNNRegressor
from timv_core.imputation.fill_model import FillModel


def test_a_value_that_is_more_likely_than_not_is_the_fill():
    truth, random = people(4000), np.random.default_rng(7)
    owes = random.random(4000) < np.where(truth["age"] < 40, 0.9, 0.15)
    truth["debt"] = np.where(owes, random.gamma(4, 500, 4000).round(), 0)
    gappy = truth.assign(debt=hidden(truth)["debt"])
    fills = Imputer(snap=True).fit(gappy).fills(gappy).set_index("row")
    old, young = fills[truth["age"][fills.index] > 45], fills[truth["age"][fills.index] < 35]
    assert (old["fill"] == 0).all()
    assert old["confidence"].mean() == pytest.approx(0.85, abs=0.05)
    assert (young["fill"] > 1000).all()
    assert young["confidence"].isna().all()


@pytest.mark.parametrize("gate", ["plan", "seats"])
def test_a_rare_segment_of_large_values_is_learned(gate):
    big, random = np.arange(12_000) % 400 == 0, np.random.default_rng(7)
    invoice = np.where(big, random.normal(50_000, 5000, 12_000), random.lognormal(3, 0.6, 12_000))
    frame = pd.DataFrame({
        "plan": np.where(big, "enterprise", "retail"),
        "seats": np.where(big, 500, 5) + random.normal(0, 1, 12_000),
        "invoice": invoice,
    })[[gate, "invoice"]]  # fmt: skip
    gappy = frame.assign(invoice=hidden(frame, 0.1)["invoice"].mask(frame.index % 2000 == 0))
    filled = Imputer().fit_transform(gappy)["invoice"][gappy["invoice"].isna()]
    assert filled[filled.index % 400 > 0].between(15, 40).all()
    assert (filled[filled.index % 400 == 0] > 40_000).all()
    assert KNNRegressor().fit(frame[[gate]], invoice).predict(frame[[gate]][:1])[0] > 40_000


def test_no_fill_falls_between_two_clusters():
    truth, random = people(3000), np.random.default_rng(7)
    is_large = random.random(3000) < np.where(truth["age"] < 50, 0.2, 0.8)
    gappy = hidden(truth.assign(fee=np.where(is_large, 1000, 10) + random.normal(0, 2, 3000)))
    assert (
        not Imputer(snap=True, method="boosted").fit_transform(gappy)["fee"].between(30, 980).any()
    )


def test_sentinels_are_kept_and_teach_nothing():
    gappy = hidden(people())
    marked = gappy.assign(age=gappy["age"].mask(gappy.index % 5 == 0, -200))
    model = FillModel.fit(marked, sentinels={"age": [-200]})
    fills = model.fill(model.encoding.values(marked))
    assert len(fills["age"].rows) == marked["age"].isna().sum()
    assert fills["age"].values.min() >= 18
    blanked = model.fill(model.encoding.values(marked.replace(-200, np.nan)))
    assert np.array_equal(fills["height"].values, blanked["height"].values)


def test_a_lookup_is_as_sure_as_its_evidence():
    confidences = []
    for rows in (100, 5000):
        city = pd.Series(np.arange(rows) % 4).map(dict(enumerate("abcd")))
        frame = pd.DataFrame(
            {"city": city, "land": city.map(dict(zip("abcd", "xxyy", strict=True)))}
        )
        gappy = frame.assign(land=frame["land"].mask(frame.index == 0))
        confidences.append(Imputer().fit(frame).fills(gappy)["confidence"].item())
    assert confidences == pytest.approx([101 / 102, 5001 / 5002])
