"""Which columns might be given by a formula, and from which others, judged by correlations."""

from typing import NamedTuple

import numpy as np

from timv_core.compute.arrays import Floats, Indices
from timv_core.compute.compiled import kernel

MOST_TERMS = 12
_FEWEST_ROWS = 20  # that know both columns, for a correlation
_LEAST_GAIN = 12  # times what chance would explain, for a term to be taken
_LEAST_LEFT = 0.01  # of a variance; with gaps, correlations are too rough to explain more


class Screening(NamedTuple):
    correlations: Floats
    explained: Floats  # the share of each column's variance
    chosen: Indices  # by which columns, and then -1

    def terms(self, column: int) -> list[int]:
        return [other for other in self.chosen[column].tolist() if other >= 0]


def screen(values: Floats) -> Screening:
    """`values` has a row for each column. Each pair is judged on the rows that know both."""
    known = np.isfinite(values).astype(np.float64)
    cells = np.where(known, values, 0)
    cells = (cells - (cells.sum(axis=1) / known.sum(axis=1).clip(min=1))[:, None]) * known
    counts, sums, squares = known @ known.T, cells @ known.T, cells**2 @ known.T
    with np.errstate(all="ignore"):
        spreads = np.sqrt(squares - sums**2 / counts)
        correlations = (cells @ cells.T - sums * sums.T / counts) / (spreads * spreads.T)
    correlations[~(np.abs(correlations) < 2) | (counts < _FEWEST_ROWS)] = 0
    return Screening(correlations, *_select(correlations, counts))


@kernel
def _select(correlations: Floats, counts: Floats) -> tuple[Floats, Indices]:
    """Forward selection for each column, by a Cholesky factor that grows a column at a time."""
    size = len(correlations)
    explained, chosen = np.zeros(size), np.full((size, MOST_TERMS), -1)
    factor, shared, own = np.empty((MOST_TERMS, size)), np.empty(size), np.empty(size)
    for target in range(size):
        for other in range(size):
            shared[other], own[other] = correlations[target, other], other != target
        for step in range(MOST_TERMS):
            left, best, most = 1 - explained[target], -1, 0.0
            for other in range(size):
                if own[other] > _LEAST_LEFT:
                    gain = shared[other] ** 2 / own[other]
                    # A column that few rows know must not stand in for one that all do.
                    evidence = gain * counts[target, other]
                    if evidence > max(most, _LEAST_GAIN * left):
                        best, most = other, evidence
            if best < 0 or left < _LEAST_LEFT:
                break
            chosen[target, step], explained[target] = (
                best,
                explained[target] + shared[best] ** 2 / own[best],
            )
            root = np.sqrt(own[best])
            weight = shared[best] / root
            for other in range(size):
                part = correlations[best, other]
                for earlier in range(step):
                    part -= factor[earlier, best] * factor[earlier, other]
                factor[step, other] = part / root
            for other in range(size):
                shared[other] -= weight * factor[step, other]
                own[other] -= factor[step, other] ** 2
            own[best] = 0
    return explained, chosen
