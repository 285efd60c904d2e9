import os
import shutil
import sys
import tempfile
from uuid import uuid4

import pytest
from hypothesis import settings

from tests import servers

# Before Prefect is imported, so that no test can reach the user's own server or home.
PREFECT_HOME, PREFECT_PORT = tempfile.mkdtemp(), servers.free_port()
for name in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[name]
os.environ |= servers.QUIET | {
    "SCIPY_ARRAY_API": "1",  # without it, scikit-learn skips one of its checks
    # Snowflake's connector and the S3 clients would otherwise ask clouds' metadata services.
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "SNOWFLAKE_HOME": PREFECT_HOME,
    "PREFECT_HOME": PREFECT_HOME,
    "PREFECT_API_URL": f"http://127.0.0.1:{PREFECT_PORT}/api",
}

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_unconfigure():
    shutil.rmtree(PREFECT_HOME, ignore_errors=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI sets TIMV_NO_SKIPS, so that a missing program cannot pass for success."""
    report = yield
    if report.skipped and os.environ.get("TIMV_NO_SKIPS"):
        report.outcome = "failed"
    return report


def needs(program):
    return servers.program(program) or pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="session")
def prefect_api():
    with servers.prefect_server(PREFECT_HOME, PREFECT_PORT) as api:
        yield api
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        EventsWorker.drain_all()
        APILogWorker.drain_all()


@pytest.fixture(scope="session")
def postgres_server():
    needs(servers.PostgreSQL.needs)
    with servers.PostgreSQL(
        "fsync=off", "timezone=Asia/Kathmandu", "ssl=on", "wal_level=logical"
    ) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    needs(servers.MariaDB.needs)
    with servers.MariaDB("--innodb-flush-log-at-trx-commit=2") as server:
        yield server


def mysql_server(version, *settings):
    quick = "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--performance-schema=OFF"
    server = servers.MySQL(version, *quick, *settings)
    needs(server.needs)
    with server:
        servers.administer(server.create("setup"), "SET GLOBAL sql_safe_updates = ON")
        yield server


@pytest.fixture(scope="session")
def mysql8_server():
    yield from mysql_server("8.4", "--sql-require-primary-key=ON")


@pytest.fixture(scope="session")
def mysql9_server():
    yield from mysql_server("9", "--sql-generate-invisible-primary-key=ON")


@pytest.fixture(scope="session")
def snowflake_server():
    with servers.Snowflake() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    port = servers.free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with servers.process(command, port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty one."""
    import s3fs

    settings = {"ENDPOINT_URL": s3_server, "ALLOW_HTTP": "true", "REGION": "us-east-1"}
    for name, value in (settings | {"ACCESS_KEY_ID": "x", "SECRET_ACCESS_KEY": "x"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    name = f"b{uuid4().hex[:8]}"
    s3fs.S3FileSystem().mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def open_site(request, tmp_path, prefect_api):
    from tests.sites import Site

    def opened(kind, name="warehouse"):
        if kind in ("sqlite", "duckdb"):
            return Site(kind, f"{kind}:///{tmp_path}/{name}.db", tmp_path)
        server = request.getfixturevalue(f"{kind}_server")
        return Site(kind, server.create(f"test_{uuid4().hex[:8]}"), tmp_path)

    return opened


DATABASES = ["sqlite", "postgres", "duckdb", "mariadb", "mysql8", "mysql9"]


@pytest.fixture(params=DATABASES)
def site(request, open_site):
    """Each real database in turn."""
    return open_site(request.param)


@pytest.fixture(params=[*DATABASES, "snowflake"])
def any_site(request, open_site):
    """The same, and Snowflake's stand-in."""
    return open_site(request.param)


@pytest.fixture
def sqlite(open_site):
    return open_site("sqlite")


@pytest.fixture
def postgres(open_site):
    return open_site("postgres")


@pytest.fixture
def quick_retries(monkeypatch):
    from timv import tasks
    from timv.tasks.runtime import locking

    for step in (*(getattr(tasks, name) for name in tasks.__all__), *vars(locking).values()):
        if hasattr(step, "retry_delay_seconds"):
            monkeypatch.setattr(step, "retry_delay_seconds", 0.05)
