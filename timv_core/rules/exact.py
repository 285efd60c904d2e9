"""Where a double is too short, as for integers past 2^53, a value is solved again in fractions."""

from collections import defaultdict
from fractions import Fraction

import numpy as np

from timv_core.compute.arrays import Array, Floats
from timv_core.data.columns import NamedSeries
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.rule_set import RuleSet

_SAFE_STEPS = 2.0**44  # a sum of values below this is far from losing a step


def exact_values(
    rules: RuleSet, cells: NamedSeries, values: Floats, gaps: Array
) -> dict[str, dict[int, int]]:
    """By column and row, in whole steps. `values` and `gaps` are those of a `Worksheet`."""
    steps = rules.network.columns["steps"]
    is_large = np.zeros(values.shape[1], bool)
    for own, count in zip(values[steps > 0], steps[steps > 0], strict=True):
        is_large |= (np.abs(own) > _SAFE_STEPS / count) & np.isfinite(own)
    gaps = gaps[np.isfinite(gaps["value"])]
    is_large[gaps["row"][np.abs(gaps["value"]) * steps[gaps["column"]] > _SAFE_STEPS]] = True
    gaps = gaps[is_large[gaps["row"]]]
    found: dict[str, dict[int, int]] = defaultdict(dict)
    for own in np.split(gaps, np.flatnonzero(np.diff(gaps["row"])) + 1) if len(gaps) else ():
        row = int(own["row"][0])
        for name, count in _solved_again(rules, cells, row, own).items():
            found[name][row] = count
    return found


def _solved_again(rules: RuleSet, cells: NamedSeries, row: int, gaps: Array) -> dict[str, int]:
    """An equation's value waits for those of its other columns. An estimate stands as it is."""
    filled, waiting, found = {}, {}, {}
    for value, guess, column, number in gaps[["value", "guess", "column", "rule"]].tolist():
        operand, rule = rules.operands[column], rules.applied[number] if number >= 0 else None
        if isinstance(operand, Quantity):
            filled[operand.name] = operand.nearest(Fraction(value))
            if isinstance(rule, Relation) and rule.is_equation and operand.steps and value != guess:
                waiting[operand.name] = operand, rule

    def exact(name: str) -> Fraction | None:
        operand, cell = rules.by_name[name], cells[name].array[row]
        assert isinstance(operand, Quantity)
        return filled[name] if name in filled else operand.exact(cell)

    while waiting:
        # Estimates that were moved together wait for each other, so the last one takes the rest.
        name = min(waiting, key=lambda n: len(waiting.keys() & waiting[n][1].columns))
        operand, rule = waiting.pop(name)
        others = {other: exact(other) for other in rule.columns if other != name}
        if None not in others.values() and (value := rule.solved(name, others)) is not None:  # type: ignore[arg-type]
            filled[name] = operand.nearest(value)
            found[name] = int(filled[name] * operand.steps)
    return found
