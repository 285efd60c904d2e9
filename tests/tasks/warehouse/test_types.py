"""Values of every type come through unchanged, and fills fit their columns."""

import pandas as pd
import pytest

from tests.sites import CUSTOMERS, customers, declared_types
from timv.schemas.errors import TimvError
from timv.tasks.warehouse.dialects.types import typed

EXOTIC = {
    "postgres": {
        "NUMERIC(38, 10)": "1234567890123456789012345678.0123456789",
        "uuid": "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
        "jsonb": """'{"a": [1, 2.50]}'""",
        "integer[][]": "'{{1,2},{3,4}}'",
        "interval": "'1 year 2 days 00:00:00.000003'",
        "bytea": r"'\x00ff'",
        "date": "'infinity'",
        "timestamptz": "'2024-03-31 01:30:00.123456+02'",
        "real": "0.1",
        'text COLLATE "C"': "'é'",
        "point": "'(1,2)'",
    },
    "duckdb": {
        "DECIMAL(38, 10)": "1234567890123456789012345678.0123456789",
        "UUID": "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
        "INTEGER[][]": "[[1, 2], [3]]",
        "STRUCT(a INTEGER)": "{a: 1}",
        "INTERVAL": "'1 year 2 days'",
        "BLOB": r"'\x00\xFF'",
        "DATE": "'infinity'",
        "TIMESTAMPTZ": "'2024-03-31 01:30:00.123456+02'",
        "HUGEINT": "170141183460469231731687303715884105727",
        "FLOAT": "0.1",
    },
    "mariadb": {
        "DECIMAL(38, 10)": "1234567890123456789012345678.0123456789",
        "JSON": """'{"a": [1, 2.50]}'""",
        "TIMESTAMP(6) NULL": "'2024-03-31 01:30:00.123456'",
        "DATE": "'0000-00-00'",
        "BLOB": "X'00ff'",
        "BIT(9)": "b'100000001'",
        "BIGINT UNSIGNED": "18446744073709551615",
        "FLOAT": "0.1",
        "VARCHAR(5) CHARACTER SET latin1": "'é'",
    },
    "sqlite": {
        "BLOB": "X'00ff'",
        "DATETIME": "'2024-03-31T01:30:00+02:00'",
        "": "'007'",
        "REAL": "9e999",
    },
}


@pytest.mark.parametrize("key", ["id INTEGER PRIMARY KEY", "id INTEGER"])
def test_observed_values_of_any_type_are_unchanged(site, key):
    family = "mariadb" if site.is_mysql else site.kind
    exotic = {"BIGINT": str(2**53 + 1)} | EXOTIC[family]
    names = [f"c{place}" for place in range(len(exotic))]
    rows = [
        f"({n}, {', '.join(v if (n + p) % 4 else 'NULL' for p, v in enumerate(exotic.values()))})"
        for n in range(40)
    ]
    site.sql(
        f"CREATE TABLE src ({key}, {', '.join(map(' '.join, zip(names, exotic, strict=True)))})",
        f"INSERT INTO src VALUES {', '.join(rows)}",
    )
    site.run()
    assert declared_types(site, "clean")[: 1 + len(names)] == declared_types(site, "src")
    text = {"mariadb": "HEX(CONCAT({}))", "sqlite": "quote({})"}.get(family, "CAST({} AS TEXT)")
    for name in names:
        before, after = (text.format(f"{table}.{name}") for table in ("src", "clean"))
        same = (
            f"SELECT COUNT(*) FROM src JOIN clean USING (id) WHERE src.{name} IS NOT NULL AND"
            f" {before} = {after}"
        )
        assert site.one(same) == 30, name


