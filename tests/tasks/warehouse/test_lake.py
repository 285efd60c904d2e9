"""Parquet files and Delta tables as sources and outputs, on a disk and on S3."""

import io
import shutil
import stat
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fsspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.sites import customers
from timv import flows
from timv.schemas.errors import TimvError
from timv.tasks import read_config
from timv.tasks.scoring.explain import explain
from timv.tasks.warehouse.dialects import duckdb
from timv.tasks.warehouse.lake.published_files import PublishedFile

pytestmark = pytest.mark.usefixtures("prefect_api")
ROWS = pa.Table.from_pandas(customers(), preserve_index=False).replace_schema_metadata()


def write(location, rows=ROWS):
    if location.endswith(".parquet"):
        with fsspec.open(location, "wb") as file:
            pq.write_table(rows, file)
    else:
        write_deltalake(location, rows, mode="overwrite")


def read(location):
    if not location.endswith(".parquet"):
        return DeltaTable(location).to_pyarrow_table(engine="datafusion")
    with fsspec.open(location, use_listings_cache=False) as file:
        return pq.read_table(file)


def configure(folder, source, output, more='key = "id"'):
    folder.mkdir(exist_ok=True)
    (folder / "timv.toml").write_text(
        f'[source]\npath = "{source}"\n{more}\n[output]\npath = "{output}"\n'
    )
    return folder / "timv.toml"


