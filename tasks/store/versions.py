"""Immutable model versions, and the append-only history that says which one is live."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from timv.schemas.config import Config
from timv.schemas.errors import TimvError, Transient
from timv.schemas.formats import from_json, to_json
from timv.schemas.model import HistoryEntry, Manifest, StoreState
from timv.tasks.store.folders import find_folder, mark_folder
from timv.tasks.store.storage import DRAFT
from timv_core.persistence import archive

_VERSION = r"\d{8}-\d{6}-[0-9a-f]{4}"
_MOST_RIVALS = 100  # writers that come first; past that, the store itself is at fault


class Store:
    """The models of one output in one database."""

    def __init__(self, config: Config) -> None:
        self.config, self.files = config, find_folder(config)

    def versions(self) -> list[str]:
        """By name, which is by time to the second. One with no manifest was never finished."""
        found = self.files.matching(f"{_VERSION}/{archive.MANIFEST}", "versions")
        return [path.partition("/")[0] for path in found]

    def versions_by_age(self) -> list[str]:
        seen = [version for entry in self.history() for version in entry.versions]
        return sorted(self.versions(), key=lambda v: (v.rpartition("-")[0], [*seen, v].index(v)))

    def save(self, manifest: Manifest, contents: dict[str, bytes]) -> None:
        stored = archive.with_manifest(to_json(manifest), contents)
        try:
            mark_folder(self.files, self.config)
            for name, content in stored.items():
                with suppress(FileExistsError):  # from this same call, before a retry
                    self.files.create(f"versions/{manifest.version}/{name}", content)
        except FileNotFoundError:
            raise TimvError(f"the model store {self.files.label} does not exist") from None

    def manifest(self, version: str) -> Manifest:
        return from_json(Manifest, self._opened(archive.read_manifest, version))

    def contents(self, version: str) -> dict[str, bytes]:
        """The model's files, each checked against its checksum."""
        return dict(self._opened(archive.read_verified, version)[1])

    def remove(self, version: str) -> None:
        self.files.remove(f"versions/{version}/{archive.MANIFEST}")
        self.files.remove(f"versions/{version}")

    def keep_only(self, kept: str) -> None:
        for version in {path.partition("/")[0] for path in self.files.matching(".*", "versions")}:
            if version != kept:
                self.remove(version)
        self.files.remove(DRAFT)

    def rewrite_history(self, change: Callable[[HistoryEntry], HistoryEntry]) -> None:
        for name in self._entry_names():
            if (entry := change(old := self._entry(name))) != old:
                self.files.create(f"history/{name}", _as_stored(entry), replacing=True)

    def history(self) -> list[HistoryEntry]:
        return [self._entry(name) for name in self._entry_names()]

    def state(self) -> StoreState:
        return self._newest()[1]

    def require_current(self) -> str:
        if not (version := self.state().current):
            raise TimvError("there is no current model for this output: run `timv train`")
        return version

    def intact_manifest(self, version: str | None) -> Manifest | None:
        """None for a damaged version, which must not stand in the way of training a new one."""
        try:
            return self.manifest(version) if version and self.contents(version) else None
        except Transient:
            raise
        except TimvError:
            return None

    def append(self, decide: Callable[[StoreState], dict[str, Any]]) -> HistoryEntry:
        """Add the entry that `decide` makes of the state. If another is first, decide again."""
        for _ in range(_MOST_RIVALS):
            number, state = self._newest()
            entry = HistoryEntry(**decide(state), at=datetime.now(UTC))
            with suppress(FileExistsError):
                self.files.create(f"history/{number + 1:08d}.json", _as_stored(entry))
                return entry
        raise TimvError(f"cannot add to the history in the model store {self.files.label}")

    def _opened(self, reader: Callable[..., Any], version: str) -> Any:
        read = partial(self._read, version)
        try:
            if re.fullmatch(_VERSION, version):
                return reader(version, read)
        except archive.UnreadableModel as error:
            if version in self.versions():
                raise TimvError(str(error)) from None
        raise TimvError(f"there is no model {version!r} in the store: `timv models` lists them")

    def _read(self, version: str, name: str) -> bytes:
        return self.files.read(f"versions/{version}/{name}")

    def _entry_names(self) -> list[str]:
        return self.files.matching(r"\d{8}\.json", "history")

    def _newest(self) -> tuple[int, StoreState]:
        names = self._entry_names()
        return (int(names[-1][:8]), self._entry(names[-1]).state) if names else (0, StoreState())

    def _entry(self, name: str) -> HistoryEntry:
        try:
            return from_json(HistoryEntry, json.loads(self.files.read(f"history/{name}")))
        except ValueError, TypeError:
            raise TimvError(
                f"{self.files.root}/history/{name} is damaged: restore or delete it"
            ) from None


def _as_stored(entry: HistoryEntry) -> bytes:
    return json.dumps(to_json(entry), indent=1).encode()
