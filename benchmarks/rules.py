"""Rules: what is found, how exact the deductions are, and what both cost."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import fill, tables, warehouses
from benchmarks.timing import seconds
from timv_core import Imputer
from timv_core.data.encoding import Encoding
from timv_core.rules.discovery.finder import RuleFinder
from timv_core.rules.ruling import Basis
from timv_core.rules.worksheet import RuledRows

AMES_SUMS = {
    "area": ["X1st.Flr.SF", "X2nd.Flr.SF", "Low.Qual.Fin.SF"],
    "Total.Bsmt.SF": ["BsmtFin.SF.1", "BsmtFin.SF.2", "Bsmt.Unf.SF"],
}
# What each table is known to obey: the columns of its exact equations, and those of its lookups.
KNOWN = {
    "ames": ([[total, *parts] for total, parts in AMES_SUMS.items()], []),
    "flights": ([["sched_dep_time", "hour", "minute"]], [["origin", "dest", "distance"]]),
    "nhanes": (
        [["BPSysAve", "BPSys2", "BPSys3"], ["BPDiaAve", "BPDia2", "BPDia3"]],
        [["HHIncome", "HHIncomeMid"], ["AgeMonths", "Age"], ["Race3", "Race1"]],
    ),
    "orders": (
        [["total", "qty", "price", "tax"], ["total", "paid", "debt"]],
        [["product", "price"], ["postcode", "city"]],
    ),
    "ggplot2/midwest": (
        [["poptotal", "popwhite", "popblack", "popamerindian", "popasian", "popother"]],
        [],
    ),
    "openintro/loans_full_schema": (
        [["loan_amount", "balance", "paid_principal"]],
        [["sub_grade", "grade"]],
    ),
}
BANFF = Path("build/banff/bin/python")


def table(data, name):
    frame = tables.orders(20_000) if name == "orders" else tables.read(data, name)
    frame = tables.sampled(frame, min(len(frame), 50_000))
    return frame.astype({name: float for name in frame if tables.is_number(frame[name])})


def rules_of(frame, encoding):
    finder = RuleFinder(frame, encoding)
    finder.find(list(frame))
    return finder.rules


def determined(gappy, equations, lookups):
    """The gaps that the known rules settle, through any chain, by pandas alone."""
    known, before = gappy.notna(), None
    while not known.equals(before):
        before = known.copy()
        for columns in equations:
            known.loc[known[columns].sum(axis=1) == len(columns) - 1, columns] = True
        for *keys, value in lookups:
            seen = gappy.groupby(keys)[value].transform("count") > 0
            known[value] |= seen
    return known & gappy.isna()


def breaking_rows(imputer, filled, gappy):
    gaps = {name: np.flatnonzero(gappy[name].isna()) for name in gappy}
    found = RuledRows(imputer.model_.rules, filled).breaking(gaps)
    return len({row for name, flags in found.items() for row in gaps[name][flags]})


def is_false(rule, imputer, truth):
    """Whether over 3% of the complete table's rows break it. A table is made again from them."""
    if rule in imputer.model_.rules.tables:
        finder = RuleFinder(truth[rule.columns], Encoding.fit(truth[rule.columns]))
        finder.state_text(rule.name, rule.columns)
        return finder.rules[0].holds < 0.97
    alone = RuledRows(imputer.model_.rules.only(lambda other: other is rule), truth)
    (broken,) = alone.breaking({rule.columns[0]: np.arange(len(truth))}).values()
    return broken.sum() > 0.03 * rule.tested


def exactness(data):
    rows, random = {}, np.random.default_rng(0)
    for name, known in KNOWN.items():
        truth = table(data, name)
        gappy = tables.hide(truth, 0.1)
        imputer = Imputer().fit(gappy)
        filled, fills = imputer.transform(gappy), imputer.fills(gappy)
        is_right, is_hidden = filled == truth, gappy.isna() & truth.notna()
        deduced = fills[fills["method"].isin(["rule", "lookup"])]
        is_deduced = np.zeros(truth.shape, bool)
        is_deduced[deduced["row"], truth.columns.get_indexer(deduced["column"])] = True
        is_deduced &= is_hidden.to_numpy()
        is_settled = (determined(gappy, *known) & is_hidden).to_numpy()
        shuffled = gappy.apply(lambda cells: cells.iloc[random.permutation(len(cells))].array)
        without = Imputer(rules=None).fit_transform(gappy)
        with_gaps = gappy.isna().any(axis=1).sum()
        rows[name] = {
            "rules": len(imputer.rules_),
            "false": sum(is_false(rule, imputer, truth) for rule in imputer.rules_),
            "on shuffled columns": len(rules_of(shuffled, Encoding.fit(shuffled))),
            "determined cells": is_settled.sum(),
            "of those, % exact": f"{is_right.to_numpy()[is_settled].mean():.2%}",
            "without rules": f"{(without == truth).to_numpy()[is_settled].mean():.1%}",
            "deduced cells": is_deduced.sum(),
            "of these, % exact": f"{is_right.to_numpy()[is_deduced].mean():.2%}",
            "rows with gaps": with_gaps,
            "that break a rule": breaking_rows(imputer, filled, gappy),
            "that do without rules": breaking_rows(imputer, without, gappy),
        }
    yield "Rules, with a tenth of the cells hidden", pd.DataFrame(rows).T


