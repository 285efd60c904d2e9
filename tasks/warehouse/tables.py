"""The names of the tables that belong to one output, and proof that timv made them."""

from timv.schemas.config import digest
from timv.schemas.table import HELPER_PREFIX, Column, Shape
from timv.tasks.warehouse.connection import Session, Warehouse

SIGNATURE = "timv_details"  # a column that only timv's runs tables have


class Tables:
    """Each attribute is quoted and qualified, ready for SQL."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse, output = warehouse, warehouse.config.output
        self.namespace = output.namespace
        self.prefix = f"{HELPER_PREFIX}{output.identity}_"
        self.names = {"output": output.table} | {
            part: companion(warehouse, output.table, part) for part in ("fills", "rejects", "runs")
        }
        self.output, self.fills, self.rejects, self.runs = map(self.named, self.names.values())
        self.notes_name = f"{self.prefix}notes"
        self.notes = self.named(self.notes_name)

    def named(self, table: str) -> str:
        return self.warehouse.relation(self.namespace, table)

    def cells_name(self, shape: Shape) -> str:
        """The table under the fills view. A new kind of key gets a new one."""
        return f"{self.prefix}cells_{digest([(c.name, c.declared) for c in shape.key_columns], 6)}"

    def scratch_name(self, run_id: str, part: str) -> str:
        return f"{self.prefix}run_{run_id[:8]}_{part}"

    def scratch(self, run_id: str, part: str) -> str:
        return self.named(self.scratch_name(run_id, part))

    def exists(self, session: Session, table: str) -> bool:
        return bool(session.reflect("has_table", table, self.namespace))

    def create(
        self, session: Session, table: str, types: dict[str, str], scratch: bool = False
    ) -> None:
        """A type that names no constraint admits NULL."""
        columns = [
            f"{session.dialect.quote(name)} {kind}{'' if 'PRIMARY KEY' in kind else ' NULL'}"
            for name, kind in types.items()
        ]
        if not any("PRIMARY KEY" in kind for kind in types.values()):
            columns += session.dialect.hidden_key(session)
        self._create(session, table, f"({', '.join(columns)})", scratch)

    def copy(self, session: Session, table: str, query: str) -> None:
        """A scratch table with the query's rows."""
        key = "".join(f"({column}) " for column in session.dialect.hidden_key(session))
        self._create(session, table, f"{key}AS {query}", scratch=True)

    def _create(self, session: Session, table: str, definition: str, scratch: bool) -> None:
        kind = session.dialect.scratch_table if scratch else "TABLE"
        session.run(f"CREATE {kind} {self.named(table)} {definition}")
        if table.startswith(self.prefix):
            session.dialect.make_private(session, self.named(table))

    def index_for_joins(self, session: Session, table: str, columns: dict[str, Column]) -> None:
        if session.dialect.joins_need_indexes:
            session.run(
                session.dialect.index(
                    f"{self.prefix}{digest(table, 6)}", self.named(table), columns
                )
            )


def companion(warehouse: Warehouse, table: str, part: str) -> str:
    """`<table>_<part>`, with a hash in place of whatever the database would cut off."""
    room = warehouse.dialect.longest_name - len(part) - 1
    if len(table.encode()) > room:
        table = f"{table.encode()[: room - 7].decode(errors='ignore')}_{digest(table, 6)}"
    return f"{table}_{part}"


def is_timv_output(session: Session, namespace: str | None, table: str) -> bool:
    runs = companion(session.warehouse, table, "runs")
    if not session.reflect("has_table", runs, namespace):
        return False
    return any(
        column.name == SIGNATURE for column in session.dialect.describe(session, namespace, runs)
    )
