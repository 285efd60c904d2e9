"""The same table from one place to another, beside dlt's plain copy."""

import os
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import warehouses
from benchmarks.pipeline import MILLION, NO_KNN
from benchmarks.timing import seconds


def write_parquet(parts, path):
    writer, rows = None, 0
    for part in parts:
        numbers = part.select_dtypes("number").astype(float)
        table = pa.Table.from_pandas(
            part.assign(**numbers, id=range(rows, rows + len(part))), preserve_index=False
        )
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
        rows += len(part)
    writer.close()


def dlt_copy(site, is_parquet):
    """With Arrow, which is quicker than its default."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["DLT_DATA_DIR"] = str(folder := site.path.parent)
    import dlt
    from dlt.sources.sql_database import sql_table

    if is_parquet:
        batches = pq.ParquetFile(folder / "src.parquet").iter_batches(100_000)
        rows, place = dlt.resource(batches, name="src"), dlt.destinations.filesystem(str(folder))
    else:
        rows = sql_table(site.url, "src", backend="pyarrow", chunk_size=100_000)
        place = dlt.destinations.duckdb(str(folder / "copied.duckdb"))
    pipeline = dlt.pipeline(f"copy_{is_parquet}", destination=place, dataset_name="copy")
    pipeline.run(rows, write_disposition="replace", loader_file_format="parquet")


def compared(data, rows, settings, publishes):
    """Each route's last publish, with a model trained before."""
    with warehouses.prefect(), warehouses.site("postgresql") as site:
        site.load(warehouses.flights(data, rows))
        write_parquet(warehouses.flights(data, rows), site.path.parent / "src.parquet")
        table = f'url = "{site.url}"\ntable = "src"'
        routes = {
            "within PostgreSQL": (table, 'table = "clean"'),
            "PostgreSQL to DuckDB": (table, 'url = "duckdb:///mart.duckdb"\ntable = "clean"'),
            "Parquet to Parquet": ('path = "src.parquet"\nkey = "id"', 'path = "clean.parquet"'),
        }
        runs = {}
        for name, (source, output) in routes.items():
            site.path.write_text(f"[source]\n{source}\n[output]\n{output}\n{settings}")
            training = site.measure("train")
            runs[name] = [site.measure("score") for _ in range(publishes)][-1][
                ["seconds", "peak GB"]
            ]
            runs[name]["training's peak GB"] = training["peak GB"]
        found = pd.DataFrame(runs).T
        found["times as long as within PostgreSQL"] = found["seconds"] / found["seconds"].iloc[0]
        copies = [seconds(partial(dlt_copy, site, is_parquet), 1) for is_parquet in (False, True)]
        return found.assign(**{"dlt's copy, s": [float("nan"), *copies]})


def million(data):
    yield "1,000,000 rows at default settings", compared(data, MILLION, "", 2)


def size(data):
    settings = f"{NO_KNN}\n[model]\nfind_rules = false"
    for rows in (MILLION, 10 * MILLION):
        yield f"{rows:,} rows, with KNN and rules off", compared(data, rows, settings, 1)
