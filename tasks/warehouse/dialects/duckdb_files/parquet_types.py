"""Parquet columns that DuckDB would round without a word."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

import duckdb

from timv.schemas.errors import TimvError
from timv.tasks.warehouse.dialects.duckdb_files.paths import SourceFile, as_sql
from timv.tasks.warehouse.dialects.rendering import quote_name


@lru_cache(maxsize=4)
def refuse_rounding(files: tuple[SourceFile, ...]) -> None:
    with duckdb.connect() as reader, suppress(duckdb.Error):  # the read itself names other faults
        reader.execute("SET enable_progress_bar = false")
        long = f"SELECT name FROM parquet_schema({as_sql(files)}) WHERE precision > 38"
        for (name,) in reader.execute(long).fetchall():
            raise TimvError(
                f"the source's column {name!r} is a decimal of over 38 digits, which DuckDB would"
                " round: write it as text or as a shorter decimal"
            )
        for name, own, shared in _lossy_unions(reader, files):
            raise TimvError(
                f"the source's column {name!r} is {own} in some files, and would be rounded to the"
                f" {shared} that all share: give it one type, or cast each file in source.query"
            )


def _lossy_unions(
    reader: duckdb.DuckDBPyConnection, files: tuple[SourceFile, ...]
) -> Iterator[tuple[str, str, str]]:
    def rows(chosen: tuple[SourceFile, ...]) -> str:
        return f"read_parquet({as_sql(chosen)}, union_by_name = true, hive_partitioning = false)"

    def types(chosen: tuple[SourceFile, ...]) -> dict[str, str]:
        listing = reader.execute(f"DESCRIBE FROM {rows(chosen)}").fetchall()
        return {name: kind for name, kind, *_ in listing}

    shared = types(files)
    for file in files:
        for name, own in types((file,)).items():
            if own != (common := shared.get(name, own)) and not own.startswith(
                ('"NULL"', "STRUCT")
            ):
                cell = quote_name(name)
                back = f"TRY_CAST(TRY_CAST({cell} AS {common}) AS {own})"
                changed = (
                    f"SELECT 1 FROM {rows((file,))} WHERE {back} IS DISTINCT FROM {cell} LIMIT 1"
                )
                if reader.execute(changed).fetchall():
                    yield name, own, common
