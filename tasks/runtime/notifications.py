"""Telling people of a failure, an outage or a refused model, through Prefect's blocks."""

import inspect
from contextlib import suppress
from typing import Any

from prefect.blocks.core import Block
from prefect.runtime import flow_run
from prefect.utilities.asyncutils import run_coro_as_sync

from timv.tasks.runtime.step import warn


def check_blocks(names: list[str]) -> None:
    """A misspelt name must show before the day on which it is needed."""
    for name in names:
        _loaded(name)


def notify(names: list[str], subject: str, body: str) -> None:
    """The body may hold what a run's log may. A block that fails does not change the run."""
    link = f"\n{flow_run.ui_url}" if flow_run.ui_url else ""
    for name in names:
        if block := _loaded(name):
            try:
                if inspect.iscoroutine(sent := block.notify(body + link, f"timv: {subject}")):
                    run_coro_as_sync(sent)
            except Exception as error:  # its text may hold the hook's secret address
                warn(f"the block {name!r} did not send its notification ({type(error).__name__})")


def _loaded(name: str) -> Any:
    with suppress(Exception):
        if hasattr(block := Block.load(name), "notify"):
            return block
    warn(f"notify.blocks names {name!r}, which is no notification block that can be loaded here")
    return None
