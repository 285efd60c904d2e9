"""How each gap is settled: whether it is filled, and if not, the reason that is given."""

import numpy as np
import pandas as pd

from timv.schemas import outcomes
from timv.schemas.outcomes import GUESSED, RULED, Outcome, note_of
from timv.schemas.stage import Stage
from timv.tasks.rules.run_rules import rules_of_run
from timv.tasks.scoring.facts import Facts
from timv.tasks.scoring.gap_pattern import segments_of
from timv.tasks.store.trained import Trained
from timv_core.compute.arrays import Indices
from timv_core.rules.ruling import Basis


def settle(name: str, stage: Stage, facts: Facts) -> Indices:
    """The outcome of each of the column's gaps. The first line that applies decides."""
    config = stage.config
    lines = {
        # Not to be filled: the key or target, excluded by the configuration, or not applicable.
        Outcome.EXCLUDED: bool(excluded(name, stage)),
        Outcome.OUTSIDE_FILL_WHERE: facts.outside_fill_where(name),
        Outcome.STATED_NOT_APPLICABLE: facts.stated_not_applicable(name),
        **dict(enumerate(facts.in_segments(name), Outcome.NOT_APPLICABLE)),
        # It has one possible value.
        Outcome.LOOKED_UP: facts.looked_up(name),
        Outcome.DEDUCED: facts.deduced(name),
        # Not to be estimated: a held-back column, a long run, a row with no evidence, or a block.
        Outcome.HELD_BACK: bool(held_back(name, stage)),
        Outcome.OVER_MAX_GAP: facts.over_max_gap(name),
        Outcome.TOO_FAR: facts.too_far(name),
        Outcome.NO_EVIDENCE: not config.fills_empty_rows(name)
        and facts.no_evidence(name) & ~facts.in_an_outage(name, or_alone=True),
        Outcome.IN_A_BLOCK: not config.fills_blocks(name)
        and facts.in_a_block(name) & ~facts.in_an_outage(name),
        # Only a poor guess, or one that would be false.
        Outcome.BREAKS_RULE: facts.no_value_obeys(name),
        Outcome.MAY_NOT_APPLY: facts.may_not_apply(name),
        Outcome.NOTHING_LEARNED: facts.nothing_learned(name),
        Outcome.LOW_CONFIDENCE: facts.low_confidence(name),
        Outcome.LIKELY_SENTINEL: facts.guesses_a_sentinel(name),
        Outcome.BREAKS_CONTRACT: facts.breaks_contract(name),
        # What is left gets its estimate, unless the source's own constraints refuse it.
        Outcome.FROM_DISTANCE: facts.rests_on(Basis.DISTANCE, name),
        Outcome.FROM_SERIES: facts.from_series(name),
    }
    applies = [np.broadcast_to(line, len(facts.gaps(name))) for line in lines.values()]
    return np.select(applies, list(lines), Outcome.FILLED)


def excluded(name: str, stage: Stage) -> str | None:
    role = stage.manifest.role(name)
    if role.protected:
        return role.held_back
    if stage.manifest.series and name in stage.manifest.series.key.columns:
        return outcomes.PLACES_ROWS
    return outcomes.FILL_FALSE if stage.config.rules(name).fill is False else None


def held_back(name: str, stage: Stage) -> str | None:
    """Why no gap of the column is estimated, or None if they may be."""
    role = stage.manifest.role(name)
    if forbidden := stage.forbids_fills(name):
        return forbidden
    if name not in stage.manifest.evaluations:
        return role.held_back or outcomes.NEVER_OBSERVED
    return None if stage.config.rules(name).asks_for_fills else role.held_back


def estimated(stage: Stage) -> list[str]:
    """The columns whose gaps may get an estimate."""
    return [n for n in stage.shape.by_name if not excluded(n, stage) and not held_back(n, stage)]


def fillable(stage: Stage) -> set[str]:
    """Those, and the columns that a rule may settle."""
    return {*estimated(stage), *(n for n in stage.snapshot.rule_columns if not excluded(n, stage))}


def reason_for(outcome: int, name: str, stage: Stage) -> str | None:
    """It quotes no value, so it may be shown outside the warehouse."""
    if outcome == Outcome.EXCLUDED:
        return excluded(name, stage)
    if outcome == Outcome.HELD_BACK:
        return held_back(name, stage)
    is_a_segment = Outcome.NOT_APPLICABLE <= outcome < Outcome.OVER_MAX_GAP
    return outcomes.REASONS.get(Outcome.NOT_APPLICABLE if is_a_segment else Outcome(outcome))


def every_note(stage: Stage, trained: Trained) -> pd.DataFrame:
    """Every note that this model and configuration can give, so incremental runs need add none."""
    rows: list[tuple[object, ...]] = []
    rules = rules_of_run(stage, trained).applied
    for place, name in enumerate(stage.shape.by_name):
        reasons = {
            int(outcome): reason_for(outcome, name, stage)
            for outcome in Outcome
            if outcome != Outcome.NOT_APPLICABLE
        }
        segments = segments_of(name, trained, stage.manifest, stage.config)
        for outcome, segment in enumerate(segments, Outcome.NOT_APPLICABLE):
            where = segment.describe(trained.fill.encoding)
            reasons[outcome] = f"{reason_for(outcome, name, stage)}: never observed where {where}"
        methods: dict[int, str] = {Outcome.LOOKED_UP: "lookup"}
        if evaluation := stage.manifest.evaluations.get(name):
            methods |= dict.fromkeys(GUESSED, evaluation.method)
            methods[Outcome.FILLED] = trained.fill.by_name[name].evaluation.method
        methods[Outcome.FROM_DISTANCE] = "distance"
        rows += [(note_of(place, o), name, why, methods.get(o), None) for o, why in reasons.items()]
        for number, rule in enumerate(rules):
            own = methods | {Outcome.DEDUCED: rule.method}
            rows += [
                (note_of(place, o, number), name, reasons[o], own.get(o), rule.name)
                for o in (RULED if name in rule.columns else ())
            ]
    frame = pd.DataFrame(rows, columns=["note", "column_name", "reason", "method", "rule"])
    frame = frame.assign(generation=stage.snapshot.generation, model_version=stage.manifest.version)
    return frame.astype(dict.fromkeys(("reason", "method", "rule"), "str"))
