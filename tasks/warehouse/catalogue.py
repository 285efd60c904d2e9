"""What the database knows about the source, checked against the configuration."""

import re
from difflib import get_close_matches

from timv.schemas.config import ColumnRules, Config
from timv.schemas.contract import as_number
from timv.schemas.errors import TimvError, listed
from timv.schemas.table import HELPER_PREFIX, KNN_COLUMNS, Column, Shape
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.tables import is_timv_output
from timv_core.vocabulary import MAX_COLUMNS

_PEEK_ROWS = 2000


def source_shape(session: Session, trained: Shape | None = None) -> Shape:
    """Where SQLite declares no useful type, the kinds in `trained` stand."""
    config = session.warehouse.config
    source, primary_key = config.source, []
    if source.table:
        _require_table(session, source.table, source.namespace)
        columns = session.dialect.describe(session, source.namespace, source.table)
        primary_key = session.reflect("get_pk_constraint", source.table, source.namespace)[
            "constrained_columns"
        ]
        references = session.reflect("get_foreign_keys", source.table, source.namespace)
        foreign = {name for reference in references for name in reference["constrained_columns"]}
        columns = [c.model_copy(update={"is_foreign_key": c.name in foreign}) for c in columns]
    else:
        columns = session.dialect.describe_query(session, session.warehouse.source)
    _refuse_own_output(session)
    if len(columns) > MAX_COLUMNS:
        raise TimvError(f"the source has {len(columns)} columns, past the limit of {MAX_COLUMNS}")
    if session.dialect.loose_types:
        columns = _with_actual_kinds(session, columns, trained)
    key = primary_key if source.key is None else source.key
    # SQLite lets a primary key hold NULLs.
    enforced = set(key) == set(primary_key) and not session.dialect.loose_types
    return Shape(columns=columns, key=key, key_is_enforced=enforced)


def check_configuration(session: Session, shape: Shape) -> None:
    config, names = session.warehouse.config, list(shape.by_name)
    taken = KNN_COLUMNS if config.knn.enabled else ()
    if reserved := [n for n in names if n.lower() in taken or n.lower().startswith(HELPER_PREFIX)]:
        raise TimvError(
            f"timv needs the column name {listed(reserved)} for itself: rename it or leave it out,"
            " in a view or in source.query"
        )
    mentions = [
        *(("source.key", name) for name in shape.key),
        *(("columns", name) for name in config.columns),
        ("model.target", config.model.target),
        ("source.updated_at", config.source.updated_at),
    ]
    for setting, name in mentions:
        if name is not None and name not in shape.by_name:
            raise TimvError(
                f"{setting} names {name!r}, which is not a column of the source{_hint(name, names)}"
            )
    if config.source.updated_at and not shape.key:
        raise TimvError("source.updated_at needs a key, and the source has none: set source.key")
    if config.model.target in shape.key:
        raise TimvError("model.target cannot be part of the key")
    for name, rules in config.columns.items():
        if fault := _fault(shape.by_name[name], rules, shape, config, session.dialect.loose_types):
            raise TimvError(f"[columns.{name}]: {fault}")


def _fault(
    column: Column, rules: ColumnRules, shape: Shape, config: Config, loose: bool
) -> str | None:
    identifies = column.name in (*shape.key, config.source.updated_at)
    if rules.asks_for_fills and (identifies or column.name == config.model.target):
        return "the key, the target and updated_at are never filled"
    if rules.missing and identifies:
        return "the key and updated_at cannot have missing values"
    if column.kind == "binary" and rules.model_dump(
        exclude_defaults=True, exclude={"fill", "predictor"}
    ):
        return "a binary column takes no rules"
    if column.kind == "binary" and (rules.fill or rules.predictor):
        return "a binary column cannot be modelled"
    if column.is_number:
        words = [*(rules.allowed or ()), *(() if loose else rules.missing)]
        if any(as_number(word) is None for word in words):
            return "allowed and missing must list numbers, as this column holds numbers"
    elif rules.min is not None or rules.max is not None or rules.type == "number":
        return f'min, max and type = "number" need a number column, and this is {column.declared}'
    return None


