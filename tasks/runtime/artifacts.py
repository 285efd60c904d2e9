"""What the Prefect UI shows of a run: column names and aggregates, never a cell's value."""

import re

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from timv.schemas.config import Config
from timv.schemas.model import Manifest
from timv.schemas.run import Decision, Scored, TableRun
from timv.tasks.report import charts, summary
from timv.tasks.report.markdown import as_markdown
from timv.tasks.report.project_summary import project_lines, project_sheet
from timv.tasks.report.rule_sheets import rule_sheet
from timv.tasks.runtime.prefect_server import best_effort


def create_scoring_artifacts(config: Config, scored: Scored, model: Manifest) -> None:
    sheets = [*summary.of_scoring(scored), summary.quality(model)]
    lines = summary.scoring_lines(scored) + summary.question_lines(scored.questions)
    with best_effort("the run's report"):
        text = as_markdown(lines, sheets)
        create_markdown_artifact(text, _key(config, "run"), "Rows, gaps and drift")
        if gaps := summary.gap_shares(scored.tally):
            create_image_artifact(charts.gaps(gaps), _key(config, "gaps"), "Gaps by column")


def create_training_artifacts(config: Config, decision: Decision, model: Manifest) -> None:
    sheets = [summary.quality(model), rule_sheet(model.rules)]
    text = as_markdown(summary.training_lines(decision, model), sheets)
    with best_effort("the model's report"):
        create_markdown_artifact(text, _key(config, "model"), "The model and its promotion")
        if model.evaluations:
            chart = charts.quality(model.evaluations)
            create_image_artifact(chart, _key(config, "quality"), "Error beside mean/mode")


def create_project_artifact(name: str, runs: list[TableRun]) -> None:
    text = as_markdown(project_lines(runs), [project_sheet(runs)])
    with best_effort("the project's summary"):
        create_markdown_artifact(text, _slug(f"timv-project-{name}"), "Each table's result")


def _key(config: Config, part: str) -> str:
    return _slug(f"timv-{config.output.label}-{part}")


def _slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower())
