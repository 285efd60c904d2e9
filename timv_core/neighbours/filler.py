"""Filling one column from the nearest rows that know it, alone or blended with boosted trees."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from timv_core.arrays import Array, Floats, Indices, Singles, require
from timv_core.boosting.model import MAX_CLASSES, Boosted, BoostedFit, column_gains
from timv_core.compiled import kernel
from timv_core.encoding import Table
from timv_core.guess import Guess, Lesson
from timv_core.neighbours.metric import Metric
from timv_core.neighbours.reference import Found, Reference

NEIGHBOURS = 12
MAX_AXES = 20
MAX_REFERENCE = 50_000
_POWERS = (1.0, 4.0, 12.0)


@dataclass(frozen=True)
class Neighbours:
    reference: Reference
    labels: Floats  # the column's value in each reference row
    is_category: bool
    fallback: float  # for a row with no neighbour
    power: float
    trees: Boosted | None
    share: float  # the neighbours' part of the blend

    def __post_init__(self) -> None:
        require(self.labels.shape == self.reference.order.shape, "a label for each reference row")

    def guess(self, table: Table, rows: Indices) -> Guess:
        found = self.reference.nearest(self.reference.metric.place(table, rows), NEIGHBOURS)
        return self.vote(found, self.trees.predict(table, rows) if self.trees else None)

    def vote(self, found: Found, predictions: Array | None) -> Guess:
        weights, labels = found.closeness(self.power), self.labels[found.rows]
        sizes = weights.sum(axis=1)
        weights *= (self.share / np.maximum(sizes, 1))[:, None]
        rest = 1 - self.share * (sizes > 0)
        if self.is_category:
            return elect(labels, weights, predictions, rest)
        others = self.fallback if predictions is None else predictions
        return Guess(np.sum(weights * labels, axis=1) + rest * others, np.zeros(len(rest)))


class NeighboursFit(NamedTuple):
    model: Neighbours
    held_out: Guess


def column_weights(lesson: Lesson, importance: Floats | None) -> dict[int, float]:
    """Each predictor's weight in the distance: what it tells alone, and adds in the trees."""
    gains = np.maximum(column_gains(lesson)[lesson.predictors], 0)
    shares = gains / (gains.sum() or 1)
    if importance is not None and importance.any():
        shares = (shares + importance[lesson.predictors] / importance.sum()) / 2
    weights = (shares + 0.02 / len(shares)) ** 0.6
    return dict(zip(lesson.predictors.tolist(), weights.tolist(), strict=True))


def fit_neighbours(lesson: Lesson, boosted: BoostedFit | None, held: int) -> NeighboursFit:
    """The vote, and with `boosted` the blend, that does best on the first `held` rows."""
    weights = column_weights(lesson, boosted.importance if boosted else None)
    weights = dict(sorted(weights.items(), key=lambda item: -item[1])[:MAX_AXES])
    rows, labels = lesson.rows[:MAX_REFERENCE], lesson.truth[:MAX_REFERENCE]
    ordered = labels if lesson.classes <= 2 else None
    metric = Metric.weighted(lesson.encoding, lesson.table, rows, weights, ordered)
    reference = Reference.of(metric, lesson.table, rows)
    found = reference.among_themselves(np.arange(held), NEIGHBOURS)
    trees, predictions = (boosted.model, boosted.held_out[:held]) if boosted else (None, None)
    plain = Neighbours(reference, labels, bool(lesson.classes), float(labels.mean()), 1, trees, 1)
    fits = []
    for power, share in product(_POWERS, (0.25, 0.5, 0.75) if boosted else (1.0,)):
        model = replace(plain, power=power, share=share)
        fits.append(NeighboursFit(model, model.vote(found, predictions)))
    return min(fits, key=lambda fit: lesson.losses(fit.held_out.value).sum())


def elect(labels: Floats, weights: Floats, chances: Singles | None, rest: Floats) -> Guess:
    """The category with most weight, counting `rest` times the trees' `chances`."""
    chances = np.zeros((len(rest), 1), np.float32) if chances is None else chances
    return Guess(*_elect(labels, weights, chances, rest))


@kernel
def _elect(
    labels: Floats, weights: Floats, chances: Singles, rest: Floats
) -> tuple[Floats, Floats]:
    """Ties go to the commoner category."""
    winners, tallies = np.zeros(len(labels)), np.zeros(len(labels))
    classes = min(chances.shape[1], MAX_CLASSES)
    for row in range(len(labels)):
        for label in range(classes):
            if rest[row] * chances[row, label] > tallies[row]:
                winners[row], tallies[row] = label, rest[row] * chances[row, label]
        for label in labels[row]:
            tally = rest[row] * chances[row, int(label)] if 0 <= label < classes else 0.0
            for place in range(labels.shape[1]):
                tally += weights[row, place] * (labels[row, place] == label)
            if tally > tallies[row] or (tally == tallies[row] and label < winners[row]):
                winners[row], tallies[row] = label, tally
    return winners, tallies
