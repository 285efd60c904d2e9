"""Kernels that work out, for one row, which values the rules leave for each gap."""

import numpy as np

from timv_core.compute.arrays import Array, Flags, Floats, Indices
from timv_core.compute.compiled import inlined_without_refcounts, kernel, without_refcounts
from timv_core.rules.lookup_rule import FIRST, HIGH, LOW, SECOND
from timv_core.rules.network import EQUATION, ORDER, TABLE, Network, hash_of

# A row is three numbers for each column: its value, the chance that this is right, and the rule
# that gave it. A gap's value is NaN. No rule applies to an infinite value.
VALUE, CHANCE, RULE = range(3)
NO_RULE = -1

_KNOWN, _POSITIVE, _SIGNED = range(3)  # what is known of a term's factors
_GRID_SLACK = 1e-6  # of a step: a limit may miss the grid by the rounding of floats
_STRICT_STEP, _STRICT_SHARE = 1e-3, 1e-12  # what keeps a value off a strict limit
_BLURRED = 0.25  # of a step: with more noise, floats cannot tell which value is meant


@inlined_without_refcounts
def term_value(net: Network, term: int, row: Floats, skipped: int) -> tuple[float, int, int]:
    """The product of the known factors but one, that one's power, and what the rest may be."""
    value, power, state = net.terms[term].coefficient, 0, _KNOWN
    for place in range(net.terms[term].start, net.terms[term].stop):
        factor = net.factors[place]
        cell = row[VALUE, factor.column]
        if factor.column == skipped:
            power = factor.power
        elif np.isnan(cell):
            state = max(state, _POSITIVE if net.columns[factor.column].floor == 0 else _SIGNED)
        else:
            for _ in range(abs(factor.power)):
                value = value * cell if factor.power > 0 else value / cell
    return value, power, state if value else _KNOWN


@inlined_without_refcounts
def count_gaps(net: Network, rule: int, row: Floats) -> int:
    """Among the rule's columns, or -1 if it does not apply to the row."""
    gaps = 0
    for link in range(net.rules[rule].first, net.rules[rule].last):
        if np.isinf(row[VALUE, net.links[link]]):
            return -1
        gaps += np.isnan(row[VALUE, net.links[link]])
    return gaps


@inlined_without_refcounts
def _looked_up(net: Network, rule: int, row: Floats) -> tuple[float, float]:
    own = net.rules[rule]
    first = row[VALUE, net.links[own.first]]
    second = row[VALUE, net.links[own.first + 1]] if own.last - own.first > 2 else 0.0
    slot = hash_of(first, second) & own.mask
    while net.slots[own.slot + slot] >= 0:
        at = own.start + net.slots[own.slot + slot]
        if net.entries[at, FIRST] == first and net.entries[at, SECOND] == second:
            return net.entries[at, LOW], net.entries[at, HIGH]
        slot = (slot + 1) & own.mask
    return -np.inf, np.inf


@without_refcounts
def excess(net: Network, rule: int, row: Floats) -> tuple[float, float]:
    """How far a relation's sum lies outside its limits, and the sum."""
    own, total, size = net.rules[rule], 0.0, 0.0
    for term in range(own.start, own.stop):
        value = term_value(net, term, row, -1)[0]
        total, size = total + value, size + abs(value)
    if own.is_strict:
        return min(total - own.low - _STRICT_SHARE * size, 0.0) if total <= own.low else 0.0, total
    if total + own.noise * size < own.low:
        return total - own.low, total
    return total - own.high if total - own.noise * size > own.high else 0.0, total


@inlined_without_refcounts
def is_broken(net: Network, rule: int, row: Floats) -> bool:
    if count_gaps(net, rule, row):
        return False
    own = net.rules[rule]
    if own.kind <= ORDER:
        distance, total = excess(net, rule, row)
        return distance != 0 or (own.is_strict and total == own.low)
    low, high = _looked_up(net, rule, row)
    return not low <= row[VALUE, net.links[own.last - 1]] <= high


@without_refcounts
def _solved(net: Network, rule: int, column: int, row: Floats) -> tuple[float, float, float]:
    """The limits that a relation sets a column, and their noise. It reads `slope * x^power + rest`.

    Other gaps that are never negative still leave one limit.
    """
    own, slope, power, size = net.rules[rule], 0.0, 0, 0.0
    low, high = own.low, own.high
    for term in range(own.start, own.stop):
        value, its_power, state = term_value(net, term, row, column)
        if its_power and (state != _KNOWN or (power and power != its_power)):
            return -np.inf, np.inf, 0.0
        if its_power:
            slope, power = slope + value, its_power
        elif state == _KNOWN:
            low, high, size = low - value, high - value, size + abs(value)
        else:
            low = -np.inf if state == _SIGNED or value > 0 else low
            high = np.inf if state == _SIGNED or value < 0 else high
    if slope == 0 or not np.isfinite(slope + size) or (power != 1 and net.columns[column].floor):
        return -np.inf, np.inf, 0.0
    if own.is_strict:
        step = abs(slope) / net.columns[column].steps if net.columns[column].steps else 0.0
        low += max(_STRICT_STEP * step, _STRICT_SHARE * max(size, 1.0))
    low, high = min(low / slope, high / slope), max(low / slope, high / slope)
    noise = own.noise * size / abs(slope) if own.kind == EQUATION else 0.0
    if power == 1:
        return low, high, noise
    if high <= 0:
        return -np.inf, np.inf, 0.0
    ends = max(low, 0.0) ** (1 / power), high ** (1 / power)
    return min(ends), max(ends), noise / high * min(ends)


