"""A run's working tables, which its batches read and write."""

from collections.abc import Iterable
from enum import IntEnum
from functools import partial
from typing import Any

import pandas as pd
from sqlalchemy import FromClause, TableClause, column, func, or_, select, tuple_

from timv.schemas.errors import SnapshotLost
from timv.schemas.rule_records import RuleTest
from timv.schemas.snapshot import Snapshot
from timv.schemas.table import FLAGS, ROW_NUMBER, Check, Column
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.output.tables import Tables, gaps_key
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.rule_sql import RuleSql
from timv.tasks.warehouse.sql import Query, Sql, cell, flag, insert_row, rows_of, same, verbatim

LOST = "the database lost this run's copy of the source"


class Change(IntEnum):
    """Why an incremental run has a row."""

    NEW = 0  # it is not published as it is
    STALE = 1  # it is published, and has changed or gone
    REFILLED = 2  # it is published, and a change to other rows may affect its fills


CHANGE = "timv_change"
IS_STALE = column(CHANGE) != int(Change.NEW)  # it is taken out of the output


class Scratch:
    """The tables are joined by each row's number in the copy."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.warehouse = snapshot, Warehouse(snapshot.dataset)
        self.dialect = self.warehouse.dialect
        self.tables = Tables(self.dialect)
        named = partial(self.tables.scratch, snapshot.run_id)
        self.copy = named("stage")  # the source's rows, numbered
        self.changes = named("changes")  # of an incremental run
        self.context = named("context")  # of a series: other rows that inform those of the copy
        self.patch = named("patch")  # a row for each row that gets a fill
        self.rejected = named("rejected")  # a row for each row that breaks the contract
        self.scores = named("scores")
        self.notes = named("notes")
        self.batches = named("batches")  # those that have been uploaded
        # A full rebuild writes its gaps straight to their table, where they show once published.
        is_staged = snapshot.incremental or snapshot.dry_run
        self.gaps = named("gaps") if is_staged else self.tables.gaps(snapshot.shape)
        self.cells = Cells(self.dialect, snapshot.shape, self.copy, snapshot.irregular)
        # All of the source's rows, which a full run has in its copy
        self.whole = self.cells
        if snapshot.incremental:
            rows = named("whole") if snapshot.has_whole_copy else self.dialect.source()
            self.whole = Cells(self.dialect, snapshot.shape, rows)
        # The patch's name for each column that has gaps and may be filled.
        self.patched = {
            name: f"c{place}"
            for place, name in enumerate(snapshot.shape.by_name)
            if snapshot.staged.gaps[name] and name in snapshot.limits
        }
        self.has_flags = snapshot.dataset.output.flags
        self._patch, self._scores = self.patch.alias("p"), self.scores.alias("k")
        self._rejected = self.rejected.alias("r")
        self.reason = cell(self._rejected, "reason")

    @property
    def gaps_types(self) -> dict[str, str]:
        shape = self.snapshot.shape
        return {
            **{n: c.plain for n, c in zip(gaps_key(shape), shape.key_columns, strict=True)},
            **dict.fromkeys(("generation", "note"), "INTEGER"),
            **dict.fromkeys(("confidence", "low", "high"), self.dialect.double_type),
            **dict.fromkeys(("fill", "original"), self.dialect.text_type),
        }

    def create(self, session: Session) -> None:
        columns = self.snapshot.shape.by_name
        patch = {stored: columns[name].plain for name, stored in self.patched.items()}
        numbered = {
            self.patch: patch | ({FLAGS: self.dialect.text_type} if self.has_flags else {}),
            self.rejected: {"reason": self.dialect.text_type},
            self.scores: {score.name: score.plain for score in self.snapshot.score_columns},
        }
        for target, types in numbered.items():
            self.tables.create(session, target, {ROW_NUMBER: self.dialect.row_number_type} | types)
        self.tables.create(session, self.batches, {"batch": "VARCHAR(40)"}, key="batch")

    def create_gaps_table(self) -> None:
        with self.warehouse.session(writes=True) as session:
            if not session.exists(self.gaps):
                self.tables.create(session, self.gaps, self.gaps_types)
            if not self.snapshot.dry_run:
                self.dialect.make_private(session, self.tables.gaps(self.snapshot.shape))
                self.dialect.allow_deletes(session, self.tables.gaps(self.snapshot.shape))

    def stage_notes(self, session: Session, notes: pd.DataFrame) -> None:
        self.dialect.drop_table(session, self.notes)  # of an earlier try
        self.tables.create(session, self.notes, self.tables.notes_types)
        session.write(self.notes, notes)

    # Expressions over the copy, joined to the tables that the batches wrote

    def accepted_rows(self, has_rejects: bool) -> Query:
        rows = rows_of(self.cells.rows)
        if self.patched or self.has_flags:
            rows = rows.outerjoin(self._patch, self._is_same_row(self._patch))
        if self.snapshot.score_columns:
            rows = rows.outerjoin(self._scores, self._is_same_row(self._scores))
        if has_rejects:
            rows = rows.outerjoin(self._rejected, self._is_same_row(self._rejected))
            rows = rows.where(cell(self._rejected, ROW_NUMBER).is_(None))
        return rows

    def rejected_rows(self) -> Query:
        return rows_of(self.cells.rows).join(self._rejected, self._is_same_row(self._rejected))

    def fill_of(self, column: Column) -> Sql | None:
        stored = self.patched.get(column.name)
        return cell(self._patch, stored) if stored else None

    @property
    def added(self) -> dict[str, Sql]:
        """The values of `Snapshot.added_columns`."""
        tables = {column.name: self._scores for column in self.snapshot.score_columns}
        tables[FLAGS] = self._patch
        names = (column.name for column in self.snapshot.added_columns)
        return {name: cell(tables.get(name, self.cells.rows), name) for name in names}

    def completed(self, column: Column) -> Sql:
        """The cell as it is published."""
        clean, fill = self.cells.clean(column), self.fill_of(column)
        return clean if fill is None else func.coalesce(clean, fill)

    def filled_rows(self, names: Iterable[str], *conditions: Sql) -> tuple[Cells, dict[str, Sql]]:
        """The staged rows as they are published, and whether each column has one."""
        shape, rows = self.snapshot.shape, self.cells.rows
        columns = [shape.by_name[name] for name in dict.fromkeys(names)]
        fills = {c.name: fill for c in columns if (fill := self.fill_of(c)) is not None}
        marks = [
            flag(fill.is_not(None)).label(f"timv_{self.patched[n]}") for n, fill in fills.items()
        ]
        filled = (
            select(
                cell(rows, ROW_NUMBER), *(self.completed(c).label(c.name) for c in columns), *marks
            )
            .select_from(rows.outerjoin(self._patch, self._is_same_row(self._patch)))
            .where(*conditions)
        )
        cells = Cells(self.dialect, shape, filled.subquery(), self.snapshot.irregular)
        return cells, {n: cell(cells.rows, m.name) == 1 for n, m in zip(fills, marks, strict=True)}

    def is_stale(self, key: list[str]) -> Sql:
        """Whether this run replaces a published row, whose key's columns have those names."""
        stale: Query = select(*map(column, self.snapshot.shape.key)).select_from(self.changes)
        return tuple_(*map(column, key)).in_(stale.where(IS_STALE))

    def _is_same_row(self, other: FromClause) -> Sql:
        return same(other, self.cells.rows, [ROW_NUMBER])

    # What a batch reads and writes

    def read(self, selection: Selection, batch: range) -> Rows:
        chosen = rows_of(selection.cells.rows, _is_in(batch, selection.cells.rows))
        with self.warehouse.session() as session:
            rows = selection.read_numbered(session, chosen)
        if len(rows) != len(batch):
            raise SnapshotLost(LOST)
        return rows

    def rejected_numbers(self, batch: range) -> list[int]:
        query = select(cell(self.rejected, ROW_NUMBER)).where(_is_in(batch, self.rejected))
        with self.warehouse.session() as session:
            return [number for (number,) in session.rows(query)]

    def kept_rejects(self) -> int:
        """How many rows that were rejected before will stay so, since they have not changed."""
        if not self.snapshot.incremental:
            return 0
        rejects, is_stale = self.tables.rejects, self.is_stale(self.snapshot.shape.key)
        with self.warehouse.session() as session:
            return session.count(rejects) - session.count(rejects, is_stale)

    def broken_checks(self, checks: list[Check], batch: range, patch: pd.DataFrame) -> list[Any]:
        """The number of each patched row that would break a check, and a flag for each check.

        Only the database knows what its SQL means, so it is asked, and keeps nothing.
        """
        shape, rows = self.snapshot.shape, self.cells.rows

        def as_in_the_source(column: Column) -> Sql:
            value, collation = self.completed(column), shape.constraints.collations.get(column.name)
            return (value.collate(collation) if collation else value).label(column.name)

        filled = (
            select(cell(rows, ROW_NUMBER), *map(as_in_the_source, shape.columns))
            .select_from(rows.join(self._patch, self._is_same_row(self._patch)))
            .where(_is_in(batch, rows))
            .subquery(self.snapshot.dataset.source.table or "source")  # a check may name its table
        )
        return self._tried(filled, [~verbatim(check.sql) for check in checks], batch, patch)

    def broken_rules(self, rules: list[RuleTest], batch: range, patch: pd.DataFrame) -> list[Any]:
        """The same for rules."""
        names = (name for rule in rules for name in rule.columns)
        is_patched = cell(self._patch, ROW_NUMBER).is_not(None)
        cells, _ = self.filled_rows(names, _is_in(batch, self.cells.rows), is_patched)
        sql = RuleSql(cells, self.snapshot.rule_columns)
        return self._tried(cells.rows, list(map(sql.is_broken, rules)), batch, patch)

    def _tried(
        self, filled: FromClause, breaks: list[Sql], batch: range, patch: pd.DataFrame
    ) -> list[Any]:
        with self.warehouse.session(writes=True, trial=True) as session:
            if self._is_uploaded(session, "fill", batch):  # by an earlier try
                session.run(self.patch.delete().where(_is_in(batch, self.patch)))
            session.write(self.patch, patch)
            broken = select(cell(filled, ROW_NUMBER), *map(flag, breaks)).where(or_(*breaks))
            return session.rows(broken)

    def upload(self, step: str, batch: range, frames: dict[TableClause, pd.DataFrame]) -> None:
        """All of a batch or none of it, and only once, however often the batch is retried."""
        with self.warehouse.session(writes=True) as session:
            if not self._is_uploaded(session, step, batch):
                session.run(insert_row(self.batches, {"batch": f"{step} {batch.start}"}))
                for target, frame in frames.items():
                    if target is self.gaps:  # it comes last: fills are in local time, keys in UTC
                        self.dialect.use_utc(session)
                    session.write(target, frame)

    def _is_uploaded(self, session: Session, step: str, batch: range) -> bool:
        return bool(session.count(self.batches, column("batch") == f"{step} {batch.start}"))


def _is_in(batch: range, rows: FromClause) -> Sql:
    return cell(rows, ROW_NUMBER).between(batch[0], batch[-1])
