"""One batch of a scoring run: read it, fill it, and upload the fills with a record of each gap."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from timv.schemas.outcomes import FILLS, GUESSED, RULED, Outcome, note_of
from timv.schemas.rule_records import RuleTest
from timv.schemas.run import ColumnTally, Tally
from timv.schemas.stage import Stage
from timv.schemas.table import FLAGS, ROW_NUMBER, Check
from timv.tasks.checks.drift import histogram_tallies
from timv.tasks.checks.rejects import validate_rows
from timv.tasks.rules.rule_cells import add_rule_columns
from timv.tasks.scoring.conditions import conditions
from timv.tasks.scoring.facts import Facts
from timv.tasks.scoring.guesses import as_texts
from timv.tasks.scoring.policy import fillable, reason_for, settle
from timv.tasks.scoring.series_rows import add_series_parts, series_selection
from timv.tasks.store.trained import Trained
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.output.tables import gaps_key
from timv.tasks.warehouse.placing import stored_placement
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.sql import cell
from timv.tasks.warehouse.staging.scratch import Scratch
from timv_core.compute.arrays import Flags, Floats, Indices
from timv_core.rules.deduction import NO_RULE

_PROFILED_ROWS = 200_000  # of the whole run; more would not change a histogram


@dataclass(frozen=True)
class _Gaps:
    """One column's gaps in a batch. The other parts line up with `rows`."""

    rows: Indices
    outcomes: Indices
    texts: pa.Array  # the fill or the guess, if there is one
    certainty: Floats  # confidence, low and high
    rules: Indices  # by their places among those that are applied, or -1

    @property
    def is_filled(self) -> Flags:
        return np.isin(self.outcomes, FILLS)


def fill_batch(stage: Stage, batch: range) -> Tally:
    scratch, trained = Scratch(stage.snapshot), Trained.load(stage.config, stage.manifest.version)
    rows = scratch.read(_selection(stage, scratch), batch)
    if stage.validation and stage.validation.rejected:
        rows = rows.take(~np.isin(rows.numbers, scratch.rejected_numbers(batch)))
    if not len(rows):
        return Tally(rows=len(batch))
    wanted = sorted(fillable(stage) & scratch.patched.keys())
    facts = Facts(stage, trained, rows, list(_neighbours(stage, scratch, batch)), wanted)
    gaps = {n: _settled(n, stage, facts) for n in stage.shape.by_name if len(facts.gaps(n))}
    _obey_database(stage, scratch, batch, rows, gaps)
    patch, provenance = _patch(scratch, rows, gaps), _provenance(stage, rows, gaps)
    scratch.upload("fill", batch, {scratch.patch: patch, scratch.gaps: provenance})
    return Tally(rows=len(batch), columns=_tallies(stage, facts, gaps))


def _selection(stage: Stage, scratch: Scratch) -> Selection:
    selection = Selection(scratch.cells)
    selection.add_keys_to_write()
    ruled = stage.snapshot.rule_columns
    for column in stage.shape.columns:
        if (role := stage.manifest.role(column.name)).use != "passed":
            selection.add_values(column, role)
        elif stage.snapshot.staged.gaps[column.name] and column.name not in ruled:
            selection.add_gaps(column)
        selection.add_originals(column)
    add_rule_columns(selection, ruled, stage.manifest.roles)
    for name in conditions(stage.config, stage.shape):
        selection.add_extra(name, cell(scratch.cells.rows, name))
    if series := stage.manifest.series:
        add_series_parts(selection, stored_placement(scratch.cells.rows), series.constants)
    return selection


def _neighbours(stage: Stage, scratch: Scratch, batch: range) -> Iterator[Rows]:
    if not (series := stage.manifest.series):
        return
    for table, ranges in zip(
        (scratch.copy, scratch.context), stage.snapshot.batches[batch], strict=True
    ):
        cells = Cells(scratch.dialect, stage.shape, table)
        place, roles = stored_placement(cells.rows), stage.manifest.roles
        selection = series_selection(cells, place, roles, stage.config, series.constants)
        add_rule_columns(selection, stage.snapshot.rule_columns, roles)
        for rows in (scratch.read(selection, numbers) for numbers in ranges):
            yield rows.take(validate_rows(stage.contract, rows).accepted)


def _settled(name: str, stage: Stage, facts: Facts) -> _Gaps:
    rows, outcomes = facts.gaps(name), settle(name, stage, facts)
    texts, certainty = pa.nulls(len(rows), pa.large_string()), np.full((3, len(rows)), np.nan)
    rules = np.full(len(rows), NO_RULE)
    if (guessed := np.isin(outcomes, GUESSED)).any():
        fills = facts.guesses.fills[name]
        texts = as_texts(facts.proposals[name], stage.shape.by_name[name])
        texts = texts.take(pa.array(np.arange(len(rows)), mask=~guessed))
        certainty[0, guessed] = np.round(fills.confidence[guessed], 4)
        ruling = facts.guesses.rulings.get(name)
        if fills.low is not None and (ruling or stage.manifest.roles[name].use == "number"):
            certainty[1:, guessed] = np.array([fills.low, fills.high])[:, guessed]
        rules = ruling.rules if ruling else rules
    if (looked_up := outcomes == Outcome.LOOKED_UP).any():
        lookups = facts.guesses.lookups[name]
        places = pa.array(np.searchsorted(lookups.rows, rows), mask=~looked_up)
        texts = pc.coalesce(lookups.texts.take(places), texts)
        certainty[0, looked_up] = round(lookups.confidence, 4)
    return _Gaps(rows, outcomes, texts, certainty, rules)


