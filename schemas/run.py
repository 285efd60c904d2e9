"""What a run counts, finds and decides, and what is kept of it once it is published."""

from datetime import datetime
from typing import Literal, Self

from timv.schemas.census import Census
from timv.schemas.record import Record
from timv.schemas.rule_records import RuleCount
from timv.schemas.series import SeriesKey
from timv_core.data.evaluation import Comparison

TABLES_FORMAT = 2


class ColumnTally(Record):
    filled: int = 0
    left: dict[str, int] = {}  # by reason
    unseen: int = 0  # categories that training never saw
    observed_bins: list[int] = []
    filled_bins: list[int] = []

    def __add__(self, other: Self) -> ColumnTally:
        def summed(ours: list[int], theirs: list[int]) -> list[int]:
            return list(map(sum, zip(ours, theirs, strict=True))) if ours else theirs

        return ColumnTally(
            filled=self.filled + other.filled,
            left=_added(self.left, other.left),
            unseen=self.unseen + other.unseen,
            observed_bins=summed(self.observed_bins, other.observed_bins),
            filled_bins=summed(self.filled_bins, other.filled_bins),
        )


class Tally(Record):
    """What happened to the rows that were read."""

    rows: int = 0
    rejected: int = 0
    breaches: dict[str, int] = {}  # by the rule that was broken
    columns: dict[str, ColumnTally] = {}

    def __add__(self, other: Self) -> Tally:
        names = {**self.columns, **other.columns}
        return Tally(
            rows=self.rows + other.rows,
            rejected=self.rejected + other.rejected,
            breaches=_added(self.breaches, other.breaches),
            columns={name: self.column(name) + other.column(name) for name in names},
        )

    def column(self, name: str) -> ColumnTally:
        return self.columns.get(name) or ColumnTally()

    @property
    def filled(self) -> int:
        return sum(column.filled for column in self.columns.values())

    @property
    def left_null(self) -> int:
        return sum(sum(column.left.values()) for column in self.columns.values())


class Finding(Record):
    """One way in which today's rows differ from the training rows."""

    column: str
    kind: Literal["NULL rate", "distribution", "new categories", "new column", "rule"]
    detail: str
    is_drift: bool = True  # or else too small to call for a retrain


class Question(Record):
    """What the data cannot settle, and the configuration has not yet answered."""

    topic: Literal["block", "sentinels", "mixed", "target"]
    columns: list[str]
    partners: list[str] = []  # the rest of a block, which needs no answer
    values: list[int | float | str] = []  # from the source, so never sent to the Prefect server


class Decision(Record):
    """The result of a training run."""

    version: str
    promoted: bool
    why: str
    rival: str | None = None  # a version, or None for mean/mode
    fills: Comparison | None = None
    votes: Comparison | None = None


class Scored(Record):
    """The result of a scoring run."""

    output: str
    version: str
    published: bool
    incremental: bool
    source_rows: int
    replaced_rows: int  # published before, and since changed, deleted or rebuilt
    refilled_rows: int = 0  # of those, the unchanged rows whose fills a change may affect
    series: SeriesKey | None = None
    tally: Tally
    findings: list[Finding]
    asks_for_retrain: bool
    retrain_was_requested: bool = False
    warnings: list[str]
    questions: list[Question]
    rules: list[RuleCount] = []
    training: Decision | None = None  # where `run` had to train first


class TableRun(Record):
    """What came of one table of a project."""

    name: str  # of its configuration
    scored: Scored | None = None
    error: str | None = None
    with_values: str | None = None  # the error for the user's eyes only, if it quotes a cell
    was_skipped: bool = False


class PublishedRun(Record):
    """A run's details, kept as JSON in the runs table."""

    format: int = TABLES_FORMAT
    number: int
    run_id: str
    at: datetime
    version: str
    incremental: bool
    source: str
    settings: str  # a digest of all that decides the output, other than the rows and the model
    generation: int  # marks the fills of one full rebuild and of the incremental runs after it
    gaps_table: str  # under the fills view
    column_types: dict[str, str]
    census: Census
    tally: Tally
    findings: list[Finding]
    retrain_asked_at: datetime | None
    accepted_as_empty: list[str] = []  # columns whose newest rows a user allows to be NULL
    rules: list[RuleCount] = []

    @property
    def suspended(self) -> set[str]:
        return {count.name for count in self.rules if count.is_suspended}


def _added(ours: dict[str, int], theirs: dict[str, int]) -> dict[str, int]:
    return {key: ours.get(key, 0) + theirs.get(key, 0) for key in {**ours, **theirs}}
