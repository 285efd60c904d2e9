"""The lock around a run, and the clearing up that goes with it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from timv.schemas.config import Config
from timv.schemas.errors import SnapshotLost, TimvError
from timv.tasks.step import step, warn
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.lock import SCORING, Lease, locked
from timv.tasks.warehouse.scratch import clear_away


@step("take the lock")
def take_lock(config: Config, purpose: str, wait: float, held: ExitStack) -> Lease:
    return held.enter_context(locked(Warehouse(config), purpose, wait, warn))


@contextmanager
def exclusive(config: Config) -> Iterator[None]:
    """Be the output's only writer. Scratch tables are dropped before the block and after it."""
    with ExitStack() as held:
        lease = take_lock(config, SCORING, config.execution.wait_seconds, held)
        warehouse = Warehouse(config)
        try:
            clear_away(warehouse)
            yield
        except TimvError as error:
            if lease.is_lost():
                raise SnapshotLost(
                    f"the database dropped this run's connection ({error})"
                ) from None
            raise
        finally:
            with suppress(TimvError):  # then the next run clears up
                if lease.is_lost():
                    held.enter_context(locked(warehouse, SCORING, wait=0))
                clear_away(warehouse)