def error(data):
    methods = [("without rules", partial(Imputer, rules=None)), ("with rules", Imputer)]
    errors = fill.compare(
        data, [*tables.FILL_TABLES, *tables.OUTSIDE_TABLES, "ames", "nhanes"], methods
    )
    errors["change"] = errors["with rules"] - errors["without rules"]
    yield "Fill error", errors


def discovery(data):
    frames = {name: tables.hide(table(data, name), 0.1) for name in KNOWN}
    frames["200 orders"] = tables.hide(tables.orders(200), 0.1)
    for columns in (100, 1000):
        frames[f"2,000 rows by {columns:,} columns"] = tables.hide(
            tables.made_up(2000, columns), 0.1
        )
    Imputer().fit(frames["200 orders"])  # warm the kernels
    times = {
        name: {
            "fit without rules, s": seconds(partial(Imputer(rules=None).fit, frame), budget=3),
            "discovery, s": seconds(partial(rules_of, frame, Encoding.fit(frame))),
        }
        for name, frame in frames.items()
    }
    found = pd.DataFrame(times).T
    found["share"] = found.iloc[:, 1] / found.iloc[:, 0]
    yield "Discovery beside the fit", found


def banff(data):
    """Both are given the sums of `ames`, and the same estimates to adjust."""
    columns = [name for total, parts in AMES_SUMS.items() for name in (total, *parts)]
    names = {name: name.replace(".", "_") for name in columns}
    sums = [
        f"{' + '.join(map(names.get, parts))} = {names[total]}"
        for total, parts in AMES_SUMS.items()
    ]
    truth = tables.read(data, "ames")[columns].dropna().astype(float).rename(columns=names)
    model, times = Imputer(rules=sums, snap=True).fit(truth).model_, {}
    for rows in (1000, 100_000):
        gappy = tables.hide(tables.sampled(truth, rows), 0.1)
        values = model.encoding.values(gappy)
        estimates = model.fill(values, confidence=True)

        def ours(gappy=gappy, values=values, estimates=estimates):
            sheet = RuledRows(model.rules, gappy).worksheet()
            return sheet.settled(
                model.encoding, sheet.informed(model.encoding, values), estimates, None
            )

        guessed = gappy.copy()
        for name, own in estimates.items():
            guessed.loc[own.rows, name] = own.values
        with tempfile.TemporaryDirectory() as folder:
            gappy.to_parquet(f"{folder}/gappy.parquet")
            guessed.to_parquet(f"{folder}/guessed.parquet")
            script = Path(__file__).with_name("banff_peer.py")
            said = subprocess.check_output([BANFF, script, folder, *sums], stderr=sys.stderr)
        deduced = sum(np.sum(ruling.bases == Basis.DEDUCED) for ruling in ours()[1].values())
        times[f"{rows:,} rows"] = json.loads(said.splitlines()[-1]) | {
            "that timv deduces": deduced,
            "timv, s": seconds(ours),
        }
    found = pd.DataFrame(times).T
    found["times as fast"] = found["Banff, s"] / found["timv, s"]
    yield "Deducing and adjusting", found


def flow(data):
    runs = {}
    with warehouses.prefect(), warehouses.site("postgresql") as site:
        site.load(warehouses.flights(data, 500_000))
        for name, find_rules in (("without rules", False), ("with rules", True)):
            site.configure("[knn]\nenabled = false", find_rules=find_rules)
            site.measure("run")
            runs[name] = site.measure("score")
    yield "Seconds for 500,000 rows on PostgreSQL, without KNN", pd.DataFrame(runs)
