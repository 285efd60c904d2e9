"""Drafting a project: a configuration for each of a schema's tables that has gaps."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.tasks.profiling.draft import SCHEDULE, STORE, draft, place_lines
from timv.tasks.project.settings import DEFAULTS
from timv.tasks.warehouse.source.survey import has_gaps, users_tables


class Drafted(NamedTuple):
    files: dict[str, str]  # by name
    left_out: dict[str, str]  # by table, why


def draft_project(config_for: Callable[[str], Config]) -> Drafted:
    """`config_for` gives a table's bare configuration."""
    shared = config_for("table")
    files, left_out = {DEFAULTS: "\n".join(_defaults(shared)) + "\n"}, {}
    for name in users_tables(shared.dataset):
        try:
            if has_gaps((config := config_for(name)).dataset):
                files[_file_name(name, files)] = draft(config, with_places=False)
            else:
                left_out[name] = "it has no gaps"
        except TimvError as error:
            left_out[name] = str(error)
    return Drafted(files, left_out)


def _defaults(config: Config) -> Iterator[str]:
    yield "# Every configuration in this folder starts from these settings."
    yield from ("\n[source]", *place_lines(config.source))
    yield from ("\n[output]", *place_lines(config.output))
    yield from ("\n[model]", STORE, SCHEDULE)
    yield '\n[notify]\n# blocks = ["slack-webhook/alerts"]   # told of failures and refused models'


def _file_name(table: str, taken: dict[str, str]) -> str:
    """Some file systems ignore case."""
    stem = re.sub(r"\W+", "_", table.lower()).strip("_")[:100] or "table"
    while f"{stem}.toml" in taken:
        stem += "_2"
    return f"{stem}.toml"
