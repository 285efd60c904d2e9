"""A table of entities over time: each gap is carried, or filled from its series or from its row."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Flags, Floats, Hashes, Indices, require, within
from timv_core.compute.threads import in_threads
from timv_core.data.columns import NamedSeries
from timv_core.data.encoding import Encoding
from timv_core.data.evaluation import Evaluation
from timv_core.imputation.fill_model import FillModel, content_seeds
from timv_core.imputation.fills import Fills
from timv_core.imputation.table_fills import TableFills
from timv_core.rules.rule_set import RuleSet
from timv_core.rules.worksheet import RuledRows
from timv_core.series.clock import Clock
from timv_core.series.constants import Carried, alike_in_each_entity, carry, with_carried
from timv_core.series.context import Context
from timv_core.series.excerpt import excerpt, wanted_rows
from timv_core.series.inputs import as_trained, tamed, widened, without_unseen
from timv_core.series.learning import learn_series
from timv_core.series.number_series import MoveRegression, NumberSeries, complete_by_regression
from timv_core.series.panel import Panel, Profile
from timv_core.series.rising import rising_fills
from timv_core.series.series_column import SeriesColumn
from timv_core.series.support import Support
from timv_core.series.timeline import Timeline
from timv_core.series.traits import Survey, Traits


@dataclass(frozen=True)
class SeriesModel:
    """It stands beside a `FillModel` of single rows, and shares its encoding."""

    clock: Clock
    traits: Traits
    profiles: list[Profile]
    first_pass: list[MoveRegression]
    columns: list[SeriesColumn]

    def __post_init__(self) -> None:
        estimators = (column.estimator for column in self.columns)
        parts = [e.regression if isinstance(e, NumberSeries) else e for e in estimators]
        parts += self.first_pass
        used = [np.r_[part.column, part.related] for part in parts]
        require(all(within(columns, len(self.profiles)) for columns in used), "a related column")

    @classmethod
    def fit(cls, survey: Survey, row_model: FillModel, barred: Collection[str] = ()) -> Self:
        """Learn the serial columns that `row_model` fills. `barred` ones inform no other."""
        clock, traits, encoding = survey.clock, survey.traits, row_model.encoding
        if not (wanted := row_model.by_name.keys() & traits.serial):
            return cls(clock, traits, [], [], [])
        if len(survey.line) > (most := wanted_rows(len(encoding.columns))):
            survey = survey.of_rows(excerpt(survey.line, most).rows)
        cells = with_carried(survey.cells, carry(survey.cells, traits.constants, survey.line))
        values = tamed(encoding, without_unseen(encoding, cells))
        return cls(survey.clock, traits, *learn_series(survey, values, row_model, wanted, barred))

    def evaluations(self, row_model: FillModel) -> dict[str, Evaluation]:
        """A constant keeps its row model's, which serves the entities that never show it."""
        names = row_model.encoding.names
        return row_model.evaluations | {names[c.column]: c.evaluation for c in self.columns}

    def fill(
        self,
        row_model: FillModel,
        frame: NamedSeries,
        identities: Hashes | None = None,
        seed: int | None = None,
        ruled: RuledRows | None = None,
    ) -> TableFills:
        """With a `seed`, estimates are drawn. Rows with no `identities` go by what they hold."""
        if identities is None:
            held = [self.clock.times(frame), *row_model.encoding.values(frame)]
            identities = content_seeds(held)
        line = self.clock.timeline(frame, identities)
        ruled = ruled or RuledRows(RuleSet(), {})
        carried = carry(frame, self.traits.constants, line)
        breaking = self._with_carried(ruled, carried).breaking(
            {n: c.rows for n, c in carried.items()}
        )
        carried |= {name: carried[name].only(~flags) for name, flags in breaking.items()}
        cells = with_carried(frame, carried)
        encoding = widened(row_model.encoding, cells)
        if not encoding.columns or not len(line):
            return TableFills(cells, encoding, {}, {}, carried)
        sheet = self._with_carried(ruled, carried).worksheet()
        values, places = sheet.informed(encoding, encoding.values(cells)), line.places
        seeds = None if seed is None else pd.util.hash_array(identities + np.uint64(seed))
        ours = self._from_series(row_model.encoding, line, values, seeds)
        left = {name: np.isnan(values[model.column]) for name, model in row_model.by_name.items()}
        for name, (fills, _) in ours.items():
            left[name][fills.rows] = False
        inputs = as_trained(row_model.encoding, values)
        theirs = _from_rows(row_model, inputs, left, seeds)
        estimated, support = {}, {}
        for name in (name for name in left if name in ours or name in theirs):
            parts = [theirs[name]] if name in theirs else []
            fills = Fills.joined([*parts, ours[name][0]] if name in ours else parts)
            fills = fills.only(np.argsort(fills.rows))
            own, at = values[row_model.by_name[name].column][line.rows], places[fills.rows]
            if name in self.traits.constants:
                fills = alike_in_each_entity(fills, at, line)
            elif name in self.traits.rising:
                fills = rising_fills(fills, at, own, line)
            is_too_far = ours[name][1][at] if name in ours else np.zeros(len(at), bool)
            support[name] = Support.of(line, np.isnan(own), at, ~left[name][fills.rows], is_too_far)
            estimated[name] = fills
        fills_of, rulings = sheet.settled(encoding, inputs, estimated, seeds)
        for name in support.keys() & rulings.keys():
            support[name] = support[name].at(estimated[name].rows, fills_of[name].rows)
        return TableFills(cells, encoding, fills_of, rulings, carried, support)

    def sources(
        self, row_model: FillModel, frame: NamedSeries, identities: Hashes, row: int, name: str
    ) -> dict[str, int]:
        """The known cells of a column that its fill in that row starts from, by relation."""
        line, column = self.clock.timeline(frame, identities), row_model.by_name[name].column
        values = row_model.encoding.columns[column].encode(frame[name])
        panel = Panel(self.clock, line, values[None, line.rows])
        found = panel.nearest_known(0, line.places[row], self.profiles[column].peers)
        return {relation: int(line.rows[place]) for relation, place in found.items()}

    def _with_carried(self, ruled: RuledRows, carried: dict[str, Carried]) -> RuledRows:
        """What was carried is known to the rules. They fill no entity and no time."""
        cells, blocked = with_carried(ruled.cells, carried), dict(ruled.blocked)
        for name in cells.keys() & self.clock.columns:
            blocked[name] = blocked.get(name, False) | cells[name].isna().to_numpy()
        return RuledRows(ruled.rules, cells, blocked)

    def _from_series(
        self, encoding: Encoding, line: Timeline, values: list[Floats], seeds: Hashes | None
    ) -> dict[str, tuple[Fills, Flags]]:
        """Each column's fills, and which places of the timeline are too far from a known value."""
        gaps = {c.column: np.isnan(values[c.column][line.rows]) for c in self.columns}
        if not (wanted := [column for column in self.columns if gaps[column.column].any()]):
            return {}
        require(len(values) == len(self.profiles), "the columns' profiles")
        panel = Panel(self.clock, line, np.array([v[line.rows] for v in tamed(encoding, values)]))
        is_category = encoding.is_category | np.isin(encoding.names, self.clock.columns)
        context = Context(panel, self.profiles, is_category)
        complete_by_regression(context, self.first_pass)

        def fill_column(column: SeriesColumn) -> tuple[str, tuple[Fills, Flags]]:
            luck, rows = None, np.flatnonzero(gaps[column.column])
            if seeds is not None:
                own = pd.util.hash_array(seeds[line.rows] + np.uint64(column.column + 1))
                luck = (own >> np.uint64(11)) / 2.0**53
            fills, is_too_far = column.fill(context, rows, luck), np.zeros(len(line), bool)
            is_too_far[rows] = column.is_too_far(context, rows)
            fills = fills._replace(rows=line.rows[fills.rows])
            return encoding.names[column.column], (fills, is_too_far)

        return dict(in_threads(fill_column, wanted))


def _from_rows(
    row_model: FillModel, values: list[Floats], gaps: dict[str, Flags], seeds: Hashes | None
) -> dict[str, Fills]:
    if not (names := [name for name in gaps if gaps[name].any()]):
        return {}
    rows: Indices = np.flatnonzero(np.any([gaps[name] for name in names], axis=0))
    chosen = None if seeds is None else seeds[rows]
    found = row_model.fill([v[rows] for v in values], names, confidence=True, seeds=chosen)
    found = {name: fills._replace(rows=rows[fills.rows]) for name, fills in found.items()}
    return {name: fills.only(gaps[name][fills.rows]) for name, fills in found.items()}
