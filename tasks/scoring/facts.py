"""What the policy asks about a batch's gaps. Each answer has a flag for each gap of a column."""

from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from timv.schemas.stage import Stage
from timv.tasks.profiling.blocks import is_measured, rare_gaps
from timv.tasks.rules.rule_cells import are_sentinels
from timv.tasks.rules.run_rules import rules_of_run
from timv.tasks.scoring.conditions import stated_not_applicable
from timv.tasks.scoring.gap_pattern import GapPattern, gates_of, may_decide, segments_of
from timv.tasks.scoring.guesses import Guesses
from timv.tasks.store.trained import Trained
from timv.tasks.warehouse.reading import Rows
from timv_core.compute.arrays import Flags, Indices
from timv_core.data.segments import Segment
from timv_core.rules.ruling import Basis


class Facts(GapPattern):
    def __init__(
        self, stage: Stage, trained: Trained, rows: Rows, neighbours: list[Rows], wanted: list[str]
    ) -> None:
        """Only the columns that are `wanted` get proposals: guesses as the database takes them."""
        self.names, self.wanted, manifest = trained.fill.encoding.names, wanted, stage.manifest
        segments = (
            segments_of(name, trained, stage.manifest, stage.config) for name in stage.shape.by_name
        )
        guessed = {*wanted, *gates_of(chain(*segments), trained)}
        rules, stated = rules_of_run(stage, trained), stated_not_applicable(rows, stage.shape)
        self.guesses = Guesses(
            rows, neighbours, guessed, trained, rules, stated, manifest, stage.config
        )
        super().__init__(stage, trained, rows, self.guesses.values)
        self.proposals = {
            name: self.guesses.decoded(name, manifest)
            for name in wanted
            if name in self.guesses.fills
        }
        self._gaps = {name: np.flatnonzero(flags) for name, flags in self.missing.items()}

    def gaps(self, name: str) -> Indices:
        return self._gaps[name]

    def outside_fill_where(self, name: str) -> Flags | bool:
        answers = self.condition("may_fill", name)
        return answers is not None and ~answers[self.gaps(name)]

    def stated_not_applicable(self, name: str) -> Flags | bool:
        answers = self.condition("not_applicable", name)
        return answers is not None and answers[self.gaps(name)]

    def in_segments(self, name: str) -> list[Flags]:
        """Where a column that marks out a segment is itself a gap, a sound guess of it decides."""
        rows = self.gaps(name)
        return [
            segment.holds(lambda gate: self.guesses.completed(gate, self.names[gate])[rows])
            & ~self._gate_is_unknown([segment], rows)
            for segment in self.segments[name]
        ]

    def may_not_apply(self, name: str) -> Flags:
        return self._gate_is_unknown(self.segments[name], self.gaps(name))

    def looked_up(self, name: str) -> Flags | bool:
        lookups = self.guesses.lookups.get(name)
        if lookups is None or self.stage.forbids_fills(name):
            return False
        return np.isin(self.gaps(name), lookups.rows)

    def rests_on(self, basis: Basis, name: str) -> Flags | np.bool_:
        ruling = self.guesses.rulings.get(name)
        return np.False_ if ruling is None else ruling.bases == basis

    def deduced(self, name: str) -> Flags | bool:
        """One that may not be published falls to the line that says why."""
        is_deduced = self.rests_on(Basis.DEDUCED, name)
        if not is_deduced.any() or name not in self.proposals or self.stage.forbids_fills(name):
            return False
        is_false = (
            self.low_confidence(name) | self.guesses_a_sentinel(name) | self.breaks_contract(name)
        )
        return is_deduced & ~is_false

    def no_value_obeys(self, name: str) -> Flags | bool:
        ruling = self.guesses.rulings.get(name)
        return ruling is not None and ruling.is_impossible

    def from_series(self, name: str) -> Flags | bool:
        support = self.guesses.support.get(name)
        return support is not None and support.from_series

    def over_max_gap(self, name: str) -> Flags | bool:
        support, limit = self.guesses.support.get(name), self.stage.config.max_gaps.get(name)
        if not (support and limit and self.trained.series):
            return False
        return support.length > limit.in_steps(self.trained.series.clock.step) * (1 + 1e-9)

    def too_far(self, name: str) -> Flags | bool:
        if (support := self.guesses.support.get(name)) is None:
            return False
        is_poor = support.is_too_far & (self.stage.config.min_confidence(name) > 0)
        model, series = self.trained.series, self.stage.manifest.series
        if not (model and series and name in model.traits.rising):
            return is_poor
        # The reading that ends such a run may lie out of sight, and a fill must not pass it.
        fills_a_margin = (support.length + 1) * model.clock.step >= series.margin * series.length
        return is_poor | (fills_a_margin & ~support.is_enclosed)

    def in_an_outage(self, name: str, or_alone: bool = False) -> Flags | np.bool_:
        """Whether the rows around the gap show that there was a value, however empty its own is."""
        support, rows = self.guesses.support.get(name), self.gaps(name)
        if support is None or self.stage.config.fills_blocks(name) is False:
            return np.False_
        smooth, missing = (counts[rows] for counts in self._missing_over_time)
        had_a_value = is_measured(smooth, missing) | (or_alone & (missing == 1))
        return support.from_series & support.is_enclosed & had_a_value

    def no_evidence(self, name: str) -> Flags | bool:
        """Nothing is known in the row that says anything about any column."""
        known, informative = self._evidence
        if informative - {name}:
            return known[self.gaps(name)] == 0
        others = [self.missing[other][self.gaps(name)] for other in self._varying - {name}]
        return np.all(others, axis=0)

    def in_a_block(self, name: str) -> Flags | bool:
        rows, (rare, has_many) = self.gaps(name), self._rare_blocks
        return self.lacks_a_block(name, rows) | (name in rare and has_many[rows])

    def nothing_learned(self, name: str) -> Flags | bool:
        evaluation = self.stage.manifest.evaluations.get(name)
        return evaluation is not None and not evaluation.is_useful and self.low_confidence(name)

    def low_confidence(self, name: str) -> Flags | bool:
        """A number with no likely value has no confidence: it passes if its column was learned."""
        if (fills := self.guesses.fills.get(name)) is None:
            return True
        assert fills.probability is not None
        model = self.trained.fill.by_name.get(name)
        is_useful = self.rests_on(Basis.DISTANCE, name) | self.from_series(name)
        # What a date's own model knows comes from its related dates, and this row has none.
        if model and self.stage.manifest.evaluations[name].method != "distance":
            is_useful = is_useful | model.evaluation.is_useful
        confidence = np.round(fills.probability, 4)
        confidence = np.where(np.isnan(confidence), is_useful & (fills.low is not None), confidence)
        return confidence < self.stage.config.min_confidence(name)

    def guesses_a_sentinel(self, name: str) -> Flags | bool:
        role = self.stage.manifest.role(name)
        if not role.sentinels or name not in self.proposals:
            return False
        if self.stage.config.rules(name).missing is not None:
            return False
        return are_sentinels(self.proposals[name], self.stage.shape.by_name[name], role)

    def breaks_contract(self, name: str) -> Flags:
        return np.isin(np.arange(len(self.gaps(name))), self._breaches.get(name, []))

    @cached_property
    def _breaches(self) -> dict[str, pd.Series]:
        found = self.stage.contract.breaches(pd.DataFrame(self.proposals), outgoing=True)
        return dict(iter(found.groupby("column")["row"]))

    @cached_property
    def _varying(self) -> set[str]:
        counts = zip(self.names, self.trained.fill.encoding.code_counts, strict=True)
        # One code stands for a gap, and one for a constant.
        varying = {
            name
            for name, codes in counts
            if codes > 2 and may_decide(name, self.stage.manifest, self.stage.config)
        }
        series = self.stage.manifest.series
        # Every row of an entity knows these, so they are no sign that the row was recorded.
        return varying - {*series.key.columns, *series.constants} if series else varying

    @cached_property
    def _missing_over_time(self) -> tuple[Indices, Indices]:
        """How many smooth columns each row lacks, and how many of all that change over time."""
        smooth, missing = np.zeros((2, len(self.rows)), int)
        for name in self.guesses.support.keys() & self.wanted:
            rows = self.gaps(name)[self.applies(name, self.gaps(name))]
            missing[rows] += 1
            smooth[rows] += name in self.stage.manifest.smooth_columns
        return smooth, missing

    @cached_property
    def _evidence(self) -> tuple[Indices, set[str]]:
        """How many informative columns each row knows, and which those are: columns outside the
        key that can be learned, or that help to learn another."""
        manifest = self.stage.manifest
        useful = [
            (name, evaluation)
            for name, evaluation in manifest.evaluations.items()
            if evaluation.is_useful
        ]
        related = {other for name, evaluation in useful for other in (name, *evaluation.predictors)}
        informative = {
            name for name in related & self._varying if not manifest.roles[name].protected
        }
        return np.sum([~self.missing[name] for name in informative], axis=0), informative

    @cached_property
    def _rare_blocks(self) -> tuple[list[str], Flags]:
        """The columns that are seldom NULL, and the rows in which too many of them are."""
        config, generated = self.stage.config, self.stage.shape.constraints.generated
        rare, fewest = rare_gaps(
            {
                name: role.null_rate
                for name, role in self.stage.manifest.roles.items()
                if role.null_rate is not None
                and name not in (config.model.target, *generated)
                and config.rules(name).predictor is not False
            }
        )
        counts = np.zeros(len(self.rows), int)
        for name in rare:
            counts[self.gaps(name)] += self.applies(name, self.gaps(name))
        return rare, counts >= fewest

    def _gate_is_unknown(self, segments: list[Segment], rows: Indices) -> Flags:
        """Whether a column that marks out the segments is itself a gap, with no sound guess."""
        found = np.zeros(len(rows), bool)
        for gate in gates_of(segments, self.trained):
            unknown = np.zeros(len(self.rows), bool)
            is_in_a_block = not self.stage.config.fills_blocks(gate) and self.in_a_block(gate)
            unknown[self.gaps(gate)] = self.low_confidence(gate) | is_in_a_block
            found |= unknown[rows] & self.applies(gate, rows)
        return found
