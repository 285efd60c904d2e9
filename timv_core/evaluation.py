"""Comparing two models on rows that neither trained on."""

import numpy as np
import pandas as pd

from timv_core.arrays import Array, Floats
from timv_core.columns import CategoryColumn, Column, NumberColumn
from timv_core.filling import FillModel
from timv_core.guess import Constant
from timv_core.scoring import NeighbourModel
from timv_core.vocabulary import Contest

_HIDDEN_SHARE = 0.2


def compare_fills(
    frame: pd.DataFrame, challenger: FillModel, holder: FillModel | None
) -> Contest | None:
    """Hide a fifth of the known cells and have both fill them. No `holder` means mean/mode."""
    hidden = pd.DataFrame(np.random.default_rng(0).random(frame.shape) < _HIDDEN_SHARE)
    hidden = hidden.set_axis(frame.columns, axis=1).set_axis(frame.index) & frame.notna()
    gappy = frame.mask(hidden)
    rivals = [model.estimating for model in (challenger, holder) if model]
    fills = [model.fill(model.encoding.values(gappy)) for model in rivals]
    trials = []
    for name in fills[0]:
        rows = np.flatnonzero(hidden[name])
        guesses = [
            (model.column(name), found[name].values[np.searchsorted(found[name].rows, rows)])
            for model, found in zip(rivals, fills, strict=True)
            if name in found
        ]
        if not holder and isinstance(challenger.by_name[name].guesser, Constant):
            guesses *= 2  # it is mean/mode, and must not lose to the mean of these very rows
        trials.append((rows, frame[name], guesses))
    return _contest(len(frame), trials)


def compare_votes(
    frame: pd.DataFrame, labels: pd.Series, challenger: NeighbourModel, holder: NeighbourModel
) -> Contest | None:
    rows, guesses = np.flatnonzero(labels.notna()), []
    for model in (challenger, holder):
        assert model.target is not None
        votes = model.score(frame.iloc[rows]).prediction
        guesses.append((model.target, np.nan_to_num(votes, nan=model.trivial_guess)))
    return _contest(len(frame), [(rows, labels, guesses)])


def _contest(
    size: int, trials: list[tuple[Array, pd.Series, list[tuple[Column, Floats]]]]
) -> Contest | None:
    """Each trial is a column: the rows tried, its true values, and one or two sets of guesses."""
    ratios, pulls = [], np.zeros(size)
    for rows, series, guesses in trials:
        column = guesses[0][0]
        values = column.encode(series)
        usable = column.usable(values) if isinstance(column, NumberColumn) else ~np.isnan(values)
        kept, truth = usable[rows], series.iloc[rows]
        if not kept.any():
            continue
        plain = values[usable].mean() if isinstance(column, NumberColumn) else 0.0
        everyone = [*guesses, (column, np.full(len(rows), plain))]
        losses = [_losses(kind, guess, truth)[kept] for kind, guess in everyone]
        if not losses[-1].any():
            continue
        power = 0.5 if isinstance(column, NumberColumn) else 1
        ours, theirs = (part / losses[-1].sum() for part in losses[:2])
        ratios.append((ours.sum() ** power, theirs.sum() ** power))
        # How much each row moves the difference: its spread over rows gives the noise.
        slope = power * max((ours.sum() + theirs.sum()) / 2, 1e-12) ** (power - 1)
        pulls[rows[kept]] += slope * (ours - theirs - np.mean(ours - theirs))
    if not ratios:
        return None
    challenger, holder = np.mean(ratios, axis=0).tolist()
    return Contest(challenger, holder, float(np.linalg.norm(pulls)) / len(ratios), size)


def _losses(column: Column, guesses: Floats, truth: pd.Series) -> Floats:
    errors = guesses - column.encode(truth)
    if isinstance(column, CategoryColumn):
        return (errors != 0).astype(np.float64)
    return np.clip(errors, -1e150, 1e150) ** 2
