"""What surrounds each flow's work: its name, notifications, signals, and a dying server."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run

from timv.schemas.config import Config, Notify
from timv.schemas.errors import Outage, ProjectFailed, TimvError
from timv.tasks.project.settings import parse_file, shared_settings
from timv.tasks.runtime import prefect_server
from timv.tasks.runtime.notifications import check_blocks, notify

# Where the work leaves its result, in case Prefect then fails to record it.
_results: ContextVar[list[Any]] = ContextVar("timv_results")


class _Flow[**Parameters, Result](Flow[Parameters, Result]):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        results: list[Any] = []
        token = _results.set(results)
        try:
            return super().__call__(*arguments, **options)
        except Outage as outage:
            # An outage names its segment's value only once Prefect has recorded the failure.
            if outage.with_values and not FlowRunContext.get():
                raise Outage(outage.with_values) from None
            raise
        except httpx.TransportError:
            if not results:
                raise TimvError("the Prefect server does not answer") from None
            if isinstance(results[0], TimvError):
                raise results[0] from None
            return results[0]
        finally:
            _results.reset(token)


def timv_flow[**Parameters, Result](
    verb: str,
) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    def run_name() -> str:
        return f"{verb} {_described(_configuration())[0]}"

    return lambda work: _Flow(
        _supervised(work), name=f"timv-{verb}", flow_run_name=run_name, persist_result=False
    )


def notify_of_failure(config: str | Path | Config, error: TimvError) -> None:
    name, blocks = _described(config)
    what = "an outage stopped" if isinstance(error, Outage) else "a failure stopped"
    notify(blocks, f"{what} {name}", str(error))


def _configuration() -> str | Path | Config:
    parameters = flow_run.parameters
    return parameters.get("folder", parameters.get("config", "timv.toml"))


def _described(given: str | Path | Config) -> tuple[str, list[str]]:
    """Its name and its notification blocks. A file that cannot be read has its folder's."""
    try:
        config = given if isinstance(given, Config) else parse_file(given)
    except TimvError:
        path = Path(str(given)).expanduser().resolve()
        with suppress(TimvError, ValueError):
            shared = shared_settings(path if path.is_dir() else path.parent)
            return path.name, Notify.model_validate(shared.get("notify", {})).blocks
        return path.name, []
    return config.output.label, config.notify.blocks


def _supervised[**Parameters, Result](
    work: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    @wraps(work)
    def supervised(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        results, ending = _results.get([]), "has stopped"
        prefect_server.watch_for_crashes()
        try:
            with _stopping_at_signals(), _notifying():
                result = work(*arguments, **options)
            results.append(result)
            ending = "is done, and any output is published"
            return result
        except TimvError as error:
            results.append(error)
            raise
        finally:
            if not prefect_server.is_answering():
                logging.getLogger("timv").warning(
                    f"the Prefect server does not answer. The run {ending}: waiting a little to"
                    " tell the server so"
                )
                prefect_server.drop_unsent_events()

    return supervised


@contextmanager
def _notifying() -> Iterator[None]:
    config = _configuration()
    check_blocks(_described(config)[1])
    try:
        yield
    except ProjectFailed:  # each table has had its own
        raise
    except TimvError as error:
        notify_of_failure(config, error)
        raise


@contextmanager
def _stopping_at_signals() -> Iterator[None]:
    """Python ignores a signal's exception inside a callback from C, as when numba compiles."""
    usual = sys.unraisablehook

    def send_again(lost: sys.UnraisableHookArgs) -> None:
        signals = {TerminationSignal: signal.SIGTERM, KeyboardInterrupt: signal.SIGINT}
        if number := signals.get(lost.exc_type):
            threading.Timer(0.01, os.kill, (os.getpid(), number)).start()
        else:
            usual(lost)

    if threading.current_thread() is not threading.main_thread():  # it gets no signals
        yield
        return
    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = usual
