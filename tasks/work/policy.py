"""Which gaps are filled, and the reason given for each that is not."""

import pandas as pd

from timv.schemas.config import Config
from timv.schemas.job import Stage
from timv.schemas.manifest import Manifest
from timv.schemas.notes import Outcome, note_of
from timv.tasks.work.trained import Trained
from timv_core.segments import Segment

NOT_APPLICABLE = "not applicable"
_REASONS = {
    Outcome.OUTSIDE_FILL_WHERE: "outside fill_where",
    Outcome.BREAKS_CONTRACT: "the fill would break the contract",
    Outcome.STATED_NOT_APPLICABLE: NOT_APPLICABLE,
}


def held_back(name: str, manifest: Manifest, config: Config) -> str | None:
    """Why no gap of the column is filled, or None if they may be."""
    role, rules = manifest.role(name), config.rules(name)
    if role.protected:
        return role.held_back
    if rules.fill is False:
        return "fill = false"
    if name not in manifest.proofs:
        return role.held_back or "not learnable"
    return None if rules.asks_for_fills else role.held_back


def segments_of(name: str, trained: Trained, config: Config) -> list[Segment]:
    return trained.segments.get(name, []) if config.rules(name).not_applicable == "auto" else []


def reason_for(outcome: int, name: str, stage: Stage) -> str | None:
    """It quotes no value, so it may be shown outside the warehouse."""
    if outcome == Outcome.FILLED:
        return None
    if outcome == Outcome.HELD_BACK:
        return held_back(name, stage.manifest, stage.config)
    return NOT_APPLICABLE if outcome >= Outcome.NOT_APPLICABLE else _REASONS[Outcome(outcome)]


def notes(stage: Stage, trained: Trained) -> pd.DataFrame:
    """Every note that this model and configuration can give, so incremental runs need add none."""
    rows = []
    for place, name in enumerate(stage.shape.by_name):
        segments = segments_of(name, trained, stage.config)
        for outcome in range(Outcome.NOT_APPLICABLE + len(segments)):
            reason, proof = reason_for(outcome, name, stage), stage.manifest.proofs.get(name)
            if outcome >= Outcome.NOT_APPLICABLE:
                where = segments[outcome - Outcome.NOT_APPLICABLE].describe(trained.fill.encoding)
                reason = f"{reason}: never observed where {where}"
            method = proof.method if proof and outcome == Outcome.FILLED else None
            rows.append(
                (
                    stage.generation,
                    note_of(place, outcome),
                    name,
                    reason,
                    method,
                    stage.manifest.version,
                )
            )
    columns = ["generation", "note", "column_name", "reason", "method", "model_version"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[2:], "str"))
