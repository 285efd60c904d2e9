"""Choosing each column's method on held-out cells, and keeping the evidence."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from timv_core.arrays import Floats
from timv_core.boosting.model import Boosted, BoostedFit, best_guess, fit_boosted
from timv_core.columns import NumberColumn
from timv_core.confidence import Calibration, Donors, Margin
from timv_core.frequent import FrequentValues
from timv_core.guess import Constant, Guess, Lesson
from timv_core.neighbours.filler import (
    MAX_REFERENCE,
    NEIGHBOURS,
    Neighbours,
    column_weights,
    fit_neighbours,
)
from timv_core.rare import RareSegment, find_rare_segments
from timv_core.tmi import TmiTree, fit_tmi
from timv_core.vocabulary import Method, Proof

Guesser = Constant | TmiTree | Boosted | Neighbours

_FEWEST_ROWS = 5
_SIGMAS = 3.4  # by which guesses must beat chance for a column to count as learnable
_TRIAL_ROWS = 1500  # held-out cells on which neighbours first show their worth
# A search costs more the more rows it covers, so it must remove more of the mean/mode error.
_GAIN_PER_REFERENCE_ROW = 2e-6


@dataclass(frozen=True)
class ColumnModel:
    column: int
    guesser: Guesser
    proof: Proof
    confidence: Calibration | Margin
    donors: Donors
    frequent: FrequentValues | None = None
    rare: list[RareSegment] = field(default_factory=list)


class _Candidate(NamedTuple):
    method: str
    guesser: Guesser
    held_out: Guess
    importance: Floats


def fit_column_model(lesson: Lesson, method: Method, snap: bool) -> ColumnModel:
    assert lesson.column is not None
    plain = chosen = _mean_or_mode(lesson)
    if len(lesson.rows) >= _FEWEST_ROWS and len(lesson.predictors) and np.ptp(lesson.truth):
        chosen = {"auto": _best, "boosted": _boosted, "tmi": _tmi, "knn": _knn}[method](lesson)
    baseline = _error(lesson, plain.held_out)
    learnable = _error(lesson, chosen.held_out) < baseline and _beats_chance(
        lesson, chosen.held_out
    )
    if method == "auto" and not learnable:
        chosen = plain
    main = [i for i in np.argsort(-chosen.importance)[:5] if learnable and chosen.importance[i] > 0]
    proof = Proof(
        method=chosen.method,
        learnable=bool(learnable),
        measure="error rate" if lesson.classes else "RMSE",
        error=_error(lesson, chosen.held_out),
        baseline_error=baseline,
        held_out_cells=lesson.folds.held,
        predictors=[lesson.encoding.names[index] for index in main],
    )
    confidence = (Calibration if lesson.classes else Margin).fit(lesson, chosen.held_out)
    donors = Donors.fit(lesson, chosen.held_out)
    if chosen is plain:  # every known value is as good a donor as any other
        donors = Donors.fit(lesson, plain.guesser.guess(lesson.table, lesson.rows[:20_000]))
    column, frequent, rare = lesson.encoding.columns[lesson.column], None, []
    if isinstance(column, NumberColumn):
        values = lesson.table.values[lesson.column]
        rare = find_rare_segments(column, values, lesson.encoding, lesson.table, lesson.predictors)
        if snap:
            estimates = column.settle(chosen.held_out.value) if proof.is_useful else None
            frequent = FrequentValues.fit(lesson, estimates)
    return ColumnModel(lesson.column, chosen.guesser, proof, confidence, donors, frequent, rare)


def _mean_or_mode(lesson: Lesson) -> _Candidate:
    constant = Constant.fit(lesson)
    held_out = constant.guess(lesson.table, lesson.rows[: lesson.folds.held])
    method = "mode" if lesson.classes else "mean"
    return _Candidate(method, constant, held_out, np.zeros(len(lesson.table.codes)))


def _tmi(lesson: Lesson) -> _Candidate:
    tree, held_out = fit_tmi(lesson)
    importance = np.zeros(len(lesson.table.codes))
    importance[[level.column for level in tree.levels]] = 1 / np.arange(1, len(tree.levels) + 1)
    return _Candidate("tmi", tree, held_out, importance)


def _boosted(lesson: Lesson) -> _Candidate:
    trees = fit_boosted(lesson)
    return _Candidate(
        "boosted", trees.model, best_guess(trees.held_out), _importance(lesson, trees)
    )


def _knn(lesson: Lesson) -> _Candidate:
    model, held_out = fit_neighbours(lesson, None, lesson.folds.held)
    return _Candidate("knn", model, held_out, _importance(lesson, None))


def _best(lesson: Lesson) -> _Candidate:
    trees = fit_boosted(lesson)
    alone = _Candidate(
        "boosted", trees.model, best_guess(trees.held_out), _importance(lesson, trees)
    )
    trial = min(lesson.folds.held, _TRIAL_ROWS)
    price = 0.003 + _GAIN_PER_REFERENCE_ROW * min(len(lesson.rows), MAX_REFERENCE)
    baseline = _error(lesson, _mean_or_mode(lesson).held_out, trial)
    to_beat = _error(lesson, alone.held_out, trial) - price * baseline
    if to_beat <= 0:
        return alone
    blend, held_out = fit_neighbours(lesson, trees, trial)
    if _error(lesson, held_out, trial) >= to_beat:
        return alone
    found = blend.reference.among_themselves(np.arange(lesson.folds.held), NEIGHBOURS)
    held_out = blend.vote(found, trees.held_out)
    return _Candidate("boosted+knn", blend, held_out, alone.importance)


def _importance(lesson: Lesson, trees: BoostedFit | None) -> Floats:
    importance = np.zeros(len(lesson.table.codes))
    weights = column_weights(lesson, trees.importance if trees else None)
    importance[list(weights)] = list(weights.values())
    if trees and lesson.leanings is not None:
        importance += lesson.leanings
    return np.where(importance >= importance.max() / 5, importance, 0)


def _error(lesson: Lesson, held_out: Guess, rows: int | None = None) -> float:
    """Of the fills as they would be published."""
    assert lesson.column is not None
    fills = lesson.encoding.columns[lesson.column].settle(held_out.value[:rows])
    loss = float(lesson.losses(fills).mean())
    return loss if lesson.classes else loss**0.5


def _beats_chance(lesson: Lesson, held_out: Guess) -> bool:
    """Whether the guesses go with the truth more than they would if shuffled."""
    guesses, truth = held_out.value, lesson.truth[: len(held_out.value)]
    if not np.ptp(guesses) or not np.ptp(truth):
        return False
    if not lesson.classes:
        return bool(np.corrcoef(guesses, truth)[0, 1] * np.sqrt(len(truth)) > _SIGMAS)
    said, true = (
        np.bincount(v.astype(int), minlength=lesson.classes) / len(v) for v in (guesses, truth)
    )
    chance = said @ true
    variance = (chance + chance**2 - said * true @ (said + true)) / len(truth)
    return bool(np.mean(guesses == truth) - chance > _SIGMAS * np.sqrt(np.maximum(variance, 0)))
