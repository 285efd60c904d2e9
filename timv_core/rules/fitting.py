"""Training a fill model under a table's rules."""

from collections.abc import Callable, Collection
from dataclasses import replace

from timv_core.compute.arrays import Indices
from timv_core.data.columns import NamedSeries
from timv_core.data.options import Method
from timv_core.imputation.fill_model import FillModel
from timv_core.rules.discovery.finder import RuleFinder
from timv_core.rules.distances import Distances, often_equal, related_dates
from timv_core.rules.quantity import Quantity
from timv_core.rules.relation import Relation


def fit_under_rules(
    finder: RuleFinder,
    frame: NamedSeries,
    method: Method,
    *,
    snap: bool,
    targets: Collection[str],
    barred: Collection[str] = (),
    rows: Indices | slice = slice(None),
    progress: Callable[[float], None] = lambda _: None,
) -> FillModel:
    """On those of the finder's rows, which `frame` holds as the model reads them.

    It learns from observed cells alone: one that was deduced from a column would give it away.
    """
    encoding, numbers = finder.encoding, {name: own[rows] for name, own in finder.numbers.items()}
    dates = [own for own in finder.operands.values() if isinstance(own, Quantity) and own.is_date]
    pairs = related_dates(dates, numbers, targets)
    if snap:
        orders = [r for r in finder.rules if isinstance(r, Relation) and not r.is_equation]
        pairs += [p for p in often_equal(orders, finder.operands, numbers) if p[0].name in targets]
    rules = finder.rule_set(also=[own.name for pair in pairs for own in pair])
    values = [own[rows] for own in encoding.values(frame)]
    if pairs:
        rules = replace(
            rules, distances=Distances.fit(pairs, numbers, encoding, values, method, barred)
        )
    model = FillModel.learn(encoding, values, method, snap, targets, barred, progress)
    return replace(model, rules=rules)
