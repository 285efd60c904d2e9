"""A lock for a database that has none: one row, which its holder renews until it lets go."""

import threading
from contextlib import suppress
from uuid import uuid4

from timv.schemas.errors import TimvError
from timv.tasks.warehouse.dialects.base import Executor

# A killed run's lease ends within the time that the next one waits by default.
LEASE_SECONDS = 45
_RENEWALS = 5  # in that time


class LeaseRow:
    """Only the server's clock counts."""

    def __init__(self, session: Executor, table: str) -> None:
        self.session, self.table, self.holder = session, table, uuid4().hex
        self._turn, self._released = threading.Lock(), threading.Event()

    def take(self) -> bool:
        # A run that was killed between an update and its commit would leave the row locked.
        self.session.run("ALTER SESSION SET AUTOCOMMIT = TRUE")
        # The table is made with its row, as no key would keep two runs from adding one each.
        self.session.run(
            f"CREATE TRANSIENT TABLE IF NOT EXISTS {self.table} AS"
            " SELECT CAST('' AS VARCHAR(32)) AS holder, SYSDATE() AS ends_at"
        )
        if is_taken := self._extend("holder = '' OR ends_at < SYSDATE()"):
            threading.Thread(target=self._keep_renewing, daemon=True).start()
        return is_taken

    def renew(self) -> bool:
        return self._extend(f"holder = '{self.holder}'")

    def release(self) -> None:
        self._released.set()
        with self._turn, suppress(TimvError):  # then it ends by itself
            self.session.run(f"UPDATE {self.table} SET holder = '' WHERE holder = '{self.holder}'")

    def _extend(self, condition: str) -> bool:
        with self._turn:
            ends_at = f"DATEADD(second, {LEASE_SECONDS}, SYSDATE())"
            self.session.run(
                f"UPDATE {self.table} SET holder = '{self.holder}', ends_at = {ends_at}"
                f" WHERE {condition}"
            )
            return bool(self.session.value(f"SELECT holder FROM {self.table}") == self.holder)

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS):
            with suppress(TimvError):
                self.renew()
