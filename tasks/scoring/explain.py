"""Why one published row has the fills and the score that it has."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from timv.schemas.config import Config
from timv.schemas.errors import TimvError, listed
from timv.schemas.model import Manifest
from timv.schemas.outcomes import REASONS, Outcome
from timv.schemas.rule_records import RuleNote
from timv.schemas.run import PublishedRun
from timv.tasks.checks.rejects import validate_rows
from timv.tasks.rules.rule_cells import add_rule_columns
from timv.tasks.rules.run_rules import model_rules, read_tables
from timv.tasks.scoring.guesses import Guesses, as_texts, decoded
from timv.tasks.scoring.series_rows import series_selection
from timv.tasks.store.trained import Trained, model_frame, without_barred
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.output.fills_view import fills_key
from timv.tasks.warehouse.output.lookup import (
    PublishedGap,
    has_key,
    look_up,
    published_cells,
    rows_that_observe,
)
from timv.tasks.warehouse.output.published_series import PublishedSeries, read_series_around
from timv.tasks.warehouse.output.runs import require_latest_run
from timv.tasks.warehouse.reading import Rows, Selection
from timv.tasks.warehouse.sql import Sql
from timv_core.rules.rule_set import RuleSet
from timv_core.rules.ruling import Basis

_DRIVERS_SHOWN = 3


@dataclass(frozen=True)
class SourceRow:
    """Another row of a series that drove a fill."""

    relation: str
    key: str
    value: object


@dataclass(frozen=True)
class ExplainedGap:
    published: PublishedGap
    reproduced: str | None = None
    drivers: dict[str, object] = field(default_factory=dict)  # the main ones, with their values
    rows: list[SourceRow] = field(default_factory=list)


@dataclass(frozen=True)
class Neighbour:
    key: str
    distance: float
    label: str | None


@dataclass(frozen=True)
class Explanation:
    version: str
    gaps: list[ExplainedGap]
    scores: dict[str, object]  # the published knn_ columns
    neighbours: list[Neighbour]
    rules: list[RuleNote]  # that read a gap of the row


def explain(config: Config, key: list[str]) -> Explanation:
    """Fill the row again as it was published, whatever has happened to the source since."""
    with Warehouse(config.dataset).session() as session:
        run = require_latest_run(session)
        manifest = Store(config).manifest(run.version)
        if len(key) != len(names := fills_key(manifest.shape)):
            raise TimvError(f"give one value for each key column: {listed(names)}")
        trained = Trained.load(config, run.version)
        rules = model_rules(trained, config).only(lambda rule: rule.name not in run.suspended)
        cells = published_cells(session, manifest.shape, run)
        row, gaps, scores = look_up(session, _selection(cells, manifest, rules), run, key)
        # A series' other rows inform the fill, and may have gaps in any column.
        gappy = manifest.roles if manifest.series else [gap.column_name for gap in gaps]
        observing = partial(rows_that_observe, cells)
        rules = read_tables(session, cells, manifest, rules, gappy, observing)[0]
        own, neighbours = row, []
        if found := series_around(session, run, manifest, config, key):
            is_own = np.arange(len(found.rows)) == found.own
            is_sound = validate_rows(manifest.contract, found.rows).accepted
            own, neighbours = found.rows.take(is_own), [found.rows.take(is_sound & ~is_own)]
    filled = {gap.column_name for gap in gaps if gap.fill is not None}
    stated = REASONS[Outcome.STATED_NOT_APPLICABLE]
    idle = {gap.column_name: np.ones(1, bool) for gap in gaps if gap.reason == stated}
    guesses = Guesses(own, neighbours, filled, trained, rules, idle, manifest, config)
    named = {rule.name for rule in rules.rules if {*rule.columns} & {g.column_name for g in gaps}}
    return Explanation(
        run.version,
        [
            _explained(gap, own, guesses, rules, manifest)
            if gap.fill is not None
            else ExplainedGap(gap)
            for gap in gaps
        ],
        scores,
        _neighbours(row, trained, manifest, config),
        [note for note in manifest.rules if note.name in named],
    )


def _selection(cells: Cells, manifest: Manifest, rules: RuleSet) -> Selection:
    selection = Selection(cells)
    for column in manifest.shape.columns:
        if manifest.roles[column.name].use != "passed":
            selection.add_values(column, manifest.roles[column.name])
    add_rule_columns(selection, rules.by_name, manifest.roles)
    return selection


def series_around(
    session: Session, run: PublishedRun, manifest: Manifest, config: Config, key: list[str]
) -> PublishedSeries | None:
    if not (series := manifest.series):
        return None
    cells = published_cells(session, manifest.shape, run)

    def selecting(own: Cells, place: dict[str, Sql]) -> Selection:
        selection = series_selection(own, place, manifest.roles, config, series.constants)
        add_rule_columns(
            selection, Trained.load(config, run.version).fill.rules.by_name, manifest.roles
        )
        return selection

    return read_series_around(session, cells, has_key(cells, key), series, selecting)


def _explained(
    gap: PublishedGap, row: Rows, guesses: Guesses, rules: RuleSet, manifest: Manifest
) -> ExplainedGap:
    name, model, series = gap.column_name, guesses.trained.fill, guesses.trained.series
    if (lookups := guesses.lookups.get(name)) and len(lookups.rows):
        key, value = guesses.with_neighbours.key_texts[lookups.sources[0]], lookups.texts[0].as_py()
        return ExplainedGap(gap, value, rows=[SourceRow("the same entity", key, value)])
    if name not in guesses.fills:  # the row that it was looked up in has gone
        return ExplainedGap(gap)
    value = as_texts(guesses.decoded(name, manifest), manifest.shape.by_name[name])[0].as_py()
    ruling = guesses.rulings.get(name)
    rows: list[SourceRow] = []
    if ruling and ruling.bases[0] != Basis.MODEL:
        if ruling.bases[0] == Basis.DEDUCED:
            read = rules.applied[ruling.rules[0]].columns
        else:
            pairs = rules.distances.pairs if rules.distances else []
            read = [other for pair in pairs if name in pair for other in pair]
        drivers = [other for other in read if not row.gaps(other)[0]]
    elif name not in model.by_name:
        drivers = []
    elif series and name in guesses.support and guesses.support[name].from_series[0]:
        every = guesses.with_neighbours
        sources = series.sources(model, guesses.frame, every.identities, 0, name)
        rows = [
            SourceRow(how, every.key_texts[at], every.values[name][at])
            for how, at in sources.items()
        ]
        drivers = [
            other for other in manifest.evaluations[name].predictors if not row.gaps(other)[0]
        ]
    else:
        drivers = list(model.drivers(guesses.inputs, name))
    return ExplainedGap(
        gap, value, {d: row.values[d].item() for d in drivers[:_DRIVERS_SHOWN]}, rows
    )


def _neighbours(row: Rows, trained: Trained, manifest: Manifest, config: Config) -> list[Neighbour]:
    if not (knn := trained.knn):
        return []
    frame = without_barred(
        model_frame(row, manifest.roles, knn.encoding.names), manifest.roles, config
    )
    distances, places = (
        part[0] for part in knn.neighbours(frame, knn.count, trained.own_rows(row))
    )
    places, labels = places[np.isfinite(distances)], [None] * len(places)
    if knn.target:
        column = manifest.shape.by_name[knn.target.name]
        labels = as_texts(
            decoded(knn.labels[places], knn.target, column, manifest.roles[column.name]), column
        ).to_pylist()
    return [
        Neighbour(trained.reference_keys[p], float(d), label)
        for p, d, label in zip(places, distances, labels, strict=False)
    ]
