"""A rule by which the values of one or two columns, the key, settle another column."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Floats, Indices, require
from timv_core.rules.rule import LEAST_HOLDS, Rule, quoted

# A table has an entry for every key that was seen. The others know only some keys, as in
# "the area is 0 where the veneer is None", or give each key a range, as a band does an income.
Reach = Literal["table", "values", "ranges"]

# An entry: the key's two parts, and the limits of the value. It holds no count of rows, so that
# more rows with the same value change no fill.
FIRST, SECOND, LOW, HIGH = range(4)


@dataclass(frozen=True, kw_only=True)
class Lookup(Rule):
    keys: list[str]
    column: str
    reach: Reach = "table"
    # A row for each key, in order. A label is its place among its column's categories.
    entries: Floats = field(default_factory=lambda: np.empty((0, 4)), repr=False, compare=False)
    method: ClassVar[str] = "lookup"

    def __post_init__(self) -> None:
        require(self.entries.shape[1:] == (4,) and len(self.keys) in (1, 2), "a lookup")

    @classmethod
    def of(cls, keys: list[str], column: str, **fields: object) -> Self:
        name = f"{', '.join(map(quoted, keys))} -> {quoted(column)}"
        return cls(keys=keys, column=column, **{"name": name} | fields)  # type: ignore[arg-type]

    @property
    def columns(self) -> list[str]:
        return [*self.keys, self.column]

    @property
    def values_by_column(self) -> dict[str, Floats]:
        parts = [*enumerate(self.keys, FIRST), (LOW, self.column)]
        return {name: self.entries[:, part] for part, name in parts}

    def with_table(self, groups: Groups) -> Self:
        tested = groups.sizes[groups.sizes > 1].sum()
        return replace(
            self, entries=groups.entries, tested=int(tested), broken=int(tested - groups.right)
        )


class Groups(NamedTuple):
    """The rows that know both the key and the value, by their key."""

    keys: Floats  # two for each group
    commonest: Floats
    agreeing: Floats  # the rows with that value
    sizes: Floats

    @classmethod
    def of(cls, keys: list[Floats], values: Floats, weights: Floats | None = None) -> Self:
        known = np.isfinite(keys).all(axis=0) & ~np.isnan(values)
        parts = [part[known] for part in (*keys, values)]
        # Codes follow the order of the values, so that the groups come out in order too.
        codes, distinct = zip(*(pd.factorize(part, sort=True) for part in parts), strict=True)
        shape = [max(len(own), 1) for own in distinct]
        places, pairs = pd.factorize(np.ravel_multi_index(codes, shape), sort=True)
        counts = np.bincount(places, None if weights is None else weights[known]).astype(float)
        starts = np.flatnonzero(np.diff(pairs // shape[-1], prepend=-1))
        group = np.searchsorted(starts, np.arange(len(pairs)), "right")
        tops: Indices = np.lexsort((-counts, group))[starts]
        *found, commonest = map(
            np.take, distinct, np.unravel_index(pairs[tops], shape), strict=True
        )
        both = np.column_stack([*found, np.zeros(len(starts))])[:, :2]
        return cls(both, commonest, counts[tops], np.bincount(group, counts)[1:])

    @property
    def right(self) -> float:
        """The rows that the others of their group would fill rightly, if each were held out."""
        return float(self.agreeing[2 * self.agreeing > self.sizes + 1].sum())

    @property
    def entries(self) -> Floats:
        """A key has none if its rows disagree more than a few mistakes would explain."""
        expected = (1 - LEAST_HOLDS) * self.sizes
        is_settled = self.sizes - self.agreeing <= expected + 2 * np.sqrt(expected) + 0.5
        return np.column_stack([self.keys, self.commonest, self.commonest])[is_settled]
