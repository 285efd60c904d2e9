"""What the commands share: their options, and printing in which names stay text."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from timv.tasks.report.sheet import Sheet


def default_path() -> str:
    """Inside a project's folder, the project."""
    return (
        "." if Path("_defaults.toml").exists() and not Path("timv.toml").exists() else "timv.toml"
    )


config_option = click.option(
    "--config",
    "path",
    type=click.Path(path_type=Path),
    default=default_path,
    metavar="PATH",
    help="The configuration.  [default: timv.toml]",
)
accept_option = click.option(
    "--accept-change", is_flag=True, help="Accept a sudden drop in rows or rise in NULLs as real."
)


def say(lines: Iterable[str] = (), sheets: Iterable[Sheet] = (), most: int | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    for line in lines:
        console.print(printable(line), soft_wrap=True)
    for title, header, rows in sheets:
        if rows:
            columns = (Column(printable(name), overflow="fold") for name in header)
            table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for row in rows[:most]:
                table.add_row(*map(printable, row))
            console.print(f"\n{printable(title)}", table)
            if most and len(rows) > most:
                console.print(f"and {len(rows) - most} more")


def printable(text: str) -> str:
    """A cell must not be able to send the terminal commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
