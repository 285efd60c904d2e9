"""The store's contents, for `timv models`."""

from statistics import fmean

from timv.schemas.errors import TimvError, Transient
from timv.schemas.model import Manifest
from timv.tasks.report.rule_sheets import rule_sheet
from timv.tasks.report.sheet import Sheet
from timv.tasks.report.summary import quality, training_lines
from timv.tasks.store.versions import Store


def listing(store: Store) -> Sheet:
    state, rows = store.state(), []
    for version in store.versions_by_age():
        status = ""
        if version == state.current:
            status = "current, held" if state.held else "current"
        try:
            model = store.manifest(version)
        except Transient:
            raise
        except TimvError as error:
            rows.append((version, f"{status} unreadable: {error}".strip(), "", "", ""))
            continue
        error_ratio = (
            f"{fmean(evaluation.ratio for evaluation in model.evaluations.values()):.3f}"
            if model.evaluations
            else ""
        )
        rows.append((version, status, model.trigger, f"{model.trained_rows:,}", error_ratio))
    return Sheet(
        "Models", ("Version", "Status", "Trigger", "Rows", "Error / mean-mode"), list(rows)
    )


def details(store: Store, version: str) -> tuple[list[str], list[Sheet]]:
    store.contents(version)
    model = store.manifest(version)
    lines = [f"Model {version}, from {model.source}, {model.created_at:%Y-%m-%d %H:%M} UTC."]
    for entry in store.history():
        if entry.decision and entry.decision.version == version:
            lines += training_lines(entry.decision, model)
    return lines, [quality(model), rule_sheet(model.rules, with_values=True)]


def side_by_side(one: Manifest, other: Manifest) -> Sheet:
    def figure(model: Manifest, name: str) -> str:
        evaluation = model.evaluations.get(name)
        return f"{evaluation.ratio:.3f} {evaluation.method}" if evaluation else ""

    rows = [
        (name, figure(one, name), figure(other, name))
        for name in {**one.evaluations, **other.evaluations}
    ]
    return Sheet(
        "Error / mean-mode, as each measured it in training",
        ("Column", one.version, other.version),
        list(rows),
    )


def history_sheet(store: Store) -> Sheet:
    rows = [
        (f"{e.at:%Y-%m-%d %H:%M:%S}", e.action, ", ".join(e.versions), e.why, e.state.current or "")
        for e in store.history()
    ]
    return Sheet("History", ("Time (UTC)", "Action", "Version", "Why", "Live after it"), list(rows))
