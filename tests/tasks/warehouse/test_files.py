"""CSV and Parquet files, as people and spreadsheets save them."""

import re
import tomllib
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pytest

from tests.sites import customers
from timv.schemas.errors import TimvError, Transient
from timv.tasks.project.settings import parse_config
from timv.tasks.runtime.config_file import read_config
from timv.tasks.scoring.extraction import stage_source
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.sql import rows_of
from timv.tasks.warehouse.staging import copying

CLEAN = "id,amount,branch,note,day\n" + "".join(
    f"{n},{'' if n % 4 == 1 else 1000 + n * 2.25},0{n % 3},{'ab'[n % 2]},2024-02-{n + 1:02d}\n"
    for n in range(20)
)
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = [
    (n, None if n % 4 == 1 else 1000 + n * 2.25, f"0{n % 3}", "ab"[n % 2], date(2024, 2, n + 1))
    for n in range(20)
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(params=["path", "query"])
def read(request, tmp_path):
    """The rows that timv sees in a file, by each route, in a folder with an awkward name."""
    folder = tmp_path / "Smith, J's [x] a=1"
    folder.mkdir()

    def rows(content, **csv):
        (folder / "s.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        source = {"path": "s.csv"}
        if request.param == "query":
            source = {"url": "duckdb:///f.duckdb", "query": "SELECT s.* FROM 's.csv'"}
        settings = {"source": source | {"csv": csv}, "output": {"table": "clean"}}
        warehouse = Warehouse(parse_config(settings, folder / "timv.toml").dataset)
        with warehouse.session() as session:
            return list(map(tuple, session.rows(rows_of(session.dialect.source().alias("s")))))

    return rows


SAVED = {
    "clean": CLEAN,
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a column called rowid": CLEAN.replace("id,", "rowid,"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "points for thousands": GERMAN.replace(";10", ";1.0"),
    "commas for thousands": re.sub(r",1(0[\d.]+)", r',"1,\1"', CLEAN),
    "spaces after commas": CLEAN.replace(",", ", "),
    "stray spaces": CLEAN.replace(",a,2024-02-01", ", a ,2024-02-01 "),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "a title": "Sales by branch\n\n" + CLEAN,
    "a padded title": "Sales,,,,\nPrinted,today,,,\n,,,,\n" + CLEAN,
    "sep=": "sep=;\n" + GERMAN,
    "blank lines": f"{HEADER}\n   \n{BODY},,,,\n,,,,\n\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas, but for the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "whole numbers as floats": re.sub(r"(?m)^(\d+),", r"\1.0,", CLEAN),
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "n/a", "?", "NULL", "#N/A")},
}


@pytest.mark.parametrize("form", SAVED)
def test_each_form_reads_as_the_clean_file(read, form):
    assert read(SAVED[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("7,1015.75,", "7,"), "line 9 of s.csv has fewer cells"),
        (CLEAN.replace("1015.75", "1,015.75"), "line 9 of s.csv has more cells"),
        (CLEAN.replace(",a,", ",é,").encode("latin-1"), "line 2 of s.csv is not UTF-8"),
        (CLEAN.encode("utf-16"), "s.csv is not UTF-8"),
        (CLEAN.replace("\n", "\r\n", 3), "mixes Windows and Unix line ends"),
        (BODY, "line 1 of s.csv looks like data"),
        (f"{HEADER}\nno.,EUR,,,\n{BODY}", "units"),
        (f"{CLEAN}Total,{sum(row[1] or 0 for row in EXPECTED)},,,\n", "total of 'amount'"),
        ("a;b\n1;1,234\n2;5,678\n", "'b' could have either decimal mark"),
        ("", "s.csv is empty"),
    ],
)
def test_what_is_broken_or_ambiguous_is_named(read, content, message):
    with pytest.raises(TimvError, match=message):
        read(content)


def test_settings_answer_what_the_file_cannot(read):
    assert read("a;b\n1;1,234\n", decimal=",") == [(1, 1.234)]
    assert read("a;b\n1;1,234\n", decimal=".") == [(1, 1234)]
    assert read("a,b\n1,é\n".encode("latin-1"), encoding="latin-1") == [(1, "é")]
    assert read("a,b\n1,2\n2,-\n", nulls=["-"]) == [(1, 2), (2, None)]


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("204", "204.49", 204.49),
        ("12", "007", "007"),
        ("1", "+4930123456", "+4930123456"),
        ("1", "9007199254740993", 2**53 + 1),
        ("1", "123456789012345678901", Decimal(123456789012345678901)),
        ("1.5", "1234567890123456.78", Decimal("1234567890123456.78")),
        ("1.5", "0.30000000000000004", 0.1 + 0.2),
        ("1.5", "1e400", "1e400"),
        ("401.1", "401.10", "401.10"),
        ("1234", "12E3", "12E3"),
        ("yes", "no", "no"),
        ("x", "'quoted'", "'quoted'"),
        ("x", "# no comment", "# no comment"),
        ("x", " indented", " indented"),
        ("DE", "NA", "NA"),
        ("01/02/2024", "03/04/2024", "03/04/2024"),
        ("2024-01-01", "2024-01-01 10:30:00", datetime(2024, 1, 1, 10, 30)),
    ],
)
def test_a_value_that_comes_late_is_not_changed(read, usual, late, expected):
    assert read("v,n\n" + f"{usual},1\n" * 25_000 + f"{late},2\n")[-1] == (expected, 2)


