"""Holding rows to the contract. A few that break it are set aside, and many stop the run."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from timv.schemas.config import Config
from timv.schemas.contract import Contract
from timv.schemas.errors import TimvError
from timv.schemas.table import Column
from timv.tasks.warehouse.reading import Rows
from timv_core.compute.arrays import Flags

_VALUE_RULES = {"min", "max", "allowed", "max_length", "required"}
_CAUSES_SHOWN = 3


class Validation(NamedTuple):
    accepted: Flags
    reasons: pd.Series  # by the position of each rejected row
    breaches: dict[str, int]  # rows, by the rule that they break


def has_rules(column: Column, config: Config, loose_types: bool) -> bool:
    """Whether the contract asks more of the column than the database has enforced."""
    is_unenforced = loose_types and column.max_length is not None
    name = column.name.lower()
    is_named = any(name in text.lower().replace('""', '"') for text in config.model.rules)
    return (
        is_unenforced or is_named or bool(config.rules(column.name).model_fields_set & _VALUE_RULES)
    )


def validate_rows(contract: Contract, rows: Rows) -> Validation:
    found = [contract.breaches(rows.values)]
    for name, flags in rows.stray.items():
        found.append(
            pd.DataFrame(
                {"row": np.flatnonzero(flags.notna()), "reason": f"{name} is not a number"}
            )
        )
    breaches = pd.concat(found)[["row", "reason"]].drop_duplicates().sort_values(["row", "reason"])
    accepted = np.ones(len(rows), bool)
    accepted[breaches["row"]] = False
    reasons = (breaches["reason"].astype(object) + "; ").groupby(breaches["row"].to_numpy()).sum()
    return Validation(
        accepted, reasons.astype("str").str.removesuffix("; "), dict(Counter(breaches["reason"]))
    )


def check_rejects(config: Config, rows: int, rejected: int, breaches: dict[str, int]) -> None:
    if rejected > config.checks.max_rejected * rows:
        commonest = sorted(breaches, key=lambda reason: -breaches[reason])[:_CAUSES_SHOWN]
        causes = "; ".join(f"{reason} in {breaches[reason]:,}" for reason in commonest)
        raise TimvError(
            f"{rejected:,} of {rows:,} rows break the contract ({causes}), which is more than"
            f" checks.max_rejected = {config.checks.max_rejected:g}. Nothing was changed"
        )
