"""Models as JSON and plain arrays. Loading runs no stored code."""

import io
import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import time
from decimal import Decimal
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from timv_core.compute.arrays import Array
from timv_core.persistence.archive import UnreadableModel
from timv_core.persistence.stored_classes import as_stored, from_stored

STRUCTURE, ARRAYS = "model.json", "arrays.npz"
# The labels that JSON has no type for
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "Decimal": Decimal,
    "Timedelta": pd.Timedelta,
    "Timestamp": pd.Timestamp,
    "time": time.fromisoformat,
}


def pack(parts: dict[str, Any]) -> dict[str, bytes]:
    """Arrays are laid end to end, one long array for each dtype, and the JSON points into those."""
    pools: dict[str, list[Array]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)

    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            dtype = value.dtype.name
            pools[dtype].append(value.ravel())
            sizes[dtype] += value.size
            return {
                "@": "array",
                "dtype": dtype,
                "at": sizes[dtype] - value.size,
                "shape": value.shape,
            }
        if is_dataclass(value):
            name, stored = as_stored(value)
            return {"@": name} | stored
        if isinstance(value, np.number | np.bool_):
            return value.item()
        if (kind := type(value).__name__) in _FROM_TEXT:
            return {"@": kind, "text": str(value)}
        raise ValueError(f"cannot save a category of type {kind}: convert its column to text")

    structure = json.dumps(parts, default=describe)
    arrays = io.BytesIO()
    np.savez(arrays, allow_pickle=False, **{k: np.concatenate(pool) for k, pool in pools.items()})
    return {STRUCTURE: structure.encode(), ARRAYS: arrays.getvalue()}


def unpack(files: dict[str, bytes]) -> dict[str, Any]:
    def build(record: dict[str, Any]) -> Any:
        kind = record.pop("@", None)
        if kind == "array":
            start, shape = record["at"], record["shape"]
            return pools[record["dtype"]][start : start + math.prod(shape)].reshape(shape)
        if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](record["text"])
        return from_stored(kind, record) if kind else record

    try:
        pools = dict(np.load(io.BytesIO(files[ARRAYS]), allow_pickle=False))
        return dict(json.loads(files[STRUCTURE], object_hook=build))
    except (ArithmeticError, KeyError, TypeError, ValueError, BadZipFile) as error:
        raise UnreadableModel(f"the model's contents do not fit together: {error}") from None
