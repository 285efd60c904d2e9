"""Compiler settings for every kernel."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast
from zlib import crc32

from numba import njit

# No fastmath: gaps are NaN, and a result must not depend on how a loop was vectorised.
_OPTIONS = {"nogil": True, "error_model": "numpy"}

# numba's cache watches only a kernel's own file, yet kernels inline code from others. Naming the
# cache after all of them keeps an upgrade from running stale machine code.
_SOURCES = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_SOURCE_HASH = crc32(b"".join(s for s in _SOURCES if b"compute.compiled" in s or b"llvmlite" in s))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and cache beside the source or else in the user's cache folder."""
    function.__qualname__ += f"_{_SOURCE_HASH:08x}"
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither place is writable
        return cast(Function, njit(**_OPTIONS)(function))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return cast(Function, njit(forceinline=True, **_OPTIONS)(function))


def inlined_without_refcounts[Function: Callable[..., Any]](function: Function) -> Function:
    """For a hot helper that allocates nothing, where counting references would take the time."""
    return cast(Function, njit(forceinline=True, _nrt=False, **_OPTIONS)(function))


def without_refcounts[Function: Callable[..., Any]](function: Function) -> Function:
    """The same for a helper that is too large to be copied into each of its callers."""
    return cast(Function, njit(_nrt=False, **_OPTIONS)(function))
