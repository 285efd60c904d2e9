"""Frames as users have them: from other libraries, with other names, and in other dtypes."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.core.samples import hidden, people
from timv_core import IMV, Imputer, KNNClassifier

GAPPY = hidden(people(600))


def arrow_table():
    n = np.arange(300)

    def column(place, values, kind=None):
        return pa.array([None if i % 13 == place else v for i, v in enumerate(values)], kind)

    words = np.array(["low", "mid", "high"])[n % 3].tolist()
    return pa.table({
        "big": column(0, (2**53 + 1 + 2 * (n % 3)).tolist()),
        "small": column(1, (n % 3).tolist(), pa.int8()),
        "single": column(2, (n % 3 / 2).tolist(), pa.float32()),
        "word": column(3, words),
        "level": column(4, words).dictionary_encode(),
        "flag": column(5, (n % 3 > 0).tolist()),
        "price": column(6, [Decimal(int(i % 3)) / 4 for i in n], pa.decimal128(6, 2)),
        "day": column(7, [date(2020, 1, 1 + i % 3) for i in n]),
        "tags": column(8, [[i] for i in range(300)]),
    })  # fmt: skip


def polars_frame():
    levels = pl.col("level").cast(pl.String).cast(pl.Enum(["low", "mid", "high"]))
    return pl.from_arrow(arrow_table()).with_columns(levels.alias("enum"))


@pytest.mark.parametrize("make", [arrow_table, polars_frame])
def test_the_same_kind_of_frame_comes_back_filled(make):
    data = make()
    filled = Imputer().fit_transform(data)
    assert type(filled) is type(data)
    assert filled.schema == data.schema
    before, after = (pa.table(frame).to_pydict() for frame in (data, filled))
    assert [name for name, cells in after.items() if None in cells] == ["tags"]
    for name, cells in before.items():
        assert all(old in (None, new) for old, new in zip(cells, after[name], strict=True)), name
    assert after["day"] == [date(2020, 1, 1 + i % 3) for i in range(300)]
    assert after["level"] == ["low", "mid", "high"] * 100


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_every_library_gives_the_same_answers(convert):
    data, imputer = convert(GAPPY), Imputer(add_indicator=True)
    filled = imputer.fit_transform(data)
    assert imputer.feature_names_in_.tolist() == GAPPY.columns.tolist()
    pd.testing.assert_frame_equal(
        filled.to_pandas(), Imputer(add_indicator=True).fit_transform(GAPPY)
    )
    fills = imputer.fills(data)
    assert (type(fills), len(fills)) == (type(data), GAPPY.isna().sum().sum())
    published = IMV(data).ImputMissingValues()
    pd.testing.assert_frame_equal(published.to_pandas(), IMV(GAPPY).ImputMissingValues())
    labels = people(600)["stage"]
    votes = [KNNClassifier().fit(X, labels).predict(X).tolist() for X in (data, GAPPY)]
    assert votes[0] == votes[1]


def test_arrow_columns_inside_pandas_are_filled():
    frame = arrow_table().to_pandas(types_mapper=pd.ArrowDtype)
    filled = Imputer().fit_transform(frame)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.columns[filled.isna().any()].tolist() == ["tags"]


def test_a_lazy_frame_is_refused():
    with pytest.raises(ValueError, match="collect it first"):
        Imputer().fit(polars_frame().lazy())


def test_masked_cells_are_gaps():
    gappy = GAPPY[["age", "height"]].to_numpy()
    filled = Imputer().fit_transform(np.ma.masked_equal(np.nan_to_num(gappy, nan=-1), -1))
    assert not filled.mask.any()
    assert np.array_equal(filled, Imputer().fit_transform(gappy))


@pytest.mark.parametrize("names", [[2019, 2020], pd.MultiIndex.from_product([["a"], [1, 2]])])
def test_names_that_are_not_text_are_not_matched_by_position(names):
    frame = GAPPY[["age", "income"]].set_axis(names, axis=1)
    imputer = Imputer().fit(frame)
    assert imputer.transform(frame).columns.equals(frame.columns)
    with pytest.raises(ValueError, match="in the same order"):
        imputer.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize("dtype", [object, "str"])
def test_words_among_numbers_are_refused_by_name(dtype):
    frame = GAPPY.astype({"income": dtype})
    frame.loc[:4, "income"] = "?"
    with pytest.raises(ValueError, match=r"'income' mixes numbers with text such as '\?'"):
        Imputer().fit(frame)
    grades = pd.DataFrame({"grade": pd.Series(["1", "2", "2", "unknown", None], dtype=dtype)})
    assert Imputer().fit_transform(grades)["grade"][4] == "2"


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ({"grade": [1, 2], "rate": np.nan, "vip": None}, {"rate": [0.1, 0.2]}),
        ({"grade": ["1", "3"], "rate": pd.array([None] * 2, "Int64")}, {"rate": [0.1, 0.3]}),
        ({"grade": [1, np.nan], "rate": [0.1, 0.3]}, {"grade": [1, 3]}),
        ({"grade": ["1", "3"], "vip": [0, np.nan]}, {"vip": [0, 1]}),
        ({"grade": None, "vip": [1, 1]}, {"rate": [0.3, 0.3]}),
        ({"grade": ["1", "3"], "count": pd.array([100, None], "Int8")}, {"count": [100, 300]}),
    ],
)
def test_a_batch_in_other_dtypes_gets_the_right_fills(batch, expected):
    code = np.arange(900) % 3 + 1
    train = pd.DataFrame(
        {"grade": code.astype(str), "rate": code / 10, "vip": code == 3, "count": code * 100}
    )
    filled = Imputer().fit(hidden(train)).transform(pd.DataFrame(batch).reindex(columns=[*train]))
    for name, values in expected.items():
        assert filled[name].tolist() == pytest.approx(values, rel=0.1)


def test_an_ordered_category_keeps_its_order():
    score = np.linspace(-2, 2, 300)
    risk = pd.cut(score, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"])
    imputer = Imputer().fit(pd.DataFrame({"score": score, "risk": risk}))
    lacking = pd.Categorical([None, "high"], ["mid", "high"], ordered=True)
    filled = imputer.transform(pd.DataFrame({"score": [-2, 2], "risk": lacking}))["risk"]
    assert (filled.tolist(), filled.dtype) == (["low", "high"], risk.dtype)


def test_a_sparse_column_stays_sparse():
    sparse = GAPPY.astype({"age": pd.SparseDtype(float, 0.0)})
    filled = Imputer().fit_transform(sparse)
    assert filled.dtypes.equals(sparse.dtypes)
    assert filled["age"].tolist() == Imputer().fit_transform(GAPPY)["age"].tolist()


@pytest.mark.parametrize("seed", [np.int64, np.random.RandomState, np.random.default_rng])
def test_any_kind_of_seed_is_repeatable_and_saved(seed, tmp_path):
    imputer = Imputer(draws=True, random_state=seed(3)).fit(GAPPY)
    drawn = imputer.transform(GAPPY)
    imputer.save(tmp_path)
    assert drawn.equals(Imputer.load(tmp_path).transform(GAPPY))
    assert drawn.equals(Imputer(draws=True, random_state=seed(3)).fit_transform(GAPPY))
    assert not drawn.equals(Imputer(draws=True, random_state=seed(4)).fit_transform(GAPPY))
