"""How far an equation may be off, as its columns are rounded."""

import numpy as np

from timv_core.compute.arrays import Floats
from timv_core.rules.polynomials import Polynomial, columns_of
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.rule import LEAST_HOLDS, Origin

_OPEN = 1 - 1e-5  # of a limit that is itself not allowed, as a half is when halves round up
_AS_GOOD = 0.001  # of the rows: a tighter limit is taken unless it loses more
_LEAST_COARSE_SHARE = 0.25  # of values with a last digit of 0, if some were rounded more coarsely
_LEAST_MEASURE = 10
_HEADROOM = 1.25  # over the largest error that was seen


def rounded_equation(
    polynomial: Polynomial,
    quantities: dict[str, Quantity],
    numbers: dict[str, Floats],
    name: str,
    origin: Origin,
) -> Relation:
    """With the tightest limits that those complete rows keep. The first term is the result."""
    own = [quantities[column] for column in columns_of(polynomial)]
    noise = max(quantity.noise for quantity in own) * len(own)
    exact = Relation.of(polynomial, name=name, origin=origin, noise=noise)
    with np.errstate(all="ignore"):
        terms = np.array(np.broadcast_arrays(*exact.term_values(numbers)))
    is_defined = np.isfinite(terms).all(axis=0)
    terms, numbers = terms[:, is_defined], {n: numbers[n][is_defined] for n in exact.columns}
    errors, slack = terms.sum(axis=0), noise * np.abs(terms).sum(axis=0)

    def held(limits: tuple[float, float]) -> int:
        return int(np.sum((errors + slack >= limits[0]) & (errors - slack <= limits[1])))

    first, coefficient = next(iter(polynomial.items()))
    half = own[0].half_step * abs(float(coefficient)) if first == ((own[0].name, 1),) else 0.0
    choices = [(0.0, 0.0), (-half * _OPEN, half), (-half, half)]
    if origin == "stated":
        # It rejects rows, so it allows for rounding that the sample did not need, either way.
        least = half * own[0].steps / max(own[0].finest, 1)
        choices[:2] = [(0.0, 0.0) if exact.is_a_sum else (-least, least)]
    choices += [(-2 * half * _OPEN, 0.0), (0.0, 2 * half * _OPEN)]
    most = max(map(held, choices))
    low, high = next(
        c for c in choices if held(c) >= most - _AS_GOOD * len(errors) * (origin == "found")
    )
    if most < LEAST_HOLDS * len(errors):
        low, high = -half, half
        reach = _rounding_reach(exact, own, numbers, terms)
        if np.mean(is_near := np.abs(errors) <= reach + slack) >= LEAST_HOLDS:
            high = float(min(_HEADROOM * np.abs(errors[is_near]).max(), reach.max()))
            low = -high
    return Relation.of(
        polynomial,
        name=name,
        origin=origin,
        low=low,
        high=high,
        noise=noise,
        tested=len(errors),
        broken=len(errors) - held((low, high)),
    )


def _rounding_reach(
    equation: Relation, own: list[Quantity], numbers: dict[str, Floats], terms: Floats
) -> Floats:
    """How far each row may be off if all of its columns were rounded, each on its own."""
    reach = np.zeros(terms.shape[1])
    for quantity in own:
        tens = numbers[quantity.name] * quantity.steps / 10
        is_coarse = np.mean(np.abs(tens - np.round(tens)) < 0.01) > _LEAST_COARSE_SHARE
        half = quantity.half_step * (10 if is_coarse and quantity.steps > 1 else 1)
        if quantity is own[0] or quantity.steps > 1 or _may_be_rounded(quantity, equation):
            moved = numbers | {quantity.name: numbers[quantity.name] + half}
            with np.errstate(all="ignore"):
                reach += np.nan_to_num(np.abs(sum(equation.term_values(moved)) - terms.sum(axis=0)))
    return reach


def _may_be_rounded(whole: Quantity, equation: Relation) -> bool:
    """Whole numbers are counts, unless they are shares of a total or measures such as a height."""
    (term, coefficient), *_ = (p for p in equation.polynomial.items() if whole.name in dict(p[0]))
    if len(term) > 1:
        return whole.low >= _LEAST_MEASURE
    return all(own == coefficient for other, own in equation.polynomial.items() if other)
