"""A whole table's fill model. Estimators, evaluation, flows and `explain` all fill through it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, get_args

import numpy as np
import pandas as pd

from timv_core.boosting.boosted import Boosted
from timv_core.boosting.gaussian import Gaussian, fit_gaussians, with_conditionals
from timv_core.boosting.hiding import with_gap_patterns, with_random_gaps
from timv_core.compute.arrays import Floats, Hashes, require, within
from timv_core.compute.threads import chunks, in_threads
from timv_core.data.columns import ColumnEncoder
from timv_core.data.encoding import NO_SENTINELS, Encoding, Sentinels
from timv_core.data.evaluation import Evaluation
from timv_core.data.options import Method
from timv_core.data.training_set import TrainingSet
from timv_core.imputation.fills import Fills, fill_column
from timv_core.imputation.selection import ColumnModel, fit_column_model
from timv_core.imputation.table_fills import TableFills
from timv_core.neighbours.filler import NeighbourGuesser
from timv_core.rules.rule_set import RuleSet
from timv_core.rules.ruling import Ruling
from timv_core.rules.worksheet import RuledRows, Worksheet

_CHUNK_CELLS = 500_000  # a chunk this size stays in the processor's cache


@dataclass(frozen=True)
class FillModel:
    encoding: Encoding
    gaussians: list[Gaussian]
    models: list[ColumnModel]  # none for a column that was never observed
    rules: RuleSet = field(default_factory=RuleSet)

    def __post_init__(self) -> None:
        used = [gaussian.columns for gaussian in self.gaussians]
        for model in self.models:
            guesser = (
                model.guesser.trees
                if isinstance(model.guesser, NeighbourGuesser)
                else model.guesser
            )
            used.append(np.array([rare.segment.gate for rare in model.rare], np.int64))
            spread = getattr(model.confidence, "log_spread", None)
            for trees in (guesser, spread, model.frequent and model.frequent.guesser):
                if isinstance(trees, Boosted):
                    used.append(np.r_[trees.predictors, trees.start.column if trees.start else 0])
        require(all(within(columns, len(self.encoding.columns)) for columns in used), "a predictor")

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        method: Method = "auto",
        *,
        snap: bool = False,
        targets: Collection[str] | None = None,
        barred: Collection[str] = (),
        sentinels: Sentinels = NO_SENTINELS,
        progress: Callable[[float], None] = lambda _: None,
    ) -> Self:
        """Learn `targets` (by default every column) from all columns that are not `barred`."""
        encoding = Encoding.fit(frame, snap, sentinels)
        return cls.learn(encoding, encoding.values(frame), method, snap, targets, barred, progress)

    @classmethod
    def learn(
        cls,
        encoding: Encoding,
        values: list[Floats],
        method: Method,
        snap: bool,
        targets: Collection[str] | None,
        barred: Collection[str],
        progress: Callable[[float], None] = lambda _: None,
    ) -> Self:
        """`fit`, for columns that are already encoded."""
        if method not in get_args(Method):
            raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}")
        if not encoding.columns:
            return cls(encoding, [], [])
        table = encoding.table(values)
        known = [i for i, c in enumerate(encoding.columns) if c.usable(table.values[i]).any()]
        predictors = np.array([i for i in known if encoding.names[i] not in barred], np.int64)
        gaussians: list[Gaussian] = []
        if method in ("auto", "boosted"):
            gaussians, table = fit_gaussians(encoding, with_random_gaps(table), predictors)
        gaussian_of = {column: found for found in gaussians for column in found.columns.tolist()}

        def learn(column: int) -> ColumnModel:
            training_set = TrainingSet.of_column(encoding, table, column, predictors)
            if gaussian := gaussian_of.get(column):
                training_set = replace(
                    training_set,
                    partial_correlations=gaussian.partial_correlations(column, len(table.codes)),
                )
            # TMI as published hides no predictors.
            training_set = (
                training_set if method == "tmi" else with_gap_patterns(training_set, gaussian)
            )
            return fit_column_model(training_set, method, snap)

        wanted = [i for i in known if targets is None or encoding.names[i] in targets]
        # Categories with many classes take longest, so they start first.
        wanted.sort(key=lambda i: -encoding.code_counts[i] if encoding.is_category[i] else 0)
        models = []
        for model in in_threads(learn, wanted):
            models.append(model)
            progress(len(models) / len(wanted))
        return cls(encoding, gaussians, sorted(models, key=lambda model: model.column))

    @cached_property
    def by_name(self) -> dict[str, ColumnModel]:
        return {self.encoding.names[model.column]: model for model in self.models}

    @property
    def without_frequent_values(self) -> Self:
        """A frequent value is right more often than the mean, but has a larger squared error."""
        return replace(self, models=[replace(model, frequent=None) for model in self.models])

    def column(self, name: str) -> ColumnEncoder:
        return self.encoding.columns[self.by_name[name].column]

    @property
    def evaluations(self) -> dict[str, Evaluation]:
        own = {name: model.evaluation for name, model in self.by_name.items()}
        return own | (self.rules.distances.evaluations if self.rules.distances else {})

    def fill_table(
        self,
        ruled: RuledRows,
        values: list[Floats],
        names: Collection[str] | None = None,
        *,
        confidence: bool = False,
        seeds: Hashes | None = None,
    ) -> TableFills:
        """Deduce, estimate what is left with `fill`, and make the estimates obey the rules."""
        cells, rules = dict(ruled.cells.items()), ruled.rules
        if not rules.operands:
            fills = self.fill(values, names, confidence=confidence, seeds=seeds)
            return TableFills(cells, self.encoding, fills)
        encoded, _ = ruled.encoded(), rules.network  # built once, before the threads share it

        def fill_chunk(part: slice) -> tuple[dict[str, Fills], dict[str, Ruling]]:
            is_whole = part.stop - part.start == encoded.shape[1]
            own = cells if is_whole else {name: cells[name].iloc[part] for name in rules.by_name}
            sheet, chosen = (
                Worksheet(rules, own, encoded[:, part]),
                None if seeds is None else seeds[part],
            )
            inputs = sheet.informed(self.encoding, [column[part] for column in values])
            # What a rule does to one column hangs on its others, whether they are wanted or not.
            needed = None if names is None else {*names, *sheet.places}
            estimates = self.fill(
                inputs, needed, confidence=confidence or sheet.places, seeds=chosen
            )
            return sheet.settled(self.encoding, inputs, estimates, chosen)

        parts = self._chunks(encoded.shape[1])
        return TableFills.joined(cells, self.encoding, parts, list(in_threads(fill_chunk, parts)))

    def fill(
        self,
        values: list[Floats],
        names: Collection[str] | None = None,
        *,
        confidence: bool | Collection[str] = False,
        seeds: Hashes | None = None,
    ) -> dict[str, Fills]:
        """Estimate the gaps of the encoded columns `values`. With a seed a row, draw them."""
        wanted = {n: m for n, m in self.by_name.items() if names is None or n in names}
        if not wanted:
            return {}
        with_confidence = wanted if confidence is True else confidence or ()

        def fill_chunk(part: slice) -> dict[str, Fills]:
            table = with_conditionals(self.encoding.table(values, part), self.gaussians)
            fills = {}
            for name, model in wanted.items():
                rows = np.flatnonzero(np.isnan(table.values[model.column]))
                if len(rows):
                    chosen, sure = (
                        None if seeds is None else seeds[part][rows],
                        name in with_confidence,
                    )
                    found = fill_column(model, self.encoding, table, rows, sure, chosen)
                    fills[name] = found._replace(rows=rows + part.start)
            return fills

        parts = list(in_threads(fill_chunk, self._chunks(len(values[0]))))
        found = {name: [part[name] for part in parts if name in part] for name in wanted}
        return {name: Fills.joined(fills) for name, fills in found.items() if fills}

    def _chunks(self, rows: int) -> list[slice]:
        return chunks(rows, max(_CHUNK_CELLS // max(len(self.encoding.columns), 1), 4096), 1024)

    def drivers(self, row: list[Floats], name: str) -> dict[str, float]:
        """How far hiding each known cell of the one `row` moves the guess for its gap in `name`."""
        model = self.by_name[name]
        copies = np.repeat(np.array(row), len(row) + 1, axis=1)
        np.fill_diagonal(copies, np.nan)  # the last copy stays whole
        table = with_conditionals(self.encoding.table(list(copies)), self.gaussians)
        value, certainty = model.guesser.guess(table, np.arange(len(row) + 1))
        moves = np.abs(value - value[-1])
        if self.encoding.is_category[model.column]:
            moves = certainty[-1] - np.where(
                moves == 0, certainty, np.minimum(certainty, 1 - certainty) / 2
            )
        ranked = [i for i in np.argsort(-moves[:-1], kind="stable") if moves[i] > 0]
        return {self.encoding.names[i]: float(moves[i]) for i in ranked}


def content_seeds(values: list[Floats]) -> Hashes:
    """A seed for each row from what it holds, for rows that have no key."""
    seeds = np.zeros(len(values[0]), np.uint64)
    for column in values:
        # NaN and 0 each have several bit patterns.
        canonical = np.where(np.isnan(column), np.nan, column + 0.0)
        seeds = pd.util.hash_array(seeds ^ canonical.view(np.uint64))
    return seeds
