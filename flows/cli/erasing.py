"""`timv forget` and `timv remove`. Each says what it will delete, and asks first."""

from pathlib import Path

import click

from timv.flows.cli.loading import load, prefect
from timv.flows.cli.terminal import accept_option, config_option, say

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.command()
@click.argument("key", nargs=-1, required=True)
@config_option
@accept_option
@yes_option
def forget(path: Path, key: tuple[str, ...], accept_change: bool, yes: bool) -> None:
    """Take a row that the source no longer has out of the output and of every model."""
    from timv.tasks.erasure.forgetting import cost_of_forgetting
    from timv.tasks.report.summary import scoring_lines

    config = load(path)
    rows, versions, targets = cost_of_forgetting(config, list(key))
    say([
        f"The source has no row with that key, and {config.dataset.destination} has {rows:,}.",
        *["Neither has it, so check its spelling: a mistyped key forgets nobody."] * (not rows),
        "Any model may hold its values. So timv trains a new one, promotes it whatever its"
        " figures, rebuilds the output, and deletes every other version.",
        f"Versions to delete: {', '.join(versions) or 'none'}.",
        f"Rollback targets: {targets} now, and 0 afterwards.",
    ])  # fmt: skip
    _ask(yes)
    with prefect():
        from timv.flows import pipeline

        scored = pipeline.forget(str(config.path), accept_change)
    say([
        *scoring_lines(scored),
        f"Forgotten. The store holds only model {scored.version}.",
        "timv cannot reach backups, a database's logs and free space, reports or other outputs.",
    ])  # fmt: skip


@click.command()
@config_option
@yes_option
def remove(path: Path, yes: bool) -> None:
    """Drop an output, with its tables or files, its models and its deployments."""
    from timv.flows.cli.served import delete_deployments, deployments_of
    from timv.tasks.erasure.removing import belongings, remove_output
    from timv.tasks.report.sheet import Sheet

    config = load(path)
    served = deployments_of(config)
    if not (found := [*belongings(config), *(("deployment", name) for name in served)]):
        say([f"There is nothing of {config.output.label} to remove."])
        return
    say([], [Sheet("This deletes, for good", ("what", "name"), list(found))])
    _ask(yes)
    remove_output(config)
    delete_deployments(served)
    say([f"Removed. The source and {path} are untouched: `timv run` would publish it again."])


def _ask(yes: bool) -> None:
    if not yes:
        click.confirm("Go on?", abort=True)
