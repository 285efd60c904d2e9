"""Publishing: the database builds the output from the copy and the patch, in one transaction."""

import pandas as pd
from sqlalchemy import TableClause, select

from timv.schemas.errors import TimvError
from timv.schemas.run import PublishedRun
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.lake.output_files import OutputFiles
from timv.tasks.warehouse.output.audit import audit_inputs, audit_output
from timv.tasks.warehouse.output.definitions import column_types, define_tables, prepare_existing
from timv.tasks.warehouse.output.runs import add_run, has_a_rival, latest_runs, update_run
from timv.tasks.warehouse.output.tables import gaps_key
from timv.tasks.warehouse.sql import cell, insert_from
from timv.tasks.warehouse.staging.cleanup import delete_other_generations
from timv.tasks.warehouse.staging.scratch import Scratch

_RUNS_RECALLED = 3  # a retry looks this far back for its own run
_OVERTAKEN = "another run published while this one was at work, so this one stops"


def publish_run(scratch: Scratch, run: PublishedRun, notes: pd.DataFrame) -> list[str]:
    """Safe to call again when it is not known whether the last call committed. Return warnings."""
    tables, snapshot, dialect = scratch.tables, scratch.snapshot, scratch.dialect
    with scratch.warehouse.session(writes=True) as session:
        latest = latest_runs(session, _RUNS_RECALLED)
        if any(other.run_id == run.run_id for other in latest):
            return []
        if latest and latest[0].number >= run.number:
            raise TimvError(_OVERTAKEN)
        prepare_existing(session, tables, snapshot)
        if not snapshot.incremental:
            scratch.stage_notes(session, notes)
        dialect.analyse(session, scratch.patch, scratch.scores, scratch.rejected, scratch.gaps)
    with scratch.warehouse.session(writes=True) as session:
        dialect.use_utc(session)
        audit_inputs(session, scratch, run.tally, run.suspended)
        warnings = define_tables(session, tables, snapshot)
        # Some databases commit at any DDL, so there is none from here on.
        add_run(session, run)
        if snapshot.incremental:
            _replace_changed(session, scratch)
        else:
            for target in (tables.output, tables.rejects, tables.notes):
                session.run(target.delete())
            _append(session, tables.notes, scratch.notes, list(notes))
            delete_other_generations(session, scratch.gaps, snapshot.generation)
        _insert_rows(session, scratch, has_rejects=run.tally.rejected > 0)
        output, rejected = audit_output(session, scratch, run.tally)
        update_run(session, run, {"output_rows": output, "rejected_rows": rejected})
        if has_a_rival(session, run):
            raise TimvError(_OVERTAKEN)
        if snapshot.dataset.output.path:
            OutputFiles(tables).publish(session, run, snapshot.previous)
    return warnings


def _insert_rows(session: Session, scratch: Scratch, has_rejects: bool) -> None:
    tables, snapshot = scratch.tables, scratch.snapshot
    names = column_types(tables, snapshot)
    values = [*map(scratch.completed, snapshot.shape.columns), *scratch.added.values()]
    accepted = scratch.accepted_rows(has_rejects).with_only_columns(*values)
    session.run(insert_from(tables.output, names[tables.output], accepted))
    if has_rejects:
        rejected = scratch.rejected_rows().with_only_columns(*scratch.cells.all_raw, scratch.reason)
        session.run(insert_from(tables.rejects, names[tables.rejects], rejected))


def _append(session: Session, target: TableClause, rows: TableClause, names: list[str]) -> None:
    session.run(insert_from(target, names, select(*(cell(rows, name) for name in names))))


def _replace_changed(session: Session, scratch: Scratch) -> None:
    tables, shape = scratch.tables, scratch.snapshot.shape
    gaps = tables.gaps(shape)
    if scratch.snapshot.replaced_rows:
        keys = {tables.output: shape.key, tables.rejects: shape.key, gaps: gaps_key(shape)}
        for target, key in keys.items():
            session.run(target.delete().where(scratch.is_stale(key)))
    _append(session, gaps, scratch.gaps, list(scratch.gaps_types))
