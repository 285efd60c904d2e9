"""Sums of products of columns, with exact coefficients. Importing this loads no mathematics."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

from timv_core.rules.rule import quoted

Monomial = tuple[tuple[str, int], ...]  # each column with its power, by name; () is the number 1
Polynomial = dict[Monomial, Fraction]


def product(*monomials: Monomial) -> Monomial:
    powers: Counter[str] = Counter()
    for monomial in monomials:
        powers.update(dict(monomial))
    return tuple(sorted((name, power) for name, power in powers.items() if power))


def added(one: Polynomial, other: Polynomial, times: Fraction | int = 1) -> Polynomial:
    sums = {term: one.get(term, 0) + times * other.get(term, Fraction()) for term in one | other}
    return {term: coefficient for term, coefficient in sums.items() if coefficient}


def multiplied(one: Polynomial, other: Polynomial) -> Polynomial:
    found: Polynomial = {}
    for term, coefficient in one.items():
        found = added(found, {product(term, t): c for t, c in other.items()}, coefficient)
    return found


def columns_of(terms: Iterable[Monomial]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name, _ in term))


def sides(polynomial: Polynomial, is_order: bool) -> tuple[Polynomial, Polynomial]:
    """As a person would write that it is 0, or at least 0. An equation's result stands alone."""
    terms = {term: coefficient for term, coefficient in polynomial.items() if term}
    left = {term: c for term, c in (polynomial if is_order else terms).items() if c > 0}
    if not is_order and len(left) < len(terms):
        left = dict([*terms.items()][:1])
    return left, {term: -c for term, c in polynomial.items() if term not in left}


def as_formula(polynomial: Polynomial) -> str:
    """What is added comes before what is taken away."""
    terms = sorted(polynomial.items(), key=lambda pair: (pair[1] < 0, not pair[0]))
    parts = [f"{'-' if c < 0 else '+'} {_term_text(term, abs(c))}" for term, c in terms]
    return " ".join(parts).removeprefix("+ ") or "0"


def _term_text(term: Monomial, coefficient: Fraction) -> str:
    above, below = (
        [quoted(n) + (f"^{abs(p)}" if abs(p) > 1 else "") for n, p in term if sign * p > 0]
        for sign in (1, -1)
    )
    number = Decimal(coefficient.numerator) / coefficient.denominator
    if Fraction(number) != coefficient:  # such as a twelfth
        number, below = Decimal(coefficient.numerator), [*below, str(coefficient.denominator)]
    if number != 1 or not above:
        above.insert(0, f"{number:f}")
    return " / ".join([" * ".join(above), *below])
