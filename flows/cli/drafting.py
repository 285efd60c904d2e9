"""`timv init`: a configuration for one table, or a project for a schema."""

import os
import re
from pathlib import Path
from typing import Any

import click

from timv.flows.cli.loading import load
from timv.flows.cli.terminal import say
from timv.schemas.errors import TimvError

_CSV_OPTIONS = ("separator", "decimal", "skip", "encoding")
_OUTPUT_OPTIONS = ("url", "url_env", "block", "path", "schema")
_RELATIVE_FILE = re.compile(r"((?:sqlite|duckdb)[^:]*:///)([^/~:].*)")

Settings = dict[str, Any]


@click.command()
@click.option("--path", metavar="FILE", help="The source: CSV, Parquet or Delta, or a pattern.")
@click.option("--url", help="The database, as a SQLAlchemy URL such as sqlite:///warehouse.db.")
@click.option("--url-env", metavar="NAME", help="An environment variable that holds the URL.")
@click.option("--block", metavar="NAME", help="A Prefect block that holds the URL.")
@click.option("--table", help="The source: a table or a view.")
@click.option("--query", help="The source, as a SELECT.")
@click.option("--schema", help="The source's schema. Alone: each of its tables that has gaps.")
@click.option(
    "--key", multiple=True, metavar="COLUMN", help="A key column.  [default: the primary key]"
)
@click.option("--target", metavar="COLUMN", help="The label that KNN predicts.")
@click.option("--output", metavar="TABLE", help="The cleaned table.  [default: TABLE_clean]")
@click.option("--output-url", metavar="URL", help="Its database.  [default: the source's]")
@click.option("--output-url-env", metavar="NAME", help="The same, from a variable.")
@click.option("--output-block", metavar="NAME", help="The same, from a Prefect block.")
@click.option("--output-schema", metavar="SCHEMA", help="[default: beside the source]")
@click.option(
    "--output-path",
    metavar="PATH",
    help="A .parquet file or a Delta table; for a schema, a folder.",
)
@click.option("--separator", help="What separates a CSV file's cells.")
@click.option("--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark.")
@click.option("--skip", type=click.IntRange(0), help="The lines above a CSV file's header.")
@click.option("--encoding", help="Of a CSV file: utf-8, utf-16 or latin-1.  [default: utf-8]")
@click.option(
    "--config",
    "written",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="What to write.  [default: timv.toml, or the folder timv-project]",
)
def init(
    written: Path | None,
    output: str | None,
    target: str | None,
    key: tuple[str, ...],
    **source: Any,
) -> None:
    """Draft a commented configuration from a real table, or a project from a schema."""
    place = {name: source.pop(f"output_{name}") for name in _OUTPUT_OPTIONS}
    if not any(place.values()):
        place["schema"] = source["schema"]
    source["csv"] = {name: own for name in _CSV_OPTIONS if (own := source.pop(name)) is not None}
    has_database = source["url"] or source["url_env"] or source["block"]
    if has_database and source["schema"] and not (source["table"] or source["query"]):
        if output or target or key:
            raise click.UsageError("--output, --target and --key are for one --table")
        _draft_project(written or Path("timv-project"), source, place)
    elif source["path"] or (
        has_database and (source["table"] or (source["query"] and (output or place["path"])))
    ):
        source["key"] = list(key) or None
        _draft_table(written or Path("timv.toml"), source, place | {"table": output}, target)
    else:
        raise click.UsageError(
            "give --path; or --url, --url-env or --block, with --table, with --schema, or with"
            " --query and --output"
        )


def _draft_table(path: Path, source: Settings, output: Settings, target: str | None) -> None:
    from timv.schemas.dataset import table_name_for
    from timv.tasks.profiling.draft import draft
    from timv.tasks.project.settings import parse_config

    if path.exists():
        raise TimvError(f"{path} exists already: delete it, or name another file with --config")
    if not output["table"] and not output["path"]:
        output["table"] = f"{source['table'] or table_name_for(source['path'])}_clean"
    settings = {
        "source": _seen_from(path.parent, source),
        "output": _seen_from(path.parent, output),
    }
    text = draft(load(parse_config(settings | {"model": {"target": target}}, path.absolute())))
    _write(path, text)
    option = "" if path == Path("timv.toml") else f" --config {path}"
    say([f"Wrote {path}, with each column's role.{_checks(text)}", f"Next: timv run{option}"])


def _draft_project(folder: Path, source: Settings, output: Settings) -> None:
    from timv.schemas.config import Config
    from timv.tasks.profiling.project_draft import draft_project
    from timv.tasks.project.settings import parse_config
    from timv.tasks.report.sheet import Sheet

    if folder.is_file() or any(folder.glob("*.toml")):
        raise TimvError(f"{folder} holds configurations already: name another folder with --config")
    folder.mkdir(parents=True, exist_ok=True)
    source, output = _seen_from(folder, source), _seen_from(folder, output)

    def config_for(table: str) -> Config:
        name = re.sub(r"\W+", "_", table)
        own = {"table": f"{table}_clean"}
        own = (
            {"path": f"{output['path'].rstrip('/')}/{name}_clean.parquet"}
            if output["path"]
            else own
        )
        settings = {"source": source | {"table": table}, "output": output | own}
        return load(parse_config(settings, folder.absolute() / f"{name}.toml"))

    files, left_out = draft_project(config_for)
    sheet = Sheet("Left out", ("table", "why"), list(left_out.items()))
    if len(files) == 1:
        say([], [sheet])
        raise TimvError(f"no table of the schema {source['schema']!r} has gaps that timv can read")
    for name, text in files.items():
        _write(folder / name, text)
    say([f"Wrote {', '.join(files)} in {folder}.{_checks(''.join(files.values()))}"], [sheet])
    say([f"Next: timv run {folder}"])


def _seen_from(folder: Path, place: Settings) -> Settings:
    """A path is typed from the working folder, and a configuration's are from its own."""

    def moved(path: str) -> str:
        is_anchored = "://" in path or Path(path).expanduser().is_absolute()
        return path if is_anchored else Path(os.path.relpath(path, folder)).as_posix()

    changes = {"path": moved(place["path"])} if place["path"] else {}
    if (file := _RELATIVE_FILE.fullmatch(place["url"] or "")) and not (folder / file[2]).exists():
        changes["url"] = file[1] + moved(file[2])
    return place | changes


def _write(path: Path, text: str) -> None:
    path.touch(0o600)  # it may hold a password
    path.write_text(text, "utf-8")


def _checks(text: str) -> str:
    return f" Look at the {text.count('CHECK:')} lines marked CHECK." if "CHECK:" in text else ""
