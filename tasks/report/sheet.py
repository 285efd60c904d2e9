"""A small table of text, for the terminal, the Prefect UI and the HTML report."""

from typing import NamedTuple


class Sheet(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
