"""A source in one database, and its output in another."""

import itertools
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import pytest
import sqlalchemy
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

from tests import servers
from tests.sites import CUSTOMERS, customers, declared_types, once_before
from timv.schemas.errors import TimvError
from timv.tasks import read_config, score
from timv.tasks.scoring.explain import explain
from timv.tasks.warehouse.dialects import base
from timv.tasks.warehouse.transfer import mirroring

ENGINES = ["sqlite", "postgres", "duckdb", "mariadb", "mysql9", "snowflake"]
NO_KNN = "[knn]\nenabled = false"
WORDS = ' it\'s "é漢😀" \\ \n,NULL '
JSON = '{"a": [1, 2.50, 12345678901234567890.5]}'
LONG = "1234567890123456789012345678.0123456789"
INSTANT = datetime(2024, 10, 27, 0, 30, 0, 123456, UTC)  # its local hour comes twice in Paris


def typed_values(kind):
    """By column: its type, its SQL, and the value that must arrive."""
    family = "mariadb" if kind.startswith("mysql") else kind

    def choose(usual, **others):
        return others.get(family, usual)

    words = WORDS.replace("'", "''")
    words = choose(words, **dict.fromkeys(("mariadb", "snowflake"), words.replace("\\", "\\\\")))
    moment = "'2024-10-27 02:30:00.123456+02:00'"
    return {
        "big": ("BIGINT", "-9223372036854775807", -(2**63) + 1),
        "huge": (
            choose("NUMERIC(20)", mariadb="BIGINT UNSIGNED", duckdb="UBIGINT", sqlite="TEXT"),
            "'18446744073709551615'",
            2**64 - 1,
        ),
        "money": ("DECIMAL(12, 2)", "1234567890.12", Decimal("1234567890.12")),
        "exact": (choose("DECIMAL(38, 10)", sqlite="TEXT"), f"'{LONG}'", Decimal(LONG)),
        "share": ("DOUBLE PRECISION", "0.30000000000000004e0", 0.1 + 0.2),
        "zoned": (
            choose("TIMESTAMPTZ", mariadb="TIMESTAMP(6) NULL", sqlite="TIMESTAMP"),
            choose(moment, mariadb="'2024-10-27 00:30:00.123456'"),
            INSTANT,
        ),
        "wall": (
            choose("TIMESTAMP", mariadb="DATETIME(6)"),
            "'1901-03-31 02:30:00.000001'",
            datetime(1901, 3, 31, 2, 30, 0, 1),
        ),
        "born": ("DATE", "'9999-12-31'", date(9999, 12, 31)),
        "doc": (
            choose("JSON", mariadb="LONGTEXT", snowflake="VARCHAR"),
            f"'{JSON}'",
            json.loads(JSON, parse_float=Decimal),
        ),
        "bytes": (
            choose("BLOB", postgres="BYTEA", snowflake="BINARY"),
            choose("X'00ff5c'", postgres=r"'\x00ff5c'", duckdb=r"'\x00\xFF\x5C'"),
            b"\x00\xff\\",
        ),
        "words": ("VARCHAR(40)", f"'{words}'", WORDS),
        "blank": ("VARCHAR(40)", "''", ""),
        "yes": ("BOOLEAN", "TRUE", True),
    }


def as_python(cell, like):
    """The cell in the form of the expected value, whichever exact type has held it."""
    match like:
        case bool():
            return bool(cell)
        case int() | Decimal():
            return Decimal(str(cell))
        case datetime():
            moment = pd.Timestamp(cell).to_pydatetime()
            return moment.replace(tzinfo=moment.tzinfo or like.tzinfo)
        case date():
            return date.fromisoformat(str(cell))
        case dict():
            return json.loads(cell, parse_float=Decimal)
        case bytes():
            return bytes(cell)
    return cell


def connect(origin, destination, more="", source='table = "src"', output=""):
    destination.path.write_text(
        f'[source]\nurl = "{origin.url}"\n{source}\n'
        f'[output]\nurl = "{destination.url}"\ntable = "clean"\n{output}\n{more}\n'
    )
    return destination


@pytest.fixture
def pair(open_site):
    def opened(one, other, *settings, **options):
        origin, destination = open_site(one, "raw"), open_site(other, "mart")
        return origin, connect(origin, destination, *settings, **options)

    return opened


