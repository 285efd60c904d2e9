"""The part that each column plays: from the catalogue, then from its values. A name is a hint."""

import re

import numpy as np
import pandas as pd

from timv.schemas import notes
from timv.schemas.config import ColumnRules, Config
from timv.schemas.errors import TimvError
from timv.schemas.notes import DATE, FREE_TEXT, IDENTIFIER, MIXED
from timv.schemas.table import Column, Role, Shape, Use
from timv.tasks.profiling.codes import Codes, Meaning
from timv.tasks.profiling.leakage import gives_away
from timv.tasks.profiling.sentinels import likely_sentinels
from timv.tasks.warehouse.reading import LONGEST_CATEGORY

_MOST_WORDS = 5  # among numbers; with more, the column is a list of codes
_IDENTIFIER_NAME = re.compile(
    r"(^|_)(id|sk|fk|uuid|guid|e_?mail|(tele)?phone|ssn|iban|isbn|surname|address"
    r"|(first|last|middle|full|user)_?name|(phone|account|serial|order|invoice|card)_?(no|number))$"
)
_CODE_NAME = re.compile(r"(^|_)(zip|zipcode|postcode|code)$")
_MOMENT_NAME = re.compile(r"(^|_)(at|ts|date|time|timestamp)$")
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ANY_DATE = (
    r"\d{1,4}[/.-]\d\d?[/.-]\d{2,4}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
)
_PATTERNS = {
    DATE: rf"({_ANY_DATE})([ T].*)?|\d\d?:\d\d(:\d\d.*)?",
    "JSON": r'(?s)\s*(\{\s*["}].*|\[.*\])\s*',
    IDENTIFIER: r"\S+@\S+\.\S+|https?://\S+|[0-9a-fA-F-]{32,}",
}
_BY_MEANING: dict[Meaning, tuple[str | None, Use]] = {
    "amount": (None, "number"),
    "label": (None, "category"),
    "key": (IDENTIFIER, "category"),
    "sized key": (IDENTIFIER, "number"),
}


def declared_roles(shape: Shape, config: Config) -> dict[str, Role]:
    return {column.name: _declared(column, shape, config) for column in shape.columns}


def observed_roles(
    roles: dict[str, Role], shape: Shape, values: pd.DataFrame, config: Config, rows: int
) -> dict[str, Role]:
    """`values` is a sample of a table with that many `rows`, read as `roles` say."""
    read = [name for name, role in roles.items() if role.use != "passed"]
    sentinels = likely_sentinels(
        values[read], [n for n in read if config.rules(n).missing is None and n not in shape.key]
    )
    numbers = [name for name in sentinels if values[name].dtype.kind == "f"]
    known = values[read].assign(
        **{n: values[n].mask(values[n].isin(sentinels[n])) for n in numbers}
    )
    codes, found, target = Codes(known), dict(roles), config.model.target
    for name in read:
        role, rules = roles[name], config.rules(name)
        if name != target:
            role = _observed(role, shape.by_name[name], known[name], codes, rules, rows)
        if (
            role.use != "passed"
            and name in sentinels
            and not (name == target and has_classes(values[name], rules))
        ):
            role = role.model_copy(update={"sentinels": role.sentinels or sentinels[name]})
        if target and role.is_predictor and rules.predictor is None:
            is_class = has_classes(values[target], config.rules(target))
            leaks = gives_away(values[name], values[target], is_class)
            role = role.model_copy(update={"gives_target_away": leaks})
        found[name] = role
    return found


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
    if column.name == config.model.target:
        if column.kind == "binary":
            raise TimvError("model.target cannot be a binary column")
        return Role(use=natural, held_back=notes.TARGET, protected=True, is_predictor=False)
    use = natural
    why: str | None = None
    if column.is_foreign_key or (_IDENTIFIER_NAME.search(words) and column.kind != "boolean"):
        use, why = "category", notes.FOREIGN_KEY if column.is_foreign_key else IDENTIFIER
    elif _CODE_NAME.search(words):
        use = "category"
    if column.kind in ("date", "time"):
        use, why = "date" if column.kind == "date" else "timestamp", DATE
    elif column.kind in ("binary", "other"):
        use = "category"
        why = notes.BINARY if column.kind == "binary" else f"of type {column.plain[:30]}"
    if not column.is_number and column.kind not in ("text", "boolean") and not is_asked_for(rules):
        use = "passed"
    use = rules.type or use
    if protected := column.name in (*shape.key, config.source.updated_at):
        why = notes.KEY if column.name in shape.key else notes.UPDATED_AT
        # A whole key says nothing about other rows. A part of one, such as a station, does.
        is_part = len(shape.key) > 1 and column.name != config.source.updated_at
        if not (is_part if rules.predictor is None else rules.predictor):
            use = "passed"
    return Role(
        use=use,
        held_back=why,
        protected=protected,
        is_predictor=use != "passed" and rules.predictor is not False,
    )


