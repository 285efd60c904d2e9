"""A set of rows that one column marks out, such as `plan is enterprise` or `Age < 20`."""

from dataclasses import dataclass

import numpy as np

from timv_core.arrays import Flags, Floats
from timv_core.encoding import Encoding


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
