"""Some rows under a table's rules: first what is deduced, and then the estimates, made to agree."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from timv_core.compute.arrays import Array, Flags, Floats, Hashes, Indices
from timv_core.compute.threads import chunks, in_threads
from timv_core.data.columns import ColumnEncoder, NamedSeries
from timv_core.data.encoding import THREADED_ROWS, Encoding
from timv_core.imputation.fills import Fills
from timv_core.rules.adjustment import adjust
from timv_core.rules.deduction import NO_RULE, are_breaking, deduce
from timv_core.rules.exact import exact_values
from timv_core.rules.network import TABLE, Network, Operand
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import LAST_DAY
from timv_core.rules.rule_set import RuleSet
from timv_core.rules.ruling import Basis, Ruling, for_model, for_rules, ruled, with_others

# A gap's `value` is NaN while it is open, and infinite if no rule may read it. An estimate's
# interval runs from `start` to `end`, and the rules leave the range from `low` to `high`.
_GAP = np.dtype([
    *((name, "f8") for name in "value chance guess variance start end low high".split()),
    *(("row", "i8"), ("column", "i4"), ("rule", "i4"), ("basis", "i1"), ("is_best", "?")),
], align=True)  # fmt: skip
_INTERVAL_SIGMAS = 3.29  # the width of a 90% interval
_LIKELY_VARIANCE = 1e-3  # a value that is more likely than not is right or wrong: it should stay
_CHAINED_DATES = 3  # a date may be estimated from an estimated one, so many deep
_CHUNK_GAPS, _FEWEST_GAPS = 100_000, 5000


class RuledRows(NamedTuple):
    rules: RuleSet
    cells: NamedSeries  # the columns that they read
    blocked: Mapping[str, Flags] = MappingProxyType({})  # cells that no rule may read or fill

    def encoded(self) -> Floats:
        """A row for each of the rules' columns."""
        operands = self.rules.operands
        threads = None if operands and len(self.cells[operands[0].name]) > THREADED_ROWS else 1
        encoded = in_threads(lambda own: own.encode(self.cells[own.name]), operands, threads)
        values = np.array(list(encoded), ndmin=2)
        for own, operand in zip(values, operands, strict=False):
            own[self.blocked.get(operand.name, slice(0))] = np.inf
        return values

    def worksheet(self) -> Worksheet:
        return Worksheet(self.rules, self.cells, self.encoded())

    def breaking(self, cells: Mapping[str, Indices]) -> dict[str, Flags]:
        """Which of those known cells, by column and row, break a rule."""
        places = {name: place for place, name in enumerate(self.rules.by_name) if name in cells}
        values = self.encoded() if places else np.empty(0)
        return {n: are_breaking(self.rules.network, values, p, cells[n]) for n, p in places.items()}


