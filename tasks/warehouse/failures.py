"""Drivers' errors, sorted into transient and final, and cleared of passwords and cell values."""

import re

from sqlalchemy import URL

from timv.schemas.errors import TimvError, Transient, without_values
from timv.tasks.warehouse.dialects import Dialect


def translated(
    error: BaseException, dialect: Dialect, url: URL, statement: str | None
) -> TimvError:
    """With no `statement`, the error came from connecting, and can hold no cell value."""
    error = getattr(error, "orig", None) or error
    message = ": ".join(map(str, error.args)) or type(error).__name__
    is_transient = re.search(dialect.transient, f"{getattr(error, 'sqlstate', '')} {message}")
    line = message.strip().partition("\n")[0]
    if statement is not None:
        line = without_values(line, f"{statement} {url.database} {url.username}")
    elif "Could not set lock" in line:
        line = f"{url.database} is busy: a DuckDB file admits one process at a time"
    for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
        line = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", line)
    what = "cannot connect to the database" if statement is None else "the database says"
    return (Transient if is_transient else TimvError)(f"{what}: {line[:300]}")
