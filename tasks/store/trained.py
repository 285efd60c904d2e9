"""All that training learns, and the frames that it is given."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.schemas.table import PASSED, Role
from timv.schemas.values import as_moments
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.reading import Rows, identities
from timv_core.compute.arrays import Indices
from timv_core.data.histograms import Histogram
from timv_core.data.segments import Segment
from timv_core.imputation.fill_model import FillModel
from timv_core.neighbours.knn_model import KnnModel
from timv_core.persistence import packing
from timv_core.persistence.archive import UnreadableModel
from timv_core.series.series_model import SeriesModel

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")
STEPS = {"date": pd.Timedelta(days=1), "timestamp": pd.Timedelta(seconds=1)}


@dataclass(frozen=True)
class Trained:
    fill: FillModel
    segments: dict[str, list[Segment]]
    histograms: list[Histogram]  # one for each column of the fill model
    knn: KnnModel | None
    reference_keys: list[str]
    series: SeriesModel | None = None

    _latest: ClassVar[dict[str, Trained]] = {}
    _loading: ClassVar[threading.Lock] = threading.Lock()

    def packed(self) -> dict[str, bytes]:
        # Pairs, because a column's name could be mistaken for a part of the format.
        parts = {
            "fill": self.fill,
            "segments": list(self.segments.items()),
            "histograms": self.histograms,
            "series": self.series,
        }
        return packing.pack(parts | {"knn": self.knn, "reference_keys": self.reference_keys})

    @classmethod
    def load(cls, config: Config, version: str) -> Trained:
        """A process reads a version once, however many batches it works on."""
        with cls._loading:
            if version not in cls._latest:
                try:
                    parts = packing.unpack(Store(config).contents(version))
                except UnreadableModel as error:
                    raise TimvError(f"model {version}: {error}") from None
                cls._latest.clear()
                parts["segments"] = dict(parts["segments"])
                cls._latest[version] = cls(**parts)
            return cls._latest[version]

    @cached_property
    def _references(self) -> pd.Series:
        places = pd.Series(
            range(len(self.reference_keys)), identities(pd.Series(self.reference_keys, dtype="str"))
        )
        return places[~places.index.duplicated()]

    def own_rows(self, rows: Rows) -> Indices:
        """Each row's place in the reference set, or -1."""
        with self._loading:  # pandas builds an index's hash table on first use
            return self._references.reindex(rows.identities, fill_value=-1).to_numpy(
                np.int64, copy=True
            )


def model_frame(rows: Rows, roles: dict[str, Role], names: list[str]) -> pd.DataFrame:
    """Those columns as the models take them: dates as days, and times as seconds."""
    frame = rows.values[names]
    for name in names:
        if (step := STEPS.get(roles[name].use)) is not None:
            moments = as_moments(frame[name])
            counts = ((moments - EPOCH) // step).astype(np.float64)
            frame[name] = counts.mask(counts.isna() & frame[name].notna(), np.inf)
    return frame


def without_barred(frame: pd.DataFrame, roles: dict[str, Role], config: Config) -> pd.DataFrame:
    """Blank what today's configuration bars, though the model was trained to use it."""
    barred = [
        n for n in frame if roles.get(n, PASSED).is_predictor and config.rules(n).predictor is False
    ]
    frame = frame.copy(deep=False)
    for name in barred:
        frame[name] = frame[name].where(np.zeros(len(frame), bool))
    return frame
