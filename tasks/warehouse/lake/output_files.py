"""An output that is files. They are the record, and the DuckDB file behind them a workplace."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from fnmatch import fnmatch
from os.path import normpath, splitext

import pandas as pd
from sqlalchemy import TableClause

from timv.schemas.dataset import is_parquet_name, without_credentials
from timv.schemas.errors import TimvError
from timv.schemas.run import PublishedRun
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.lake.delta import is_delta
from timv.tasks.warehouse.lake.locations import file_errors
from timv.tasks.warehouse.lake.published_files import PublishedDelta, PublishedFile
from timv.tasks.warehouse.output.tables import Tables


class OutputFiles:
    def __init__(self, tables: Tables) -> None:
        self.dataset = dataset = tables.dialect.dataset
        self.location = dataset.locate(dataset.output.path or "").rstrip("/")
        stem, suffix = splitext(self.location)
        kind = PublishedFile if is_parquet_name(self.location) else PublishedDelta
        working_folder = (dataset.folder / (dataset.own_file or "")).parent
        # In the order in which they change. The runs come last, and so say that all is done.
        parts = {tables.fills: "_fills", tables.rejects: "_rejects", tables.output: ""}
        with self.errors():
            self.files: dict[TableClause, PublishedFile] = {
                rows: kind(f"{stem}{part}{suffix}", working_folder)
                for rows, part in (parts | {tables.runs: "_runs"}).items()
            }
        self._runs = self.files[tables.runs]

    def errors(self) -> AbstractContextManager[None]:
        return file_errors(self.location)

    def present(self) -> Iterator[PublishedFile]:
        """Raises at one that timv did not write."""
        with self.errors():
            for file in (file for file in self.files.values() if file.exists()):
                if not file.is_ours():
                    raise TimvError(
                        f"{without_credentials(file.location)} exists and timv did not write it:"
                        " name another output.path, or delete it yourself"
                    )
                yield file

    def check(self) -> None:
        if source := self.dataset.source.path:
            pattern = normpath(self.dataset.locate(source)).replace("**/", "*")
            for path in (normpath(file.location) for file in self.files.values()):
                is_as_deep = "**" in source or path.count("/") == pattern.count("/")
                if (is_as_deep and fnmatch(path, pattern)) or pattern.startswith(f"{path}/"):
                    raise TimvError(
                        "source.path covers the output, so timv would learn from its own fills:"
                        " name another output.path"
                    )
        if is_delta(self.location.rpartition("/")[0] or "/"):
            raise TimvError("output.path lies inside a Delta table, whose VACUUM would delete it")
        list(self.present())

    def erase_old_versions(self) -> None:
        with self.errors():
            for file in self.present():
                file.erase_old_versions()

    def remove(self) -> None:
        with self.errors():
            for file in list(self.present()):
                file.remove()

    def runs(self) -> pd.DataFrame | None:
        """Oldest first."""
        with self.errors():
            if not self._runs.exists() or not self._runs.is_ours():
                return None
            return self._runs.read().to_pandas().sort_values("run_number")

    def publish(self, session: Session, run: PublishedRun, previous: PublishedRun | None) -> None:
        """From the session's tables, before it commits."""
        try:
            with self.errors():
                self.check()
                for rows, file in self.files.items():
                    file.prepare(session, rows, run)
                expected = run.run_id, previous.run_id if previous else None
                if (runs := self.runs()) is not None and runs["run_id"].iloc[-1] not in expected:
                    raise TimvError(
                        "another machine published while this run was at work, so this one stops"
                    )
                for rows, file in self.files.items():
                    file.reveal(session, rows, run)
        finally:
            for file in self.files.values():
                file.draft.unlink(missing_ok=True)
