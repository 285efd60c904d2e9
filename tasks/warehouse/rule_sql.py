"""A table's rules in SQL: which rows break them, and the rows that make a lookup's table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import FromClause, and_, case, func, literal, or_, select, union_all

from timv.schemas.rule_records import Label, RuleColumn, RuleCount, RuleTest
from timv.schemas.table import Column
from timv.tasks.warehouse.cells import Cells, null_where
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.counting import count_values
from timv.tasks.warehouse.sql import Query, Sql, cell, flag, rows_of
from timv_core.rules.relation import LARGEST, LAST_DAY

_DAY = 86_400.0
_LEEWAY = 1e-9  # a database rounds its sums in its own way, and a fill to its column's places
_LARGEST_KEY = 1e12  # a double may confuse longer numbers


class RuleSql:
    def __init__(self, cells: Cells, columns: Mapping[str, RuleColumn]) -> None:
        self.cells, self.columns = cells, columns

    def value(self, name: str) -> Sql:
        """Text for a label, and otherwise a double. NULL where no rule applies."""
        cells, dialect, column = self.cells, self.cells.dialect, self.cells.shape.by_name[name]
        if self.columns[name].kind == "label":
            return self._unless_sentinel(name, dialect.text(cells.clean(column)))
        if self.columns[name].kind != "number":
            return self._unless_sentinel(name, self._days(column))
        number = self._unless_sentinel(name, dialect.number(cells.number(column)))
        # PostgreSQL stops at an overflow, and at an underflow too.
        return case((func.abs(number) < 1 / LARGEST, 0.0), (func.abs(number) <= LARGEST, number))

    def _days(self, column: Column) -> Sql:
        dialect, raw = self.cells.dialect, self.cells.clean(column)
        days = dialect.number(dialect.seconds(raw, column)) / _DAY
        is_a_date = [func.abs(days) <= LAST_DAY]
        if dialect.loose_types:  # a number there is no date to the rules
            is_a_date.append(dialect.is_text(raw))
        if self.columns[column.name].kind == "date":
            is_a_date.append(days == func.round(days))
        return case((and_(*is_a_date), days))

    def _unless_sentinel(self, name: str, value: Sql) -> Sql:
        column = self.cells.shape.by_name[name]
        raw, sentinels = self.cells.raw(column), self.columns[name].sentinels
        tests = [t for own in sentinels if (t := self.cells.equals(raw, column, own)) is not None]
        return null_where(or_(*tests) if tests else None, value)

    def is_tested(self, rule: RuleTest) -> Sql:
        known: list[Sql] = [self.value(name).is_not(None) for name in rule.columns]
        if rule.cases:
            key = self.value(rule.columns[0])
            known[0] = case(*((_equals(key, own.key), 1) for own in rule.cases)) == 1
        return and_(*known)

    def is_broken(self, rule: RuleTest) -> Sql:
        """Of a relation, or of a lookup with cases."""
        values = {name: self.value(name) for name in rule.columns}
        if relation := rule.relation:
            divisors = {n for term in relation.polynomial for n, power in term if power < 0}
            values |= {name: func.nullif(values[name], 0) for name in divisors}
            leeway = 0 if relation.is_strict else _LEEWAY
            limits = {"low": relation.low - leeway, "high": relation.high + leeway}
            return replace(relation, noise=4 * relation.noise, **limits).is_broken(values, func.abs)  # type: ignore[arg-type]
        key, value = values.values()
        is_single = self.cells.shape.by_name[rule.columns[1]].is_single
        outside = (
            (_equals(key, own.key), flag(_is_outside(value, own.low, own.high, is_single)))
            for own in rule.cases
        )
        return case(*outside) == 1

    def count(self, session: Session, rules: Sequence[RuleTest]) -> list[RuleCount]:
        asked = {(rule.name, True): flag(self.is_tested(rule)) for rule in rules}
        asked |= {(rule.name, False): flag(self.is_broken(rule)) for rule in rules}
        found = count_values(session, asked, rows_of(self.cells.rows))
        return [
            RuleCount(name=rule.name, tested=found[rule.name, True], broken=found[rule.name, False])
            for rule in rules
        ]

    def pairs(self, rule: RuleTest, *conditions: Sql, **marks: int) -> Query:
        """A table's keys as k0 and k1, and its value as v, in the rows that know them all."""
        values = [self.value(name) for name in rule.columns]
        parts = [value.label(f"k{place}") for place, value in enumerate(values[:-1])]
        parts += [values[-1].label("v"), *(literal(n).label(name) for name, n in marks.items())]
        known = (value.is_not(None) for value in values)
        return select(*parts).select_from(self.cells.rows).where(*known, *conditions)


def by_key(rule: RuleTest, *pairs: Query) -> tuple[FromClause, Query]:
    """Those rows of `RuleSql.pairs` together, and their distinct keys."""
    rows = union_all(*pairs).subquery("p")
    keys = [cell(rows, f"k{place}") for place in range(len(rule.columns) - 1)]
    named = zip(rule.columns, keys, strict=False)
    lengths = [func.length(key) for name, key in named if name in rule.labels]
    return rows, select(*(key.label(key.name) for key in keys)).group_by(*keys, *lengths)


def contradicted_keys(rule: RuleTest, observed: RuleSql, filled: RuleSql, is_filled: Sql) -> Query:
    """The keys that always have one value in the source, and another in a filled row."""
    amounts = [name for name in rule.columns[:-1] if name not in rule.labels]
    short = [func.abs(filled.value(name)) < _LARGEST_KEY for name in amounts]
    rows, keys = by_key(
        rule, observed.pairs(rule, source=1), filled.pairs(rule, is_filled, *short, source=0)
    )
    value = cell(rows, "v")
    known = case((cell(rows, "source") == 1, value))
    return keys.having(func.min(known) == func.max(known), func.min(value) != func.max(value))


def _equals(value: Sql, wanted: Label) -> Sql:
    if isinstance(wanted, str):  # MySQL would ignore spaces at the end
        return and_(value == wanted, func.length(value) == func.length(wanted))
    return value == wanted


def _is_outside(value: Sql, low: Label, high: Label, is_single: bool) -> Sql:
    if isinstance(low, str) or isinstance(high, str):
        return value != low
    leeway = 1e-6 if is_single else _LEEWAY
    ends = [value < low - leeway * abs(low)] if math.isfinite(low) else []
    return or_(*ends, *([value > high + leeway * abs(high)] if math.isfinite(high) else []))
