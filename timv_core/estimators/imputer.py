"""The fill model as a scikit-learn transformer."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types as dtypes
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from timv_core.compute.threads import in_threads
from timv_core.data.encoding import THREADED_ROWS, Encoding
from timv_core.data.options import Method
from timv_core.estimators.frames import as_frame, as_kind_of, column_names, is_frame, with_columns
from timv_core.estimators.results import filled_column, listed_fills
from timv_core.imputation.fill_model import FillModel, content_seeds
from timv_core.imputation.table_fills import TableFills
from timv_core.persistence import archive, packing
from timv_core.rules.discovery.finder import RuleFinder
from timv_core.rules.fitting import fit_under_rules
from timv_core.rules.rule import Rule
from timv_core.rules.rule_set import AnyRule
from timv_core.rules.worksheet import RuledRows
from timv_core.series.clock import holds_numbers
from timv_core.series.series_model import SeriesModel
from timv_core.series.traits import Survey

_ROW_MODEL_ROWS = 30_000  # beside a series model it is only the fallback, so it takes a sample
_DATE_KINDS = ("date", "time", "period")  # how pandas' names for them start


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills every gap in number, category and boolean columns. A date is filled from a rule or a
    related date. Other columns pass through, unless a lookup settles them.

    Parameters
    ----------
    method : "auto" chooses or blends, for each column, what does best on held-out cells.
        "boosted", "tmi" and "knn" use that method for every column.
    entity : the column, or columns, that say whose row it is, such as a station's.
    time : the column that orders each entity's rows. With either, a gap is also filled from the
        entity's other rows, the season, and other entities at the same time. Neither is filled.
    look_ahead : if false, a fill uses only its own row and earlier ones.
    rules : "auto" finds the table's rules, deduces what they settle, and makes all other fills
        obey them. A list states rules, such as "total = net + tax", and may hold "auto" too.
    draws : fill with repeatable draws, which keep a column's spread, in place of best guesses.
    snap : make fills look like observed values: rounded as they are, and a frequent value such
        as 0 where that is more likely than not.
    add_indicator : append a `missingindicator_<name>` column for each that had gaps in `fit`.
    random_state : selects another set of draws. A NumPy generator is drawn from once, in `fit`.

    Attributes
    ----------
    report_ : for each column, the method, its held-out error beside that of mean/mode, and the
        main predictors.
    rules_ : the rules in use. Each prints as it would be stated, and says how often it `holds`.
    """

    def __init__(
        self,
        method: Method = "auto",
        *,
        entity: Hashable | Sequence[Hashable] | None = None,
        time: Hashable | None = None,
        look_ahead: bool = True,
        rules: str | Sequence[str | Rule] | None = "auto",
        draws: bool = False,
        snap: bool = False,
        add_indicator: bool = False,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
    ) -> None:
        self.method = method
        self.entity = entity
        self.time = time
        self.look_ahead = look_ahead
        self.rules = rules
        self.draws = draws
        self.snap = snap
        self.add_indicator = add_indicator
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        frame = as_frame(self, X, reset=True)
        self.series_: SeriesModel | None = None
        if self.entity is None and self.time is None:
            finder = self._finder(frame, Encoding.fit(frame, self.snap))
            self.model_ = fit_under_rules(
                finder, frame, self.method, snap=self.snap, targets=self._column_names
            )
        else:
            self.model_, self.series_ = self._fit_series(frame, X)
        self.gappy_columns_ = [str(name) for name, series in frame.items() if series.hasnans]
        if not isinstance(self.random_state, Integral | None):
            self._drawn_seed = int(np.random.default_rng(self.random_state).integers(2**32))
        return self

    def transform(self, X: Any) -> Any:
        """The same kind of frame, with its index and dtypes, or an array for anything else."""
        check_is_fitted(self)
        frame = as_frame(self, X, reset=False)
        found = self._fills(frame, confidence=False)
        cells, fills = found.cells, found.fills.keys() | found.carried.keys()
        threads = None if len(frame) > THREADED_ROWS else 1
        filled = in_threads(lambda name: filled_column(name, found), list(cells), threads)
        columns = dict(enumerate(filled))
        indicators = {f"missingindicator_{name}": frame[name].isna() for name in self._indicated}
        if not isinstance(X, pd.DataFrame) and is_frame(X):
            names = zip(column_names(X), cells, columns.values(), strict=True)
            return with_columns(X, {own: c for own, name, c in names if name in fills} | indicators)
        result = pd.DataFrame(
            columns | dict(enumerate(indicators.values(), len(columns))), copy=False
        )
        if isinstance(X, pd.DataFrame):
            result.columns = pd.Index([*X.columns, *indicators]) if indicators else X.columns
            return result
        numeric = all(dtype.kind in "biuf" for dtype in result.dtypes)
        array = result.to_numpy(np.result_type(*result.dtypes) if numeric else None, copy=True)
        return np.ma.masked_array(array, pd.isna(array)) if np.ma.isMaskedArray(X) else array

    def fills(self, X: Any) -> Any:
        """A row for each fill: a calibrated `confidence` for a category, and for a number the
        `low` and `high` of a 90% interval. `row` counts from 0. `rule` names the rule that gave
        or moved the fill. A date's interval is in days from its fill.

        A polars or Arrow column has one type, so in those frames `fill` is text.
        """
        check_is_fitted(self)
        found = listed_fills(self._fills(as_frame(self, X, reset=False), True), self.model_)
        if isinstance(X, pd.DataFrame) or not is_frame(X):
            return found
        texts = dict.fromkeys(("column", "fill", "method", "rule"), "str")
        return as_kind_of(X, found.astype({"row": int} | texts))

    @property
    def rules_(self) -> list[AnyRule]:
        return list(self.model_.rules.rules)

    @property
    def report_(self) -> pd.DataFrame:
        found = self.series_.evaluations(self.model_) if self.series_ else self.model_.evaluations
        evaluations = {name: asdict(evaluation) for name, evaluation in found.items()}
        unlearned = {"method": "none", "learnable": False}
        rows = [evaluations.get(name, unlearned) for name in self._column_names]
        return pd.DataFrame(rows, index=pd.Index(self._column_names, name="column"))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        names = super().get_feature_names_out(input_features)
        gappy = names[np.isin(self._column_names, self._indicated)]
        return np.array([*names, *(f"missingindicator_{name}" for name in gappy)], dtype=object)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a new folder in the model store's format: JSON and arrays, with no pickle."""
        check_is_fitted(self)
        rules = self.rules if isinstance(self.rules, str | None) else self._rule_texts
        about = {
            "parameters": self.get_params() | {"random_state": self._seed, "rules": rules},
            "columns": self._column_names,
            "named": hasattr(self, "feature_names_in_"),
            "gappy": self.gappy_columns_,
        }
        parts = {"fill": self.model_, "series": self.series_}
        files = archive.with_manifest({"imputer": about}, packing.pack(parts))
        Path(folder).mkdir(parents=True, exist_ok=True)
        if (Path(folder) / archive.MANIFEST).exists():
            raise FileExistsError(
                f"{folder} already holds a model, and models are never overwritten"
            )
        for name, content in files.items():
            (Path(folder) / name).write_bytes(content)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Read what `save` wrote, or the fill model of a version in the flows' store."""
        manifest, files = archive.read_verified(
            str(folder), lambda name: (Path(folder) / name).read_bytes()
        )
        parts = packing.unpack(files)
        model = parts["fill"]
        stored = {"parameters": {}, "columns": model.encoding.names, "named": True, "gappy": []}
        about = manifest.get("imputer", stored)
        imputer = cls(**about["parameters"])
        imputer.model_, imputer.gappy_columns_ = model, about["gappy"]
        if "imputer" not in manifest:  # a flow's rules also read columns that its model does not
            imputer.model_ = replace(model, rules=model.rules.among(model.encoding.names))
        # A flow's series model takes columns that only the flows' SQL can make.
        imputer.series_ = parts.get("series") if "imputer" in manifest else None
        imputer._column_names, imputer.n_features_in_ = about["columns"], len(about["columns"])
        if about["named"]:
            imputer.feature_names_in_ = np.array(about["columns"], dtype=object)
        return imputer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _seed(self) -> int:
        given = self.random_state or 0
        return int(given) if isinstance(given, Integral) else self._drawn_seed

    @property
    def _indicated(self) -> list[str]:
        return self.gappy_columns_ if self.add_indicator else []

    @property
    def _rule_texts(self) -> list[str]:
        given = [self.rules] if isinstance(self.rules, str) else self.rules or []
        return list(map(str, given))

    def _finder(
        self, frame: pd.DataFrame, encoding: Encoding, survey: Survey | None = None
    ) -> RuleFinder:
        finder = RuleFinder(frame if self._rule_texts else {}, encoding)
        for text in (text for text in self._rule_texts if text != "auto"):
            finder.state_text(text, self._column_names)
        if "auto" in self._rule_texts:
            finder.find(self._column_names, (), survey, survey.clock.entity if survey else ())
        return finder

    def _fit_series(self, frame: pd.DataFrame, data: Any) -> tuple[FillModel, SeriesModel]:
        given = self.entity if isinstance(self.entity, list | tuple) else [self.entity]
        entity = [self._name_of(column, data) for column in given if column is not None]
        time = None if self.time is None else self._name_of(self.time, data)
        rows = np.arange(len(frame))
        if len(frame) > _ROW_MODEL_ROWS:
            rows = np.random.RandomState(0).choice(rows, _ROW_MODEL_ROWS, replace=False)
        encoding = Encoding.fit(frame.iloc[rows], self.snap)
        dates = [n for n in frame if dtypes.infer_dtype(frame[n]).startswith(_DATE_KINDS)]
        used = frame.columns.intersection([*encoding.names, *dates, *entity, time or ""])
        survey = Survey.of(frame[used], entity, time, self.look_ahead)
        row_model = fit_under_rules(
            self._finder(frame, encoding, survey),
            frame,
            self.method,
            snap=self.snap,
            targets=frame.columns.difference([*entity, time or ""]),
            barred=[time] if time and not holds_numbers(frame[time]) else [],
            rows=rows,
        )
        return row_model, SeriesModel.fit(survey, row_model)

    def _name_of(self, column: Any, data: Any) -> str:
        """An array's columns are given by their places."""
        name = str(column) if is_frame(data) else f"x{column}"
        if name not in self._column_names:
            raise ValueError(f"there is no column {column!r} to take the entity or the time from")
        return name

    def _fills(self, frame: pd.DataFrame, confidence: bool) -> TableFills:
        cells, seed = dict(frame.items()), self._seed % 2**64 if self.draws else None
        ruled = RuledRows(self.model_.rules, cells)
        if self.series_:
            return self.series_.fill(self.model_, cells, seed=seed, ruled=ruled)
        values, seeds = self.model_.encoding.values(cells), None
        if seed is not None and values:
            seeds = pd.util.hash_array(content_seeds(values) + np.uint64(seed))
        return self.model_.fill_table(ruled, values, confidence=confidence, seeds=seeds)
