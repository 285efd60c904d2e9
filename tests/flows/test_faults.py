"""Real faults, after each of which the last output is whole and the next run needs no clean-up."""

import itertools
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import servers
from tests.sites import once_before
from timv.schemas.errors import Busy, TimvError, Transient
from timv.tasks import read_config, score
from timv.tasks.warehouse.connection import Session, Warehouse
from timv.tasks.warehouse.dialects.sqlite import SQLite
from timv.tasks.warehouse.lock import SCORING, locked
from timv.tasks.warehouse.output import publishing


def change_source(site):
    """Returns what is published, which the next run will change."""
    site.sql("UPDATE src SET version = version + 1, age = CASE WHEN id % 50 > 0 THEN age END")
    return site.published()


def assert_published_once_more(site):
    assert site.sql("SELECT DISTINCT version FROM clean") == [(2,)]
    assert site.one("SELECT COUNT(age) FROM clean") == 600
    assert site.one("SELECT COUNT(*) FROM clean_fills") == site.frame("src").isna().sum().sum()
    assert site.one("SELECT COUNT(*) FROM clean_runs") == 2
    assert not site.scratch()


def test_sigkill_at_each_step(any_site):
    """The steps that write are the extract, the fill, the KNN scores and the publish."""
    site = any_site.load()
    site.run()
    before = change_source(site)
    crash = [sys.executable, Path(__file__).with_name("crash.py"), site.path]
    for step in itertools.count(1):
        ended = subprocess.run([*crash, str(step)], capture_output=True)
        assert ended.returncode == -signal.SIGKILL, ended.stderr
        if site.one("SELECT COUNT(*) FROM clean_runs") == 2:  # killed while clearing up
            break
        assert site.published() == before
    assert step > 4
    published = site.published()
    site.score()
    assert site.published() == published != before
    assert not site.scratch()


@pytest.mark.parametrize(
    ("mode", "step"), [("immediate", "score_batch"), ("fast", "publish_stage")]
)
def test_postgres_restarts_mid_run(postgres, postgres_server, monkeypatch, mode, step):
    postgres.load().run()
    change_source(postgres)
    once_before(monkeypatch, score, step, lambda: postgres_server.restart(mode))
    postgres.score()
    assert_published_once_more(postgres)


def test_a_crash_during_an_incremental_publish_leaves_no_row_stale(
    postgres, postgres_server, monkeypatch
):
    postgres.load().configure(source='table = "src"\nupdated_at = "version"')
    postgres.run()
    change_source(postgres)
    once_before(
        monkeypatch, publishing, "audit_inputs", lambda: postgres_server.restart("immediate")
    )
    assert postgres.score().incremental
    assert_published_once_more(postgres)


@pytest.mark.parametrize("way", ["rows", "read"])
def test_a_cut_in_mid_statement_under_tls_is_transient(postgres, way):
    postgres.url += "?sslmode=require"
    postgres.configure()
    cut = ["SELECT pg_terminate_backend(pg_backend_pid())::text AS timv_0", ["text"]]
    with Warehouse(read_config(postgres.path).dataset).session() as session:
        with pytest.raises(Transient):
            session.rows(cut[0]) if way == "rows" else session.read(*cut)
        session.connection.rollback()


def test_a_lost_commit_publishes_once(any_site, monkeypatch):
    site = any_site.load()
    site.run()
    change_source(site)
    commit, lost = Session.commit, []

    def commit_and_lose_the_answer(session):
        commit(session)
        if not lost and session.value("SELECT COUNT(*) FROM clean_runs") == 2:
            lost.append(True)
            raise Transient("the connection dropped")
        commit(session)

    monkeypatch.setattr(Session, "commit", commit_and_lose_the_answer)
    site.score()
    assert lost
    assert_published_once_more(site)


def test_the_output_is_one_moment_of_a_changing_source(any_site, monkeypatch):
    site = any_site.load()
    site.run()
    before = site.published()
    writes = "UPDATE src SET age = NULL, version = 9", "DELETE FROM src WHERE id > 300"
    once_before(monkeypatch, score, "fill_batch", lambda: site.sql(*writes))
    site.score()
    assert site.published() == before


