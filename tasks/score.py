"""The steps of a scoring run, in order. Those from `extract` to `publish` need `exclusive`."""

from typing import Any

from timv.schemas.config import Config
from timv.schemas.model import Manifest
from timv.schemas.run import Finding, Scored, Tally
from timv.schemas.stage import Stage
from timv.tasks.checks.drift import find_drift
from timv.tasks.checks.outage import check_stage
from timv.tasks.checks.rejects import check_rejects
from timv.tasks.runtime.artifacts import create_scoring_artifacts
from timv.tasks.runtime.cluster import each_batch
from timv.tasks.runtime.events import DRIFT_EVENT, resource, send_event
from timv.tasks.runtime.locking import require_exclusive
from timv.tasks.runtime.prefect_server import best_effort
from timv.tasks.runtime.step import step
from timv.tasks.scoring.extraction import stage_source
from timv.tasks.scoring.fill_batch import fill_batch
from timv.tasks.scoring.knn_batch import score_batch
from timv.tasks.scoring.publication import publish_stage
from timv.tasks.scoring.validation_batch import can_reject, validate_batch
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.output.audit import audit_run
from timv.tasks.warehouse.output.runs import record_retrain_request
from timv.tasks.warehouse.staging.scratch import Scratch


@step("load the model")
def load_model(config: Config, version: str | None = None) -> Manifest:
    """Pin a version, by default the current one, and check its files."""
    store = Store(config)
    version = version or store.require_current()
    store.contents(version)
    return store.manifest(version)


@step("extract the source")
def extract(config: Config, model: Manifest, dry_run: bool = False, full: bool = False) -> Stage:
    """Copy one moment of the source, or of what changed in it, to a scratch table."""
    require_exclusive(config)
    return stage_source(config, model, dry_run, full)


@step("check for an outage")
def check_outage(stage: Stage) -> None:
    """Stop if the table, one of its segments or its newest rows look broken."""
    check_stage(stage)


@step("validate the rows")
def validate(stage: Stage, client: Any = None, accept_change: bool = False) -> None:
    """Set aside the rows that break the contract, and stop if there are too many."""
    if not accept_change and not stage.passed_outage_check:
        check_stage(stage)
    _validate(stage, client)


@step("fill")
def fill(stage: Stage, client: Any = None) -> Tally:
    validation = stage.validation or _validate(stage, client)
    Scratch(stage.snapshot).create_gaps_table()
    return sum(each_batch("Filling", fill_batch, stage, client), validation)


@step("score with KNN")
def knn_score(stage: Stage, client: Any = None) -> None:
    if stage.config.knn.enabled:
        list(each_batch("Scoring", score_batch, stage, client))


@step("check for drift")
def check_drift(stage: Stage, tally: Tally) -> list[Finding]:
    """How the rows differ from those that the model was trained on."""
    stage.findings = list(find_drift(stage, tally))
    return stage.findings


@step("audit")
def audit(stage: Stage, tally: Tally) -> None:
    """For a dry run, the part of the audit that needs no published rows."""
    audit_run(Scratch(stage.snapshot), tally, stage.suspended)


@step("publish")
def publish(stage: Stage, tally: Tally, accept_change: bool = False) -> Scored:
    """All of the run's tables change together, after an audit. A dry run changes none."""
    require_exclusive(stage.config)
    if not accept_change and not stage.passed_outage_check:
        check_stage(stage)
    findings = list(find_drift(stage, tally)) if stage.findings is None else stage.findings
    return publish_stage(stage, tally, findings, accept_change)


@step("request a retrain")
def request_retrain(config: Config, scored: Scored) -> Scored:
    """Send the drift event. The cooldown starts only once the server has it."""
    with best_effort("the drift event, so the next run sends it again"):
        send_event(DRIFT_EVENT, resource(config), {"version": scored.version})
        record_retrain_request(config.dataset)
    return scored.model_copy(update={"retrain_was_requested": True})


@step("report")
def report_scoring(config: Config, scored: Scored, model: Manifest) -> None:
    if scored.asks_for_retrain and not scored.retrain_was_requested:
        request_retrain(config, scored)
    create_scoring_artifacts(config, scored, model)


def _validate(stage: Stage, client: Any) -> Tally:
    tally = Tally()
    if can_reject(stage):
        tally = sum(each_batch("Validating", validate_batch, stage, client), tally)
    rejected = tally.rejected + Scratch(stage.snapshot).kept_rejects()
    check_rejects(stage.config, stage.census.rows, rejected, tally.breaches)
    stage.validation = tally
    return tally
