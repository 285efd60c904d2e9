"""What a release has stored opens for ever. Never regenerate the files in format1."""

import json
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

from timv_core import IMV, Imputer
from timv_core.persistence.stored_classes import CLASSES, stored_fields

FORMAT_1 = Path(__file__).with_name("format1")
ROWS = pd.read_csv(FORMAT_1 / "rows.csv")


@pytest.mark.parametrize("name", ["auto", "knn"])
def test_an_imputer_of_format_1_gives_the_same_fills(name):
    fills = pd.read_csv(StringIO(Imputer.load(FORMAT_1 / name).fills(ROWS).to_csv(index=False)))
    same, stored = ["row", "column", "fill", "method"], pd.read_csv(FORMAT_1 / f"{name}.csv")
    if name == "auto":  # its tie of city and country is now a rule, which says so
        is_tied = (stored["column"] == "country") & ROWS["city"].notna()[stored["row"]].array
        stored.loc[is_tied, "method"] = "lookup"
    pd.testing.assert_frame_equal(fills[same], stored[same])


def test_imvs_files_of_format_1_give_the_same_fills():
    filled = IMV(ROWS).predict(ROWS, FORMAT_1 / "Weights.npy", FORMAT_1 / "Pre_processing.npy")
    pd.testing.assert_frame_equal(filled, pd.read_csv(FORMAT_1 / "imv.csv"))


def test_renaming_a_field_does_not_change_the_format():
    """A new field goes into stored_fields.json too. A name leaves it only with a migration."""
    known = json.loads(Path(__file__).with_name("stored_fields.json").read_text())
    assert {name: " ".join(stored_fields(name)) for name in CLASSES} == known
