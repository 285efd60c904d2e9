"""Drift: how a scoring run's rows differ from those that the model was trained on."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np

from timv.schemas.job import Stage
from timv.schemas.records import Finding, Tally
from timv.tasks.work.trained import Trained
from timv_core.drift import rate_shift

_RATE_SHIFT = 0.2  # Cohen's "small" effect


def find_drift(stage: Stage, trained: Trained, tally: Tally) -> Iterator[Finding]:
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
    for name, histogram in zip(trained.fill.encoding.names, trained.histograms, strict=True):
        seen = tally.column(name)
        if (
            seen.observed_bins
            and (shift := histogram.shift(np.array(seen.observed_bins)))
            > stage.config.drift.max_shift
        ):
            yield Finding(column=name, kind="distribution", detail=f"stability index {shift:.2f}")
        if seen.unseen:
            known = tally.rows - stage.staged.gaps[name]
            share = min(seen.unseen / max(known, 1), 1)
            rise = rate_shift(histogram.novelty, int(histogram.counts.sum()), share, known)
            detail = f"in {seen.unseen:,} rows, {share:.1%}"
            yield Finding(
                column=name, kind="new categories", detail=detail, is_drift=rise > _RATE_SHIFT / 2
            )


def is_cooling_down(since: datetime | None, hours: float, now: datetime) -> bool:
    return since is not None and now - since < timedelta(hours=hours)
