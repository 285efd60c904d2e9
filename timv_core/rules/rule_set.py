"""A table's rules, with the columns that they read. `Worksheet` applies them to rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Flags, Floats, require, within
from timv_core.compute.threads import in_threads
from timv_core.data.columns import UNSEEN, CategoryEncoder, NamedSeries
from timv_core.rules.elimination import implied_equations
from timv_core.rules.lookup_rule import Groups, Lookup
from timv_core.rules.network import Network, Operand, network_of
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation

if TYPE_CHECKING:
    from timv_core.rules.distances import Distances

AnyRule = Relation | Lookup


class Pairs(NamedTuple):
    """What a lookup's table is made from: its columns, and how many rows each row stands for."""

    cells: NamedSeries
    counts: Floats | None
    blocked: Mapping[str, Flags]


@dataclass(frozen=True)
class RuleSet:
    operands: list[Operand] = field(default_factory=list)
    rules: list[AnyRule] = field(default_factory=list)
    distances: Distances | None = None

    def __post_init__(self) -> None:
        read = (name for rule in self.rules for name in rule.columns)
        require(self.by_name.keys() >= set(read), "a rule's column")
        for rule in (rule for rule in self.rules if isinstance(rule, Lookup)):
            for operand, codes in self._labels_in(rule):
                require(within(codes, len(operand.categories)), "a lookup's labels")

    @cached_property
    def by_name(self) -> dict[str, Operand]:
        return {operand.name: operand for operand in self.operands}

    @cached_property
    def applied(self) -> list[AnyRule]:
        """The rules, and then those that they imply. A fill names its rule by its place here."""
        relations = (rule for rule in self.rules if isinstance(rule, Relation))
        return [*self.rules, *implied_equations([r for r in relations if r.is_equation])]

    @cached_property
    def network(self) -> Network:
        return network_of(self.operands, self.applied)

    @property
    def tables(self) -> list[Lookup]:
        return [rule for rule in self.rules if isinstance(rule, Lookup) and rule.reach == "table"]

    def only(self, is_wanted: Callable[[AnyRule], bool]) -> Self:
        kept = list(filter(is_wanted, self.rules))
        return self if len(kept) == len(self.rules) else replace(self, rules=kept)

    def among(self, names: Collection[str]) -> Self:
        """For a frame that has only those columns, and its dates as numbers."""
        own = [o for o in self.operands if o.name in names and not getattr(o, "is_date", False)]
        kept = [rule for rule in self.rules if {o.name for o in own} >= {*rule.columns}]
        return type(self)(own, kept)

    def with_tables(self, pairs: Mapping[str, Pairs]) -> tuple[Self, list[Lookup]]:
        """The named lookups get their entries from those rows, and keep their own evidence.

        The list has them with the evidence of those rows.
        """
        operands, encoded = dict(self.by_name), dict[tuple[int, str], Floats]()
        tables = [rule for rule in self.tables if rule.name in pairs]
        for rule in tables:
            own = pairs[rule.name]
            for name in (name for name in rule.columns if (id(own), name) not in encoded):
                operands[name], values = with_new_labels(operands[name], own.cells[name])
                encoded[id(own), name] = np.where(own.blocked.get(name, False), np.nan, values)

        def measure(rule: Lookup) -> Lookup:
            *keys, values = (encoded[id(pairs[rule.name]), name] for name in rule.columns)
            # A value that could not be written as it stands must not give way to a guess.
            if isinstance(operand := operands[rule.column], Quantity):
                values = np.where(operand.holds_exactly(values) | np.isnan(values), values, np.inf)
            return rule.with_table(Groups.of(keys, values, pairs[rule.name].counts))

        measured = {rule.name: rule for rule in in_threads(measure, tables)}
        read = {
            r.name: replace(r, entries=measured[r.name].entries)
            for r in self.tables
            if r.name in pairs
        }
        rules = [read.get(rule.name, rule) for rule in self.rules]
        return replace(self, operands=list(operands.values()), rules=rules), [*measured.values()]

    def without_tables(self, keeping: Collection[str]) -> Self:
        """Nor the labels that only the tables needed, except in the columns that are kept."""
        empty = {rule.name: replace(rule, entries=rule.entries[:0]) for rule in self.tables}
        rules, needed = [empty.get(rule.name, rule) for rule in self.rules], dict[str, int]()
        for rule in (rule for rule in rules if isinstance(rule, Lookup)):
            for operand, codes in self._labels_in(rule):
                needed[operand.name] = max(
                    needed.get(operand.name, 0), int(codes.max(initial=-1)) + 1
                )
        operands = [
            replace(own, categories=own.categories[: needed.get(own.name, 0)])
            if isinstance(own, CategoryEncoder) and own.name not in keeping
            else own
            for own in self.operands
        ]
        return replace(self, operands=operands, rules=rules)

    def _labels_in(self, rule: Lookup) -> list[tuple[CategoryEncoder, Floats]]:
        found = [(self.by_name[name], codes) for name, codes in rule.values_by_column.items()]
        return [(own, codes) for own, codes in found if isinstance(own, CategoryEncoder)]


def with_new_labels(operand: Operand, series: pd.Series) -> tuple[Operand, Floats]:
    """The operand with any labels that it lacked, and the encoded column."""
    values = operand.encode(series)
    if isinstance(operand, CategoryEncoder) and (unseen := values == UNSEEN).any():
        places, labels = pd.factorize(series[unseen].astype(object), sort=True)
        values[unseen] = places + len(operand.categories)
        operand = replace(operand, categories=[*operand.categories, *labels.tolist()])
    return operand, values
