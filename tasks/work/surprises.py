"""Errors that timv did not foresee. Their text may quote a cell, so it is not passed on whole."""

import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from timv.schemas.errors import TimvError, without_values
from timv_core.threads import serial

Result = TypeVar("Result")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except TimvError:
        raise
    except Exception as error:
        if os.environ.get("TIMV_DEBUG"):
            traceback.print_exc()
        origin = traceback.extract_tb(error.__traceback__)[-1]
        said = without_values(str(error).partition("\n")[0])[:200]
        raise TimvError(
            f"{type(error).__name__} in {Path(origin.filename).name}, line {origin.lineno}: {said}"
            " (TIMV_DEBUG=1 prints the traceback)"
        ) from None


def run_alone(work: Callable[..., Result], *arguments: object) -> Result:
    """For a Dask worker: its own threads are the parallelism, and its log may not see a cell."""
    with serial(), plain_errors():
        return work(*arguments)
