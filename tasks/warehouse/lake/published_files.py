"""One published table, as a Parquet file or as a Delta table. Each is replaced in one step."""

import os
import stat
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlalchemy import TableClause

from timv.schemas.run import PublishedRun
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.dialects.duckdb_files.exporting import copy_to_parquet, rows_for_delta
from timv.tasks.warehouse.lake import delta
from timv.tasks.warehouse.lake.locations import file_system

_MARK = "timv_run_id"
_CLAIM = "_timv"  # readers and VACUUM skip names that start with an underscore


class PublishedFile:
    def __init__(self, location: str, working_folder: Path) -> None:
        self.location = location
        self.system, self.path = file_system(location)
        self.is_local = "://" not in location
        # Readers of a folder skip names that start with a dot.
        folder = Path(location).parent if self.is_local else working_folder
        self.draft = folder / f".{Path(self.path).name}.draft"

    def exists(self) -> bool:
        return bool(self.system.exists(self.path))

    def is_ours(self) -> bool:
        if not self.system.isfile(self.path):
            return False
        try:
            with self.system.open(self.path) as file:
                return _MARK.encode() in (pq.read_metadata(file).metadata or {})
        except pa.ArrowInvalid:
            return False

    def read(self) -> pa.Table:
        with self.system.open(self.path) as file:
            return pq.read_table(file)

    def prepare(self, session: Session, rows: TableClause, run: PublishedRun) -> None:
        """Do the slow part, which no reader sees."""
        self.draft.parent.mkdir(parents=True, exist_ok=True)
        self.draft.unlink(missing_ok=True)
        self.draft.touch(stat.S_IRUSR | stat.S_IWUSR)
        copy_to_parquet(session.dialect, session, rows, self.draft, {_MARK: run.run_id})
        with self.draft.open("rb") as file:
            os.fsync(file.fileno())

    def reveal(self, session: Session, rows: TableClause, run: PublishedRun) -> None:
        if not self.is_local:
            self.system.put_file(str(self.draft), self.path)
            return
        if self.exists():  # whoever was let in stays so
            before = os.stat(self.path)
            if before.st_gid != self.draft.stat().st_gid:
                os.chown(self.draft, -1, before.st_gid)
            self.draft.chmod(stat.S_IMODE(before.st_mode))
        self.draft.replace(self.path)

    def erase_old_versions(self) -> None:
        """A file has none."""

    def remove(self) -> None:
        self.draft.unlink(missing_ok=True)
        self.system.rm_file(self.path)


class PublishedDelta(PublishedFile):
    def exists(self) -> bool:
        """An empty folder is not in the way, and nor is what timv's first write left unfinished."""
        is_claimed = self.system.exists(f"{self.path}/{_CLAIM}") and not delta.is_delta(
            self.location
        )
        return bool(self.system.find(self.path)) and not is_claimed

    def is_ours(self) -> bool:
        return delta.was_written_by_timv(self.location)

    def read(self) -> pa.Table:
        return delta.read_delta(self.location).read_all()

    def prepare(self, session: Session, rows: TableClause, run: PublishedRun) -> None:
        """Its files show only with their commit, so this only claims the folder."""
        if self.is_local:
            Path(self.path).mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        self.system.pipe_file(f"{self.path}/{_CLAIM}", b"")

    def reveal(self, session: Session, rows: TableClause, run: PublishedRun) -> None:
        batches = rows_for_delta(session.dialect, session, rows)
        delta.write_delta(self.location, batches, run.run_id, run.number)

    def erase_old_versions(self) -> None:
        delta.erase_old_versions(self.location)

    def remove(self) -> None:
        delta.remove_delta(self.location)
        with suppress(OSError):  # an object store has no folders, and others' files may lie there
            self.system.rm_file(f"{self.path}/{_CLAIM}")
            if self.is_local:
                os.rmdir(self.path)
