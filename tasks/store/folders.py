"""Which of a store's folders holds an output's models, where several databases share the store.

A folder has a marker file for each address that has led to its database, and one for the
database's own identity. So a new host name finds the same models, and so does a new server under
the old name.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from timv.schemas.config import Config
from timv.schemas.dataset import without_credentials
from timv.schemas.record import digest
from timv.tasks.store.storage import Folder
from timv_core.persistence.archive import MANIFEST


def find_folder(config: Config) -> Folder:
    location, address = _location(config), _address(config)
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", config.output.label)[:40]
    new = Folder(location, f"{stem}-{digest([config.output.identity, address], 8)}")
    folders = [Folder(location, name) for name in new.siblings(f"{stem}-[0-9a-f]{{8}}")]
    if not folders:
        return new
    if len(folders) == 1 and not config.dataset.database_url:  # listing models takes no credentials
        return folders[0]
    if found := _marked(folders, _marker(config, address)):
        return found

    # Only now, as it is slow to import.
    from timv.tasks.warehouse.connection import Warehouse

    warehouse = Warehouse(config.dataset)
    unmarked = Folder(location, f"{stem}-{config.output.identity}")  # as format 1 named it
    if _newest_source(unmarked) == warehouse.dialect.source_name and not unmarked.exists(
        "databases"
    ):
        return unmarked
    identity = warehouse.identity()
    return (identity and _marked(folders, _marker(config, identity))) or new


def mark_folder(folder: Folder, config: Config) -> None:
    from timv.tasks.warehouse.connection import Warehouse

    for name in filter(None, (_address(config), Warehouse(config.dataset).identity())):
        if not folder.exists(marker := _marker(config, name)):
            with suppress(FileExistsError):
                folder.create(marker, b"")


def _location(config: Config) -> str:
    return config.dataset.locate(config.model.store)


def _address(config: Config) -> str:
    path, location = config.output.path or "", _location(config)
    is_anchored = "://" in path or Path(path).is_absolute()
    url = without_credentials(path if is_anchored else config.dataset.database_url or "")
    if not re.search(":///[^/]", url):
        return url
    # A relative path means nothing without its folder. A project may move with its store.
    folder = config.path.parent
    return f"{url} in {folder if '://' in location else os.path.relpath(folder, location)}"


def _marker(config: Config, name: str) -> str:
    return f"databases/{digest([config.output.identity, name], 12)}"


def _marked(folders: list[Folder], marker: str) -> Folder | None:
    return next((folder for folder in folders if folder.exists(marker)), None)


def _newest_source(folder: Folder) -> str | None:
    for path in reversed(folder.matching(f".*/{MANIFEST}", "versions")):
        with suppress(ValueError, KeyError):  # a damaged version is named when it is opened
            return str(json.loads(folder.read(f"versions/{path}"))["source"])
    return None
