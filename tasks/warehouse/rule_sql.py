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

    def listing(self, names: Sequence[str], *conditions: Sql, **marks: int) -> Query:
        """Those columns as c0, c1 and so on, and then the constant `marks`."""
        parts = [self.value(name).label(f"c{place}") for place, name in enumerate(names)]
        parts += [literal(number).label(name) for name, number in marks.items()]
        return select(*parts).select_from(self.cells.rows).where(*conditions)


class Listing:
    """The rows of several `RuleSql.listing`s together, for comparing them key by key."""

    def __init__(self, tables: Sequence[RuleTest]) -> None:
        self.names = list(dict.fromkeys(name for rule in tables for name in rule.columns))
        self.labels = {name for rule in tables for name in rule.labels}

    def value(self, rows: FromClause, name: str) -> Sql:
        return cell(rows, f"c{self.names.index(name)}")

    def by_key(self, rows: FromClause, names: Sequence[str]) -> Query:
        keys = [self.value(rows, name) for name in names]
        # MySQL would ignore spaces at the end of a text.
        lengths = [
            func.length(key) for name, key in zip(names, keys, strict=True) if name in self.labels
        ]
        groups = select(*(key.label(f"k{place}") for place, key in enumerate(keys)))
        return groups.where(*(key.is_not(None) for key in keys)).group_by(*keys, *lengths)


def contradictions(
    tables: Sequence[RuleTest], filled: RuleSql, marks: Mapping[str, Sql], others: RuleSql | None
) -> Query:
    """By a lookup's place, its keys that have one value in the source, and another once filled.

    `marks` tell the fills of each column. The source may have `others` than the filled rows.
    """
    listing = Listing(tables)
    marked = {name: f"m{place}" for place, name in enumerate(listing.names) if name in marks}
    flags = (case((marks[name], 1), else_=0).label(own) for name, own in marked.items())
    sides = [filled.listing(listing.names).add_columns(*flags)]
    sides += [others.listing(listing.names, **dict.fromkeys(marked.values(), 0))] if others else []
    rows, found = union_all(*sides).cte("timv_pairs"), []
    for keys in dict.fromkeys(tuple(rule.columns[:-1]) for rule in tables):
        wrong = []
        for place, rule in enumerate(tables):
            if tuple(rule.columns[:-1]) == keys:
                value = listing.value(rows, rule.columns[-1])
                unfilled = (cell(rows, marked[n]) == 0 for n in rule.columns if n in marked)
                known = case((and_(*unfilled), value))
                is_settled = func.min(known) == func.max(known)
                wrong.append((is_settled & (func.min(value) != func.max(value)), place))
        amounts = (listing.value(rows, name) for name in keys if name not in listing.labels)
        groups = listing.by_key(rows, keys).where(
            *(func.abs(key) < _LARGEST_KEY for key in amounts)
        )
        found.append(groups.with_only_columns(case(*wrong).label("place")).select_from(rows))
    broken = cell(union_all(*found).subquery("w"), "place")
    return select(broken, func.count()).where(broken.is_not(None)).group_by(broken)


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
