"""Snowflake, on a stand-in. That is laxer, so the statements are held to the documented rules."""

import re
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import pairwise

import pytest
import sqlglot
from snowflake.connector import SnowflakeConnection
from snowflake.connector.cursor import SnowflakeCursor
from sqlglot import exp

from tests.sites import CUSTOMERS, customers, once_before
from tests.tasks.scoring.test_series import load as load_readings
from timv.schemas.errors import Busy, TimvError
from timv.tasks import read_config
from timv.tasks.scoring.explain import explain
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.dialects import lease
from timv.tasks.warehouse.dialects.snowflake import known_name, stored_name
from timv.tasks.warehouse.lock import SCORING, locked
from timv.tasks.warehouse.output import publishing

DDL, DML = ("CREATE", "ALTER", "DROP"), ("INSERT", "UPDATE", "DELETE", "COPY")
# Each is in Snowflake's SQL reference. The stand-in also runs any function of DuckDB's.
FUNCTIONS = {
    *"ABS CAST COALESCE COLLATE COUNT CURRENT_DATABASE CURRENT_SCHEMA DATEADD DATE_PART".split(),
    *"HASH HEX_ENCODE LENGTH LOWER MAX MD5 MIN NULLIF REGEXP_LIKE REPLACE ROUND".split(),
    *"ROW_NUMBER SUBSTR SUM SYSDATE TO_JSON TRIM CURRENT_VERSION".split(),
    *"VARCHAR NUMBER DECIMAL TIMESTAMP_NTZ TIMESTAMP_TZ".split(),
}


@pytest.fixture
def snowflake(open_site):
    return open_site("snowflake")


def record_statements(monkeypatch):
    """By connection, from now on."""
    log, execute = defaultdict(list), SnowflakeCursor.execute

    def noting(cursor, sql, *arguments, **options):
        log[cursor.connection].append(sql.strip())
        return execute(cursor, sql, *arguments, **options)

    def ending(verb, real):
        return lambda connection: (real(connection), log[connection].append(verb))[0]

    monkeypatch.setattr(SnowflakeCursor, "execute", noting)
    for verb in ("commit", "rollback"):
        real = getattr(SnowflakeConnection, verb)
        monkeypatch.setattr(SnowflakeConnection, verb, ending(verb.upper(), real))
    return log


def breaches(statements):
    """Of one connection."""
    changes, commits_itself = [], "ALTER SESSION SET AUTOCOMMIT = TRUE" in statements
    for sql in statements:
        if sql.startswith(("COMMIT", "ROLLBACK")):
            changes = []
        elif sql.startswith(DML) and not commits_itself:
            changes.append(sql)
        elif sql.startswith((*DDL, "PUT")) and any('"CLEAN' in change[:40] for change in changes):
            yield "DDL or an upload inside the publish"
        yield from breaches_in(sql)
    if changes:
        yield "a transaction is left open"


def breaches_in(sql):
    if len(sql.encode()) > 1_000_000:
        yield "a statement is over 1 MB"
    if re.match(r"CREATE (UNIQUE )?INDEX|ANALYZE|SET |LOCK |SAVEPOINT", sql):
        yield "Snowflake has no such statement"
    if not sql.startswith(("SELECT", "WITH", "CREATE TRANSIENT", "CREATE VIEW", *DML[:3])):
        return
    tree = sqlglot.parse_one(sql, "snowflake")
    if any(not window.args.get("order") for window in tree.find_all(exp.Window)):
        yield "ROW_NUMBER has no ORDER BY"
    if any(len(values.expressions) > 1 for values in tree.find_all(exp.Values)):
        yield "rows are not uploaded in bulk"
    tokens = sqlglot.tokenize(sql, "snowflake")
    for token, after in pairwise(tokens):
        is_called = token.token_type == sqlglot.TokenType.VAR and after.text == "("
        if token.text in ("~", "FILTER") or (is_called and token.text.upper() not in FUNCTIONS):
            yield f"{token.text} is not on the list"


def test_the_rules_notice_each_breach():
    log = [
        'DELETE FROM "CLEAN"',
        "CREATE INDEX i ON t (a)",
        "SELECT ROW_NUMBER() OVER (), isnan(a)",
        "INSERT INTO t VALUES (1), (2)",
    ]
    assert len(set(breaches(log))) == 6


