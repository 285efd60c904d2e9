"""A folder of configurations as one project."""

import os
import subprocess
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests import servers
from tests.conftest import needs
from tests.flows.test_deployment import QUICK, Api
from tests.sites import TIMV, customers
from timv import flows
from timv.schemas.errors import ProjectFailed, TimvError
from timv.tasks import read_config

DBT = str(Path(__file__).parents[2] / "build/dbt/bin/dbt")


def project(site, defaults="", **tables):
    """Each table is given by the lines of its source, and publishes `<name>_clean`."""
    folder = site.folder / f"project{servers.free_port()}"
    folder.mkdir()
    (folder / "_defaults.toml").write_text(f'[source]\nurl = "{site.url}"\nkey = "id"\n{defaults}')
    (folder / "pyproject.toml").write_text('[project]\nname = "theirs"')
    for name, source in tables.items():
        (folder / f"{name}.toml").write_text(
            f'[source]\n{source}\n[output]\ntable = "{name}_clean"'
        )
    return folder


def test_a_files_own_settings_stand_over_the_shared_ones(sqlite):
    shared = 'table = "src"\n[knn]\nneighbours = 3\nenabled = false'
    folder = project(
        sqlite, shared, a='path = "a.csv"\n[knn]\nenabled = true', b='query = "SELECT 1"'
    )
    a, b = (read_config(folder / f"{name}.toml") for name in "ab")
    assert (a.source.url, a.source.key, a.knn.neighbours, a.knn.enabled) == (None, ["id"], 3, True)
    assert (b.source.table, b.source.database_url, b.knn.enabled) == (None, sqlite.url, False)


def test_tables_run_in_order_and_a_failure_stops_only_its_followers(postgres):
    postgres.load()
    folder = project(
        postgres,
        a='query = "SELECT * FROM b_clean WHERE id > 100"',
        b='table = "c_clean"',
        c='table = "src"',
        d='table = "absent"',
        e='table = "src"\nafter = "d"',
        f="tabel =",
    )
    done = postgres.command("run", folder)
    assert done.returncode == 1
    assert done.stderr.endswith("error: 3 of 6 tables failed or were skipped: 'd', 'f', 'e'\n")
    assert "Published 3 of 6 tables." in done.stdout
    assert "d: the source absent" in done.stdout
    assert "e: skipped, as it follows 'd'" in done.stdout
    assert "f: f.toml: not valid TOML" in done.stdout
    assert postgres.sql("SELECT COUNT(*), COUNT(age) FROM a_clean") == [(500, 500)]

    for name in "def":
        (folder / f"{name}.toml").unlink()
    postgres.sql("CREATE VIEW young AS SELECT * FROM b_clean", "DELETE FROM src WHERE id > 590")
    (folder / "a.toml").write_text('[source]\ntable = "young"\n[output]\ntable = "young_clean"')
    assert [run.name for run in flows.run_project(folder)] == ["c", "b", "a"]
    assert postgres.one("SELECT COUNT(*) FROM young_clean") == 590
    assert postgres.command("models", folder).stdout.count("current") == 3
    assert postgres.command("models", folder, "prune").stdout.count("nothing to prune") == 3


def test_a_circle_and_a_shared_output_are_named(sqlite):
    folder = project(
        sqlite.load(),
        a='table = "b_clean"',
        b='table = "a_clean"',
        c='table = "src"',
        d='table = "src"',
    )
    (folder / "e.toml").write_text((folder / "d.toml").read_text())
    with pytest.raises(ProjectFailed) as raised:
        flows.run_project(folder)
    errors = {run.name: run.error for run in raised.value.runs}
    assert "in a circle" in errors["a"]
    assert (errors["c"], errors["d"]) == (None, "d.toml and e.toml have the same output")
    with pytest.raises(TimvError, match="is a folder"):
        flows.run(folder)


def test_one_files_output_is_anothers_source(sqlite):
    folder = project(sqlite.load())
    (folder / "z.toml").write_text('[source]\ntable = "src"\n[output]\npath = "lake/first"')
    (folder / "a.toml").write_text(
        '[source]\npath = "lake/first"\n[output]\npath = "second.parquet"'
    )
    assert [run.name for run in flows.run_project(folder)] == ["z", "a"]
    assert pq.read_table(folder / "second.parquet").column_names == [*customers(), "knn_distance"]


