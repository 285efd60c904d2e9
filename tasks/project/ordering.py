"""The order in which a project's tables run."""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from timv.schemas.config import Config
from timv.schemas.errors import TimvError, listed
from timv.tasks.project.folder import project_paths, upstream_of


class Planned(NamedTuple):
    path: Path
    config: Config | None
    upstream: list[Path]
    fault: str | None  # why it cannot run


def plan(folder: Path, read: Callable[[Path], Config]) -> Iterator[Planned]:
    """Each table after those that it reads. A fault in one leaves the others' places alone."""
    paths = project_paths(folder)
    configs: dict[Path, Config] = {}
    faults: dict[Path, str] = {}
    upstream: dict[Path, list[Path]] = {path: [] for path in paths}
    for path in paths:
        try:
            configs[path] = read(path)
        except TimvError as error:
            faults[path] = str(error)
    writers: dict[tuple[str | None, str], Path] = {}
    for path, config in configs.items():
        first = writers.setdefault((config.dataset.database_url, config.output.label), path)
        try:
            upstream[path] = upstream_of(config, list(configs.values()))
        except TimvError as error:
            faults[path] = str(error)
        if first != path:
            faults[path] = faults[first] = f"{first.name} and {path.name} have the same output"
    while cycle := _cycle(upstream):
        names = listed([path.stem for path in cycle[1:]])
        for path in cycle:
            upstream[path], faults[path] = [], f"{names} read each other's outputs in a circle"
    for path in TopologicalSorter(upstream).static_order():
        yield Planned(path, configs.get(path), upstream[path], faults.get(path))


def _cycle(upstream: dict[Path, list[Path]]) -> list[Path]:
    try:
        TopologicalSorter(upstream).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []
