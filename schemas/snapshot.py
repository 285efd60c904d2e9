"""One moment of the source, copied to a scratch table."""

from dataclasses import dataclass

from timv.schemas.census import Census
from timv.schemas.dataset import Dataset
from timv.schemas.rule_records import RuleColumn, RuleTest
from timv.schemas.run import PublishedRun
from timv.schemas.series import NeighbourRows
from timv.schemas.table import Column, Shape


@dataclass(frozen=True)
class IrregularColumns:
    """The columns whose cells cannot be read as they are."""

    disguised: set[str]  # hold a gap that is not NULL: a sentinel, a NaN or blank text
    stray: set[str]  # hold text among their numbers


@dataclass(frozen=True)
class Snapshot:
    """All that the SQL layer knows of a scoring run."""

    dataset: Dataset
    run_id: str
    shape: Shape
    previous: PublishedRun | None
    incremental: bool
    dry_run: bool
    staged: Census  # the rows to process: all, or the new and changed ones
    census: Census  # the whole source
    irregular: IrregularColumns
    replaced_rows: int  # published rows that this run removes or writes again
    refilled_rows: int  # of those, the unchanged rows whose fills a change may affect
    batches: dict[range, NeighbourRows]  # of the copy's row numbers
    limits: dict[str, tuple[float | None, float | None]]  # for each column that may be filled
    score_columns: list[Column]
    added_columns: list[Column]  # to the output: the scores, and any flags and stand-in key
    rules: list[RuleTest]
    rule_columns: dict[str, RuleColumn]
    has_whole_copy: bool  # an incremental run has copied the unchanged rows too

    @property
    def generation(self) -> int:
        """Marks the fills of one full rebuild, and of the incremental runs after it."""
        if self.incremental and self.previous:
            return self.previous.generation
        return int(self.run_id[:7], 16)
