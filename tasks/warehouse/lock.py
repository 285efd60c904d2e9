"""One run at a time for each output. A lock dies with its connection or process, or soon after."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from timv.schemas.errors import TimvError
from timv.schemas.record import digest
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.waiting import NOTICES, wait_for

SCORING, TRAINING = "scoring", "training"
SAMPLING = "sampling"  # of a source that lies elsewhere


class Lease:
    def __init__(self, session: Session) -> None:
        self._session = session

    def is_lost(self) -> bool:
        try:
            is_held = self._session.dialect.holds_lock(self._session)
            self._session.commit()
        except TimvError:
            return True
        return not is_held


@contextmanager
def locked(
    warehouse: Warehouse, purpose: str, wait: float, on_wait: Callable[[str], None] = NOTICES.info
) -> Iterator[Lease]:
    output = warehouse.dataset.output
    name = digest([output.identity, purpose], 15)  # it fits a signed 64-bit number
    with ExitStack() as held:
        session = held.enter_context(warehouse.connect())

        def try_lock() -> bool:
            is_taken = session.dialect.try_lock(session, name, held)
            session.commit()  # an open transaction would hold back the database's housekeeping
            return is_taken

        busy = f"another {purpose} run is at work on {output.label}"
        wait_for(try_lock, wait, busy, "try later", on_wait)
        yield Lease(session)
