"""One run at a time for each output. A lock dies with its connection or its process."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from timv.schemas.config import digest
from timv.schemas.errors import Busy, TimvError
from timv.tasks.warehouse.connection import Session, Warehouse

SCORING, TRAINING = "scoring", "training"


class Lease:
    def __init__(self, session: Session) -> None:
        self._session = session

    def is_lost(self) -> bool:
        try:
            self._session.run("SELECT 1")
            self._session.commit()
        except TimvError:
            return True
        return False


@contextmanager
def locked(
    warehouse: Warehouse, purpose: str, wait: float, on_wait: Callable[[str], None] = lambda _: None
) -> Iterator[Lease]:
    output = warehouse.config.output
    name, deadline = digest([output.identity, purpose], 15), time.monotonic() + wait
    busy = f"another {purpose} run is at work on {output.label}"
    with ExitStack() as held:
        session = held.enter_context(warehouse.connect())
        if not _try_lock(session, name, held):
            on_wait(f"{busy}: waiting up to {wait:g} seconds")
            while not _try_lock(session, name, held):
                if time.monotonic() > deadline:
                    raise Busy(f"{busy}: try later, or raise execution.wait_seconds")
                time.sleep(0.2)
        yield Lease(session)


def _try_lock(session: Session, name: str, held: ExitStack) -> bool:
    warehouse, taken = session.warehouse, True
    if not session.dialect.is_file:
        taken = session.dialect.try_lock(session, int(name, 16))
    else:
        stem = Path(warehouse.url.database or "").resolve()
        try:
            held.enter_context(FileLock(stem.with_name(f".{stem.name}.{name[:8]}.lock"), timeout=0))
        except Timeout:
            taken = False
    session.commit()  # an open transaction would hold back the database's own housekeeping
    return taken
