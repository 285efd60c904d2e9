"""Kernels that list the values which one gap may take, the likeliest first."""

import numpy as np

from timv_core.compute.arrays import Floats, Indices
from timv_core.compute.compiled import without_refcounts
from timv_core.rules.deduction import (
    NO_RULE,
    VALUE,
    allowed,
    chance_through,
    count_gaps,
)
from timv_core.rules.lookup_rule import FIRST, HIGH, LOW, SECOND
from timv_core.rules.network import TABLE, VALUES, Network
from timv_core.rules.projection import AIM, GUESS, VARIANCE

_SPREAD_STEPS = 10  # that span one standard error of a number with no grid

Choices = tuple[int, int, int, int]  # see `choices_of`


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
def choices_of(net: Network, column: int, row: Floats) -> Choices:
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
def candidate(
    net: Network, column: int, row: Floats, plan: Floats, choices: Choices, attempt: int
) -> float:
    """The cell's values, from the likeliest on. NaN once there are no more."""
    own, aim = net.columns[column], plan[AIM, column]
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
    if not attempt and aim == plan[GUESS, column] and low <= aim <= high:
        return aim
    if own.steps:
        ends = np.round(low * own.steps), np.round(high * own.steps)
        return _zigzag(max(attempt - 1, 0), aim * own.steps, ends[0], ends[1]) / own.steps + 0.0
    aim, step = min(max(aim, low), high), np.sqrt(plan[VARIANCE, column]) / _SPREAD_STEPS
    ends = np.ceil((low - aim) / step), np.floor((high - aim) / step)
    return aim + step * _zigzag(attempt, 0.0, ends[0], ends[1])


@without_refcounts
def strands_a_key(net: Network, row: Floats, before: Floats, gaps: Indices) -> bool:
    """Whether a value was just set for which a lookup has no key, though the key is still open."""
    for column in gaps:
        if np.isnan(row[VALUE, column]):
            start, stop, _, rule = choices_of(net, column, row)
            if rule != NO_RULE and start == stop and net.rules[rule].kind == TABLE:
                value = net.links[net.rules[rule].last - 1]
                if np.isnan(before[VALUE, value]):
                    return True
    return False


@without_refcounts
def chance_of_a_move(net: Network, column: int, row: Floats, choices: Choices) -> float:
    """A key that was chosen to suit its value is one of that value's keys."""
    start, stop, part, rule = choices
    if part != LOW or start == stop or (stop - start > 1 and not net.columns[column].labels):
        return np.nan
    return chance_through(net, rule, column, row) / (stop - start)
