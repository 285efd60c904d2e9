"""The configuration's SQL conditions. The copy of the source has a column for each one's answer."""

from typing import Literal

from timv.schemas.config import Config
from timv.schemas.table import HELPER_PREFIX, Shape
from timv.tasks.warehouse.reading import Rows
from timv_core.compute.arrays import Flags

Condition = Literal["may_fill", "not_applicable"]


def answer_column(condition: Condition, name: str, shape: Shape) -> str:
    return f"{HELPER_PREFIX}{condition}_{list(shape.by_name).index(name)}"


def conditions(config: Config, shape: Shape) -> dict[str, str]:
    """By the column that holds the answer."""
    found = {}
    for name in shape.by_name:
        rules = config.rules(name)
        if rules.fill_where:
            found[answer_column("may_fill", name, shape)] = rules.fill_where
        if rules.not_applicable not in ("auto", False):
            found[answer_column("not_applicable", name, shape)] = str(rules.not_applicable)
    return found


def stated_not_applicable(rows: Rows, shape: Shape) -> dict[str, Flags]:
    """By column, where the user's SQL says so."""
    places = {answer_column("not_applicable", name, shape): name for name in shape.by_name}
    return {
        places[own]: rows.extras[own].notna().to_numpy() for own in rows.extras if own in places
    }
