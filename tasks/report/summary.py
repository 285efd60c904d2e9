"""One account of a run or a model, for the terminal, the Prefect UI and the HTML report.

It holds column names and aggregates, and no cell's value unless the caller asks for it.
"""

from timv.schemas.errors import listed
from timv.schemas.model import Manifest
from timv.schemas.outcomes import remedy
from timv.schemas.run import Decision, Finding, Question, Scored, Tally
from timv.schemas.series import SeriesKey
from timv.tasks.report.question_text import asked
from timv.tasks.report.rule_sheets import broken_rule_sheet, unusable_lines
from timv.tasks.report.sheet import Sheet
from timv_core.data.evaluation import Comparison, Evaluation


def scoring_lines(scored: Scored) -> list[str]:
    tally = scored.tally
    what = (
        f"Published {scored.output}"
        if scored.published
        else f"Dry run: {scored.output} is untouched"
    )
    scope = "new or changed rows" if scored.incremental else "rows"
    if scored.refilled_rows:
        scope += f", and {scored.refilled_rows:,} others whose fills they may affect"
    lines = [
        f"{what}, with model {scored.version}.",
        (
            f"Read {tally.rows - scored.refilled_rows:,} {scope}: {tally.filled:,} gaps filled,"
            f" {tally.left_null:,} left NULL, {tally.rejected:,} rows rejected."
        ),
    ]
    if scored.incremental or not scored.published:
        lines.append(
            f"They {'replaced' if scored.published else 'would replace'} {scored.replaced_rows:,}"
            f" published rows, making {scored.source_rows:,} in all."
        )
    if scored.series:
        lines.append(_series_line(scored.series))
    if scored.asks_for_retrain:
        lines.append(
            "Drift asks for a retrain. `timv serve` starts it; without that, run `timv train`."
        )
    return lines + [f"Warning: {warning}." for warning in scored.warnings]


def training_lines(decision: Decision, model: Manifest) -> list[str]:
    outcome = "Promoted" if decision.promoted else "Stored, and not promoted"
    lines = [
        f"Trained model {model.version} on {model.trained_rows:,} rows.",
        f"{outcome}: {decision.why}.",
    ]
    rival = f"model {decision.rival}" if decision.rival else "mean/mode"
    lines += comparison_lines(decision.fills, decision.votes, rival) + _unlearned_lines(model)
    return (
        lines + series_lines(model) + unusable_lines(model.rules) + knn_lines(model.knn_evaluation)
    )


def series_lines(model: Manifest) -> list[str]:
    if not model.series:
        return []
    learned = [name for name, found in model.evaluations.items() if found.method == "series"]
    uses = {
        "Filled from neighbouring rows": learned,
        "Constant for an entity": model.series.constants,
    }
    found = [f"{use}: {listed(names)}." for use, names in uses.items() if names]
    return [_series_line(model.series.key), *found]


def _series_line(key: SeriesKey) -> str:
    entity = f" for each {listed(key.entity)}" if key.entity else ""
    return (
        f"The rows form a series over {key.time!r}{entity}."
        if key.time
        else f"The rows form a group{entity}."
    )


def _unlearned_lines(model: Manifest) -> list[str]:
    gappy = {
        name: evaluation
        for name, evaluation in model.evaluations.items()
        if model.census.gaps[name]
    }
    if not (names := [name for name, evaluation in gappy.items() if not evaluation.is_useful]):
        return []
    return [f"Nothing was learned for {listed(names)}: no guess beats the mean or commonest value."]


def question_lines(questions: list[Question], with_values: bool = False) -> list[str]:
    lines = [f"CHECK: {asked(question, with_values)}" for question in questions]
    if not with_values and any(question.values for question in questions):
        lines.append("`timv report` shows the values that [...] stands for.")
    return lines


def comparison_lines(fills: Comparison | None, votes: Comparison | None, rival: str) -> list[str]:
    return [
        f"{what} error {found.challenger:.3f} beside {found.champion:.3f} for {rival}"
        f" (noise {found.noise:.3f}, on {found.rows:,} rows)."
        for what, found in (("Fill", fills), ("KNN", votes))
        if found
    ]


def knn_lines(evaluation: Evaluation | None) -> list[str]:
    if evaluation is None:
        return []
    error, baseline = evaluation.error, evaluation.baseline_error
    if evaluation.measure == "RMSE":
        return [f"KNN's held-out RMSE is {error:.4g}, beside {baseline:.4g} for the mean."]
    return [
        f"KNN's held-out accuracy is {1 - error:.1%}, beside {1 - baseline:.1%} for the commonest"
        " class."
    ]


def of_scoring(scored: Scored) -> list[Sheet]:
    return [
        gaps(scored.tally),
        rejects(scored.tally),
        broken_rule_sheet(scored.rules),
        drift(scored.findings),
    ]


def gaps(tally: Tally) -> Sheet:
    """A row for each column and reason, the commonest reason first."""
    rows: list[tuple[str, ...]] = []
    for name, column in tally.columns.items():
        start = name, f"{column.filled:,}"
        if column.filled and not column.left:
            rows.append((*start, "0", "", ""))
        for reason in sorted(column.left, key=lambda reason: -column.left[reason]):
            rows.append((*start, f"{column.left[reason]:,}", reason, remedy(reason) or ""))
            start = "", ""
    header = "Column", "Filled", "Left NULL", "Why left", "To fill them, under [columns.NAME]"
    return Sheet("Gaps", header, rows)


def gap_shares(tally: Tally) -> dict[str, tuple[float, float]]:
    """The shares of each gappy column's cells that were filled and that were left."""
    shares = {
        name: (c.filled / tally.rows, sum(c.left.values()) / tally.rows)
        for name, c in tally.columns.items()
    }
    return {name: pair for name, pair in shares.items() if any(pair)}


def rejects(tally: Tally) -> Sheet:
    return Sheet(
        "Rejected rows",
        ("Reason", "Rows"),
        [(why, f"{rows:,}") for why, rows in tally.breaches.items()],
    )


def drift(findings: list[Finding]) -> Sheet:
    rows = [(f.column, f.kind, f.detail, "yes" if f.is_drift else "no") for f in findings]
    return Sheet("Drift", ("Column", "Change", "Size", "Calls for a retrain"), list(rows))


def quality(model: Manifest) -> Sheet:
    rows: list[tuple[str, ...]] = []
    for name, role in model.roles.items():
        if evaluation := model.evaluations.get(name):
            figures = (
                _brief(evaluation.error),
                _brief(evaluation.baseline_error),
                f"{evaluation.ratio:.2f}",
            )
            learned_from = (
                ", ".join(evaluation.predictors[:3]) if evaluation.is_useful else "not learnable"
            )
            rows.append((name, evaluation.method, evaluation.measure, *figures, learned_from))
        elif (role.held_back or "").startswith("not learnable"):
            rows.append((name, "none", "", "", "", "", role.held_back or ""))
    return Sheet(
        "Quality on held-out cells",
        ("Column", "Method", "Measure", "Error", "Mean/mode", "Ratio", "Main predictors"),
        rows,
    )


def _brief(number: float) -> str:
    return f"{number:,.0f}" if 1e3 <= number < 1e12 else f"{number:.4g}"
