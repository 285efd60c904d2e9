"""`timv forget` and `timv remove`."""

import struct
import subprocess
from uuid import UUID

import duckdb
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tests.sites import CUSTOMERS, TIMV, customers
from tests.tasks.warehouse.test_transfer import connect
from timv.tasks import read_config
from timv.tasks.store.versions import Store

KEY, PLAN, SCORE = "person-zq7", "zq7plan", 4.123456789012
TRACES = KEY.encode(), PLAN.encode(), repr(SCORE).encode(), struct.pack("<d", SCORE)


def with_the_person(site):
    frame = customers().assign(id=lambda rows: "person-" + rows["id"].astype(str))
    frame.loc[5, ["id", "plan", "score", "income"]] = KEY, PLAN, SCORE, None
    return site.load(frame, CUSTOMERS.replace("id INTEGER", "id VARCHAR(20)"))


def traces_in(folder, spared=()):
    """The files that hold one. Parquet is compressed, so it is also read."""

    def content(file):
        rows = str(pq.read_table(file).to_pylist()) if file.suffix == ".parquet" else ""
        return file.read_bytes() + rows.encode()

    files = (file for file in folder.rglob("*") if file.is_file() and file.name not in spared)
    return [file.name for file in files if any(trace in content(file) for trace in TRACES)]


def answer(site, reply, *words):
    return subprocess.run(
        [TIMV, *words], cwd=site.folder, input=reply, capture_output=True, text=True
    )


def test_forget_asks_first_and_leaves_no_trace_in_the_store_or_the_tables(open_site):
    origin = with_the_person(open_site("sqlite", "raw"))
    sqlite = connect(origin, open_site("sqlite", "mart"))
    sqlite.run()
    sqlite.train()
    store = Store(read_config(sqlite.path))
    store.files.create("versions/20200101-000000-dead/model.json", KEY.encode())  # never finished
    assert "the source still has that key" in sqlite.command("forget", KEY, "--yes").stderr
    origin.sql(f"DELETE FROM src WHERE id = '{KEY}'")

    declined = answer(sqlite, "n\n", "forget", KEY)
    assert declined.returncode == 1
    assert "and clean has 1." in declined.stdout
    assert "Rollback targets: 1 now, and 0 afterwards." in declined.stdout
    assert sorted(traces_in(sqlite.folder)).count("model.json") == 3

    assert "Forgotten." in answer(sqlite, "y\n", "forget", KEY).stdout
    assert traces_in(sqlite.folder, spared=["raw.db"]) == []
    assert (
        store.versions()
        == [store.state().current]
        == [sqlite.one("SELECT MAX(model_version) FROM clean_fills")]
    )
    assert sqlite.one("SELECT COUNT(age) FROM clean") == 599
    assert sqlite.score().published


def test_forget_reaches_a_person_with_many_rows_and_a_held_rollback(sqlite):
    """Such a person is a segment, which the store's history names."""
    frame = customers(900).assign(plan=[PLAN, "ann", "bob"] * 300)
    frame.loc[frame["plan"] == PLAN, "income"] = None
    sqlite.load(frame).configure(source='table = "src"\nkey = ["plan", "id"]\ntime = false')
    sqlite.run()
    sqlite.train()
    sqlite.command("models", "rollback")
    assert "00000001.json" in traces_in(sqlite.folder / "models")
    sqlite.sql(f"DELETE FROM src WHERE plan = '{PLAN}'")
    assert "and clean has 300." in sqlite.command("forget", PLAN, "--yes").stdout
    assert traces_in(sqlite.folder / "models") == []
    assert sqlite.command("models", "history").stdout.count("to forget a row") == 1


@pytest.mark.parametrize("output", ["clean.parquet", "clean"])
def test_forget_reaches_files_and_their_old_versions(sqlite, output):
    sqlite.path.write_text(
        f'[source]\nurl = "{sqlite.url}"\ntable = "src"\n[output]\npath = "{output}"'
    )
    with_the_person(sqlite).run()
    sqlite.score()
    assert any(name.endswith(".parquet") for name in traces_in(sqlite.folder))
    sqlite.sql(f"DELETE FROM src WHERE id = '{KEY}'")
    assert "Forgotten." in sqlite.command("forget", KEY, "--yes").stdout
    assert traces_in(sqlite.folder, spared=["warehouse.db"]) == []
    assert "Published with model" in sqlite.command("explain", "person-4").stdout
    assert sqlite.score().published
    if output == "clean":
        assert len(DeltaTable(sqlite.folder / output).to_pyarrow_table(engine="datafusion")) == 599


