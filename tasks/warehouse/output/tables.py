"""The names of the tables that belong to one output, and proof that timv made them."""

from sqlalchemy import ClauseElement, TableClause, table

from timv.schemas.record import digest
from timv.schemas.table import HELPER_PREFIX, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.dialects.base import Dialect

SIGNATURE = "timv_details"  # a column that only timv's runs tables have
NOTE_TEXTS = "column_name", "reason", "method", "model_version", "rule"


class Tables:
    def __init__(self, dialect: Dialect) -> None:
        output = dialect.dataset.output
        self.dialect, self.namespace = dialect, output.namespace
        self.prefix = f"{HELPER_PREFIX}{output.identity}_"  # of the inner tables
        self.output = self.named(output.table)
        self.fills, self.rejects, self.runs = (
            companion(dialect, self.output, part) for part in ("fills", "rejects", "runs")
        )
        self.public = [self.output, self.fills, self.rejects, self.runs]
        self.notes = self.named(f"{self.prefix}notes")
        self.sampled = self.named(f"{self.prefix}sampled")  # a mirror, while it is sampled
        self.gaps_prefix, self.scratch_prefix = f"{self.prefix}cells_", f"{self.prefix}run_"

    def named(self, name: str) -> TableClause:
        return table(name, schema=self.namespace)

    def gaps(self, shape: Shape) -> TableClause:
        """The table under the fills view. A new kind of key gets a new one."""
        key = [(column.name, column.declared) for column in shape.key_columns]
        return self.named(self.gaps_prefix + digest(key, 6))

    @property
    def notes_types(self) -> dict[str, str]:
        types = {"generation": "INTEGER", "note": "INTEGER"}
        return types | dict.fromkeys(NOTE_TEXTS, self.dialect.text_type)

    def scratch(self, run_id: str, part: str) -> TableClause:
        return self.named(f"{self.scratch_prefix}{run_id[:8]}_{part}")

    def create(
        self, session: Session, target: TableClause, types: dict[str, str], key: str | None = None
    ) -> None:
        is_scratch = target.name.startswith((self.scratch_prefix, self.sampled.name))
        self.dialect.create_table(session, target, types, key, is_scratch)
        if target.name.startswith(self.prefix):
            self.dialect.make_private(session, target)

    def create_copy(self, session: Session, target: TableClause, query: ClauseElement) -> None:
        self.dialect.create_copy(session, target, query)
        self.dialect.make_private(session, target)

    def index_key(self, session: Session, target: TableClause, shape: Shape) -> None:
        name = self.prefix + digest(target.name, 6)
        self.dialect.index_for_joins(session, name, target, shape.key_columns)


def gaps_key(shape: Shape) -> list[str]:
    """What the gaps table calls the key's columns."""
    return [f"k{place}" for place in range(len(shape.key_columns))]


def companion(dialect: Dialect, output: TableClause, part: str) -> TableClause:
    """`<output>_<part>`, with a hash in place of whatever the database would cut off."""
    name, room = output.name, dialect.longest_name - len(part) - 1
    if len(name.encode()) > room:
        name = f"{name.encode()[: room - 7].decode(errors='ignore')}_{digest(name, 6)}"
    return table(f"{name}_{part}", schema=output.schema)


def is_timv_output(session: Session, output: TableClause) -> bool:
    runs = companion(session.dialect, output, "runs")
    if session.dataset.only_reads:  # MySQL denies even a question about a table without a grant
        exists = runs.name in session.reflect("get_table_names", runs.schema)
    else:
        exists = session.exists(runs)
    return exists and any(c.name == SIGNATURE for c in session.describe(runs))
