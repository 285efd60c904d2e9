"""All that filling a table gives."""

from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from timv_core.data.encoding import Encoding
from timv_core.imputation.fills import Fills
from timv_core.rules.ruling import Ruling
from timv_core.series.constants import Carried
from timv_core.series.support import Support


class TableFills(NamedTuple):
    """Rows are those of the frame. Only a series has the last two parts."""

    cells: dict[str, pd.Series]  # the columns, with what was carried
    encoding: Encoding  # with any categories that training never saw
    fills: dict[str, Fills]  # estimated or deduced
    rulings: Mapping[str, Ruling] = MappingProxyType({})  # they line up with the fills
    carried: Mapping[str, Carried] = MappingProxyType({})
    support: Mapping[str, Support] = MappingProxyType({})  # so does this

    @classmethod
    def joined(
        cls,
        cells: dict[str, pd.Series],
        encoding: Encoding,
        parts: list[slice],
        found: list[tuple[dict[str, Fills], dict[str, Ruling]]],
    ) -> Self:
        """From the fills and rulings of those parts of the frame."""
        if len(parts) == 1:
            return cls(cells, encoding, *found[0])
        fills, rulings = defaultdict(list), defaultdict(list)
        for part, (own_fills, own_rulings) in zip(parts, found, strict=True):
            for name, own in own_fills.items():
                fills[name].append(own._replace(rows=own.rows + part.start))
                ruling = own_rulings.get(name) or Ruling.of_none(len(own.rows))
                verbatim = ruling.cells.set_axis(ruling.cells.index + part.start)
                rulings[name].append(ruling._replace(cells=verbatim))
        ruled = {name for _, own in found for name in own}
        order = [name for name in dict.fromkeys([*encoding.names, *cells]) if name in fills]
        joined = {name: Fills.joined(fills[name]) for name in order}
        return cls(cells, encoding, joined, {name: Ruling.joined(rulings[name]) for name in ruled})

    def with_carried(self, name: str) -> Fills:
        """The fills of all of an encoded column's gaps."""
        parts = [self.fills[name]] if name in self.fills else []
        if name in self.carried:
            rows, _, confidence = self.carried[name]
            place = self.encoding.names.index(name)
            values = self.encoding.columns[place].encode(self.cells[name])[rows]
            end = None if self.encoding.is_category[place] else values
            chances, is_best = np.full(len(rows), confidence), np.ones(len(rows), bool)
            parts.append(Fills(rows, values, chances, end, end, is_best))
        fills = Fills.joined(parts)
        return fills.only(np.argsort(fills.rows))