def test_remove_shows_its_list_and_spares_all_else(any_site):
    site = any_site.load()
    site.configure(output="other")
    site.run()
    others, folders = site.tables(), set((site.folder / "models").iterdir())
    site.configure()
    site.run()
    ours = site.tables() - others
    declined = answer(site, "n\n", "remove")
    assert set(declined.stdout.split()) >= ours >= {"clean", "clean_fills", "clean_runs"}
    assert site.tables() == others | ours
    assert "Removed." in answer(site, "y\n", "remove").stdout
    assert (site.tables(), set((site.folder / "models").iterdir())) == (others, folders)


def test_remove_leaves_a_table_that_timv_did_not_make(sqlite):
    sqlite.load().load(table="clean")
    assert "nothing of clean to remove" in sqlite.command("remove", "--yes").stdout
    assert sqlite.tables() == {"src", "clean"}


@pytest.mark.parametrize(
    "output", ['path = "out/clean.parquet"', 'path = "out/clean"', 'table = "clean"']
)
def test_remove_takes_the_files_too(sqlite, output):
    customers().to_csv(sqlite.folder / "raw.csv", index=False)
    sqlite.path.write_text(f'[source]\npath = "raw.csv"\n[output]\n{output}')
    sqlite.run()
    assert "Removed." in sqlite.command("remove", "--yes").stdout
    left = {
        file.name for file in sqlite.folder.rglob("*") if file.is_file() and file.stat().st_size > 2
    }
    assert left == {"raw.csv", "timv.toml"}


def test_remove_refuses_an_output_that_someone_has_replaced(sqlite):
    sqlite.load().run()
    sqlite.sql("DROP TABLE clean", "CREATE TABLE clean AS SELECT 'precious' AS mine")
    assert "which timv did not create" in sqlite.command("remove", "--yes").stderr
    assert sqlite.one("SELECT mine FROM clean") == "precious"


def test_remove_keeps_a_duckdb_file_that_holds_anything_else(sqlite):
    customers().to_csv(sqlite.folder / "raw.csv", index=False)
    sqlite.path.write_text('[source]\npath = "raw.csv"\n[output]\ntable = "clean"')
    sqlite.run()
    with duckdb.connect(sqlite.folder / "clean.duckdb") as theirs:
        theirs.execute("CREATE VIEW answer AS SELECT 42")
    assert "Removed." in sqlite.command("remove", "--yes").stdout
    with duckdb.connect(sqlite.folder / "clean.duckdb") as theirs:
        assert theirs.execute("SHOW TABLES").fetchall() == [("answer",)]


def test_others_files_in_a_delta_folder_and_a_source_are_spared(sqlite):
    settings = f'[source]\nurl = "{sqlite.url}"\ntable = "src"\n[output]\npath = "lake"'
    sqlite.load().path.write_text(settings)
    sqlite.run()
    customers().to_parquet(sqlite.folder / "lake/mine.parquet")
    assert "check its spelling" in sqlite.command("forget", 999, "--yes").stdout
    sqlite.path.write_text(settings.replace('"lake"', '"lake/inner.parquet"'))
    assert "inside a Delta table" in sqlite.command("run").stderr
    sqlite.path.write_text('[source]\npath = "lake"\n[output]\npath = "lake"')
    assert "covers the output" in sqlite.command("remove", "--yes").stderr
    sqlite.path.write_text(settings)
    assert "Removed." in sqlite.command("remove", "--yes").stdout
    assert [file.name for file in sqlite.folder.glob("lake*/*")] == ["mine.parquet"]


def test_forget_takes_no_option_for_a_key_and_a_uuid_in_any_case(sqlite):
    keys = [str(UUID(int=0xABC * n)) for n in range(600)]
    sqlite.load(customers().assign(id=keys), CUSTOMERS.replace("id INTEGER", "id TEXT"))
    assert "No such option" in sqlite.command("forget", "--dry-run", "--yes").stderr
    assert "still has that key" in sqlite.command("forget", keys[1].upper(), "--yes").stderr


def test_remove_never_drops_the_source(sqlite):
    sqlite.load().run()
    sqlite.configure(source='table = "clean"')
    assert "the output is the source" in sqlite.command("remove", "--yes").stderr
    assert "clean" in sqlite.tables()
