"""What the flows record of a table's rules, and what the SQL layer is told of them."""

from typing import Literal, NamedTuple

from timv.schemas.record import Record
from timv_core.rules.relation import Relation
from timv_core.rules.rule import Origin

Label = float | str


class RuleNote(Record):
    """A rule as training left it."""

    name: str
    origin: Origin
    words: str = ""  # they may hold cells' values, so they never go to the Prefect server
    tested: int = 0
    broken: int = 0
    unusable: str | None = None  # why
    computes: str | None = None  # the generated column whose definition it is


class RuleCount(Record):
    """How the source's observed values keep a rule today."""

    name: str
    tested: int
    broken: int
    is_suspended: bool = False  # too many rows break it, so it gives and moves no fill

    @property
    def holds(self) -> float:
        return 1 - self.broken / max(self.tested, 1)


class Case(Record):
    """Where the key has this value, the column lies between those two."""

    key: Label
    low: Label
    high: Label


class RuleTest(Record):
    """A relation, or a lookup from the other columns to the last. A table has no cases."""

    name: str
    columns: list[str]
    dates: list[str] = []
    labels: list[str] = []  # the columns that are compared as text
    relation: Relation | None = None
    cases: list[Case] = []

    @property
    def is_table(self) -> bool:
        return not (self.relation or self.cases)


class RuleColumn(NamedTuple):
    """How rules read a column."""

    kind: Literal["number", "date", "time", "label"]
    sentinels: list[int | float | str]  # no rule applies to these
