"""One batch of a scoring run: read, validate, fill, and upload the patch with its provenance."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from timv.schemas.job import Stage
from timv.schemas.notes import Outcome, note_of
from timv.schemas.records import ColumnTally, Tally
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.scratch import Scratch
from timv.tasks.warehouse.staging import conditions
from timv.tasks.work.guesses import Guesses, as_texts, decoded
from timv.tasks.work.policy import held_back, reason_for, segments_of
from timv.tasks.work.trained import Trained
from timv.tasks.work.validation import judge, needs_values
from timv_core.arrays import Floats, Indices
from timv_core.columns import UNSEEN, CategoryColumn

_PROFILED_ROWS = 200_000  # of the whole run; more would not change a histogram


@dataclass(frozen=True)
class _Gaps:
    """One column's gaps in a batch. The other parts line up with `rows`."""

    rows: Indices
    outcomes: Indices
    texts: pa.Array  # null where the gap stays
    certainty: Floats  # confidence, low and high
    values: Floats  # encoded, of the gaps that are filled


def fill_batch(stage: Stage, batch: range) -> Tally:
    scratch, trained = Scratch(stage), Trained.load(stage.config, stage.manifest.version)
    read = scratch.read(_selection(scratch), batch)
    verdict = judge(stage.contract, read)
    rows = read.take(verdict.accepted) if len(verdict.reasons) else read
    refusals = pd.DataFrame(
        {"timv_row": _numbers(read)[verdict.reasons.index], "reason": verdict.reasons.array}
    )
    tally = Tally(rows=len(read), rejected=len(refusals), breaches=verdict.breaches)
    frames = {scratch.refusals: refusals}
    if len(rows):
        wanted = {
            name for name in scratch.patched if not held_back(name, stage.manifest, stage.config)
        }
        gates = {
            trained.fill.encoding.names[s.gate]
            for n in trained.segments
            for s in segments_of(n, trained, stage.config)
        }
        guesses = Guesses(rows, wanted | gates, trained, stage.manifest, stage.config)
        gaps = _settle(stage, trained, rows, guesses, wanted)
        frames |= {
            scratch.patch: _patch(scratch, rows, gaps),
            scratch.gaps: _provenance(stage, rows, gaps),
        }
        tally = tally.model_copy(update={"columns": _tallies(stage, trained, guesses, gaps)})
    scratch.upload("fill", batch, frames)
    return tally


def _numbers(rows: Rows) -> Indices:
    return rows.extras["row"].to_numpy(np.int64)


def _selection(scratch: Scratch) -> Selection:
    stage, selection = scratch.stage, Selection(scratch.cells)
    for column in stage.shape.columns:
        role = stage.manifest.role(column.name)
        if needs_values(scratch.cells, column, role):
            selection.add_values(column, role)
        elif stage.staged.gaps[column.name]:
            selection.add_gaps(column)
        selection.add_originals(column)
        selection.add_stray(column)
    for name in conditions(stage.config, stage.shape):
        selection.add_extra(name, f"s.{name}")
    return selection


def _settle(
    stage: Stage, trained: Trained, rows: Rows, guesses: Guesses, wanted: set[str]
) -> dict[str, _Gaps]:
    found, names, roles = {}, trained.fill.encoding.names, stage.manifest.roles
    proposed = {
        name: decoded(
            fills.values, trained.fill.column(name), stage.shape.by_name[name], roles[name]
        )
        for name, fills in guesses.fills.items()
        if name in wanted
    }
    unfit = stage.contract.breaches(pd.DataFrame(proposed), outgoing=True)
    for place, column in enumerate(stage.shape.columns):
        name, role = column.name, stage.manifest.role(column.name)
        if not len(gaps := np.flatnonzero(rows.gaps(name))):
            continue
        outcomes, certainty = np.full(len(gaps), Outcome.HELD_BACK), np.full((3, len(gaps)), np.nan)
        texts, values = pa.nulls(len(gaps), pa.large_string()), np.empty(0)
        if name in wanted:
            fills, outcomes[:] = guesses.fills[name], Outcome.FILLED
            outcomes[unfit["row"][unfit["column"] == name]] = Outcome.BREAKS_CONTRACT
        if (may_fill := rows.extras.get(f"timv_may_fill_{place}")) is not None:
            outcomes[may_fill.isna().to_numpy()[gaps]] = Outcome.OUTSIDE_FILL_WHERE
        if (stated := rows.extras.get(f"timv_not_applicable_{place}")) is not None:
            outcomes[stated.notna().to_numpy()[gaps]] = Outcome.STATED_NOT_APPLICABLE
        for number, segment in reversed(list(enumerate(segments_of(name, trained, stage.config)))):
            inside = segment.holds(guesses.completed(segment.gate, names[segment.gate])[gaps])
            outcomes[inside] = Outcome.NOT_APPLICABLE + number
        if (filled := outcomes == Outcome.FILLED).any():
            texts = as_texts(proposed[name], column).take(
                pa.array(np.arange(len(gaps)), mask=~filled)
            )
            values = fills.values[filled]
            certainty[0, filled] = np.round(fills.confidence[filled], 4)
            if role.use == "number":
                certainty[1:, filled] = np.array([fills.low, fills.high])[:, filled]
        found[name] = _Gaps(gaps, outcomes, texts, certainty, values)
    return found


