"""The source's constraints, in the SQL of the database that holds its copy."""

from collections.abc import Mapping

import sqlglot
from sqlalchemy import FromClause
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from timv.schemas.errors import TimvError, Transient
from timv.schemas.table import Check, Constraints
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.sql import verbatim


def carried_constraints(
    warehouse: Warehouse,
    copy: FromClause,
    constraints: Constraints,
    syntax: str | None,
    names: Mapping[str, str],
) -> Constraints:
    """`names` are the copy's, by the source's. A check counts if no row of the copy breaks it."""

    def renamed(columns: list[str]) -> list[str]:
        return [names[name] for name in columns]

    checks, uncheckable = [], set()
    for check in constraints.checks:
        sql, columns = _translated(check, syntax, warehouse, names), renamed(check.columns)
        is_collated = any(name in constraints.collations for name in check.columns)
        if sql and not is_collated and _holds(warehouse, copy, sql):
            checks.append(Check(sql=sql, columns=columns, computes=names.get(check.computes or "")))
        else:
            uncheckable.update(columns)
    return Constraints(
        unique=renamed(constraints.unique),
        generated=renamed(constraints.generated),
        checks=checks,
        uncheckable=sorted(uncheckable),
    )


def _translated(
    check: Check, syntax: str | None, warehouse: Warehouse, names: Mapping[str, str]
) -> str | None:
    dialect = warehouse.dialect
    spellings = {name.lower(): own for name, own in names.items()} | dict(names)
    try:
        tree = sqlglot.parse_one(check.sql, syntax)
        for column in list(tree.find_all(exp.Column)):
            name = spellings.get(column.name) or spellings.get(column.name.lower(), column.name)
            column.replace(exp.var(dialect.quote(name)))
        return tree.sql(dialect.syntax, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError:
        return None


def _holds(warehouse: Warehouse, copy: FromClause, condition: str) -> bool:
    try:
        with warehouse.session() as session:
            return not session.count(copy, ~verbatim(condition))
    except Transient:
        raise
    except TimvError:
        return False
