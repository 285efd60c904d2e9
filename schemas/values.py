"""Values that users write in a configuration, and dates in text, as their columns are read."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def as_number(value: object) -> int | float | None:
    if isinstance(value, int):
        return int(value)
    try:
        return float(str(value))
    except ValueError:
        return None


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_moments(texts: pd.Series) -> pd.Series:
    """In UTC. Text that is no ISO date becomes NaT."""
    import pandas as pd

    return pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
