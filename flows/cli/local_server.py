"""Which Prefect server a command talks to: the user's, that of `timv serve`, or a temporary one."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_SERVER_CORS_ALLOWED_ORIGINS,
    get_current_settings,
    temporary_settings,
)

from timv.schemas.errors import TimvError
from timv.tasks.runtime.prefect_server import is_answering

_START_SECONDS = 180


@contextmanager
def connected(own_port: int | None = None) -> Iterator[str | None]:
    """Yields the UI's address, if any. With `own_port`, start a server if none is found."""
    with ExitStack() as stack:
        api = known_api()
        if not api and own_port:
            api = stack.enter_context(_own_server(own_port))
        # A temporary server has no UI, so no web page has any business with it.
        chosen: dict[Any, str] = (
            {PREFECT_API_URL: api}
            if api
            else {PREFECT_SERVER_CORS_ALLOWED_ORIGINS: "http://127.0.0.1"}
        )
        stack.enter_context(temporary_settings(chosen))
        # Two temporary servers must not set up their shared database at once.
        with _starting():
            if not is_answering():
                raise TimvError("the Prefect server that PREFECT_API_URL names does not answer")
        yield api and (get_current_settings().ui_url or api.removesuffix("/api"))


def known_api() -> str | None:
    return get_current_settings().api.url or _served_api()


def _home() -> Path:
    home = Path(get_current_settings().home)
    home.mkdir(parents=True, exist_ok=True)
    return home


@contextmanager
def _starting() -> Iterator[None]:
    """One command at a time may start a server."""
    lock, busy = FileLock(_home() / "timv-start.lock"), "another timv command is starting Prefect"
    with ExitStack() as held:
        try:
            held.enter_context(lock.acquire(timeout=1))
        except Timeout:
            logging.getLogger("timv").warning(f"{busy}: waiting up to {_START_SECONDS} seconds")
            try:
                held.enter_context(lock.acquire(timeout=_START_SECONDS))
            except Timeout:
                raise TimvError(f"{busy}, and holds {lock.lock_file}: stop it") from None
        yield


def _served_api() -> str | None:
    """The address counts only while the `timv serve` that wrote it still holds the lock."""
    try:
        with _starting(), FileLock(_home() / "timv-server.lock", timeout=0):
            return None
    except Timeout:
        return (_home() / "timv-server.txt").read_text()


@contextmanager
def _own_server(port: int) -> Iterator[str]:
    address, log = f"http://127.0.0.1:{port}", _home() / "timv-server.log"
    if _is_open(port):
        raise TimvError(f"port {port} is taken: choose another with --port, or set PREFECT_API_URL")
    settings = {
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"{address},http://localhost:{port}",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with ExitStack() as stack:
        with _starting(), log.open("w") as output:
            server = subprocess.Popen(
                command,
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            stack.enter_context(server)
            stack.callback(server.terminate)
            deadline = time.monotonic() + _START_SECONDS
            while not _is_open(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise TimvError(f"the Prefect server did not start: see {log}")
                time.sleep(0.2)
            (_home() / "timv-server.txt").write_text(f"{address}/api")
            try:
                stack.enter_context(FileLock(_home() / "timv-server.lock", timeout=0))
            except Timeout:
                raise TimvError(
                    "another `timv serve` has just started a server: try again"
                ) from None
        yield f"{address}/api"


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
