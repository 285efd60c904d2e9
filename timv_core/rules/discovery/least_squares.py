"""Least squares that a few dirty rows cannot pull, and coefficients as people would write them."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from timv_core.compute.arrays import Flags, Floats

_REFITS = 4
_BULK, _OUTLIER = 0.7, 7  # a residual is an outlier at so many times that quantile of them
_RIDGE = 1e-13  # keeps terms that repeat each other from breaking the solver
_SIGMAS = 4
_MOST_DIGITS = 12
_LARGEST_DIVISOR = 1_000_000


class Regression(NamedTuple):
    coefficients: Floats
    constant: float
    errors: Floats  # standard errors of the coefficients
    losses: Floats  # what the sum of squares would gain without each term
    residuals: Floats
    is_inlier: Flags

    @property
    def spread(self) -> float:
        return float(np.sqrt(np.mean(self.residuals[self.is_inlier] ** 2)))


def regress(
    terms: Floats, target: Floats, floor: float, is_inlier: Flags | None = None
) -> Regression:
    """`terms` has a row for each term. A residual below `floor` is never an outlier."""
    is_inlier = np.ones(len(target), bool) if is_inlier is None else is_inlier
    for _ in range(_REFITS):
        used, means, middle = is_inlier, terms[:, is_inlier].mean(axis=1), target[is_inlier].mean()
        centred = terms - means[:, None]
        own = centred[:, used]
        gram = own @ own.T
        sizes = np.sqrt(gram.diagonal())
        scales = np.outer(*[np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)] * 2)
        inverse = np.linalg.inv(gram * scales + _RIDGE * np.eye(len(gram))) * scales
        coefficients, residuals = np.zeros(len(terms)), target - middle
        for _ in range(2):  # the second round wins back the digits that the inverse loses
            coefficients = coefficients + inverse @ (own @ residuals[used])
            residuals = target - middle - coefficients @ centred
        sizes, rank = np.abs(residuals), int(_BULK * len(target))
        is_inlier = sizes <= _OUTLIER * np.partition(sizes, rank)[rank] + floor
        if np.array_equal(is_inlier, used):
            break
    doubts = np.abs(inverse.diagonal())
    errors = np.sqrt(doubts * np.mean(residuals[used] ** 2))
    constant = float(middle - coefficients @ means)
    # Terms that repeat each other cost next to nothing to drop, and the smallest goes first.
    repeats = doubts * gram.diagonal() > 0.01 / _RIDGE
    losses = coefficients**2 * np.where(repeats, 1e-100 * gram.diagonal(), 1 / doubts)
    losses[doubts == 0] = 0  # a constant
    return Regression(coefficients, constant, errors, losses, residuals, used)


def plainest(value: float, error: float) -> Fraction:
    """The number with the fewest digits, or the inverse of one, within a few errors of `value`."""

    def candidates() -> Iterator[Fraction]:
        yield Fraction()
        for digits in range(_MOST_DIGITS):
            own = [Fraction(f"{value:.{digits}e}")]
            if 1 / _LARGEST_DIVISOR < abs(value) < 1:
                own.append(Fraction(1, round(float(f"{1 / value:.{digits}e}"))))
            yield min(own, key=lambda number: abs(number - value))

    reach = _SIGMAS * np.nan_to_num(error) + 10.0 ** (1 - _MOST_DIGITS) * abs(value)
    return next(number for number in candidates() if abs(number - value) <= reach)
