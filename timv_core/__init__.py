"""The mathematics of timv: frames and arrays in, frames and arrays out."""

from typing import TYPE_CHECKING

from timv_core.lazy import lazy_exports

if TYPE_CHECKING:
    from timv_core.imputer import Imputer
    from timv_core.imv import IMV
    from timv_core.knn import KNNClassifier, KNNRegressor
    from timv_core.neighbours.ratio import nan_distance

__all__ = ["IMV", "Imputer", "KNNClassifier", "KNNRegressor", "nan_distance"]

__getattr__ = lazy_exports(
    __name__,
    {
        "imputer": ["Imputer"],
        "imv": ["IMV"],
        "knn": ["KNNClassifier", "KNNRegressor"],
        "neighbours.ratio": ["nan_distance"],
    },
)
