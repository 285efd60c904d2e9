"""A cut connection, or a crashed server, at each statement of a run.

After each, either the run succeeded and equals a clean rebuild, or it failed and the last output is
whole. `make test` tries a seeded sample of the statements, and `make faults` all of them.
"""

import gc
import os
import random
from collections import Counter
from contextlib import suppress

import pytest
import sqlalchemy
from snowflake.connector import SnowflakeConnection

from tests.sites import customers
from timv.schemas.errors import TimvError
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.dialects import lease

SAMPLE = None if os.environ.get("TIMV_EVERY_FAULT") else 3
STATEMENTS = "run", "rows", "read", "write", "commit"


class Tripwire:
    """Counts a run's statements, and acts just before the chosen one."""

    def __init__(self, monkeypatch):
        self.arm(None, None)
        for name in STATEMENTS:
            monkeypatch.setattr(Session, name, self.watched(getattr(Session, name)))

    def arm(self, place, act):
        self.place, self.act, self.count, self.fired = place, act, 0, False

    def watched(self, method):
        def call(*arguments):
            self.count += 1
            if self.count == self.place:
                self.fired = True
                self.act()
            return method(*arguments)

        return call


def cut_every_connection(site):
    if site.kind == "snowflake":  # its stand-in cannot end a session, so the driver does
        for connection in [
            found for found in gc.get_objects() if type(found) is SnowflakeConnection
        ]:
            connection.close()
        return
    if site.kind == "postgres":
        site.sql(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        return
    others = "information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
    for (number,) in site.sql(f"SELECT id FROM {others}"):
        with suppress(sqlalchemy.exc.DBAPIError):  # it may have closed meanwhile
            site.sql(f"KILL {number}")


def state(site):
    return [*site.published(), site.one("SELECT COUNT(*) FROM clean_runs")]


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("mode", ["full", "incremental"])
@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("postgres", "crash"),
        *((kind, "cut") for kind in ("postgres", "mariadb", "mysql9", "snowflake")),
    ],
)
def test_a_fault_at_each_statement(request, open_site, monkeypatch, kind, fault, mode):
    site, server = open_site(kind), request.getfixturevalue(f"{kind}_server")
    site.load(customers(200)).sql("UPDATE src SET age = 200 WHERE id = 1")
    site.configure("[columns.age]\nmax = 120", 'table = "src"\nupdated_at = "version"')
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    site.run()
    wire, is_full = Tripwire(monkeypatch), mode == "full"

    def flip():
        """The source alternates between two states, each with a known clean rebuild."""
        site.sql("UPDATE src SET version = 3 - version, income = 90000 - income WHERE id % 9 = 1")
        return site.one("SELECT version FROM src WHERE id = 1")

    rebuilds = {}
    for _ in range(2):
        version = flip()
        site.score(full=True)
        rebuilds[version] = site.published()
    flip()
    wire.arm(None, None)
    site.score(full=is_full)
    statements = range(1, wire.count + 1)
    act = {"cut": lambda: cut_every_connection(site), "crash": lambda: server.restart("immediate")}
    outcomes = Counter()
    for place in random.Random(0).sample(statements, SAMPLE or len(statements)):
        before, version = state(site), flip()
        wire.arm(place, act[fault])
        try:
            site.score(full=is_full)
            outcomes["succeeded"] += 1
        except TimvError as error:
            assert state(site) == before, f"statement {place}"
            outcomes["failed, output whole"] += 1
            print(f"statement {place}: {error}")
            site.score(full=is_full)
        assert wire.fired, place
        assert state(site) == [*rebuilds[version], before[-1] + 1], f"statement {place}"
    print(f"{kind}, {fault}, {mode}: {len(statements)} statements, {dict(outcomes)}")
