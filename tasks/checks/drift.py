"""Drift: how a scoring run's rows differ from those that the model was trained on."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

import numpy as np

from timv.schemas.run import ColumnTally, Finding, Tally
from timv.schemas.stage import Stage
from timv.tasks.rules.run_rules import DRIFT_SHARE, fails
from timv.tasks.store.trained import Trained, model_frame
from timv.tasks.warehouse.source.sampling import sample_modelled
from timv_core.compute.arrays import Floats
from timv_core.data.columns import UNSEEN, CategoryEncoder
from timv_core.data.histograms import rate_shift
from timv_core.rules.lookup_rule import Lookup

_RATE_SHIFT = 0.2  # Cohen's "small" effect
# New categories are reported beyond this many times those that training led one to expect, and
# beyond the rows of this many categories that its sample could have missed.
_TIMES_EXPECTED, _UNSAMPLED_CATEGORIES = 2, 10


def find_drift(stage: Stage, tally: Tally) -> Iterator[Finding]:
    trained = Trained.load(stage.config, stage.manifest.version)
    then, now = stage.manifest.census, stage.census
    for name in stage.shape.by_name:
        if name not in stage.manifest.roles:
            yield Finding(column=name, kind="new column", detail="passed through unfilled")
    for name in now.comparable(then):
        if abs(rate_shift(then.rate(name), then.rows, now.rate(name), now.rows)) > _RATE_SHIFT:
            yield Finding(
                column=name,
                kind="NULL rate",
                detail=f"{then.rate(name):.1%} to {now.rate(name):.1%}",
            )
    yield from _failing_rules(stage, trained)
    known = {name: tally.rows - gaps for name, gaps in stage.snapshot.staged.gaps.items()}
    findings = list(_shifts(stage, trained, tally.columns, known))
    # New rows are seldom like all rows, and training saw all of them. Compare like with like.
    if stage.snapshot.incremental and any(finding.is_drift for finding in findings):
        rows, encoding = (
            sample_modelled(stage.snapshot, stage.manifest.roles),
            trained.fill.encoding,
        )
        values = encoding.values(model_frame(rows, stage.manifest.roles, encoding.names))
        findings = list(
            _shifts(stage, trained, histogram_tallies(trained, values), rows.values.count())
        )
    yield from findings


def _failing_rules(stage: Stage, trained: Trained) -> Iterator[Finding]:
    """In the staged rows. A rule that is suspended fails in the whole source."""
    rules = {rule.name: rule for rule in trained.fill.rules.rules}
    counts = {count.name: count for count in stage.staged_rule_counts}
    counts |= {count.name: count for count in stage.rule_counts if count.is_suspended}
    for name, count in counts.items():
        if fails(rule := rules[name], count, DRIFT_SHARE):
            detail = f"{name} held in {rule.holds:.1%}, and now in {count.holds:.1%}"
            column = rule.column if isinstance(rule, Lookup) else rule.columns[0]
            yield Finding(column=column, kind="rule", detail=detail)


def histogram_tallies(
    trained: Trained, values: list[Floats], fills: Mapping[str, Floats] = {}, share: float = 1
) -> dict[str, ColumnTally]:
    """Each encoded column and its fills in the bins of training, from that share of the rows."""
    found = {}
    for column, histogram, cells in zip(
        trained.fill.encoding.columns, trained.histograms, values, strict=True
    ):
        observed, filled = (
            histogram.count(column, _thinned(part, share)).tolist()
            for part in (cells, fills.get(column.name, cells[:0]))
        )
        unseen = int(np.sum(cells == UNSEEN)) if isinstance(column, CategoryEncoder) else 0
        found[column.name] = ColumnTally(unseen=unseen, observed_bins=observed, filled_bins=filled)
    return found


def _thinned(values: Floats, share: float) -> Floats:
    if share >= 1 or not len(values):
        return values
    return values[np.random.default_rng(0).integers(len(values), size=int(len(values) * share) + 1)]


def _shifts(
    stage: Stage, trained: Trained, seen: dict[str, ColumnTally], known: Mapping[str, int]
) -> Iterator[Finding]:
    model = stage.manifest
    # A category that is too rare to be sampled has about this many rows.
    unsampled = model.census.rows / max(model.trained_rows + model.held_out_rows, 1) - 1
    for name, histogram in zip(trained.fill.encoding.names, trained.histograms, strict=True):
        if model.roles[name].protected or name not in seen:  # new rows bring new keys
            continue
        shift = histogram.shift(np.array(seen[name].observed_bins))
        if shift > stage.config.drift.max_shift:
            yield Finding(column=name, kind="distribution", detail=f"stability index {shift:.2f}")
        unseen, expected = seen[name].unseen, histogram.novelty * known[name]
        if unseen > _TIMES_EXPECTED * expected + _UNSAMPLED_CATEGORIES * unsampled:
            share = min(unseen / max(known[name], 1), 1)
            rise = rate_shift(histogram.novelty, int(histogram.counts.sum()), share, known[name])
            yield Finding(
                column=name,
                kind="new categories",
                detail=f"in {unseen:,} of {known[name]:,} rows",
                is_drift=rise > _RATE_SHIFT / 2,
            )


def is_cooling_down(since: datetime | None, hours: float, now: datetime) -> bool:
    return since is not None and now - since < timedelta(hours=hours)
