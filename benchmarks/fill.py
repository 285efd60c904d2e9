"""How accurate the fills are, how honest their confidence is, and how fast they come."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks import peers, tables
from benchmarks.timing import seconds
from timv_core import Imputer


def case(data, name, share=0.2, dependent=False):
    """The training rows, the rows to fill, and their true values."""
    frame = tables.read(data, name)
    truth = tables.fillable(tables.sampled(frame, min(20_000, len(frame))))
    return *tables.split(tables.hide(truth, share, dependent)), tables.split(truth)[1]


def fill_error(imputer, train, test, truth):
    """The mean over columns of the error on hidden cells, as a share of mean/mode's."""
    fills = [method.fit(train).transform(test) for method in (imputer, peers.MeanMode())]
    ratios = []
    for name, known in truth.items():
        hidden = test[name].isna() & known.notna()
        if tables.is_number(known):
            ours, plain = (np.sqrt(np.mean((f[name] - known)[hidden] ** 2)) for f in fills)
        else:
            ours, plain = (np.mean((f[name] != known)[hidden]) for f in fills)
        if plain:
            ratios.append(ours / plain)
    return np.mean(ratios)


def compare(data, names, methods, **hiding):
    rows = {
        name: {label: fill_error(make(), *case(data, name, **hiding)) for label, make in methods}
        for name in names
    }
    errors = pd.DataFrame(rows).T
    errors.loc["mean"] = errors.mean()
    return errors


def accuracy(data):
    rivals = [peers.KNNImputer, peers.MissForest, peers.CatBoost, peers.LightGBM]
    methods = [(rival.__name__, rival) for rival in rivals]
    methods += [(name, partial(Imputer, name, rules=None)) for name in ("tmi", "knn", "boosted")]
    methods += [("auto", Imputer)]
    errors = compare(data, tables.FILL_TABLES, methods)
    errors["share of the best peer"] = errors["auto"] / errors.iloc[:, : len(rivals)].min(axis=1)
    yield "Fill error", errors


def harder(data):
    methods = [("LightGBM", peers.LightGBM), ("auto", Imputer)]
    settings = {
        "50% hidden": (tables.FILL_TABLES, {"share": 0.5}),
        "gaps depend on other columns": (tables.FILL_TABLES, {"dependent": True}),
        "twelve other tables": (tables.OUTSIDE_TABLES, {}),
    }
    means = {
        title: compare(data, names, methods, **hiding).loc["mean"]
        for title, (names, hiding) in settings.items()
    }
    yield "Mean fill error in harder cases", pd.DataFrame(means).T


def confidence(data):
    rows = {}
    for name in tables.FILL_TABLES:
        train, test, truth = case(data, name)
        imputer = Imputer().fit(train)
        fills = imputer.fills(test)
        cells = truth.to_numpy()[fills["row"], truth.columns.get_indexer(fills["column"])]
        true = pd.Series(cells, dtype=object)
        numbers = fills[fills["low"].notna() & true.notna()]
        labels = fills[fills["confidence"].notna() & true.notna()]
        drawn = imputer.set_params(draws=True).transform(test).select_dtypes("number")
        rows[name] = {
            "90% interval covers": true[numbers.index].between(numbers.low, numbers.high).mean(),
            "stated probability": labels["confidence"].mean(),
            "share right": (labels["fill"] == true[labels.index]).mean(),
            "share of the true variance, with draws": (
                drawn.var() / truth[drawn.columns].var()
            ).mean(),
        }
    found = pd.DataFrame(rows).T
    found.loc["mean"] = found.mean()
    yield "Confidence", found


def flights(data, rows):
    return tables.hide(tables.sampled(tables.fillable(tables.read(data, "flights")), rows))


def speed(data):
    train, new = flights(data, 50_000), flights(data, 1_000_000)
    Imputer().fit(train[:3000]).transform(new[:3000])  # warm the kernels
    times = {}
    for imputer in (peers.LightGBM(), peers.CatBoost(), Imputer()):
        times[type(imputer).__name__] = {
            "fit, s": seconds(partial(imputer.fit, train)),
            "fill, s": seconds(partial(imputer.transform, new)),
        }
    found = pd.DataFrame(times)
    for peer in ("LightGBM", "CatBoost"):
        found[f"times as fast as {peer}"] = found[peer] / found["Imputer"]
    yield "Fit on 50,000 flights, fill 1,000,000", found
