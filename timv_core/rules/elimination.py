"""The equations that follow from others, for gaps that only several of them settle together."""

from itertools import islice

from timv_core.rules.polynomials import Monomial, added
from timv_core.rules.relation import Relation

_MOST_SOURCES = 4
_MOST_TRIED, _MOST_IMPLIED = 500, 64  # they bound the work


def implied_equations(equations: list[Relation]) -> list[Relation]:
    """Where equations share only one column, a chain of deductions does as much."""
    found: list[Relation] = []
    queue = [(equation, {place}) for place, equation in enumerate(equations)]
    seen = {frozenset(equation.polynomial) for equation in equations}
    for one, sources in islice(queue, _MOST_TRIED):  # the queue grows as it is read
        for place, other in enumerate(equations):
            if place in sources or len(sources) == _MOST_SOURCES:
                continue
            for term in (term for term in one.polynomial if term and term in other.polynomial):
                both = _without(term, one, other)
                if both.columns and frozenset(both.polynomial) not in seen:
                    seen.add(frozenset(both.polynomial))
                    queue.append((both, sources | {place}))
                    if len({*one.columns} & {*other.columns}) > 1:
                        found.append(both)
    return found[:_MOST_IMPLIED]


def _without(term: Monomial, one: Relation, other: Relation) -> Relation:
    times = -one.polynomial[term] / other.polynomial[term]
    low, high = sorted(float(times) * end for end in (other.low, other.high))
    weaker = min(one, other, key=lambda equation: equation.confidence)
    return Relation.of(
        added(one.polynomial, other.polynomial, times),
        name=f"{one.name}; {other.name}",
        origin=weaker.origin,
        tested=weaker.tested,
        broken=weaker.broken,
        low=one.low + low,
        high=one.high + high,
        noise=one.noise + other.noise,
    )
