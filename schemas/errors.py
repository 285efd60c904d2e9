"""The errors that users see. Each is one line, with no password and no cell value."""

import re
from difflib import get_close_matches
from typing import Any

_QUOTED = re.compile(r"""(?<!\w)(["'«]).*?(\1(?!\w)|»|$)""")
_WORD = re.compile(r"\w+")


class TimvError(Exception):
    """Trying again would not help."""


class Transient(TimvError):
    """The database or the store may answer in a moment."""


class SnapshotLost(TimvError):
    """The run's lock or its copy of the source is gone, so it must start again from the read."""


class Busy(TimvError):
    """Another run holds the lock."""


class Outage(TimvError):
    """The source looks broken, and fills would hide that."""

    with_values: str | None = None  # the message for the user's eyes only, if it quotes a cell


class ProjectFailed(TimvError):
    """One of a project's tables failed. The others have had their runs."""

    runs: list[Any]  # a TableRun for each


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def did_you_mean(name: str, known: list[str]) -> str:
    spellings = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), spellings, 1)
    return f": did you mean {spellings[close[0]]!r}?" if close else ""


def without_values(line: str, harmless: str = "") -> str:
    """Cut the line at the first quotation that is not from `harmless`, and mask such numbers."""
    known = set(_WORD.findall(harmless))
    for quotation in _QUOTED.finditer(line):
        if not known.issuperset(_WORD.findall(quotation[0])):
            line = line[: quotation.start()] + "…"
            break
    return re.sub(r"(?<!^)\b\d\w+", lambda found: found[0] if found[0] in known else "…", line)
