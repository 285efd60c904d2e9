"""What every method is asked, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from timv_core.arrays import Floats, Indices
from timv_core.columns import CategoryColumn
from timv_core.encoding import Encoding, Table
from timv_core.folds import Folds


class Guess(NamedTuple):
    value: Floats  # a number, or a category's place
    certainty: Floats  # for a category, the method's own uncalibrated probability


@dataclass(frozen=True)
class Lesson:
    """One thing to learn: the shuffled rows where it is known, and the columns that may help."""

    encoding: Encoding
    table: Table
    predictors: Indices
    rows: Indices
    truth: Floats  # for each of `rows`
    classes: int  # the number of categories, or 0 for a number
    folds: Folds
    column: int | None = None  # where the truth is one of the table's columns
    leanings: Floats | None = None  # where a Gaussian covers it: its use of each column

    @classmethod
    def of_column(cls, encoding: Encoding, table: Table, column: int, predictors: Indices) -> Self:
        treatment, values = encoding.columns[column], table.values[column]
        rows = np.random.default_rng(column).permutation(np.flatnonzero(treatment.usable(values)))
        classes = len(treatment.categories) if isinstance(treatment, CategoryColumn) else 0
        others, folds = predictors[predictors != column], Folds.for_size(len(rows))
        return cls(encoding, table, others, rows, values[rows], classes, folds, column)

    def losses(self, values: Floats) -> Floats:
        """The squared error, or 1 for a wrong category, of guesses for the first rows."""
        truth = self.truth[: len(values)]
        return (values != truth).astype(np.float64) if self.classes else (values - truth) ** 2


@dataclass(frozen=True)
class Constant:
    """The mean, or the commonest category."""

    value: float
    certainty: float

    @classmethod
    def fit(cls, lesson: Lesson) -> Self:
        if lesson.classes:
            return cls(0.0, float(np.mean(lesson.truth == 0)))
        return cls(float(lesson.truth.mean()), 0.0)

    def guess(self, table: Table, rows: Indices) -> Guess:
        return Guess(np.full(len(rows), self.value), np.full(len(rows), self.certainty))
