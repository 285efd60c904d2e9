"""An equation or an order between numbers or dates. Importing this loads no mathematics."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

from timv_core.rules.polynomials import Polynomial, columns_of, sides
from timv_core.rules.rule import Rule

LARGEST = 1e40  # no rule applies to a larger value, so that no product overflows
LAST_DAY = 105_000  # from 1970, either way: a date beyond, as in the year 9999, is a placeholder
MOST_FACTORS = 6  # in one term, where a square counts twice


@dataclass(frozen=True)
class Term:
    coefficient: str  # a fraction
    columns: list[str]
    powers: list[int]


@dataclass(frozen=True, kw_only=True)
class Relation(Rule):
    """The sum of the terms lies between `low` and `high`. Dates count in days.

    In an equation, these limits allow for rounding. In an order, `high` is infinite.
    """

    terms: list[Term]
    low: float = 0.0
    high: float = 0.0
    is_strict: bool = False  # the sum may not equal `low`
    noise: float = 0.0  # what floating point may add, as a share of the terms' sizes

    @classmethod
    def of(cls, polynomial: Polynomial, **fields: Any) -> Self:
        terms = [
            Term(str(coefficient), [name for name, _ in term], [power for _, power in term])
            for term, coefficient in polynomial.items()
        ]
        return cls(terms=terms, **fields)

    @cached_property
    def polynomial(self) -> Polynomial:
        return {
            tuple(zip(term.columns, term.powers, strict=True)): Fraction(term.coefficient)
            for term in self.terms
        }

    @property
    def columns(self) -> list[str]:
        return columns_of(self.polynomial)

    @property
    def is_equation(self) -> bool:
        return math.isfinite(self.high)

    @property
    def is_a_sum(self) -> bool:
        """Whether it only adds whole multiples of columns, which needs no rounding."""
        return all(t.powers in ([], [1]) and "/" not in t.coefficient for t in self.terms)

    @property
    def sides(self) -> tuple[Polynomial, Polynomial]:
        return sides(self.polynomial, not self.is_equation)

    def term_values(self, values: Mapping[str, Any], number: type = float) -> Iterator[Any]:
        """`values` may be arrays, SQL expressions or, with that kind of `number`, fractions."""
        for term, coefficient in self.polynomial.items():
            value = number(coefficient)
            for name, power in term:
                for _ in range(abs(power)):
                    value = value * values[name] if power > 0 else value / values[name]
            yield value

    def is_broken(self, values: Mapping[str, Any], size_of: Callable[[Any], Any] = abs) -> Any:
        """For arrays or SQL expressions. It is never true of a row with a gap."""
        terms = list(self.term_values(values))
        total, slack = sum(terms), self.noise * sum(map(size_of, terms))
        if self.is_strict:
            return total <= self.low
        is_below = total + slack < self.low
        return is_below | (total - slack > self.high) if self.is_equation else is_below

    def solved(self, name: str, others: Mapping[str, Fraction]) -> Fraction | None:
        """The value that puts the sum in the middle of its limits. None if it is a root."""
        powers = [dict(term).get(name, 0) for term in self.polynomial]
        if (power := max(powers, key=abs)) not in (1, -1):
            return None
        terms = list(self.term_values({**others, name: Fraction(1)}, Fraction))
        slope = sum(term for term, own in zip(terms, powers, strict=True) if own)
        middle = Fraction(self.low + self.high) / 2 if self.is_equation else Fraction(self.low)
        wanted = middle - (sum(terms) - slope)
        return (wanted / slope) ** power if slope and (wanted or power > 0) else None
