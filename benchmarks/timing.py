"""Timing a call."""

import time
from collections.abc import Callable


def seconds(call: Callable[[], object], repeats: int = 3, budget: float = 10) -> float:
    """The quickest of a few runs. A slow call is repeated only while the budget lasts."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
