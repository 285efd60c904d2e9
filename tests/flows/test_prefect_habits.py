"""Blocks, a configuration built in Python, prefect.yaml and notifications."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from uuid import uuid4

import pytest
import sqlalchemy
from prefect import flow
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.blocks.system import Secret
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect_sqlalchemy import ConnectionComponents, SqlAlchemyConnector

from tests import servers
from tests.conftest import PREFECT_HOME
from tests.flows.test_deployment import QUICK, Api
from timv import flows
from timv.schemas.errors import Outage, TimvError


def on_the_server(text):
    APILogWorker.drain_all()
    EventsWorker.drain_all()
    return any(
        text.encode() in file.read_bytes() for file in Path(PREFECT_HOME).glob("prefect.db*")
    )


def test_credentials_come_from_blocks(postgres):
    url, name = sqlalchemy.make_url(postgres.load().url), uuid4().hex
    parts = url.translate_connect_args() | {"driver": "postgresql+psycopg2"}
    SqlAlchemyConnector(connection_info=ConnectionComponents(**parts)).save(name)
    Secret(value="duckdb:///mart.duckdb").save(f"mart-{name}")
    postgres.path.unlink()
    postgres.command("init", "--block", name, "--table", "src", "--output-block", f"mart-{name}")
    assert servers.PASSWORD not in postgres.path.read_text()
    assert postgres.run().tally.filled > 100
    assert (postgres.folder / "mart.duckdb").exists()
    assert "Published with model" in postgres.command("explain", 4).stdout
    assert not on_the_server(servers.PASSWORD)

    Secret(value=postgres.url).save(name)
    with pytest.raises(TimvError, match=f'write source.block as "sqlalchemy-connector/{name}"'):
        postgres.run()
    postgres.path.write_text(postgres.path.read_text().replace(f'"{name}"', '"absent"'))
    assert "source.block names 'absent'" in postgres.command("run").stderr


def test_no_setting_of_a_config_built_in_python_reaches_the_server(postgres, monkeypatch):
    monkeypatch.chdir(postgres.load().folder)
    literal = uuid4().hex
    config = flows.Config(
        source={"url": postgres.url, "query": f"SELECT * FROM src WHERE '{literal}' <> ''"},
        output={"table": f"clean_{servers.free_port()}"},
    )

    @flow
    def theirs(given: flows.Config):
        return flows.score(given)

    assert flows.run(config).tally.filled == theirs(config).tally.filled > 100
    assert (postgres.folder / "models").is_dir()
    assert on_the_server(config.output.table)
    assert not on_the_server(servers.PASSWORD)
    assert not on_the_server(literal)


def test_the_documented_prefect_yaml_deploys_and_runs(sqlite, prefect_api):
    page = (Path(__file__).parents[2] / "docs/prefect.md").read_text()
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", page)
    (sqlite.load().folder / "prefect.yaml").write_text(
        example.replace("/srv/timv", str(sqlite.folder))
    )

    def prefect(*words):
        command = [sys.executable, "-m", "prefect", "--no-prompt", *words]
        done = subprocess.run(
            command, cwd=sqlite.folder, capture_output=True, text=True, env=os.environ | QUICK
        )
        assert done.returncode == 0, done.stdout + done.stderr

    prefect("work-pool", "create", "cleaning", "--type", "process")
    prefect("deploy", "--all")
    Api(prefect_api).start("timv-run/customers")
    prefect("worker", "start", "--pool", "cleaning", "--run-once")
    servers.eventually(lambda: Api(prefect_api).runs_of("customers", "COMPLETED"))
    assert sqlite.one("SELECT COUNT(age) FROM clean") == 600


@pytest.fixture
def hook(prefect_api):
    """The settings that name its block, and the notifications that it has had."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        name, fields = uuid4().hex, {"subject": "{{subject}}", "body": "{{body}}"}
        url = f"http://127.0.0.1:{server.server_port}"
        CustomWebhookNotificationBlock(name=name, url=url, json_data=fields).save(name)
        yield f'[notify]\nblocks = "custom-webhook/{name}"', received
        server.shutdown()


def test_a_refused_model_an_outage_and_a_failure_are_each_sent_once(sqlite, hook):
    settings, received = hook
    sqlite.load().configure(settings)
    sqlite.run()
    assert received == []
    sqlite.configure(settings, model="training_rows = 10")
    assert not sqlite.train().promoted
    sqlite.sql("UPDATE src SET income = NULL WHERE plan = 'basic'")
    with pytest.raises(Outage):
        sqlite.score()
    sqlite.sql("DROP TABLE src")
    with pytest.raises(TimvError):
        sqlite.score()
    assert [sent["subject"] for sent in received] == [
        "timv: a new model for clean was refused",
        "timv: an outage stopped clean",
        "timv: a failure stopped clean",
    ]
    refused, outage, failure = (sent["body"] for sent in received)
    assert ("worse than" in refused, "'income'" in outage, "does not exist" in failure) == (
        True,
    ) * 3
    assert "basic" not in outage


def test_a_file_that_cannot_be_read_notifies_its_folders_blocks(sqlite, hook):
    (sqlite.folder / "_defaults.toml").write_text(hook[0])
    sqlite.path.write_text("[source")
    with pytest.raises(TimvError):
        flows.run_project(sqlite.folder)
    (sent,) = hook[1]
    assert "timv.toml: not valid TOML" in sent["body"]


def test_a_block_that_is_missing_is_named_and_stops_nothing(sqlite):
    sqlite.load().configure('[notify]\nblocks = ["slack-webhook/absent"]')
    done = sqlite.command("run")
    assert done.returncode == 0
    assert "notify.blocks names 'slack-webhook/absent'" in done.stderr