@pytest.mark.parametrize(
    ("kind", "schema", "options"),
    [
        ("sqlite", "main", []),
        ("postgres", "public", ["--output-url", "duckdb:///mart.duckdb"]),
        ("snowflake", "public", ["--output-path", "lake"]),
    ],
)
def test_init_drafts_a_project_for_the_tables_with_gaps(open_site, kind, schema, options):
    site = open_site(kind).load().load(customers(gaps=0), table="whole").load(table='"Odd one"')
    site.run()
    site.sql("CREATE TABLE ours (timv_x INTEGER)", "INSERT INTO ours VALUES (NULL)")
    url = "sqlite:///warehouse.db" if kind == "sqlite" else site.url
    said = site.command("init", "--url", url, "--schema", schema, *options).stdout
    assert "Wrote _defaults.toml, odd_one.toml, src.toml in timv-project." in said
    assert "it has no gaps" in said
    assert "timv needs the column name" in said, said
    own = tomllib.loads((site.folder / "timv-project/src.toml").read_text())
    assert own["source"] == {"table": "src", "key": ["id"]}
    done = site.command("run", "timv-project")
    assert "Published 2 of 2 tables." in done.stdout, done.stdout + done.stderr
    assert (site.folder / "mart.duckdb").exists() == (kind == "postgres")
    assert (site.folder / "lake/src_clean.parquet").exists() == (kind == "snowflake")


def test_a_served_project_keeps_its_order_on_a_schedule(sqlite, prefect_api):
    daily = '[schedule]\nscore = "0 6 * * *"'
    folder = project(sqlite.load(), daily, first='table = "src"', again='table = "first_clean"')
    with (folder / "again.toml").open("a") as file:
        file.write('\n[schedule]\nscore = "0 7 * * 1"')
    schedules = {own.full_name: len(own.schedules or ()) for own in flows.deployments(folder)}
    assert {name: count for name, count in schedules.items() if count} == {
        f"timv-project/{folder.name}": 2
    }
    assert [run.name for run in flows.run_project(folder, schedule="0 6 * * * UTC")] == ["first"]
    api, log = Api(prefect_api), sqlite.folder / "log"
    with (
        log.open("w") as output,
        servers.process([TIMV, "serve", folder], output=output, env=os.environ | QUICK),
    ):
        name = f"timv-project/{folder.name}"
        servers.eventually(
            lambda: api.post("/deployments/filter", deployments={"name": {"any_": [folder.name]}})
        )
        api.start(name)
        servers.eventually(lambda: api.runs_of(folder.name, "COMPLETED"), what="the project's run")
    assert sqlite.one("SELECT COUNT(*) FROM first_clean_runs") == 2
    assert sqlite.one("SELECT COUNT(*) FROM again_clean") == 600
    said = sqlite.command("remove", "--config", folder / "again.toml", "--yes").stdout
    assert "timv-run/again_clean" in said
    assert not api.post("/deployments/filter", deployments={"name": {"any_": ["again_clean"]}})


def test_dbt_reads_the_outputs_through_the_sources_file(open_site):
    site = open_site("duckdb").load()
    site.sql('ALTER TABLE src RENAME score TO "{{ 1 / 0 }}"')
    folder = project(site, "[output]\nflags = true", a='table = "src"')
    (folder / "b.toml").write_text('[source]\ntable = "src"\n[output]\npath = "b.parquet"')
    flows.run_project(folder)
    models = site.folder / "models"
    models.mkdir()
    assert site.command("dbt", folder, "--out", "models/timv.yml").returncode == 0
    (models / "filled.sql").write_text(
        "SELECT a.id FROM {{ source('timv', 'a_clean') }} a"
        " JOIN {{ source('timv_2', 'b_fills') }} f ON f.id = a.id AND f.column_name = 'age'"
        " WHERE a.timv_filled LIKE 'age%'"
    )
    quiet = "flags: {send_anonymous_usage_stats: false}"
    (site.folder / "dbt_project.yml").write_text(f"name: shop\nprofile: shop\n{quiet}")
    (site.folder / "profiles.yml").write_text(
        "shop: {target: dev, outputs: {dev: {type: duckdb, path: warehouse.db}}}"
    )
    done = subprocess.run([needs(DBT), "build"], cwd=site.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "WARNING" not in done.stdout
    assert site.one("SELECT COUNT(*) FROM filled") == customers()["age"].isna().sum()


def test_shared_settings_of_a_column_stay_whatever_it_is_called(sqlite):
    own = 'table = "src"\n[columns.path]\npredictor = false'
    config = read_config(project(sqlite, "[columns.url]\nfill = false", a=own) / "a.toml")
    assert (config.rules("url").fill, config.rules("path").predictor) == (False, False)


def test_the_order_follows_the_database_and_not_its_address(sqlite):
    alias = 'url = "sqlite:///../warehouse.db"\ntable = "z_clean"'
    folder = project(sqlite.load(), a=alias, z='table = "src"')
    assert [run.name for run in flows.run_project(folder)] == ["z", "a"]
