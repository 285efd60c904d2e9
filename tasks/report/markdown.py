"""Summaries as Markdown, in which names stay text."""

import re
from collections.abc import Sequence

from timv.tasks.report.sheet import Sheet


def as_markdown(lines: list[str], sheets: list[Sheet]) -> str:
    parts = [_escaped(line) for line in lines]
    for title, header, rows in sheets:
        if rows:
            rule = "|" + " --- |" * len(header)
            parts.append("\n".join([f"### {title}\n", _row(header), rule, *map(_row, rows)]))
    return "\n\n".join(parts)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(map(_escaped, cells))} |"


def _escaped(text: str) -> str:
    """Also breaks up what a viewer would turn into a link."""
    return re.sub(r"[\\`*_\[\]<>|~&#!$@]|:(?=//)|(?<=www)\.", r"\\\g<0>", " ".join(text.split()))
