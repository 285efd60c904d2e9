"""Reading a rule that a user or a database wrote. It is parsed as SQL, and never run."""

import re
from collections.abc import Collection, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from timv_core.rules.polynomials import Polynomial, added, columns_of, multiplied
from timv_core.rules.relation import LARGEST, MOST_FACTORS
from timv_core.rules.rule import BARE_NAME

LONGEST_RULE = 2000  # characters
_MOST_TERMS, _MOST_PLACES = 100, 40
_TOKEN = re.compile(rf"""'(?:[^']|'')*'|"(?:[^"]|"")*"|\d[\w.]*|{BARE_NAME.pattern}(\s*\()?""")
_IF_THEN = re.compile(r"(?is)\s*if\s(.+)\sthen\s(.+)")
_DAYS_IN = {"SECOND": "1/86400", "MINUTE": "1/1440", "HOUR": "1/24", "DAY": "1", "WEEK": "7"}
_SIGNS = {exp.EQ: 1, exp.GTE: 1, exp.GT: 1, exp.LTE: -1, exp.LT: -1}
_FORMS = 'write it like "a = b + c", "a >= b", "a -> b" or "if a = 1 then b = 0"'


class UnusableRule(ValueError):
    """Its message is the reason."""


class Formula(NamedTuple):
    """The polynomial is 0, or with `is_order`, at least 0."""

    polynomial: Polynomial
    is_order: bool = False
    is_strict: bool = False
    margin: Fraction | None = None  # by which an equation may be off, if that was stated
    rounding: Fraction | None = None  # half of the last place that a ROUND keeps

    @property
    def columns(self) -> list[str]:
        return columns_of(self.polynomial)


class Dependency(NamedTuple):
    """With a `case`, only that value of the key settles the column, as that value."""

    keys: list[str]
    column: str
    case: tuple[Any, Any] | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.keys, self.column]


Statement = Formula | Dependency


def parse_rule(text: str, names: Collection[str], syntax: str | None = None) -> list[Statement]:
    """One statement for each part of an AND. A database's own SQL has a `syntax`."""
    if len(text) > LONGEST_RULE:
        raise UnusableRule(f"it is longer than {LONGEST_RULE:,} characters")
    reader = _Reader(names)
    if syntax is None:
        text = _TOKEN.sub(reader.quote, text.translate(str.maketrans("×−≤≥“”‘’", "*-\1\2\"\"''")))  # noqa: RUF001
        text = text.replace("\1", "<=").replace("\2", ">=").replace("**", "^")
        if parts := _IF_THEN.fullmatch(text):
            text = f"NOT ({parts[1]}) OR ({parts[2]})"
        elif "->" in (bare := _TOKEN.sub(lambda token: "x" * len(token[0]), text)):
            arrow = bare.index("->")
            text = f"({text[:arrow]}, NULL) IN ({text[arrow + 2 :]})"
            return [reader.dependency(_parsed(text, syntax))]
    try:
        return list(reader.statements(_parsed(text, syntax)))
    except RecursionError:
        raise UnusableRule("it is nested too deeply") from None


def _parsed(text: str, syntax: str | None) -> Any:
    try:
        (tree,) = sqlglot.parse(text, "postgres" if syntax is None else syntax)
    except SqlglotError, RecursionError, ValueError:
        raise UnusableRule(f"it cannot be read: {_FORMS}") from None
    return tree


