"""A rule in plain words. They may quote cells' values."""

from collections.abc import Mapping

from timv_core.data.columns import CategoryEncoder
from timv_core.rules.lookup_rule import FIRST, LOW, Lookup
from timv_core.rules.network import Operand
from timv_core.rules.polynomials import as_formula
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.rule import quoted

_CASES_SHOWN = 2


def in_words(rule: Relation | Lookup, operands: Mapping[str, Operand]) -> str:
    if isinstance(rule, Relation):
        return _relation(
            rule, [own for n in rule.columns if isinstance(own := operands[n], Quantity)]
        )
    keys, column = " and ".join(map(quoted, rule.keys)), quoted(rule.column)
    if rule.reach == "table":
        return f"rows with the same {keys} have the same {column}"
    if rule.reach == "ranges":
        return f"each {keys} has its own range of {column}"
    cases = [
        f"{column} is {_shown(operands[rule.column], entry[LOW])} where {keys} is"
        f" {_shown(operands[rule.keys[0]], entry[FIRST])}"
        for entry in rule.entries[:_CASES_SHOWN].tolist()
    ]
    more = len(rule.entries) - len(cases)
    return "; ".join(cases) + (f"; and so for {more} more" if more else "")


def _relation(rule: Relation, quantities: list[Quantity]) -> str:
    left, right = map(as_formula, rule.sides)
    has_dates = any(own.is_date for own in quantities)
    if not rule.is_equation:
        if rule.is_strict:
            return f"{left} is always {'after' if has_dates else 'above'} {right}"
        return f"{left} is never {'before' if has_dates else 'below'} {right}"
    words = f"{left} is {right}" + (", counted in days" if has_dates else "")
    if rule.low == rule.high:
        return words
    if rule.high - rule.low > 2.001 * quantities[0].half_step:
        return f"{words}, to within {max(rule.high, -rule.low):.2g}"
    return f"{words}, rounded{' down' if not rule.high else ' up' if not rule.low else ''}"


def _shown(operand: Operand, value: float) -> str:
    if isinstance(operand, CategoryEncoder):
        return repr(operand.categories[int(value)])
    return (
        str(operand.decode([round(value * operand.steps)])[0])
        if operand.is_date
        else f"{value:.15g}"
    )
