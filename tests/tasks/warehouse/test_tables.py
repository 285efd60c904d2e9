"""Sources of every kind. One body runs against each database."""

import pandas as pd
import pytest

from tests.sites import CUSTOMERS, customers, declared_types
from timv.schemas.errors import TimvError
from timv.tasks import read_config
from timv.tasks.scoring.explain import explain

NO_KEY = CUSTOMERS.replace(" PRIMARY KEY", "")


def assert_clean_customers(site):
    source, clean = site.frame("src"), site.frame("clean")
    assert (
        clean[source.columns]
        .where(source.notna())
        .astype(source.dtypes)
        .equals(source.where(source.notna()))
    )
    assert clean[["age", "income", "score", "plan"]].notna().all().all()
    assert site.one("SELECT COUNT(*) FROM clean_fills") == source.isna().sum().sum()


def test_a_run_publishes_four_tables_that_agree(site):
    site.load().configure(model='target = "churned"')
    source = site.frame("src")
    scored = site.run()

    assert site.frame("src").equals(source)
    assert_clean_customers(site)
    assert declared_types(site, "clean")[:-3] == declared_types(site, "src")
    clean, fills = site.frame("clean").set_index("id"), site.frame("clean_fills")
    assert list(clean.columns[-3:]) == ["knn_prediction", "knn_confidence", "knn_distance"]
    assert site.reasons("churned") == {"target": source["churned"].isna().sum()}
    assert clean["churned"].isna().sum() == source["churned"].isna().sum()
    assert clean["knn_prediction"].isin(["yes", "no"]).all()
    assert (clean["knn_prediction"] == clean["churned"])[clean["churned"].notna()].mean() > 0.8
    assert (fills["model_version"] == scored.version).all()
    for gap in fills[fills["fill"].notna()].itertuples():
        published = clean.loc[gap.id, gap.column_name]
        if gap.column_name == "plan":
            assert published == gap.fill
            assert 0 < gap.confidence <= 1
        else:
            assert float(published) == pytest.approx(float(gap.fill), rel=1e-14)
            assert gap.low <= float(gap.fill) <= gap.high
    counts = "source_rows, output_rows, rejected_rows, cells_filled, model_version"
    assert site.sql(f"SELECT {counts} FROM clean_runs") == [
        (600, 600, 0, fills["fill"].count(), scored.version)
    ]
    assert not site.scratch()

    key = fills["id"][fills["fill"].notna()].iloc[0]
    found = explain(read_config(site.path), [str(key)])
    assert all(gap.reproduced == gap.published.fill for gap in found.gaps)
    assert any(gap.drivers for gap in found.gaps)
    assert str(key) not in [neighbour.key for neighbour in found.neighbours]
    mean = sum(neighbour.distance for neighbour in found.neighbours) / 15
    assert mean == pytest.approx(clean.loc[key, "knn_distance"], abs=1e-5)


def test_batch_size_changes_nothing_and_views_and_indexes_survive(site):
    site.load().configure(model="draws = true")
    site.run()
    first = site.published()
    site.sql(
        "CREATE VIEW older AS SELECT id FROM clean WHERE age > 50",
        "CREATE UNIQUE INDEX by_id ON clean (id)",
    )
    site.configure("[execution]\nbatch_rows = 97", model="draws = true")
    site.score()
    assert site.published() == first
    assert site.one("SELECT COUNT(*) FROM older") > 100
    site.sql("DROP INDEX by_id" + " ON clean" * (site.is_mysql))
    (cells,) = (name for name in site.tables() if "_cells_" in name)
    assert site.one(f"SELECT COUNT(*) FROM {cells}") == len(first[1])


def test_awkward_names(site):
    names = ["order", 'Naïve "size" %s', ":a b'c`; --", "x" * 63, "fill", "@"]
    frame = customers()[["id", "age", "income", "plan", "version", "score"]]
    types = ["INTEGER", "INTEGER", "DOUBLE PRECISION", "VARCHAR(9)", "INTEGER", "DOUBLE PRECISION"]
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    site.load(frame, ", ".join(map(" ".join, zip(quoted, types, strict=True))), '"Söurce %: 1"')
    output = 'Out "%s" ' + "y" * 54
    source = 'table = "Söurce %: 1"\nkey = ["order", "fill"]\nupdated_at = "fill"'
    site.configure(source=source, output=output)
    scored = site.run()
    assert scored.tally.filled == frame.isna().sum().sum()
    assert site.score().incremental
    table = '"' + output.replace('"', '""') + '"'
    assert (
        site.one(
            f"SELECT COUNT({quoted[1]}) + COUNT({quoted[2]}) + COUNT({quoted[3]}) FROM {table}"
        )
        == 1800
    )


