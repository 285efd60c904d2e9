"""DuckDB in memory, as a reader of files and Delta tables for another database."""

from sqlalchemy import URL, TableClause, table

from timv.schemas.dataset import Dataset
from timv.tasks.warehouse.dialects.base import Dialect, Executor, OpenSession
from timv.tasks.warehouse.dialects.duckdb import DuckDB
from timv.tasks.warehouse.lake.delta import is_delta, read_delta

_DELTA = table("timv_delta")


class FileSource(DuckDB):
    def __init__(self, url: URL, dataset: Dataset) -> None:
        Dialect.__init__(self, url, dataset)
        self.location = dataset.locate(dataset.source.path or "")
        self.is_delta = is_delta(self.location)

    connect = Dialect.connect

    def prepare(self, session: Executor) -> None:
        super().prepare(session)
        if self.is_delta:
            session.connection.connection.register(_DELTA.name, read_delta(self.location))

    def identity(self, open_session: OpenSession) -> str | None:
        return None

    def original(self) -> TableClause:
        return _DELTA if self.is_delta else super().original()
