"""Compiler settings for every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: gaps are NaN, and a result must not depend on how a loop was vectorised.
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first use, and cache beside the source or else in the user's cache folder."""
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # neither place is writable
        return cast(Function, njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return cast(Function, njit(forceinline=True, **_OPTIONS)(function))
