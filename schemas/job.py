"""A scoring run in progress, and what is kept of it once it is published."""

from datetime import datetime

from timv.schemas.config import Config
from timv.schemas.contract import Contract
from timv.schemas.manifest import Manifest
from timv.schemas.records import Census, Finding, Record, Tally
from timv.schemas.table import Shape

TABLES_FORMAT = 2


class Published(Record):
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
    cells_table: str
    column_types: dict[str, str]
    census: Census
    tally: Tally
    findings: list[Finding]
    retrain_asked_at: datetime | None
    emptied: list[str] = []  # columns that are NULL in the newest rows, as a user has accepted


class Oddities(Record):
    """The columns that hold cells which need more than reading."""

    disguised: set[str]  # a gap that is not NULL: a sentinel, a NaN or blank text
    stray: set[str]  # text in a number column


class Stage(Record):
    """The reference to one moment of the source, copied to a scratch table."""

    config: Config
    manifest: Manifest
    run_id: str
    source: str
    settings: str
    shape: Shape
    contract: Contract
    previous: Published | None
    incremental: bool
    dry_run: bool
    staged: Census  # the rows to process: all, or the new and changed ones
    census: Census  # the whole source
    oddities: Oddities
    replaced_rows: int
    warnings: list[str]

    @property
    def generation(self) -> int:
        if self.incremental and self.previous:
            return self.previous.generation
        return int(self.run_id[:7], 16)

    @property
    def batches(self) -> list[range]:
        """Equal ranges of the stage's row numbers, so keys of any kind or skew split evenly."""
        rows, chosen = self.staged.rows, self.config.execution.batch_rows
        largest = chosen or max(min(1_000_000 // len(self.shape.columns), 100_000), 2000)
        count = -(-rows // largest)
        return [range(1 + rows * i // count, 1 + rows * (i + 1) // count) for i in range(count)]