def test_a_second_run_says_that_it_must_wait(any_site):
    site = any_site.load()
    site.configure("[execution]\nwait_seconds = 0")
    site.run()
    with (
        locked(Warehouse(read_config(site.path).dataset), SCORING, 0),
        pytest.raises(Busy, match="another scoring run"),
    ):
        site.score()


def test_prune_says_what_it_waits_for(sqlite):
    sqlite.load().configure("[execution]\nwait_seconds = 1")
    with locked(Warehouse(read_config(sqlite.path).dataset), SCORING, 0):
        said = sqlite.command("models", "prune").stderr
    assert "another scoring run is at work on clean: waiting up to 1 seconds" in said


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_two_runs_at_once_take_turns(open_site, kind):
    site = open_site(kind).load()
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(site.command, ["run"] * 2))
    assert [run.returncode for run in runs] == [0, 0], [run.stderr for run in runs]
    assert site.sql("SELECT COUNT(*), COUNT(DISTINCT model_version) FROM clean_runs") == [(2, 1)]
    assert site.one("SELECT COUNT(age) FROM clean") == 600


def test_a_duckdb_file_says_when_it_is_busy(open_site):
    site = open_site("duckdb").load()
    site.configure("[execution]\nwait_seconds = 1")
    with site.connect():
        assert "a DuckDB file admits one process" in site.command("explain", 1).stderr
    site.configure()
    with ThreadPoolExecutor() as pool, site.connect():
        waiting = pool.submit(site.command, "explain", 1)
        time.sleep(5)
        assert not waiting.done()
    assert "has not been published yet" in waiting.result().stderr


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_reader_with_a_grant_sees_all_old_or_all_new(open_site, kind):
    site = open_site(kind).load()
    site.run()
    reader = f"reader{servers.free_port()}"
    site.sql(
        f"CREATE ROLE {reader}",
        f"GRANT SELECT ON clean TO {reader}",
        f"GRANT SELECT ON clean_fills TO {reader}",
    )
    old = site.one("SELECT COUNT(*) FROM clean_fills")
    change_source(site)
    query = (
        "SELECT MIN(version), MAX(version), COUNT(*), (SELECT COUNT(*) FROM clean_fills) FROM clean"
    )
    with site.connect() as slow, ThreadPoolExecutor() as pool:
        slow.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        slow.exec_driver_sql(f"SET ROLE {reader}")
        seen = {tuple(slow.exec_driver_sql(query).one())}
        scored = pool.submit(site.score)
        while not scored.done():
            seen |= set(site.sql(query))
        assert scored.result().published
        assert tuple(slow.exec_driver_sql(query).one()) == (1, 1, 600, old)
    (new,) = site.sql(query)
    assert seen - {new} == {(1, 1, 600, old)}
    grants = (
        "role_table_grants WHERE grantee = '{}'"
        if kind == "postgres"
        else "table_privileges WHERE grantee LIKE '%{}%'"
    )
    assert site.one(f"SELECT COUNT(*) FROM information_schema.{grants.format(reader)}") == 2


def test_a_full_disk(sqlite, monkeypatch):
    sqlite.load().run()
    before, prepare = change_source(sqlite), SQLite.prepare

    def with_no_room(dialect, session):
        prepare(dialect, session)
        session.run("PRAGMA max_page_count = 1")  # SQLite raises this to the pages in use

    def fill_the_disk():
        sqlite.sql("VACUUM")
        patch.setattr(SQLite, "prepare", with_no_room)

    for step in ("stage_source", "fill_batch"):
        with monkeypatch.context() as patch:
            once_before(patch, score, step, fill_the_disk)
            with pytest.raises(TimvError, match="disk is full"):
                sqlite.score()
        assert sqlite.published() == before
    sqlite.score()
    assert_published_once_more(sqlite)


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_wrong_password_is_one_line_and_is_not_retried(open_site, kind):
    site = open_site(kind)
    site.url = site.url.replace(servers.PASSWORD, "wr0ng-pass")
    site.configure()
    done = site.command("run")
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot connect to the database")
    assert done.stderr.count("\n") == 1
    assert "wr0ng-pass" not in done.stdout + done.stderr