def _require_table(session: Session, table: str, namespace: str | None) -> None:
    if session.reflect("has_table", table, namespace):
        return
    present = session.reflect("get_table_names", namespace) + session.reflect(
        "get_view_names", namespace
    )
    hint = ": give the schema as source.schema" if "." in table else _hint(table, present)
    raise TimvError(f"the source {session.warehouse.source_name} does not exist{hint}")


def _hint(name: str, known: list[str]) -> str:
    spellings = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), spellings, 1)
    return f": did you mean {spellings[close[0]]!r}?" if close else ""


def _refuse_own_output(session: Session) -> None:
    """Fills that came back as source rows would pass for observed values."""
    config = session.warehouse.config
    source, output, sql = config.source, config.output, config.source.query or ""
    if source.table:
        if (source.table, source.namespace) == (output.table, output.namespace):
            raise TimvError(
                "the output is the source, which timv never writes to: name another output.table"
            )
        if is_timv_output(session, source.namespace, source.table):
            raise TimvError(
                "the source is a table that timv filled: name the original table instead"
            )
        if source.table in session.reflect("get_view_names", source.namespace):
            sql = session.reflect("get_view_definition", source.table, source.namespace) or ""
    if (
        source.namespace == output.namespace
        and re.search(
            rf"""\b(FROM|JOIN)[\s(]+(["`]?\w+["`]?\.)?["`]?{re.escape(output.table)}(?![\w.])""",
            sql,
            re.I,
        )
        and is_timv_output(session, output.namespace, output.table)
    ):
        raise TimvError("the source reads from the output, so timv would learn from its own fills")


def _with_actual_kinds(
    session: Session, columns: list[Column], trained: Shape | None
) -> list[Column]:
    """Look at the values of untyped columns, and of all where a CSV import made them TEXT."""
    imported = all(column.declared.upper() in ("", "TEXT") for column in columns)
    settled = []
    for column in columns:
        before = trained.by_name.get(column.name) if trained else None
        asked = session.warehouse.config.rules(column.name).type
        if before and before.declared == column.declared:
            column = column.model_copy(update={"kind": before.kind, "plain": before.plain})
        elif asked == "number" and not column.is_number:
            column = column.model_copy(update={"kind": "float", "plain": column.plain or "NUMERIC"})
        elif not column.declared or (imported and asked is None):
            column = _peek(session, column)
        settled.append(column)
    return settled


def _peek(session: Session, column: Column) -> Column:
    name, dialect = session.dialect.quote(column.name), session.dialect
    known = f"{name} IS NOT NULL AND NOT {dialect.is_nan(name, column)}"
    some = f"SELECT {name} AS c FROM {session.warehouse.source} WHERE {known} LIMIT {_PEEK_ROWS}"
    stray = dialect.is_stray("c")
    ((cells, numbers, padded, texts, blobs, words),) = session.rows(
        f"SELECT COUNT(*), TOTAL(NOT {stray}), TOTAL(c GLOB '0[0-9]*'), TOTAL(typeof(c) = 'text'),"
        f" TOTAL(typeof(c) = 'blob'), COUNT(DISTINCT CASE WHEN {stray} THEN c END) FROM ({some})"
    )
    # One word among numbers, however often it comes, is some spelling of "unknown".
    if (
        numbers
        and not padded
        and (numbers >= 0.9 * cells or (words == 1 and numbers >= 0.3 * cells))
    ):
        plain = "TEXT" if texts > cells / 2 else "NUMERIC"
        return column.model_copy(update={"kind": "float", "plain": plain})
    return column.model_copy(update={"kind": "binary" if blobs else "text", "plain": "TEXT"})
