"""Throw-away servers on loopback. The benchmarks use them too."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy

PASSWORD = "hunter2-s3cret"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(probe, seconds=120, what="a condition"):
    """The first true value that `probe` returns."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def process(command, port=None, output=subprocess.DEVNULL, **options):
    """Runs until the block ends, and is then stopped with all its children."""
    with subprocess.Popen(
        list(map(str, command)), stdout=output, stderr=output, start_new_session=True, **options
    ) as running:
        try:
            if port:
                eventually(lambda: listens(port) or running.poll() is not None, what=command[0])
                assert running.poll() is None, f"{command} stopped"
            yield running
        finally:
            if running.poll() is None:
                os.killpg(running.pid, signal.SIGKILL)


def program(name):
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))


def administer(url, statement):
    engine = sqlalchemy.create_engine(
        url, isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(statement)


class PostgreSQL:
    needs = "pg_ctl"

    def __init__(self, *settings):
        self.settings = settings

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        (self.folder / "password").write_text(PASSWORD)
        # PostgreSQL refuses to run as root.
        self.user = "postgres" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run(
            "initdb",
            "-Ddata",
            "-Utimv",
            "--pwfile=password",
            "-Amd5",
            "-EUTF8",
            "--no-locale",
            "-N",
        )
        settings = (
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            *self.settings,
        )
        if "ssl=on" in settings:
            key, certificate = "data/server.key", "data/server.crt"
            request = "req", "-new", "-x509", "-nodes", "-subj", "/CN=127.0.0.1"
            self._run("openssl", *request, "-keyout", key, "-out", certificate)
        self._run("pg_ctl", "start", "-Ddata", "-llog", "-o", " ".join(f"-c {s}" for s in settings))
        return self

    def __exit__(self, *_):
        self._run("pg_ctl", "stop", "-Ddata", "-mimmediate")
        shutil.rmtree(self.folder)

    def restart(self, mode):
        self._run("pg_ctl", "restart", "-Ddata", "-llog", f"-m{mode}")

    def create(self, name):
        url = f"postgresql+psycopg://timv:{PASSWORD}@127.0.0.1:{self.port}"
        administer(f"{url}/postgres", f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    def _run(self, name, *arguments):
        command = [program(name), *arguments]
        subprocess.run(
            command,
            cwd=self.folder,
            user=self.user,
            check=True,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


class MariaDB:
    needs = "mariadbd"

    def __init__(self, *settings):
        self.settings = settings

    def __enter__(self):
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        shared = [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            *["--user=root"] * (os.geteuid() == 0),
        ]
        subprocess.run(self._installer(shared), check=True, capture_output=True)
        (self.folder / "start.sql").write_text(
            f"CREATE USER IF NOT EXISTS timv@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO timv@'127.0.0.1' WITH GRANT OPTION;"
        )
        self._command = [
            *(program(self.needs), *shared),
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"),
            f"--init-file={self.folder}/start.sql",
            *("--character-set-server=utf8mb4", "--skip-name-resolve", *self.settings),
        ]
        self._start()
        return self

    def __exit__(self, *details):
        self._process.__exit__(*details)
        shutil.rmtree(self.folder)

    def restart(self, mode):
        assert mode == "immediate"
        self._process.__exit__(None, None, None)
        self._start()

    def create(self, name):
        url = f"mysql+pymysql://timv:{PASSWORD}@127.0.0.1:{self.port}"
        administer(url, f"CREATE DATABASE {name}")
        return f"{url}/{name}"

    def _installer(self, shared):
        return [program("mariadb-install-db"), *shared, "--skip-test-db"]

    def _start(self):
        # A zone whose clocks go back, so that one local hour comes twice.
        zone = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
        self._process = process(self._command, self.port, env=os.environ | zone)
        self._process.__enter__()


class MySQL(MariaDB):
    """`make mysql` installs each version."""

    def __init__(self, version, *settings):
        super().__init__("--mysqlx=OFF", *settings)
        folder = Path(os.environ.get("TIMV_MYSQL", Path(__file__).parents[1] / "build/mysql"))
        self.needs = str(folder / version / "bin/mysqld")

    def _installer(self, shared):
        return [self.needs, *shared, "--initialize-insecure"]


QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


@contextmanager
def prefect_server(home, port):
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    with process(command, port, env=os.environ | QUIET | {"PREFECT_HOME": str(home)}):
        yield f"http://127.0.0.1:{port}/api"


class Snowflake:
    """fakesnow, a stand-in. The URL names a profile, as only a profile may ask for plain HTTP."""

    def __enter__(self):
        assert os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] == "true"
        port = free_port()
        profiles = Path(os.environ["SNOWFLAKE_HOME"], "connections.toml")
        profiles.touch(0o600)
        profiles.write_text(
            f'[stand_in]\naccount = "fake"\nhost = "127.0.0.1"\nport = {port}\nprotocol = "http"\n'
            f'user = "timv"\npassword = "{PASSWORD}"\ncrl_check_mode = "DISABLED"\n'
            "retry_max_attempts = 2\n"
            "[stand_in.session_parameters]\nCLIENT_TELEMETRY_ENABLED = false\n"
        )
        self.port = port
        command = [sys.executable, "-m", "fakesnow", "-s", "--host", "127.0.0.1", "-p", port]
        self._process = process(command, port)
        self._process.__enter__()
        return self

    def __exit__(self, *details):
        self._process.__exit__(*details)

    def create(self, name):
        return f"snowflake://127.0.0.1:{self.port}/{name}/public?connection_name=stand_in"
