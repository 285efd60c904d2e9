"""Each kernel against its twin."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mutual_info_score

import timv_core
from tests.core import naive
from tests.core.frames import hidden, people
from timv_core import Imputer, KNNClassifier
from timv_core.boosting.splits import UNIT, choose_splits, lay_out
from timv_core.boosting.trees import SET_BYTES, SPLIT_SIZE, Trees
from timv_core.encoding import Encoding
from timv_core.information import information_gains
from timv_core.linear import SCORE, fit_gaussians

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 9), st.integers(1, 8), st.sampled_from([1, 8, 24]))
def test_trees_sum_their_leaves(seed, count, depth, width):
    random = np.random.default_rng(seed)
    splits = random.integers(0, 256, (count, depth, SPLIT_SIZE), np.uint8)
    splits[..., 0] %= 5
    splits[..., SET_BYTES] = random.choice([0, 0, 1, 32], (count, depth))
    trees = Trees(splits, random.normal(size=(count, 2**depth, width)).astype(np.float32))
    codes = random.integers(0, 256, (5, 128), np.uint8)
    expected = [naive.sum_of_leaves(trees, row) for row in codes.T[:70]]
    np.testing.assert_allclose(trees.predict(codes, 70), expected, atol=1e-5)


@given(seeds)
def test_the_best_split_is_found_and_recorded(seed):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 12, (3, 256), np.uint8)
    gradients = random.integers(-500, 500, 192) + 300 * (codes[seed % 3, :192] % 11 > seed % 9)
    features = lay_out(codes, np.full(3, 12), np.zeros(3, bool))
    splits, gains = np.empty((1, 1, SPLIT_SIZE), np.uint8), np.zeros(3, np.float32)
    histograms, active = np.empty((1, 36), np.int64), np.arange(3, dtype=np.uint32)
    packed = (gradients << 32) + UNIT
    choose_splits(features, packed, 0, active, 0, np.float32(UNIT), histograms, splits, 0, gains)
    best = naive.best_gain(codes[:, :192], gradients, 1)
    assert gains.sum() * UNIT == pytest.approx(best, rel=1e-3)
    sides = Trees(splits, np.float32([[[1], [2]]])).predict(codes, 192).T.astype(int)
    assert naive.best_gain(sides, gradients, 1) == pytest.approx(best, rel=1e-3)


def test_binning_and_information():
    frame = hidden(people())
    encoding = Encoding.fit(frame)
    table = encoding.table(encoding.values(frame))
    expected = np.searchsorted(encoding.columns[0].edges, frame["age"]) + 1
    np.testing.assert_array_equal(table.codes[0], expected * frame["age"].notna())
    gains = information_gains(table.codes, np.ones(6, int), np.arange(2000), table.codes[3])
    chance = (5 - 1) * (4 - 1) / 2 / 2000
    assert gains[4] == pytest.approx(mutual_info_score(table.codes[4], table.codes[3]) - chance)


def test_hints_are_conditional_means():
    frame = hidden(people(300))
    encoding = Encoding.fit(frame)
    (gaussian,), table = fit_gaussians(
        encoding, encoding.table(encoding.values(frame)), np.arange(6)
    )
    gaussian.write_hints(table, np.arange(40), every_cell=True)
    model = gaussian.means[SCORE], np.linalg.inv(gaussian.precisions[SCORE])
    for number, row in enumerate(gaussian.scales(table, np.arange(40))[SCORE]):
        expected = [naive.conditional_mean(row, place, *model) for place in range(len(row))]
        np.testing.assert_allclose(
            table.hints[SCORE, gaussian.columns, number], expected, atol=1e-4
        )


@pytest.mark.parametrize("name", ["age", "stage", "region"])
def test_tmi_follows_the_published_steps(name):
    frame = hidden(people(3000), 0.1)
    filled = Imputer("tmi").fit_transform(frame)[name][frame[name].isna()]
    assert filled.tolist() == pytest.approx(naive.tmi(frame, name))


@given(
    seeds,
    st.sampled_from([1, 3, 18, 45]),
    st.sampled_from([9, 700]),
    st.floats(0, 0.8),
    st.integers(1, 40),
)
def test_the_weighted_search_is_exact(seed, width, rows, share, count):
    model, points, found = searched(seed, width, rows, share, count, "weighted")
    for point, distances, places in zip(points, *found, strict=True):
        truth = naive.distances(model.reference.metric, point, model.reference.points)
        nearest = np.argsort(truth, kind="stable")[:count]
        np.testing.assert_array_equal(distances, truth[nearest])
        np.testing.assert_array_equal(places, np.where(np.isinf(distances), -1, nearest))


@given(
    seeds,
    st.sampled_from([1, 3, 7]),
    st.sampled_from([9, 300]),
    st.floats(0, 0.8),
    st.integers(1, 20),
)
def test_the_ratio_search_is_exact_to_single_precision(seed, width, rows, share, count):
    model, points, found = searched(seed, width, rows, share, count, "ratio")
    for point, distances, places in zip(points[:8], *found, strict=False):
        truth = naive.distances(model.reference.metric, point, model.reference.points)
        np.testing.assert_allclose(distances, np.sort(truth)[:count], rtol=1e-5)
        np.testing.assert_allclose(distances, np.append(truth, np.inf)[places], rtol=1e-5)


def searched(seed, width, rows, share, count, metric):
    random, size = np.random.default_rng(seed), rows + 25
    kinds = [
        lambda: random.lognormal(0, 2, size),
        lambda: random.integers(0, 3, size).astype(float),
        lambda: random.choice(list("abcde"), size),
    ]
    frame = pd.DataFrame({f"c{place}": kinds[(place + seed) % 3]() for place in range(width)})
    labels = (pd.factorize(frame["c0"], sort=True)[0] % 2)[:rows] if seed % 2 else None
    frame = hidden(frame, share, seed)
    model = KNNClassifier(count, metric).fit(frame[:rows], labels).model_
    table = model.encoding.table(model.encoding.values(frame[rows:]))
    points = model.reference.metric.place(table, np.arange(25))
    return model, points, model.neighbours(frame[rows:], count)


def test_kernels_are_cached_where_the_install_cannot_be_written_to(tmp_path):
    copy = shutil.copytree(
        Path(timv_core.__file__).parent,
        tmp_path / "timv_core",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (copy / "neighbours/__pycache__").touch()  # a file in the way stops even root
    script = (
        "from timv_core.neighbours import ratio; ratio.nan_distance([1], [2]);"
        "print(len(ratio._distances.stats.cache_hits), ratio._distances.stats.cache_path)"
    )
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    env["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    runs = [
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env, text=True)
        for _ in range(2)
    ]
    assert [run.split()[0] for run in runs] == ["0", "1"]
    assert str(tmp_path / "cache") in runs[1]