@pytest.fixture(params=["disk", "s3"])
def lake(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "s3" else f"{tmp_path}/lake"


@pytest.mark.parametrize(
    ("source", "output"), [(".parquet", ".parquet"), ("", ""), ("", ".parquet")]
)
def test_from_files_to_files(tmp_path, lake, source, output):
    write(f"{lake}/raw{source}")
    path = configure(
        tmp_path,
        f"{lake}/raw{source}",
        f"{lake}/clean{output}",
        'key = "id"\nupdated_at = "version"',
    )
    filled = flows.run(path).tally.filled
    write(f"{lake}/raw{source}", ROWS.slice(10))
    assert flows.run(path).incremental

    clean, fills, rejects, runs = (
        read(f"{lake}/clean{part}{output}").to_pandas()
        for part in ("", "_fills", "_rejects", "_runs")
    )
    before = ROWS.slice(10).to_pandas().set_index("id")
    after = clean.set_index("id").sort_index()[before.columns]
    pd.testing.assert_frame_equal(after.where(before.notna()), before, check_dtype=False)
    assert after[["age", "income", "score"]].notna().all().all()
    assert (len(fills), len(rejects)) == (before.isna().sum().sum(), 0)
    assert runs.sort_values("run_number")["cells_filled"].tolist() == [filled, 0]
    location = f"{lake}/clean{output}"
    assert (pl.read_parquet if output else pl.read_delta)(location).height == 590
    gap = explain(read_config(path), [str(fills.dropna(subset="fill")["id"].iloc[0])]).gaps[0]
    assert gap.reproduced == gap.published.fill


def test_csv_and_partitioned_parquet_on_s3_go_to_a_database(postgres, bucket):
    for year, part in ((2023, ROWS.slice(0, 300)), (2024, ROWS.slice(300))):
        write(f"{bucket}/raw/year={year}/0.parquet", part)
    customers().to_csv(f"{bucket}/raw.csv", index=False)
    for name, pattern in {"a": "raw/*/*.parquet", "b": "raw.csv"}.items():
        postgres.path.write_text(
            f'[source]\npath = "{bucket}/{pattern}"\n'
            f'[output]\nurl = "{postgres.url}"\ntable = "{name}"'
        )
        postgres.run()
    assert postgres.sql("SELECT year, COUNT(age) FROM a GROUP BY 1 ORDER BY 1") == [
        (2023, 300),
        (2024, 300),
    ]
    assert postgres.one("SELECT COUNT(income) FROM b") == 600


@pytest.mark.parametrize("output", ["clean.parquet", "clean.delta"])
def test_no_type_is_rounded_on_its_way_to_a_file(open_site, output):
    site = open_site("duckdb")
    instant = datetime(2024, 1, 1, 0, 0, 0, 1, UTC)
    values = {
        "170141183460469231731687303715884105727::HUGEINT": str(2**127 - 1),
        "18446744073709551615::UBIGINT": 2**64 - 1,
        "1234567890123456789012345678.0123456789": Decimal(
            "1234567890123456789012345678.0123456789"
        ),
        "INTERVAL '1 month 00:00:00.000003'": "1 month 00:00:00.000003",
        "TIMESTAMPTZ '2024-01-01 05:45:00.000001+05:45'": instant,
        "TIMESTAMP '2024-01-01 00:00:00.000001'": instant.replace(tzinfo=None),
        "TIME '01:02:03'": time(1, 2, 3) if "parquet" in output else "01:02:03",
        "DATE '0001-01-01'": date.min,
        "[{a: 0.1::DOUBLE, b: 'x, ''y'' NULL'}, NULL]": [{"a": 0.1, "b": "x, 'y' NULL"}, None],
        r"'\x00\xFF'::BLOB": b"\x00\xff",
        "{BIT: 1, UINT: 2}": {"BIT": 1, "UINT": 2},
        "'a'::ENUM('a', 'b')": "a",
    }
    columns = ", ".join(f"{sql} AS c{place}" for place, sql in enumerate(values))
    site.sql(f"CREATE TABLE src AS SELECT 1 AS id, {columns}")
    site.path.write_text(
        f'[source]\nurl = "{site.url}"\ntable = "src"\nkey = "id"\n'
        f'[output]\npath = "{output}"\n[knn]\nenabled = false'
    )
    site.run()
    (row,) = read(f"{site.folder}/{output}").to_pylist()
    assert list(row.values())[1:] == list(values.values())


def test_a_parquet_files_own_types_come_back(tmp_path):
    odd = pa.table({
        "id": [1, 2],
        "nanos": pa.array([1700000000123456789, None], pa.timestamp("ns", "UTC")),
        "small": pa.array([255, None], pa.uint8()),
        "nothing": pa.nulls(2),
    })  # fmt: skip
    write(f"{tmp_path}/raw.parquet", odd)
    flows.run(configure(tmp_path, "raw.parquet", "clean.parquet"))
    clean = read(f"{tmp_path}/clean.parquet").sort_by("id")
    assert [cells[0] for cells in clean.columns[:3]] == [cells[0] for cells in odd.columns[:3]]
    write(f"{tmp_path}/raw.parquet", odd.append_column("vast", pa.array([1, 2], pa.decimal256(60))))
    with pytest.raises(TimvError, match="'vast' is a decimal of over 38 digits"):
        flows.run(tmp_path / "timv.toml")


@pytest.mark.parametrize("output", ["clean.parquet", "clean"])
def test_a_reader_never_sees_half_an_output(tmp_path, output):
    write(f"{tmp_path}/raw.parquet")
    path = configure(tmp_path, "raw.parquet", output)
    flows.run(path)
    write(f"{tmp_path}/raw.parquet", ROWS.slice(100))
    seen, done = set(), threading.Event()

    def keep_reading():
        while not done.is_set():
            try:
                if output == "clean":
                    seen.add(len(read(f"{tmp_path}/clean")))
                else:
                    seen.add(len(pq.read_table(io.BytesIO((tmp_path / output).read_bytes()))))
            except Exception as error:
                seen.add(repr(error))

    reader = threading.Thread(target=keep_reading)
    reader.start()
    try:
        flows.run(path)
    finally:
        done.set()
        reader.join()
    assert seen == {600, 500}


def test_a_failure_between_two_files_is_mended_by_the_next_run(tmp_path, monkeypatch):
    write(f"{tmp_path}/raw.parquet")
    path = configure(tmp_path, "raw.parquet", "clean.parquet", 'key = "id"\nupdated_at = "version"')
    flows.run(path)
    write(f"{tmp_path}/raw.parquet", ROWS.slice(100))
    reveal = PublishedFile.reveal

    def fail_at_the_output(file, *arguments):
        if file.location.endswith("clean.parquet"):
            raise OSError("No space left on device")
        reveal(file, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(PublishedFile, "reveal", fail_at_the_output)
        with pytest.raises(TimvError, match="No space left"):
            flows.run(path)
    assert [len(read(f"{tmp_path}/clean{part}.parquet")) for part in ("", "_runs")] == [600, 1]
    assert not list(tmp_path.glob(".*.draft"))
    flows.run(path)
    assert [len(read(f"{tmp_path}/clean{part}.parquet")) for part in ("", "_runs")] == [500, 2]


@pytest.mark.parametrize("suffix", [".parquet", ""])
def test_another_machine_goes_on_from_the_files_and_the_store(tmp_path, bucket, suffix):
    write(f"{bucket}/raw.parquet")
    more = f'key = "id"\nupdated_at = "version"\n[model]\nstore = "{bucket}/models"'
    one, other = (
        configure(tmp_path / n, f"{bucket}/raw.parquet", f"{bucket}/clean{suffix}", more)
        for n in "ab"
    )
    version = flows.run(one).version
    write(f"{bucket}/raw.parquet", ROWS.slice(5))
    assert flows.run(other).version == version
    assert not flows.run(one).incremental
    assert len(read(f"{bucket}/clean_runs{suffix}")) == 3
    shutil.rmtree(one.parent / ".timv")
    write(f"{bucket}/raw.parquet", ROWS.slice(500))
    with pytest.raises(TimvError, match="rows"):
        flows.run(one)
    assert len(read(f"{bucket}/clean{suffix}")) == 595


@pytest.mark.parametrize(
    ("theirs", "source", "output", "cause"),
    [
        ("clean.parquet", "raw.parquet", "clean.parquet", "timv did not write it"),
        ("clean_fills", "raw.parquet", "clean", "timv did not write it"),
        ("clean/part-0.parquet", "raw.parquet", "clean", "timv did not write it"),
        ("other.parquet", "*.parquet", "clean.parquet", "covers the output"),
        ("other.parquet", "raw.parquet", "raw.parquet", "covers the output"),
        ("other.parquet", "raw.parquet", "clean.csv", "must end in .parquet"),
    ],
)
def test_what_is_not_timvs_is_never_replaced(tmp_path, theirs, source, output, cause):
    for name in ("raw.parquet", theirs):
        write(f"{tmp_path}/{name}")
    with pytest.raises(TimvError, match=cause):
        flows.run(configure(tmp_path, source, output, "key = []"))
    assert len(read(f"{tmp_path}/{theirs}").columns) == len(ROWS.columns)


def test_a_new_file_is_private_and_a_replaced_one_keeps_its_readers(tmp_path):
    write(f"{tmp_path}/raw.parquet")
    path, output = configure(tmp_path, "raw.parquet", "clean.parquet"), tmp_path / "clean.parquet"
    flows.run(path)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (output, tmp_path / ".timv")] == [0o600, 0o700]
    output.chmod(0o644)
    flows.run(path)
    assert stat.S_IMODE(output.stat().st_mode) == 0o644


@pytest.mark.parametrize(
    ("one", "other", "is_exact"),
    [
        (pa.array([7]), pa.array([0.5]), True),
        (pa.array([2**53 + 1]), pa.array([0.5]), False),
        (
            pa.array([Decimal("1.5")], pa.decimal128(38, 18)),
            pa.array([1], pa.decimal128(38)),
            False,
        ),
    ],
)
def test_files_that_disagree_on_a_type_are_never_rounded(tmp_path, one, other, is_exact):
    for key, cells in enumerate((one, other)):
        write(f"{tmp_path}/raw/{key}.parquet", pa.table({"id": [key], "amount": cells}))
    path = configure(tmp_path, "raw/*.parquet", "clean.parquet")
    if is_exact:
        flows.run(path)
        assert sorted(read(f"{tmp_path}/clean.parquet")["amount"].to_pylist()) == [0.5, 7]
    else:
        with pytest.raises(TimvError, match=r"'amount' is .* would be rounded"):
            flows.run(path)


@pytest.mark.usefixtures("quick_retries")
def test_rows_that_outgrow_duckdbs_first_memory_get_more(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(duckdb, "_THREAD_MEGABYTES", 1)
    monkeypatch.setattr(duckdb, "_COLUMN_MEGABYTES", 0)
    write(
        f"{tmp_path}/raw.parquet",
        ROWS.append_column("essay", pa.array([f"{n} " * 5000 for n in range(600)])),
    )
    assert flows.run(configure(tmp_path, "raw.parquet", "clean.parquet")).tally.filled > 100
    assert "DuckDB gets more memory" in caplog.text