@pytest.mark.parametrize(("one", "other"), list(itertools.product(ENGINES, repeat=2)))
def test_values_arrive_exactly_between_every_pair(pair, one, other):
    origin, destination = pair(one, other, NO_KNN)
    values = typed_values(one)
    columns = ", ".join(f"{name} {kind}" for name, (kind, _, _) in values.items())
    cells = ", ".join(sql for _, sql, _ in values.values())
    origin.sql(
        *["SET time_zone = '+00:00'"] * origin.is_mysql,
        f"CREATE TABLE src (id INTEGER PRIMARY KEY, {columns})",
        f"INSERT INTO src VALUES (1, {cells}), (2, {cells})",
        "INSERT INTO src (id) VALUES (3)",
    )
    destination.run()
    selected = ", ".join("CONCAT(doc, '')" if name == "doc" else name for name in values)
    first, _, last = destination.sql(f"SELECT {selected} FROM clean ORDER BY id")
    expected = {name: value for name, (_, _, value) in values.items()}
    found = map(as_python, first, expected.values(), strict=True)
    assert dict(zip(values, found, strict=True)) == expected
    assert {cell for cell, name in zip(last, values, strict=True) if name != "doc"} == {None}
    assert origin.tables() == {"src"}
    assert not destination.scratch()


@pytest.mark.parametrize("other", ["duckdb", "mariadb", "snowflake"])
def test_it_is_the_same_pipeline(pair, other):
    """The fills are those of a run inside the destination, and so are incremental runs."""
    source = 'table = "src"\nupdated_at = "version"'
    origin, destination = pair("postgres", other, source=source)
    origin.load()
    destination.run()
    origin.sql(
        "UPDATE src SET version = 2, age = NULL WHERE id < 5", "DELETE FROM src WHERE id = 9"
    )
    scored = destination.score()
    assert (scored.incremental, scored.tally.rows) == (True, 4)
    gap = explain(read_config(destination.path), ["1"]).gaps[0]
    assert gap.reproduced == gap.published.fill is not None
    moved = destination.frame("clean")

    destination.load().configure(source=source, output="local")
    destination.run()
    destination.sql(
        "UPDATE src SET version = 2, age = NULL WHERE id < 5", "DELETE FROM src WHERE id = 9"
    )
    destination.score()
    pd.testing.assert_frame_equal(moved, destination.frame("local"))


@pytest.mark.parametrize("source", ['table = "src"', 'query = "SELECT * FROM src"\nkey = "id"'])
@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_the_source_needs_only_select(pair, kind, source):
    origin, destination = pair(kind, "duckdb")
    reader = f"reader{servers.free_port()}"
    accounts = {
        "postgres": [
            f"CREATE ROLE {reader} LOGIN PASSWORD '{servers.PASSWORD}'",
            f"ALTER ROLE {reader} SET default_transaction_read_only = on",
        ],
        "mariadb": [f"CREATE USER {reader} IDENTIFIED BY '{servers.PASSWORD}'"],
    }
    origin.load().sql(*accounts[kind], f"GRANT SELECT ON src TO {reader}")
    origin.url = origin.url.replace("timv:", f"{reader}:")
    assert connect(origin, destination, source=source).run().tally.filled > 100
    types = dict(declared_types(destination, "clean"))
    assert (types["income"][-3:], types["score"], types["plan"]) == (",2)", "DOUBLE", "VARCHAR")


class Unheard(SQLiteDialect_pysqlite):
    name = "unheard"
    supports_statement_cache = True


@pytest.mark.parametrize("source", ['table = "src"', 'query = "SELECT * FROM src"\nkey = "id"'])
def test_any_database_that_sqlalchemy_reads_is_a_source(pair, source):
    registry.register("unheard", __name__, "Unheard")
    origin, destination = pair("sqlite", "postgres")
    origin.load().url = origin.url.replace("sqlite", "unheard")
    assert connect(origin, destination, source=source).run().tally.filled > 100
    before, after = origin.frame("src"), destination.frame("clean")
    assert after["income"].notna().all()
    known = before["income"].notna()
    assert (after["income"].astype(float) == before["income"])[known].all()
    with pytest.raises(TimvError, match=r"does not write to unheard: set output\.url"):
        connect(destination, origin).run()


