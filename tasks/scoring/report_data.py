"""Reading what the analysts' report shows. It describes the output, not the source."""

from dataclasses import dataclass

from timv.schemas.config import Config
from timv.schemas.errors import TimvError, listed
from timv.schemas.model import Manifest
from timv.schemas.run import PublishedRun
from timv.schemas.table import number_sentinels
from timv.tasks.scoring.series_stretch import Stretch, read_stretch
from timv.tasks.store.trained import Trained, model_frame
from timv.tasks.store.versions import Store
from timv.tasks.warehouse.connection import Warehouse
from timv.tasks.warehouse.output.lookup import published_cells, sample_published
from timv.tasks.warehouse.output.runs import latest_runs, require_latest_run
from timv_core.imputation.fill_model import FillModel

_MOST_RUNS = 50
_TREE_ROWS = 50_000


@dataclass(frozen=True)
class ReportData:
    config: Config
    runs: list[PublishedRun]  # newest first
    rebuild: PublishedRun  # the latest full run
    manifest: Manifest
    trained: Trained
    by_fills: list[str]  # the columns that have a model, the most filled first
    tree_column: str | None
    tree_model: FillModel | None
    stretch: Stretch | None


def read_report_data(config: Config, tree_column: str | None = None) -> ReportData:
    with Warehouse(config.dataset).session() as session:
        runs, rebuild = latest_runs(session, _MOST_RUNS), require_latest_run(session, full=True)
    manifest, tally = Store(config).manifest(rebuild.version), rebuild.tally
    by_fills = sorted(manifest.evaluations, key=lambda name: -tally.column(name).filled)
    if tree_column and tree_column not in manifest.evaluations:
        raise TimvError(
            f"{tree_column!r} has no model, and so no tree: choose from {listed(by_fills)}"
        )
    stretch = read_stretch(config, rebuild, manifest, [*filter(None, [tree_column]), *by_fills])
    learnable = (name for name in by_fills if manifest.evaluations[name].learnable)
    tree_column = tree_column or next(learnable, None)
    tree = _grow_tree(config, manifest, runs[0], tree_column) if tree_column else None
    trained = Trained.load(config, rebuild.version)
    return ReportData(
        config, runs, rebuild, manifest, trained, by_fills, tree_column, tree, stretch
    )


def _grow_tree(
    config: Config, manifest: Manifest, run: PublishedRun, name: str
) -> FillModel | None:
    """Afresh, on published rows, as the model itself may be hundreds of trees."""
    roles = {n: role for n, role in manifest.roles.items() if role.is_predictor or n == name}
    with Warehouse(config.dataset).session() as session:
        cells = published_cells(session, manifest.shape, run)
        sample = sample_published(session, cells, roles, name, _TREE_ROWS / max(run.census.rows, 1))
    frame = model_frame(sample, roles, list(roles))
    if frame[name].isna().all():
        return None
    return FillModel.fit(frame, "tmi", targets=[name], sentinels=number_sentinels(roles))
