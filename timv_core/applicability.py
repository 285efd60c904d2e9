"""Gaps that mean "not applicable": sizeable segments in which a column is never observed."""

from collections.abc import Iterator

import numpy as np

from timv_core.arrays import Indices
from timv_core.columns import CODES, CategoryColumn, Column
from timv_core.encoding import Encoding, Table
from timv_core.segments import Segment
from timv_core.threads import in_threads

_FEWEST_ROWS = 20
_SMALLEST_SHARE = 0.01
_STRAY = 500  # one observed value in this many rows is a slip, and does not undo a segment
_SURPRISE = 14  # a segment must be e**14, a million to one, against chance
_MOST_SEGMENTS = 6
# Where a column applies, it is observed in at least this share of rows. One that is rare
# everywhere has long empty stretches by coincidence.
_USUAL_SHARE = 0.25
_FEW_VALUES = 32  # a number with no more may be a code, whose order means nothing


def find_segments(encoding: Encoding, table: Table, gates: Indices) -> dict[str, list[Segment]]:
    """For each column that has any, the segments in which it does not apply, largest first."""
    totals = np.array([np.bincount(codes, minlength=CODES) for codes in table.codes])
    found = in_threads(
        lambda column: _segments_of(column, gates, encoding, table, totals),
        range(len(encoding.columns)),
    )
    return {name: parts for name, parts in zip(encoding.names, found, strict=True) if parts}


def _segments_of(
    column: int, gates: Indices, encoding: Encoding, table: Table, totals: Indices
) -> list[Segment]:
    """Each further segment must earn its place on rows that the earlier ones left, so a column
    that merely goes with the real gate is not taken for a second one."""
    missing = table.codes[column] == 0
    fewest = max(_FEWEST_ROWS, _SMALLEST_SHARE * table.rows)
    gaps, observed_rows = np.flatnonzero(missing), np.flatnonzero(~missing)
    if len(gaps) < fewest or not len(observed_rows):
        return []
    observed = totals - _counts(table, gaps)
    segments: list[Segment] = []
    while len(gaps) >= fewest and len(segments) < _MOST_SEGMENTS:
        best, best_size = None, fewest - 1
        unexplained = _counts(table, gaps)
        for gate in gates[observed[gates, 1:].any(axis=1)].tolist():
            for codes, size in _candidates(
                encoding.columns[gate], unexplained[gate], observed[gate]
            ):
                if size > best_size:
                    best, best_size = (gate, codes), size
        if best is None:
            break
        segments.append(_as_segment(*best, encoding, table, observed_rows))
        gaps = gaps[~segments[-1].holds(table.values[best[0], gaps])]
    is_usual = len(observed_rows) >= _USUAL_SHARE * (len(observed_rows) + len(gaps))
    return segments if is_usual else []


def _counts(table: Table, rows: Indices) -> Indices:
    return np.array([np.bincount(codes[rows], minlength=CODES) for codes in table.codes])


def _candidates(gate: Column, gaps: Indices, observed: Indices) -> Iterator[tuple[Indices, float]]:
    """Sets of the gate's codes that chance cannot explain, each with the gaps that it accounts for:
    a number's two tails, and the values that each stand out alone."""
    merits = (gaps - _STRAY * observed).astype(np.float64)
    codes = np.arange(1, gate.code_count)
    is_category = isinstance(gate, CategoryColumn)
    if not is_category:
        for ordered in (codes, codes[::-1]):
            tail, rest = np.split(ordered, [np.cumsum(merits[ordered]).argmax() + 1])
            size = merits[tail].sum()
            # A rule has a sharp edge. Values that only thin out make no segment.
            edge = rest[: np.searchsorted(np.cumsum(gaps[rest] + observed[rest]), size) + 1]
            is_sharp = observed[edge].sum() >= _USUAL_SHARE * (gaps + observed)[edge].sum()
            if is_sharp and size * _surprise_of_a_gap(gaps[codes], observed[codes]) > _SURPRISE:
                yield tail, size
    if is_category or len(codes) <= _FEW_VALUES:
        surprises = merits * _surprise_of_a_gap(gaps[codes], observed[codes])
        codes = codes[codes < CODES - 1]  # the last code is shared by the rarest categories
        members = codes[surprises[codes] > _SURPRISE / 3 + np.log(len(codes) + 1)]
        if surprises[members].sum() > _SURPRISE:
            yield members, merits[members].sum()


def _surprise_of_a_gap(gaps: Indices, observed: Indices) -> float:
    return float(np.log1p(observed.sum() / max(gaps.sum(), 1)))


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
    applicable = applicable[~np.isnan(applicable)]
    if len(applicable) and values[inside].max() < applicable.min():
        return Segment(gate, np.empty(0), low=float(applicable.min()))
    if len(applicable) and values[inside].min() > applicable.max():
        return Segment(gate, np.empty(0), high=float(applicable.max()))
    return Segment(gate, np.unique(values[inside]))
