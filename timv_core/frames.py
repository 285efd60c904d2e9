"""What the estimators accept: a frame of mixed types, or anything that NumPy can make 2-D."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data


def as_frame(estimator: BaseEstimator, data: Any, reset: bool) -> pd.DataFrame:
    """A frame with text column names, checked against those of `fit` unless `reset`."""
    if isinstance(data, pd.DataFrame):
        if reset and 0 in data.shape:
            raise ValueError(f"cannot learn from an empty table, of shape {data.shape}")
        names = [str(name) for name in data.columns.tolist()]
        if len(set(names)) < len(names):
            repeated = sorted({name for name in names if names.count(name) > 1})
            raise ValueError(f"column names must differ, and these repeat: {repeated}")
        known = getattr(estimator, "feature_names_in_", None)
        if not reset and known is not None and names == known.tolist():
            return data  # the usual case, kept quick for single rows
        validate_data(estimator, data, reset=reset, skip_check_array=True)
        frame = data
    else:
        # As objects, so that a list's numbers do not become text beside its words.
        cells = np.array(data, dtype=object) if isinstance(data, list | tuple) else data
        cells = check_array(cells, dtype=None, ensure_all_finite=False, estimator=estimator)
        validate_data(estimator, cells, reset=reset, skip_check_array=True)
        frame = pd.DataFrame(cells).infer_objects()
        names = [f"x{place}" for place in range(cells.shape[1])]
    if reset:
        estimator._column_names = names
    return frame.set_axis(estimator._column_names, axis=1)
