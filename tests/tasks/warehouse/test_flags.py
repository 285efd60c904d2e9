"""Telling a fill from a fact in the output itself."""

import csv

import pandas as pd

from tests.sites import CUSTOMERS, customers
from timv.tasks import read_config
from timv.tasks.scoring.explain import explain


def test_flags_name_exactly_the_filled_cells(any_site):
    site, source = any_site, 'table = "src"\nupdated_at = "version"'
    site.load(columns=CUSTOMERS.replace("score", '"Score, ""raw"""')).configure(source=source)
    site.run()
    site.path.write_text(site.path.read_text().replace("[output]", "[output]\nflags = true"))
    site.score()
    site.sql("UPDATE src SET age = NULL, version = 2 WHERE id < 4")
    assert site.score().incremental
    lines = site.sql("SELECT id, timv_filled FROM clean WHERE timv_filled IS NOT NULL")
    flagged = {(key, name) for key, line in lines for name in next(csv.reader([line]))}
    assert flagged == set(
        site.sql("SELECT id, column_name FROM clean_fills WHERE fill IS NOT NULL")
    )
    assert {"age", 'Score, "raw"'} < {name for _, name in flagged}
    site.configure(source=source)
    site.score()
    assert "timv_filled" not in site.frame("clean")


def test_with_no_key_the_fills_join_the_output(any_site):
    site, rows = any_site, customers(300).drop(columns="id")
    site.load(pd.concat([rows, rows[:100]]), CUSTOMERS.replace("id INTEGER PRIMARY KEY,", ""))
    site.run()
    joined = site.sql(
        "SELECT c.age, f.fill, f.row_hash, f.row_ordinal FROM clean c JOIN clean_fills f"
        " ON f.row_hash = c.timv_hash AND f.row_ordinal = c.timv_ordinal AND f.column_name = 'age'"
    )
    assert len(joined) == site.one("SELECT COUNT(*) FROM src WHERE age IS NULL")
    assert all(age == int(fill) for age, fill, *_ in joined)
    site.sql("DROP TABLE src")
    gap = explain(read_config(site.path), [joined[0][2], str(joined[0][3])]).gaps[0]
    assert gap.reproduced == gap.published.fill == joined[0][1]
