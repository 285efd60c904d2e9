"""What a person should look at before the first run, as the data cannot settle it."""

import numpy as np
import pandas as pd

_NUMBER_SENTINELS = (-1, -9, -99, -999, -9999, 99, 999, 9999, 99999, 999999, 9999999, 99999999)
_TEXT_SENTINELS = {"", *"? - -- na n/a nan null unknown undefined missing".split()}


def likely_sentinels(cells: pd.Series) -> list[object]:
    """Stock words for "unknown", or a stock number that lies apart from all the others."""
    distinct = cells.dropna().drop_duplicates()
    if cells.dtype.kind != "f":
        return sorted(distinct[distinct.str.strip().str.lower().isin(_TEXT_SENTINELS)])
    others = distinct[~distinct.isin(_NUMBER_SENTINELS)]
    if len(others) < 3:
        return []
    apart = (distinct < min(others.min(), 0) * 2) | (distinct > 2 * others.max())
    return [int(value) for value in sorted(distinct[apart & distinct.isin(_NUMBER_SENTINELS)])]


def missing_together(values: pd.DataFrame) -> list[list[str]]:
    """Blocks of columns whose gaps are mostly in the same rows."""
    gaps = values.isna()
    gaps = gaps.loc[:, gaps.sum() >= 10]
    flags = gaps.to_numpy(np.float32)
    shared = flags.T @ flags
    alike = shared >= 0.8 * (shared.diagonal()[:, None] + shared.diagonal() - shared)
    blocks, free = [], np.ones(len(shared), bool)
    for partners in alike:
        if (members := partners & free).sum() > 1:
            blocks.append(gaps.columns[members].tolist())
            free &= ~members
    return blocks


def gives_away(cells: pd.Series, labels: pd.Series, has_classes: bool) -> bool:
    """Whether the column alone, gaps included, all but settles the target."""
    cells, labels = cells[labels.notna()], labels.dropna()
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
