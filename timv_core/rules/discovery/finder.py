"""A table's rules: those that were stated, and those that its rows show."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, permutations
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Flags, Floats, Indices
from timv_core.data.columns import CategoryEncoder, NamedSeries, inferred
from timv_core.data.encoding import Encoding
from timv_core.data.options import MAX_CATEGORIES
from timv_core.rules.discovery.cases import find_bands, find_cases
from timv_core.rules.discovery.dependencies import find_tables, gaps_follow_time
from timv_core.rules.discovery.equations import find_equations, holds_exactly
from timv_core.rules.discovery.orders import find_orders
from timv_core.rules.lookup_rule import Lookup
from timv_core.rules.network import Operand
from timv_core.rules.parsing import Dependency, Formula, Statement, UnusableRule, parse_rule
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.rule import Origin
from timv_core.rules.rule_set import AnyRule, RuleSet, with_new_labels
from timv_core.rules.stating import as_rule, name_of
from timv_core.series.traits import Survey

_JUDGED_ROWS = 30_000  # for all but lookups, whose keys may seldom repeat
_LEAST_STATED_HOLDS, _FEWEST_TESTED = 0.5, 10
_LABEL_KINDS = ("string", "integer", "decimal", "time", "timedelta", "timedelta64")


class Written(NamedTuple):
    statement: Statement
    name: str
    origin: Origin


def subject(rule: AnyRule | Statement) -> tuple[object, ...]:
    """What a rule is about. It is the same however the rule is written."""
    if isinstance(rule, Lookup | Dependency):
        return frozenset(rule.keys), rule.column
    is_order = rule.is_order if isinstance(rule, Formula) else not rule.is_equation
    return frozenset(rule.columns), is_order


class RuleFinder:
    def __init__(
        self,
        cells: NamedSeries,
        encoding: Encoding,
        blocked: Mapping[str, Flags] = MappingProxyType({}),
        declared: Mapping[str, int] = MappingProxyType({}),
    ) -> None:
        """No rule is learned from `blocked` cells. A type may have `declared` steps in a unit."""
        self.cells, self.encoding, self.blocked = cells, encoding, blocked
        self.rules: list[AnyRule] = []
        encoders = {own.name: own for own in encoding.columns if isinstance(own, CategoryEncoder)}
        self.operands: dict[str, Operand] = {}
        self.numbers: dict[str, Floats] = {}
        for name, series in ((str(name), series) for name, series in cells.items()):
            operand: Operand | None = encoders.get(name)
            if operand is None:
                usable = series[~blocked[name]] if name in blocked else series
                operand = Quantity.fit(name, usable) or _labels(name, usable)
            if operand:
                if isinstance(operand, Quantity) and name in declared:
                    operand = replace(operand, finest=declared[name])
                self.operands[name], values = with_new_labels(operand, series)
                self.numbers[name] = np.where(blocked.get(name, False), np.inf, values)

    def state(self, written: Written) -> None:
        """Raises `UnusableRule`."""
        rule = as_rule(*written, self.operands, self.numbers)
        if written.origin != "stated" and rule.broken:
            raise UnusableRule("the database computes it in another way than it reads")
        is_false = rule.tested >= _FEWEST_TESTED and rule.holds < _LEAST_STATED_HOLDS
        if is_false and isinstance(rule, Relation):
            raise UnusableRule(f"it holds in only {rule.holds:.0%} of {rule.tested:,} rows")
        self.rules.append(rule)

    def state_text(self, text: str, names: Collection[str]) -> None:
        """A user's rule, on a table with those columns."""
        try:
            statements = parse_rule(text, names)
            for statement in statements:
                name = text.strip() if len(statements) == 1 else name_of(statement)
                self.state(Written(statement, name, "stated"))
        except UnusableRule as reason:
            raise UnusableRule(f"the rule {text[:200]!r} cannot be used: {reason}") from None

    def find(
        self,
        names: Collection[str],
        unwanted: Iterable[Statement] = (),
        survey: Survey | None = None,
        entity: Collection[str] = (),
    ) -> None:
        """Among those columns. A series has a `survey`, and may have `entity` columns."""
        if len(wanted := [name for name in self.operands if name in names]) < 2:
            return
        taken = {subject(rule) for rule in (*self.rules, *unwanted)}
        order = np.random.default_rng(0).permutation(len(self.numbers[wanted[0]]))
        # Each search is told of the rules so far, so they are kept as they come.
        searches = (
            self._find_relations(wanted, order),
            self._find_lookups(wanted, order, survey, entity),
        )
        for found in chain(*searches):
            self.rules += [rule for rule in found if subject(rule) not in taken]

    def _find_relations(self, names: list[str], order: Indices) -> Iterator[Sequence[AnyRule]]:
        own = (self.operands[name] for name in names)
        quantities = [q for q in own if isinstance(q, Quantity) and q.low < q.high]
        some = self._rows(order[:_JUDGED_ROWS])
        equations = find_equations(quantities, some, [r for r in self._relations if r.is_equation])
        yield [found for found in equations if holds_exactly(found, self.operands, self.cells)]
        yield find_orders(quantities, some, self._relations)

    def _find_lookups(
        self, names: list[str], order: Indices, survey: Survey | None, entity: Collection[str]
    ) -> Iterator[Sequence[AnyRule]]:
        own = list(filter(None, map(self._for_lookups, names)))
        dates = [operand.name for operand in own if getattr(operand, "is_date", False)]
        # A table would copy from later rows, and a series carries its constants with more care.
        if not survey or survey.clock.look_ahead:
            carried, numbers = (
                {*entity, *(survey.traits.constants if survey else ())},
                self._rows(order),
            )
            yield [
                table
                for table in find_tables(own, numbers)
                if table.column not in carried and not carried >= {*table.keys}
                if not self._is_solved(table) and not gaps_follow_time(table, numbers, dates)
            ]
        # A series soon leaves any range that it has had.
        drifting = {*survey.traits.serial, *survey.traits.rising} if survey else set()
        steady = [o for o in own if isinstance(o, CategoryEncoder) or o.name not in drifting]
        some = self._rows(order[:_JUDGED_ROWS])
        yield list(find_bands(steady, some, self._covered))
        yield find_cases([o for o in own if o.name not in dates], some, self._covered)

    def _rows(self, rows: Indices) -> dict[str, Floats]:
        return {name: values[rows] for name, values in self.numbers.items()}

    def _for_lookups(self, name: str) -> Operand | None:
        """Numbers that a double cannot hold become labels, unless a relation needs them."""
        if not getattr(self.operands[name], "is_wide", False):
            return self.operands[name]
        if any(name in rule.columns for rule in self._relations):
            return None
        if labels := _labels(name, self.cells[name]):
            self.operands[name], self.numbers[name] = labels, labels.encode(self.cells[name])
        return labels

    def rule_set(self, also: Collection[str] = ()) -> RuleSet:
        """With the columns that its rules read, and those too."""
        read = {*also, *(name for rule in self.rules for name in rule.columns)}
        return RuleSet([own for name, own in self.operands.items() if name in read], self.rules)

    def _is_solved(self, table: Lookup) -> bool:
        """Whether an equation ties the value to the key, which then settles it only by luck.

        A whole number may still settle two parts, as a clock time does its hour and its minute.
        """
        amounts = [key for key in table.keys if getattr(self.operands[key], "steps", 1) > 1]
        for equation in (rule for rule in self._relations if rule.is_equation):
            own = {*equation.columns}
            if own >= {*table.columns} and (len(own) == 2 or len(table.keys) == 2):
                return True
            if table.column in own and own.intersection(amounts):
                return True
        return False

    @property
    def _relations(self) -> list[Relation]:
        return [rule for rule in self.rules if isinstance(rule, Relation)]

    @property
    def _covered(self) -> set[tuple[str, str]]:
        """The ordered pairs of columns that an equation or a lookup ties."""
        found = {
            pair for r in self._relations if r.is_equation for pair in permutations(r.columns, 2)
        }
        lookups = (rule for rule in self.rules if isinstance(rule, Lookup) and len(rule.keys) == 1)
        return found | {(rule.keys[0], rule.column) for rule in lookups}


def _labels(name: str, series: pd.Series) -> CategoryEncoder | None:
    if (
        inferred(series) not in _LABEL_KINDS
        or len(counts := series.value_counts()) > MAX_CATEGORIES
    ):
        return None
    return CategoryEncoder(name, counts.index.tolist())
