"""timv's Prefect flows. Each takes the path of a configuration file."""

from typing import TYPE_CHECKING

import timv.tasks  # noqa: F401 (it turns telemetry off, before anything imports Prefect)
from timv_core.lazy import lazy_exports

if TYPE_CHECKING:
    from timv.flows.pipeline import run, score, train
    from timv.flows.serving import deployments

__all__ = ["deployments", "run", "score", "train"]

__getattr__ = lazy_exports(
    __name__, {"pipeline": ["run", "score", "train"], "serving": ["deployments"]}
)
