"""The runs table: one row for each published run."""

import json
from datetime import UTC, datetime

from sqlalchemy import column, select

from timv.schemas.dataset import Dataset
from timv.schemas.errors import TimvError
from timv.schemas.formats import from_json, to_json
from timv.schemas.run import TABLES_FORMAT, PublishedRun
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.output.tables import SIGNATURE, Tables, is_timv_output
from timv.tasks.warehouse.sql import Query, insert_row, with_columns

_COUNTS = "source_rows output_rows rejected_rows rows_read cells_filled cells_left_null".split()


def create_runs_table(session: Session, tables: Tables) -> None:
    types = {
        "run_number": "BIGINT",
        "run_id": "VARCHAR(32)",
        "published_at": session.dialect.time_type,
        "model_version": "VARCHAR(64)",
        "mode": "VARCHAR(16)",
        **dict.fromkeys(_COUNTS, "BIGINT"),
        SIGNATURE: session.dialect.text_type,
    }
    tables.create(session, tables.runs, types, key="run_number")


def add_run(session: Session, run: PublishedRun) -> None:
    """The number is the primary key, so of two runs from the same start only one can publish."""
    row = {
        "run_number": run.number,
        "run_id": run.run_id,
        "published_at": session.dialect.utc(run.at),
        "model_version": run.version,
        "mode": "incremental" if run.incremental else "full",
        "source_rows": run.census.rows,
        "rows_read": run.tally.rows,
        "cells_filled": run.tally.filled,
        "cells_left_null": run.tally.left_null,
        SIGNATURE: _details(run),
    }
    session.run(insert_row(Tables(session.dialect).runs, row))


def has_a_rival(session: Session, run: PublishedRun) -> bool:
    """For a database that enforces no key. Ask after `update_run`, which waits for the rival."""
    return session.count(Tables(session.dialect).runs, column("run_number") >= run.number) > 1


def update_run(session: Session, run: PublishedRun, values: dict[str, object]) -> None:
    runs = with_columns(Tables(session.dialect).runs, values)
    session.run(runs.update().values(values).where(column("run_number") == run.number))


def record_retrain_request(dataset: Dataset) -> None:
    with Warehouse(dataset).session(writes=True) as session:
        if run := latest_run(session):
            run = run.model_copy(update={"retrain_asked_at": datetime.now(UTC)})
            update_run(session, run, {SIGNATURE: _details(run)})


def latest_runs(session: Session, most: int, full: bool = False) -> list[PublishedRun]:
    """Newest first."""
    tables = Tables(session.dialect)
    if not is_timv_output(session, tables.output):
        return []
    query: Query = select(column(SIGNATURE)).select_from(tables.runs)
    if full:
        query = query.where(column("mode") == "full")
    found = session.rows(query.order_by(column("run_number").desc()).limit(most))
    records = [json.loads(details) for (details,) in found]
    if any(record["format"] > TABLES_FORMAT for record in records):
        raise TimvError(f"{tables.runs.name} was written by a newer timv: upgrade timv")
    return [from_json(PublishedRun, record) for record in records]


def latest_run(session: Session, full: bool = False) -> PublishedRun | None:
    return next(iter(latest_runs(session, 1, full)), None)


def require_latest_run(session: Session, full: bool = False) -> PublishedRun:
    if not (run := latest_run(session, full)):
        raise TimvError(
            f"{session.dataset.output.label} has not been published yet: run `timv run`"
        )
    return run


def _details(run: PublishedRun) -> str:
    return json.dumps(to_json(run), ensure_ascii=False, separators=(",", ":"))
