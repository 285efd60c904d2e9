"""One row's explanation, for `timv explain`. It shows cell values."""

import re

from timv.tasks.report.rule_sheets import rule_sheet
from timv.tasks.report.sheet import Sheet
from timv.tasks.scoring.explain import ExplainedGap, Explanation
from timv.tasks.warehouse.output.lookup import PublishedGap


def explanation_text(found: Explanation) -> tuple[list[str], list[Sheet]]:
    fills = [gap for gap in found.gaps if gap.published.fill is not None]
    lines = [f"Published with model {found.version}. Gaps in this row: {len(found.gaps)}."]
    if differing := [gap for gap in fills if gap.reproduced != gap.published.fill]:
        changes = ", ".join(f"{gap.published.column_name} = {gap.reproduced}" for gap in differing)
        lines.append(
            f"Filling it again gives {changes}: the row or the configuration has been edited since."
        )
    elif fills:
        lines.append("Filling it again reproduces every published value.")
    if found.scores:
        lines.append(", ".join(f"{name} = {_shown(value)}" for name, value in found.scores.items()))
    left = [
        (
            gap.column_name,
            ": ".join(filter(None, (gap.reason, gap.rule))),
            gap.guess or "",
            _confidence(gap),
        )
        for gap in (explained.published for explained in found.gaps)
        if gap.fill is None
    ]
    neighbours = [(n.key, f"{n.distance:.4f}", n.label or "") for n in found.neighbours]
    sources = [
        (gap.published.column_name, row.relation, row.key, _shown(row.value))
        for gap in fills
        for row in gap.rows
    ]
    shown = 3 if any(neighbour.label for neighbour in found.neighbours) else 2
    return lines, [
        Sheet(
            "Fills",
            ("Column", "Fill", "Confidence", "Method", "Driven by"),
            list(map(_fill, fills)),
        ),
        rule_sheet(found.rules, with_values=True),
        Sheet("Rows behind the fills", ("Column", "Row", "Key", "Value"), list(sources)),
        Sheet("Left NULL", ("Column", "Reason", "Guess", "Confidence"), list(left)),
        Sheet("Neighbours", ("Key", "Distance", "Label")[:shown], [n[:shown] for n in neighbours]),
    ]


def _fill(gap: ExplainedGap) -> tuple[str, ...]:
    published = gap.published
    was = "" if published.original is None else f" (was {published.original!r})"
    drivers = ", ".join(f"{column} = {_shown(value)}" for column, value in gap.drivers.items())
    method = ": ".join(filter(None, (published.method, published.rule)))
    return published.column_name, f"{published.fill}{was}", _confidence(published), method, drivers


def _confidence(gap: PublishedGap) -> str:
    parts = [] if gap.confidence is None else [f"{gap.confidence:.0%}"]
    if gap.low is not None and gap.high is not None and gap.low < gap.high:
        is_date = re.match(r"\d{4}-", gap.fill or gap.guess or "")
        days = f"{gap.low:+.3g} to {gap.high:+.3g} days"
        parts.append(f"90%: {days}" if is_date else f"90%: {_shown(gap.low)} to {_shown(gap.high)}")
    return "; ".join(parts)


def _shown(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else "NULL" if value is None else str(value)
