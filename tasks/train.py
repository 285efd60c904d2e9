"""The steps of a training run, in order."""

from functools import partial

from timv.schemas.config import Config
from timv.schemas.model import Manifest, Trigger
from timv.schemas.run import Decision
from timv.tasks.checks.outage import accepted_baseline, check_source
from timv.tasks.report.summary import training_lines
from timv.tasks.runtime.artifacts import create_training_artifacts
from timv.tasks.runtime.locking import sole_trainer
from timv.tasks.runtime.notifications import notify
from timv.tasks.runtime.step import progress, step
from timv.tasks.store import history
from timv.tasks.store.versions import Store
from timv.tasks.training.fit import Candidate, fit_candidate
from timv.tasks.training.promotion import decide
from timv.tasks.training.sample import Sample


@step("sample the source")
def extract_sample(config: Config) -> Sample:
    return Sample(config, is_retried=True)


@step("validate the sample")
def validate_sample(sample: Sample, accept_change: bool = False, dry_run: bool = False) -> Sample:
    """Stop at an outage or at too many bad rows, and otherwise drop the bad rows."""
    store = Store(sample.config)
    if not accept_change:
        current = store.intact_manifest(store.state().current)
        check_source(
            sample.config,
            sample.source,
            sample.census,
            current,
            sample.last_run,
            lambda: sample.rows,
        )
    sample = sample.validated()
    if accept_change and not dry_run:
        history.accept(
            store, accepted_baseline(sample.source, sample.census, sample.roles, sample.rows)
        )
    return sample


@step("train")
def train_model(sample: Sample, trigger: Trigger = "manual") -> Candidate:
    if not sample.is_validated:
        validate_sample.fn(sample)
    with progress("Training") as advance:
        return fit_candidate(sample, trigger, advance)


@step("save the model")
def save_model(config: Config, candidate: Candidate) -> Manifest:
    Store(config).save(candidate.manifest, candidate.trained.packed())
    return candidate.manifest


@step("compare and promote")
def promote(sample: Sample, candidate: Candidate) -> Decision:
    """Make the saved model the current one, unless it is worse."""
    store = Store(sample.config)
    with sole_trainer(sample.config, sample.config.execution.wait_seconds):
        store.contents(candidate.manifest.version)  # it must be saved, and not pruned since
        decide_for = partial(decide, sample, candidate)
        return history.record_training(store, candidate.manifest, decide_for)


@step("report the model")
def report_training(config: Config, decision: Decision, model: Manifest) -> None:
    create_training_artifacts(config, decision, model)
    if not decision.promoted:
        subject = f"a new model for {config.output.label} was refused"
        notify(config.notify.blocks, subject, " ".join(training_lines(decision, model)))
