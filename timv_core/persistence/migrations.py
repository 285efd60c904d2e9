"""From the fields of records that a release has stored to those of today."""

from collections.abc import Callable
from typing import Any

import numpy as np

from timv_core.data.columns import CategoryEncoder, ColumnEncoder
from timv_core.rules.lookup_rule import Lookup
from timv_core.rules.network import Operand
from timv_core.rules.quantity import Quantity
from timv_core.rules.rule_set import RuleSet

Fields = dict[str, Any]

_TIE_ROWS = 20  # format 1 did not count a category's rows, but it asked for so many


def _ties_as_rules(stored: Fields) -> Fields:
    """A tie gave a column's lowest and highest value for each category of another."""
    if "ties" not in stored:
        return stored
    columns, operands, rules = stored["encoding"].columns, dict[str, Operand](), []
    for tie in stored.pop("ties"):
        key, column = columns[tie["leader"]], columns[tie["follower"]]
        operands |= {key.name: key, column.name: _operand(column)}
        codes = np.flatnonzero(~np.isnan(tie["low"]))
        parts = codes, 0, tie["low"][codes], tie["high"][codes]
        entries = np.column_stack(np.broadcast_arrays(*parts))
        tested = _TIE_ROWS * len(codes)
        rules.append(
            Lookup.of([key.name], column.name, reach="ranges", entries=entries, tested=tested)
        )
    return stored | {"rules": RuleSet(list(operands.values()), list(rules))}


def _operand(encoder: ColumnEncoder) -> Operand:
    if isinstance(encoder, CategoryEncoder):
        return encoder
    steps = 0 if encoder.decimals is None else 10**encoder.decimals
    return Quantity(encoder.name, steps, encoder.low, encoder.high)


MIGRATIONS: dict[str, Callable[[Fields], Fields]] = {"FillModel": _ties_as_rules}
