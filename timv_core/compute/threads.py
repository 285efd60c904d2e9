"""One level of threads for the whole library. Kernels are serial and release the GIL."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

_this_thread = threading.local()


def thread_count() -> int:
    if getattr(_this_thread, "serial", False):
        return 1
    return int(os.environ.get("TIMV_THREADS") or _cores())


@cache
def _cores() -> int:
    """Unlike numba, joblib knows a container's quota."""
    import joblib
    import numba

    return int(min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS))


@contextmanager
def serial() -> Iterator[None]:
    """Keep the work of this block on this thread: the caller is already one of several."""
    before = getattr(_this_thread, "serial", False)
    _this_thread.serial = True
    try:
        yield
    finally:
        _this_thread.serial = before


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> Iterator[Result]:
    """The results in the order of `items`. After an error, items not yet started are dropped."""
    threads = min(threads or thread_count(), len(items))
    if threads <= 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(serial()(work), items)


def chunks(rows: int, largest: int, smallest: int) -> list[slice]:
    """Equal slices of `rows`, enough to occupy the threads when the work is worth sharing."""
    threads = thread_count()
    count = max(-(-rows // (largest * threads)), min(threads, 2)) * threads
    count = max(min(count, rows // smallest), 1)
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]
