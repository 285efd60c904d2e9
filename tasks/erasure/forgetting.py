"""What `timv forget` checks before it retrains, and what it deletes afterwards.

A model holds a row's values in many forms: reference rows, categories, thresholds, lookups. Other
rows' fills may be copies of them. So nothing is edited: all is made again, and the old is deleted.
"""

from typing import NamedTuple

from sqlalchemy import TableClause

from timv.schemas.config import Config
from timv.schemas.errors import TimvError, listed
from timv.schemas.table import CONTENT_KEY
from timv.tasks.checks.preflight import preflight
from timv.tasks.store import history
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.output.lookup import has_key
from timv.tasks.warehouse.output.tables import Tables
from timv.tasks.warehouse.transfer.mirroring import for_sampling


class Cost(NamedTuple):
    published_rows: int  # that have the key, in the output or the rejects
    versions: list[str]
    rollback_targets: int


def cost_of_forgetting(config: Config, key: list[str]) -> Cost:
    """`key` may be the first parts of the key. The source must have no such row."""
    with for_sampling(config.dataset) as dataset, Warehouse(dataset).session() as session:
        shape, tables = preflight(session, config).shape, Tables(session.dialect)
        if len(key) > len(names := shape.key or list(CONTENT_KEY)):
            raise TimvError(f"give at most one value for each key column: {listed(names)}")

        def count(cells: Cells) -> int:
            return session.count(cells.rows, has_key(cells, key))

        def has_the_key(rows: TableClause) -> bool:
            wanted = {column.name for column in shape.key_columns}
            return session.exists(rows) and wanted <= {c.name for c in session.describe(rows)}

        if count(Cells(session.dialect, shape, session.dialect.source()).keyed()):
            raise TimvError(
                "the source still has that key, and timv would learn it again: delete it first"
            )
        published = filter(has_the_key, (tables.output, tables.rejects))
        rows = sum(count(Cells(session.dialect, shape, table)) for table in published)
    store = Store(config)
    versions = store.versions_by_age()
    return Cost(rows, versions, len(set(versions) - {store.state().current}))


def delete_working_file(config: Config) -> None:
    """Its free blocks hold old rows. The next run makes it again."""
    if config.output.path:
        Warehouse(config.dataset).dialect.delete_file()


def erase_all_but(config: Config, version: str) -> None:
    """Once `version` and its output are live. Hold both locks."""
    history.forget(Store(config), version)
    if config.output.path:
        OutputFiles(Tables(Warehouse(config.dataset).dialect)).erase_old_versions()
