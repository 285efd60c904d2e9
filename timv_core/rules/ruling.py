"""From the rules' records of gaps to a column's fills, in the fill model's encoding."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Array, Flags, Floats, Indices, realigned
from timv_core.data.columns import UNSEEN, CategoryEncoder, ColumnEncoder, NumberEncoder
from timv_core.imputation.fills import Fills
from timv_core.rules.deduction import NO_RULE
from timv_core.rules.network import Operand
from timv_core.rules.quantity import Quantity


class Basis(IntEnum):
    """What a gap's value rests on."""

    MODEL = 0
    DISTANCE = 1  # from a related date
    DEDUCED = 2


class Ruling(NamedTuple):
    """What the rules did to one column's fills. The arrays line up with them."""

    bases: Indices
    rules: Indices  # that gave the value or moved it, by its place in `RuleSet.applied`, or -1
    is_impossible: Flags  # no value obeys the rules, so the fill is only the model's guess
    cells: pd.Series  # by row, the fills that the model's encoding cannot hold

    @classmethod
    def of_none(cls, size: int) -> Self:
        """For fills that no rule has seen."""
        parts = np.full(size, Basis.MODEL), np.full(size, NO_RULE), np.zeros(size, bool)
        return cls(*parts, pd.Series([], np.empty(0, np.int64), object))

    @classmethod
    def joined(cls, parts: list[Ruling]) -> Self:
        bases, rules, is_impossible, cells = zip(*parts, strict=True)
        verbatim = pd.concat([own for own in cells if len(own)] or cells[:1])
        return cls(np.concat(bases), np.concat(rules), np.concat(is_impossible), verbatim)

    def at(self, rows: Indices, wanted: Indices) -> Ruling:
        """From the fills' rows to others."""
        parts = zip(self[:3], (Basis.MODEL, NO_RULE, False), strict=True)
        bases, rules, is_impossible = (realigned(own, rows, wanted, blank) for own, blank in parts)
        return Ruling(bases, rules, is_impossible, self.cells)


def ruled(
    operand: Operand,
    encoder: ColumnEncoder | None,
    gaps: Array,
    exact: dict[int, int],
    are_best: bool,
) -> tuple[Fills, Ruling]:
    """From the records of one column's gaps that have a value or a guess."""
    is_impossible, is_deduced = np.isinf(gaps["value"]), gaps["basis"] == Basis.DEDUCED
    values = np.where(is_impossible, gaps["guess"], gaps["value"])
    is_moved = values != gaps["guess"]
    encoded = values if encoder is None else for_model(values, operand, encoder)
    low = high = encoded if isinstance(encoder, NumberEncoder) else None
    if isinstance(operand, Quantity):
        shift = values - gaps["guess"]
        low = np.fmin(np.maximum(gaps["start"] + shift, gaps["low"]), values)
        high = np.fmax(np.minimum(gaps["end"] + shift, gaps["high"]), values)
        if operand.is_date:
            low, high = (operand.on_grid(end - values) for end in (low, high))
    chance = np.where(is_impossible & (gaps["chance"] == 1), np.nan, gaps["chance"])
    is_best = np.where(is_moved, is_deduced | are_best, gaps["is_best"])
    rules = np.where(is_moved | is_impossible, gaps["rule"], NO_RULE).astype(np.int64)
    rows = gaps["row"].copy()
    if isinstance(operand, Quantity):
        cells = _verbatim_numbers(operand, pd.Series(values, rows), exact, encoder is not None)
    else:
        is_new = is_moved & (encoded == UNSEEN if isinstance(encoder, CategoryEncoder) else True)
        cells = pd.Series(operand.decode(values[is_new], object), rows[is_new])
    ruling = Ruling(gaps["basis"].astype(np.int64), rules, is_impossible, cells)
    return Fills(rows, encoded, chance, low, high, is_best), ruling


def _verbatim_numbers(
    operand: Quantity, values: pd.Series, exact: dict[int, int], is_modelled: bool
) -> pd.Series:
    """All dates, and the numbers that are too long for a model or are not its own."""
    if is_modelled and not operand.is_date:
        values = values[values.index.isin(exact)]
    if not (operand.is_date or exact):
        return values
    steps = [exact.get(row, round(value * operand.steps)) for row, value in values.items()]
    return operand.decode(steps).set_axis(values.index)


def with_others(fills: Fills, ruling: Ruling, before: Fills | None) -> tuple[Fills, Ruling]:
    """With the model's fills in blocked cells, and its own spelling of those that did not move."""
    if before is None:
        return fills, ruling
    places = np.searchsorted(fills.rows, before.rows)
    if (is_blocked := np.append(fills.rows, -1)[places] != before.rows).any():
        both = Fills.joined([fills, before.only(is_blocked)])
        both = both.only(np.argsort(both.rows))
        fills, ruling = both, ruling.at(fills.rows, both.rows)
        places = np.searchsorted(fills.rows, before.rows)
    is_same = (ruling.rules[places] == NO_RULE) & (ruling.bases[places] == Basis.MODEL)
    values = fills.values.copy()
    values[places[is_same]] = before.values[is_same]
    return fills._replace(values=values), ruling


def for_model(values: Floats, operand: Operand, encoder: ColumnEncoder) -> Floats:
    if isinstance(operand, Quantity):
        return values * operand.model_units
    return _recoded(values, operand, encoder)


def for_rules(values: Floats, encoder: ColumnEncoder, operand: Operand) -> Floats:
    if isinstance(operand, Quantity):
        return values / operand.model_units
    if isinstance(encoder, CategoryEncoder):
        return _recoded(values, encoder, operand)
    return operand.encode(pd.Series(values))


def _recoded(codes: Floats, source: CategoryEncoder, target: ColumnEncoder) -> Floats:
    if source == target:
        return codes
    places, distinct = pd.factorize(codes)
    found = target.encode(pd.Series(source.decode(distinct, object), dtype=object))
    return np.where(distinct == UNSEEN, UNSEEN, found)[places]
