"""The rules as flat arrays, for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from timv_core.compute.arrays import Array, Floats, Indices
from timv_core.data.columns import CategoryEncoder
from timv_core.rules.lookup_rule import FIRST, HIGH, LOW, SECOND, SIZE, Lookup
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import LARGEST, LAST_DAY, Relation

Operand = Quantity | CategoryEncoder

EQUATION, ORDER, TABLE, VALUES, RANGES = range(5)  # the kinds of rule
_KINDS = {"table": TABLE, "values": VALUES, "ranges": RANGES}
_LARGEST_INT64 = 2.0**63 - 2**20  # less what a double cannot tell from it
_MARGIN = 0.25  # of a range: a value so far outside it is still plausible


def _record(floats: str, integers: str) -> np.dtype:
    return np.dtype([*((n, "f8") for n in floats.split()), *((n, "i8") for n in integers.split())])


# `start` and `stop` are a range of the next array down: a column's rules in `links`, a rule's
# terms or entries, and a term's factors. `first` and `last` are a rule's columns in `links`.
_COLUMN = _record("steps finest floor low high margin largest", "labels start stop")
_RULE = _record("low high noise confidence", "kind broken is_strict start stop first last")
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


def network_of(operands: Sequence[Operand], rules: Sequence[Relation | Lookup]) -> Network:
    places = {operand.name: place for place, operand in enumerate(operands)}
    terms: list[tuple[float, int, int]] = []
    factors: list[tuple[int, int]] = []
    links: list[int] = []
    rules_of: list[list[int]] = [[] for _ in operands]
    records: list[tuple[float, ...]] = []
    entries, stop = [np.empty((0, 5))], 0
    for number, rule in enumerate(rules):
        own = [places[name] for name in rule.columns]
        span = len(links), len(links) + len(own)
        links += own
        for place in own:
            rules_of[place].append(number)
        if isinstance(rule, Lookup):
            ends = stop, stop + len(rule.entries)
            records.append(
                (0, 0, 0, rule.confidence, _KINDS[rule.reach], rule.broken, 0, *ends, *span)
            )
            entries.append(rule.entries)
            for key, place in enumerate(own[:-1]):
                entries.append(_turned(rule.entries, key, operands[place]))
            stop += len(own) * len(rule.entries)
            continue
        kind, ends = (
            EQUATION if rule.is_equation else ORDER,
            (len(terms), len(terms) + len(rule.terms)),
        )
        limits = rule.low, rule.high, rule.noise, rule.confidence
        records.append((*limits, kind, rule.broken, rule.is_strict, *ends, *span))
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
    )


def _limits(operand: Operand) -> tuple[float, ...]:
    if isinstance(operand, CategoryEncoder):
        return 0, 0, -np.inf, -np.inf, np.inf, 0, np.inf, max(len(operand.categories), 1)
    floor = 0 if operand.low >= 0 and not operand.is_date else -np.inf
    margin = np.inf if operand.is_date else _MARGIN * (operand.high - operand.low)
    is_int64 = operand.finest == 1 and operand.high < _LARGEST_INT64
    largest = LAST_DAY if operand.is_date else _LARGEST_INT64 if is_int64 else LARGEST
    return operand.steps, operand.finest, floor, operand.low, operand.high, margin, largest, 0


def _turned(entries: Floats, key: int, operand: Operand) -> Floats:
    """Among the keys of one value, the commonest label comes first, or the lowest number."""
    turned = entries[:, [SECOND - key, LOW, FIRST + key, HIGH, SIZE]]
    rank = turned[:, LOW] if isinstance(operand, Quantity) else -turned[:, SIZE]
    return turned[np.lexsort((rank, turned[:, SECOND], turned[:, FIRST]))]
