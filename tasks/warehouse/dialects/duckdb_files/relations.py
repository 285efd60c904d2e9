"""The SQL that reads a configuration's files: those of `source.path`, or those in a query."""

import glob
from pathlib import Path

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from timv.schemas.dataset import Csv, Dataset
from timv.schemas.errors import TimvError
from timv.schemas.record import digest
from timv.tasks.warehouse.dialects.duckdb_files.csv_reading import read_csv
from timv.tasks.warehouse.dialects.duckdb_files.parquet_types import refuse_rounding
from timv.tasks.warehouse.dialects.duckdb_files.paths import (
    SourceFile,
    as_sql,
    find_files,
    is_parquet,
)

_CSV = {".csv", ".tsv"}
_OTHER_FILES = {".parquet", ".json", ".jsonl", ".ndjson", ".xlsx"}


def file_relation(pattern: str, dataset: Dataset) -> str:
    """It differs whenever the files do, so that a caller can tell if they changed meanwhile."""
    files = find_files(pattern, dataset.folder)
    return f"/* {digest(files)} */ {_reading(files, pattern, dataset)}"


def settled_csv(pattern: str, dataset: Dataset) -> Csv:
    files = find_files(pattern, dataset.folder)
    return Csv() if is_parquet(files) else read_csv(files, dataset.source.csv).settings


def _reading(files: tuple[SourceFile, ...], pattern: str, dataset: Dataset) -> str:
    if not is_parquet(files):
        return read_csv(files, dataset.source.csv).sql
    refuse_rounding(files)
    # Folders such as year=2024 give a column only where a pattern spans them.
    return (
        f"(FROM read_parquet({as_sql(files)}, union_by_name = true,"
        f" hive_partitioning = {'=' in pattern or '*/' in pattern}))"
    )


def with_exact_files(query: str, dataset: Dataset) -> str:
    """The query, with its paths relative to the configuration and its CSV files read exactly."""
    try:
        tree = sqlglot.parse_one(query, "duckdb")
    except SqlglotError:
        if ".csv" in query.lower():
            raise TimvError(
                "source.query cannot be parsed, so its CSV file cannot be read exactly:"
                " mend the query, or use source.path"
            ) from None
        return query
    changed = [_redirect(table, dataset) for table in list(tree.find_all(exp.Table))]
    return tree.sql("duckdb", comments=False) if any(changed) else query


def _redirect(table: exp.Table, dataset: Dataset) -> bool:
    """Change the table in place, if it is a file."""
    reader = table.this if isinstance(table.this, exp.Func) else None
    if reader is None:
        names = [exp.Literal.string(".".join(part.name for part in table.parts))]
    else:
        first = next(reader.iter_expressions(), exp.Null())
        names = [
            part for part in first.find_all(exp.Literal) if first.is_string or part.parent is first
        ]
    suffixes = {suffix.lower() for name in names for suffix in Path(name.name).suffixes}
    called = "" if reader is None else reader.sql("duckdb").lower()
    reads_csv = called.startswith("read_csv") or (reader is None and bool(suffixes & _CSV))
    is_file = reads_csv or suffixes & (_CSV | _OTHER_FILES) or called.startswith("read_")
    if not names or not is_file or any("://" in name.name for name in names):
        return False
    if reader is None:  # DuckDB lets a query call a file by its stem
        stem = exp.to_identifier(Path(names[0].name).stem, quoted=True)
        table.set("alias", table.args.get("alias") or exp.TableAlias(this=stem))
        table.set("db", None)
    has_options = reader is not None and len(list(reader.iter_expressions())) > 1
    if reads_csv and len(names) == 1 and not has_options:
        table.set("this", exp.var(file_relation(names[0].name, dataset)))
        return True
    folder = Path(glob.escape(str(dataset.folder)))
    for name in names:
        name.set("this", str(folder / Path(name.name).expanduser()))
    if reader is None:
        table.set("this", names[0])
    elif reads_csv:  # the user's own options stand, and DuckDB chooses types from every row
        for option in ("sample_size", "files_to_sniff"):
            if option not in called:
                reader.append("expressions", exp.column(option).eq(-1))
    return True
