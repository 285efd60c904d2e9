"""Training a model on a sample."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from secrets import token_hex

import numpy as np

from timv.schemas.errors import TimvError
from timv.schemas.model import Manifest, Trigger
from timv.schemas.outcomes import MOSTLY_NULL
from timv.tasks.checks.segment_outage import segment_rates
from timv.tasks.profiling.roles import has_classes
from timv.tasks.profiling.structure import find_structure
from timv.tasks.store.trained import Trained, model_frame
from timv.tasks.training.sample import Sample
from timv_core.data.columns import CategoryEncoder, NumberEncoder
from timv_core.data.encoding import Encoding
from timv_core.data.histograms import Histogram
from timv_core.neighbours.knn_model import KnnModel
from timv_core.rules.fitting import fit_under_rules


class Candidate:
    """A model that is not yet stored. Prefect passes it on without looking inside."""

    def __init__(self, manifest: Manifest, trained: Trained) -> None:
        self.manifest, self.trained = manifest, trained


def fit_candidate(sample: Sample, trigger: Trigger, progress: Callable[[float], None]) -> Candidate:
    config, roles = sample.config, sample.roles
    held_out = sample.is_held_out(sample.rows)
    chosen = np.flatnonzero(~held_out)[: config.model.training_rows]
    rows = sample.rows.take(chosen)
    modelled = [name for name, role in roles.items() if role.is_modelled]
    targets = [
        n
        for n in modelled
        if roles[n].held_back in (None, MOSTLY_NULL) or config.rules(n).asks_for_fills
    ]
    barred = [name for name in modelled if not roles[name].is_predictor]
    frame = model_frame(rows, roles, modelled)
    encoding = Encoding.fit(frame, snap=True, sentinels=sample.sentinels)
    learner = sample.rule_learner(rows, encoding)
    learner.learn(sample.syntax, sample.series)
    fill = fit_under_rules(
        learner.finder,
        frame,
        config.model.method,
        snap=True,
        targets=targets,
        barred=barred,
        progress=progress,
    )
    # Each run reads the lookups' tables from the whole source.
    fill = replace(fill, rules=fill.rules.without_tables(keeping=encoding.names))
    values = encoding.values(frame)
    segments, roles = find_structure(rows, roles, sample.shape, config, encoding, values)
    unused = np.setdiff1d(np.arange(len(sample.rows)), chosen, assume_unique=True)
    others = encoding.values(model_frame(sample.rows.take(unused), roles, modelled))
    histograms = list(map(Histogram.fit, encoding.columns, values, others, strict=True))
    series, layout = (sample.series and sample.series.fit(fill, barred, config)) or (None, None)
    knn, keys = _neighbours(sample) if config.knn.enabled else (None, [])
    now = datetime.now(UTC)
    manifest = Manifest(
        version=f"{now:%Y%m%d-%H%M%S}-{token_hex(2)}",
        created_at=now,
        trigger=trigger,
        source=sample.source,
        settings=config.training_settings(),
        shape=sample.shape,
        contract=sample.contract,
        roles=roles,
        census=sample.census,
        trained_rows=len(rows),
        held_out_rows=int(held_out.sum()),
        evaluations=series.evaluations(fill) if series else fill.evaluations,
        knn_evaluation=knn.evaluation if knn else None,
        row_hash=sample.row_hash,
        segment_rates=segment_rates(sample.rows, roles),
        series=layout,
        rules=learner.notes,
    )
    return Candidate(manifest, Trained(fill, segments, histograms, knn, keys, series))


def _neighbours(sample: Sample) -> tuple[KnnModel | None, list[str]]:
    config, knn = sample.config, sample.config.knn
    rows = sample.labelled.take(~sample.is_held_out(sample.labelled))
    predictors = [name for name, role in sample.roles.items() if role.is_predictor]
    if not predictors:
        return None, []
    target, labels = None, None
    if name := config.model.target:
        cells = rows.values[name]
        if cells.isna().all():
            raise TimvError(
                f"the target {name!r} is NULL in every row, so there is nothing to learn it from"
            )
        target = (
            CategoryEncoder.fit(name, cells)
            if has_classes(cells, config.rules(name))
            else NumberEncoder.fit(name, cells, False, sample.sentinels.get(name, ()))
        )
        labels = target.encode(cells)
    model = KnnModel.fit(
        model_frame(rows, sample.roles, predictors),
        target,
        labels,
        count=knn.neighbours,
        metric=knn.metric,
        limit=knn.reference_rows,
        weights=rows.extras["weight"].to_numpy() if "weight" in rows.extras else None,
        sentinels=sample.sentinels,
    )
    return model, rows.key_texts.iloc[model.origins].tolist()