def test_a_type_that_the_destination_lacks_is_text_and_a_late_value_counts(pair, monkeypatch):
    monkeypatch.setattr(base, "_FETCHED_CELLS", 100)
    origin, destination = pair("mariadb", "postgres", NO_KNN)
    origin.load(
        customers(200).assign(day="2024-01-31", flag=1), f"{CUSTOMERS}, day DATE, flag BOOL"
    )
    origin.sql("UPDATE src SET day = '0000-00-00', flag = 2 WHERE id = 200")
    destination.run()
    found = destination.sql("SELECT day, flag, COUNT(*) FROM clean GROUP BY 1, 2 ORDER BY 1")
    assert found == [("0000-00-00", 2, 1), ("2024-01-31", 1, 199)]


def test_numbers_that_are_kept_as_text_are_still_filled_as_numbers(pair):
    origin, destination = pair("postgres", "sqlite", NO_KNN)
    origin.load(columns=CUSTOMERS.replace("NUMERIC(9, 2)", "NUMERIC"))
    origin.sql("UPDATE src SET income = 20000.123456789012345678901234 WHERE id = 1")
    destination.run()
    assert (
        destination.one("SELECT income FROM clean WHERE id = 1") == "20000.123456789012345678901234"
    )
    fills = destination.sql("SELECT low, fill, high FROM clean_fills WHERE column_name = 'income'")
    assert len(fills) > 20
    assert all(low < float(fill) < high for low, fill, high in fills)


def test_within_one_kind_of_database_its_own_types_stay(pair):
    origin, destination = pair("postgres", "postgres", NO_KNN)
    origin.sql(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE TABLE src (id INT PRIMARY KEY, a INT[][], i INTERVAL, d DATE, n NUMERIC, m mood)",
        "INSERT INTO src VALUES (1, '{{1,2},{3,4}}', '1 year -2 days', 'infinity', 1.500, 'ok')",
    )
    destination.run()
    query = "SELECT ROW(id, a, i, d, n, m)::text FROM"
    assert destination.one(f"{query} clean") == origin.one(f"{query} src")
    declared = [kind for _, kind in declared_types(destination, "clean")]
    assert declared == ["integer", "integer[]", "interval", "date", "numeric", "text"]


def test_infinity_and_single_floats_are_not_rounded(pair):
    origin, destination = pair(
        "duckdb", "mariadb", "[knn]\nenabled = false\n[checks]\nmax_rejected = 1"
    )
    origin.sql(
        "CREATE TABLE src (id INT PRIMARY KEY, small FLOAT, wide DOUBLE)",
        "INSERT INTO src VALUES (1, 16777216, 'inf'), (2, 0.1, 1e-30)",
    )
    destination.run()
    both = "SELECT id, small, wide FROM clean UNION ALL SELECT id, small, wide FROM clean_rejects"
    rows = destination.sql(f"SELECT CAST(small AS DOUBLE), wide FROM ({both}) b ORDER BY id")
    assert [(small, float(wide)) for small, wide in rows] == [
        (2**24, math.inf),
        (0.10000000149011612, 1e-30),
    ]


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("note TEXT", ["'a'", "'a' || char(0)"], "'note' holds the NUL character"),
        ("mixed", ["'a'", "X'00'"], "'mixed' mixes bytes with other values"),
        (f"{'n' * 64} TEXT", ["'a'", "'b'"], "longer than the 63 bytes"),
    ],
)
def test_what_cannot_arrive_exactly_is_refused_by_name(pair, column, values, cause):
    origin, destination = pair("sqlite", "postgres")
    origin.sql(f"CREATE TABLE src ({column})", f"INSERT INTO src VALUES ({'), ('.join(values)})")
    with pytest.raises(TimvError, match=cause):
        destination.run()
    assert destination.tables() == set()


def test_keys_that_differ_in_case_or_spaces_stay_apart(pair):
    origin, destination = pair("postgres", "mariadb")
    keys = [f"{'kK'[n % 2]}{n // 4}{' ' * (n // 2 % 2)}" for n in range(200)]
    origin.load(customers(200).assign(id=keys), CUSTOMERS.replace("id INTEGER", "id TEXT"))
    destination.run()
    assert destination.one("SELECT COUNT(DISTINCT id) FROM clean") == 200


