"""Which of a schema's tables have gaps."""

from sqlalchemy import table

from timv.schemas.dataset import Dataset
from timv.schemas.errors import TimvError, did_you_mean
from timv.schemas.table import HELPER_PREFIX
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.counting import count_values, take_census
from timv.tasks.warehouse.dialects.any_database import AnyDatabase
from timv.tasks.warehouse.output.tables import companion, is_timv_output
from timv.tasks.warehouse.source.catalogue import declared_shape
from timv.tasks.warehouse.source.numerals import with_actual_kinds
from timv.tasks.warehouse.sql import cell, rows_of


def users_tables(dataset: Dataset) -> list[str]:
    """Those of the source's schema that timv did not make."""
    schema = dataset.source.namespace
    with Warehouse(dataset.at_source).session() as session:
        schemas = [name.rpartition(".")[2] for name in session.reflect("get_schema_names")]
        if schema and not {schema, schema.lower()} & {*schemas}:
            raise TimvError(f"there is no schema {schema!r}{did_you_mean(schema, schemas)}")
        names = set(session.reflect("get_table_names", schema))
        names -= set(session.dialect.partitions(session, schema))
        for output in [table(name, schema=schema) for name in names]:
            runs, rejects = (
                companion(session.dialect, output, p).name for p in ("runs", "rejects")
            )
            if runs in names and is_timv_output(session, output):
                names -= {output.name, runs, rejects}
    return sorted(name for name in names if not name.startswith(HELPER_PREFIX))


def has_gaps(dataset: Dataset) -> bool:
    """NaN and words for NULL count, where timv knows the database's SQL."""
    with Warehouse(dataset.at_source).session() as session:
        dialect, shape = session.dialect, declared_shape(session)
        source = dialect.original()
        if isinstance(dialect, AnyDatabase):
            cells = {name: cell(source, name) for name in shape.by_name}
            return min(count_values(session, cells, rows_of(source)).values()) < session.count(
                source
            )
        shape = shape.with_columns(with_actual_kinds(session, shape.columns, shape.key, {}))
        return any(take_census(session, Cells(dialect, shape, source))[0].gaps.values())
