"""The outputs as dbt sources."""

from typing import Any

from sqlalchemy import TableClause

from timv.schemas.config import Config
from timv.schemas.dataset import is_parquet_name, without_credentials
from timv.schemas.errors import TimvError
from timv.schemas.table import FLAGS, HASH, KNN_COLUMNS, ORDINAL
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.dialects.rendering import quote_text
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.output.runs import require_latest_run
from timv.tasks.warehouse.output.tables import Tables

HEADING = "# Written by `timv dbt`, which replaces it.\n"
_TABLES = {
    "output": "The source's rows, with the fills that timv could make. No observed value changed.",
    "fills": "A row for each gap: its fill and confidence, or the reason that it stayed NULL.",
    "rejects": "The source's rows that broke the contract, each with its reason.",
    "runs": "A row for each published run.",
}
_COLUMNS = {
    KNN_COLUMNS[0]: "The label that the row's neighbours give.",
    KNN_COLUMNS[1]: "How well the neighbours agree on that label.",
    KNN_COLUMNS[2]: "The mean distance to the row's neighbours. An unusual row has a large one.",
    FLAGS: "The row's filled columns, with commas between them. NULL if it has none.",
    HASH: "Joins to row_hash in the fills.",
    ORDINAL: "Joins to row_ordinal in the fills.",
}

Entry = dict[str, Any]


def sources_file(configs: list[Config]) -> str:
    """One source for each database and schema. The first is called timv."""
    try:
        import yaml
    except ImportError:
        raise TimvError(
            'this needs its extra: in timv\'s checkout, run pip install ".[dbt]"'
        ) from None
    places: dict[tuple[str | None, ...], list[Entry]] = {}
    for config in configs:
        with Warehouse(config.dataset).session() as session:
            place = (None, None) if config.output.path else session.dialect.catalogue_names(session)
            places.setdefault(place, []).extend(_entries(session))
    sources = [
        {"name": "timv" + (f"_{number}" if number > 1 else "")}
        | {
            key: _as_text(name)
            for key, name in zip(("database", "schema"), place, strict=True)
            if name
        }
        | {"loader": "timv", "tables": tables}
        for number, (place, tables) in enumerate(places.items(), 1)
    ]
    text = yaml.safe_dump(
        {"version": 2, "sources": sources}, sort_keys=False, allow_unicode=True, width=100
    )
    return HEADING + text


def _entries(session: Session) -> list[Entry]:
    require_latest_run(session)
    tables = Tables(session.dialect)
    entries = {
        part: _entry(session, tables, getattr(tables, part), about)
        for part, about in _TABLES.items()
    }
    entries["runs"].setdefault("config", {})["loaded_at_field"] = "published_at"
    return list(entries.values())


def _entry(session: Session, tables: Tables, rows: TableClause, about: str) -> Entry:
    dialect = session.dialect
    entry: Entry = {"name": _as_text(rows.name), "description": about}
    if session.dataset.output.path:
        location = without_credentials(OutputFiles(tables).files[rows].location)
        reader = "read_parquet" if is_parquet_name(location) else "delta_scan"
        # dbt-duckdb fills in what stands between braces.
        call = f"{reader}({quote_text(location)})".replace("{", "{{").replace("}", "}}")
        entry["config"] = {"meta": {"external_location": _as_text(call)}}
    else:
        entry |= {
            "identifier": _as_text(dialect.stored(rows.name)),
            "quoting": {"identifier": True},
        }
    entry["columns"] = [
        {
            "name": _as_text(dialect.stored(column.name)),
            "quote": True,
            "data_type": _as_text(column.plain),
        }
        | ({"description": _COLUMNS[column.name]} if column.name in _COLUMNS else {})
        for column in session.describe(rows)
    ]
    return entry


def _as_text(name: str) -> str:
    """dbt reads each value as a Jinja template."""
    return name.replace("{", "{{ '{' }}")
