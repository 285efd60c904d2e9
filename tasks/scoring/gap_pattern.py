"""What observed values alone say about some rows' gaps: where a column applies, and its blocks."""

from collections.abc import Iterable

import numpy as np

from timv.schemas.config import Config
from timv.schemas.model import Manifest
from timv.schemas.stage import Stage
from timv.tasks.scoring.conditions import Condition, answer_column
from timv.tasks.store.trained import Trained
from timv.tasks.warehouse.reading import Rows
from timv_core.compute.arrays import Flags, Floats, Indices
from timv_core.data.segments import Segment


def segments_of(name: str, trained: Trained, manifest: Manifest, config: Config) -> list[Segment]:
    """Where the column does not apply. A column that is barred as a predictor decides nothing."""
    if config.rules(name).not_applicable != "auto":
        return []
    return [
        segment
        for segment in trained.segments.get(name, [])
        if all(may_decide(gate, manifest, config) for gate in gates_of([segment], trained))
    ]


def gates_of(segments: Iterable[Segment], trained: Trained) -> set[str]:
    """The columns whose values mark out those segments."""
    return {trained.fill.encoding.names[gate] for segment in segments for gate in segment.gates}


def blocks_of(name: str, stage: Stage) -> list[list[str]]:
    blocks = stage.manifest.role(name).blocks
    return [b for b in blocks if all(stage.config.rules(n).predictor is not False for n in b)]


def may_decide(name: str, manifest: Manifest, config: Config) -> bool:
    return manifest.roles[name].is_predictor and config.rules(name).predictor is not False


class GapPattern:
    def __init__(self, stage: Stage, trained: Trained, rows: Rows, values: list[Floats]) -> None:
        """`values` are the rows as the model encodes them."""
        self.stage, self.trained, self.rows, self.values = stage, trained, rows, values
        self.segments = {
            name: segments_of(name, trained, stage.manifest, stage.config)
            for name in stage.shape.by_name
        }
        self.missing = {name: rows.gaps(name) for name in stage.shape.by_name}

    def condition(self, condition: Condition, name: str) -> Flags | None:
        """The rows in which the user's SQL holds, if the column has any."""
        answers = self.rows.extras.get(answer_column(condition, name, self.stage.shape))
        return None if answers is None else answers.notna().to_numpy()

    def applies(self, name: str, rows: Indices) -> Flags:
        applies = np.ones(len(rows), bool)
        for segment in self.segments[name]:
            applies &= ~segment.holds(lambda gate: self.values[gate][rows])
        stated = self.condition("not_applicable", name)
        return applies if stated is None else applies & ~stated[rows]

    def lacks_a_block(self, name: str, rows: Indices) -> Flags:
        """Whether a whole set of the column's partners is missing, though some of it applies."""
        found = np.zeros(len(rows), bool)
        for block in blocks_of(name, self.stage):
            is_missing = np.all([self.missing[other][rows] for other in block], axis=0)
            found |= is_missing & np.any([self.applies(other, rows) for other in block], axis=0)
        return found
