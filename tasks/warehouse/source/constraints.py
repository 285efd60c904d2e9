"""The source's UNIQUE and CHECK constraints and generated columns, from its CREATE statements.

Conditions are cut from the statements as they are written, since the database itself will run
them. That needs only tokens, which sqlglot finds even in statements that it cannot parse.
"""

from collections.abc import Iterator

import sqlalchemy
import sqlglot
from sqlglot.tokens import Token, TokenType

from timv.schemas.table import Check, Column, Constraints
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.sql import Sql, verbatim

Nested = list["Token | Group"]


class Group(list["Token | Group"]):
    """What stands between two parentheses."""

    def __init__(self, sql: str = "") -> None:
        self.sql = sql


def source_constraints(session: Session, columns: list[Column], key: list[str]) -> Constraints:
    source, dialect = session.dataset.source, session.dialect
    names = {column.name.lower(): column.name for column in columns}
    names |= {column.name: column.name for column in columns}
    unique: list[list[str]] = []
    generated: list[str] = []
    collations: dict[str, str] = {}
    checks = [
        Check(sql=dialect.render(_with_value(condition, column.name)), columns=[column.name])
        for column in columns
        for condition in column.domain_checks
    ]
    for sql in dialect.definitions(session, dialect.original()) if source.table else ():
        for column, keyword, group in _clauses(_nested(sql, dialect.syntax), names):
            mentioned = list(dict.fromkeys(_mentioned(group, names)))
            if keyword == "CHECK":
                checks.append(Check(sql=group.sql, columns=mentioned))
            elif keyword == "AS" and column:
                generated.append(column)
                agrees = sqlalchemy.column(column) == verbatim(group.sql)
                checks.append(Check(sql=dialect.render(agrees), columns=mentioned, computes=column))
            elif keyword == "COLLATE" and column and dialect.loose_types:
                collations[column] = group.sql
            elif keyword in ("UNIQUE", "PRIMARY KEY"):
                unique.append([column] if column else mentioned)
    # Columns that include the whole key are unique whatever the others hold.
    binding = [parts for parts in unique if not (key and set(key) <= set(parts))]
    return Constraints(
        unique=sorted({name for parts in binding for name in parts}),
        generated=generated,
        checks=checks,
        collations=collations,
    )


def _with_value(condition: str, name: str) -> Sql:
    """A domain's condition, in which VALUE stands for the column."""
    value = sqlalchemy.select(sqlalchemy.column(name).label("value")).subquery("domain")
    return sqlalchemy.select(verbatim(condition)).select_from(value).scalar_subquery()


def _nested(sql: str, syntax: str | None) -> Group:
    groups, starts = [Group()], []
    for token in sqlglot.tokenize(sql, syntax):
        if token.token_type == TokenType.L_PAREN:
            groups.append(Group())
            starts.append(token.start)
        elif token.token_type == TokenType.R_PAREN:
            closed = groups.pop()
            closed.sql = sql[starts.pop() : token.end + 1]
            groups[-1].append(closed)
        else:
            groups[-1].append(token)
    return groups[0]


def _clauses(statement: Group, names: dict[str, str]) -> Iterator[tuple[str | None, str, Group]]:
    """Each keyword, with the column that it is said of, if any, and the parentheses after it."""
    if _keyword(statement[1]) == "UNIQUE":
        yield None, "UNIQUE", _first_group(statement)
    if _keyword(statement[1]) != "TABLE":
        return
    body, column = _first_group(statement), None
    for place, part in enumerate(body):
        keyword = _keyword(part)
        if not place or _keyword(body[place - 1]) == ",":
            is_constraint = keyword in ("CONSTRAINT", "CHECK", "UNIQUE", "PRIMARY KEY")
            column = None if is_constraint else next(_mentioned([part], names), None)
        if keyword == "COLLATE" and isinstance(name := body[place + 1], Token):
            yield column, keyword, Group(name.text)
        elif keyword in ("CHECK", "AS", "UNIQUE", "PRIMARY KEY"):
            following = body[place + 1 :]
            # GENERATED ALWAYS AS IDENTITY has no expression.
            if keyword != "AS" or isinstance(following[0], Group):
                yield column, keyword, _first_group(following)


def _keyword(part: Token | Group) -> str:
    if isinstance(part, Group) or part.token_type in (TokenType.IDENTIFIER, TokenType.STRING):
        return ""
    return part.text.upper()


def _first_group(parts: Nested) -> Group:
    return next((part for part in parts if isinstance(part, Group)), Group())


def _mentioned(parts: Nested, names: dict[str, str]) -> Iterator[str]:
    """A string may be a name too: MySQL's ANSI_QUOTES mode puts names in double quotes."""
    for part in parts:
        if isinstance(part, Group):
            yield from _mentioned(part, names)
        elif name := names.get(part.text) or names.get(part.text.lower()):
            yield name
