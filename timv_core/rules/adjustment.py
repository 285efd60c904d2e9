"""Kernels that move a row's estimates as little as needed for it to obey every rule.

The estimates are projected onto the relations, so that the least certain moves most. Then they are
fixed one by one, the most certain first, each at the nearest valid value that leaves the others
a way out. The last one of an equation is thereby deduced, so the row is right after rounding.
"""

import numpy as np

from timv_core.compute.arrays import Array, Floats, Indices
from timv_core.compute.compiled import kernel, without_refcounts
from timv_core.rules.deduction import (
    CHANCE,
    NO_RULE,
    RULE,
    VALUE,
    allowed,
    broken_rule,
    chance_through,
    count_gaps,
    excess,
    load,
    propagate,
    term_value,
)
from timv_core.rules.lookup_rule import FIRST, HIGH, LOW, SECOND
from timv_core.rules.network import EQUATION, ORDER, TABLE, VALUES, Network

# A plan has, for each column: the estimate, its variance and its chance; the rule to name if it
# moves; where the projection aims it; and its share of a step of that projection.
_GUESS, _VARIANCE, _CHANCE, _CAUSE, _AIM, _SHARE = range(6)
_MOST_SWEEPS = 12  # of the projection, which need not converge: fixing the values does the rest
_GIVEN, _ROW, _TRIAL, _BEST = range(4)  # the copies of a row that are worked on
_MOST_TRIES, _MOST_COMPARED = 64, 8  # values for one cell, and those among them that break nothing
_MOST_ENTRIES = 2000
_SMALL_COST, _CONFLICT_COST = 0.25, 1e12
_LABEL_COST = 1.0  # of any change to a label, which is then wholly wrong if it was right
_RIVALS = 2  # labels that share the chance that the likeliest one leaves
_SPREAD_STEPS = 10  # that span one standard error of a number with no grid
_UNSURE = 0.5  # a label with a lower chance waits for the numbers
# The orders in which a row's cells may be fixed
_BY_CERTAINTY, _LABELS_FIRST, _LABELS_LAST, _BACKWARDS = range(4)

_Choices = tuple[int, int, int, int]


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
        plan[_SHARE, column] = 0.0 if is_stuck or not slope else slope * plan[_VARIANCE, column]
        spread += slope * plan[_SHARE, column]
    if not 0 < spread < np.inf:
        return False
    for link in range(own.first, own.last):
        column = net.links[link]
        if plan[_SHARE, column] and plan[_CAUSE, column] == NO_RULE:
            plan[_CAUSE, column] = rule
        value, limits = aims[VALUE, column], net.columns[column]
        moved = value - plan[_SHARE, column] * distance / spread
        aims[VALUE, column] = min(max(moved, min(value, limits.low)), max(value, limits.high))
    return True


@without_refcounts
def _project(net: Network, row: Floats, gaps: Indices, aims: Floats, plan: Floats) -> None:
    for column in gaps:
        value = row[VALUE, column]
        aims[VALUE, column] = plan[_GUESS, column] if np.isnan(value) else value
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
        plan[_AIM, column] = aims[VALUE, column]


@without_refcounts
def _first_after(entries: Floats, start: int, stop: int, first: float, second: float) -> int:
    """The place of the first entry with a later key."""
    while start < stop:
        middle = (start + stop) // 2
        own = entries[middle, FIRST]
        if own < first or (own == first and entries[middle, SECOND] <= second):
            start = middle + 1
        else:
            stop = middle
    return start


@without_refcounts
def _keys_for(net: Network, rule: int, column: int, row: Floats) -> tuple[int, int]:
    """The turned entries that hold this key column's choices, given the rule's other columns."""
    own = net.rules[rule]
    key = int(net.links[own.first] != column)
    size = own.stop - own.start
    start, stop = own.stop + key * size, own.stop + (key + 1) * size
    other = row[VALUE, net.links[own.first + 1 - key]] if own.last - own.first > 2 else 0.0
    value = row[VALUE, net.links[own.last - 1]]
    stop = _first_after(net.entries, start, stop, other, value)
    if (
        stop == start
        or net.entries[stop - 1, FIRST] != other
        or net.entries[stop - 1, HIGH] < value
    ):
        return stop, stop
    below = np.nextafter(net.entries[stop - 1, SECOND], -np.inf)
    return _first_after(net.entries, start, stop, other, below), stop


