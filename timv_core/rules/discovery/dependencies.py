"""Finding lookups: keys of one or two columns whose rows always agree in another column."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Array, Flags, Floats, Indices
from timv_core.compute.compiled import kernel
from timv_core.rules.lookup_rule import Groups, Lookup
from timv_core.rules.network import Operand
from timv_core.rules.quantity import Quantity
from timv_core.rules.rule import LEAST_HOLDS

_MOST_CELLS = 20_000_000
_MOST_PAIRED_COLUMNS = 40  # that are tried two at a time as a key
_PAIR_STEPS = 5_000_000  # rows that all such keys together may read, in search of repeats
_ENOUGH_REPEATS = 400
_FEWEST_BY_CHANCE = 15  # repeats of a key that would disagree if the column were shuffled
_MOST_CHANCE_SHARE = 0.05  # of those may really disagree, as a mistake spoils two
_LEAST_NOVELTY = 0.1  # of the repeats of each part of a key must disagree, or that part is enough
_LEAST_GAIN = 25  # times fewer errors than either part makes alone
_LEAST_REPEATED, _ENOUGH_ROWS = (
    0.4,
    1000,
)  # the rows whose pair of keys repeats: a share, or so many
_MOST_TIMING = 0.3  # the correlation of a gap with a date, among the rows of one key
_AMOUNT_HOLDS = 0.999
_MOST_FOR_A_COLUMN, _MOST_TABLES = 3, 60
_FEWEST_GROUPS = 20  # that repeat, before a key that was seen only once is trusted
_LEAST_SOUND_GROUPS = 0.9  # so that one huge group cannot speak for all


def find_tables(operands: list[Operand], numbers: dict[str, Floats]) -> list[Lookup]:
    """Rows are shuffled."""
    if len(operands) < 2:
        return []
    names = [own.name for own in operands]
    rows = min(len(numbers[names[0]]), _MOST_CELLS // len(names))
    codes = np.array([_codes(numbers[name][:rows]) for name in names])
    by_chance = np.array([_disagreement(own) for own in codes])
    sizes = codes.max(axis=1, initial=0) + 1
    steps = np.array([own.steps if isinstance(own, Quantity) else 1 for own in operands])
    keys = np.flatnonzero((steps > 0) & (sizes > 1) & (sizes < (codes >= 0).sum(axis=1)))
    singles = np.column_stack([keys, np.full(len(keys), -1)])
    alone = np.ones((len(names), len(names)))
    alone[keys] = _disagreements(codes, singles, steps[keys] > 1, by_chance, rows)
    amounts = {names[key] for key in keys if steps[key] > 1}
    found = list(_verified(singles, alone[keys], by_chance, names, numbers))
    paired = keys[np.argsort(-by_chance[keys], kind="stable")][:_MOST_PAIRED_COLUMNS]
    is_new = alone >= _LEAST_NOVELTY * by_chance
    pairs = [(a, b) for a, b in combinations(sorted(paired), 2) if is_new[a, b] and is_new[b, a]]
    if pairs:
        both, most = np.array(pairs), max(_PAIR_STEPS // len(pairs), 2000)
        shares = _disagreements(codes, both, np.ones(len(both), bool), by_chance, min(rows, most))
        shares[~(is_new[both[:, 0]] & is_new[both[:, 1]])] = 1
        found += _verified(both, shares, by_chance, names, numbers)
    # Amounts seldom coincide, so they seem to be keys until they do.
    found = [own for own in found if amounts.isdisjoint(own.keys) or own.holds >= _AMOUNT_HOLDS]
    # What a chain of two lookups gives needs no third with a pair of keys.
    leads = {(*own.keys, own.column) for own in found}
    return [
        own
        for own in found
        if len(own.keys) == 1
        or not any(
            (*own.keys, step) in leads
            and (step, own.column) in leads
            and (own.column, step) not in leads
            for step in names
        )
    ][:_MOST_TABLES]


def gaps_follow_time(table: Lookup, numbers: dict[str, Floats], dates: list[str]) -> bool:
    """Whether a key's rows are NULL until some event or after it, as for a date of leaving."""
    is_gap = np.isnan(numbers[table.column])
    if not dates or not is_gap.any():
        return False
    keys = [numbers[key] for key in table.keys]
    groups = pd.DataFrame(np.transpose([is_gap, *(numbers[name] for name in dates)])).replace(
        np.inf, np.nan
    )
    within = groups - groups.groupby(keys).transform("mean")
    with np.errstate(all="ignore"):
        return bool((within.corr().iloc[0, 1:].abs() > _MOST_TIMING).any())


def _codes(values: Floats) -> Array:
    return pd.factorize(np.where(np.isinf(values), np.nan, values))[0].astype(np.int32)


def _disagreement(codes: Array) -> float:
    """How often two rows differ by chance."""
    counts = np.bincount(codes[codes >= 0])
    return float(1 - np.sum((counts / max(int(counts.sum()), 1)) ** 2))


