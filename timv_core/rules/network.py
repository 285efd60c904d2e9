"""The rules as flat arrays, for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from timv_core.compute.arrays import Array, Floats, Indices
from timv_core.compute.compiled import inlined, kernel
from timv_core.data.columns import CategoryEncoder
from timv_core.rules.lookup_rule import FIRST, HIGH, LOW, SECOND, Lookup
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import LARGEST, LAST_DAY, Relation

Operand = Quantity | CategoryEncoder

EQUATION, ORDER, TABLE, VALUES, RANGES = range(5)  # the kinds of rule
_KINDS = {"table": TABLE, "values": VALUES, "ranges": RANGES}
_LARGEST_INT64 = 2.0**63 - 2**20  # less what a double cannot tell from it
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MARGIN = 0.25  # of a range: a value so far outside it is still plausible


def _record(floats: str, integers: str) -> np.dtype:
    return np.dtype([*((n, "f8") for n in floats.split()), *((n, "i8") for n in integers.split())])


# `start` and `stop` are a range of the next array down: a column's rules in `links`, a rule's
# terms or entries, and a term's factors. `first` and `last` are a rule's columns in `links`.
_COLUMN = _record("steps finest floor low high margin largest", "labels start stop")
_RULE = _record(
    "low high noise confidence", "kind broken is_strict start stop first last slot mask"
)
_TERM = _record("coefficient", "start stop")
_FACTOR = _record("", "column power")


class Network(NamedTuple):
    columns: Array
    rules: Array
    terms: Array
    factors: Array
    links: Indices  # a lookup's columns are its keys and then its value
    # A lookup's entries are followed by as many again for each key, turned round: from the other
    # key and the value to that key.
    entries: Floats
    # A hash table for each lookup, from `slot` on, of `mask` + 1 places among its entries or -1
    slots: Indices


def network_of(operands: Sequence[Operand], rules: Sequence[Relation | Lookup]) -> Network:
    places = {operand.name: place for place, operand in enumerate(operands)}
    terms: list[tuple[float, int, int]] = []
    factors: list[tuple[int, int]] = []
    links: list[int] = []
    rules_of: list[list[int]] = [[] for _ in operands]
    records: list[tuple[float, ...]] = []
    entries, stop, slots, slot = [np.empty((0, 4))], 0, [np.empty(0, np.int64)], 0
    for number, rule in enumerate(rules):
        own = [places[name] for name in rule.columns]
        span: tuple[int, ...] = len(links), len(links) + len(own)
        links += own
        for place in own:
            rules_of[place].append(number)
        if isinstance(rule, Lookup):
            ends = stop, stop + len(rule.entries)
            slots.append(_hash_table(np.ascontiguousarray(rule.entries)))
            span, slot = (*span, slot, len(slots[-1]) - 1), slot + len(slots[-1])
            records.append(
                (0, 0, 0, rule.confidence, _KINDS[rule.reach], rule.broken, 0, *ends, *span)
            )
            entries += [
                rule.entries,
                *(_turned(rule.entries, key) for key in range(len(rule.keys))),
            ]
            stop += len(own) * len(rule.entries)
            continue
        kind, ends = (
            EQUATION if rule.is_equation else ORDER,
            (len(terms), len(terms) + len(rule.terms)),
        )
        limits = rule.low, rule.high, rule.noise, rule.confidence
        records.append((*limits, kind, rule.broken, rule.is_strict, *ends, *span, 0, 0))
        for term, coefficient in rule.polynomial.items():
            terms.append((float(coefficient), len(factors), len(factors) + len(term)))
            factors += [(places[name], power) for name, power in term]
    columns = []
    for operand, numbers in zip(operands, rules_of, strict=True):
        columns.append((*_limits(operand), len(links), len(links) + len(numbers)))
        links += numbers
    return Network(
        np.array(columns, _COLUMN),
        np.array(records, _RULE),
        np.array(terms, _TERM),
        np.array(factors, _FACTOR),
        np.array(links, np.int64),
        np.concatenate(entries),
        np.concatenate(slots),
    )


@inlined
def hash_of(first: float, second: float) -> int:
    bits = np.float64(first + 0.0).view(np.uint64) * _MIXER
    bits = ((bits >> np.uint64(32)) ^ bits) + np.float64(second + 0.0).view(np.uint64)
    bits = ((bits >> np.uint64(32)) ^ bits) * _MIXER
    return np.int64(bits >> np.uint64(32))  # type: ignore[return-value]


@kernel
def _hash_table(entries: Floats) -> Indices:
    slots = np.full(2 ** int(np.log2(len(entries) + 1) + 2), -1)
    for place in range(len(entries)):
        slot = hash_of(entries[place, FIRST], entries[place, SECOND]) & (len(slots) - 1)
        while slots[slot] >= 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = place
    return slots


def _limits(operand: Operand) -> tuple[float, ...]:
    if isinstance(operand, CategoryEncoder):
        return 0, 0, -np.inf, -np.inf, np.inf, 0, np.inf, max(len(operand.categories), 1)
    floor = 0 if operand.low >= 0 and not operand.is_date else -np.inf
    margin = np.inf if operand.is_date else _MARGIN * (operand.high - operand.low)
    is_int64 = operand.finest == 1 and operand.high < _LARGEST_INT64
    largest = LAST_DAY if operand.is_date else _LARGEST_INT64 if is_int64 else LARGEST
    return operand.steps, operand.finest, floor, operand.low, operand.high, margin, largest, 0


def _turned(entries: Floats, key: int) -> Floats:
    """The keys of one value are in order, so the label that was commonest in training is first."""
    turned = entries[:, [SECOND - key, LOW, FIRST + key, HIGH]]
    return turned[np.lexsort(turned[:, [LOW, SECOND, FIRST]].T)]
