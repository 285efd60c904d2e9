"""Each kind of entry in a store's history: a training, a promotion, a rollback and so on."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from timv.schemas.census import Baseline, same_source
from timv.schemas.errors import TimvError
from timv.schemas.model import HistoryEntry, Manifest, StoreState
from timv.schemas.record import digest
from timv.schemas.run import Decision
from timv.tasks.store.versions import Store


def _entry(
    state: StoreState, action: str, versions: list[str], why: str, **changes: Any
) -> dict[str, Any]:
    return {
        "action": action,
        "versions": versions,
        "why": why,
        "state": state.model_copy(update=changes),
    }


def record_training(
    store: Store, manifest: Manifest, decide_for: Callable[[StoreState], Decision]
) -> Decision:
    """`decide_for` judges the model in a state, and is asked again if another writer is first."""

    def decide(state: StoreState) -> dict[str, Any]:
        decision = decide_for(state)
        changes: dict[str, Any] = {"tried": digest(manifest.settings)}
        changes["accepted"] = _extended_baseline(store, state, manifest.baseline)
        if manifest.trigger == "drift":
            changes["drift_trained_at"] = manifest.created_at
        if decision.promoted:
            changes["current"] = manifest.version
        action = "promoted" if decision.promoted else "stored"
        return _entry(state, action, [manifest.version], decision.why, **changes) | {
            "decision": decision
        }

    decision = store.append(decide).decision
    assert decision is not None
    return decision


def accept(store: Store, baseline: Baseline) -> None:
    store.append(
        lambda state: _entry(
            state, "accepted", [], "a sudden change in the source", accepted=baseline
        )
    )


def promote(store: Store, version: str) -> HistoryEntry:
    """By hand, whatever the figures say. This also releases a rollback's hold."""

    def decide(state: StoreState) -> dict[str, Any]:
        _require_intact(store, version)
        return _entry(state, "promoted", [version], "by hand", current=version, held=False)

    return store.append(decide)


def roll_back(store: Store, version: str | None) -> HistoryEntry:
    def decide(state: StoreState) -> dict[str, Any]:
        chosen = version or _previous_version(store, state)
        _require_intact(store, chosen)
        return _entry(
            state, "rolled back", [chosen], f"from {state.current}", current=chosen, held=True
        )

    return store.append(decide)


def release(store: Store) -> HistoryEntry:
    def decide(state: StoreState) -> dict[str, Any]:
        if not state.held:
            raise TimvError("no rollback is being held")
        return _entry(
            state, "released", [], "new versions may be promoted again", held=False, tried=None
        )

    return store.append(decide)


def prune(store: Store, keep: int, in_use: set[str]) -> list[str]:
    """Remove all but the newest `keep` versions, the current one and those `in_use`."""
    oldest = store.versions_by_age()[::-1][keep:]
    if not set(oldest) - in_use - {store.state().current}:
        return []

    def decide(state: StoreState) -> dict[str, Any]:
        pruned = [version for version in oldest if version not in {*in_use, state.current}]
        return _entry(state, "pruned", pruned, f"keeping the newest {keep}")

    pruned = store.append(decide).versions
    for version in pruned:
        store.remove(version)
    return pruned


def forget(store: Store, kept: str) -> None:
    """Delete all other versions, even unfinished ones, and the values that the history holds."""
    others = [version for version in store.versions_by_age() if version != kept]
    rates = store.manifest(kept).segment_rates

    def decide(state: StoreState) -> dict[str, Any]:
        accepted = state.accepted and state.accepted.model_copy(update={"segments": rates})
        return _entry(state, "pruned", others, "to forget a row", accepted=accepted)

    newest = store.append(decide)
    store.keep_only(kept)

    def without_segments(entry: HistoryEntry) -> HistoryEntry:
        if entry == newest or not entry.state.accepted:
            return entry
        accepted = entry.state.accepted.model_copy(update={"segments": {}})
        return entry.model_copy(
            update={"state": entry.state.model_copy(update={"accepted": accepted})}
        )

    store.rewrite_history(without_segments)


def live_at(store: Store, moment: datetime) -> str | None:
    states = [entry.state for entry in store.history() if entry.at <= moment]
    return states[-1].current if states else None


def _extended_baseline(store: Store, state: StoreState, seen: Baseline) -> Baseline:
    """The first training sets the outage baseline. Later ones only add the columns it lacks."""
    baseline = state.accepted
    if not baseline and (current := store.intact_manifest(state.current)):
        baseline = current.baseline  # a store of format 1 has none of its own
    return (
        baseline.extended(seen) if baseline and same_source(baseline.source, seen.source) else seen
    )


def _previous_version(store: Store, state: StoreState) -> str:
    """The version that was live before the current one was last promoted."""
    present, before, found = store.versions(), None, None
    for entry in store.history():
        if (
            entry.action == "promoted"
            and entry.versions == [state.current]
            and before != state.current
        ):
            found = before
        before = entry.state.current
    if found not in present:
        raise TimvError(
            "there is no earlier live version in the store: name one from `timv models`"
        )
    return str(found)


def _require_intact(store: Store, version: str) -> None:
    store.contents(version)
    if any(entry.action == "pruned" and version in entry.versions for entry in store.history()):
        raise TimvError(f"model {version} was pruned")