@inlined_without_refcounts
def _plausible(
    net: Network, column: int, rule: int, low: float, high: float
) -> tuple[float, float]:
    """Where a rule may fail, a value unlike any that was seen points to a mistake in the row."""
    own = net.columns[column]
    if rule == NO_RULE or net.rules[rule].confidence < 1 or high >= own.floor:
        low = max(low, own.floor)
    if rule != NO_RULE and net.rules[rule].broken:
        low, high = max(low, own.low - own.margin), min(high, own.high + own.margin)
    return max(low, -own.largest), min(high, own.largest)


@inlined_without_refcounts
def _on_grid(low: float, high: float, steps: float) -> tuple[float, float]:
    low, high = np.ceil(low * steps - _GRID_SLACK), np.floor(high * steps + _GRID_SLACK)
    return low / steps + 0.0, high / steps + 0.0


@without_refcounts
def allowed(net: Network, column: int, row: Floats) -> tuple[float, float, int]:
    """The lowest and highest valid value that all rules allow, and the rule that leaves least."""
    own = net.columns[column]
    low, high, only, cause, narrowest = -np.inf, np.inf, np.nan, NO_RULE, np.inf
    for link in range(own.start, own.stop):
        rule, noise = net.links[link], 0.0
        kind, gaps = net.rules[rule].kind, count_gaps(net, rule, row)
        if kind <= ORDER and gaps > 0:
            start, end, noise = _solved(net, rule, column, row)
        elif kind >= TABLE and gaps == 1 and net.links[net.rules[rule].last - 1] == column:
            start, end = _looked_up(net, rule, row)
        else:
            continue
        if start == -np.inf and end == np.inf:
            continue
        low, high = max(low, start - noise), min(high, end + noise)
        # A lookup's value is copied to the last digit, so it comes before an equation's.
        width = -np.inf if kind >= TABLE and start == end else end - max(start, own.floor)
        if cause == NO_RULE or width < narrowest:
            cause, narrowest = rule, width
            is_blurred = noise * own.steps > _BLURRED and (end - start) * own.steps <= 1
            is_point = start == end and (kind >= TABLE or not own.steps)
            only = start if is_point else np.nan
            if is_blurred:
                only = np.round((start + end) / 2 * own.steps) / own.steps
    if cause == NO_RULE or net.rules[cause].kind <= ORDER:
        low, high = _plausible(net, column, cause, low, high)
    if low <= high and low - (high - low) <= only <= high:
        return max(only, low), max(only, low), cause
    if not own.steps:
        return low, high, cause
    first, last = _on_grid(low, high, own.steps)
    if first > last and own.finest > own.steps and net.rules[cause].confidence == 1:
        first, last = _on_grid(low, high, own.finest)
    return first, last, cause


@without_refcounts
def chance_through(net: Network, rule: int, column: int, row: Floats) -> float:
    """That the rule holds, and that the other values which it reads are right."""
    chance = net.rules[rule].confidence
    for link in range(net.rules[rule].first, net.rules[rule].last):
        other = net.links[link]
        if other != column and not np.isnan(row[VALUE, other]):
            chance *= row[CHANCE, other]
    return chance


@without_refcounts
def broken_rule(net: Network, column: int, row: Floats) -> int:
    """One of those that read the column."""
    for link in range(net.columns[column].start, net.columns[column].stop):
        if is_broken(net, net.links[link], row):
            return net.links[link]
    return NO_RULE


@without_refcounts
def propagate(net: Network, row: Floats, gaps: Indices) -> int:
    """Fill each gap that has one possible value, through any chain of rules.

    A gap with none becomes infinite. Return how many do.
    """
    conflicts, has_changed = 0, True
    while has_changed:
        has_changed = False
        for column in gaps:
            if not np.isnan(row[VALUE, column]):
                continue
            low, high, cause = allowed(net, column, row)
            if low < high or cause == NO_RULE:
                continue
            row[VALUE, column], row[RULE, column] = low, cause
            row[CHANCE, column] = chance_through(net, cause, column, row)
            has_changed = True
            if not low <= high < np.inf or broken_rule(net, column, row) != NO_RULE:
                row[VALUE, column] = np.inf
                conflicts += 1
    return conflicts


@without_refcounts
def load(values: Floats, gaps: Array, start: int, row: Floats, columns: Indices) -> int:
    """Copy the row of that gap, and list the columns of its gaps. Return how many there are."""
    for column in range(len(values)):
        row[VALUE, column], row[CHANCE, column] = values[column, gaps[start].row], 1.0
    count = 0
    while start + count < len(gaps) and gaps[start + count].row == gaps[start].row:
        gap = gaps[start + count]
        columns[count], row[VALUE, gap.column] = gap.column, gap.value
        row[CHANCE, gap.column], row[RULE, gap.column] = gap.chance, gap.rule
        count += 1
    return count


@kernel
def deduce(net: Network, values: Floats, gaps: Array) -> None:
    """`gaps` are whole rows' records, as in worksheet.py."""
    row, columns, start = np.empty((3, len(values))), np.empty(len(values), np.int64), 0
    while start < len(gaps):
        count = load(values, gaps, start, row, columns)
        propagate(net, row, columns[:count])
        for gap in gaps[start : start + count]:
            gap.value, gap.rule = row[VALUE, gap.column], row[RULE, gap.column]
            gap.chance = row[CHANCE, gap.column]
        start += count


@kernel
def are_breaking(net: Network, values: Floats, column: int, rows: Indices) -> Flags:
    """Whether each of those known cells breaks a rule."""
    row, found = np.empty((3, len(values))), np.empty(len(rows), np.bool_)
    for place in range(len(rows)):
        for other in range(len(values)):
            row[VALUE, other] = values[other, rows[place]]
        found[place] = broken_rule(net, column, row) != NO_RULE
    return found
