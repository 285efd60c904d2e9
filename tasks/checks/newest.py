"""An outage in the newest rows, which a long history would hide for weeks."""

import numpy as np

from timv.schemas.job import Stage
from timv.schemas.records import Census
from timv.tasks.warehouse.expressions import Cells, flag
from timv.tasks.warehouse.newest import last_rows, unpublished_rows
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.scratch import Scratch
from timv.tasks.warehouse.staging import MAY_FILL, NOT_APPLICABLE, conditions
from timv.tasks.work.facts import blocks_of, gates_of, segments_of
from timv.tasks.work.policy import estimated
from timv.tasks.work.trained import Trained, model_frame
from timv_core.arrays import Flags

_FEWEST_NEW_ROWS = 30
_SHORTEST_RUN = 50  # of NULLs at the table's end
_TIMES_LONGEST = 3  # where gaps come in runs, the last must be far longer than any before it
_USUAL_RATE = 0.5


def empty_in_newest_rows(stage: Stage, before: Census | None) -> dict[str, str]:
    """The columns that would be filled, and whose values have stopped coming, each with its sign.

    With `before`, only columns that have gained gaps since then count.
    """
    census, usual = stage.census, stage.manifest.census
    gained: dict[str, float] = dict(census.gaps)
    if before:
        for name in census.comparable(before):
            gained[name] -= before.rate(name) * min(census.rows, before.rows)
    watched = [
        name
        for name in estimated(stage)
        if gained[name] >= 1
        and census.gaps[name] >= _FEWEST_NEW_ROWS
        and usual.rate(name) < _USUAL_RATE
    ]
    if not watched or stage.config.checks.max_null_rise == 1:
        return {}
    scratch, trained = Scratch(stage), Trained.load(stage.config, stage.manifest.version)
    selection, found = _selection(scratch, trained, watched), {}
    # A block's rows may well be listed last, as a day's cancelled flights are.
    for name, gaps in _gaps(last_rows(scratch, selection), stage, trained, watched).items():
        runs = np.diff(np.flatnonzero(np.r_[True, ~gaps, True])) - 1
        longest = _TIMES_LONGEST * runs[:-1].max(initial=0)
        if runs[-1] >= max(_SHORTEST_RUN, longest) and not blocks_of(name, stage):
            found[name] = f"column {name!r} is NULL in all of the newest {runs[-1]:,} rows"
    watched = [name for name in watched if gained[name] >= _FEWEST_NEW_ROWS / 2]
    if watched and (rows := unpublished_rows(scratch, selection)):
        for name, gaps in _gaps(rows, stage, trained, watched).items():
            # Rows that were NULL before they changed are no news.
            is_news = len(gaps) >= _FEWEST_NEW_ROWS and gained[name] >= gaps.sum() / 2
            if is_news and stage.config.checks.has_vanished(usual.rate(name), gaps.mean()):
                found[name] = (
                    f"column {name!r} is {gaps.mean():.0%} NULL in the new or changed rows,"
                    f" and was {usual.rate(name):.0%} NULL in training"
                )
    return found


def _selection(scratch: Scratch, trained: Trained, watched: list[str]) -> Selection:
    stage = scratch.stage
    selection = Selection(Cells(scratch.warehouse, stage.shape), with_keys=False)
    segments = (segment for name in watched for segment in segments_of(name, trained, stage))
    for name in gates_of(segments, trained):
        selection.add_values(stage.shape.by_name[name], stage.manifest.roles[name])
    for name in watched:
        selection.add_gaps(stage.shape.by_name[name])
    for name, condition in conditions(stage.config, stage.shape).items():
        selection.add_extra(name, flag(condition))
    return selection


def _gaps(rows: Rows, stage: Stage, trained: Trained, names: list[str]) -> dict[str, Flags]:
    """Whether each column is NULL, in the rows to which it applies."""
    found, cells = {}, model_frame(rows, stage.manifest.roles, list(rows.values))
    columns = enumerate(trained.fill.encoding.columns)
    gates = {place: c.encode(cells[c.name]) for place, c in columns if c.name in cells}
    for name in names:
        place, applies = list(stage.shape.by_name).index(name), np.ones(len(rows), bool)
        for segment in segments_of(name, trained, stage):
            applies &= ~segment.holds(gates.__getitem__)
        applies &= np.isnan(np.asarray(rows.extras.get(f"{NOT_APPLICABLE}{place}", np.nan)))
        applies &= ~np.isnan(np.asarray(rows.extras.get(f"{MAY_FILL}{place}", 1)))
        found[name] = rows.gaps(name)[applies]
    return found