def test_fills_fit_their_types_and_nan_is_a_gap(site):
    if site.kind == "postgres":
        site.sql(
            "CREATE TYPE size AS ENUM ('s', 'm')",
            "CREATE DOMAIN price AS NUMERIC(6, 2) CHECK (VALUE > 0)",
        )
    types = {"postgres": ("size", "price"), "sqlite": ("TEXT", "NUMERIC(6, 2)")}
    size, price = types.get(site.kind, ("ENUM('s', 'm')", "NUMERIC(6, 2)"))
    n = pd.Series(range(300))
    frame = pd.DataFrame({
        "id": n, "children": (n % 3).astype("Int64"), "member": (n % 3 > 0).astype("boolean"),
        "size": (n % 3).map({0: "s", 1: "m", 2: "m"}), "price": (n * 1.37 + 1).round(2),
        "tag": (n % 3).map({0: "NA", 1: "", 2: "a\\'"}),
        "weight": (n / 10).round(1), "big": (n % 3 * 10**17).astype("Int64"),
    })  # fmt: skip
    for place, name in enumerate(frame.columns[1:]):
        frame[name] = frame[name].mask(n % 11 == place)
    columns = (
        f"children SMALLINT, member BOOLEAN, size {size}, price {price}, tag VARCHAR(3), weight"
        " FLOAT4, big BIGINT"
    )
    site.load(frame, f"id INTEGER PRIMARY KEY, {columns}")
    if not site.is_mysql:  # which has no NaN
        site.sql("UPDATE src SET weight = 'NaN' WHERE id = 20")
    site.run()
    clean = site.frame("clean")
    assert clean.notna().all().all()
    assert (clean["children"] == n % 3).all()
    assert (clean["member"] == (n % 3 > 0)).all()
    assert (clean["big"] == n % 3 * 10**17).all()
    assert (clean["tag"] == (n % 3).map({0: "NA", 1: "", 2: "a\\'"})).all()
    assert set(clean["size"]) == {"s", "m"}
    numbers = site.sql(
        "SELECT column_name, fill FROM clean_fills WHERE column_name IN ('price', 'weight')"
    )
    assert all(
        len(fill.partition(".")[2]) <= {"price": 2, "weight": 1}[name] for name, fill in numbers
    )
    if not site.is_mysql:
        assert site.one("SELECT original FROM clean_fills WHERE id = 20").lower() == "nan"


@pytest.mark.parametrize("columns", [CUSTOMERS, ", ".join(f"{name} TEXT" for name in customers(1))])
def test_sqlite_after_a_csv_import(sqlite, columns):
    frame = customers().astype("str").fillna({"age": "", "income": " ", "score": ""})
    frame.loc[4, "age"] = "forty"
    sqlite.load(frame, columns).configure(source='table = "src"\nkey = "id"')
    sqlite.run()
    assert sqlite.sql("SELECT age, timv_reason FROM clean_rejects") == [
        ("forty", "age is not a number")
    ]
    clean = sqlite.frame("clean", "id + 0")
    truth = customers(gaps=0).drop(index=4)
    assert clean["age"].astype(int).corr(truth["age"].reset_index(drop=True).astype(int)) > 0.99
    assert clean["income"].astype(float).min() > 0


def test_many_nulls_before_the_first_value(site):
    frame = customers(11_000, gaps=0)
    frame.loc[:4999, "score"] = None
    site.load(frame).configure("[knn]\nenabled = false\n[execution]\nbatch_rows = 2000")
    site.run()
    assert declared_types(site, "clean") == declared_types(site, "src")
    assert site.frame("clean")["score"].corr(frame["age"].astype(float)) > 0.9


