"""The deployments of a configuration: scheduled scoring, and retraining by schedule or event."""

import re
from pathlib import Path
from typing import Any

from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from timv.flows.pipeline import run, train
from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.tasks.reporting import DRIFT_EVENT, UPSTREAM_EVENT, resource
from timv.tasks.work.configuration import read_config


def deployments(*paths: str | Path) -> list[RunnerDeployment]:
    """`timv-run/<output>` and `timv-train/<output>` for each file. Only its path is sent."""
    found: dict[str, list[Any]] = {}
    for config in map(read_config, paths):
        name = re.sub(r"[/%&><]", "-", config.output.label)
        if name in found:
            raise TimvError(
                f"two configurations have the output {name!r}, and deployments are named after it"
            )
        given = {"config": str(config.path)}
        shared: dict[str, Any] = {
            "parameters": given,
            "tags": ["timv"],
            "paused": False,  # `timv serve` pauses them when it stops
            "entrypoint_type": EntrypointType.MODULE_PATH,
        }
        triggers: list[Any] = [
            DeploymentEventTrigger(
                name=f"retrain {name} on {event}",
                expect={event},
                match=resource(config),
                parameters=given | {"trigger": trigger},
            )
            for event, trigger in ((DRIFT_EVENT, "drift"), (UPSTREAM_EVENT, "upstream"))
        ]
        found[name] = [
            run.to_deployment(name, schedules=_schedules(config, "score", {}), **shared),
            train.to_deployment(
                name,
                schedules=_schedules(config, "train", {"trigger": "schedule"}),
                triggers=triggers,
                **shared,
            ),
        ]
    return [deployment for pair in found.values() for deployment in pair]


def _schedules(config: Config, key: str, parameters: dict[str, str]) -> list[Schedule]:
    if not (cron := getattr(config.schedule, key)):
        return []
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise TimvError(
            f"{config.path.name}: schedule.{key} is not a cron line such as '0 6 * * *'"
        ) from None
    return [Cron(cron, timezone=config.schedule.timezone, parameters=parameters, slug=key)]
