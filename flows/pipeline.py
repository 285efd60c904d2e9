"""The flows: train, score, run, which trains first if it has to, and forget."""

from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from prefect import get_run_logger
from pydantic.json_schema import SkipJsonSchema

from timv import tasks
from timv.flows.supervision import timv_flow
from timv.schemas.config import Config
from timv.schemas.errors import Busy, SnapshotLost
from timv.schemas.model import Trigger
from timv.schemas.record import digest
from timv.schemas.run import Decision, Scored
from timv.tasks.checks.drift import is_cooling_down
from timv.tasks.erasure.forgetting import delete_working_file, erase_all_but
from timv.tasks.report.summary import question_lines, scoring_lines, training_lines
from timv.tasks.runtime.locking import sole_trainer
from timv.tasks.runtime.step import warn
from timv.tasks.store import history
from timv.tasks.store.trial import trial_store
from timv.tasks.store.versions import Store

Given = str | Path | SkipJsonSchema[Config]  # the UI offers only the path

_RESTARTS = 2  # of a run whose lock or copy of the source was lost


@timv_flow("train")
def train(
    config: Given = "timv.toml", accept_change: bool = False, trigger: Trigger = "manual"
) -> Decision | None:
    """Train a model, store it, and promote it unless it is worse than the current one."""
    settings = tasks.read_config(config)
    with ExitStack() as held:
        try:
            wait = 0 if trigger == "drift" else settings.execution.wait_seconds
            held.enter_context(sole_trainer(settings, wait))
        except Busy:
            if trigger != "drift":
                raise
            get_run_logger().info("Skipped: a model is being trained already.")
            return None
        if trigger == "drift" and _drift_was_answered(settings):
            get_run_logger().info(
                "Skipped: drift has had its retrain, and the cooldown is not over."
            )
            return None
        return _train(settings, accept_change, trigger)


@timv_flow("score")
def score(
    config: Given = "timv.toml",
    dry_run: bool = False,
    accept_change: bool = False,
    full: bool = False,
) -> Scored:
    """Fill and score the source with the current model, and publish the result."""
    return _score(tasks.read_config(config), None, dry_run, accept_change, full)


@timv_flow("run")
def run(
    config: Given = "timv.toml",
    dry_run: bool = False,
    accept_change: bool = False,
    full: bool = False,
) -> Scored:
    """Train if there is no model for today's configuration, and then score."""
    settings, decision = tasks.read_config(config), None
    if _needs_training(settings):
        if dry_run:
            return _dry_run_with_a_new_model(settings, accept_change)
        with sole_trainer(settings, settings.execution.wait_seconds):
            if _needs_training(settings):  # another run may have trained while this one waited
                decision = _train(settings, accept_change, "manual")
    scored = _score(settings, None, dry_run, accept_change, full)
    return scored.model_copy(update={"training": decision})


@timv_flow("forget")
def forget(config: Given = "timv.toml", accept_change: bool = False) -> Scored:
    """Make the model and the output again from today's source, and delete all earlier models.

    It takes no key, as that would reach the Prefect server.
    """
    settings = tasks.read_config(config)
    with sole_trainer(settings, settings.execution.wait_seconds):
        decision = _train(settings, accept_change, "manual")
        with tasks.exclusive(settings):
            delete_working_file(settings)
    # A lock keeps the deleted file open, so it is taken anew.
    with sole_trainer(settings, settings.execution.wait_seconds):
        if (store := Store(settings)).state().current != decision.version:
            history.promote(store, decision.version)  # no other model will be left
        scored = _score(settings, decision.version, False, accept_change, full=True)
        with tasks.exclusive(settings):
            erase_all_but(settings, decision.version)
    return scored.model_copy(update={"training": decision})


def _dry_run_with_a_new_model(config: Config, accept_change: bool) -> Scored:
    sample = tasks.validate_sample(tasks.extract_sample(config), accept_change, dry_run=True)
    with trial_store(config) as trial:
        version = tasks.save_model(trial, tasks.train_model(sample)).version
        scored = _score(trial, version, True, accept_change, full=True)
    warning = f"model {version} was trained for this dry run, and was not kept"
    return scored.model_copy(update={"warnings": [*scored.warnings, warning]})


def _needs_training(config: Config) -> bool:
    store = Store(config)
    state = store.state()
    if not state.current:
        return True
    edits = store.manifest(state.current).edits(config)
    return bool(edits) and state.tried != digest(config.training_settings())


def _drift_was_answered(config: Config) -> bool:
    return is_cooling_down(
        Store(config).state().drift_trained_at, config.drift.cooldown_hours, datetime.now(UTC)
    )


def _train(config: Config, accept_change: bool, trigger: Trigger) -> Decision:
    sample = tasks.validate_sample(tasks.extract_sample(config), accept_change)
    candidate = tasks.train_model(sample, trigger)
    model = tasks.save_model(config, candidate)
    decision = tasks.promote(sample, candidate)
    tasks.report_training(config, decision, model)
    get_run_logger().info(" ".join(training_lines(decision, model)))
    return decision


def _score(
    config: Config,
    version: str | None,
    dry_run: bool,
    accept_change: bool,
    full: bool,
    restarts: int = _RESTARTS,
) -> Scored:
    try:
        with tasks.workers(config) as client, tasks.exclusive(config):
            model = tasks.load_model(config, version)
            stage = tasks.extract(config, model, dry_run, full)
            if not accept_change:
                tasks.check_outage(stage)
            tasks.validate(stage, client, accept_change)
            tally = tasks.fill(stage, client)
            if config.knn.enabled:
                tasks.knn_score(stage, client)
            tasks.check_drift(stage, tally)
            if dry_run:  # otherwise `publish` audits, inside its transaction
                tasks.audit(stage, tally)
            scored = tasks.publish(stage, tally, accept_change)
    except SnapshotLost as error:
        if not restarts:
            raise
        warn(f"{error}: starting again from the read")
        return _score(config, version, dry_run, accept_change, full, restarts - 1)
    if scored.asks_for_retrain:
        scored = tasks.request_retrain(config, scored)
    tasks.report_scoring(config, scored, model)
    get_run_logger().info(" ".join(scoring_lines(scored)))
    for line in question_lines(scored.questions):
        get_run_logger().warning(line)
    return scored
