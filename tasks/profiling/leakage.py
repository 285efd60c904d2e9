"""Columns that give the target away, such as a closing date for a churn label."""

import pandas as pd

_MOST_ROWS = 10_000


def gives_away(cells: pd.Series, labels: pd.Series, has_classes: bool) -> bool:
    """Whether the column alone, gaps included, all but settles the target."""
    cells, labels = cells[labels.notna()][:_MOST_ROWS], labels.dropna()[:_MOST_ROWS]
    if not has_classes:
        return (
            cells.dtype.kind == "f"
            and cells.nunique() > 1
            and abs(cells.rank().corr(labels.rank())) > 0.98
        )
    if cells.dtype.kind == "f" and cells.nunique() > 50:
        cells = cells.rank(pct=True).round(2)
    groups, classes = pd.factorize(cells, use_na_sentinel=False)[0], pd.factorize(labels)[0]
    pairs = pd.DataFrame({"group": groups, "class": classes})
    # Learn on one half and test on the other, or any column of many values would seem to.
    commonest = (
        pairs[::2].value_counts().reset_index().drop_duplicates("group").set_index("group")["class"]
    )
    tried = pairs[1::2]
    trivial = 1 - tried["class"].value_counts(normalize=True).max()
    return bool(
        len(tried) >= 20
        and (tried["group"].map(commonest) != tried["class"]).mean() < 0.25 * trivial
    )
