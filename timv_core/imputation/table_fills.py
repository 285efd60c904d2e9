"""All that filling a table gives."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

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
