"""One summary of a project's runs."""

from timv.schemas.run import TableRun
from timv.tasks.report.sheet import Sheet


def project_lines(runs: list[TableRun], with_values: bool = False) -> list[str]:
    done = [run for run in runs if run.scored]
    is_dry = any(run.scored and not run.scored.published for run in runs)
    lines = [f"{'Tried' if is_dry else 'Published'} {len(done)} of {len(runs)} tables."]
    for run in runs:
        if run.scored:
            lines += [f"{run.name}: {warning}." for warning in run.scored.warnings]
        else:
            lines.append(f"{run.name}: {(with_values and run.with_values) or run.error}")
    return lines


def project_sheet(runs: list[TableRun]) -> Sheet:
    def row(run: TableRun) -> tuple[str, ...]:
        if not (scored := run.scored):
            return run.name, "skipped" if run.was_skipped else "failed", *[""] * 7
        tally, drifted = scored.tally, {f.column for f in scored.findings if f.is_drift}
        counts = tally.rows, tally.filled, tally.left_null, tally.rejected
        return (
            *(run.name, "published" if scored.published else "tried", scored.output),
            *(f"{count:,}" for count in (*counts, len(drifted), len(scored.questions))),
        )

    counted = "rows read", "filled", "left NULL", "rejected", "drifted columns", "open questions"
    return Sheet("Tables", ("table", "result", "output", *counted), list(map(row, runs)))
