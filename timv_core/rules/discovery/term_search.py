"""The terms that add up to one column: other columns, and products and ratios of them."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations

import numpy as np

from timv_core.compute.arrays import Flags, Floats, Indices
from timv_core.rules.discovery.least_squares import Regression, plainest, regress
from timv_core.rules.discovery.screening import MOST_TERMS, screen
from timv_core.rules.quantity import Quantity

Powers = tuple[tuple[int, int], ...]  # a term: each column's place, with its power

_FITTED_ROWS = 300  # an exact formula shows in few
_SCREENED_ROWS = 2000
_FEWEST_ROWS, _ROWS_FOR_A_TERM = 15, 3
_TAIL = 0.005  # of a column's values at each end is left out, as a typing error may lie there
_LEAST_EXPLAINED = 0.5  # by correlations, for a column to be searched
_MOST_SEARCHED = 60  # columns, and one more for each ten of the table's
_LEAST_GAIN = 0.2  # of what is left to explain, for a term to be added or kept
_CHANCE_GAIN = 12  # over the number of rows: what the luckiest of many useless terms explains
_MOST_SINGLES, _MOST_FACTORS = 100, 5  # columns tried as terms, and as factors of products
_MOST_POWER, _MOST_DEGREE = 3, 4
_MOST_LEFT = 0.2  # of a column's spread; no rounding explains more
_BIAS = 0.1  # of the residuals' spread, by which rounding may shift a whole term
_ROUNDING_SIGMAS = 10  # some rows may be rounded to a place less


class TermSearch:
    def __init__(self, quantities: list[Quantity], values: Floats) -> None:
        """`values` has a row for each column, and its columns are shuffled rows of the table."""
        low, high = _bulk(values[:, :_SCREENED_ROWS])
        self.quantities = quantities
        self.values = np.where((values >= low) & (values <= high), values, np.nan)
        self.known = ~np.isnan(self.values)
        self.may_multiply = np.array([not own.is_date for own in quantities])
        some = np.where(np.isinf(values), np.nan, values)[:, :_SCREENED_ROWS].clip(low, high)
        self.sums = screen(some)
        with np.errstate(divide="ignore"):
            self.products = screen(
                np.where(self.may_multiply[:, None], np.log(np.abs(some)), np.nan)
            )

    @property
    def targets(self) -> list[int]:
        explained = np.maximum(self.sums.explained, self.products.explained)
        ranked = np.argsort(-explained.clip(max=1), kind="stable")
        most = _MOST_SEARCHED + len(ranked) // 10
        return [column for column in ranked[:most].tolist() if explained[column] > _LEAST_EXPLAINED]

    def formulas(self, target: int) -> Iterator[dict[Powers, Fraction]]:
        """A column may have two, as a total is the sum of its parts and of its payments."""
        if first := self._formula(target, barred=target):
            yield first
            used = {column for term in first for column, _ in term}
            closest = max(used, key=lambda column: abs(self.sums.correlations[target, column]))
            if second := self._formula(target, barred=closest):
                yield second

    def _formula(self, target: int, barred: int) -> dict[Powers, Fraction] | None:
        """The coefficient of each term, if they come as close to the target as rounding allows."""
        usable = self.known[target] & _is_telling(self.values[target])
        seeds = self.sums.terms(target) if barred == target else []
        terms: list[Powers] = [((c, 1),) for c in self._with_rows(seeds, usable)]
        pool = [term for term in self._pool(target, usable) if barred not in dict(term)]
        while True:
            rows = self._rows(terms, usable)
            if len(rows) < _FEWEST_ROWS:
                return None
            cells = self.values[:, rows]
            floor = self.quantities[target].noise * np.abs(cells[target]).max() * 8
            fit = regress(_evaluated(terms, cells), cells[target], floor)
            if fit.spread <= floor or len(terms) > MOST_TERMS + 2:
                break
            factors = [
                c for c in dict.fromkeys(c for t in terms for c, _ in t) if self.may_multiply[c]
            ]
            more = self._longer(terms, pool) + self._by_logarithms(target, factors, usable)
            candidates = [term for term in dict.fromkeys([*pool, *more]) if term not in terms]
            gains = _gains(_evaluated(candidates, cells), _evaluated(terms, cells), fit)
            if not gains.any():
                break
            terms.append(candidates[int(np.argmax(gains > gains.max() * (1 - 1e-9)))])
        if not terms or fit.spread > self._rounding(target, terms, fit, cells) + floor:
            return None
        while terms and fit.losses.min() < fit.is_inlier.sum() * (
            _LEAST_GAIN * fit.spread**2 + floor**2
        ):
            del terms[int(fit.losses.argmin())]
            fit = regress(_evaluated(terms, cells), cells[target], floor, fit.is_inlier)
        return (
            self._coefficients(target, terms, self._rows(terms, usable), floor) if terms else None
        )

    def _with_rows(self, columns: list[int], usable: Flags) -> list[int]:
        """Those that leave enough rows in which all are known. The search may still add others."""
        found: list[int] = []
        for column in columns:
            fewest = max(_needed_rows(len(found) + 3), np.count_nonzero(usable) / 3)
            if np.count_nonzero(both := usable & self.known[column]) >= fewest:
                found, usable = [*found, column], both
        return found

    def _rows(self, terms: list[Powers], usable: Flags, most: int = _FITTED_ROWS) -> Indices:
        for column, power in {factor for term in terms for factor in term}:
            usable = usable & (self.known[column] if power > 0 else np.abs(self.values[column]) > 0)
        return np.flatnonzero(usable)[:most]

    def _pool(self, target: int, usable: Flags) -> list[Powers]:
        """The simpler terms come first, so that they win a tie."""
        closeness = np.maximum(
            *(np.abs(s.correlations[target]) for s in (self.sums, self.products))
        )
        others = [c for c in np.argsort(-closeness, kind="stable").tolist() if c != target]
        pool: list[Powers] = [((column, 1),) for column in others]
        if not self.may_multiply[target]:
            return pool
        factors = self._with_rows(self.products.terms(target)[:_MOST_FACTORS], usable)
        likely = [*factors, *self.sums.terms(target)[:3], *others[:_MOST_FACTORS]]
        likely = [column for column in dict.fromkeys(likely) if self.may_multiply[column]]
        pool += [
            tuple((c, 1) for c in sorted(pair))
            for pair in combinations(likely[: _MOST_FACTORS + 1], 2)
        ]
        return pool + self._by_logarithms(target, factors, usable)

    def _by_logarithms(self, target: int, factors: list[int], usable: Flags) -> list[Powers]:
        """Logarithms turn a product of powers into a sum."""
        rows = self._rows([((column, -1),) for column in (target, *factors)], usable)
        if not factors or not self.may_multiply[target] or len(rows) < _FEWEST_ROWS:
            return []
        logs = np.log(np.abs(self.values[np.ix_([target, *factors], rows)]))
        powers = np.round(regress(logs[1:], logs[0], 0).coefficients).clip(
            -_MOST_POWER, _MOST_POWER
        )
        term = tuple(sorted((c, int(p)) for c, p in zip(factors, powers, strict=True) if p))
        return [term] if 0 < _degree(term) <= _MOST_DEGREE else []

    def _longer(self, terms: list[Powers], pool: list[Powers]) -> list[Powers]:
        """Each product so far, times one more column, as a discount multiplies an amount."""
        products = [term for term in terms if 1 < _degree(term) < _MOST_DEGREE]
        columns = [
            t[0][0] for t in pool[:_MOST_SINGLES] if _degree(t) == 1 and self.may_multiply[t[0][0]]
        ]
        return [tuple(sorted((*t, (c, 1)))) for t in products for c in columns if c not in dict(t)]

    def _rounding(self, target: int, terms: list[Powers], fit: Regression, cells: Floats) -> float:
        """Generously, the spread of the residuals that rounding could explain."""
        reach = self.quantities[target].half_step
        for term, coefficient, values in zip(
            terms, fit.coefficients, _evaluated(terms, cells), strict=True
        ):
            for column, power in term:
                size = np.abs(values).mean() / max(np.abs(cells[column]).mean(), 1e-100)
                reach += abs(coefficient * power) * size * self.quantities[column].half_step
        return min(_ROUNDING_SIGMAS * reach, _MOST_LEFT * float(cells[target].std()))

    def _coefficients(
        self, target: int, terms: list[Powers], rows: Indices, floor: float
    ) -> dict[Powers, Fraction] | None:
        """Each is made plain in turn, the best known first, and the others are fitted again."""
        cells, found = self.values[:, rows], {}
        rest, open_terms = cells[target], list(terms)
        fit = regress(_evaluated(terms, cells), rest, floor)
        while open_terms:
            place = int(np.argmax(fit.losses))
            term = open_terms.pop(place)
            values = _evaluated([term], cells)[0]
            bias = _BIAS * fit.spread / np.abs(values).mean()
            found[term] = plainest(fit.coefficients[place], fit.errors[place] + bias)
            rest = rest - float(found[term]) * values
            fit = regress(_evaluated(open_terms, cells), rest, floor, fit.is_inlier)
        # Rounding down or up shifts the mean by half a step.
        shift = self.quantities[target].half_step * (fit.spread > floor) * 1.2
        error = fit.spread / np.sqrt(len(rows)) + floor
        found[()] = (
            plainest(fit.constant, error) if abs(fit.constant) > shift + 4 * error else Fraction()
        )
        return (
            {term: found[term] for term in (*sorted(terms), ()) if found[term]}
            if any(found[term] for term in terms)
            else None
        )


def _needed_rows(terms: int) -> int:
    return _FEWEST_ROWS + _ROWS_FOR_A_TERM * terms


def _degree(term: Powers) -> int:
    return sum(abs(power) for _, power in term)


def _evaluated(terms: list[Powers], cells: Floats) -> Floats:
    found = np.ones((len(terms), cells.shape[1]))
    for values, term in zip(found, terms, strict=True):
        for column, power in term:
            values *= cells[column] if power == 1 else cells[column] ** float(power)
    return found


def _gains(candidates: Floats, terms: Floats, fit: Regression) -> Floats:
    """The share of the residuals that each candidate would explain, weighted by the rows that know
    it. It is 0 for one that is not worth adding."""
    candidates, residuals = candidates[:, fit.is_inlier], fit.residuals[fit.is_inlier]
    basis = np.linalg.qr(np.vstack([np.ones(len(residuals)), terms[:, fit.is_inlier]]).T)[0]
    known = np.isfinite(candidates)
    counts, cells = known.sum(axis=1), np.where(known, candidates, 0)
    cells = np.where(known, cells - (cells.sum(axis=1) / counts.clip(min=1))[:, None], 0)
    weights, size = known.astype(np.float64), basis.shape[1]
    grams = (weights @ (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)).reshape(
        -1, size, size
    )
    # On its own rows, each candidate and the residuals both lose what the terms explain.
    sums = np.stack([cells @ basis, (weights * residuals) @ basis], axis=2)
    shared = sums.transpose(0, 2, 1) @ np.linalg.solve(grams + 1e-12 * np.eye(size), sums)
    whole = (cells**2).sum(axis=1)
    own, left = whole - shared[:, 0, 0], weights @ residuals**2 - shared[:, 1, 1]
    gains = (cells @ residuals - shared[:, 0, 1]) ** 2 / (own * left)
    is_fair = (counts >= _needed_rows(size)) & (own > 1e-11 * whole) & (left > 0)
    is_fair &= gains >= _LEAST_GAIN + _CHANCE_GAIN / counts.clip(min=1)
    return np.where(is_fair, gains.clip(max=1) * np.sqrt(counts), 0)


def _is_telling(values: Floats) -> Flags:
    """Rows of nothing but zeros fit any sum."""
    return (
        values != 0 if np.mean(values[:_SCREENED_ROWS] == 0) > 0.2 else np.ones(len(values), bool)
    )


def _bulk(values: Floats) -> tuple[Floats, Floats]:
    """The ends of each column, less its tails."""
    ordered = np.sort(np.where(np.isfinite(values), values, np.nan), axis=1)
    counts, columns = np.isfinite(ordered).sum(axis=1), np.arange(len(values))
    cut = np.ceil(_TAIL * counts).astype(np.int64) * (counts > 2)
    return ordered[columns, cut, None], ordered[columns, counts - 1 - cut, None]
