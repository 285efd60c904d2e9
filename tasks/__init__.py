"""The steps of timv's flows, as Prefect tasks for flows of your own. See docs/python.md."""

import os
from typing import TYPE_CHECKING

from timv_core.lazy import lazy_exports

# Prefect reads these when it is imported, and hands them on to any server that it starts.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}.items():
    os.environ.setdefault(_name, _value)

if TYPE_CHECKING:
    from timv.tasks.cluster import workers
    from timv.tasks.locking import exclusive
    from timv.tasks.reporting import report_scoring, report_training
    from timv.tasks.scoring import audit, extract, fill, knn_score, load_model, publish, validate
    from timv.tasks.training import (
        extract_sample,
        promote,
        save_model,
        train_model,
        validate_sample,
    )
    from timv.tasks.work.configuration import read_config

__all__ = [
    "audit", "exclusive", "extract", "extract_sample", "fill", "knn_score", "load_model", "promote",
    "publish", "read_config", "report_scoring", "report_training", "save_model", "train_model",
    "validate", "validate_sample", "workers",
]  # fmt: skip

__getattr__ = lazy_exports(
    __name__,
    {
        "cluster": ["workers"],
        "locking": ["exclusive"],
        "reporting": ["report_scoring", "report_training"],
        "scoring": ["audit", "extract", "fill", "knn_score", "load_model", "publish", "validate"],
        "training": ["extract_sample", "promote", "save_model", "train_model", "validate_sample"],
        "work.configuration": ["read_config"],
    },
)