def test_no_key_keeps_duplicates(site):
    frame = customers(300).assign(id=0)
    site.load(pd.concat([frame, frame[:50]]), NO_KEY)
    site.run()
    assert site.one("SELECT COUNT(*) FROM clean WHERE age IS NOT NULL") == 350
    fills = site.frame("clean_fills", "row_hash")
    assert not fills.duplicated(["row_hash", "row_ordinal", "column_name"]).any()
    assert (fills["row_ordinal"] == 2).sum() == frame[:50].isna().sum().sum()
    found = explain(read_config(site.path), [fills["row_hash"][0], str(fills["row_ordinal"][0])])
    assert (
        [gap.reproduced for gap in found.gaps] == [gap.published.fill for gap in found.gaps] != []
    )


@pytest.mark.parametrize(
    "source", ['table = "seen"', "query = \"SELECT * FROM src WHERE 'a%' <> ':b' -- all\\n;\""]
)
def test_a_view_or_a_query_with_a_composite_text_key(site, source):
    frame = customers()
    frame["region"], frame["code"] = frame["id"] % 7, "k'" + (frame["id"] // 7).astype(str)
    site.load(frame, f"{NO_KEY}, region INTEGER, code TEXT").sql(
        "CREATE VIEW seen AS SELECT * FROM src"
    )
    site.configure(source=f'{source}\nkey = ["region", "code"]')
    site.run()
    assert_clean_customers(site)
    assert declared_types(site, "clean")[:-1] == declared_types(site, "src")
    joined = "clean_fills f JOIN src s ON s.region = f.region AND s.code = f.code"
    assert (
        site.one(f"SELECT COUNT(*) FROM {joined} WHERE column_name = 'age' AND s.age IS NULL")
        == frame["age"].isna().sum()
    )


@pytest.mark.parametrize("kind", ["postgres", "duckdb", "mariadb"])
def test_other_schemas(open_site, kind):
    site = open_site(kind)
    site.sql('CREATE SCHEMA "Raw %"', "CREATE SCHEMA mart")
    site.load(table='"Raw %".src')
    site.path.write_text(
        f'[source]\nurl = "{site.url}"\nschema = "Raw %"\ntable = "src"\n[output]\nschema ='
        ' "mart"\ntable = "src"'
    )
    site.run()
    site.score()
    assert site.one("SELECT COUNT(age) FROM mart.src") == 600
    assert site.one("SELECT COUNT(DISTINCT id) FROM mart.src_fills") > 100


def test_a_bad_key_is_refused_before_anything_is_written(site):
    site.load(customers().assign(version=lambda f: f["id"].clip(upper=598)))
    for key, cause in (("version", "duplicates"), ("age", "holds NULLs")):
        site.configure(source=f'table = "src"\nkey = ["{key}"]')
        with pytest.raises(TimvError, match=f"'{key}'.*{cause}"):
            site.run()
    assert site.tables() == {"src"}
    assert not (site.folder / "models").exists()


def test_what_is_not_timvs_is_refused_with_the_way_out(site):
    site.load().sql(
        "CREATE TABLE clean (id INTEGER)",
        "CREATE VIEW named AS SELECT id, age AS knn_distance FROM src",
    )
    for settings, message in (
        ({}, "did not create it: name another output.table"),
        ({"output": "src"}, "the output is the source.*another output.table"),
        ({"source": 'table = "named"', "output": "other"}, "'knn_distance'.*rename it"),
        ({"source": 'table = "scr"'}, "does not exist: did you mean 'src'"),
    ):
        site.configure(**settings)
        with pytest.raises(TimvError, match=message):
            site.run()
    assert site.tables() == {"src", "clean", "named"}


def test_columns_added_dropped_and_retyped(site):
    site.load().run()
    site.sql(
        "ALTER TABLE src ADD COLUMN extra INTEGER", "UPDATE src SET extra = id % 5 WHERE id > 20"
    )
    scored = site.score()
    assert scored.asks_for_retrain
    assert site.one("SELECT COUNT(extra) FROM clean") == 580
    assert site.reasons("extra") == {"added since training": 20}

    before = site.published()
    site.sql("DROP TABLE src")
    site.load(
        customers().drop(columns="score"),
        CUSTOMERS.replace("score DOUBLE PRECISION,", "")
        .replace("age INTEGER", "age BIGINT")
        .replace("id INTEGER", "id BIGINT"),
    )
    with pytest.raises(TimvError, match=r"'age' went from.*'score' was dropped"):
        site.score()
    assert site.published() == before

    assert site.train().promoted
    site.score()
    assert sorted(declared_types(site, "clean")[:]) == sorted(
        [
            *declared_types(site, "src"),
            *[t for t in declared_types(site, "clean") if t[0] == "knn_distance"],
        ]
    )
    assert site.one("SELECT COUNT(age) FROM clean") == 600
    assert (
        site.one("SELECT COUNT(*) FROM clean_fills")
        == customers().drop(columns="score").isna().sum().sum()
    )
    assert len([name for name in site.tables() if "_cells_" in name]) == 1


def test_sentinels_rules_and_rejects(site):
    site.load().sql(
        "UPDATE src SET income = -1 WHERE id <= 20",
        "UPDATE src SET plan = 'n/a', churned = '?' WHERE id = 21",
        "UPDATE src SET income = -5, age = 200 WHERE id IN (30, 31)",
    )
    rules = (
        "[columns.income]\nmissing = [-1]\nmin = 0\n[columns.age]\nmax = 120\n"
        '[columns.plan]\nmissing = ["n/a"]\n[columns.churned]\nmissing = "?"\nfill = false\n'
    )
    site.configure(rules)
    site.run()
    assert site.sql("SELECT id, timv_reason FROM clean_rejects ORDER BY id") == [
        (key, "age is above max 120; income is below min 0") for key in (30, 31)
    ]
    assert site.one("SELECT COUNT(*) FROM clean WHERE income > 0") == 598
    assert site.sql("SELECT churned FROM clean WHERE id = 21 AND plan <> 'n/a'") == [(None,)]
    originals = site.sql(
        "SELECT original FROM clean_fills WHERE original IS NOT NULL ORDER BY id, column_name"
    )
    assert [text[:2] for (text,) in originals] == ["-1"] * 20 + ["?", "n/"]

    before = site.published()
    site.sql("UPDATE src SET age = 200 WHERE id > 590")
    with pytest.raises(
        TimvError, match=r"12 of 600 rows break the contract \(age is above max 120 in 12"
    ):
        site.score()
    assert site.published() == before
    assert not site.scratch()


def test_incremental_runs_equal_a_full_rebuild(site):
    site.load().sql(
        "UPDATE src SET age = 200 WHERE id IN (1, 2, 3)",
        "UPDATE src SET version = NULL WHERE id = 9",
    )
    settings = {
        "source": 'table = "src"\nupdated_at = "version"',
        "model": 'target = "churned"\ndraws = true',
    }
    site.configure("[columns.age]\nmax = 120", **settings)
    assert not site.run().incremental
    site.sql(
        "DELETE FROM src WHERE id IN (1, 10, 11)",
        "UPDATE src SET age = NULL, version = 0 WHERE id IN (2, 20)",  # a late commit
        "UPDATE src SET age = 300, version = 2 WHERE id = 21",
    )
    site.load(customers(605, seed=1)[600:], None)
    before = site.published()
    preview = site.score(dry_run=True)
    again = preview.refilled_rows  # those with no age, which gives the plan
    assert (preview.tally.rows - again, preview.replaced_rows - again) == (9, 7)
    assert preview.source_rows == 602
    assert site.published() == before

    assert site.score().tally == preview.tally
    patched = site.published()
    assert site.sql("SELECT id FROM clean_rejects ORDER BY id") == [(3,), (21,)]
    assert site.score(full=True).tally.rows == 602
    assert site.published() == patched

    site.configure("[columns.age]\nmax = 120\nfill = false", **settings)
    assert not site.score().incremental
    site.train()
    assert not site.score().incremental


def test_training_samples_the_whole_table_repeatably(site):
    from timv.tasks.training.sample import Sample

    frame = customers(6000)
    frame.loc[[10, 2000, 5990], "churned"] = "odd"
    site.load(frame).configure(
        "[knn]\nreference_rows = 400", model='training_rows = 400\ntarget = "churned"'
    )
    first, second = (Sample(read_config(site.path)) for _ in range(2))
    keys = first.rows.keys["id"].astype(int)
    assert first.rows.keys.equals(second.rows.keys)
    assert 350 < len(keys) < 550
    assert 2600 < keys.mean() < 3400
    weights = first.labelled.extras["weight"].groupby(first.labelled.values["churned"]).sum()
    assert weights["odd"] == 3
    assert weights["no"] == pytest.approx((frame["churned"] == "no").sum(), rel=0.15)


def test_a_database_with_no_dialect_is_refused_with_the_way_out(sqlite):
    sqlite.url = "mssql://127.0.0.1/shop"
    sqlite.configure()
    with pytest.raises(TimvError, match=r"does not write to mssql.*output\.path"):
        sqlite.run()


def test_files_through_duckdb(open_site):
    site = open_site("duckdb")
    customers().to_csv(site.folder / "customers.csv", index=False)
    customers().to_parquet(site.folder / "customers.parquet")
    for form in ("csv", "parquet"):
        site.configure(
            source=f'query = "SELECT * FROM \'customers.{form}\'"\nkey = "id"', output=form
        )
        site.run()
        assert site.one(f"SELECT COUNT(age) FROM {form}") == 600
