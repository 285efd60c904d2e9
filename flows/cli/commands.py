"""The commands. Each imports what it needs, so that `--help` is quick."""

import atexit
import gc
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from timv import flows
from timv.flows.cli.drafting import init
from timv.flows.cli.erasing import forget, remove
from timv.flows.cli.loading import load, prefect
from timv.flows.cli.models import models
from timv.flows.cli.terminal import accept_option, config_option, default_path, printable, say
from timv.schemas.errors import ProjectFailed, TimvError
from timv.tasks.runtime.scrubbing import plain_errors

if TYPE_CHECKING:
    from timv.schemas.config import Config
    from timv.schemas.run import Decision, TableRun

_ROWS_SHOWN = 30

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show what would change, and publish nothing."
)
full_option = click.option(
    "--full", is_flag=True, help="Rebuild every row, even with source.updated_at."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="timv-flows")
def timv() -> None:
    """Turn a SQL table with gaps into a cleaned table, with a record of every fill."""
    notices = logging.getLogger("timv")
    notices.handlers, notices.propagate = [logging.StreamHandler()], False
    notices.setLevel(logging.INFO)


for _command in (init, models, forget, remove):
    timv.add_command(_command)


@timv.command()
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="timv-demo",
    show_default=True,
)
def demo(folder: Path) -> None:
    """Clean a real table of 4,454 loan applications, in a SQLite file."""
    from timv.flows.cli.demo import before_and_after, set_up

    path = set_up(folder)
    _score("run", path)
    say([], before_and_after(path))
    say(["", f"Next: timv explain 30 --config {path}", f"      timv report --config {path}"])


@timv.command()
@config_option
@accept_option
def train(path: Path, accept_change: bool) -> None:
    """Train a model, and promote it unless it is worse."""
    config = load(path)
    with prefect():
        decision = flows.train(str(config.path), accept_change)
    assert decision  # only a retrain for drift may be skipped
    _say_training(config, decision, with_quality=True)


@timv.command()
@config_option
@dry_run_option
@accept_option
@full_option
def score(path: Path, **options: bool) -> None:
    """Fill and score with the current model, and publish."""
    _score("score", path, **options)


@timv.command()
@click.argument("project", required=False, type=click.Path(path_type=Path))
@config_option
@dry_run_option
@accept_option
@full_option
def run(project: Path | None, path: Path, **options: bool) -> None:
    """Train if there is no model yet, and then score: one table, or all in a PROJECT folder."""
    path = project or path
    if path.is_dir():
        _run_project(path, **options)
    else:
        _score("run", path, **options)


@timv.command()
@click.argument("projects", nargs=-1)
@click.option(
    "--config",
    "paths",
    multiple=True,
    metavar="PATH",
    help="A configuration, or a folder of them; may be repeated.  [default: timv.toml]",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=4200,
    show_default=True,
    help="For the server that timv starts if you have set none.",
)
def serve(projects: tuple[str, ...], paths: tuple[str, ...], port: int) -> None:
    """Run the schedules and retrains, and serve the Prefect UI."""
    from timv.flows.cli import runner
    from timv.flows.cli.local_server import connected
    from timv.flows.deployment import deployments

    served = deployments(*(*projects, *paths) or [default_path()])
    with connected(port) as address:
        names = [f"  {deployment.flow_name}/{deployment.name}" for deployment in served]
        say([f"Prefect UI: {address}", "Serving, until Ctrl-C:", *names])
        runner.serve(served)


@timv.command(context_settings={"ignore_unknown_options": True})
@click.argument("key", nargs=-1, required=True)
@config_option
def explain(path: Path, key: tuple[str, ...]) -> None:
    """Show why the row with this KEY got its fills and its score."""
    from timv.tasks.report.explanation import explanation_text
    from timv.tasks.scoring.explain import explain

    say(*explanation_text(explain(load(path), list(key))))


@timv.command()
@config_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="[default: the configuration's name, as .html]",
)
@click.option("--column", help="Whose TMI tree is shown.  [default: the most filled]")
def report(path: Path, out: Path | None, column: str | None) -> None:
    """Write a self-contained HTML report for analysts."""
    from timv.tasks.report.page import render
    from timv.tasks.scoring.report_data import read_report_data

    out = out or path.with_suffix(".html")
    page = render(read_report_data(load(path), column))
    out.touch(0o600)
    out.write_text(page, "utf-8")
    say([f"Wrote {out}. It shows values from the source, so a new one is yours alone to read."])


@timv.command()
@click.argument("project", required=False, type=click.Path(path_type=Path))
@config_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="timv_sources.yml",
    show_default=True,
    metavar="FILE",
)
def dbt(project: Path | None, path: Path, out: Path) -> None:
    """Write a dbt sources file for the published output, or for all of a PROJECT's."""
    from timv.tasks.project.dbt_sources import HEADING, sources_file
    from timv.tasks.project.folder import project_paths

    if out.exists() and not out.read_bytes().startswith(HEADING.encode()):
        raise TimvError(f"{out} exists and timv did not write it: name another file with --out")
    out.write_text(sources_file(list(map(load, project_paths(project or path)))), "utf-8")
    say([f"Wrote {out}. It belongs among your dbt project's models."])


def _score(name: str, path: Path, **options: bool) -> None:
    from timv.tasks.report import summary

    config = load(path)  # a mistake here need not wait for Prefect
    with prefect():
        scored = getattr(flows, name)(str(config.path), **options)
    if scored.training:
        _say_training(config, scored.training, with_quality=False)
    say(summary.scoring_lines(scored), summary.of_scoring(scored))
    for line in summary.question_lines(scored.questions, with_values=True):
        say(["", line])


def _run_project(folder: Path, **options: Any) -> None:
    from timv.tasks.project.folder import project_paths
    from timv.tasks.report.project_summary import project_lines, project_sheet

    def summarise(runs: list[TableRun]) -> None:
        say(project_lines(runs, with_values=True), [project_sheet(runs)])

    project_paths(folder)  # an empty one need not wait for Prefect
    try:
        with prefect():
            summarise(flows.run_project(str(folder.absolute()), **options))
    except ProjectFailed as failure:
        summarise(failure.runs)
        raise


def _say_training(config: Config, decision: Decision, with_quality: bool) -> None:
    from timv.tasks.report import summary
    from timv.tasks.report.rule_sheets import rule_sheet
    from timv.tasks.store.versions import Store

    model = Store(config).manifest(decision.version)
    sheets = [summary.quality(model)] if with_quality else []
    sheets.append(rule_sheet(model.rules))
    say(summary.training_lines(decision, model), sheets, _ROWS_SHOWN)


def main() -> None:
    # Imports make a million objects that all live on. Looking through them takes a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        with plain_errors():
            try:
                timv()
            except OSError as error:
                raise TimvError(str(error)) from None
    except TimvError as error:
        sys.exit(f"error: {printable(str(error))}")
