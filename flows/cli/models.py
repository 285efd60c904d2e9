"""`timv models`: the stored versions and their history."""

from collections.abc import Callable
from datetime import UTC, datetime, time
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click

from timv.flows.cli.loading import load
from timv.flows.cli.terminal import config_option, say
from timv.schemas.errors import TimvError, listed

if TYPE_CHECKING:
    from timv.schemas.config import Config
    from timv.tasks.store.versions import Store

_NEXT_RUN = "The output changes at the next scoring run."


class _TakingAFolder(click.Group):
    """`timv models FOLDER` stands for `timv models --config FOLDER`."""

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        is_a_path = words and words[0] not in self.commands and Path(words[0]).exists()
        return super().parse_args(context, ["--config", *words] if is_a_path else words)


def _for_each_table(command: Callable[..., None]) -> Callable[..., None]:
    """Given a project, go through its tables. A fault in one does not hide the rest."""

    @wraps(command)
    def for_each(path: Path, **options: object) -> None:
        if not path.is_dir():
            return command(path, **options)
        from timv.tasks.project.folder import project_paths

        failed = []
        for own in project_paths(path):
            say([f"== {own.stem}"])
            try:
                command(own, **options)
            except TimvError as error:
                say([f"error: {error}"])
                failed.append(own.stem)
            say([""])
        if failed:
            raise TimvError(f"it failed for {listed(failed)}")
        return None

    return for_each


@click.group(cls=_TakingAFolder, invoke_without_command=True)
@config_option
@click.pass_context
def models(context: click.Context, path: Path) -> None:
    """List, show, compare, promote, roll back and prune model versions.

    list, show, history and prune also take a project's folder: timv models FOLDER prune.
    """
    # --config may stand before the subcommand or after it.
    context.default_map = {name: {"path": path} for name in models.commands}
    if not context.invoked_subcommand:
        context.invoke(list_versions, path=path)


def _open(path: Path) -> tuple[Config, Store]:
    from timv.tasks.store.versions import Store

    config = load(path)
    return config, Store(config)


@models.command("list")
@config_option
@_for_each_table
def list_versions(path: Path) -> None:
    """List the stored versions, oldest first. This is the default."""
    from timv.tasks.report.model_listing import listing

    sheet = listing(_open(path)[1])
    say([] if sheet.rows else ["There is no model yet: run `timv train`."], [sheet])


@models.command()
@click.argument("version", required=False)
@config_option
@_for_each_table
def show(path: Path, version: str | None) -> None:
    """Show a version's quality and why it was or was not promoted."""
    from timv.tasks.report.model_listing import details

    store = _open(path)[1]
    say(*details(store, version or store.require_current()))


@models.command()
@click.argument("version")
@click.argument("other", required=False)
@config_option
def compare(path: Path, version: str, other: str | None) -> None:
    """Try VERSION and OTHER (or the current one) on rows that neither trained on."""
    from timv.tasks.report.model_listing import side_by_side
    from timv.tasks.report.summary import comparison_lines
    from timv.tasks.training.promotion import compare_versions

    config, store = _open(path)
    other = other or store.require_current()
    sheet = side_by_side(store.manifest(version), store.manifest(other))
    lines = comparison_lines(*compare_versions(config, version, other), f"model {other}")
    say(
        (
            [f"Model {version}:", *lines]
            if lines
            else ["They cannot both be tried on today's source."]
        ),
        [sheet],
    )


@models.command()
@click.argument("version")
@config_option
def promote(path: Path, version: str) -> None:
    """Make VERSION the current one, whatever its figures."""
    from timv.tasks.store import history

    history.promote(_open(path)[1], version)
    say([f"Model {version} is now current. {_NEXT_RUN}"])


@models.command()
@click.argument("version", required=False)
@config_option
def rollback(path: Path, version: str | None) -> None:
    """Go back to the previous live version, or to VERSION, and hold it."""
    from timv.tasks.store import history

    current = history.roll_back(_open(path)[1], version).state.current
    say([f"Rolled back to model {current}. {_NEXT_RUN}", "It holds until `timv models release`."])


@models.command()
@config_option
def release(path: Path) -> None:
    """Lift a rollback's hold, so that new versions can be promoted again."""
    from timv.tasks.store import history

    history.release(_open(path)[1])
    say(["Released. The next model that is no worse will be promoted."])


@models.command()
@click.option(
    "--keep",
    type=click.IntRange(0),
    default=5,
    show_default=True,
    help="How many of the newest to keep.",
)
@config_option
@_for_each_table
def prune(path: Path, keep: int) -> None:
    """Delete old versions, but never the current one or one behind published fills."""
    from timv.tasks.store import history
    from timv.tasks.warehouse.connection import Warehouse
    from timv.tasks.warehouse.lake.catching_up import catch_up
    from timv.tasks.warehouse.lock import SCORING, TRAINING, locked
    from timv.tasks.warehouse.output.runs import latest_run

    config, store = _open(path)
    warehouse, wait = Warehouse(config.dataset), config.execution.wait_seconds
    # A run that is under way may be about to promote or publish any version.
    with locked(warehouse, TRAINING, wait), locked(warehouse, SCORING, wait):
        catch_up(warehouse)
        with warehouse.session() as session:
            run = latest_run(session)
        pruned = history.prune(store, keep, {run.version} if run else set())
    say([f"Pruned {', '.join(pruned)}." if pruned else "There is nothing to prune."])


@models.command()
@click.option(
    "--at",
    "moment",
    metavar="DATE",
    help=(
        "Say which model was live then: 2027-01-31 (its end), or 2027-01-31T09:00. UTC unless a"
        " zone is given."
    ),
)
@config_option
@_for_each_table
def history(path: Path, moment: str | None) -> None:
    """List every promotion, rollback and pruning."""
    from timv.tasks.report.model_listing import history_sheet
    from timv.tasks.store import history

    store = _open(path)[1]
    if moment is None:
        say([], [history_sheet(store)])
        return
    try:
        when = datetime.fromisoformat(moment)
    except ValueError:
        raise TimvError("--at takes a date such as 2027-01-31, or 2027-01-31T09:00") from None
    when = when if ":" in moment else datetime.combine(when, time.max)
    when = when.replace(tzinfo=when.tzinfo or UTC)
    live = history.live_at(store, when)
    say([f"{f'Model {live}' if live else 'No model'} was live at {when:%Y-%m-%d %H:%M:%S %Z}."])