@without_refcounts
def _choices(net: Network, column: int, row: Floats) -> _Choices:
    """The fewest entries to which a lookup narrows a gap: their range, the part of each that holds
    the value, and the rule. These are the keys of a known value, or the values of an open key."""
    best, lowest = (0, 0, 0, NO_RULE), 2 * len(net.entries) + 1
    for link in range(net.columns[column].start, net.columns[column].stop):
        rule = net.links[link]
        own = net.rules[rule]
        if own.kind < TABLE or own.kind == VALUES:
            continue
        gaps, is_key = count_gaps(net, rule, row), net.links[own.last - 1] != column
        if is_key and gaps == 1:
            start, stop = _keys_for(net, rule, column, row)
            found = start, stop, LOW, rule
        elif not is_key and own.kind == TABLE and gaps == own.last - own.first == 2:
            found = own.stop, 2 * own.stop - own.start, SECOND, rule
        else:
            continue
        # Two keys have a way out in any pair that was never seen, so theirs are the last resort.
        has_one_key, size = own.last - own.first == 2, found[1] - found[0]
        rank = size if has_one_key else size + len(net.entries)
        if (size or (has_one_key and own.stop > own.start)) and rank < lowest:
            best, lowest = found, rank
    return best


@without_refcounts
def _zigzag(attempt: int, middle: float, start: float, stop: float) -> float:
    """The whole number that is so many places away from `middle`, within the limits, or NaN."""
    nearest = min(max(np.round(middle), start), stop)
    both_sides = 2 * min(nearest - start, stop - nearest)
    if attempt <= both_sides:
        side = 1 if (attempt % 2 == 1) == (middle >= nearest) else -1
        return nearest + side * ((attempt + 1) // 2)
    found = start + attempt if nearest - start < stop - nearest else stop - attempt
    return found if start <= found <= stop else np.nan


@without_refcounts
def _nearest_entry(net: Network, start: int, stop: int, part: int, value: float) -> int:
    """Among entries that are in order of that part."""
    low, high = start, stop - 1
    while low < high:
        middle = (low + high) // 2
        if net.entries[middle, part] + net.entries[middle + 1, part] < 2 * value:
            low = middle + 1
        else:
            high = middle
    return low


@without_refcounts
def _candidate(
    net: Network, column: int, row: Floats, plan: Floats, choices: _Choices, attempt: int
) -> float:
    """The cell's values, from the likeliest on. NaN once there are no more."""
    own, aim = net.columns[column], plan[_AIM, column]
    start, stop, part, rule = choices
    if own.labels and not attempt:
        return aim
    if rule != NO_RULE and start == stop and attempt:  # any key without an entry would be luck
        return np.nan
    if own.labels and part == LOW and stop > start:
        return net.entries[start + attempt - 1, LOW] if start + attempt <= stop else np.nan
    if own.labels:
        return attempt - 1.0 if attempt <= own.labels else np.nan
    # A number stays if it can, unless that would leave its open key no entry.
    if stop > start and (attempt or part == SECOND):
        nearest = _nearest_entry(net, start, stop, part, aim)
        place = _zigzag(attempt - (part == LOW), nearest, start, stop - 1)
        return np.nan if np.isnan(place) else net.entries[int(place), part]
    low, high, _ = allowed(net, column, row)
    if not attempt and aim == plan[_GUESS, column] and low <= aim <= high:
        return aim
    if own.steps:
        ends = np.round(low * own.steps), np.round(high * own.steps)
        return _zigzag(max(attempt - 1, 0), aim * own.steps, ends[0], ends[1]) / own.steps + 0.0
    aim, step = min(max(aim, low), high), np.sqrt(plan[_VARIANCE, column]) / _SPREAD_STEPS
    ends = np.ceil((low - aim) / step), np.floor((high - aim) / step)
    return aim + step * _zigzag(attempt, 0.0, ends[0], ends[1])


@without_refcounts
def _copy(source: Floats, target: Floats, columns: Indices) -> None:
    for column in columns:
        for part in (VALUE, CHANCE, RULE):
            target[part, column] = source[part, column]


@without_refcounts
def _strands_a_key(net: Network, row: Floats, before: Floats, gaps: Indices) -> bool:
    """Whether a value was just set for which a lookup has no key, though the key is still open."""
    for column in gaps:
        if np.isnan(row[VALUE, column]):
            start, stop, _, rule = _choices(net, column, row)
            if rule != NO_RULE and start == stop and net.rules[rule].kind == TABLE:
                value = net.links[net.rules[rule].last - 1]
                if np.isnan(before[VALUE, value]):
                    return True
    return False


@without_refcounts
def _chance_of_a_move(net: Network, column: int, row: Floats, choices: _Choices) -> float:
    """A key that was chosen to suit its value is one of that value's keys."""
    start, stop, part, rule = choices
    if part != LOW or start == stop or (stop - start > 1 and not net.columns[column].labels):
        return np.nan
    return chance_through(net, rule, column, row) / (stop - start)


@without_refcounts
def _cost(net: Network, column: int, value: float, plan: Floats, start: int) -> float:
    """How unlikely a value is beside the estimate or the aim, roughly as a log of odds."""
    distance, chance = value - plan[start, column], plan[_CHANCE, column]
    if not (distance and np.isfinite(distance)):
        return 0.0
    if net.columns[column].labels:
        rivals = min(net.columns[column].labels - 1, _RIVALS)
        return np.fmax(2 * np.log(chance * rivals / (1 + 1e-9 - chance)), 0) + _LABEL_COST
    # An estimate's errors have long tails: a mean of zeros and real amounts is far from both.
    return np.log1p(distance**2 / plan[_VARIANCE, column])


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
    row[VALUE, column] = plan[_GUESS, column]
    cause = broken_rule(net, column, row)
    row[VALUE, column] = np.nan
    if cause == NO_RULE:
        cause = int(plan[_CAUSE, column])
    own = net.columns[column]
    return net.links[own.start] if cause == NO_RULE and own.stop > own.start else cause


@without_refcounts
def _fix(net: Network, column: int, gaps: Indices, plan: Floats, rows: Floats) -> bool:
    """Give one cell the value that breaks nothing and costs least, with all that follows."""
    row, trial, best = rows[_ROW], rows[_TRIAL], rows[_BEST]
    cause, least, tried, failed = _cause(net, column, row, plan), np.inf, 0, 0
    choices = _choices(net, column, row)
    # A key may have to suit several lookups, and only a few of its entries will.
    for attempt in range(max(_MOST_TRIES, min(choices[1] - choices[0] + 1, _MOST_ENTRIES))):
        value = _candidate(net, column, row, plan, choices, attempt)
        own_cost = _cost(net, column, value, plan, _AIM)
        if np.isnan(value) or own_cost + _SMALL_COST >= least:
            break
        row[VALUE, column] = value
        is_breaking = broken_rule(net, column, row) != NO_RULE
        row[VALUE, column] = np.nan
        if is_breaking:
            continue
        _copy(row, trial, gaps)
        trial[VALUE, column], trial[CHANCE, column] = value, plan[_CHANCE, column]
        if value != plan[_GUESS, column]:
            trial[CHANCE, column] = _chance_of_a_move(net, column, row, choices)
            trial[RULE, column] = cause
        if propagate(net, trial, gaps) or _strands_a_key(net, trial, row, gaps):
            failed += 1
        else:
            cost, tried = _cost_of_row(net, trial, row, gaps, plan, _AIM), tried + 1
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
        if np.isnan(row[VALUE, column]) and not np.isnan(plan[_GUESS, column]):
            own, chance = net.columns[column], plan[_CHANCE, column]
            if own.labels:
                waits = order == _LABELS_LAST or (order != _LABELS_FIRST and not chance >= _UNSURE)
                rank = (3 if waits else 0) - np.fmax(chance, 0)
            else:
                choices = np.sqrt(plan[_VARIANCE, column]) * own.steps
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
        _project(net, row, gaps, rows[_TRIAL], plan)
        cost += 0.0 if _fix(net, column, gaps, plan, rows) else _CONFLICT_COST
    return cost + min(_cost_of_row(net, row, given, gaps, plan, _GUESS), _CONFLICT_COST / 2)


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
            plan[_GUESS, gap.column], plan[_VARIANCE, gap.column] = gap.guess, gap.variance
            plan[_CHANCE, gap.column] = gap.chance
            if np.isnan(gap.value):
                row[VALUE, gap.column] = gap.guess
        least, has_lookups = 0.0, False
        for gap in own:
            if np.isnan(gap.value):
                if not net.columns[gap.column].labels:
                    gap.low, gap.high, _ = allowed(net, gap.column, given)
                cause = broken_rule(net, gap.column, row)
                gap.value, plan[_CAUSE, gap.column] = gap.guess, cause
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
