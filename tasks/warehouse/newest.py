"""Reading a source's newest rows."""

import numpy as np

from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.scratch import Scratch

_MOST_ROWS = 10_000


def last_rows(scratch: Scratch, selection: Selection) -> Rows:
    """Newest last: by updated_at, a time in the key or a serial key, or else as they are stored."""
    stage, warehouse = scratch.stage, scratch.warehouse
    key = [stage.shape.by_name[name] for name in stage.shape.key]
    order = [column.name for column in key if column.kind in ("date", "time")]
    if stage.config.source.updated_at:
        order = [stage.config.source.updated_at]
    with warehouse.session() as session:
        if not order and not (len(key) == 1 and key[0].is_number):
            skipped = max(stage.census.rows - _MOST_ROWS, 0)
            return selection.read(
                session, f"{warehouse.source} s LIMIT {_MOST_ROWS} OFFSET {skipped}"
            )
        cells = [f"s.{session.dialect.quote(name)}" for name in (*order, *stage.shape.key)]
        rows = selection.read(
            session,
            f"{warehouse.source} s WHERE {cells[0]} IS NOT NULL"
            f" ORDER BY {' DESC, '.join(cells)} DESC LIMIT {_MOST_ROWS}",
        )
    return rows.take(np.arange(len(rows))[::-1])


def unpublished_rows(scratch: Scratch, selection: Selection) -> Rows | None:
    """Some of the rows that are new or changed since the last run, if those can be told."""
    stage, previous, rest = scratch.stage, scratch.stage.previous, f"{scratch.rows} s"
    with scratch.warehouse.session() as session:
        if not stage.incremental:
            has_same_key = (
                stage.shape.key and previous and previous.cells_table == scratch.cells_name
            )
            if not has_same_key or not scratch.tables.exists(
                session, scratch.tables.names["output"]
            ):
                return None
            key = list(map(session.dialect.quote, stage.shape.key))
            same = " AND ".join(f"o.{name} = n.{name}" for name in key)
            rest = (
                f"(SELECT n.* FROM {scratch.rows} n LEFT JOIN {scratch.tables.output} o ON {same}"
                f" WHERE o.{key[0]} IS NULL) s"
            )
        return selection.read(session, f"{rest} ORDER BY s.timv_row DESC LIMIT {_MOST_ROWS}")
