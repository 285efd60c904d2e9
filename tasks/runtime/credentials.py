"""Database URLs from Prefect blocks."""

from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.exceptions import ObjectNotFound
from pydantic import SecretStr
from sqlalchemy import URL, make_url

from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.tasks.runtime.scrubbing import plain_errors

_BLOCK_TYPES = "sqlalchemy-connector", "secret"
_URL_PARTS = "username", "password", "host", "port", "database"


def with_urls(config: Config) -> Config:
    resolved = {
        side: place.model_copy(update={"url": SecretStr(_url_in(place.block, side))})
        for side, place in (("source", config.source), ("output", config.output))
        if place.block
    }
    return config.model_copy(update=resolved)


def _url_in(block: str, side: str) -> str:
    """The block is read as data, so its own package need not be installed."""
    kind, _, name = block.rpartition("/")
    found: list[dict[str, Any]] = []
    with get_client(sync_client=True) as client:
        for slug in (slug for slug in _BLOCK_TYPES if kind in ("", slug)):
            with suppress(ObjectNotFound):
                found.append(client.read_block_document_by_name(name, slug).data)
    if not found:
        raise TimvError(
            f"{side}.block names {block!r}, and the Prefect server has no SqlAlchemyConnector or"
            " Secret block of that name"
        )
    if len(found) > 1:
        choices = " or ".join(f'"{slug}/{name}"' for slug in _BLOCK_TYPES)
        raise TimvError(f"two blocks are called {name!r}: write {side}.block as {choices}")
    (data,) = found
    if "connection_info" in data:
        with plain_errors():
            return _connector_url(data)
    if not isinstance(data.get("value"), str):
        raise TimvError(f"{side}.block names {block!r}, which must hold a database URL as text")
    return str(data["value"])


def _connector_url(data: dict[str, Any]) -> str:
    given = data["connection_info"]
    if isinstance(given, str):
        url = make_url(given)
    else:
        parts = {part: given.get(part) for part in _URL_PARTS}
        url = URL.create(given["driver"], **parts, query=given.get("query") or {})
    options = {name: str(value) for name, value in (data.get("connect_args") or {}).items()}
    return url.update_query_dict(options).render_as_string(hide_password=False)
