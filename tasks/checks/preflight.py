"""What training and scoring both make sure of, before they read a row."""

from typing import NamedTuple

from timv.schemas.config import Config
from timv.schemas.errors import TimvError
from timv.schemas.model import Manifest
from timv.schemas.run import PublishedRun
from timv.schemas.table import ADDED_COLUMNS, Shape
from timv.tasks.checks.configuration import check_configuration
from timv.tasks.checks.model_fit import check_model
from timv.tasks.project.folder import follows_another
from timv.tasks.warehouse.connection import Session
from timv.tasks.warehouse.output.ownership import check_ownership
from timv.tasks.warehouse.output.runs import latest_run
from timv.tasks.warehouse.source.catalogue import source_shape


class Preflight(NamedTuple):
    shape: Shape
    previous: PublishedRun | None
    warnings: list[str]


def preflight(session: Session, config: Config, model: Manifest | None = None) -> Preflight:
    """The source fits the configuration and any `model`, and the output is timv's to write."""
    shape = source_shape(session, model.shape if model else None)
    shape = _without_timvs_columns(shape, config)
    warnings = check_model(model, config, session.dialect.source_name, shape) if model else []
    check_configuration(config, shape, session.dialect.loose_types)
    previous = latest_run(session)
    check_ownership(session, shape, previous)
    return Preflight(shape, previous, warnings)


def _without_timvs_columns(shape: Shape, config: Config) -> Shape:
    """Another output's fills pass for observed values, so reading one must be no accident."""
    own = [column for column in shape.columns if column.name not in ADDED_COLUMNS]
    if (shape.is_an_output or own != shape.columns) and follows_another(config):
        return shape.with_columns(own)
    if shape.is_an_output:
        raise TimvError(
            "the source is a table that timv filled: name the original table instead, or keep the"
            " configurations of both in one folder, where each can be read"
        )
    return shape
