"""`crash.py FILE N` scores, and is killed in the middle of its Nth writing transaction."""

import itertools
import os
import signal
import sys

from timv import flows
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.dialects import lease

commit, run, writes = Session.commit, Session.run, itertools.count(1)


def run_and_note(session, statement):
    sql = session.dialect.render(statement)
    session.wrote = getattr(session, "wrote", False) or sql.startswith(("CREATE", "INSERT", "DROP"))
    run(session, sql)


def commit_or_die(session):
    if getattr(session, "wrote", False) and next(writes) == int(sys.argv[2]):
        if session.dialect.syntax == "snowflake":  # its stand-in never ends an orphaned transaction
            session.connection.invalidate()
        os.kill(os.getpid(), signal.SIGKILL)
    commit(session)


if __name__ == "__main__":
    Session.run, Session.commit = run_and_note, commit_or_die
    lease.LEASE_SECONDS = 3
    flows.score(sys.argv[1])
