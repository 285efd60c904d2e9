"""The start of a scoring run: whether it can be incremental, and copying the rows that it needs."""

from dataclasses import replace
from uuid import uuid4

from timv.schemas.census import without_database
from timv.schemas.config import Config
from timv.schemas.dataset import Dataset
from timv.schemas.errors import Transient
from timv.schemas.model import Manifest
from timv.schemas.record import digest
from timv.schemas.run import TABLES_FORMAT
from timv.schemas.snapshot import Snapshot
from timv.schemas.stage import Stage
from timv.schemas.table import FLAGS, KNN_COLUMNS, Column, Shape
from timv.tasks.checks.preflight import preflight
from timv.tasks.rules.rule_tests import as_test, rule_columns
from timv.tasks.rules.run_rules import count_rules, model_rules
from timv.tasks.scoring.conditions import conditions
from timv.tasks.store.trained import Trained
from timv.tasks.warehouse.cells import Cells
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.staging.copying import copy_source, is_intact
from timv.tasks.warehouse.staging.scratch import Scratch
from timv.tasks.warehouse.transfer.mirroring import for_scoring

_BATCH_CELLS = 1_000_000  # a few dozen megabytes
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS = 2000, 100_000  # each batch costs a few round trips


def stage_source(config: Config, manifest: Manifest, dry_run: bool, full: bool) -> Stage:
    run_id = uuid4().hex
    dataset = for_scoring(replace(config.dataset, saves_memory=True), run_id)
    stage = _staged(config, dataset, run_id, manifest, dry_run, full)
    previous = stage.snapshot.previous
    if stage.snapshot.incremental and previous and stage.suspended != previous.suspended:
        return _staged(config, dataset, uuid4().hex, manifest, dry_run, full=True)
    return stage


def _staged(
    config: Config, dataset: Dataset, run_id: str, manifest: Manifest, dry_run: bool, full: bool
) -> Stage:
    rules = model_rules(Trained.load(config, manifest.version), config)
    tests = [as_test(rule, rules.by_name) for rule in rules.rules]
    columns = rule_columns(rules, manifest.roles)
    with Warehouse(dataset).session(writes=True) as session:
        dialect = session.dialect
        source = dialect.source()
        shape, previous, warnings = preflight(session, config, manifest)
        settings = _settings_digest(config, dialect.source_name, shape)
        incremental = bool(
            config.source.updated_at
            and not full
            and previous
            and (previous.version, previous.settings) == (manifest.version, settings)
            and is_intact(session, previous)
        )
        copied = copy_source(
            session,
            run_id,
            Cells(dialect, shape, source),
            conditions=conditions(config, shape),
            series=manifest.series,
            rules=tests,
            rule_columns=columns,
            batch_rows=config.execution.batch_rows or _batch_rows(shape),
            published_rows=previous.census.rows if previous else 0,
            incremental=incremental,
        )
        if dialect.source().name != source.name:  # it holds each file's size and time
            raise Transient("the source's files changed while they were being read")
        constants = manifest.series.constants if manifest.series else []
        fillable = {n: config.rules(n) for n in (*manifest.evaluations, *constants, *columns)}
        scores, text = _score_columns(config, shape, dialect.double_type), dialect.text_type
        flags = (
            [Column(name=FLAGS, declared=text, plain=text, kind="text")]
            if config.output.flags
            else []
        )
        snapshot = Snapshot(
            dataset=dataset,
            run_id=run_id,
            shape=shape,
            previous=previous,
            incremental=incremental,
            dry_run=dry_run,
            limits={name: (own.min, own.max) for name, own in fillable.items()},
            score_columns=scores,
            added_columns=[*scores, *flags, *shape.stand_in_key],
            rules=tests,
            rule_columns=columns,
            **copied._asdict(),
        )
        Scratch(snapshot).create(session)
    counts = count_rules(snapshot, manifest, rules)
    return Stage(config, manifest, snapshot, dialect.source_name, settings, warnings, *counts)


def _batch_rows(shape: Shape) -> int:
    return max(min(_BATCH_CELLS // len(shape.columns), _MOST_BATCH_ROWS), _FEWEST_BATCH_ROWS)


def _settings_digest(config: Config, source: str, shape: Shape) -> str:
    """Of all that decides the output, other than the rows and the model."""
    settings = [
        TABLES_FORMAT,
        config.training_settings(),
        config.source.csv.model_dump(),
        {name: rules.model_dump(exclude_defaults=True) for name, rules in config.columns.items()},
        config.model.model_dump(include={"draws", "min_confidence", "fill_blocks", "find_rules"}),
        config.source.updated_at,
        config.output.flags,
    ]
    return digest([without_database(source), settings, shape.model_dump()])


def _score_columns(config: Config, shape: Shape, double: str) -> list[Column]:
    if not config.knn.enabled:
        return []
    prediction, confidence, distance = (
        Column(name=name, declared=double, plain=double, kind="float") for name in KNN_COLUMNS
    )
    if not config.model.target:
        return [distance]
    target = shape.by_name[config.model.target]
    return [target.model_copy(update={"name": prediction.name}), confidence, distance]
