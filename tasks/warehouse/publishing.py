"""Publishing: the database builds the output from the stage and the patch, in one transaction."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pandas as pd

from timv.schemas.errors import TimvError
from timv.schemas.job import Published
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.outputs import add_new_columns, give_shape, layouts
from timv.tasks.warehouse.runs import add_run, latest_runs, record_sizes
from timv.tasks.warehouse.scratch import Scratch, sweep


def publish_run(scratch: Scratch, run: Published, notes: pd.DataFrame) -> None:
    """Safe to call again when it is not known whether the last call committed."""
    tables, stage = scratch.tables, scratch.stage
    with scratch.warehouse.session(writes=True) as session:
        latest = latest_runs(session, tables, 3)
        if any(other.run_id == run.run_id for other in latest):
            return
        if latest and latest[0].number >= run.number:
            raise TimvError("another run published while this one was at work, so this one stops")
        add_new_columns(session, scratch)
        session.analyse(scratch.patch, scratch.scores, scratch.refusals)
    with _sweeping(scratch) as is_sweeping, scratch.warehouse.session(writes=True) as session:
        give_shape(session, scratch)
        add_run(session, tables, run)
        if stage.incremental:
            _replace_changed(session, scratch)
        else:
            for table in (tables.output, tables.rejects, tables.notes):
                session.run(f"DELETE FROM {table}")
            session.write(tables.notes, notes)
            if not is_sweeping:
                sweep(session, scratch.gaps, stage.generation)
        _insert_rows(session, scratch, has_rejects=run.tally.rejected > 0)
        sizes = session.count(tables.output), session.count(tables.rejects)
        if sum(sizes) != run.census.rows:
            raise TimvError(
                f"audit failed: output and rejects hold {sum(sizes):,} rows, and the source"
                f" {run.census.rows:,}"
            )
        record_sizes(session, tables, run, *sizes)


def _insert_rows(session: Session, scratch: Scratch, has_rejects: bool) -> None:
    cells, tables, types = scratch.cells, scratch.tables, layouts(scratch)
    output, rejects = (
        ", ".join(map(session.dialect.quote, types[part])) for part in ("output", "rejects")
    )
    values = list(map(scratch.completed, scratch.stage.shape.columns))
    values += [f"k.{name}" for name in scratch.score_types]
    joined = {
        "p": (scratch.patch, scratch.patched),
        "k": (scratch.scores, scratch.score_types),
        "r": (scratch.refusals, has_rejects),
    }
    joins = [
        f"LEFT JOIN {table} {alias} ON {alias}.timv_row = s.timv_row"
        for alias, (table, used) in joined.items()
        if used
    ]
    session.run(
        f"INSERT INTO {tables.output} ({output}) SELECT {', '.join(values)}"
        f" FROM {scratch.rows} s {' '.join(joins)}{' WHERE r.timv_row IS NULL' * has_rejects}"
    )
    if has_rejects:
        session.run(
            f"INSERT INTO {tables.rejects} ({rejects}) SELECT {cells.all_raw}, r.reason"
            f" FROM {scratch.rows} s JOIN {scratch.refusals} r ON r.timv_row = s.timv_row"
        )


def _replace_changed(session: Session, scratch: Scratch) -> None:
    tables, key = scratch.tables, [session.dialect.quote(name) for name in scratch.stage.shape.key]
    cells, aliases = tables.named(scratch.cells_name), [f"k{place}" for place in range(len(key))]
    if scratch.stage.replaced_rows:
        stale = f"SELECT {', '.join(key)} FROM {scratch.changes} WHERE timv_stale = 1"
        for table, names in ((tables.output, key), (tables.rejects, key), (cells, aliases)):
            session.run(f"DELETE FROM {table} WHERE ({', '.join(names)}) IN ({stale})")
    session.run(f"INSERT INTO {cells} SELECT * FROM {scratch.gaps}")


@contextmanager
def _sweeping(scratch: Scratch) -> Iterator[bool]:
    """Delete the last rebuild's gaps on a second connection, and commit that after the block."""
    stage, warehouse = scratch.stage, scratch.warehouse
    if stage.incremental or not stage.previous or not warehouse.dialect.sweeps_beside_publishing:
        yield False
        return
    with warehouse.connect() as session, ThreadPoolExecutor(1) as pool:
        swept = pool.submit(sweep, session, scratch.gaps, stage.generation)
        yield True
        with suppress(TimvError):  # they no longer show, and the next rebuild sweeps them too
            swept.result()
            session.commit()