class _Reader:
    def __init__(self, names: Collection[str]) -> None:
        self.names = {name.lower(): name for name in names} | {name: name for name in names}

    def quote(self, token: re.Match[str]) -> str:
        """So that a name may hold a dot, or be a word of SQL such as `end`."""
        is_name = token[0][0] not in "'\"" and {token[0], token[0].lower()} & self.names.keys()
        return f'"{token[0]}"' if is_name else token[0]

    def name(self, node: Any) -> str:
        node = _bare(node)
        if not isinstance(node, exp.Column):
            raise UnusableRule(f"{node.sql()} is no column: {_FORMS}")
        if name := self.names.get(node.name) or self.names.get(node.name.lower()):
            return name
        raise UnusableRule(f"there is no column {node.name!r}")

    def dependency(self, node: Any) -> Dependency:
        is_sound = isinstance(node, exp.In) and isinstance(node.this, exp.Tuple)
        if not is_sound or len(node.expressions) != 1 or len(node.this.expressions) > 3:
            raise UnusableRule("a lookup leads from one or two columns to one")
        return _distinct(
            Dependency(
                [*map(self.name, node.this.expressions[:-1])], self.name(node.expressions[0])
            )
        )

    def statements(self, node: Any) -> Iterator[Statement]:
        node = node and node.unnest()
        if isinstance(node, exp.And):
            for part in node.flatten():
                yield from self.statements(part)
        elif isinstance(node, exp.Or):
            yield from self._either(list(node.flatten()))
        elif isinstance(node, exp.Between):
            yield self._comparison(exp.GTE(this=node.this, expression=node.args["low"]))
            yield self._comparison(exp.LTE(this=node.this, expression=node.args["high"]))
        elif type(node) in _SIGNS:
            yield self._comparison(node)
        else:
            raise UnusableRule("it is no equation, order or lookup")

    def _either(self, parts: list[Any]) -> list[Statement]:
        """No rule applies to a NULL, so a test for one in the rule's own columns adds nothing."""
        tested = {self.name(part.this) for part in parts if _is_null_test(part)}
        parts = [part for part in parts if not _is_null_test(part)]
        found = list(self.statements(parts[0]) if len(parts) == 1 else [self._case(parts)])
        if not all(tested <= {*statement.columns} for statement in found):
            raise UnusableRule("it applies only where another column is not NULL")
        return found

    def _case(self, parts: list[Any]) -> Dependency:
        """`a <> 1 OR b = 0`, which is how SQL says "if a = 1 then b = 0"."""
        ifs = [part for part in parts if isinstance(part, exp.NEQ)]
        ifs += [p.this.unnest() for p in parts if isinstance(p, exp.Not)]
        thens = [part for part in parts if isinstance(part, exp.EQ)]
        if not (
            len(parts) == 2 and len(ifs) == len(thens) == 1 and isinstance(ifs[0], exp.EQ | exp.NEQ)
        ):
            raise UnusableRule("an OR or an if can only give one value for one value")
        case = _constant(ifs[0].expression), _constant(thens[0].expression)
        return _distinct(Dependency([self.name(ifs[0].this)], self.name(thens[0].this), case))

    def _comparison(self, node: Any) -> Formula:
        left, right = _bare(node.this), _bare(node.expression)
        places = [own.args.get("decimals") for own in (left, right) if isinstance(own, exp.Round)]
        if isinstance(left, exp.Abs) and isinstance(node, exp.LT | exp.LTE):
            found = Formula(self._polynomial(left.this), margin=self._number(right))
        else:
            if isinstance(node, exp.EQ):  # the data shows how the result is rounded
                left, right = (_unrounded(side) for side in (left, right))
                if not isinstance(left, exp.Column) and isinstance(right, exp.Column):
                    left, right = right, left
            sign = _SIGNS[type(node)]
            polynomial = added(
                added({}, self._polynomial(left), sign), self._polynomial(right), -sign
            )
            found = Formula(
                polynomial, not isinstance(node, exp.EQ), isinstance(node, exp.LT | exp.GT)
            )
        for own in places if not found.is_order else ():
            kept = max(min(int(self._number(own)) if own else 0, _MOST_PLACES), -_MOST_PLACES)
            found = found._replace(rounding=Fraction(10) ** -kept / 2)
        if not found.columns:
            raise UnusableRule("it says nothing about any column")
        return found

    def _number(self, node: Any) -> Fraction:
        polynomial = self._polynomial(node)
        if columns_of(polynomial):
            raise UnusableRule(f"{node.sql()} should be a number")
        return polynomial.get((), Fraction())

    def _polynomial(self, node: Any) -> Polynomial:
        found = self._expanded(_bare(node))
        degrees = (sum(abs(power) for _, power in term) for term in found)
        if len(found) > _MOST_TERMS or max(degrees, default=0) > MOST_FACTORS:
            raise UnusableRule(f"it has over {_MOST_TERMS} terms, or {MOST_FACTORS} factors in one")
        if not all(1 / LARGEST < abs(coefficient) < LARGEST for coefficient in found.values()):
            raise UnusableRule("it holds a number that is too large or too small")
        return found

    def _expanded(self, node: Any) -> Polynomial:
        part = self._polynomial
        match node:
            case exp.Column():
                return {((self.name(node), 1),): Fraction(1)}
            case exp.Literal() if re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", node.name):
                return added({}, {(): Fraction(node.name)})
            case exp.Neg():
                return added({}, part(node.this), -1)
            case exp.Add() | exp.Sub():
                return added(
                    part(node.this), part(node.expression), 1 if isinstance(node, exp.Add) else -1
                )
            case exp.Mul():
                return multiplied(part(node.this), part(node.expression))
            case exp.Div():
                return multiplied(part(node.this), _inverse(part(node.expression)))
            case exp.Pow() if (power := self._number(node.expression)) in range(
                -MOST_FACTORS, MOST_FACTORS + 1
            ):
                base = part(node.this)
                found: Polynomial = {(): Fraction(1)}
                if len(base) ** abs(power) > _MOST_TERMS**2:
                    raise UnusableRule(f"it has over {_MOST_TERMS} terms")
                for _ in range(abs(int(power))):
                    found = multiplied(found, base if power > 0 else _inverse(base))
                return found
            case exp.Interval() if (
                unit := node.text("unit").upper().removesuffix("S")
            ) in _DAYS_IN:
                return multiplied(part(node.this), {(): Fraction(_DAYS_IN[unit])})
            case exp.DateDiff() if node.text("unit").upper() in ("", "DAY"):
                return added(part(node.this), part(node.expression), -1)
            case exp.Anonymous() if node.name.lower() == "julianday" and len(node.expressions) == 1:
                return part(node.expressions[0])
        raise UnusableRule(
            f"it holds {node.sql()[:60]}, where only + - * / and whole powers may stand"
        )


