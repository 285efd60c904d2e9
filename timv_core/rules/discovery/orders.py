"""Finding the pairs of columns of which one is never below the other."""

from fractions import Fraction

import numpy as np

from timv_core.compute.arrays import Floats, Indices
from timv_core.compute.compiled import kernel
from timv_core.rules.parsing import Formula
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.stating import as_rule, name_of

_SCREENED_ROWS = 1000
_MOST_ORDERS = 50
# If the rows were shuffled, this many and this share of them would have to break it.
_FEWEST_BY_CHANCE, _LEAST_CHANCE = 20, 0.05
_MOST_CHANCE_SHARE = 0.05  # of those may really break it
_MOST_BROKEN = 0.015
_FEW_BROKEN = 0.001  # with more, they must be mistakes, and not the tail of a bell curve
_EDGE_ROWS = 5  # for each of them, that lie closer to the limit than they do


def find_orders(
    quantities: list[Quantity], numbers: dict[str, Floats], known: list[Relation]
) -> list[Relation]:
    """Numbers that share a `known` relation need none, as a sum already bounds its parts."""
    if len(quantities) < 2:
        return []
    values = np.array([numbers[own.name][:_SCREENED_ROWS] for own in quantities])
    by_chance = _screen_orders(np.where(np.isinf(values), np.nan, values))
    operands, found = {own.name: own for own in quantities}, list[Relation]()
    ranked = np.argsort(-by_chance, axis=None, kind="stable")[: np.count_nonzero(by_chance)]
    for place in ranked[: 4 * _MOST_ORDERS].tolist():
        high, low = (quantities[part] for part in divmod(place, len(quantities)))
        shared = [own for own in known if {high.name, low.name} <= {*own.columns}]
        is_covered = any(not own.is_equation or not high.is_date for own in shared)
        if (
            is_covered
            or high.is_date != low.is_date
            or not _is_no_chance(numbers[high.name], numbers[low.name])
        ):
            continue
        order = Formula({((high.name, 1),): Fraction(1), ((low.name, 1),): Fraction(-1)}, True)
        rule = as_rule(order, name_of(order), "found", dict(operands), numbers)
        assert isinstance(rule, Relation)
        found.append(rule)
    return found[:_MOST_ORDERS]


def _is_no_chance(high: Floats, low: Floats) -> bool:
    known = np.isfinite(high) & np.isfinite(low)
    high, low = high[known], low[known]
    # An area is never below a count of baths only because both are 0 together.
    margins, by_chance = high - low, np.sum((high < np.roll(low, 1)) & (high != 0))
    shortfalls = -margins[margins < 0]
    most = min(_MOST_BROKEN * len(margins), _MOST_CHANCE_SHARE * by_chance)
    if by_chance < max(_FEWEST_BY_CHANCE, _LEAST_CHANCE * len(margins)) or len(shortfalls) > most:
        return False
    if np.sum(margins > 0) <= most:  # they are equal
        return False
    if len(shortfalls) <= _FEW_BROKEN * len(margins):
        return True
    at_the_edge = np.sum((margins >= 0) & (margins < np.median(shortfalls) / 2))
    return bool(at_the_edge >= _EDGE_ROWS * len(shortfalls))


@kernel
def _screen_orders(values: Floats) -> Indices:
    """For each pair whose first is seldom below its second: how often it would be by chance."""
    found = np.zeros((len(values), len(values)), np.int64)
    for high in range(len(values)):
        for low in range(len(values)):
            broken = by_chance = 0
            for row in range(1, values.shape[1]):
                broken += values[high, row] < values[low, row]
                by_chance += values[high, row] < values[low, row - 1]
                if broken > 4 + 2 * _MOST_CHANCE_SHARE * by_chance or (
                    row == 200 and not by_chance
                ):
                    by_chance = 0
                    break
            found[high, low] = by_chance if high != low else 0
    return found
