"""The commands. Each imports what it needs, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from timv.flows.cli.models import models
from timv.flows.cli.terminal import config_option, printable, say
from timv.schemas.errors import TimvError
from timv.tasks.runtime.scrubbing import plain_errors

if TYPE_CHECKING:
    from timv.schemas.config import Config
    from timv.schemas.run import Decision

_ROWS_SHOWN = 30
_CSV_OPTIONS = ("separator", "decimal", "skip", "encoding")

accept_option = click.option(
    "--accept-change", is_flag=True, help="Accept a sudden drop in rows or rise in NULLs as real."
)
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


timv.add_command(models)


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
@click.option("--path", "file", metavar="FILE", help="The source: CSV or Parquet, or a pattern.")
@click.option("--url", help="The database, as a SQLAlchemy URL such as sqlite:///warehouse.db.")
@click.option("--url-env", metavar="NAME", help="An environment variable that holds the URL.")
@click.option("--table", help="The source: a table or a view.")
@click.option("--query", help="The source, as a SELECT.")
@click.option("--schema", help="The schema of the source and the output.")
@click.option(
    "--key", multiple=True, metavar="COLUMN", help="A key column.  [default: the primary key]"
)
@click.option("--target", metavar="COLUMN", help="The label that KNN predicts.")
@click.option("--output", metavar="TABLE", help="The cleaned table.  [default: TABLE_clean]")
@click.option("--separator", help="What separates a CSV file's cells.")
@click.option("--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark.")
@click.option("--skip", type=click.IntRange(0), help="The lines above a CSV file's header.")
@click.option("--encoding", help="Of a CSV file: utf-8, utf-16 or latin-1.  [default: utf-8]")
@config_option
def init(
    path: Path,
    file: str | None,
    output: str | None,
    target: str | None,
    key: tuple[str, ...],
    **source: Any,
) -> None:
    """Draft a commented configuration from a real table."""
    from timv.tasks.profiling.draft import draft
    from timv.tasks.runtime.config_file import parse_config

    if path.exists():
        raise TimvError(f"{path} exists already: delete it, or name another file with --config")
    has_database = source["url"] or source["url_env"]
    if not file and not (has_database and (source["table"] or (source["query"] and output))):
        raise click.UsageError(
            "give --path; or --url or --url-env, with --table or else --query and --output"
        )
    csv = {name: value for name in _CSV_OPTIONS if (value := source.pop(name)) is not None}
    stem = source["table"]
    if file:
        stem = re.sub(r"\W+", "_", Path(file).name.partition(".")[0]).strip("_") or "files"
        if not Path(file).expanduser().is_absolute() and "://" not in file:
            file = Path(os.path.relpath(file, path.parent)).as_posix()
    settings = {
        "source": source | {"path": file, "csv": csv, "key": list(key) or None},
        "output": {"table": output or f"{stem}_clean", "schema": source["schema"]},
        "model": {"target": target},
    }
    text = draft(parse_config(settings, path.absolute()))
    path.touch(0o600)  # it may hold a password
    path.write_text(text, "utf-8")
    checks = f" Look at its {text.count('CHECK:')} lines marked CHECK." if "CHECK:" in text else ""
    option = "" if path == Path("timv.toml") else f" --config {path}"
    say([f"Wrote {path}, with each column's role.{checks}", f"Next: timv run{option}"])


@timv.command()
@config_option
@accept_option
def train(path: Path, accept_change: bool) -> None:
    """Train a model, and promote it unless it is worse."""
    with _flow("train", path) as (flow, config):
        _say_training(config, flow(str(config.path), accept_change), with_quality=True)


@timv.command()
@config_option
@dry_run_option
@accept_option
@full_option
def score(path: Path, **options: bool) -> None:
    """Fill and score with the current model, and publish."""
    _score("score", path, **options)


@timv.command()
@config_option
@dry_run_option
@accept_option
@full_option
def run(path: Path, **options: bool) -> None:
    """Train if there is no model yet, and then score."""
    _score("run", path, **options)


@timv.command()
@click.option(
    "--config",
    "paths",
    multiple=True,
    default=["timv.toml"],
    show_default=True,
    metavar="FILE",
    help="A configuration; may be repeated.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=4200,
    show_default=True,
    help="For the server that timv starts if you have set none.",
)
def serve(paths: tuple[str, ...], port: int) -> None:
    """Run the schedules and retrains, and serve the Prefect UI."""
    from timv.flows.cli import runner
    from timv.flows.cli.local_server import connected
    from timv.flows.deployment import deployments

    served = deployments(*paths)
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
    from timv.tasks.runtime.config_file import read_config
    from timv.tasks.scoring.explain import explain

    say(*explanation_text(explain(read_config(path), list(key))))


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
    from timv.tasks.runtime.config_file import read_config
    from timv.tasks.scoring.report_data import read_report_data

    out = out or path.with_suffix(".html")
    page = render(read_report_data(read_config(path), column))
    out.touch(0o600)
    out.write_text(page, "utf-8")
    say([f"Wrote {out}. It shows values from the source, so a new one is yours alone to read."])


@contextmanager
def _flow(name: str, path: Path) -> Iterator[tuple[Any, Config]]:
    from timv.tasks.runtime.config_file import read_config

    config = read_config(path)  # a mistake here need not wait for Prefect
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from timv.flows import pipeline
    from timv.flows.cli.local_server import connected

    with connected():
        yield getattr(pipeline, name), config


def _score(name: str, path: Path, **options: bool) -> None:
    from timv.tasks.report import summary

    with _flow(name, path) as (flow, config):
        scored = flow(str(config.path), **options)
    if scored.training:
        _say_training(config, scored.training, with_quality=False)
    say(summary.scoring_lines(scored), summary.of_scoring(scored))
    for line in summary.question_lines(scored.questions, with_values=True):
        say(["", line])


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