def test_the_sources_constraints_bind_the_fills_there_too(pair):
    origin, destination = pair("postgres", "duckdb", NO_KNN)
    frame = customers()
    frame["age"] = frame["age"] // 2 * 2
    origin.sql("CREATE FUNCTION sound(float8) RETURNS bool RETURN $1 < 100")
    origin.load(frame, f"{CUSTOMERS}, CHECK (age % 2 = 0), CHECK (sound(score))")
    destination.run()
    assert destination.sql("SELECT DISTINCT age % 2 FROM clean WHERE age > 0") == [(0,)]
    assert None in destination.reasons("age")
    (reason,) = destination.reasons("score")
    assert "cannot test" in reason


def test_the_output_is_one_moment_and_the_source_is_read_once(pair, monkeypatch):
    origin, destination = pair("postgres", "duckdb")
    origin.load()
    destination.run()
    before = destination.published()
    once_before(monkeypatch, score, "check_stage", lambda: origin.sql("DROP TABLE src"))
    destination.score()
    assert destination.published() == before


def test_a_new_output_starts_closed_where_the_sources_readers_are_unknown(pair):
    origin, destination = pair("sqlite", "postgres")
    origin.load()
    destination.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    assert "the output starts closed" in destination.run().warnings[0]
    assert not destination.one("SELECT has_table_privilege('public', 'clean', 'SELECT')")


def test_another_address_of_the_same_database_does_not_hide_a_loop(postgres):
    postgres.load().configure(NO_KNN)
    postgres.run()
    alias = sqlalchemy.make_url(postgres.url).update_query_dict({"application_name": "alias"})
    postgres.path.write_text(
        f'[source]\nurl = "{alias.render_as_string(False)}"\nquery = "SELECT * FROM clean"\n'
        f'[output]\nurl = "{postgres.url}"\ntable = "clean"'
    )
    with pytest.raises(TimvError, match="its own fills"):
        postgres.train()


def test_a_geometry_arrives_as_its_bytes(pair):
    origin, destination = pair("mariadb", "duckdb", NO_KNN)
    origin.sql(
        "CREATE TABLE src (id INT PRIMARY KEY, at POINT)", "INSERT INTO src VALUES (1, POINT(1, 2))"
    )
    destination.run()
    assert destination.one('SELECT "at" FROM clean') == origin.one("SELECT at FROM src")


def test_a_mistake_in_mid_stream_is_final_and_quotes_no_cell(pair):
    source = 'query = "SELECT id, plan::int AS plan FROM src"'
    origin, destination = pair("postgres", "duckdb", source=source)
    origin.load()
    with pytest.raises(TimvError, match="invalid input syntax") as raised:
        destination.run()
    assert type(raised.value) is TimvError
    assert "premium" not in str(raised.value)


@pytest.mark.usefixtures("quick_retries")
@pytest.mark.parametrize("step", ["_one_pass", "_shape_of_copy"])
def test_a_crash_of_the_servers_around_the_stream_loses_no_row(
    pair, postgres_server, monkeypatch, step
):
    origin, destination = pair("postgres", "postgres")
    origin.load()
    destination.run()
    before = destination.published()
    once_before(monkeypatch, mirroring, step, lambda: postgres_server.restart("immediate"))
    destination.score(accept_change=True)
    assert destination.published() == before
    assert not destination.scratch()


def test_a_query_on_a_replica_feeds_its_own_primary(postgres):
    """Like a standby, this connection can create nothing, and has the primary's identity."""
    replica = f"{postgres.load().url}?options=-cdefault_transaction_read_only%3Don"
    postgres.path.write_text(
        f'[source]\nurl = "{replica}"\nquery = "SELECT * FROM src"\n'
        f'[output]\nurl = "{postgres.url}"\ntable = "clean"'
    )
    assert postgres.run().tally.filled == postgres.score().tally.filled > 100


def test_a_table_of_text_alone_arrives(pair):
    origin, destination = pair("postgres", "duckdb")
    origin.load(customers()[["plan", "churned"]], "plan TEXT, churned TEXT")
    assert destination.run().tally.rows == 600
