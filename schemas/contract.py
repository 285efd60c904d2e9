"""What a row must satisfy, from the catalogue and the configuration's rules, checked by pandera."""

from array import array
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from timv.schemas.config import ColumnRules, Config
from timv.schemas.record import Record
from timv.schemas.rule_records import RuleTest
from timv.schemas.table import Column, Shape
from timv.schemas.values import as_moments, as_number, as_text

if TYPE_CHECKING:
    import pandas as pd


class ColumnContract(Record):
    """One column's part of the contract."""

    required: bool = False
    min: float | None = None
    max: float | None = None
    allowed: list[float] | list[str] | None = None
    max_length: int | None = None
    limit: float | None = None
    room: int | None = None  # the characters that a text column has for a number

    @classmethod
    def of(cls, column: Column, rules: ColumnRules) -> Self:
        def stored(number: float | None) -> float | None:
            """0.1 in a column of single precision is a little more than 0.1."""
            return array("f", [number])[0] if number and column.is_single else number

        allowed: Any = column.labels
        if rules.allowed and column.is_number:
            allowed = [stored(as_number(value)) for value in rules.allowed]
        elif rules.allowed:
            allowed = [as_text(value) for value in rules.allowed]
        # A NOT NULL column can still hold a gap: a sentinel, a NaN or blank text.
        never_a_gap = not (column.nullable or column.is_number or rules.missing)
        return cls(
            required=rules.required or never_a_gap,
            min=stored(rules.min),
            max=stored(rules.max),
            allowed=allowed,
            max_length=rules.max_length or (None if column.is_number else column.max_length),
            room=column.max_length if column.is_number else None,
            limit=column.limit,
        )


class Contract(Record):
    """Plain data, so that it is stored with the model. pandera loads only when rows are checked."""

    columns: dict[str, ColumnContract]
    rules: list[RuleTest] = []  # the stated ones that a row can break by itself

    @classmethod
    def of(cls, shape: Shape, config: Config, rules: Sequence[RuleTest] = ()) -> Self:
        columns = {c.name: ColumnContract.of(c, config.rules(c.name)) for c in shape.columns}
        return cls(columns=columns, rules=list(rules))

    def breaches(self, frame: pd.DataFrame, outgoing: bool = False) -> pd.DataFrame:
        """The `row` label, `column` and `reason` of each breach. A reason quotes no value.

        Columns are numbers or text, and a gap is NaN. Outgoing values must also fit their type.
        """
        import pandas as pd

        tests = {str(name): _tests(self.columns[name], outgoing) for name in frame}
        for rule in (
            rule for rule in self.rules if not outgoing and tests.keys() >= {*rule.columns}
        ):
            test = partial(_obeys, frame, rule)
            tests[rule.columns[0]].append((f"breaks the rule {rule.name}", test))
        if not any(tests.values()):
            return pd.DataFrame(columns=["row", "column", "reason"]).astype({"row": "int64"})
        return _failures(frame, {name: found for name, found in tests.items() if found})


def _failures(frame: pd.DataFrame, tests: dict[str, list[tuple[str, Any]]]) -> pd.DataFrame:
    import pandas as pd
    import pandera.pandas as pandera
    from pandera.config import ValidationDepth, config_context

    # A schema holds state while it validates, so each call builds its own.
    columns = {
        name: pandera.Column(
            checks=[pandera.Check(test, error=why) for why, test in checks if test],
            nullable=all(test for _, test in checks),
        )
        for name, checks in tests.items()
    }
    cases = pd.DataFrame(columns=["index", "column", "check"])
    try:
        # The environment may have turned pandera off, for the user's own code.
        with config_context(True, ValidationDepth.SCHEMA_AND_DATA):
            pandera.DataFrameSchema(columns).validate(frame, lazy=True, inplace=True)
    except pandera.errors.SchemaErrors as errors:
        cases = errors.failure_cases
    reasons = cases["column"].astype("str") + " " + cases["check"].astype("str")
    return pd.DataFrame(
        {
            "row": cases["index"].astype("int64"),
            "column": cases["column"],
            "reason": reasons.str.replace("not_nullable", "is required"),
        }
    )


def _obeys(frame: pd.DataFrame, rule: RuleTest, cells: pd.Series) -> pd.Series:
    """For the rows of those cells."""
    import pandas as pd

    def read(name: str) -> pd.Series:
        own = frame[name][cells.index]
        if name not in rule.dates:
            return own if name in rule.labels else own.astype("float64")
        return (as_moments(own) - pd.Timestamp(0, tz="UTC").as_unit("us")) / pd.Timedelta(days=1)

    values = {name: read(name) for name in rule.columns}
    if rule.relation:
        return ~rule.relation.is_broken(values)
    (key, value), (case,) = values.values(), rule.cases
    return (key != case.key) | value.isna() | (value == case.low)


def _tests(terms: ColumnContract, outgoing: bool) -> list[tuple[str, Any]]:
    def numbers(cells: pd.Series) -> pd.Series:
        return cells.astype("float64")  # a number that stands for a category is read as text

    def lengths(cells: pd.Series) -> pd.Series:
        texts = cells.astype("str")
        return (texts.str.removesuffix(".0") if cells.dtype.kind == "f" else texts).str.len()

    tests: list[tuple[str, Any]] = []
    if terms.required and not outgoing:
        tests.append(("is required", None))
    if terms.min is not None:
        tests.append((f"is below min {terms.min:.8g}", lambda cells: numbers(cells) >= terms.min))
    if terms.max is not None:
        tests.append((f"is above max {terms.max:.8g}", lambda cells: numbers(cells) <= terms.max))
    if allowed := terms.allowed:
        kind = "str" if isinstance(allowed[0], str) else "float64"
        tests.append(("is not an allowed value", lambda cells: cells.astype(kind).isin(allowed)))
    if longest := terms.max_length or (outgoing and terms.room):
        why = f"is longer than max_length {longest}"
        tests.append((why, lambda cells: lengths(cells) <= longest))
    if outgoing and terms.limit:
        tests.append(("does not fit its type", lambda cells: numbers(cells).abs() < terms.limit))
    return tests