class Worksheet:
    def __init__(self, rules: RuleSet, cells: NamedSeries, values: Floats) -> None:
        """Deduce. `values` are the cells as `RuledRows` encodes them."""
        self.rules, self.cells, self.values = rules, cells, np.ascontiguousarray(values)
        rows, columns = np.nonzero(np.isnan(self.values).T)
        self.gaps = np.zeros(len(rows), _GAP)
        self.gaps[:] = (*[np.nan] * 6, -np.inf, np.inf, 0, 0, NO_RULE, Basis.MODEL, True)
        self.gaps["row"], self.gaps["column"] = rows, columns
        order = np.argsort(columns.astype(np.int16), kind="stable")
        ends = np.searchsorted(columns[order], np.arange(len(rules.operands) + 1))
        # Each column's gaps, by their places among all
        self.places = {
            own.name: order[start:stop]
            for own, (start, stop) in zip(rules.operands, pairwise(ends), strict=True)
            if stop > start
        }
        self._run(deduce)
        self.gaps["basis"][np.isfinite(self.gaps["value"])] = Basis.DEDUCED

    def informed(self, encoding: Encoding, values: list[Floats]) -> list[Floats]:
        """The encoded columns, with what was deduced.

        What a single value settles tells a model no more than that value, so it is left out.
        """
        values, kinds = list(values), self.rules.network.rules["kind"]
        for place, encoder in enumerate(encoding.columns):
            if (own := self.places.get(encoder.name)) is not None:
                own = own[self.gaps["basis"][own] == Basis.DEDUCED]
                own = own[kinds[self.gaps["rule"][own]] <= TABLE]
                found = for_model(
                    self.gaps["value"][own], self.rules.by_name[encoder.name], encoder
                )
                values[place] = values[place].copy()
                values[place][self.gaps["row"][own]] = found
        return values

    def settled(
        self,
        encoding: Encoding,
        values: list[Floats],
        estimated: dict[str, Fills],
        seeds: Hashes | None,
    ) -> tuple[dict[str, Fills], dict[str, Ruling]]:
        """All fills, and the ruling on each column that a rule reads. `values` are `informed`.

        A date's interval is in days from its fill.
        """
        if not len(self.gaps):
            return estimated, {}
        encoders = {encoder.name: encoder for encoder in encoding.columns}
        for name in self.places.keys() & estimated.keys():
            self._take(self.rules.by_name[name], encoders[name], estimated[name])
        self._from_distances(values, seeds)
        self._weigh()
        self._run(adjust)
        exact = exact_values(self.rules, self.cells, self.values, self.gaps)
        fills, rulings = dict(estimated), {}
        for name, places in self.places.items():
            own = self.gaps[places]
            own = own[(own["basis"] != Basis.MODEL) | ~np.isnan(own["guess"])]
            if len(own):
                operand, before = self.rules.by_name[name], estimated.get(name)
                found = ruled(operand, encoders.get(name), own, exact.get(name, {}), seeds is None)
                fills[name], rulings[name] = with_others(*found, before)
        return fills, rulings

    def _run(self, work: Callable[[Network, Floats, Array], None]) -> None:
        if not len(self.gaps):
            return
        net, rows = self.rules.network, self.gaps["row"]
        starts = [part.start for part in chunks(len(rows), _CHUNK_GAPS, _FEWEST_GAPS)]
        parts = np.split(self.gaps, np.searchsorted(rows, rows[starts[1:]]))
        list(in_threads(lambda part: work(net, self.values, part), parts))

    def _take(self, operand: Operand, encoder: ColumnEncoder, fills: Fills) -> None:
        places = self.places[operand.name]
        places = places[self.gaps["basis"][places] != Basis.DEDUCED]
        fills = fills.at(self.gaps["row"][places])
        has_fill = ~np.isnan(fills.values)
        fills = fills.only(has_fill)
        numbers = {"values": fills.values}
        if isinstance(operand, Quantity):
            numbers |= {"low": fills.low, "high": fills.high}  # type: ignore[dict-item]
        converted = {part: for_rules(own, encoder, operand) for part, own in numbers.items()}
        self._guess(operand, places[has_fill], fills._replace(**converted), Basis.MODEL)  # type: ignore[arg-type]

    def _guess(self, operand: Operand, places: Indices, fills: Fills, basis: Basis) -> None:
        gaps = self.gaps
        gaps["guess"][places], gaps["chance"][places] = fills.values, fills.probability
        gaps["is_best"][places], gaps["basis"][places] = fills.is_best, basis
        if isinstance(operand, Quantity):
            gaps["start"][places], gaps["end"][places] = fills.low, fills.high
            if operand.is_date or basis == Basis.DISTANCE:
                gaps["guess"][places] = operand.on_grid(fills.values)

    def _from_distances(self, values: list[Floats], seeds: Hashes | None) -> None:
        """Each gap takes the anchor that gives it the narrowest interval."""
        if not (distances := self.rules.distances):
            return
        for _ in range(_CHAINED_DATES):
            for place, (name, anchor), sign in self._directions(distances.pairs, distances.filled):
                operand, places = self.rules.by_name[name], self.places[name]
                assert isinstance(operand, Quantity)
                own = self.gaps[places]
                base, doubt = self._anchors(anchor, own["row"], operand.is_date)
                # An estimate from this anchor cannot be narrower than the anchor's own.
                width = np.where(own["basis"] == Basis.DISTANCE, own["end"] - own["start"], np.inf)
                is_open = np.isnan(own["value"]) & np.isfinite(base) & (doubt < width)
                if not is_open.any():
                    continue
                found = distances.guesses(place, values, own["row"][is_open], seeds)
                assert found.low is not None
                assert found.high is not None
                assert found.probability is not None
                base, doubt = base[is_open], doubt[is_open]
                guess, reach = base + sign * found.values, found.high - found.low
                widening = (np.hypot(reach, doubt) - reach) / 2
                low, high = np.sort([base + sign * found.low, base + sign * found.high], axis=0)
                chance = np.where(doubt == 0, found.probability, np.nan)
                fills = Fills(
                    found.rows, guess, chance, low - widening, high + widening, found.is_best
                )
                is_better = np.hypot(reach, doubt) < width[is_open]
                if operand.is_date:
                    is_better &= np.abs(guess) <= LAST_DAY
                else:
                    is_better &= (found.values == 0) & (chance > 0.5)
                self._guess(
                    operand, places[is_open][is_better], fills.only(is_better), Basis.DISTANCE
                )

    def _directions(
        self, pairs: list[list[str]], filled: list[str]
    ) -> Iterator[tuple[int, list[str], int]]:
        for place, pair in enumerate(pairs):
            for sign in (1, -1):
                if pair[::sign][0] in self.places.keys() & filled:
                    yield place, pair[::sign], sign

    def _anchors(self, name: str, rows: Indices, estimates: bool) -> tuple[Floats, Floats]:
        """A column's values in those rows, and the width of their intervals."""
        values = self.values[list(self.rules.by_name).index(name)].copy()
        widths = np.zeros(len(values))
        own = self.gaps[self.places.get(name, slice(0))]
        values[own["row"]] = own["value"]
        own = own[(own["basis"] == Basis.DISTANCE) & estimates]
        values[own["row"]], widths[own["row"]] = own["guess"], own["end"] - own["start"] + 1e-9
        return values[rows], widths[rows]

    def _weigh(self) -> None:
        gaps, columns = self.gaps, self.rules.network.columns
        least = (np.fmin(columns["high"] - columns["low"], 1e100) * 1e-6)[gaps["column"]] + 1e-100
        sigma = np.fmax((gaps["end"] - gaps["start"]) / _INTERVAL_SIGMAS, least)
        doubt = _LIKELY_VARIANCE * (1.001 - gaps["chance"])
        gaps["variance"] = sigma**2 * np.where((gaps["chance"] > 0.5) & gaps["is_best"], doubt, 1)
