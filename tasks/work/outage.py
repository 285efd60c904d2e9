"""An imputer can hide an upstream failure, so a source that looks broken stops the run."""

from collections.abc import Iterator

from timv.schemas.config import Checks, Config
from timv.schemas.errors import Outage, TimvError
from timv.schemas.job import Published
from timv.schemas.manifest import Manifest
from timv.schemas.records import Baseline, Census
from timv.tasks.store.versions import Store
from timv_core.drift import rate_shift


def check_for_outage(
    config: Config, source: str, census: Census, model: Manifest | None, run: Published | None
) -> None:
    accepted = Store(config).state().accepted
    baselines = [model.baseline] if model else []
    if run:
        baselines.append(
            Baseline(
                label="the last published run", at=run.at, source=run.source, census=run.census
            )
        )
    if accepted:  # it supersedes all that came before it
        baselines = [accepted, *(baseline for baseline in baselines if baseline.at > accepted.at)]
    for baseline in reversed(baselines):
        if baseline.source == source and (
            signs := list(_signs(census, baseline.census, config.checks))
        ):
            more = f", and {len(signs) - 3} more columns" if len(signs) > 3 else ""
            raise Outage(
                f"this looks like an upstream outage: since {baseline.label},"
                f" {', '.join(signs[:3])}{more}. Nothing was changed. If the change is real, run"
                " again with --accept-change"
            )


def check_rejects(config: Config, rows: int, rejected: int, breaches: dict[str, int]) -> None:
    if rejected > config.checks.max_rejected * rows:
        commonest = sorted(breaches, key=lambda reason: -breaches[reason])[:3]
        causes = "; ".join(f"{reason} in {breaches[reason]:,}" for reason in commonest)
        raise TimvError(
            f"{rejected:,} of {rows:,} rows break the contract ({causes}), which is more than"
            f" checks.max_rejected = {config.checks.max_rejected:g}. Nothing was changed"
        )


def _signs(now: Census, before: Census, checks: Checks) -> Iterator[str]:
    if now.rows < before.rows * (1 - checks.max_row_drop):
        yield f"the source went from {before.rows:,} rows to {now.rows:,}"
        return
    for name in now.comparable(before):
        old, new = before.rate(name), now.rate(name)
        # A column that was mostly NULL cannot rise by much, but its values can vanish.
        jumped = (
            new - old > checks.max_null_rise or 1 - new < (1 - old) * (1 - checks.max_null_rise) / 4
        )
        if (
            jumped
            and (new == 1 or rate_shift(old, before.rows, new, now.rows) > 0)
            and (1 - old) * before.rows >= 10
        ):
            yield f"column {name!r} went from {old:.0%} to {new:.0%} NULL"