def _obey_database(
    stage: Stage, scratch: Scratch, batch: range, rows: Rows, gaps: dict[str, _Gaps]
) -> None:
    """Only the database knows what its checks mean, and how it reads a time or a short float."""
    filled = {name for name, column in gaps.items() if column.is_filled.any()}
    inexact = {column.name for column in stage.shape.columns if column.is_single}
    rules = [
        rule
        for rule in stage.snapshot.rules
        if (rule.dates or inexact & {*rule.columns}) and filled & {*rule.columns}
        if not rule.is_table and rule.name not in stage.suspended
    ]
    if rules:
        broken = scratch.broken_rules(rules, batch, _patch(scratch, rows, gaps))
        _withhold(rules, broken, Outcome.BREAKS_RULE, rows, gaps)
    checks = [c for c in stage.shape.constraints.checks if c.computes not in stage.computed]
    checks = [check for check in checks if filled & {*check.columns}]
    # Withholding the fills that one check reads may break another, so ask again.
    while checks:
        broken = scratch.broken_checks(checks, batch, _patch(scratch, rows, gaps))
        if not _withhold(checks, broken, Outcome.BREAKS_CONSTRAINT, rows, gaps):
            break


def _withhold(
    tests: Sequence[Check | RuleTest],
    broken: list[Any],
    outcome: Outcome,
    rows: Rows,
    gaps: dict[str, _Gaps],
) -> bool:
    """The fills that a broken test reads. Return whether there were any."""
    changed = False
    for place, test in enumerate(tests, 1):
        offenders = np.isin(rows.numbers, [row[0] for row in broken if row[place]])
        for column in (gaps[name] for name in test.columns if name in gaps):
            withheld = column.is_filled & offenders[column.rows]
            column.outcomes[withheld] = outcome
            changed |= bool(withheld.any())
    return changed


def _patch(scratch: Scratch, rows: Rows, gaps: dict[str, _Gaps]) -> pd.DataFrame:
    """A row for each source row that gets a fill."""
    places, touched = {}, np.zeros(len(rows), bool)
    for name, column in gaps.items():
        if len(filled := np.flatnonzero(column.is_filled)):
            places[name] = np.full(len(rows), -1)
            places[name][column.rows[filled]] = filled
            touched[column.rows[filled]] = True
    patch = {ROW_NUMBER: rows.numbers[touched]}
    for name, place in places.items():
        chosen = place[touched]
        patch[scratch.patched[name]] = (
            gaps[name].texts.take(pa.array(chosen, mask=chosen < 0)).to_pandas()
        )
    if scratch.has_flags and places:
        patch[FLAGS] = _flags({name: place[touched] >= 0 for name, place in places.items()})
    return pd.DataFrame(patch, copy=False)


def _flags(is_filled: dict[str, Flags]) -> pd.Series:
    """Each row's filled columns, as a line of CSV."""

    def quoted(name: str) -> str:
        return '"' + name.replace('"', '""') + '"' if {*name} & {*',"\r\n'} else name

    names = (pc.if_else(rows, quoted(name), None) for name, rows in is_filled.items())
    return pc.binary_join_element_wise(*names, ",", null_handling="skip").to_pandas()


def _provenance(stage: Stage, rows: Rows, gaps: dict[str, _Gaps]) -> pd.DataFrame:
    """A row for each gap."""
    if not gaps:
        return pd.DataFrame()
    places = {name: place for place, name in enumerate(stage.shape.by_name)}
    keys = rows.keys_to_write.take(np.concatenate([column.rows for column in gaps.values()]))
    record = dict(
        zip(gaps_key(stage.shape), (cells.array for _, cells in keys.items()), strict=True)
    )
    record["generation"] = np.full(len(keys), stage.snapshot.generation)
    record["note"] = np.concatenate(
        [
            note_of(
                places[name],
                own.outcomes,
                np.where(np.isin(own.outcomes, RULED), own.rules, NO_RULE),
            )
            for name, own in gaps.items()
        ]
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


def _tallies(stage: Stage, facts: Facts, gaps: dict[str, _Gaps]) -> dict[str, ColumnTally]:
    tallies, fills = {}, {}
    for name, column in gaps.items():
        left: Counter[str] = Counter()
        for outcome, count in enumerate(np.bincount(column.outcomes).tolist()):
            if count and (reason := reason_for(outcome, name, stage)):
                left[reason] += count
        tallies[name] = ColumnTally(filled=int(column.is_filled.sum()), left=left)
        if tallies[name].filled and name in facts.guesses.fills:
            fills[name] = facts.guesses.fills[name].values[column.is_filled]
    share = _PROFILED_ROWS / stage.snapshot.staged.rows
    for name, found in histogram_tallies(facts.trained, facts.guesses.values, fills, share).items():
        tallies[name] = tallies.get(name, ColumnTally()) + found
    return tallies
