"""A command's configuration and its flow. Prefect is imported only where one of them needs it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from timv.schemas.config import Config


def load(given: Path | Config) -> Config:
    from timv.tasks.project.settings import parse_file
    from timv.tasks.runtime.config_file import read_config

    config = parse_file(given) if isinstance(given, Path) else given
    if not config.awaits_blocks:
        return config
    with prefect():
        return read_config(config)


@contextmanager
def prefect() -> Iterator[None]:
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from timv.flows.cli.local_server import connected

    with connected():
        yield
