"""The steps of a scoring run. Those from `extract` to `publish` belong inside `exclusive`."""

from typing import Any

from timv.schemas.config import Config
from timv.schemas.job import Stage
from timv.schemas.manifest import Manifest
from timv.schemas.records import Scored, Tally
from timv.tasks.checks.outage import check_stage
from timv.tasks.cluster import each_batch
from timv.tasks.locking import require_exclusive
from timv.tasks.step import step
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.audit import audit_run
from timv.tasks.warehouse.scratch import Scratch
from timv.tasks.warehouse.staging import stage_source
from timv.tasks.work.concluding import conclude
from timv.tasks.work.filling import fill_batch
from timv.tasks.work.scoring import score_batch
from timv.tasks.work.validation import check_rejects

_validated: set[str] = set()  # runs whose outage check `publish` need not repeat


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
def validate(stage: Stage) -> None:
    """Check the table, its segments and its newest rows. `fill` checks each row's contract."""
    check_stage(stage)
    _validated.add(stage.run_id)


@step("validate and fill")
def fill(stage: Stage, client: Any = None) -> Tally:
    scratch = Scratch(stage)
    with scratch.warehouse.session(writes=True) as session:
        scratch.create_gaps_table(session)
    tally = sum(each_batch("Filling", fill_batch, stage, client), Tally())
    check_rejects(
        stage.config, stage.census.rows, tally.rejected + scratch.kept_rejects(), tally.breaches
    )
    return tally


@step("score with KNN")
def knn_score(stage: Stage, client: Any = None) -> None:
    if stage.config.knn.enabled:
        list(each_batch("Scoring", score_batch, stage, client))


@step("audit")
def audit(stage: Stage, tally: Tally) -> None:
    audit_run(Scratch(stage), tally)


@step("publish")
def publish(stage: Stage, tally: Tally, accept_change: bool = False) -> Scored:
    """All of the run's tables change together, after an audit. A dry run changes none."""
    require_exclusive(stage.config)
    if not accept_change and stage.run_id not in _validated:
        check_stage(stage)
    return conclude(stage, tally, accept_change)
