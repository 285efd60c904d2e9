"""Finding equations: each is fitted on some rows, and must then hold on the others too."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from timv_core.compute.arrays import Floats
from timv_core.data.columns import NamedSeries
from timv_core.rules.discovery.term_search import Powers, TermSearch
from timv_core.rules.network import Operand
from timv_core.rules.parsing import Formula, UnusableRule
from timv_core.rules.polynomials import Polynomial, added, product
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation
from timv_core.rules.rule import LEAST_HOLDS
from timv_core.rules.stating import as_rule, name_of

_SEARCHED_SHARE, _MOST_SEARCHED_CELLS = 2 / 3, 2_000_000
_MOST_SEARCHED_ROWS = 6000
_VALUES_FOR_A_TERM = 5  # distinct ones, of the result
_FEWEST_HELD_OUT = 10
_FEWEST_TELLING = 5  # rows in which another row's value of a column would break the equation
# Another row's value must break it this often, or it is loose enough to hold by chance.
_LEAST_SHARPNESS = 0.8
_LOOSEST = 0.3  # of the result's deviation, for the width of its limits
_MOST_DROWNED = 0.1  # its squared errors, as a share of what shuffling any one column adds
_FEWEST_BY_CHANCE = 15
_MOST_CHANCE_SHARE = 0.022  # of the rows that would break it by chance may break it
_EXACT, _ROUNDED, _LOOSE = range(3)  # rounded are: no column, the result, or the others too
_SAME_DIRECTION = 1e-3  # the angle below which an equation's slopes are a blend of others'
_EXACT_ROWS = 50  # on which an equation with more digits than a double is tried in fractions


def find_equations(
    quantities: list[Quantity], numbers: dict[str, Floats], known: list[Relation]
) -> list[Relation]:
    """Those that follow neither from each other nor from the `known` ones. Rows are shuffled."""
    if len(quantities) < 2:
        return []
    names, operands = [own.name for own in quantities], {own.name: own for own in quantities}
    most = min(_MOST_SEARCHED_CELLS // len(names), _MOST_SEARCHED_ROWS)
    searched = min(int(len(numbers[names[0]]) * _SEARCHED_SHARE), most)
    with np.errstate(all="ignore"):
        search = TermSearch(quantities, np.array([numbers[name][:searched] for name in names]))
        found = [
            _named(names, target, terms)
            for target in search.targets
            for terms in search.formulas(target)
        ]
        # One equation is found from each of its columns, so only the plainest forms are tried.
        forms = sorted(found, key=_ugliness)
        return list(_independent(forms, known, operands, numbers, searched))


def holds_exactly(equation: Relation, operands: dict[str, Operand], cells: NamedSeries) -> bool:
    """Doubles cannot show a small error in long numbers, so some rows are tried in fractions."""
    own = [found for name in equation.columns if isinstance(found := operands[name], Quantity)]
    if not any(quantity.is_wide for quantity in own) or not all(q.steps for q in own):
        return True
    rows = np.flatnonzero(np.isfinite([q.encode(cells[q.name]) for q in own]).all(axis=0))
    exact = ({q.name: q.exact(cells[q.name].array[row]) for q in own} for row in rows[:_EXACT_ROWS])
    reach = max(equation.high, -equation.low, own[0].half_step)
    errors = [abs(sum(equation.term_values(row, Fraction))) for row in exact if all(row.values())]
    return bool(np.sum([error > reach for error in errors]) <= 0.1 * len(errors))


def _named(names: list[str], target: int, terms: dict[Powers, Fraction]) -> Polynomial:
    """The target less its terms."""
    rest = {product(tuple((names[c], p) for c, p in term)): own for term, own in terms.items()}
    return added({((names[target], 1),): Fraction(1)}, rest, -1)


def _ugliness(polynomial: Polynomial) -> tuple[int, ...]:
    """`gross = net + tax` is plainer than `tax = gross - net`, and 0.19 than 5.263."""
    numbers = [n for c in polynomial.values() for n in c.as_integer_ratio()]
    digits = sum(len(str(abs(n)).rstrip("0")) for n in numbers)
    divisions = sum(power < 0 for term in polynomial for _, power in term)
    fractions = sum(c.denominator > 1 for c in polynomial.values())
    return len(polynomial), digits, sum(c > 0 for c in polynomial.values()), fractions, divisions


def _independent(
    forms: list[Polynomial],
    known: list[Relation],
    operands: dict[str, Quantity],
    numbers: dict[str, Floats],
    searched: int,
) -> Iterator[Relation]:
    kept = [equation for equation in known if operands.keys() >= {*equation.columns}]
    tried: list[Relation] = []
    for polynomial in forms:
        rivals = [other for other in tried if {*other.columns} == {*Formula(polynomial).columns}]
        if any(other.low == other.high for other in rivals):
            continue
        equation = _with_rare_terms(polynomial, operands, numbers)
        is_loose = equation is not None and _looseness(equation, operands) == _LOOSE
        if equation and _is_no_chance(equation, numbers, searched, is_loose):
            tried.append(equation)
    # Of the forms of one rounded equation, the one whose result was rounded is the tightest.
    for equation in sorted(tried, key=lambda own: (len(own.terms), _looseness(own, operands))):
        is_copy = any({*equation.columns} <= {*other.columns} for other in kept)
        if not (is_copy and equation.low < equation.high) and not _follows(equation, kept, numbers):
            kept.append(equation)
            yield equation


def _looseness(equation: Relation, operands: dict[str, Quantity]) -> int:
    width = (equation.high - equation.low) * operands[equation.columns[0]].steps
    return _EXACT if equation.high == equation.low else _ROUNDED if 0 < width < 1.001 else _LOOSE


def _with_rare_terms(
    polynomial: Polynomial, operands: dict[str, Quantity], numbers: dict[str, Floats]
) -> Relation | None:
    """A part of a sum that is nearly always 0 looks like dirt to the search. It is added here."""
    while True:
        statement = Formula(polynomial)
        try:
            equation = as_rule(statement, name_of(statement), "found", dict(operands), numbers)
        except UnusableRule:
            return None
        assert isinstance(equation, Relation)
        rows = np.flatnonzero(equation.is_broken(numbers))
        if not _FEWEST_TELLING <= len(rows) < equation.tested / 2:
            return equation
        errors = sum(equation.term_values({n: numbers[n][rows] for n in equation.columns}))
        reach = 1e-9 * np.abs(errors) + equation.high - equation.low
        explained = {
            (name, sign): np.sum(np.abs(errors + sign * numbers[name][rows]) <= reach)
            for name in operands.keys() - equation.columns
            for sign in (-1, 1)
        }
        name, sign = max(sorted(explained), key=explained.__getitem__, default=("", 0))
        if not name or explained[name, sign] < _FEWEST_TELLING:
            return equation
        longer = added(polynomial, {((name, 1),): Fraction(sign)})
        trial = Relation.of(
            longer, name="", low=equation.low, high=equation.high, noise=2 * equation.noise
        )
        if np.sum(trial.is_broken(numbers)) > len(rows) - explained[name, sign]:
            return equation
        polynomial = longer


def _is_no_chance(
    equation: Relation, numbers: dict[str, Floats], searched: int, is_loose: bool
) -> bool:
    """It holds on the rows that it was not fitted on, and each of its columns matters."""
    rows = np.flatnonzero(np.isfinite([numbers[name] for name in equation.columns]).all(axis=0))
    own = {name: numbers[name][rows] for name in equation.columns}
    is_broken, is_held_out = equation.is_broken(own), rows >= searched
    if len(own) < 2 or is_held_out.sum() < _FEWEST_HELD_OUT or equation.holds < LEAST_HOLDS:
        return False
    if is_broken[is_held_out].sum() > 2 * (1 - LEAST_HOLDS) * is_held_out.sum():
        return False
    result = equation.columns[0]
    # Enough terms fit any few rows, and a held-out copy of one of them proves nothing.
    is_a_sum = equation.low == equation.high and equation.is_a_sum
    if not is_a_sum and len(np.unique(own[result])) < _VALUES_FOR_A_TERM * len(equation.terms):
        return False
    if equation.high - equation.low > _LOOSEST * own[result].std():
        return False
    errors, most = sum(equation.term_values(own)), 0
    for name, values in own.items():
        shuffled = own | {name: np.roll(values, 1)}
        is_telling = shuffled[name] != values
        breaks = int(np.sum(equation.is_broken(shuffled) & is_telling))
        share = _LEAST_SHARPNESS if name == result else _LEAST_SHARPNESS / 4
        # If it settles nothing exactly, its errors must not drown what it says of any column.
        shifts = sum(equation.term_values(shuffled)) - errors
        if is_loose and np.nanmean(errors**2) > _MOST_DROWNED * np.nanmean(shifts**2):
            return False
        if breaks < max(_FEWEST_TELLING, share * is_telling.sum()):
            return False
        most = max(most, breaks)
    return most >= _FEWEST_BY_CHANCE and equation.broken <= _MOST_CHANCE_SHARE * most


def _follows(equation: Relation, others: list[Relation], numbers: dict[str, Floats]) -> bool:
    """Whether, at a typical row, its slopes are a blend of theirs."""
    linked = [own for own in others if {*own.columns} & {*equation.columns}]
    if not linked:
        return False
    names = list(dict.fromkeys(name for own in (equation, *others) for name in own.columns))
    cells = np.array([numbers[name] for name in names])
    is_usable = np.isfinite(cells) & (cells != 0)
    # Where no row knows all of them, each column gives a value from another row.
    best = np.argsort(-is_usable.sum(axis=0), kind="stable")
    row = cells[np.arange(len(names)), best[is_usable[:, best].argmax(axis=1)]]
    spreads = np.array([np.std(own[np.isfinite(own)]) for own in cells]) * 1e-4
    point = dict(zip(names, np.column_stack([row, row[:, None] + np.diag(spreads)]), strict=True))
    slopes = np.array([sum(own.term_values(point)) for own in (equation, *others)])
    slopes = slopes[:, 1:] - slopes[:, :1]
    slopes = np.nan_to_num(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))
    blend = np.linalg.lstsq(slopes[1:].T, slopes[0])[0] @ slopes[1:]
    return bool(np.linalg.norm(blend - slopes[0]) < _SAME_DIRECTION)
