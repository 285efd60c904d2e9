"""The neighbour model of a whole table: a bounded reference set, its labels, and their vote."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, get_args

import numpy as np
import pandas as pd

from timv_core.arrays import Array, Flags, Floats, Indices, require, within
from timv_core.boosting.model import MAX_CLASSES, Boosted, BoostedFit, fit_boosted
from timv_core.columns import CategoryColumn, Column, NumberColumn
from timv_core.encoding import NO_SENTINELS, Encoding, Sentinels, Table
from timv_core.folds import Folds
from timv_core.guess import Lesson
from timv_core.hiding import with_some_gaps
from timv_core.neighbours.filler import column_weights, elect
from timv_core.neighbours.metric import Metric
from timv_core.neighbours.reference import Found, Reference
from timv_core.neighbours.search import NOBODY
from timv_core.rare import FEWEST_OUTLIERS, find_rare_segments
from timv_core.threads import chunks, in_threads
from timv_core.vocabulary import MAX_COLUMNS, MetricName, Proof

_CHUNK_CELLS = 250_000
_RARE = 50  # rows that the reference set keeps of each class, where there are that many
_TREES_SHARE = 1 / 3
_FEWEST_FOR_TREES = 100


class Scores(NamedTuple):
    """NaN where a row has no neighbour."""

    prediction: Floats  # encoded
    confidence: Floats  # a class's share of the vote; for a number, 1 - spread / the target's
    distance: Floats  # the mean over the neighbours


class _Ballots(NamedTuple):
    found: Found
    labels: Floats
    votes: Floats  # each neighbour's share
    trees: Array | None  # their predictions
    rest: Floats  # their share


@dataclass(frozen=True)
class NeighbourModel:
    encoding: Encoding
    reference: Reference
    origins: Indices  # each reference row's place in the training frame, ascending
    count: int
    target: Column | None
    labels: Floats
    weights: Floats  # how many training rows each reference row stands for
    trees: Boosted | None = None  # they take a part of the vote, where that helps held-out rows
    proof: Proof | None = None

    def __post_init__(self) -> None:
        shapes = {
            part.shape for part in (self.reference.order, self.origins, self.labels, self.weights)
        }
        require(len(shapes) == 1, "a label for each reference row")
        require(
            not self.trees or within(self.trees.predictors, len(self.encoding.columns)), "trees"
        )

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        target: Column | None = None,
        labels: Floats | None = None,
        *,
        count: int = 15,
        metric: MetricName = "weighted",
        limit: int = 50_000,
        weights: Floats | None = None,
        sentinels: Sentinels = NO_SENTINELS,
    ) -> Self:
        """`labels` are encoded by `target`. Rows with no label, or no known cell, take no part."""
        if metric not in get_args(MetricName):
            raise ValueError(f"metric must be one of {get_args(MetricName)}, not {metric!r}")
        if frame.shape[1] > MAX_COLUMNS:
            raise ValueError(f"{frame.shape[1]} columns is past the limit of {MAX_COLUMNS}")
        labels = np.zeros(len(frame)) if labels is None else labels
        weights = np.ones(len(frame)) if weights is None else weights
        if isinstance(target, NumberColumn):
            target = _with_rare_segments(target, labels, frame)
        usable = np.flatnonzero(target.usable(labels) if target else np.ones(len(frame)))
        if not len(usable):
            raise ValueError("no row has a label to learn from")
        strata = labels[usable] if isinstance(target, CategoryColumn) else np.zeros(len(usable))
        kept, stands_for = _sample(strata.astype(np.int64), limit)
        origins = usable[kept]
        frame, labels, weights = frame.iloc[origins], labels[origins], weights[origins] * stands_for
        encoding = Encoding.fit(frame, sentinels=sentinels)
        if not encoding.columns:
            raise ValueError("no number, category or boolean column to find neighbours by")
        table, rows = encoding.table(encoding.values(frame)), np.arange(len(frame))
        columns = np.arange(len(encoding.columns))
        shuffled = np.random.default_rng(0).permutation(rows)
        classes = len(target.categories) if isinstance(target, CategoryColumn) else 0
        folds = Folds.for_size(len(rows))
        lesson = Lesson(
            encoding, with_some_gaps(table), columns, shuffled, labels[shuffled], classes, folds
        )
        trees = None
        if metric == "ratio":
            measure = Metric.ratio(encoding, columns)
        elif target is None or not np.ptp(labels):
            measure = Metric.weighted(encoding, table, rows, dict.fromkeys(columns.tolist(), 1.0))
        else:
            trees = fit_boosted(lesson) if len(rows) >= _FEWEST_FOR_TREES else None
            importance = column_weights(lesson, trees.importance if trees else None)
            measure = Metric.weighted(
                encoding, table, rows, importance, labels if classes <= 2 else None
            )
        reference = Reference.of(measure, table, rows)
        model = cls(encoding, reference, origins, count, target, labels, weights / weights.min())
        return model._evaluated(lesson, trees) if target else model

    @property
    def classes(self) -> int:
        return len(self.target.categories) if isinstance(self.target, CategoryColumn) else 0

    @property
    def prior(self) -> Floats:
        """Each class's share of the training rows, or the target's mean."""
        if self.classes:
            totals = np.bincount(self.labels.astype(np.int64), self.weights, self.classes)
            return totals / totals.sum()
        return np.array(np.average(self.labels, weights=self.weights))

    @property
    def trivial_guess(self) -> float:
        return float(self.prior.argmax() if self.classes else self.prior)

    def neighbours(self, frame: pd.DataFrame, count: int, own_rows: Indices | None = None) -> Found:
        return Found(*self._each_chunk(frame, own_rows, count, lambda found, *_: found))

    def estimates(self, frame: pd.DataFrame) -> Floats:
        """Each class's probability, or the number. A row with no neighbour gets the prior."""

        def estimate(found: Found, table: Table, _: Indices) -> tuple[Floats]:
            return (self._estimates(self._ballots(found, self._ask_trees(table))),)

        return self._each_chunk(frame, None, self.count, estimate)[0]

    def score(self, frame: pd.DataFrame, own_rows: Indices | None = None) -> Scores:
        """`own_rows` gives each row's place in the reference set, or NOBODY."""

        def score(found: Found, table: Table, own: Indices) -> Scores:
            # The trees have seen a reference row's label, so they get no say on that row.
            return self._scores(self._ballots(found, self._ask_trees(table), own == NOBODY))

        return Scores(*self._each_chunk(frame, own_rows, self.count, score))

    def _each_chunk(
        self,
        frame: pd.DataFrame,
        own_rows: Indices | None,
        count: int,
        summarise: Callable[[Found, Table, Indices], tuple[Array, ...]],
    ) -> list[Array]:
        def search(part: slice) -> tuple[Array, ...]:
            table = self.encoding.table(self.encoding.values(frame.iloc[part], threads=1))
            points = self.reference.metric.place(table, np.arange(table.rows))
            own = np.full(table.rows, NOBODY) if own_rows is None else own_rows[part]
            return summarise(self.reference.nearest(points, count, own), table, own)

        largest = max(_CHUNK_CELLS // max(len(self.encoding.columns), count), 2048)
        parts = in_threads(search, chunks(len(frame), largest, 512))
        return [np.concatenate(field) for field in zip(*parts, strict=True)]

    def _ask_trees(self, table: Table) -> Array | None:
        return self.trees.predict(table, np.arange(table.rows)) if self.trees else None

    def _ballots(self, found: Found, trees: Array | None, new: Flags | bool = True) -> _Ballots:
        votes = (
            found.closeness(0 if self.reference.metric.is_ratio else 1) * self.weights[found.rows]
        )
        rest = np.full(len(votes), 0.0 if trees is None else _TREES_SHARE) * new
        votes *= ((1 - rest) / np.maximum(votes.sum(axis=1), 1e-300))[:, None]
        return _Ballots(found, self.labels[found.rows], votes, trees, rest)

    def _estimates(self, ballots: _Ballots) -> Floats:
        found, labels, votes, trees, rest = ballots
        if self.classes:
            cells = labels.astype(np.int64) + self.classes * np.arange(len(labels))[:, None]
            tallies = np.bincount(cells.ravel(), votes.ravel(), len(labels) * self.classes)
            estimates = tallies.reshape(-1, self.classes).astype(np.float64, copy=False)
        else:
            estimates = np.sum(labels * votes, axis=1)
        if trees is not None:
            estimates += (rest * trees.T).T
        alone = found.rows[:, 0] == NOBODY
        if alone.any():
            estimates[alone] = self.prior
        return estimates / estimates.sum(axis=1, keepdims=True) if self.classes else estimates

    def _scores(self, ballots: _Ballots) -> Scores:
        found, labels, votes, trees, rest = ballots
        present = found.rows != NOBODY
        counts = present.sum(axis=1)
        gate = np.where(counts, 1.0, np.nan)
        distance = gate * np.sum(found.distances, axis=1, where=present) / np.maximum(counts, 1)
        if self.target is None:
            return Scores(gate * np.nan, gate * np.nan, distance)
        if self.classes:
            prediction, confidence = elect(labels, votes, trees, rest)
        else:
            prediction = self._estimates(ballots)
            variance = np.sum(votes * (labels - prediction[:, None]) ** 2, axis=1) / (1 - rest)
            confidence = np.maximum(1 - np.sqrt(variance) / (self.labels.std() or 1), 0)
        return Scores(gate * prediction, gate * np.minimum(confidence, 1), distance)

    def _evaluated(self, lesson: Lesson, trees: BoostedFit | None) -> Self:
        """Score reference rows by the others, and keep the trees only if they improve that."""
        held = lesson.rows[: min(lesson.folds.held, 2500)]
        truth, weights = self.labels[held], self.weights[held]
        found = self.reference.among_themselves(held, self.count)

        def squared_error(predictions: Array | None) -> float:
            expected = truth[:, None] == np.arange(self.classes) if self.classes else truth
            return float(
                np.sum((self._estimates(self._ballots(found, predictions)) - expected) ** 2)
            )

        predictions = None
        # Trees learn from the sample as it is, so they would undo its weights.
        if trees and self.classes <= MAX_CLASSES and self.weights.max() < 1.1:
            predictions = trees.held_out[: len(held)]
            if squared_error(predictions) >= squared_error(None):
                predictions = None
        plain = self.trivial_guess
        guesses = np.nan_to_num(
            self._scores(self._ballots(found, predictions)).prediction, nan=plain
        )
        error, baseline = (
            float(np.average(lesson.losses(values), weights=weights))
            ** (1 if self.classes else 0.5)
            for values in (guesses, np.full(len(held), plain))
        )
        main = [self.encoding.names[axis.column] for axis in self.reference.metric.axes[:5]]
        measure = "error rate" if self.classes else "RMSE"
        proof = Proof("knn", error < baseline, measure, error, baseline, len(held), main)
        return replace(
            self, trees=trees.model if trees and predictions is not None else None, proof=proof
        )


def _with_rare_segments(target: NumberColumn, labels: Floats, frame: pd.DataFrame) -> NumberColumn:
    """The target, with a range that takes in the outliers that some column explains."""
    if (
        target.outliers(labels).sum() < FEWEST_OUTLIERS
        or not (encoding := Encoding.fit(frame)).columns
    ):
        return target
    table, gates = encoding.table(encoding.values(frame)), np.arange(len(encoding.columns))
    found = find_rare_segments(target, labels, encoding, table, gates)
    reached = np.concatenate([[target.low, target.high], *(rare.values for rare in found)])
    return replace(target, low=float(reached.min()), high=float(reached.max()))


def _sample(strata: Indices, limit: int) -> tuple[Indices, Floats]:
    """At most `limit` rows, with some of every stratum, and how many rows each stands for."""
    if len(strata) <= limit:
        return np.arange(len(strata)), np.ones(len(strata))
    sizes = np.bincount(strata)
    floor = np.minimum(sizes, np.clip(limit // (4 * np.count_nonzero(sizes)), 1, _RARE))
    rare = sizes * limit / len(strata) < floor
    share = max(limit - floor[rare].sum(), 0) / max(sizes[~rare].sum(), 1)
    quotas = np.where(rare, floor, np.maximum(sizes * share, 1).astype(np.int64))
    shuffled = np.random.default_rng(0).permutation(len(strata))
    ranks = pd.Series(strata[shuffled]).groupby(strata[shuffled]).cumcount().to_numpy()
    kept = np.sort(shuffled[ranks < quotas[strata[shuffled]]][:limit])
    return kept, (sizes / np.maximum(quotas, 1))[strata[kept]]
