"""Times Banff's deduction and prorating. It runs in Banff's own environment, and prints JSON."""

import json
import sys
import time

import banff
import pandas as pd

folder, *sums = sys.argv[1:]
gappy, guessed = (pd.read_parquet(f"{folder}/{name}.parquet") for name in ("gappy", "guessed"))
gappy.index = guessed.index = gappy.index.astype(str).rename("unit")


def statuses(gaps, status):
    cells = gaps.stack()
    return cells[cells].index.to_frame(index=False, name=["unit", "FIELDID"]).assign(STATUS=status)


def timed(procedure, frame, status, **options):
    frame, start = frame.reset_index(), time.perf_counter()
    done = procedure(indata=frame, instatus=status, unit_id="unit", capture=None, **options)
    return done.outdata.to_pandas().set_index("unit"), time.perf_counter() - start


deduced, deducing = timed(
    banff.determin, gappy, statuses(gappy.isna(), "FTI"), edits="; ".join(sums) + ";"
)
known = gappy.fillna(deduced)
# Prorating changes only what was estimated, and only in the rows that have an estimate.
is_open = known.isna()
estimated = known.fillna(guessed)[is_open.any(axis=1)]
prorating = sum(
    timed(banff.prorate, estimated, statuses(is_open, "IEM"), edits=f"{own};", modifier="IMPUTED")[
        1
    ]
    for own in sums
)
found = {"cells that Banff deduces": int(gappy.isna().sum().sum() - is_open.sum().sum())}
print(json.dumps(found | {"Banff, s": deducing + prorating}))
