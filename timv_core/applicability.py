"""Gaps that mean "not applicable": sizeable segments in which a column is never observed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from timv_core.arrays import Flags, Floats, Indices
from timv_core.columns import CODES, CategoryColumn, Column
from timv_core.encoding import Encoding, Table
from timv_core.threads import in_threads

_FEWEST_ROWS = 20
_SMALLEST_SHARE = 0.01
_STRAY = 500  # one observed value in this many rows is a slip, and does not undo a segment
_SURPRISE = 14  # a segment must be e**14, a million to one, against chance
_MOST_SEGMENTS = 6
_FEW_VALUES = 32  # a number with no more may be a code, whose order means nothing


@dataclass(frozen=True)
class Segment:
    """The rows whose `gate` column is one of `members`, or else is outside `low` to `high`."""

    gate: int
    members: Floats
    low: float = -np.inf
    high: float = np.inf

    def holds(self, gate_values: Floats) -> Flags:
        outside = (gate_values < self.low) | (gate_values > self.high)
        return outside | np.isin(gate_values, self.members)

    def describe(self, encoding: Encoding) -> str:
        column = encoding.columns[self.gate]
        if not len(self.members):
            sign, limit = ("<", self.low) if self.low > -np.inf else (">", self.high)
            return f"{column.name} {sign} {limit:.10g}"
        values = column.decode(self.members, object)
        words = [f"{value:.10g}" if isinstance(value, float) else str(value) for value in values]
        return f"{column.name} is " + " or ".join(words[:5] + ["others"] * (len(words) > 5))


def find_segments(encoding: Encoding, table: Table) -> dict[str, list[Segment]]:
    """For each column that has any, the segments in which it does not apply, largest first."""
    totals = np.array([np.bincount(codes, minlength=CODES) for codes in table.codes])
    columns = range(len(encoding.columns))
    found = in_threads(lambda column: _segments_of(column, encoding, table, totals), columns)
    return {name: parts for name, parts in zip(encoding.names, found, strict=True) if parts}


def _segments_of(column: int, encoding: Encoding, table: Table, totals: Indices) -> list[Segment]:
    """Each further segment must earn its place on rows that the earlier ones left, so a column
    that merely goes with the real gate is not taken for a second one."""
    missing = np.isnan(table.values[column])
    fewest = max(_FEWEST_ROWS, _SMALLEST_SHARE * table.rows)
    gaps, observed_rows = np.flatnonzero(missing), np.flatnonzero(~missing)
    if len(gaps) < fewest or not len(observed_rows):
        return []
    observed = totals - _counts(table, gaps)
    segments: list[Segment] = []
    while len(gaps) >= fewest and len(segments) < _MOST_SEGMENTS:
        best, best_size = None, fewest - 1
        unexplained = _counts(table, gaps)
        for gate in np.flatnonzero(observed[:, 1:].any(axis=1)).tolist():
            known_gaps, known_observed = unexplained[gate, 1:].sum(), observed[gate, 1:].sum()
            surprise_of_a_gap = np.log1p(known_observed / max(known_gaps, 1))
            merits = (unexplained[gate] - _STRAY * observed[gate]).astype(np.float64)
            for codes in _candidates(encoding.columns[gate], merits, surprise_of_a_gap):
                size = merits[codes].sum()
                if size > best_size and size * surprise_of_a_gap > _SURPRISE:
                    best, best_size = (gate, codes), size
        if best is None:
            break
        segments.append(_as_segment(*best, encoding, table, observed_rows))
        gaps = gaps[~segments[-1].holds(table.values[best[0], gaps])]
    return segments


def _counts(table: Table, rows: Indices) -> Indices:
    return np.array([np.bincount(codes[rows], minlength=CODES) for codes in table.codes])


def _candidates(gate: Column, merits: Floats, surprise_of_a_gap: float) -> Iterator[Indices]:
    """Sets of the gate's codes: a number's two tails, and the values that each stand out alone."""
    codes = np.arange(1, gate.code_count)
    is_category = isinstance(gate, CategoryColumn)
    if not is_category:
        for ordered in (codes, codes[::-1]):
            yield ordered[: np.cumsum(merits[ordered]).argmax() + 1]
    if is_category or len(codes) <= _FEW_VALUES:
        codes = codes[codes < CODES - 1]  # the last code is shared by the rarest categories
        yield codes[merits[codes] * surprise_of_a_gap > _SURPRISE / 3 + np.log(len(codes) + 1)]


def _as_segment(
    gate: int, codes: Indices, encoding: Encoding, table: Table, observed_rows: Indices
) -> Segment:
    column, values = encoding.columns[gate], table.values[gate]
    inside = np.isin(table.codes[gate], codes)
    if isinstance(column, CategoryColumn) or column.code_count <= _FEW_VALUES + 1:
        members = np.unique(values[inside])
        if isinstance(column, CategoryColumn) or len(members) == 1:
            return Segment(gate, members)
    # A tail reaches up to the first value at which the column is observed.
    applicable = values[observed_rows][~inside[observed_rows]]
    if np.nanmax(values[inside]) < np.nanmin(applicable):
        return Segment(gate, np.empty(0), low=float(np.nanmin(applicable)))
    if np.nanmin(values[inside]) > np.nanmax(applicable):
        return Segment(gate, np.empty(0), high=float(np.nanmax(applicable)))
    return Segment(gate, np.unique(values[inside]))
