"""The array types that kernels accept, declared once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Codes = NDArray[np.uint8]
Indices = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]
Array = NDArray[Any]


def require(condition: object, what: str) -> None:
    """Kernels check no bounds, so each stored part checks its own arrays when it is built."""
    if not condition:
        raise ValueError(f"inconsistent model: {what}")


def within(indices: Array, size: int) -> bool:
    return indices.size == 0 or bool(indices.min() >= 0 and indices.max() < size)


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, so that no vector load has to span two."""
    space = np.empty(array.nbytes + 64, np.uint8)
    start = -space.ctypes.data % 64
    copy = space[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def realigned(values: Array, rows: Indices, wanted: Indices, blank: object) -> Array:
    """From `values` in the ascending `rows` to those in the `wanted` rows, or else `blank`."""
    if len(rows) == len(wanted) and np.array_equal(rows, wanted):
        return values
    places = np.searchsorted(rows, wanted)
    places[np.append(rows, -1)[places] != wanted] = len(rows)
    return np.append(values, np.array(blank, values.dtype))[places]
