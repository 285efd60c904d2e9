"""Comparing two models of a series, on gaps like the real ones and rows that neither trained on."""

import numpy as np
import pandas as pd

from timv_core.data.evaluation import Comparison
from timv_core.imputation.comparison import compare_trials
from timv_core.imputation.fill_model import FillModel
from timv_core.imputation.table_fills import TableFills
from timv_core.series.excerpt import excerpt
from timv_core.series.masks import held_out_blocks, training_gaps
from timv_core.series.series_model import SeriesModel
from timv_core.series.traits import Survey

_COMPARED_ROWS = 60_000

Models = tuple[FillModel, SeriesModel | None]


def compare_on_series(
    survey: Survey, challenger: Models, champion: Models | None
) -> Comparison | None:
    """No `champion` means mean/mode."""
    random, names = np.random.default_rng(1), list(challenger[0].by_name)
    line = excerpt(survey.line, _COMPARED_ROWS)
    blocks = held_out_blocks(survey, line)
    frame = pd.DataFrame(survey.cells).iloc[line.rows].reset_index(drop=True)
    hidden = training_gaps(frame[names].isna().to_numpy().T, line, random)
    gappy = frame.assign(**frame[names].mask(hidden.T))
    found = [_filled(gappy, *models) for models in (challenger, champion) if models]
    trials = []
    for name, flags in zip(names, hidden, strict=True):
        rows, guesses = np.flatnonzero(flags & (blocks >= 0)), []
        for filled in (f for f in found if name in f.fills or name in f.carried):
            encoder = filled.encoding.columns[filled.encoding.names.index(name)]
            fills = filled.with_carried(name)
            guesses.append((encoder, fills.values[np.searchsorted(fills.rows, rows)]))
        if guesses:
            trials.append((rows, frame[name], guesses))
    return compare_trials(blocks, trials)


def _filled(frame: pd.DataFrame, row_model: FillModel, series: SeriesModel | None) -> TableFills:
    row_model, encoding = row_model.without_frequent_values, row_model.encoding
    if series:
        return series.fill(row_model, frame)
    return TableFills(dict(frame.items()), encoding, row_model.fill(encoding.values(frame)))
