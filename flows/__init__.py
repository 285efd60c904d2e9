"""timv's Prefect flows. Each takes the path of a configuration file, or a `Config`."""

import lazy_loader

import timv.tasks  # noqa: F401 (it turns telemetry off, before anything imports Prefect)

# The names are in __init__.pyi. Each loads on first use, as Prefect takes seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