@pytest.mark.parametrize(
    ("syntax", "declared", "expected"),
    [
        ("mysql", "enum('red','orange','(5)') COLLATE utf8mb4_bin", ("text", None, None)),
        ("mysql", "set('a','b')", ("other", None, None)),
        ("mysql", "int(10) unsigned zerofill", ("integer", 0, None)),
        ("mysql", "tinyint(1)", ("boolean", None, None)),
        ("mysql", "decimal(6,2) unsigned", ("decimal", 2, None)),
        ("mysql", "float unsigned", ("float", None, None)),
        ("mysql", "point", ("other", None, None)),
        ("postgres", "character varying(7)", ("text", None, 7)),
        ("postgres", "timestamp(3) with time zone", ("time", None, None)),
        ("postgres", "time without time zone", ("other", None, None)),
        ("postgres", "numeric(6,-2)", ("decimal", None, None)),
        ("postgres", "int4range", ("other", None, None)),
        ("postgres", "interval day to second", ("other", None, None)),
        ("postgres", "oid", ("other", None, None)),
        ("duckdb", "ENUM('a]', 'orange')", ("text", None, None)),
        ("duckdb", "INTEGER[3]", ("other", None, None)),
        ("duckdb", "UHUGEINT", ("integer", 0, None)),
        ("sqlite", "NVARCHAR(10)", ("text", None, 10)),
    ],
)
def test_declared_types_are_parsed(syntax, declared, expected):
    column = typed("c", declared, syntax)
    assert (column.kind, column.scale, column.max_length) == expected


def test_sqlite_types_that_say_nothing_are_settled_by_the_values(sqlite):
    sqlite.load(table="raw").sql("CREATE TABLE src AS SELECT * FROM raw")
    assert ("income", "NUM") in declared_types(sqlite, "src")
    sqlite.run()
    assert sqlite.one("SELECT COUNT(low) FROM clean_fills WHERE column_name = 'income'") > 30


def test_words_for_null_among_numbers_are_gaps_on_every_database(site):
    frame = customers()
    words = frame["id"].map(lambda n: ["NA", " n/a", "?", ""][n % 4])
    texts = frame["income"].astype("str").fillna(words)
    zips = (frame["id"] % 3).map({0: "01234", 1: "90210", 2: "NA"})
    releases = (frame["id"] % 3).map({0: "1.1", 1: "1.10", 2: "NA"})
    columns = (
        CUSTOMERS.replace("NUMERIC(9, 2)", "VARCHAR(9)") + ", zip VARCHAR(5), build VARCHAR(5)"
    )
    site.load(frame.assign(income=texts, zip=zips, build=releases), columns).run()
    clean, known = site.frame("clean"), frame["income"].notna()
    assert clean["income"][known].tolist() == texts[known].tolist()
    assert clean["income"].astype(float).corr(customers(gaps=0)["income"]) > 0.98
    assert (clean["zip"].tolist(), clean["build"].tolist()) == (zips.tolist(), releases.tolist())
    originals = site.sql("SELECT DISTINCT original FROM clean_fills WHERE low > 1000")
    assert {word for (word,) in originals} == set(words)

    site.sql("UPDATE src SET income = 'plenty' WHERE id = 1")
    site.configure('[columns.income]\ntype = "number"\nmissing = [-1]')
    site.run()
    assert site.sql("SELECT id, timv_reason FROM clean_rejects") == [(1, "income is not a number")]


def test_a_number_too_large_for_a_double_is_kept(postgres):
    postgres.load(columns=CUSTOMERS.replace("NUMERIC(9, 2)", "NUMERIC"))
    postgres.sql("UPDATE src SET income = CASE id WHEN 1 THEN 1e400 ELSE 1e-400 END WHERE id < 3")
    postgres.run()
    assert postgres.sql("SELECT id FROM clean WHERE income > 1e6 OR income IS NULL") == [(1,)]


def test_odd_text_in_sqlite_works_or_is_named(sqlite):
    sqlite.load().sql("UPDATE src SET churned = 'n' || char(0) || 'o' WHERE churned = 'no'")
    sqlite.run()
    assert {word for (word,) in sqlite.sql("SELECT churned FROM clean")} == {"yes", "n\0o"}
    sqlite.sql("UPDATE src SET plan = CAST(X'e9' AS TEXT) WHERE id = 1")
    with pytest.raises(TimvError, match="UTF-8 column 'plan'"):
        sqlite.run()
    sqlite.configure(source='table = "SRC"')
    with pytest.raises(TimvError, match="did you mean 'src'"):
        sqlite.train()
