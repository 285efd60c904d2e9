"""Throw-away databases with a table of any size in them, and a Prefect server beside them."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd
import sqlalchemy

from benchmarks import tables
from tests import servers
from timv.tasks.runtime.config_file import read_config
from timv.tasks.warehouse.connection import Warehouse

_LOADED_TOGETHER = 250_000


def flights(data, rows):
    """Parts of a table of 20 columns: a key, and 19 with 15% gaps, of which `late` is a label."""
    frame = tables.fillable(tables.read(data, "flights"))
    frame["late"] = frame["arr_delay"].gt(15).map({True: "yes", False: "no"})
    frame["speed"] = (frame["distance"] / frame["air_time"]).round(3)
    frame["gain"] = frame["dep_delay"] - frame["arr_delay"]
    random = np.random.default_rng(0)
    for start in range(0, rows, _LOADED_TOGETHER):
        part = frame.sample(min(_LOADED_TOGETHER, rows - start), random_state=random, replace=True)
        yield part.mask(random.random(part.shape) < 0.15)


class Site:
    """A folder with a configuration, for the table `src` of a new database."""

    def __init__(self, url, folder):
        self.url, self.path = url, folder / "timv.toml"
        self.configure()

    def configure(self, more="", source="", find_rules=False):
        """What rules add to a run is measured apart, in `rules.flow`."""
        more = more if "[model]" in more else f"{more}\n[model]"
        more = more.replace("[model]", f"[model]\nfind_rules = {json.dumps(find_rules)}")
        self.path.write_text(
            f'[source]\nurl = "{self.url}"\ntable = "src"\n{source}\n'
            f'[output]\ntable = "clean"\n{more}'
        )

    def sql(self, *statements):
        for statement in statements:
            servers.administer(self.url, statement)

    def load(self, parts):
        """Each row gets an `id`."""
        loaded = 0
        for part in parts:
            if not loaded:
                kinds = dict.fromkeys("iuf", "DOUBLE PRECISION") | {"M": "TIMESTAMP"}
                columns = (
                    f"{n} {kinds.get(cells.dtype.kind, 'TEXT')}" for n, cells in part.items()
                )
                self.sql(f"CREATE TABLE src (id BIGINT PRIMARY KEY, {', '.join(columns)})")
            with Warehouse(read_config(self.path).dataset).session(writes=True) as session:
                ids = range(loaded, loaded + len(part))
                session.write(sqlalchemy.table("src"), part.assign(id=ids))
            loaded += len(part)
        self.settle()
        return self

    def settle(self):
        """What PostgreSQL would have done by itself between two nightly runs."""
        if self.url.startswith("postgresql"):
            self.sql("VACUUM ANALYZE", "CHECKPOINT")

    def measure(self, flow, **options):
        """Run a flow in a new process: its seconds, start-up aside, and the process's peak GB."""
        self.settle()
        command = [sys.executable, "-m", "benchmarks.probe", flow, self.path, json.dumps(options)]
        return pd.Series(json.loads(subprocess.check_output(command).splitlines()[-1]))

    def best(self, flow, repeats=3, **options):
        runs = [self.measure(flow, **options) for _ in range(repeats)]
        return min(runs, key=lambda run: run["seconds"])


@contextmanager
def site(kind):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if server := {"postgresql": servers.PostgreSQL, "mariadb": servers.MariaDB}.get(kind):
            url = stack.enter_context(server()).create(f"bench_{uuid4().hex[:8]}")
        else:
            url = f"{kind}:///{folder}/warehouse.db"
            sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect().close()
        yield Site(url, folder)


@contextmanager
def prefect():
    """Child processes report to this server."""
    before = dict(os.environ)
    with (
        tempfile.TemporaryDirectory() as home,
        servers.prefect_server(home, servers.free_port()) as api,
    ):
        os.environ |= {
            "PREFECT_HOME": home,
            "PREFECT_API_URL": api,
            "PREFECT_LOGGING_LEVEL": "ERROR",
        }
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


@contextmanager
def cluster(workers):
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as running:
        yield running.scheduler_address
