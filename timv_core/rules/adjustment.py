"""Kernels that move a row's estimates as little as needed for it to obey every rule.

The estimates are projected onto the relations, so that the least certain moves most. Then they are
fixed one by one, the most certain first, each at the nearest valid value that leaves the others
a way out. The last one of an equation is thereby deduced, so the row is right after rounding.
"""

import numpy as np

from timv_core.compute.arrays import Array, Floats, Indices
from timv_core.compute.compiled import kernel, without_refcounts
from timv_core.rules.candidates import candidate, chance_of_a_move, choices_of, strands_a_key
from timv_core.rules.deduction import (
    CHANCE,
    NO_RULE,
    RULE,
    VALUE,
    allowed,
    broken_rule,
    load,
    propagate,
)
from timv_core.rules.network import TABLE, Network
from timv_core.rules.projection import AIM, CAUSE, GUESS, GUESS_CHANCE, VARIANCE, project

_GIVEN, _ROW, _TRIAL, _BEST = range(4)  # the copies of a row that are worked on
_MOST_TRIES, _MOST_COMPARED = 64, 8  # values for one cell, and those among them that break nothing
_MOST_ENTRIES = 2000  # of a lookup, among which a key is sought
_SMALL_COST, _CONFLICT_COST = 0.25, 1e12
_LABEL_COST = 1.0  # of any change to a label, which is then wholly wrong if it was right
_RIVALS = 2  # labels that share the chance that the likeliest one leaves
_UNSURE = 0.5  # a label with a lower chance waits for the numbers
# The orders in which a row's cells may be fixed
_BY_CERTAINTY, _LABELS_FIRST, _LABELS_LAST, _BACKWARDS = range(4)


@without_refcounts
def _copy(source: Floats, target: Floats, columns: Indices) -> None:
    for column in columns:
        for part in (VALUE, CHANCE, RULE):
            target[part, column] = source[part, column]


@without_refcounts
def _cost(net: Network, column: int, value: float, plan: Floats, start: int) -> float:
    """How unlikely a value is beside the estimate or the aim, roughly as a log of odds."""
    distance, chance = value - plan[start, column], plan[GUESS_CHANCE, column]
    if not (distance and np.isfinite(distance)):
        return 0.0
    if net.columns[column].labels:
        rivals = min(net.columns[column].labels - 1, _RIVALS)
        return np.fmax(2 * np.log(chance * rivals / (1 + 1e-9 - chance)), 0) + _LABEL_COST
    # An estimate's errors have long tails: a mean of zeros and real amounts is far from both.
    return np.log1p(distance**2 / plan[VARIANCE, column])


@without_refcounts
def _cost_of_row(
    net: Network, row: Floats, before: Floats, gaps: Indices, plan: Floats, start: int
) -> float:
    cost = 0.0
    for column in gaps:
        if np.isnan(before[VALUE, column]):
            cost += _cost(net, column, row[VALUE, column], plan, start)
    return cost


@without_refcounts
def _cause(net: Network, column: int, row: Floats, plan: Floats) -> int:
    """The rule to name if the cell cannot keep its estimate."""
    row[VALUE, column] = plan[GUESS, column]
    cause = broken_rule(net, column, row)
    row[VALUE, column] = np.nan
    if cause == NO_RULE:
        cause = int(plan[CAUSE, column])
    own = net.columns[column]
    return net.links[own.start] if cause == NO_RULE and own.stop > own.start else cause


@without_refcounts
def _fix(net: Network, column: int, gaps: Indices, plan: Floats, rows: Floats) -> bool:
    """Give one cell the value that breaks nothing and costs least, with all that follows."""
    row, trial, best = rows[_ROW], rows[_TRIAL], rows[_BEST]
    cause, least, tried, failed = _cause(net, column, row, plan), np.inf, 0, 0
    choices = choices_of(net, column, row)
    # A key may have to suit several lookups, and only a few of its entries will.
    for attempt in range(max(_MOST_TRIES, min(choices[1] - choices[0] + 1, _MOST_ENTRIES))):
        value = candidate(net, column, row, plan, choices, attempt)
        own_cost = _cost(net, column, value, plan, AIM)
        if np.isnan(value) or own_cost + _SMALL_COST >= least:
            break
        row[VALUE, column] = value
        is_breaking = broken_rule(net, column, row) != NO_RULE
        row[VALUE, column] = np.nan
        if is_breaking:
            continue
        _copy(row, trial, gaps)
        trial[VALUE, column], trial[CHANCE, column] = value, plan[GUESS_CHANCE, column]
        if value != plan[GUESS, column]:
            trial[CHANCE, column] = chance_of_a_move(net, column, row, choices)
            trial[RULE, column] = cause
        if propagate(net, trial, gaps) or strands_a_key(net, trial, row, gaps):
            failed += 1
        else:
            cost, tried = _cost_of_row(net, trial, row, gaps, plan, AIM), tried + 1
            if cost < least or tried == 1:
                least = cost
                _copy(trial, best, gaps)
        if least <= own_cost + _SMALL_COST or tried == _MOST_COMPARED or failed == _MOST_TRIES:
            break
    if tried:
        _copy(best, row, gaps)
    else:
        row[VALUE, column], row[RULE, column] = np.inf, cause
    return tried > 0


