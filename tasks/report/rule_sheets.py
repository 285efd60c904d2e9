"""A table's rules, and how often each holds."""

from timv.schemas.rule_records import RuleCount, RuleNote
from timv.tasks.report.sheet import Sheet

_ORIGINS = {
    "found": "found in the rows",
    "stated": "model.rules",
    "CHECK": "a CHECK constraint",
    "generated": "a generated column",
}


def how_often(rule: RuleNote | RuleCount) -> str:
    if not rule.broken:
        return f"all of {rule.tested:,} rows"
    return f"{min(1 - rule.broken / rule.tested, 0.999):.1%} of {rule.tested:,} rows"


def rule_sheet(notes: list[RuleNote], with_values: bool = False) -> Sheet:
    """Without values, it may go to the Prefect server."""
    rows = [
        (note.name, _ORIGINS[note.origin], how_often(note), note.words)[: 3 + with_values]
        for note in notes
        if not note.unusable
    ]
    return Sheet("Rules", ("Rule", "From", "Held in", "In words")[: 3 + with_values], list(rows))


def unusable_lines(notes: list[RuleNote]) -> list[str]:
    return [
        f"{note.name}, {_ORIGINS[note.origin]}, gives no fills: {note.unusable}."
        for note in notes
        if note.unusable
    ]


def broken_rule_sheet(counts: list[RuleCount]) -> Sheet:
    """A rule that is suspended with no row tested is a lookup with too many keys."""
    rows = [
        (
            count.name,
            f"{count.broken:,}",
            how_often(count) if count.tested else "too many keys to read",
            "no: it is suspended" if count.is_suspended else "yes",
        )
        for count in counts
        if count.broken or count.is_suspended
    ]
    header = "Rule", "Rows", "Holds in", "Fills obey it"
    return Sheet("Observed values that break a rule, and are unchanged", header, list(rows))
