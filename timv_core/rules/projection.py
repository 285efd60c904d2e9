"""Kernels that project a row's estimates onto its relations. The least certain moves most."""

import numpy as np

from timv_core.compute.arrays import Floats, Indices
from timv_core.compute.compiled import without_refcounts
from timv_core.rules.deduction import (
    NO_RULE,
    VALUE,
    count_gaps,
    excess,
    term_value,
)
from timv_core.rules.network import EQUATION, ORDER, Network

# A plan has, for each column: the estimate, its variance and its chance; the rule to name if it
# moves; where the projection aims it; and its share of a step of that projection.
GUESS, VARIANCE, GUESS_CHANCE, CAUSE, AIM, SHARE = range(6)
_MOST_SWEEPS = 12  # of the projection, which need not converge: fixing the values does the rest


@without_refcounts
def _slope(net: Network, rule: int, column: int, row: Floats) -> float:
    slope = 0.0
    for term in range(net.rules[rule].start, net.rules[rule].stop):
        value, power, _ = term_value(net, term, row, column)
        if power:
            slope += value * power * row[VALUE, column] ** (power - 1.0)
    return slope


@without_refcounts
def _project_onto(net: Network, rule: int, row: Floats, aims: Floats, plan: Floats) -> bool:
    """One step of least squares, weighted by the variances. Return whether anything moved."""
    own = net.rules[rule]
    distance, total = excess(net, rule, aims)
    if not distance:
        return False
    if own.kind == EQUATION:
        distance = total - (own.low + own.high) / 2
    spread = 0.0
    for link in range(own.first, own.last):
        column = net.links[link]
        slope = _slope(net, rule, column, aims) if np.isnan(row[VALUE, column]) else 0.0
        value, limits = aims[VALUE, column], net.columns[column]
        # A value at the end of its range leaves the rest of the way to the others.
        is_stuck = value <= limits.low if slope * distance > 0 else value >= limits.high
        plan[SHARE, column] = 0.0 if is_stuck or not slope else slope * plan[VARIANCE, column]
        spread += slope * plan[SHARE, column]
    if not 0 < spread < np.inf:
        return False
    for link in range(own.first, own.last):
        column = net.links[link]
        if plan[SHARE, column] and plan[CAUSE, column] == NO_RULE:
            plan[CAUSE, column] = rule
        value, limits = aims[VALUE, column], net.columns[column]
        moved = value - plan[SHARE, column] * distance / spread
        aims[VALUE, column] = min(max(moved, min(value, limits.low)), max(value, limits.high))
    return True


@without_refcounts
def project(net: Network, row: Floats, gaps: Indices, aims: Floats, plan: Floats) -> None:
    for column in gaps:
        value = row[VALUE, column]
        aims[VALUE, column] = plan[GUESS, column] if np.isnan(value) else value
    for _ in range(_MOST_SWEEPS):
        has_moved = False
        for column in gaps:
            if np.isnan(row[VALUE, column]):
                for link in range(net.columns[column].start, net.columns[column].stop):
                    rule = net.links[link]
                    if net.rules[rule].kind <= ORDER and not count_gaps(net, rule, aims):
                        has_moved |= _project_onto(net, rule, row, aims, plan)
        if not has_moved:
            break
    for column in gaps:
        plan[AIM, column] = aims[VALUE, column]
