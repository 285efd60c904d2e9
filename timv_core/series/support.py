"""The run of gaps that each gap lies in, and the known rows at its ends."""

from typing import NamedTuple, Self

import numpy as np

from timv_core.compute.arrays import Flags, Floats, Indices, realigned
from timv_core.series.timeline import NO_ROW, Timeline, anchors


class Support(NamedTuple):
    """What its series says about each of a column's estimates."""

    from_series: Flags  # or else the row model made it
    is_too_far: Flags  # from any known value, for the series to say much
    is_enclosed: Flags  # by known values, on each side that may be looked at
    length: Floats  # of its run, in usual steps

    @classmethod
    def of(
        cls, line: Timeline, is_gap: Flags, places: Indices, from_series: Flags, is_too_far: Flags
    ) -> Self:
        """`is_gap` is in the timeline's order, and `places` are the estimates' rows in it."""
        spans, times = line.spans(), line.times
        previous, following = (found[places] for found in anchors(~is_gap, spans, len(line)))
        start = np.where(previous == NO_ROW, times[spans.first[places]], times[previous] + 1)
        end = np.where(following == NO_ROW, times[spans.last[places]], times[following] - 1)
        is_enclosed = (previous != NO_ROW) & ((following != NO_ROW) | (not line.look_ahead))
        return cls(from_series, is_too_far, is_enclosed, np.round(end - start + 1).clip(min=1))

    def at(self, rows: Indices, wanted: Indices) -> Support:
        """From the estimates' rows to others. A gap with no estimate owes the series nothing."""
        return Support(*(realigned(part, rows, wanted, 0) for part in self))
