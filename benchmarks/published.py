"""The two experiments that were published with TMI."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import mean_squared_error, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks import peers, tables
from timv_core import IMV, Imputer

BINARY_TABLES = (
    "crx mushroom housevotes bank breast hepatitis horse_colic wisconsin mammographic"
).split()
PUBLISHED_MSE = {"no gaps": 0.631302, "IMV": 0.608938, "DataWig": 0.613505}
CHARTS = Path("build/charts")


def simple(statistic, train, test):
    fills = {n: c.agg(statistic) if tables.is_number(c) else "others" for n, c in train.items()}
    return train.fillna(fills), test.fillna(fills)


def iterative(train, test):
    """On the numbers, as it takes no categories."""
    numbers, filled = train.select_dtypes("number").columns, simple("mean", train, test)
    if len(numbers):
        with warnings.catch_warnings(action="ignore"):
            model = IterativeImputer(random_state=0).fit(train[numbers])
        for whole, gappy in zip(filled, (train, test), strict=True):
            whole[numbers] = model.transform(gappy[numbers])
    return filled


def imv(train, test):
    model = IMV(train)
    return model.ImputMissingValues(), model.predict(test)


def imputer(train, test):
    model = Imputer().fit(train)
    return model.transform(train), model.transform(test)


METHODS = {
    **{name: partial(simple, name) for name in ("min", "max", "mean")},
    "IterativeImputer": iterative,
    "IMV": imv,
    "Imputer": imputer,
}


def matrices(method, train, test):
    """The filled folds as numbers: without indicators, and then with them."""
    filled, gappy = method(train, test), train.columns[train.isna().any()]
    coder = peers.Standardised().fit(filled[0])
    plain = [np.nan_to_num(np.hstack([*coder.blocks(coder.encode(part))])) for part in filled]
    yield "without", plain
    yield (
        "with",
        [np.c_[m, part[gappy].isna()] for m, part in zip(plain, (train, test), strict=True)],
    )


def summary(scores):
    """`scores` is indexed by method, variant and fold."""
    groups = scores.groupby(level=[0, 1], sort=False)
    means, deviations = (part.unstack(sort=False) for part in (groups.mean(), groups.std()))
    return means, deviations, means.map("{:.4f}".format) + deviations.map(" ± {:.3f}".format)


def draw(means, deviations, name, axis, published=None):
    from matplotlib.figure import Figure

    axes = Figure((8, 4.2), layout="constrained").subplots()
    means.plot.bar(ax=axes, yerr=deviations, rot=0, ylabel=axis, error_kw={"linewidth": 0.8})
    for (label, value), style in zip((published or {}).items(), ("-", "--", ":"), strict=False):
        axes.axhline(
            value, color="black", linestyle=style, linewidth=0.8, label=f"published: {label}"
        )
    axes.figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
        fontsize=8,
    )
    axes.get_legend().remove()
    CHARTS.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(CHARTS / f"{name}.png", dpi=90)


def lda(data):
    scores = {}
    for name in BINARY_TABLES:
        frame = tables.read(data, name).replace("unknown", np.nan)  # bank's word for a gap
        labels = pd.factorize(frame.pop(tables.label_of(data, name)), sort=True)[0]
        frame = frame.loc[:, frame.nunique() > 1]
        frame = frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))
        folds = StratifiedKFold(10, shuffle=True, random_state=0).split(frame, labels)
        for fold, (train, test) in enumerate(folds):
            for title, method in METHODS.items():
                for variant, (known, new) in matrices(method, frame.iloc[train], frame.iloc[test]):
                    votes = (
                        LinearDiscriminantAnalysis()
                        .fit(known, labels[train])
                        .decision_function(new)
                    )
                    scores[title, f"{variant} indicators", fold, name] = roc_auc_score(
                        labels[test], votes
                    )
    scores = pd.Series(scores)
    means, deviations, table = summary(scores.groupby(level=[0, 1, 2], sort=False).mean())
    draw(means, deviations, "lda", "mean AUC over nine tables")
    yield "LDA AUC: the mean over nine tables, ± its deviation over folds", table
    yield "LDA AUC on bank", summary(scores.xs("bank", level=3))[2]


def california(data):
    whole = tables.read(data, "california")[::10].reset_index(drop=True)
    values = whole.pop(tables.label_of(data, "california")).to_numpy()
    lost = np.random.RandomState(0).choice(whole.shape[1], len(whole))
    gappy, scores = whole.mask(lost[:, None] == np.arange(whole.shape[1])), {}
    regressors = {
        "BayesianRidge": BayesianRidge(),
        "ExtraTrees": ExtraTreesRegressor(10, random_state=0),
    }
    for fold, (train, test) in enumerate(KFold(5).split(whole)):
        for title, method in {"no gaps": lambda *parts: parts, **METHODS}.items():
            frame = whole if title == "no gaps" else gappy
            filled = method(frame.iloc[train], frame.iloc[test])
            flagged = [
                np.c_[part, frame.iloc[rows].isna()]
                for part, rows in zip(filled, (train, test), strict=True)
            ]
            for name, regressor in regressors.items():
                for variant, (known, new) in ((name, filled), (f"{name}, indicators", flagged)):
                    guesses = regressor.fit(known, values[train]).predict(new)
                    scores[title, variant, fold] = mean_squared_error(values[test], guesses)
    means, deviations, table = summary(pd.Series(scores))
    draw(means, deviations, "california", "MSE (lower is better)", PUBLISHED_MSE)
    yield "California housing: MSE, ± its deviation over folds", table
