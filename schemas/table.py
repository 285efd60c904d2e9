"""A table as the database's catalogue describes it, and the part that each column plays."""

from functools import cached_property
from typing import Literal

from timv.schemas.outcomes import ADDED, GENERATED, UNCHECKABLE, UNIQUE
from timv.schemas.record import Record

Kind = Literal["integer", "decimal", "float", "boolean", "text", "date", "time", "binary", "other"]
Use = Literal["number", "category", "date", "timestamp", "passed"]

KNN_COLUMNS = ("knn_prediction", "knn_confidence", "knn_distance")
MOST_CODES = 200  # with more distinct values, 1.5 beside 1.50 is untidy typing, and not two codes
HELPER_PREFIX = "timv_"
ROW_NUMBER = "timv_row"  # joins a run's scratch tables
FLAGS = "timv_filled"
HASH, ORDINAL = "timv_hash", "timv_ordinal"  # the key of a table with none
ADDED_COLUMNS = (*KNN_COLUMNS, FLAGS, HASH, ORDINAL)  # that an output may have
CONTENT_KEY = ("row_hash", "row_ordinal")  # what the fills view calls HASH and ORDINAL


class Column(Record):
    name: str
    declared: str  # the SQL type, as the output is given it
    plain: str  # a type that holds the same values and always admits NULL
    kind: Kind
    nullable: bool = True
    is_foreign_key: bool = False
    is_single: bool = False  # a float of single precision
    labels: list[str] | None = None  # of an enum
    max_length: int | None = None
    scale: int | None = None  # decimal places
    limit: float | None = None  # no value's size reaches this
    is_text: bool = False  # declared as text, whatever kind of value that text holds
    domain_checks: list[str] = []  # SQL conditions on VALUE
    forbids_null: bool = False  # its declared type does, as a domain can

    @property
    def is_number(self) -> bool:
        return self.kind in ("integer", "decimal", "float")


class Check(Record):
    """A SQL condition that is false in no row of the source."""

    sql: str
    columns: list[str]
    computes: str | None = None  # the generated column that it defines


class Constraints(Record):
    """What the source's definition demands of its rows, and so of their fills."""

    unique: list[str] = []  # the columns that take part in a UNIQUE constraint
    generated: list[str] = []
    checks: list[Check] = []
    collations: dict[str, str] = {}  # by column, where a copy of the table would lose them
    uncheckable: list[str] = []  # the columns of checks that did not survive a move of database

    def forbids_fills(self, column: str) -> str | None:
        """Why no estimate may stand in the column, whatever the configuration asks."""
        reasons = {GENERATED: self.generated, UNIQUE: self.unique, UNCHECKABLE: self.uncheckable}
        return next((reason for reason, names in reasons.items() if column in names), None)


class Shape(Record):
    columns: list[Column]
    key: list[str]  # empty where there is none
    key_is_enforced: bool = False
    constraints: Constraints = Constraints()
    is_an_output: bool = False  # of timv's

    def with_columns(self, columns: list[Column]) -> Shape:
        return Shape(
            **{name: getattr(self, name) for name in Shape.model_fields} | {"columns": columns}
        )

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def stand_in_key(self) -> list[Column]:
        """The columns that the copy and the output have in place of a key, if any."""
        return [] if self.key else self.key_columns

    @property
    def key_columns(self) -> list[Column]:
        """With no key, a hash of the row's content and its ordinal among duplicates stand in."""
        return [self.by_name[name] for name in self.key] or [
            Column(name=HASH, declared="VARCHAR(32)", plain="VARCHAR(32)", kind="text"),
            Column(name=ORDINAL, declared="BIGINT", plain="BIGINT", kind="integer"),
        ]


class Role(Record):
    """Settled at training, and never guessed again."""

    use: Use  # how the column is read; a passed column is only checked for gaps
    held_back: str | None = None  # why it is not filled unless the configuration asks
    protected: bool = False  # never filled, whatever the configuration asks
    is_predictor: bool = True
    # What the data cannot settle. Each is treated in the safe way until the configuration answers.
    sentinels: list[int | float | str] = []  # values that are likely to mean "unknown"
    blocks: list[list[str]] = []  # sets of other columns that go missing together with it
    gives_target_away: bool = False
    null_rate: float | None = None  # in training, less the gaps that are not applicable
    date_layout: str | None = None  # how it writes a date, for strftime, if it holds dates

    @property
    def is_modelled(self) -> bool:
        return self.use != "passed" and (self.is_predictor or not self.protected)


def number_sentinels(roles: dict[str, Role]) -> dict[str, list[float]]:
    """The likely ones of each number column, which no model may learn from."""
    return {
        name: [float(value) for value in role.sentinels]
        for name, role in roles.items()
        if role.use == "number"
    }


PASSED = Role(use="passed", held_back=ADDED, is_predictor=False)
