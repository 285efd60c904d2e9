"""What the store records about a model version, and about which version is live."""

from datetime import datetime
from typing import Any, Literal

from timv.schemas.census import Baseline, Census, SegmentRates
from timv.schemas.config import Config
from timv.schemas.contract import Contract
from timv.schemas.record import Record
from timv.schemas.rule_records import RuleNote
from timv.schemas.run import Decision
from timv.schemas.series import Series
from timv.schemas.table import PASSED, Role, Shape
from timv_core.data.evaluation import Evaluation

Trigger = Literal["manual", "schedule", "drift", "upstream"]


class Manifest(Record):
    version: str
    created_at: datetime
    trigger: Trigger
    source: str  # the database and table, with no credentials
    settings: dict[str, Any]  # the part of the configuration that shaped the model
    shape: Shape
    contract: Contract
    roles: dict[str, Role]
    census: Census
    trained_rows: int
    held_out_rows: int
    evaluations: dict[str, Evaluation]
    knn_evaluation: Evaluation | None
    row_hash: str | None  # what chose the held-out rows of a table with no key
    segment_rates: SegmentRates = {}
    series: Series | None = None  # None for a flat table
    rules: list[RuleNote] = []

    @property
    def smooth_columns(self) -> list[str]:
        return self.series.smooth if self.series else []

    def role(self, column: str) -> Role:
        return self.roles.get(column, PASSED)

    def edits(self, config: Config) -> list[str]:
        """The settings that have changed since training."""
        then, now = self.settings, config.training_settings()
        # A column that has a model can be filled or left without a retrain.
        keys = {*then, *now} - {f"columns.{name}.fill" for name in self.evaluations}
        return sorted(key for key in keys if then.get(key) != now.get(key))

    def misfits(self, shape: Shape) -> list[str]:
        """The changes to the table that this model cannot live with."""
        found = []
        for column in self.shape.columns:
            today = shape.by_name.get(column.name)
            if today is None:
                found.append(f"column {column.name!r} was dropped")
            elif today.declared != column.declared:
                found.append(
                    f"column {column.name!r} went from {column.declared} to {today.declared}"
                )
        if shape.key != self.shape.key:
            found.append("the key changed")
        return found

    @property
    def baseline(self) -> Baseline:
        return Baseline(
            label="training",
            at=self.created_at,
            source=self.source,
            census=self.census,
            segments=self.segment_rates,
            by_user=False,
        )


class StoreState(Record):
    current: str | None = None
    held: bool = False  # by a rollback: new versions are stored and not promoted
    # The source at the first training, or at the last sudden change that a user accepted
    accepted: Baseline | None = None
    tried: str | None = None  # a digest of the settings of the latest training
    drift_trained_at: datetime | None = None


class HistoryEntry(Record):
    """One line of the append-only history. The newest holds the pointer to the current version."""

    at: datetime
    action: Literal["promoted", "stored", "rolled back", "released", "pruned", "accepted"]
    versions: list[str]
    why: str
    decision: Decision | None = None
    state: StoreState
