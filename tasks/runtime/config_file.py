"""A configuration, ready for a run."""

from pathlib import Path

from timv.schemas.config import Config
from timv.tasks.project.settings import parse_file


def read_config(path: str | Path | Config) -> Config:
    """From its file, or as it was built in Python, with the URLs that Prefect blocks hold."""
    config = path if isinstance(path, Config) else parse_file(path)
    if not config.awaits_blocks:
        return config
    from timv.tasks.runtime.credentials import with_urls  # Prefect is slow to import

    return with_urls(config)
