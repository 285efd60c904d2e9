"""Hiding predictors in training, as gaps will hide them when it comes to filling.

Trees cannot know what to do with a gap that they have never met. Only codes are hidden: a cell
keeps its value, and so still serves as the truth for its own column.
"""

from dataclasses import replace

import numpy as np

from timv_core.encoding import Table
from timv_core.guess import Lesson
from timv_core.linear import Gaussian

_LEAST_GAP_SHARE = 0.03
_BORROWING_SHARE = 0.75  # the other rows stay whole, for gaps that come alone
_MOST_LENDERS = 2000


def with_some_gaps(table: Table) -> Table:
    """Every column unknown in at least a few rows."""
    codes, random = table.codes.copy(), np.random.default_rng(0)
    for column in codes:
        if (lacking := _LEAST_GAP_SHARE - np.mean(column == 0)) > 0:
            column[random.random(len(column)) < lacking] = 0
    return replace(table, codes=codes)


def like_its_gaps(lesson: Lesson, gaussian: Gaussian | None) -> Lesson:
    """Where predictors go missing together with the column, its known rows borrow those gaps."""
    table, column = lesson.table, lesson.column
    lenders = np.flatnonzero(np.isnan(table.values[column]))
    if not len(lenders):
        return lesson
    random = np.random.default_rng(column)
    lenders = random.permutation(lenders)[:_MOST_LENDERS]
    gaps, usual = (
        table.codes[np.ix_(lesson.predictors, rows)] == 0
        for rows in (lenders, lesson.rows[:_MOST_LENDERS])
    )
    share = usual.mean(axis=1)
    noise = np.sqrt(share * (1 - share) * (1 / gaps.shape[1] + 1 / usual.shape[1]))
    together = gaps.mean(axis=1) - share > 0.1 + 4 * noise
    if not together.any():
        return lesson
    rows = np.sort(lesson.rows[random.random(len(lesson.rows)) < _BORROWING_SHARE])
    borrowed = gaps[together][:, random.integers(len(lenders), size=len(rows))]
    table = replace(table, codes=table.codes.copy(), hints=np.empty_like(table.hints))
    table.codes[np.ix_(lesson.predictors[together], rows)] *= ~borrowed
    table.codes[column] = 0
    if gaussian:
        table.hints[:, column] = lesson.table.hints[:, column]
        gaussian.write_hints(table, rows)
    return replace(lesson, table=table)
