"""Whether a stored model can still be used on today's table and configuration."""

from timv.schemas.census import same_source
from timv.schemas.config import RULE_SETTINGS, Config
from timv.schemas.errors import TimvError, listed
from timv.schemas.model import Manifest
from timv.schemas.table import Shape

_MISFITS_SHOWN = 5


def check_model(manifest: Manifest, config: Config, source: str, shape: Shape) -> list[str]:
    """Refuse a model that does not fit. Return warnings about one that is merely out of date."""
    edits, model = manifest.edits(config), f"model {manifest.version}"
    if not same_source(manifest.source, source) or "source.query" in edits:
        raise TimvError(
            f"{model} was trained on another source ({manifest.source}): run `timv train` to"
            " replace it, or give this source its own model.store"
        )
    misfits = manifest.misfits(shape)
    if "target" in edits:
        misfits.append("the target changed")
    # Such a model would make the very fills that the edit is meant to rule out.
    strict = {"look_ahead", "source.entity", "source.time"} if manifest.series else set()
    strict |= RULE_SETTINGS | {f"columns.{name}.max_gap" for name in config.max_gaps}
    misfits += [f"{setting} changed" for setting in edits if setting in strict]
    if config.knn.enabled and not manifest.settings["knn.enabled"]:
        misfits.append("KNN was switched on")
    if misfits:
        changes = "; ".join(misfits[:_MISFITS_SHOWN])
        raise TimvError(f"since {model} was trained, {changes}: run `timv train`")
    return [f"{listed(edits)} changed since {model} was trained: run `timv train`"] if edits else []
