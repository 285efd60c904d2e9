"""What the policy asks about a batch's gaps. Each answer has a flag for each gap of a column."""

from functools import cached_property

import numpy as np
import pandas as pd

from timv.schemas.job import Stage
from timv.tasks.warehouse.reading import Rows
from timv.tasks.warehouse.staging import MAY_FILL, NOT_APPLICABLE
from timv.tasks.work.guesses import Guesses, decoded
from timv.tasks.work.trained import Trained
from timv_core.arrays import Flags, Indices
from timv_core.segments import Segment


def segments_of(name: str, trained: Trained, stage: Stage) -> list[Segment]:
    """Where the column does not apply. A column that is barred as a predictor decides nothing."""
    if stage.config.rules(name).not_applicable != "auto":
        return []
    found = trained.segments.get(name, [])
    gates = (trained.fill.encoding.names[segment.gate] for segment in found)
    return [s for s, gate in zip(found, gates, strict=True) if _may_decide(gate, stage)]


def blocks_of(name: str, stage: Stage) -> list[list[str]]:
    blocks = stage.manifest.role(name).blocks
    return [b for b in blocks if all(stage.config.rules(n).predictor is not False for n in b)]


def _may_decide(name: str, stage: Stage) -> bool:
    return (
        stage.manifest.roles[name].is_predictor and stage.config.rules(name).predictor is not False
    )


class Facts:
    def __init__(self, stage: Stage, trained: Trained, rows: Rows, wanted: list[str]) -> None:
        """Only the columns that are `wanted` get proposals."""
        self.stage, self.trained, self.rows = stage, trained, rows
        self.names = trained.fill.encoding.names
        self.segments = {name: segments_of(name, trained, stage) for name in stage.shape.by_name}
        gates = {self.names[s.gate] for found in self.segments.values() for s in found}
        self.guesses = Guesses(rows, {*wanted, *gates}, trained, stage.manifest, stage.config)
        self.proposals = {
            name: decoded(
                self.guesses.fills[name].values,
                trained.fill.column(name),
                stage.shape.by_name[name],
                stage.manifest.roles[name],
            )
            for name in wanted
            if name in self.guesses.fills
        }
        self.missing = {name: rows.gaps(name) for name in stage.shape.by_name}
        self._gaps = {name: np.flatnonzero(flags) for name, flags in self.missing.items()}

    def gaps(self, name: str) -> Indices:
        return self._gaps[name]

    def outside_fill_where(self, name: str) -> Flags | bool:
        answers = self._condition(MAY_FILL, name)
        return answers is not None and ~answers[self.gaps(name)]

    def stated_not_applicable(self, name: str) -> Flags | bool:
        answers = self._condition(NOT_APPLICABLE, name)
        return answers is not None and answers[self.gaps(name)]

    def in_segments(self, name: str) -> list[Flags]:
        rows = self.gaps(name)
        return [
            self._inside(segment, rows) & ~self._is_unknown(self.names[segment.gate], rows)
            for segment in self.segments[name]
        ]

    def may_not_apply(self, name: str) -> Flags | bool:
        """Whether it applies hangs on another gap, for which there is only a poor guess."""
        gates = {self.names[segment.gate] for segment in self.segments[name]}
        return np.any([self._is_unknown(gate, self.gaps(name)) for gate in gates], axis=0)

    def no_evidence(self, name: str) -> Flags | bool:
        """Nothing is known in the row that says anything about any column."""
        known, telling = self._evidence
        if telling - {name}:
            return known[self.gaps(name)] == 0
        others = [self.missing[other][self.gaps(name)] for other in self._varying - {name}]
        return np.all(others, axis=0)

    def in_a_block(self, name: str) -> Flags | bool:
        rows = self.gaps(name)
        blocks = [
            np.all([self.missing[other][rows] for other in block], axis=0)
            & ~np.all([self._does_not_apply(other, rows) for other in block], axis=0)
            for block in blocks_of(name, self.stage)
        ]
        return np.any(blocks, axis=0)

    def nothing_learned(self, name: str) -> Flags | bool:
        proof = self.stage.manifest.proofs.get(name)
        return proof is not None and not proof.is_useful and self.low_confidence(name)

    def low_confidence(self, name: str) -> Flags | bool:
        """A number with no likely value has no confidence: it passes if its column was learned."""
        if (fills := self.guesses.fills.get(name)) is None:
            return True
        assert fills.probability is not None
        is_estimate = fills.low is not None and self.stage.manifest.proofs[name].is_useful
        confidence = np.nan_to_num(np.round(fills.probability, 4), nan=float(is_estimate))
        return confidence < self.stage.config.min_confidence(name)

    def guesses_a_sentinel(self, name: str) -> Flags | bool:
        sentinels = self.stage.manifest.role(name).sentinels
        if not sentinels or name not in self.proposals:
            return False
        if self.stage.config.rules(name).missing is not None:
            return False
        values = self.proposals[name]
        is_number = self.stage.shape.by_name[name].is_number
        return (values.astype(float) if is_number else values).isin(sentinels).to_numpy()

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
        return {name for name, codes in counts if codes > 2 and _may_decide(name, self.stage)}

    @cached_property
    def _evidence(self) -> tuple[Indices, set[str]]:
        """The data columns that go with any other, and how many of them each row knows."""
        manifest = self.stage.manifest
        useful = [(name, proof) for name, proof in manifest.proofs.items() if proof.is_useful]
        related = {other for name, proof in useful for other in (name, *proof.predictors)}
        telling = {name for name in related & self._varying if not manifest.roles[name].protected}
        return np.sum([~self.missing[name] for name in telling], axis=0), telling

    def _condition(self, kind: str, name: str) -> Flags | None:
        answers = self.rows.extras.get(f"{kind}{list(self.stage.shape.by_name).index(name)}")
        return None if answers is None else answers.notna().to_numpy()

    def _inside(self, segment: Segment, rows: Indices) -> Flags:
        return segment.holds(self.guesses.completed(segment.gate, self.names[segment.gate])[rows])

    def _does_not_apply(self, name: str, rows: Indices) -> Flags:
        found = [self._inside(segment, rows) for segment in self.segments[name]]
        if (stated := self._condition(NOT_APPLICABLE, name)) is not None:
            found.append(stated[rows])
        return np.any([np.zeros(len(rows), bool), *found], axis=0)

    def _is_unknown(self, gate: str, rows: Indices) -> Flags:
        """Whether the gate has a value in those rows that nobody knows or can guess."""
        unknown = np.zeros(len(self.rows), bool)
        unknown[self.gaps(gate)] = self.low_confidence(gate)
        return unknown[rows] & ~self._does_not_apply(gate, rows)