@pytest.mark.parametrize("table", ["keyed", "keyless", "series"])
def test_every_statement_keeps_snowflakes_rules(snowflake, monkeypatch, table):
    if table == "series":
        load_readings(snowflake)
    else:
        snowflake.load(
            customers().assign(total=lambda rows: rows["age"] + rows["income"]),
            f"{CUSTOMERS}, total NUMERIC(9, 2)",
        )
        source = 'updated_at = "version"' if table == "keyed" else "key = []"
        snowflake.configure("[columns.age]\nmax = 120", f'table = "src"\n{source}')
    log = record_statements(monkeypatch)
    snowflake.run()
    if table != "series":
        snowflake.sql("UPDATE src SET age = 200, version = 2 WHERE id = 1")
    assert snowflake.score().incremental == (table == "keyed")
    assert {breach for own in log.values() for breach in breaches(own)} == set()
    every = [sql for own in log.values() for sql in own]
    assert all(
        any(sql.startswith(start) for sql in every)
        for start in ("PUT", "COPY INTO", 'DELETE FROM "CLEAN"')
    )


def test_a_publish_that_fails_is_rolled_back_whole(snowflake, monkeypatch):
    snowflake.load().run()
    snowflake.sql("UPDATE src SET version = 2")
    before, log = snowflake.published(), record_statements(monkeypatch)
    monkeypatch.setattr(
        publishing, "audit_output", lambda session, *_: session.run("SELECT absent")
    )
    with pytest.raises(TimvError):
        snowflake.score()
    assert {breach for own in log.values() for breach in breaches(own)} == set()
    assert (snowflake.published(), snowflake.one("SELECT COUNT(*) FROM clean_runs")) == (before, 1)


def test_of_two_runs_with_one_number_only_one_publishes(snowflake, monkeypatch):
    """Snowflake enforces no primary key, so the stand-in's is taken away."""
    snowflake.load().run()
    snowflake.sql(
        "CREATE TABLE copied AS SELECT * FROM clean_runs",
        "DROP TABLE clean_runs",
        "ALTER TABLE copied RENAME TO clean_runs",
    )
    before = snowflake.published()
    snowflake.sql("UPDATE src SET version = 2")
    rival = (
        "INSERT INTO clean_runs (run_number, timv_details) SELECT 2, timv_details FROM clean_runs"
    )
    once_before(monkeypatch, publishing, "audit_inputs", lambda: snowflake.sql(rival))
    with pytest.raises(TimvError, match="another run published"):
        snowflake.score()
    assert snowflake.published() == before


def test_a_lease_is_renewed_while_its_run_lives_and_ends_after_its_death(snowflake, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    warehouse = Warehouse(read_config(snowflake.path).dataset)
    with ExitStack() as held:
        first = held.enter_context(locked(warehouse, SCORING, 0))
        time.sleep(3)
        with pytest.raises(Busy):
            held.enter_context(locked(warehouse, SCORING, 0))
        assert not first.is_lost()
        with monkeypatch.context() as frozen:
            frozen.setattr(lease.LeaseRow, "renew", lambda _: True)
            second = held.enter_context(locked(warehouse, SCORING, 30))
        assert (first.is_lost(), second.is_lost()) == (True, False)


@pytest.mark.parametrize(
    "stored", ["AGE", "age", "Age", '"age"', '""age""', '"AGE"', "a b", "É", "1A"]
)
def test_each_name_has_its_own_spelling(stored):
    assert stored_name(known_name(stored)) == stored


def test_analysts_need_no_quotes_and_quoted_names_stay(snowflake):
    snowflake.load(columns=CUSTOMERS.replace("id I", '"id" I').replace("income", '"low"'))
    snowflake.configure("[columns.'\"low\"']\nmin = 0", 'table = "SRC"')
    snowflake.run()
    query = 'SELECT c."id" FROM CLEAN c JOIN clean_fills f ON f."id" = c."id" WHERE f.low < c."low"'
    (key,), *_ = snowflake.sql(f"{query} AND column_name = '\"low\"' AND knn_distance > 0")
    gaps = explain(read_config(snowflake.path), [str(key)]).gaps
    assert all(gap.reproduced == gap.published.fill for gap in gaps)


def test_a_key_may_be_a_reserved_word(snowflake):
    snowflake.load(columns=CUSTOMERS.replace("id I", '"ORDER" I')).run()
    assert snowflake.one('SELECT COUNT("ORDER") FROM clean_fills') > 100


def test_semi_structured_values_are_unchanged(snowflake):
    snowflake.load().sql(
        "ALTER TABLE src ADD COLUMN doc VARIANT",
        "UPDATE src SET doc = OBJECT_CONSTRUCT('a', plan) WHERE id % 9 > 0",
    )
    snowflake.run()
    query = "SELECT id, TO_JSON(doc) FROM {} ORDER BY id"
    assert snowflake.sql(query.format("clean")) == snowflake.sql(query.format("src"))
