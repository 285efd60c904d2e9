"""The deployments of a configuration: scheduled scoring, and retraining by schedule or event."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from timv.flows.pipeline import run, train
from timv.flows.project_flow import run_project
from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.schemas.record import digest
from timv.tasks.project.folder import project_paths
from timv.tasks.project.settings import parse_file
from timv.tasks.runtime.events import DRIFT_EVENT, UPSTREAM_EVENT, resource

_OWN_SLUG = r"(score|train)(-[0-9a-f]{8})?"
_SHARED: dict[str, Any] = {
    "tags": ["timv"],
    "paused": False,  # `timv serve` pauses them when it stops
    "entrypoint_type": EntrypointType.MODULE_PATH,
}


class _Deployment(RunnerDeployment):
    """Left to itself, Prefect keeps a schedule that the configuration no longer has."""

    def apply(self, *arguments: Any, **options: Any) -> Any:
        self._delete_old_schedule()
        return super().apply(*arguments, **options)

    async def aapply(self, *arguments: Any, **options: Any) -> Any:
        self._delete_old_schedule()
        return await super().aapply(*arguments, **options)

    def _delete_old_schedule(self) -> None:
        kept = {schedule.slug for schedule in self.schedules or ()}
        with get_client(sync_client=True) as client, suppress(ObjectNotFound):
            existing = client.read_deployment_by_name(self.full_name)
            for schedule in existing.schedules:
                if schedule.slug not in kept and re.fullmatch(_OWN_SLUG, schedule.slug or ""):
                    client.delete_deployment_schedule(existing.id, schedule.id)


def deployments(*paths: str | Path) -> list[RunnerDeployment]:
    """`timv-run/<output>` and `timv-train/<output>` for each file, and `timv-project/<folder>`
    for each folder. Only paths are sent."""
    found: list[RunnerDeployment] = []
    for path in paths:
        if isinstance(path, Config):
            raise TimvError("a deployment reads its configuration afresh, so it needs a file")
        configs = list(map(parse_file, project_paths(path)))
        is_project = Path(path).expanduser().is_dir()
        found += [_of_project(configs)] if is_project else []
        found += [own for config in configs for own in _of_table(config, is_project)]
    names = Counter(deployment.full_name for deployment in found)
    if repeated := next((own.name for own in found if names[own.full_name] > 1), None):
        raise TimvError(
            f"two configurations have the output or folder {repeated!r}, and deployments are named"
            " after it"
        )
    return found


def deployment_name(label: str) -> str:
    return re.sub(r"[/%&><]", "-", label)


def _of_project(configs: list[Config]) -> RunnerDeployment:
    """The tables that share a schedule run together, so that they keep their order."""
    folder = configs[0].path.parent.resolve()
    groups = {own.schedule.scoring: own for own in configs if own.schedule.score}
    schedules = [
        schedule
        for when, config in groups.items()
        for schedule in _schedules(config, "score", {"schedule": when}, f"-{digest(when, 8)}")
    ]
    given = {"folder": str(folder)}
    return _Deployment.from_flow(
        run_project, deployment_name(folder.name), schedules=schedules, parameters=given, **_SHARED
    )


def _of_table(config: Config, is_in_a_project: bool) -> list[RunnerDeployment]:
    name, given = deployment_name(config.output.label), {"config": str(config.path)}
    triggers: list[Any] = [
        DeploymentEventTrigger(
            name=f"retrain {name} on {event}",
            expect={event},
            match=resource(config),
            parameters=given | {"trigger": trigger},
        )
        for event, trigger in ((DRIFT_EVENT, "drift"), (UPSTREAM_EVENT, "upstream"))
    ]
    scoring = [] if is_in_a_project else _schedules(config, "score", {})
    training = _schedules(config, "train", {"trigger": "schedule"})
    return [
        _Deployment.from_flow(run, name, schedules=scoring, parameters=given, **_SHARED),
        _Deployment.from_flow(
            train, name, schedules=training, triggers=triggers, parameters=given, **_SHARED
        ),
    ]


def _schedules(
    config: Config, key: str, parameters: dict[str, Any], suffix: str = ""
) -> list[Schedule]:
    if not (cron := getattr(config.schedule, key)):
        return []
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise TimvError(
            f"{config.path.name}: schedule.{key} is not a cron line such as '0 6 * * *'"
        ) from None
    return [Cron(cron, timezone=config.schedule.timezone, parameters=parameters, slug=key + suffix)]
