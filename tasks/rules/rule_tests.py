"""From the model's rules to the plain records that the contract and the SQL layer test rows by."""

from collections.abc import Mapping

from timv.schemas.rule_records import Case, Label, RuleColumn, RuleTest
from timv.schemas.table import Role
from timv_core.data.columns import CategoryEncoder
from timv_core.rules.lookup_rule import FIRST, HIGH, LOW
from timv_core.rules.network import Operand
from timv_core.rules.relation import Relation
from timv_core.rules.rule_set import AnyRule, RuleSet


def as_test(rule: AnyRule, operands: Mapping[str, Operand]) -> RuleTest:
    def value(name: str, encoded: float) -> Label:
        own = operands[name]
        return str(own.categories[int(encoded)]) if isinstance(own, CategoryEncoder) else encoded

    cases = []
    if not isinstance(rule, Relation) and rule.reach != "table":
        key, column = rule.columns
        cases = [
            Case(key=value(key, e[FIRST]), low=value(column, e[LOW]), high=value(column, e[HIGH]))
            for e in rule.entries.tolist()
        ]
    return RuleTest(
        name=rule.name,
        columns=rule.columns,
        dates=[name for name in rule.columns if getattr(operands[name], "is_date", False)],
        labels=[name for name in rule.columns if isinstance(operands[name], CategoryEncoder)],
        relation=rule if isinstance(rule, Relation) else None,
        cases=cases,
    )


def rule_columns(rules: RuleSet, roles: Mapping[str, Role]) -> dict[str, RuleColumn]:
    def read(operand: Operand) -> RuleColumn:
        role = roles[operand.name]
        if isinstance(operand, CategoryEncoder):
            return RuleColumn("label", role.sentinels)
        if operand.is_date:
            return RuleColumn("date" if operand.form == "date" else "time", role.sentinels)
        return RuleColumn("number", role.sentinels)

    return {operand.name: read(operand) for operand in rules.operands}