def _verified(
    keys: Indices,
    shares: Floats,
    by_chance: Floats,
    names: list[str],
    numbers: dict[str, Floats],
) -> Iterator[Lookup]:
    """The likely ones that fill each row rightly from the others of its group."""
    likely = np.argwhere(shares <= 1.5 * _MOST_CHANCE_SHARE * by_chance)
    likely = likely[np.argsort(shares[*likely.T], kind="stable")][: 2 * _MOST_TABLES]
    taken: Counter[int] = Counter()
    for place, column in likely.tolist():
        if taken[column] == _MOST_FOR_A_COLUMN:
            continue
        key = [names[part] for part in keys[place] if part >= 0]
        own = numbers[names[column]]
        groups = Groups.of([numbers[name] for name in key], np.where(np.isinf(own), np.nan, own))
        lookup, repeats = Lookup.of(key, names[column]).with_table(groups), groups.sizes > 1
        values = np.unique(groups.commonest[repeats], return_inverse=True)[1]
        # Those of the commonest value agree by chance, so the others must show the rule.
        is_telling = values != np.bincount(values, groups.sizes[repeats], 1).argmax()
        sizes, agreeing = groups.sizes[repeats][is_telling], groups.agreeing[repeats][is_telling]
        if (
            lookup.holds >= LEAST_HOLDS
            and sizes.sum() >= _FEWEST_BY_CHANCE
            and lookup.broken <= _MOST_CHANCE_SHARE * sizes.sum()
            and np.mean(agreeing >= _LEAST_SOUND_GROUPS * sizes) >= _LEAST_SOUND_GROUPS
            and repeats.sum() >= min(_FEWEST_GROUPS, len(repeats) / 2)
            and (len(key) == 1 or _needs_both_keys(lookup, groups, numbers))
        ):
            taken[column] += 1
            yield lookup


def _needs_both_keys(lookup: Lookup, groups: Groups, numbers: dict[str, Floats]) -> bool:
    """Among so many pairs of columns, some agree in their few repeats, or sharpen a good guess."""
    if lookup.tested < min(_LEAST_REPEATED * groups.sizes.sum(), _ENOUGH_ROWS):
        return False
    known = np.isfinite([numbers[name] for name in lookup.columns]).all(axis=0)
    values = np.where(known, numbers[lookup.column], np.nan)
    parts = (lookup.with_table(Groups.of([numbers[key]], values)) for key in lookup.keys)
    return all(1 - part.holds >= _LEAST_GAIN * (1 - lookup.confidence) for part in parts)


@kernel
def _disagreements(
    codes: Array, keys: Indices, skips_copies: Flags, by_chance: Floats, rows: int
) -> Floats:
    """For each key and column, the share of rows that differ from the last one with their key.

    It is 1 where there are too few repeats to tell. A copy of a whole row would agree with any key.
    """
    columns, slots = len(codes), 2 ** int(np.log2(rows + 1) + 2)
    found = np.ones((len(keys), columns))
    owners, seen, last = np.full(slots, -1), np.empty(slots, np.int64), np.empty(slots, np.int64)
    tested, differing, live = np.empty(columns), np.empty(columns), np.empty(columns, np.int64)
    for place in range(len(keys)):
        first, second, count, repeats = keys[place, 0], keys[place, 1], 0, 0
        for column in range(columns):
            tested[column] = differing[column] = 0
            if column != first and column != second and by_chance[column] > 1 - LEAST_HOLDS:
                live[count], count = column, count + 1
        for row in range(rows):
            other = codes[second, row] if second >= 0 else 0
            if codes[first, row] < 0 or other < 0:
                continue
            key = (np.int64(codes[first, row]) << 31) + other
            slot = (key * 6364136223846793005 >> 33) & (slots - 1)
            while owners[slot] == place and seen[slot] != key:
                slot = (slot + 1) & (slots - 1)
            is_repeat, earlier = owners[slot] == place, last[slot]
            owners[slot], seen[slot], last[slot] = place, key, row
            if not is_repeat or (skips_copies[place] and _is_copy(codes, row, earlier)):
                continue
            kept = 0
            for column in live[:count]:
                if codes[column, row] >= 0 and codes[column, earlier] >= 0:
                    tested[column] += 1
                    differing[column] += codes[column, row] != codes[column, earlier]
                if differing[column] <= 4 + _LEAST_NOVELTY * by_chance[column] * tested[column]:
                    live[kept], kept = column, kept + 1
            count, repeats = kept, repeats + 1
            if not count or repeats >= _ENOUGH_REPEATS * (1 if count > 8 else 4):
                break
        for column in live[:count]:
            if tested[column] * by_chance[column] >= _FEWEST_BY_CHANCE:
                found[place, column] = differing[column] / tested[column]
    return found


@kernel
def _is_copy(codes: Array, row: int, other: int) -> bool:
    """In a narrow table, a key and its value may be the whole row."""
    for own in codes:
        if own[row] != own[other] and own[row] >= 0 and own[other] >= 0:
            return False
    return len(codes) > 4
