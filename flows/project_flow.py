"""The flow that runs a folder of configurations."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from prefect import get_run_logger

from timv import tasks
from timv.flows.pipeline import run
from timv.flows.supervision import notify_of_failure, timv_flow
from timv.schemas.errors import ProjectFailed, TimvError, listed
from timv.schemas.run import Scored, TableRun
from timv.tasks.project.ordering import Planned, plan
from timv.tasks.report.project_summary import project_lines
from timv.tasks.runtime.artifacts import create_project_artifact
from timv.tasks.runtime.scrubbing import plain_errors


@timv_flow("project")
def run_project(
    folder: str | Path = ".",
    dry_run: bool = False,
    accept_change: bool = False,
    full: bool = False,
    schedule: str | None = None,
) -> list[TableRun]:
    """Run each table after those that it reads, or only the tables that have this `schedule`."""
    folder = Path(folder).expanduser().resolve()
    start = partial(run, dry_run=dry_run, accept_change=accept_change, full=full)
    runs: dict[Path, TableRun] = {}
    for table in plan(folder, tasks.read_config):
        if not (schedule and table.config and table.config.schedule.scoring != schedule):
            runs[table.path] = _run_table(table, runs, start)
    results = list(runs.values())
    create_project_artifact(folder.name, results)
    get_run_logger().info(" ".join(project_lines(results)))
    if failed := [own.name for own in results if not own.scored]:
        failure = ProjectFailed(
            f"{len(failed)} of {len(results)} tables failed or were skipped: {listed(failed)}"
        )
        failure.runs = results
        raise failure
    return results


def _run_table(
    table: Planned, earlier: dict[Path, TableRun], start: Callable[[str], Scored]
) -> TableRun:
    name, before = table.path.stem, [earlier[path] for path in table.upstream if path in earlier]
    if table.fault:
        notify_of_failure(table.path, TimvError(table.fault))
        return TableRun(name=name, error=table.fault)
    if failed := [own.name for own in before if not own.scored]:
        why = f"skipped, as it follows {listed(failed)}"
        return TableRun(name=name, error=why, was_skipped=True)
    try:
        with plain_errors():
            return TableRun(name=name, scored=start(str(table.path)))
    except TimvError as error:
        return TableRun(
            name=name, error=str(error), with_values=getattr(error, "with_values", None)
        )
