"""The configurations in a folder, and which of them read others' outputs."""

from contextlib import suppress
from fnmatch import fnmatch
from os.path import normpath
from pathlib import Path

from timv.schemas.config import Config
from timv.schemas.errors import TimvError, did_you_mean
from timv.tasks.project.settings import parse_file, read_settings
from timv.tasks.warehouse.source.lineage import Reads, is_written_where_read, what_is_read


def config_paths(folder: Path) -> list[Path]:
    """Another program's TOML file has neither a source nor an output."""

    def is_ours(path: Path) -> bool:
        try:
            return bool(read_settings(path).keys() & {"source", "output", "columns"})
        except TimvError:
            return True  # its run names the fault

    files = (path for path in sorted(folder.glob("*.toml")) if not path.name.startswith(("_", ".")))
    return list(filter(is_ours, files))


def project_paths(given: str | Path) -> list[Path]:
    """A folder's configurations, or the one that is given."""
    path = Path(given).expanduser().absolute()
    if not (paths := config_paths(path) if path.is_dir() else [path]):
        raise TimvError(f"there is no configuration in {path}: `timv init --schema` drafts some")
    return paths


def upstream_of(config: Config, others: list[Config]) -> list[Path]:
    """The configurations that must run first."""
    names = [path.stem for path in config_paths(config.path.parent)]
    stated = [name.removesuffix(".toml") for name in config.source.after]
    if unknown := next((name for name in stated if name not in names), None):
        raise TimvError(
            f"source.after names {unknown!r}, which is no configuration in its folder"
            + did_you_mean(unknown, names)
        )
    reads = what_is_read(config.dataset)
    found = [
        other.path
        for other in others
        if other.path != config.path and _feeds(other, reads)
        # A raw table may have the name of an output in another database.
        if other.output.path or is_written_where_read(other.dataset, config.dataset)
    ]
    return [*found, *(config.path.with_name(f"{name}.toml") for name in stated)]


def follows_another(config: Config) -> bool:
    """Whether the source is meant to be an output: that of another file in its folder."""
    reads = what_is_read(config.dataset)
    for path in config_paths(config.path.parent):
        with suppress(TimvError):
            if path != config.path and _feeds(parse_file(path), reads):
                return True
    return bool(config.source.after)


def _feeds(config: Config, reads: Reads) -> bool:
    output = config.output
    if output.path:
        path = normpath(config.dataset.locate(output.path))
        return any(path == own or fnmatch(path, own) for own in map(normpath, reads.paths))
    return any(
        name.lower() == output.table.lower()
        and (not schema or not output.namespace or schema.lower() == output.namespace.lower())
        for schema, name in reads.tables
    )
