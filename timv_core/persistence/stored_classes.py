"""The names in stored models, and the classes that stand for them today.

A stored name never changes. To rename a class or a field, edit only the right-hand sides here. To
add a field, give it a default, or give older records a migration.
"""

from dataclasses import fields
from typing import Any

from timv_core.boosting.boosted import Boosted
from timv_core.boosting.gaussian import Gaussian
from timv_core.boosting.start import Start
from timv_core.boosting.trees import Trees
from timv_core.data.columns import CategoryEncoder, NumberEncoder
from timv_core.data.encoding import Encoding
from timv_core.data.evaluation import Evaluation
from timv_core.data.guess import Constant
from timv_core.data.histograms import Histogram
from timv_core.data.rare import RareSegment
from timv_core.data.segments import Segment
from timv_core.imputation.confidence import Calibration, Donors, IntervalWidth
from timv_core.imputation.fill_model import FillModel
from timv_core.imputation.frequent import FrequentValues
from timv_core.imputation.selection import ColumnModel
from timv_core.imputation.tmi import Level, TmiTree
from timv_core.neighbours.filler import NeighbourGuesser
from timv_core.neighbours.knn_model import KnnModel
from timv_core.neighbours.metric import Axis, Metric
from timv_core.neighbours.reference import Reference
from timv_core.persistence.migrations import MIGRATIONS, Fields
from timv_core.rules.distances import Distances
from timv_core.rules.lookup_rule import Lookup
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation, Term
from timv_core.rules.rule_set import RuleSet
from timv_core.series.category_series import CategorySeries
from timv_core.series.clock import Clock
from timv_core.series.correction import Correction
from timv_core.series.error_sizes import ErrorSizes
from timv_core.series.number_series import MoveRegression, NumberSeries
from timv_core.series.panel import Profile
from timv_core.series.peers import Peers
from timv_core.series.series_column import SeriesColumn
from timv_core.series.series_model import SeriesModel
from timv_core.series.traits import Traits
from timv_core.series.valid_values import ValidValues

CLASSES: dict[str, type] = {
    "Axis": Axis,
    "Boosted": Boosted,
    "Calibration": Calibration,
    "CategoryColumn": CategoryEncoder,
    "ColumnModel": ColumnModel,
    "Constant": Constant,
    "Donors": Donors,
    "Encoding": Encoding,
    "FillModel": FillModel,
    "FrequentValues": FrequentValues,
    "Gaussian": Gaussian,
    "Histogram": Histogram,
    "Level": Level,
    "Margin": IntervalWidth,
    "Metric": Metric,
    "NeighbourModel": KnnModel,
    "Neighbours": NeighbourGuesser,
    "NumberColumn": NumberEncoder,
    "Proof": Evaluation,
    "RareSegment": RareSegment,
    "Reference": Reference,
    "Segment": Segment,
    "Start": Start,
    "TmiTree": TmiTree,
    "Trees": Trees,
    # Rules
    "Distances": Distances,
    "Lookup": Lookup,
    "Quantity": Quantity,
    "Relation": Relation,
    "RuleSet": RuleSet,
    "Term": Term,
    # Series
    "CategorySeries": CategorySeries,
    "Clock": Clock,
    "Correction": Correction,
    "ErrorSizes": ErrorSizes,
    "MoveRegression": MoveRegression,
    "NumberSeries": NumberSeries,
    "Peers": Peers,
    "Profile": Profile,
    "SeriesColumn": SeriesColumn,
    "SeriesModel": SeriesModel,
    "Traits": Traits,
    "ValidValues": ValidValues,
}
_RENAMED_FIELDS = {
    "Boosted": {"trust": "start_weight"},
    "ColumnModel": {"proof": "evaluation"},
    "NeighbourModel": {"proof": "evaluation"},
}
_RETIRED = {"Tie"}  # the migration of the record that holds one reads its fields
_STORED_NAMES = {kind: name for name, kind in CLASSES.items()}


def stored_fields(name: str) -> dict[str, str]:
    """Each stored field of that record, and today's name for it."""
    renamed = {today: stored for stored, today in _RENAMED_FIELDS.get(name, {}).items()}
    return {renamed.get(field.name, field.name): field.name for field in fields(CLASSES[name])}


def as_stored(part: Any) -> tuple[str, Fields]:
    name = _STORED_NAMES[type(part)]
    return name, {stored: getattr(part, today) for stored, today in stored_fields(name).items()}


def from_stored(name: str, stored: Fields) -> Any:
    if name in _RETIRED:
        return stored
    stored, renamed = MIGRATIONS.get(name, dict)(stored), _RENAMED_FIELDS.get(name, {})
    return CLASSES[name](**{renamed.get(key, key): value for key, value in stored.items()})
