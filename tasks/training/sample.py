"""The rows that a model is trained and tested on."""

from dataclasses import replace
from typing import Self

import numpy as np

from timv.schemas.config import Config
from timv.schemas.contract import Contract
from timv.schemas.errors import TimvError
from timv.schemas.table import Role, number_sentinels
from timv.tasks.checks.preflight import preflight
from timv.tasks.checks.rejects import check_rejects, has_rules, validate_rows
from timv.tasks.profiling.roles import declared_roles, has_classes, is_asked_for, observed_roles
from timv.tasks.profiling.series_key import SeriesSearch, add_candidates
from timv.tasks.rules.rule_cells import columns_with_long_numbers, date_layout
from timv.tasks.rules.rule_learning import RuleLearner, may_have_rules
from timv.tasks.rules.rule_tests import as_test
from timv.tasks.store.trained import model_frame
from timv.tasks.training.series_sample import SeriesSample
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.counting import check_key, check_mirror, take_census
from timv.tasks.warehouse.reading import Rows, Selection, identities
from timv.tasks.warehouse.source.sampling import sample_labelled, sample_rows
from timv.tasks.warehouse.transfer.mirroring import for_sampling
from timv_core.compute.arrays import Flags
from timv_core.data.encoding import Encoding

_HELD_OUT_ONE_IN = 10
_FEWEST_TO_HOLD_OUT = 200  # a smaller table needs all of its rows for training
_LABELLED_MARGIN = 1.15  # for rows that will be held out or rejected
_MOST_WORDED = 100  # columns whose words for NULL are read, for the draft to show


class Sample:
    """A bounded sample, in this process's memory. Prefect passes it on without looking inside."""

    def __init__(self, config: Config, is_retried: bool = False) -> None:
        self.config, self.is_validated = config, False
        self._long: list[str] = []  # the columns whose numbers are also read as text
        given = replace(config.dataset, saves_memory=is_retried)
        with for_sampling(given) as dataset, Warehouse(dataset).session() as session:
            dialect = session.dialect
            self.shape, self.last_run, _ = preflight(session, config)
            self.source, self.contract = dialect.source_name, Contract.of(self.shape, config)
            self.syntax = dialect.syntax
            self.row_hash = None if self.shape.key else dialect.row_hash
            cells = Cells(dialect, self.shape, dialect.source())
            self.census, self._irregular = take_census(session, cells)
            check_mirror(session, self.census)
            check_key(session, cells, self.census)
            self._read(session, cells.keyed())
        if config.model.rules and len(self.rows):
            finder = self.rule_learner(self.rows, self.encoding()).finder
            tests = [as_test(rule, finder.operands) for rule in finder.rules]
            self.contract = Contract.of(self.shape, config, [t for t in tests if not t.is_table])

    def _read(self, session: Session, cells: Cells) -> None:
        """Set `rows`, the roles, any `series`, and `labelled`: the rows that KNN learns from."""
        config, knn = self.config, self.config.knn
        wanted = max(config.model.training_rows, knn.reference_rows if knn.enabled else 0)
        share = wanted * _HELD_OUT_ONE_IN // (_HELD_OUT_ONE_IN - 1) / max(self.census.rows, 1)
        read_as = declared_roles(self.shape, config)
        self.rows = sample_rows(session, self._selection(cells, read_as), share)
        self.roles = observed_roles(read_as, self.shape, self.rows.values, config, self.census.rows)
        # Numbers that prove to be codes are read again as text, and the other way round.
        rereads = {
            name: role
            for name, role in self.roles.items()
            if {role.use, read_as[name].use} == {"number", "category"}
        }
        self._long = columns_with_long_numbers(self.rows, self.shape)
        if rereads or self._long:
            read_as |= rereads
            self.rows = sample_rows(session, self._selection(cells, read_as), share)
        self._note_date_layouts(session)
        search = SeriesSearch(self.rows, share, self.shape, self.roles, config)
        self.series = SeriesSample.read(session, cells, search, self.census.rows)
        self.labelled = self.rows
        if (target := config.model.target) and knn.enabled and share < 1:
            self.labelled = sample_labelled(
                session,
                self._selection(cells, read_as),
                self.shape.by_name[target],
                has_classes(self.rows.values[target], config.rules(target)),
                int(knn.reference_rows * _LABELLED_MARGIN),
            )

    def _note_date_layouts(self, session: Session) -> None:
        """Local times get none: they skip and repeat hours, so no rule may count with them."""
        local = session.dialect.local_times(session, self.shape.columns)
        for name, texts in self.rows.values.items():
            if self.roles[name].use in ("date", "timestamp", "passed") and name not in local:
                layout = date_layout(self.shape.by_name[name], texts, session.dialect.loose_types)
                self.roles[name] = self.roles[name].model_copy(update={"date_layout": layout})

    def validated(self) -> Self:
        """Drop the rows that break the contract."""
        if not len(self.rows):
            raise TimvError(f"the source {self.source} has no rows to learn from")
        accepted, reasons, breaches = validate_rows(self.contract, self.rows)
        check_rejects(self.config, len(self.rows), len(reasons), breaches)
        if self.labelled is self.rows:
            self.rows = self.labelled = self.rows.take(accepted)
        else:
            self.rows = self.rows.take(accepted)
            self.labelled = self.labelled.take(validate_rows(self.contract, self.labelled).accepted)
        if not len(self.rows):
            raise TimvError("every row of the source breaks the contract")
        self.is_validated = True
        return self

    @property
    def sentinels(self) -> dict[str, list[float]]:
        return number_sentinels(self.roles)

    def encoding(self) -> Encoding:
        """Of all the rows, for what needs no model."""
        modelled = [name for name, role in self.roles.items() if role.is_modelled]
        return Encoding.fit(model_frame(self.rows, self.roles, modelled), sentinels=self.sentinels)

    def rule_learner(self, rows: Rows, encoding: Encoding) -> RuleLearner:
        return RuleLearner(rows, self.roles, self.shape, self.config, encoding)

    def is_held_out(self, rows: Rows) -> Flags:
        """By the key's hash, so no version trains on them. Duplicate rows stay together."""
        if len(self.rows) < _FEWEST_TO_HOLD_OUT:
            return np.zeros(len(rows), bool)
        hashes = rows.identities if self.shape.key else identities(rows.extras["split"])
        return hashes % _HELD_OUT_ONE_IN == 0

    def _selection(self, cells: Cells, roles: dict[str, Role]) -> Selection:
        selection = Selection(cells)
        if not self.shape.key:
            selection.add_split()
        worded = [name for name in self.shape.by_name if name in self._irregular.disguised]
        for column in self.shape.columns:
            role, rules = roles[column.name], self.config.rules(column.name)
            is_checked = has_rules(column, self.config, cells.dialect.loose_types)
            if (
                role.use != "passed"
                or is_checked
                or may_have_rules(column, self.shape, self.config)
            ):
                # Long text is free text, and its start is enough to show that.
                is_whole = role.protected or is_asked_for(rules) or rules.allowed
                is_long = column.kind == "text" or (column.kind == "other" and role.use == "passed")
                selection.add_values(column, role, shorten=is_long and not is_whole)
                if role.use != "category" and column.name in self._long:
                    selection.add_long_digits(column)
            elif self.census.gaps[column.name]:
                selection.add_gaps(column)
            if column.name in worded[:_MOST_WORDED] and cells.may_hold_text(column):
                selection.add_originals(column)
            if column.name in self._irregular.stray:
                selection.add_stray(column)
        add_candidates(selection, roles, self.config)
        return selection
