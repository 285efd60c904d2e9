"""What every rule has. Importing this loads no mathematics."""

import re
from dataclasses import dataclass
from typing import ClassVar, Literal

Origin = Literal["found", "stated", "CHECK", "generated"]

BARE_NAME = re.compile(r"[^\W\d][\w.]*")
LEAST_HOLDS = 0.98  # of the rows, for a rule to be kept; the rest may be mistakes


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str  # as a user would state it. A found rule's name holds no cell's value
    origin: Origin = "found"
    tested: int = 0  # rows, in training
    broken: int = 0
    method: ClassVar[str] = "rule"  # what the fills that it deduces are called

    def __str__(self) -> str:
        return self.name

    @property
    def columns(self) -> list[str]:
        raise NotImplementedError

    @property
    def holds(self) -> float:
        """The share of the tested rows that obey it."""
        return 1 - self.broken / max(self.tested, 1)

    @property
    def confidence(self) -> float:
        """That another row obeys it, by the rule of succession unless something enforces it."""
        if self.origin != "found" and not self.broken:
            return 1.0
        return 1 - (self.broken + 1) / (self.tested + 2)


def quoted(name: str) -> str:
    """A column's name as it stands in a rule."""
    return name if BARE_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'
