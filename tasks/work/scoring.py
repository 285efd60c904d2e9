"""One batch of KNN scores. It reads the stage, so it sees the source's gaps and never the fills."""

import numpy as np
import pandas as pd
import pyarrow as pa

from timv.schemas.job import Stage
from timv.schemas.table import KNN_COLUMNS
from timv.tasks.warehouse.reading import Selection
from timv.tasks.warehouse.scratch import Scratch
from timv.tasks.work.guesses import as_texts, decoded
from timv.tasks.work.trained import Trained, model_frame, without_barred


def score_batch(stage: Stage, batch: range) -> None:
    scratch, roles = Scratch(stage), stage.manifest.roles
    trained, selection = (
        Trained.load(stage.config, stage.manifest.version),
        Selection(scratch.cells),
    )
    names = trained.knn.encoding.names if trained.knn else []
    for name in names:
        selection.add_values(stage.shape.by_name[name], roles[name])
    rows = scratch.read(selection, batch)
    scores = {"timv_row": rows.extras["row"].to_numpy(np.int64)}
    if knn := trained.knn:
        frame = without_barred(model_frame(rows, roles, names), roles, stage.config)
        prediction, confidence, distance = knn.score(frame, trained.own_rows(rows))
        scores[KNN_COLUMNS[2]] = np.round(distance, 6)
        if knn.target:
            column, alone = stage.shape.by_name[knn.target.name], np.isnan(prediction)
            labels = decoded(
                np.where(alone, knn.trivial_guess, prediction),
                knn.target,
                column,
                roles[column.name],
            )
            texts = as_texts(labels, column).take(pa.array(np.arange(len(rows)), mask=alone))
            scores |= {KNN_COLUMNS[0]: texts.to_pandas(), KNN_COLUMNS[1]: np.round(confidence, 4)}
    scratch.upload("score", batch, {scratch.scores: pd.DataFrame(scores, copy=False)})
