"""An output's deployments on the Prefect server, if one is set or being served."""

from contextlib import suppress

from prefect import get_client
from prefect.exceptions import ObjectNotFound

from timv.flows.cli.local_server import connected, known_api
from timv.flows.deployment import deployment_name
from timv.schemas.config import Config


def deployments_of(config: Config) -> list[str]:
    """Another database's output may have the same name, so the file must be the same too."""
    found = []
    if known_api():
        with connected(), get_client(sync_client=True) as client:
            for flow in ("timv-run", "timv-train"):
                name = f"{flow}/{deployment_name(config.output.label)}"
                with suppress(ObjectNotFound):
                    if client.read_deployment_by_name(name).parameters.get("config") == str(
                        config.path
                    ):
                        found.append(name)
    return found


def delete_deployments(names: list[str]) -> None:
    if names:
        with connected(), get_client(sync_client=True) as client:
            for name in names:
                client.delete_deployment(client.read_deployment_by_name(name).id)
