"""The analysts' report: one HTML page that needs nothing else. It shows cell values."""

from importlib.resources import files

import jinja2

from timv.schemas.run import PublishedRun, Tally
from timv.tasks.profiling.questions import open_questions
from timv.tasks.report import charts, summary
from timv.tasks.report.rule_sheets import broken_rule_sheet, rule_sheet, unusable_lines
from timv.tasks.report.sheet import Sheet
from timv.tasks.report.tree import Branch, branches
from timv.tasks.scoring.report_data import ReportData
from timv.tasks.store.trained import Trained
from timv_core.imputation.fill_model import FillModel
from timv_core.imputation.tmi import TmiTree

_MOST_DISTRIBUTIONS = 24


def render(data: ReportData) -> str:
    config, runs, rebuild, manifest = data.config, data.runs, data.rebuild, data.manifest
    tally = rebuild.tally
    filled = [name for name in data.by_fills if tally.column(name).filled][:_MOST_DISTRIBUTIONS]
    questions = open_questions(manifest.roles, config, manifest.smooth_columns)
    shares = summary.gap_shares(tally)
    template = files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    return (
        jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
        .from_string(template)
        .render(
            output=config.output.label,
            latest=runs[0],
            rebuild=rebuild,
            gaps_chart=shares and charts.gaps(shares),
            gaps=summary.gaps(tally),
            questions=summary.question_lines(questions, with_values=True),
            rejects=summary.rejects(tally),
            distributions=_distributions(data.trained, tally, filled),
            series_lines=summary.series_lines(manifest),
            rules=rule_sheet(manifest.rules, with_values=True),
            unusable_rules=unusable_lines(manifest.rules),
            broken_rules=broken_rule_sheet(runs[0].rules),
            stretch=data.stretch,
            series_chart=data.stretch and charts.series(data.stretch.points),
            quality_chart=manifest.evaluations and charts.quality(manifest.evaluations),
            quality=summary.quality(manifest),
            knn=summary.knn_lines(manifest.knn_evaluation),
            tree_column=data.tree_column,
            tree=_tree(data.tree_model, data.tree_column),
            drift=summary.drift(runs[0].findings),
            history=_history(runs),
        )
    )


def _distributions(trained: Trained, tally: Tally, names: list[str]) -> dict[str, str]:
    found = {}
    for name in names:
        labels = trained.histograms[trained.fill.by_name[name].column].labels(
            trained.fill.column(name)
        )
        found[name] = charts.distribution(
            labels, tally.column(name).observed_bins, tally.column(name).filled_bins
        )
    return found


def _tree(model: FillModel | None, name: str | None) -> list[Branch]:
    if not (model and name and model.models):
        return []
    tree = model.by_name[name].guesser
    return branches(tree, model.column(name), model.encoding) if isinstance(tree, TmiTree) else []


def _history(runs: list[PublishedRun]) -> Sheet:
    rows: list[tuple[str, ...]] = []
    for run in runs:
        counts = (
            run.census.rows,
            run.tally.rows,
            run.tally.filled,
            run.tally.left_null,
            run.tally.rejected,
        )
        rows.append(
            (
                str(run.number),
                f"{run.at:%Y-%m-%d %H:%M}",
                run.version,
                *(f"{count:,}" for count in counts),
            )
        )
    header = (
        "Run",
        "Time (UTC)",
        "Model",
        "Source rows",
        "Rows read",
        "Filled",
        "Left NULL",
        "Rejected",
    )
    return Sheet("Run history", header, rows)
