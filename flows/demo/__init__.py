"""The demo: a real table of loan applications in a SQLite file. CREDITS.md says whose it is."""

import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import pandas as pd

from timv.tasks.report.summary import Sheet

_CONFIG = """\
[source]
url = "sqlite:///demo.db"
table = "credit"

[output]
table = "credit_clean"

[model]
target = "Status"
"""
_SHOWN = "id, Status, Home, Job, Income, Assets, Debt"


def credit_data() -> pd.DataFrame:
    with files(__package__).joinpath("credit_data.csv").open("rb") as file:
        return pd.read_csv(file, dtype_backend="numpy_nullable")


def set_up(folder: Path) -> Path:
    """The path of the configuration. What an earlier demo left there is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / "demo.db")) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'credit'").fetchall():
            credit_data().to_sql(
                "credit", database, index=False, dtype={"id": "INTEGER PRIMARY KEY"}
            )
    path = folder / "demo.toml"
    if not path.exists():
        path.write_text(_CONFIG)
    return path


def before_and_after(path: Path) -> list[Sheet]:
    chosen = (
        "id IN (SELECT MIN(id) FROM credit_clean_fills GROUP BY column_name, id % 2) ORDER BY id"
        " LIMIT 8"
    )
    queries = {
        "Before: credit": f"SELECT {_SHOWN} FROM credit",
        "After: credit_clean": f"SELECT {_SHOWN}, knn_prediction, knn_confidence FROM credit_clean",
    }
    sheets = []
    with closing(sqlite3.connect(path.with_suffix(".db"))) as database:
        for title, query in queries.items():
            found = database.execute(f"{query} WHERE {chosen}")
            rows = [tuple("NULL" if cell is None else str(cell) for cell in row) for row in found]
            sheets.append(Sheet(title, tuple(column[0] for column in found.description), rows))
    return sheets
