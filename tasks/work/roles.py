"""The part that each column plays: first from the catalogue and its name, then from its values."""

import re

import numpy as np
import pandas as pd

from timv.schemas.config import ColumnRules, Config
from timv.schemas.errors import TimvError
from timv.schemas.table import Column, Role, Shape, Use
from timv.tasks.warehouse.reading import LONGEST_CATEGORY

IDENTIFIER, DATE, MOSTLY_NULL = "identifier", "date or time", "more than half NULL"
NEVER_OBSERVED = "not learnable: all NULL in training"

_IDENTIFIER_NAME = re.compile(
    r"(^|_)(id|uuid|guid|e_?mail|(tele)?phone|ssn|iban|isbn|surname|address"
    r"|(first|last|middle|full|user)_?name|(phone|account|serial|order|invoice|card)_?(no|number))$"
)
_CODE_NAME = re.compile(r"(^|_)(zip|zipcode|postcode|code)$")
_MOMENT_NAME = re.compile(r"(^|_)(at|ts|date|time|timestamp)$")
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_PATTERNS = {
    DATE: rf"({_ISO_DATE}|\d{{1,4}}[/.-]\d\d?[/.-]\d{{2,4}})([ T].*)?|\d\d?:\d\d(:\d\d.*)?",
    "JSON": r'(?s)\s*(\{\s*["}].*|\[.*\])\s*',
    IDENTIFIER: r"\S+@\S+\.\S+|https?://\S+|[0-9a-fA-F-]{32,}",
}


def declared_roles(shape: Shape, config: Config) -> dict[str, Role]:
    return {column.name: _declared(column, shape, config) for column in shape.columns}


def observed_roles(
    roles: dict[str, Role], values: pd.DataFrame, config: Config, rows: int
) -> dict[str, Role]:
    """`values` is a sample of a table with that many `rows`. No column changes how it is read."""
    return {
        name: role
        if role.protected or role.use == "passed"
        else _observed(role, values[name], config.rules(name), rows)
        for name, role in roles.items()
    }


def is_asked_for(rules: ColumnRules) -> bool:
    return bool(rules.asks_for_fills or rules.predictor or rules.type)


def has_classes(labels: pd.Series, rules: ColumnRules) -> bool:
    """Whether a target is a class: text, or a few whole numbers."""
    if labels.dtype.kind != "f" or rules.type == "number":
        return labels.dtype.kind != "f"
    return bool(labels.nunique() <= 20 and (labels.dropna() % 1 == 0).all())


def _words(name: object) -> str:
    return re.sub(r"\W+|(?<=[a-z0-9])(?=[A-Z])", "_", str(name)).lower()


def _declared(column: Column, shape: Shape, config: Config) -> Role:
    rules, words = config.rules(column.name), _words(column.name)
    natural: Use = "number" if column.is_number and rules.type != "category" else "category"
    if column.name in (*shape.key, config.source.updated_at):
        part = "key" if column.name in shape.key else "updated_at"
        return Role(use="passed", held_back=part, protected=True, is_predictor=False)
    if column.name == config.model.target:
        if column.kind == "binary":
            raise TimvError("model.target cannot be a binary column")
        return Role(use=natural, held_back="target", protected=True, is_predictor=False)
    use = natural
    why: str | None = None
    if column.is_foreign_key or (_IDENTIFIER_NAME.search(words) and column.kind != "boolean"):
        use, why = "category", "foreign key" if column.is_foreign_key else IDENTIFIER
    elif _CODE_NAME.search(words):
        use = "category"
    if column.kind in ("date", "time"):
        use, why = "date" if column.kind == "date" else "timestamp", DATE
    elif column.kind in ("binary", "other"):
        use, why = (
            "category",
            "binary" if column.kind == "binary" else f"of type {column.plain[:30]}",
        )
    if not column.is_number and column.kind not in ("text", "boolean") and not is_asked_for(rules):
        use = "passed"
    return Role(
        use=rules.type or use,
        held_back=why,
        is_predictor=use != "passed" and rules.predictor is not False,
    )


def _observed(role: Role, cells: pd.Series, rules: ColumnRules, rows: int) -> Role:
    known = cells.dropna()
    if known.empty:
        return Role(use="passed", held_back=NEVER_OBSERVED, is_predictor=False)
    if role.use in ("date", "timestamp") or rules.type:
        why, informs = None, True
    else:
        why, informs = _numbers_hold(known, rows) if role.use == "number" else _text_holds(known)
    if role.held_back == IDENTIFIER and known.nunique() <= 2 and known.str.len().max() <= 5:
        role = role.model_copy(update={"held_back": None})  # `has_email` is a yes or a no
    held_back = role.held_back or why or (MOSTLY_NULL if len(known) < len(cells) / 2 else None)
    if not informs and not is_asked_for(rules):
        return Role(use="passed", held_back=held_back, is_predictor=False)
    use = role.use
    if why == DATE and use == "category" and known.str.match(_ISO_DATE).all():
        use = "date" if known.str.len().max() == len("2000-01-01") else "timestamp"
    return Role(use=use, held_back=held_back, is_predictor=role.is_predictor)


def _numbers_hold(known: pd.Series, rows: int) -> tuple[str | None, bool]:
    """Why the column is held back, if it is, and whether it can still inform others."""
    if _MOMENT_NAME.search(_words(known.name)) and known.median() > 1e7:
        return DATE, False
    if len(known) >= 30 and (known % 1 == 0).all() and known.is_unique:
        # A counter, or codes of one length. Amounts repeat, or spread over many lengths.
        digits = np.floor(np.log10(known.abs() + 0.5))
        if np.ptp(known) < 2 * rows or (
            digits.min() == digits.max() and digits.min() >= 8 and known.min() < np.ptp(known) * 1e6
        ):
            return IDENTIFIER, False
    return None, True


def _text_holds(known: pd.Series) -> tuple[str | None, bool]:
    distinct = known.drop_duplicates()
    some = distinct[:2000]
    for why, pattern in _PATTERNS.items():
        if some.str.fullmatch(pattern).mean() >= 0.9:
            return why, False
    words = some.str.count(" ").mean() + 1
    varied = len(distinct) > max(50, 0.05 * len(known))
    if distinct.str.len().max() > LONGEST_CATEGORY or (words >= 4 and varied):
        return "free text", False
    if len(distinct) >= 8 and len(distinct) > (0.7 if len(known) >= 50 else 0.99) * len(known):
        return "free text" if words >= 4 else IDENTIFIER, False
    if len(distinct) > 100 and some.str.contains(r"\d").mean() >= 0.9:
        return IDENTIFIER, True
    return None, True
