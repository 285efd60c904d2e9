"""The locks around a run, and the clearing up that goes with them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from timv.schemas.config import Config
from timv.schemas.errors import SnapshotLost, TimvError
from timv.tasks.runtime.step import step, warn
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.lake.catching_up import catch_up
from timv.tasks.warehouse.lock import SCORING, TRAINING, Lease, locked
from timv.tasks.warehouse.staging.cleanup import clear_away

# The purpose and the output of each lock that the calling flow holds.
_held: ContextVar[frozenset[tuple[object, ...]]] = ContextVar("timv_locks", default=frozenset())


@step("take the lock")
def take_lock(config: Config, purpose: str, wait: float, held: ExitStack) -> Lease:
    return held.enter_context(locked(Warehouse(config.dataset), purpose, wait, warn))


@step("clear away scratch tables")
def clear_scratch(config: Config) -> None:
    warehouse = Warehouse(config.dataset)
    catch_up(warehouse)
    clear_away(warehouse)


@contextmanager
def exclusive(config: Config) -> Iterator[None]:
    """Be the output's only writer. Scratch tables are dropped before the block and after it."""
    with ExitStack() as held:
        lease = take_lock(config, SCORING, config.execution.wait_seconds, held)
        held.callback(_held.reset, _held.set(_held.get() | {_lock_of(config, SCORING)}))
        warehouse = Warehouse(config.dataset)
        try:
            clear_scratch(config)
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


def require_exclusive(config: Config) -> None:
    if _lock_of(config, SCORING) not in _held.get():
        raise TimvError("this step must run inside `with tasks.exclusive(config):`")


@contextmanager
def sole_trainer(config: Config, wait: float) -> Iterator[None]:
    """Keep other trainings and `prune` out. A caller that does so already goes straight on."""
    with ExitStack() as held:
        if _lock_of(config, TRAINING) not in _held.get():
            take_lock(config, TRAINING, wait, held)
            held.callback(_held.reset, _held.set(_held.get() | {_lock_of(config, TRAINING)}))
        yield


def _lock_of(config: Config, purpose: str) -> tuple[object, ...]:
    return purpose, config.path.parent, config.dataset.database_url, config.output.identity
