"""What a declared SQL type says about a column's values."""

import re
from typing import Any

from timv.schemas.table import Column, Kind

_KINDS: dict[Kind, str] = {
    "other": r".*\]$|(struct|map|union|interval|json|point|set)\b|.*range\b",
    "boolean": r"bool|tinyint\(1\)",
    "integer": r"(unsigned |u)?(tiny|small|medium|big ?|huge)?int(eger|\d+)?\b",
    "decimal": r"(numeric|decimal|number)\b",
    "float": r"(real|double|float\d*)\b",
    "date": r"date\b",
    "time": r"(datetime|timestamp)",
    "binary": r"(bytea|\w*blob|(var)?binary|bit|geometry)\b",
    "text": r"(\w*text|n?(var|bp)?char|character|clob|string|enum|name)",
}


def typed(name: str, declared: str, plain: str | None = None, **facts: Any) -> Column:
    """`facts` are what the database knows better than the type's name."""
    plain = declared if plain is None else plain
    words = plain.lower()
    kind = next((kind for kind, pattern in _KINDS.items() if re.match(pattern, words)), "other")
    sizes = re.search(r"\((\d+)(?:, *(-?\d+))?\)", words)
    found: dict[str, Any] = {"kind": kind}
    if kind == "text" and sizes and not words.startswith("enum"):
        found["max_length"] = int(sizes[1])
    elif kind == "decimal" and sizes:
        found["scale"] = int(sizes[2] or 0)
        found["limit"] = 10.0 ** min(int(sizes[1]) - found["scale"], 300)
    elif kind == "integer":
        found |= {"scale": 0, "limit": 2.0**63}
    return Column(name=name, declared=declared, plain=plain, **found | facts)
