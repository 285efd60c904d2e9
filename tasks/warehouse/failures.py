"""Drivers' errors, sorted into transient and final, and cleared of passwords and cell values."""

import re

from timv.schemas.errors import TimvError, Transient, listed, without_values
from timv.tasks.warehouse.dialects.base import Dialect

_LONGEST_MESSAGE = 300


def translated(error: BaseException, dialect: Dialect, statement: str | None) -> TimvError:
    """With no `statement`, the error came from connecting, and can hold no cell value."""
    url = dialect.url
    is_cut = getattr(error, "connection_invalidated", False)
    error = getattr(error, "orig", None) or error
    if dialect.give_way(error):
        return Transient("the rows are large, so DuckDB gets more memory")
    if dialect.is_lock_timeout(error):
        locked = _locked(dialect, statement)
        return Transient(
            f"waited {dialect.lock_seconds} seconds for a lock on {locked}, which another session"
            " holds: end that session, or raise execution.wait_seconds"
        )
    message = (dialect.message(error) or type(error).__name__).strip()
    line = message.partition("\n")[0]
    harmless = ("DROP ",) if dialect.alter_converts_cells else ("DROP ", "ALTER TABLE")
    if statement is not None and statement.startswith(harmless):
        line = " ".join(message.split())  # it names what is in the way, and quotes no cell
    elif statement is not None:
        line = without_values(line, f"{statement} {url.database} {url.username}")
    for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
        line = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", line)
    side = dialect.dataset.side
    which = f"the {side}'s" if side == "output" or dialect.dataset.only_reads else "the"
    if statement is None:
        kind = Transient if dialect.may_connect_later(error) else TimvError
        return kind(f"cannot connect to {which} database: {line[:_LONGEST_MESSAGE]}")
    kind = Transient if is_cut or dialect.is_transient(error) else TimvError
    return kind(f"{which} database says: {line[:_LONGEST_MESSAGE]}")


def _locked(dialect: Dialect, statement: str | None) -> str:
    if dialect.is_file:
        return str(dialect.url.database)
    output = dialect.dataset.output.table
    ours = [output, *(f"{output}_{part}" for part in ("fills", "rejects", "runs"))]
    names = [
        n
        for n in (*ours, dialect.dataset.source.table)
        if n and dialect.quote(n) in (statement or "")
    ]
    return listed(names) if names else "the source or one of timv's tables"
