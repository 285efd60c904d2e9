"""The end of a scoring run: publishing its rows, together with what it counted and found."""

from datetime import UTC, datetime

from timv.schemas.config import Config
from timv.schemas.run import Finding, PublishedRun, Scored, Tally
from timv.schemas.stage import Stage
from timv.tasks.checks.drift import is_cooling_down
from timv.tasks.checks.outage import accepted_baseline, tolerated_as_empty
from timv.tasks.profiling.questions import open_questions
from timv.tasks.scoring.policy import every_note
from timv.tasks.store import history
from timv.tasks.store.trained import Trained
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.output.definitions import output_types
from timv.tasks.warehouse.output.publishing import publish_run
from timv.tasks.warehouse.source.sampling import sample_modelled
from timv.tasks.warehouse.staging.scratch import Scratch


def publish_stage(
    stage: Stage, tally: Tally, findings: list[Finding], accept_change: bool
) -> Scored:
    config, snapshot, model = stage.config, stage.snapshot, stage.manifest
    scratch, previous, warnings = Scratch(snapshot), snapshot.previous, stage.warnings
    run = PublishedRun(
        number=previous.number + 1 if previous else 1,
        run_id=snapshot.run_id,
        at=datetime.now(UTC),
        version=model.version,
        incremental=snapshot.incremental,
        source=stage.source,
        settings=stage.settings,
        generation=snapshot.generation,
        gaps_table=scratch.tables.gaps(stage.shape).name,
        column_types=output_types(snapshot),
        census=stage.census,
        tally=tally,
        findings=findings,
        retrain_asked_at=previous.retrain_asked_at if previous else None,
        accepted_as_empty=tolerated_as_empty(stage, accept_change),
        rules=stage.rule_counts,
    )
    if not snapshot.dry_run:
        notes = every_note(stage, Trained.load(config, model.version))
        warnings = warnings + publish_run(scratch, run, notes)
        if accept_change:
            rows = sample_modelled(snapshot, model.roles)
            baseline = accepted_baseline(stage.source, stage.census, model.roles, rows)
            history.accept(Store(config), baseline.model_copy(update={"at": run.at}))
    return Scored(
        output=snapshot.dataset.destination,
        version=run.version,
        published=not snapshot.dry_run,
        incremental=snapshot.incremental,
        source_rows=stage.census.rows,
        replaced_rows=snapshot.replaced_rows,
        refilled_rows=snapshot.refilled_rows,
        series=model.series.key if model.series else None,
        tally=tally,
        findings=findings,
        asks_for_retrain=not snapshot.dry_run and _calls_for_retrain(config, run),
        warnings=warnings,
        questions=open_questions(model.roles, config, model.smooth_columns),
        rules=stage.rule_counts,
    )


def _calls_for_retrain(config: Config, run: PublishedRun) -> bool:
    has_drifted = any(finding.is_drift for finding in run.findings)
    must_wait = is_cooling_down(run.retrain_asked_at, config.drift.cooldown_hours, run.at)
    return config.drift.retrain and has_drifted and not must_wait
