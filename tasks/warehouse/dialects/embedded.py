"""What databases share that live in one file, with no server."""

import os
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection

from timv.schemas.dataset import Dataset
from timv.schemas.errors import TimvError
from timv.tasks.warehouse.dialects.base import Dialect, Executor, OpenSession


class Embedded(Dialect):
    is_file = True
    longest_name = 1000

    def __init__(self, url: URL, dataset: Dataset) -> None:
        if url.database in (None, "", ":memory:"):
            raise TimvError(
                f"{dataset.side}.url must name a database file: the output has to outlast the run"
            )
        self.file = dataset.folder / Path(url.database or "").expanduser()
        super().__init__(url.set(database=str(self.file)), dataset)
        if not self.file.is_file() and not self.may_create_file:
            raise TimvError(f"there is no database file at {self.file}")

    @property
    def may_create_file(self) -> bool:
        return self.dataset.side == "output"

    @property
    def place(self) -> str:
        return f"/{os.path.relpath(self.file, self.dataset.folder)}"

    def connect(self) -> Connection:
        if self.dataset.is_behind_files and not self.file.exists():
            self.file.parent.mkdir(0o700, exist_ok=True)
            (self.file.parent / ".gitignore").write_text("*\n")
        is_new, connection = not self.file.exists(), super().connect()
        if is_new:  # it will hold the rows of files that may be private
            self.file.chmod(0o600)
        return connection

    def try_lock(self, session: Executor, name: str, held: ExitStack) -> bool:
        file = self.file.resolve()
        try:
            held.enter_context(FileLock(file.with_name(f".{file.name}.{name[:8]}.lock"), timeout=0))
        except Timeout:
            return False
        return True

    def identity(self, open_session: OpenSession) -> str | None:
        if not self.file.exists() or self.dataset.is_behind_files:  # that file may come and go
            return None
        return f"{self.file.stat().st_dev} {self.file.stat().st_ino}"
