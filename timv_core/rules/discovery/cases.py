"""Finding single values that settle another column, and categories that are bands of a number."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from timv_core.compute.arrays import Floats
from timv_core.data.columns import CategoryEncoder
from timv_core.rules.lookup_rule import HIGH, LOW, Lookup
from timv_core.rules.network import Operand
from timv_core.rules.quantity import Quantity

_SCREENED_ROWS = 4000
_MOST_VALUES = 1500  # of all columns, that are screened
_FEWEST_ROWS, _LEAST_SHARE = 20, 0.01  # with a value, for it to settle anything
# By the rule of succession, how often a value may fail to settle another: in general, and where
# the other is hardly seen without it.
_MOST_DOUBT, _MOST_MUTUAL_DOUBT, _HARDLY = 0.007, 0.03, 0.05
_MOST_ELSEWHERE = 0.5  # of the key's other rows may have the settled value too
_LEAST_OBSERVED = 0.5  # with more gaps than values, a gap may mean that there is no value
_MOST_LOOKUPS = 60
_MOST_BANDS = 50  # of one category


def find_cases(
    operands: list[Operand], numbers: dict[str, Floats], covered: set[tuple[str, str]]
) -> list[Lookup]:
    """`covered` are the keys and columns that another rule already ties. Rows are shuffled."""
    items = sorted(
        (item for own in operands for item in _frequent(own.name, numbers)), reverse=True
    )
    items = items[:_MOST_VALUES]
    if not items:
        return []
    some = [numbers[name][:_SCREENED_ROWS] for _, name, _ in items]
    has = np.array([own == item[2] for own, item in zip(some, items, strict=True)], np.float32)
    known = np.isfinite(some).astype(np.float32)
    both, tested = has @ has.T, has @ known.T
    elsewhere = (tested.T - both) / (known @ known.T - tested).clip(min=1)
    is_likely = (tested >= _FEWEST_ROWS) & (tested - both <= 2 * _MOST_DOUBT * tested + 1)
    pairs = np.argwhere(is_likely & (elsewhere <= _MOST_ELSEWHERE))
    entries = defaultdict(list)
    for one, other in pairs[np.argsort(-both[*pairs.T], kind="stable")][: 10 * _MOST_LOOKUPS]:
        (_, key, case), (_, column, value) = items[one], items[other]
        if key != column and (key, column) not in covered:
            counts = _tested(numbers[key], case, numbers[column], value)
            if counts:
                entries[key, column].append((case, 0, value, value, *counts))
    found = []
    for (key, column), own in list(entries.items())[:_MOST_LOOKUPS]:
        table = np.array(sorted(own), np.float64)
        tested_rows, broken = table[:, -2:].sum(axis=0).astype(int).tolist()
        evidence = {"tested": tested_rows, "broken": broken}
        found.append(Lookup.of([key], column, reach="values", entries=table[:, :-2], **evidence))
    return found


def _frequent(name: str, numbers: dict[str, Floats]) -> Iterator[tuple[int, str, float]]:
    some = numbers[name][:_SCREENED_ROWS]
    values, counts = np.unique(some[np.isfinite(some)], return_counts=True)
    for place in np.flatnonzero(counts >= max(_FEWEST_ROWS, _LEAST_SHARE * len(some))):
        yield int(counts[place]), name, float(values[place])


def _tested(keys: Floats, case: float, values: Floats, value: float) -> tuple[int, int] | None:
    """The rows that test the case and those that break it, if it is a rule."""
    inside, known, matches = keys == case, np.isfinite(values), values == value
    outside = np.isfinite(keys) & ~inside & known
    tested, others = int(np.count_nonzero(inside & known)), np.count_nonzero(outside)
    broken = tested - int(np.count_nonzero(inside & matches))
    elsewhere = (np.count_nonzero(outside & matches) + 1) / (others + 2)
    most = _MOST_MUTUAL_DOUBT if elsewhere <= _HARDLY else _MOST_DOUBT
    is_rule = (
        (broken + 1) / (tested + 2) <= most
        and broken <= _MOST_DOUBT * 2 * tested
        and elsewhere <= _MOST_ELSEWHERE
        and others >= _FEWEST_ROWS
        and tested >= _LEAST_OBSERVED * np.count_nonzero(inside)
    )
    return (tested, broken) if is_rule else None


def find_bands(
    operands: list[Operand], numbers: dict[str, Floats], covered: set[tuple[str, str]]
) -> Iterator[Lookup]:
    """Categories whose rows lie in ranges of a number that do not overlap."""
    amounts = [own.name for own in operands if isinstance(own, Quantity) and not own.is_date]
    if not amounts:
        return
    some = np.array([numbers[name][:_SCREENED_ROWS] for name in amounts])
    for own in operands:
        if isinstance(own, CategoryEncoder) and 1 < len(own.categories) <= _MOST_BANDS:
            labels = numbers[own.name][:_SCREENED_ROWS]
            one, other = (some[:, np.flatnonzero(labels == code)[:200]] for code in (0, 1))
            ends = [
                f.reduce(part, 1, initial=np.nan)
                for part in (one, other)
                for f in (np.fmin, np.fmax)
            ]
            for place in np.flatnonzero((ends[1] <= ends[2]) | (ends[3] <= ends[0])):
                if (own.name, amounts[place]) not in covered and (
                    band := _band(own.name, amounts[place], numbers)
                ):
                    yield band


def _band(key: str, column: str, numbers: dict[str, Floats]) -> Lookup | None:
    known = np.isfinite(numbers[key]) & np.isfinite(numbers[column])
    labels, values = numbers[key][known], numbers[column][known]
    codes, sizes = np.unique(labels, return_counts=True)
    bands = [
        (code, 0, (own := values[labels == code]).min(), own.max(), size)
        for code, size in zip(codes, sizes, strict=True)
        if size >= _FEWEST_ROWS
    ]
    entries = np.array(bands, np.float64).reshape(-1, 5)
    order = np.lexsort((entries[:, HIGH], entries[:, LOW]))
    low, high = entries[order, LOW], entries[order, HIGH]
    if (
        len(set(low)) < len(low)
        or len(low) < 2
        or (low[1:] < high[:-1]).any()
        or (low == high).all()
    ):
        return None
    if low[-1] < high[-1]:  # tomorrow's largest value may be larger
        entries[order[-1], HIGH] = np.inf
    if low[0] < high[0]:
        entries[order[0], LOW] = -np.inf
    tested = int(entries[:, -1].sum())
    return Lookup.of([key], column, reach="ranges", entries=entries[:, :-1], tested=tested)