@without_refcounts
def _next_to_fix(net: Network, row: Floats, gaps: Indices, plan: Floats, order: int) -> int:
    """Sure labels come first, then numbers by how few values they may take, then other labels."""
    best, lowest = -1, np.inf
    for column in gaps:
        if np.isnan(row[VALUE, column]) and not np.isnan(plan[GUESS, column]):
            own, chance = net.columns[column], plan[GUESS_CHANCE, column]
            if own.labels:
                waits = order == _LABELS_LAST or (order != _LABELS_FIRST and not chance >= _UNSURE)
                rank = (3 if waits else 0) - np.fmax(chance, 0)
            else:
                choices = np.sqrt(plan[VARIANCE, column]) * own.steps
                rank = 1 - 1 / (1 + choices) if own.steps else 1.5
            rank = -rank if order == _BACKWARDS else rank
            if rank < lowest:
                best, lowest = column, rank
    return best


@without_refcounts
def _fix_all(net: Network, gaps: Indices, plan: Floats, order: int, rows: Floats) -> float:
    """Return the cost, in which a gap that no value suits outweighs all else."""
    row, given, cost = rows[_ROW], rows[_GIVEN], 0.0
    _copy(given, row, gaps)
    for _ in gaps:
        column = _next_to_fix(net, row, gaps, plan, order)
        if column < 0:
            break
        project(net, row, gaps, rows[_TRIAL], plan)
        cost += 0.0 if _fix(net, column, gaps, plan, rows) else _CONFLICT_COST
    return cost + min(_cost_of_row(net, row, given, gaps, plan, GUESS), _CONFLICT_COST / 2)


@kernel
def adjust(net: Network, values: Floats, gaps: Array) -> None:
    """After `deduce`, and once the open gaps have their estimates. Each gets its value and limits.

    A gap that no value suits becomes infinite.
    """
    size, start = len(values), 0
    rows, plan, every = np.empty((4, 3, size)), np.empty((6, size)), np.empty(size, np.int64)
    given, row = rows[_GIVEN], rows[_ROW]
    while start < len(gaps):
        count = load(values, gaps, start, given, every)
        own, columns, start = gaps[start : start + count], every[:count], start + count
        for column in range(size):
            for copy in (_ROW, _TRIAL):
                rows[copy, VALUE, column] = given[VALUE, column]
                rows[copy, CHANCE, column] = given[CHANCE, column]
        for gap in own:
            plan[GUESS, gap.column], plan[VARIANCE, gap.column] = gap.guess, gap.variance
            plan[GUESS_CHANCE, gap.column] = gap.chance
            if np.isnan(gap.value):
                row[VALUE, gap.column] = gap.guess
        least, has_lookups = 0.0, False
        for gap in own:
            if np.isnan(gap.value):
                if not net.columns[gap.column].labels:
                    gap.low, gap.high, _ = allowed(net, gap.column, given)
                cause = broken_rule(net, gap.column, row)
                gap.value, plan[CAUSE, gap.column] = gap.guess, cause
                if cause != NO_RULE:
                    least, has_lookups = np.inf, has_lookups or net.rules[cause].kind >= TABLE
        for order in range(_BACKWARDS + 1):
            # The projection has already found the cheapest way to obey relations.
            if least < (_SMALL_COST if has_lookups and order < _BACKWARDS else _CONFLICT_COST):
                break
            cost = _fix_all(net, columns, plan, order, rows)
            if cost < least:
                least = cost
                for gap in own:
                    gap.value, gap.rule = row[VALUE, gap.column], row[RULE, gap.column]
                    gap.chance = row[CHANCE, gap.column]