@pytest.fixture
def folder(sqlite):
    sqlite.path.unlink()
    return sqlite


def published(site, name, query):
    with duckdb.connect(site.folder / f"{name}.duckdb", read_only=True) as database:
        return database.sql(query).fetchall()


def test_init_pins_the_reading_for_tomorrows_file(folder):
    frame, file = customers(), folder.folder / "Kunden 2024.CSV"
    frame.to_csv(file, index=False, sep=";", decimal=",", na_rep="n/a")
    assert folder.command("init", "--path", file.name, "--key", "id").returncode == 0
    pinned = tomllib.loads(folder.path.read_text())["source"]["csv"]
    assert (pinned["separator"], pinned["decimal"], pinned["nulls"]) == (";", ",", ["n/a"])
    assert (pinned["types"]["age"], pinned["types"]["income"]) == ("BIGINT", "DOUBLE")
    assert "in Kunden_2024_clean.duckdb" in folder.command("run").stdout
    query = "SELECT income FROM Kunden_2024_clean ORDER BY id"
    incomes = published(folder, "Kunden_2024_clean", query)
    assert all(
        old != old or old == new for old, (new,) in zip(frame["income"], incomes, strict=True)
    )

    frame.assign(income=frame["income"].round().astype("Int64")).to_csv(
        file, index=False, sep=";", decimal=",", na_rep="n/a"
    )
    assert folder.run().training is None
    frame.assign(age=frame["age"].astype(float).mask(frame["id"] == 7, 30.5)).to_csv(
        file, index=False, sep=";", decimal=","
    )
    with pytest.raises(TimvError, match=r"data row 7 of Kunden 2024\.CSV, 'age'.*\"DOUBLE\""):
        folder.run()


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_pattern_joins_files_by_column_name(folder, form, monkeypatch, tmp_path_factory):
    frame, elsewhere = customers(), tmp_path_factory.mktemp("elsewhere")
    parts = {folder.folder: [frame[:300], frame[300:].iloc[:, ::-1]], elsewhere: [frame[:9]]}
    for place, frames in parts.items():
        for number, part in enumerate(frames):
            getattr(part, f"to_{form}")(place / f"part{number}.{form}", index=False)
    monkeypatch.chdir(elsewhere)
    query = f"url = 'duckdb:///clean.duckdb'\nquery = \"FROM read_{form}('part*.{form}')\""
    for source in (f'path = "part*.{form}"', query)[: 2 if form == "csv" else 1]:
        folder.path.write_text(f'[source]\n{source}\nkey = "id"\n[output]\ntable = "clean"')
        folder.train()
        folder.score()
        found = published(folder, "clean", "SELECT COUNT(age), MAX(age), MAX(id) FROM clean")
        assert found == [(600, 79, 600)]


def test_a_query_with_options_of_its_own_sees_the_whole_file(folder, monkeypatch, tmp_path_factory):
    (folder.folder / "s.csv").write_text("v\n" + "1\n" * 25_000 + "1.49\n")
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    open("s.csv", "w").close()
    source = {"url": "duckdb:///f.duckdb", "query": "FROM read_csv('s.csv', delim = ',')"}
    warehouse = Warehouse(
        parse_config({"source": source, "output": {"table": "o"}}, folder.path).dataset
    )
    with warehouse.session() as session:
        assert session.value(f"SELECT MAX(v) FROM {session.dialect.source().name} s") == 1.49


def test_a_file_that_changes_while_it_is_read_is_read_again(folder, monkeypatch):
    file, stage_rows = folder.folder / "s.csv", copying._copy_rows
    customers().to_csv(file, index=False)
    folder.path.write_text('[source]\npath = "s.csv"\n[output]\ntable = "clean"')
    config, version = read_config(folder.path), folder.train().version

    def overtaken(*arguments):
        customers(700).to_csv(file, index=False)
        stage_rows(*arguments)

    monkeypatch.setattr(copying, "_copy_rows", overtaken)
    with pytest.raises(Transient, match="changed while"):
        stage_source(config, Store(config).manifest(version), dry_run=True, full=False)
