"""The demo: a real table of loan applications in a SQLite file. CREDITS.md says whose it is."""

import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pandas as pd
from sqlalchemy import URL, Engine, NullPool, create_engine, inspect

from timv.tasks.report.sheet import Sheet

_CONFIG = """\
[source]
url = "sqlite:///demo.db"
table = "credit"

[output]
table = "credit_clean"

[model]
target = "Status"
"""
_SHOWN = ["Status", "Home", "Job", "Income", "Assets", "Debt"]
_ROWS_SHOWN = 8


def credit_data() -> pd.DataFrame:
    with files(__package__).joinpath("credit_data.csv").open("rb") as file:
        return pd.read_csv(file, dtype_backend="numpy_nullable")


def set_up(folder: Path) -> Path:
    """The path of the configuration. What an earlier demo left there is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    database = _database(folder)
    if not inspect(database).has_table("credit"):
        with closing(sqlite3.connect(folder / "demo.db")) as connection:
            key = {"id": "INTEGER PRIMARY KEY"}
            credit_data().to_sql("credit", connection, index=False, dtype=key)
    path = folder / "demo.toml"
    if not path.exists():
        path.write_text(_CONFIG)
    return path


def before_and_after(path: Path) -> list[Sheet]:
    """For each column with gaps, its first such row with an odd key and with an even one."""
    with _database(path.parent).connect() as connection:
        gaps, before, after = (
            pd.read_sql_table(name, connection, dtype_backend="numpy_nullable")
            for name in ("credit_clean_fills", "credit", "credit_clean")
        )
    keys = sorted(set(gaps.groupby(["column_name", gaps["id"] % 2])["id"].min()))[:_ROWS_SHOWN]

    def sheet(title: str, frame: pd.DataFrame, names: list[str]) -> Sheet:
        rows = frame.set_index("id").loc[keys, names].reset_index().astype("string").fillna("NULL")
        return Sheet(title, tuple(rows), list(rows.itertuples(index=False, name=None)))

    return [
        sheet("Before: credit", before, _SHOWN),
        sheet("After: credit_clean", after, [*_SHOWN, "knn_prediction", "knn_confidence"]),
    ]


def _database(folder: Path) -> Engine:
    return create_engine(URL.create("sqlite", database=str(folder / "demo.db")), poolclass=NullPool)
