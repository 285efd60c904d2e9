"""Models as JSON and plain arrays. Loading builds only the classes listed here, and runs no code.

The class and field names below are the stored format: renaming one needs a migration.
"""

import io
import json
import math
from collections import defaultdict
from dataclasses import fields, is_dataclass
from typing import Any
from zipfile import BadZipFile

import numpy as np

from timv_core.archive import UnreadableModel
from timv_core.arrays import Array
from timv_core.boosting.model import Boosted
from timv_core.boosting.start import Start
from timv_core.boosting.trees import Trees
from timv_core.columns import CategoryColumn, NumberColumn
from timv_core.confidence import Calibration, Donors, Margin
from timv_core.drift import Histogram
from timv_core.encoding import Encoding
from timv_core.filling import FillModel
from timv_core.frequent import FrequentValues
from timv_core.guess import Constant
from timv_core.linear import Gaussian
from timv_core.neighbours.filler import Neighbours
from timv_core.neighbours.metric import Axis, Metric
from timv_core.neighbours.reference import Reference
from timv_core.rare import RareSegment
from timv_core.scoring import NeighbourModel
from timv_core.segments import Segment
from timv_core.selection import ColumnModel
from timv_core.ties import Tie
from timv_core.tmi import Level, TmiTree
from timv_core.vocabulary import Proof

STRUCTURE, ARRAYS = "model.json", "arrays.npz"

_CLASSES = {
    kind.__name__: kind
    for kind in (
        *(Axis, Boosted, Calibration, CategoryColumn, ColumnModel, Constant, Donors, Encoding),
        *(FillModel, Gaussian, Level, Margin, Metric, NeighbourModel, Neighbours, NumberColumn),
        *(Histogram, Proof, Reference, Segment, Start, Tie, TmiTree, Trees),
        *(FrequentValues, RareSegment),
    )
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
            return {"@": type(value).__name__} | {
                f.name: getattr(value, f.name) for f in fields(value)
            }
        if isinstance(value, np.number | np.bool_):
            return value.item()
        kind = type(value).__name__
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
        return _CLASSES[kind](**record) if kind else record

    try:
        pools = dict(np.load(io.BytesIO(files[ARRAYS]), allow_pickle=False))
        return dict(json.loads(files[STRUCTURE], object_hook=build))
    except (KeyError, TypeError, ValueError, BadZipFile) as error:
        raise UnreadableModel(f"the model's contents do not fit together: {error}") from None