def _patch(scratch: Scratch, rows: Rows, gaps: dict[str, _Gaps]) -> pd.DataFrame:
    """A row for each source row that gets a fill."""
    places, touched = {}, np.zeros(len(rows), bool)
    for name, column in gaps.items():
        if len(column.values):
            places[name] = np.full(len(rows), -1)
            places[name][column.rows] = np.arange(len(column.rows))
            touched[column.rows[column.outcomes == Outcome.FILLED]] = True
    patch = {"timv_row": _numbers(rows)[touched]}
    for name, place in places.items():
        chosen = place[touched]
        patch[scratch.patched[name]] = (
            gaps[name].texts.take(pa.array(chosen, mask=chosen < 0)).to_pandas()
        )
    return pd.DataFrame(patch, copy=False)


def _provenance(stage: Stage, rows: Rows, gaps: dict[str, _Gaps]) -> pd.DataFrame:
    """A row for each gap."""
    if not gaps:
        return pd.DataFrame()
    places = {name: place for place, name in enumerate(stage.shape.by_name)}
    keys = rows.keys.take(np.concatenate([column.rows for column in gaps.values()]))
    record = {f"k{place}": cells.array for place, (_, cells) in enumerate(keys.items())}
    record["generation"] = np.full(len(keys), stage.generation)
    record["note"] = np.concatenate(
        [note_of(places[name], 0) + column.outcomes for name, column in gaps.items()]
    )
    certainty = np.concatenate([column.certainty for column in gaps.values()], axis=1)
    record |= dict(zip(("confidence", "low", "high"), certainty, strict=True))
    record["fill"] = pa.chunked_array([column.texts for column in gaps.values()]).to_pandas().array
    if rows.originals.shape[1]:
        originals = rows.originals.reindex(columns=list(gaps)).astype("str")
        record["original"] = pd.concat(
            [originals[name].take(column.rows) for name, column in gaps.items()]
        ).array
    return pd.DataFrame(record, copy=False)


def _tallies(
    stage: Stage, trained: Trained, guesses: Guesses, gaps: dict[str, _Gaps]
) -> dict[str, ColumnTally]:
    tallies = {}
    for name, column in gaps.items():
        left: Counter[str] = Counter()
        for outcome, count in enumerate(np.bincount(column.outcomes).tolist()):
            if count and (reason := reason_for(outcome, name, stage)):
                left[reason] += count
        tallies[name] = ColumnTally(filled=len(column.values), left=left)
    for treatment, histogram, values in zip(
        trained.fill.encoding.columns, trained.histograms, guesses.values, strict=True
    ):
        fills = gaps[treatment.name].values if treatment.name in gaps else values[:0]
        observed, filled = (
            histogram.count(treatment, _thinned(part, stage)).tolist() for part in (values, fills)
        )
        unseen = int(np.sum(values == UNSEEN)) if isinstance(treatment, CategoryColumn) else 0
        profile = ColumnTally(unseen=unseen, observed_bins=observed, filled_bins=filled)
        tallies[treatment.name] = tallies.get(treatment.name, ColumnTally()) + profile
    return tallies


def _thinned(values: Floats, stage: Stage) -> Floats:
    share = _PROFILED_ROWS / stage.staged.rows
    if share >= 1 or not len(values):
        return values
    return values[np.random.default_rng(0).integers(len(values), size=int(len(values) * share) + 1)]