def _bare(node: Any) -> Any:
    """Without parentheses, the casts that databases add, and guards against dividing by 0."""
    while isinstance(node, exp.Paren | exp.Cast | exp.Nullif):
        if isinstance(node, exp.Cast) and node.is_type("interval"):  # '2 days'::interval
            count, _, unit = node.this.name.partition(" ")
            return exp.Interval(this=exp.Literal.string(count), unit=exp.var(unit))
        node = node.this
    return node


def _unrounded(node: Any) -> Any:
    return _bare(node.this) if isinstance(node, exp.Round | exp.Floor | exp.Ceil) else node


def _is_null_test(node: Any) -> bool:
    return (
        isinstance(node, exp.Is)
        and isinstance(node.expression, exp.Null)
        and not node.args.get("negate")
    )


def _constant(node: Any) -> Any:
    node = _bare(node.expression if isinstance(node, exp.Introducer) else node)
    if isinstance(node, exp.Literal | exp.Boolean) or node.is_number:
        return node.to_py()
    raise UnusableRule(f"{node.sql()} should be a number, or text in single quotes")


def _inverse(polynomial: Polynomial) -> Polynomial:
    if len(polynomial) != 1:
        raise UnusableRule("it divides by a sum or by 0: multiply both sides by that instead")
    ((term, coefficient),) = polynomial.items()
    return {tuple((name, -power) for name, power in term): 1 / coefficient}


def _distinct(dependency: Dependency) -> Dependency:
    if len(set(dependency.columns)) < len(dependency.columns) or not dependency.keys:
        raise UnusableRule("a lookup leads from one or two columns to another")
    return dependency
