"""Boosted trees for one column: which features they get, and how their sums become guesses."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from timv_core.arrays import Array, Floats, Indices, Singles, require
from timv_core.boosting.ensemble import Checkpoint, Grower, Plan, padded_width
from timv_core.boosting.start import START_CODES, START_FEATURES, Start
from timv_core.boosting.trees import Trees, gather
from timv_core.compiled import kernel
from timv_core.encoding import Table
from timv_core.guess import Guess, Lesson
from timv_core.information import information_gains, quantile_classes

MAX_PREDICTORS = 40
MAX_CLASSES = 128  # rarer categories are pooled into one more class, which is never the fill
_SCREENING_ROWS = 8000


@dataclass(frozen=True)
class Boosted:
    predictors: Indices
    start: Start | None
    trees: Trees
    prior: Singles  # each class's log share; empty for a number
    centre: float  # a number is centre + scale * (trust * the start's estimate + the leaves)
    scale: float
    trust: float

    def __post_init__(self) -> None:
        width = padded_width(len(self.prior)) or 1
        require(self.trees.leaves.shape[-1] == width, "leaves that do not match the classes")

    def predict(self, table: Table, rows: Indices) -> Array:
        """A number for each row, or a probability for each row and class."""
        features = gather(table.codes, self.predictors, rows, START_FEATURES)
        estimate = self.start.estimate(table.hints, rows, features) if self.start else 0.0
        sums = self.trees.predict(features, len(rows))
        if len(self.prior):
            return _softmax(sums, self.prior)
        return self.centre + self.scale * (self.trust * estimate + sums[:, 0].astype(np.float64))

    def guess(self, table: Table, rows: Indices) -> Guess:
        return best_guess(self.predict(table, rows))


class BoostedFit(NamedTuple):
    model: Boosted
    held_out: Array  # predictions for the held-out rows, by trees that did not see them
    importance: Floats  # each column's share of what the trees gained


def best_guess(predictions: Array) -> Guess:
    if predictions.ndim == 1:
        return Guess(predictions, np.zeros(len(predictions)))
    best = predictions[:, :MAX_CLASSES].argmax(axis=1)
    certainty = predictions[np.arange(len(best)), best]
    return Guess(best.astype(np.float64), certainty.astype(np.float64))


def fit_boosted(lesson: Lesson, plan: Plan | None = None) -> BoostedFit:
    classes = min(lesson.classes, MAX_CLASSES + 1)
    plan = plan or Plan.for_size(len(lesson.rows), classes)
    predictors = _screen(lesson)
    features = gather(lesson.table.codes, predictors, lesson.rows, START_FEATURES)
    centre, scale = float(lesson.truth.mean()), float(lesson.truth.std()) or 1.0
    target = (lesson.truth - centre) / scale
    start, estimate = None, np.zeros(len(target))
    if lesson.leanings is not None and lesson.column is not None:
        start = Start.fit(lesson.table.hints, lesson.column, lesson.rows, target)
        estimate = start.estimate(lesson.table.hints, lesson.rows, features)
    used = len(predictors) + (START_FEATURES if start else 0)
    code_counts = np.r_[lesson.encoding.code_counts[predictors], START_CODES][:used]
    is_category = np.r_[lesson.encoding.is_category[predictors], False, False][:used]
    grower = Grower(features[:used], code_counts, is_category, lesson.folds)
    held_out: Array
    if classes:
        trust, (prior, trees, last) = 0.0, _grow_classes(grower, lesson.truth, classes, plan)
        held_out = np.ascontiguousarray(last.held_out[:, :classes])
    else:
        trust, trees, last = _grow_number(grower, target, estimate, plan)
        prior = np.empty(0, np.float32)
        held_out = lesson.truth[: lesson.folds.held] - scale * last.held_out[:, 0].astype(
            np.float64
        )
    importance = np.zeros(len(lesson.table.codes))
    importance[predictors] = last.gains[: len(predictors)] / (last.gains.sum() or 1)
    model = Boosted(predictors, start, trees, prior, centre, scale, trust)
    return BoostedFit(model, held_out, importance)


def _grow_classes(
    grower: Grower, truth: Floats, classes: int, plan: Plan
) -> tuple[Singles, Trees, Checkpoint]:
    labels = np.minimum(truth, MAX_CLASSES).astype(np.uint8)
    shares = np.bincount(labels, minlength=padded_width(classes)) / len(labels)
    start = np.broadcast_to(shares.astype(np.float32), (len(labels), len(shares)))
    return np.log(shares[:classes] + 1e-12).astype(np.float32), *grower.grow(labels, start, plan)


def _grow_number(
    grower: Grower, target: Floats, estimate: Floats, plan: Plan
) -> tuple[float, Trees, Checkpoint]:
    """Starting from the estimate helps smooth columns and hurts those where it can be far out."""

    def grow(trust: float, plan: Plan) -> tuple[Trees, Checkpoint]:
        residuals = (target - trust * estimate).astype(np.float32)
        return grower.grow(np.zeros(len(target), np.uint8), residuals[:, None], plan)

    trust = 1.0
    if estimate.any() and plan != plan.sketch():
        trust = min((1.0, 0.25), key=lambda trust: grow(trust, plan.sketch())[1].loss)
    return trust, *grow(trust, plan)


def column_gains(lesson: Lesson) -> Floats:
    """Each column's information gain about the target, on a sample."""
    rows, truth = lesson.rows[:_SCREENING_ROWS], lesson.truth[:_SCREENING_ROWS]
    classes = (
        np.minimum(truth, 15).astype(np.uint8) if lesson.classes else quantile_classes(truth, 6)
    )
    coarse = np.where(lesson.encoding.is_category, 1, -(-lesson.encoding.code_counts // 16))
    return information_gains(lesson.table.codes, coarse, rows, classes)


def _screen(lesson: Lesson) -> Indices:
    """A wide table's columns each learn from their most informative predictors."""
    if len(lesson.predictors) <= MAX_PREDICTORS:
        return lesson.predictors
    order = np.argsort(-column_gains(lesson)[lesson.predictors], kind="stable")
    return np.sort(lesson.predictors[order[:MAX_PREDICTORS]])


@kernel
def _softmax(sums: Singles, prior: Singles) -> Singles:
    chances = np.zeros((len(sums), len(prior)), np.float32)
    for row in range(len(sums)):
        top, size = np.float32(-np.inf), np.float32(0)
        for label in range(len(prior)):
            top = max(top, sums[row, label] + prior[label])
        for label in range(len(prior)):
            chances[row, label] = np.exp(sums[row, label] + prior[label] - top)
            size += chances[row, label]
        for label in range(len(prior)):
            chances[row, label] /= size
    return chances
