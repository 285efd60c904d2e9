"""From a rule as it was written to one that fits the table's columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Floats
from timv_core.data.columns import UNSEEN, CategoryEncoder
from timv_core.rules.lookup_rule import Groups, Lookup
from timv_core.rules.network import Operand
from timv_core.rules.parsing import Dependency, Formula, Statement, UnusableRule
from timv_core.rules.polynomials import as_formula, sides
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.rounding import rounded_equation
from timv_core.rules.rule import Origin
from timv_core.rules.rule_set import AnyRule


def name_of(statement: Statement) -> str:
    """For a rule that nobody typed."""
    if isinstance(statement, Dependency):
        return Lookup.of(statement.keys, statement.column).name
    left, right = sides(statement.polynomial, statement.is_order)
    sign = ">" if statement.is_strict else ">=" if statement.is_order else "="
    return f"{as_formula(left)} {sign} {as_formula(right)}"


def as_rule(
    statement: Statement,
    name: str,
    origin: Origin,
    operands: dict[str, Operand],
    numbers: Mapping[str, Floats],
) -> AnyRule:
    """Measured on those rows. A label that the rule names is added to `operands` if it is new."""
    if lacking := [column for column in statement.columns if column not in operands]:
        raise UnusableRule(f"{lacking[0]!r} holds no value that a rule can use")
    known = np.isfinite([numbers[column] for column in statement.columns]).all(axis=0)
    rows = {column: numbers[column][known] for column in statement.columns}
    if isinstance(statement, Dependency):
        return _lookup(statement, operands, rows, name=name, origin=origin)
    quantities = {n: own for n in rows if isinstance(own := operands[n], Quantity)}
    if labels := [column for column in rows if column not in quantities]:
        raise UnusableRule(f"{labels[0]!r} is not read as a number or a date")
    _check_dates(statement, quantities)
    # Rounding to hundreds, say, is more than a column of whole numbers shows.
    is_coarse = float(statement.rounding or 0) > 1.001 * quantities[statement.columns[0]].half_step
    if not statement.is_order and statement.margin is None and not is_coarse:
        return rounded_equation(statement.polynomial, quantities, rows, name, origin)
    margin = float(statement.margin or statement.rounding or 0)
    relation = Relation.of(
        statement.polynomial,
        name=name,
        origin=origin,
        low=-margin + 0.0,
        high=math.inf if statement.is_order else margin,
        is_strict=statement.is_strict,
        noise=max(own.noise for own in quantities.values()) * len(quantities),
    )
    with np.errstate(all="ignore"):
        return replace(
            relation, tested=int(known.sum()), broken=int(np.sum(relation.is_broken(rows)))
        )


def _check_dates(comparison: Formula, quantities: dict[str, Quantity]) -> None:
    """Only a difference of dates is a number."""
    dated = {
        t: c for t, c in comparison.polynomial.items() if any(quantities[n].is_date for n, _ in t)
    }
    if sum(dated.values()) or any(len(term) > 1 or term[0][1] != 1 for term in dated):
        raise UnusableRule("a date can only be compared with a date, or taken from one")


def _lookup(
    dependency: Dependency, operands: dict[str, Operand], rows: dict[str, Floats], **fields: Any
) -> Lookup:
    keys, column = dependency.keys, dependency.column
    if wide := [n for n in rows if isinstance(own := operands[n], Quantity) and own.is_wide]:
        raise UnusableRule(f"{wide[0]!r} has too many digits for a lookup")
    if dependency.case is None:
        groups = Groups.of([rows[key] for key in keys], rows[column])
        return Lookup.of(keys, column, **fields).with_table(groups)
    key, value = (_encoded(operands, *pair) for pair in zip(rows, dependency.case, strict=True))
    values = rows[column][rows[keys[0]] == key]
    entries = np.array([[key, 0, value, value]], np.float64)
    counts = {"tested": len(values), "broken": int(np.sum(values != value))}
    return Lookup.of(keys, column, reach="values", entries=entries, **counts, **fields)


def _encoded(operands: dict[str, Operand], name: str, value: Any) -> float:
    operand = operands[name]
    if isinstance(operand, CategoryEncoder):
        if operand.is_text and not isinstance(value, str):  # as a database spells it
            spellings = [
                str(value).lower(),
                *([str(int(value))] if isinstance(value, bool) else []),
            ]
            value = next((own for own in spellings if own in operand.categories), spellings[0])
        if (code := operand.encode(pd.Series([value], dtype=object))[0]) != UNSEEN:
            return float(code)
        operands[name] = replace(operand, categories=[*operand.categories, value])
        return len(operand.categories)
    if operand.is_date or not math.isfinite(number := float(pd.to_numeric(value, errors="coerce"))):
        raise UnusableRule(f"{name!r} cannot be compared with that value")
    return number