def _observed(
    role: Role, column: Column, cells: pd.Series, codes: Codes, rules: ColumnRules, rows: int
) -> Role:
    known, use, held_back = cells.dropna(), role.use, role.held_back
    if known.empty:
        return Role(use="passed", held_back=notes.NEVER_OBSERVED, is_predictor=False)
    why: str | None = None
    informs, words = True, []
    if rules.type or use in ("date", "timestamp"):
        pass
    elif use == "number":
        why, informs = _numbers_hold(known, rows)
        if not why:
            why, use = _BY_MEANING[codes.meaning(column.name)]
    elif column.is_number and not column.is_foreign_key and _has_fractions(known):
        use, held_back = "number", held_back if role.protected else None  # whatever its name says
    elif words := _words_among_numbers(known):
        why, informs = MIXED, False
    else:
        why, informs = _text_holds(known)
        if held_back == IDENTIFIER and known.nunique() <= 2 and known.str.len().max() <= 5:
            held_back = None  # `has_email` is a yes or a no
    if why == DATE and use == "category" and known.str.match(_ISO_DATE).all():
        use = "date" if known.str.len().max() == len("2000-01-01") else "timestamp"
    is_read = informs or is_asked_for(rules)
    return Role(
        use=use if is_read else "passed",
        held_back=held_back or why or (notes.MOSTLY_NULL if len(known) < len(cells) / 2 else None),
        protected=role.protected,
        is_predictor=role.is_predictor and is_read,
        sentinels=list(words),
    )


def _has_fractions(texts: pd.Series) -> bool:
    return bool((pd.to_numeric(texts[:2000], errors="coerce") % 1 > 0).any())


def _words_among_numbers(known: pd.Series) -> list[str]:
    """The few words, such as "#DIV/0!" or "<5", that keep a column of amounts from being one."""
    distinct = known.drop_duplicates()
    if pd.to_numeric(distinct[:50], errors="coerce").count() < 4 * _MOST_WORDS:
        return []
    words = distinct[pd.to_numeric(distinct, errors="coerce").isna()]
    are_amounts = len(words) <= _MOST_WORDS and not distinct.str.fullmatch(r"0\d+").any()
    return sorted(words) if are_amounts else []


def _numbers_hold(known: pd.Series, rows: int) -> tuple[str | None, bool]:
    """Why the column is held back, if it is, and whether it can still inform others."""
    if _MOMENT_NAME.search(_words(known.name)) and known.median() > 1e7:
        return DATE, False
    if len(known) < 30 or not (known % 1 == 0).all():
        return None, True
    if _are_dates(known.drop_duplicates()):
        return DATE, True
    digits = np.floor(np.log10(known.abs() + 0.5))
    # Doubles cannot tell such long codes apart, so they seem to repeat.
    if known.min() >= 2**53 and digits.min() == digits.max() and known.nunique() > 20:
        return IDENTIFIER, False
    # A counter, or codes of one length. Amounts repeat, or spread over many lengths.
    has_one_length = digits.min() == digits.max() >= 8 and known.min() < np.ptp(known) * 1e6
    if known.is_unique and (np.ptp(known) < 2 * rows or has_one_length):
        return IDENTIFIER, False
    return None, True


def _are_dates(distinct: pd.Series) -> bool:
    """Whether whole numbers are dates such as 20240131, or months such as 202401."""
    days = distinct * 100 + 1 if distinct.max() < 1e6 else distinct
    if len(days) < 10 or not days.between(1900_01_01, 2100_01_01).all():
        return False
    return bool(
        pd.to_datetime(days.astype(int).astype(str), format="%Y%m%d", errors="coerce").notna().all()
    )


def _text_holds(known: pd.Series) -> tuple[str | None, bool]:
    distinct = known.drop_duplicates()
    some = distinct[:2000]
    for why, pattern in _PATTERNS.items():
        if some.str.fullmatch(pattern).mean() >= 0.9:
            return why, False
    words = some.str.count(" ").mean() + 1
    varied = len(distinct) > max(50, 0.05 * len(known))
    if distinct.str.len().max() > LONGEST_CATEGORY or (words >= 4 and varied):
        return FREE_TEXT, False
    if len(distinct) >= 8 and len(distinct) > (0.7 if len(known) >= 50 else 0.99) * len(known):
        return FREE_TEXT if words >= 4 else IDENTIFIER, False
    if len(distinct) > 100 and some.str.contains(r"\d").mean() >= 0.9:
        return IDENTIFIER, True
    return None, True
