"""Turning expressions into SQL text, with every name quoted and every value written out.

Statements have no parameters, because ADBC and COPY take none. So `%` and `:` mean nothing special.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from sqlalchemy import URL, ClauseElement, ColumnElement, literal, literal_column
from sqlalchemy.engine import Dialect as Grammar
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import IdentifierPreparer, SQLCompiler

from timv.tasks.warehouse.sql import Sql


class Template(ColumnElement[Any]):
    """What SQLAlchemy has no construct for. Each `{}` stands for an expression or a value."""

    inherit_cache = False

    def __init__(self, pattern: str, *parts: Sql | str | float) -> None:
        self.pattern = pattern
        self.parts = [p if isinstance(p, ClauseElement) else literal(p) for p in parts]


@compiles(Template)
def _fill_in(template: Template, compiler: SQLCompiler, **_: Any) -> str:
    parts = (compiler.process(part, literal_binds=True) for part in template.parts)
    return template.pattern.format(*parts)


def cast(value: Sql | str, declared: str) -> Sql:
    """To a type as the database spells it."""
    return Template("CAST({} AS {})", value, literal_column(declared))


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@cache
def grammar(name: str, quote: Callable[[str], str], literal: Callable[[str], str]) -> Grammar:
    """SQLAlchemy's dialect of that name, with no connection, and with these ways to quote."""
    usual: Any = URL.create(name).get_dialect()

    class Preparer(usual.preparer):
        format_label = IdentifierPreparer.format_label  # Snowflake's drops a name's quotes

        def quote(self, name: str, force: Any = None) -> str:
            # SQLAlchemy's lists of reserved words lag behind the servers'.
            return name if getattr(name, "quote", None) is False else quote(name)

    class Compiler(usual.statement_compiler):
        def render_literal_value(self, value: Any, type_: Any) -> str:
            return literal(value) if isinstance(value, str) else repr(value)

    parts = {"preparer": Preparer, "statement_compiler": Compiler}
    return type(usual.__name__, (usual,), parts)(paramstyle="named")
