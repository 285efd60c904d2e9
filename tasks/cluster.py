"""Where batches run: on this machine's threads, or on Dask's workers. The work is the same."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.schemas.job import Stage
from timv.tasks.step import progress
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.work.surprises import plain_errors, run_alone
from timv_core.threads import in_threads, thread_count

Result = TypeVar("Result")

_MOST_THREADS = 8  # each holds a connection and a batch


@contextmanager
def workers(config: Config) -> Iterator[Any]:
    """A Dask client if the configuration asks for one, and otherwise None."""
    execution = config.execution
    if execution.engine == "local":
        yield None
        return
    if Warehouse(config).dialect.is_file:
        raise TimvError('engine = "dask" needs a database server, such as PostgreSQL or MySQL')
    if not find_spec("prefect_dask"):
        raise TimvError(
            'engine = "dask" needs its extra: in timv\'s checkout, run pip install ".[dask]"'
        )
    from prefect_dask import DaskTaskRunner

    local = {
        "n_workers": execution.workers or thread_count(),
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    with DaskTaskRunner(
        address=execution.address, cluster_kwargs=None if execution.address else local
    ) as runner:
        with plain_errors():
            try:
                client = runner.client
                client.wait_for_workers(1, timeout=max(execution.wait_seconds, 1))
            except OSError:
                raise TimvError(
                    "no Dask scheduler with a worker answers at execution.address"
                ) from None
        yield client


def each_batch(
    title: str, work: Callable[[Stage, range], Result], stage: Stage, client: Any
) -> Iterator[Result]:
    """Workers read and write the database themselves, so only counts come back."""
    batches = stage.batches
    if client is None:
        # One more than the cores, so that none is idle while a batch waits for the database.
        threads = stage.config.execution.workers or min(thread_count() + 1, _MOST_THREADS)
        results = in_threads(partial(work, stage), batches, threads)
    else:
        results = _on_dask(partial(run_alone, work, stage), batches, client)
    with progress(title) as advance:
        for done, result in enumerate(results, 1):
            advance(done / len(batches))
            yield result


def _on_dask(
    work: Callable[[range], Result], batches: list[range], client: Any
) -> Iterator[Result]:
    from distributed import as_completed

    futures = client.map(work, batches, pure=False)
    try:
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
    finally:
        client.cancel(futures)
