"""From rows to fills as the database will take them, for scoring and `explain` alike."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from timv.schemas.config import Config
from timv.schemas.model import Manifest
from timv.schemas.table import Column, Role
from timv.tasks.rules.rule_cells import cell_texts, rule_cells
from timv.tasks.scoring.gap_pattern import segments_of
from timv.tasks.scoring.series_rows import series_frame
from timv.tasks.store.trained import EPOCH, STEPS, Trained, model_frame, without_barred
from timv.tasks.warehouse.reading import Rows
from timv_core.compute.arrays import Flags, Floats, Indices
from timv_core.data.columns import CategoryEncoder, ColumnEncoder
from timv_core.imputation.fills import Fills
from timv_core.imputation.table_fills import TableFills
from timv_core.rules.rule_set import RuleSet
from timv_core.rules.ruling import Ruling
from timv_core.rules.worksheet import RuledRows
from timv_core.series.support import Support


class Lookups(NamedTuple):
    """A column's gaps that get their value from another row of their entity."""

    rows: Indices
    sources: Indices  # among `Guesses.with_neighbours`
    texts: pa.Array
    confidence: float


class Guesses:
    """What the model and the rules give each gap of the named columns, and what a series adds."""

    def __init__(
        self,
        rows: Rows,
        neighbours: Sequence[Rows],
        names: set[str],
        trained: Trained,
        rules: RuleSet,
        not_applicable: dict[str, Flags],
        manifest: Manifest,
        config: Config,
    ) -> None:
        """The user has stated where some columns are `not_applicable`."""
        self.trained, self.encoding, roles = trained, trained.fill.encoding, manifest.roles
        frame = model_frame(rows, roles, self.encoding.names)
        self.values = self.encoding.values(frame)
        allowed = without_barred(frame, roles, config)
        self.inputs = [
            np.full(len(rows), np.nan) if allowed[name].count() < frame[name].count() else cells
            for name, cells in zip(self.encoding.names, self.values, strict=True)
        ]
        # Each of these lines up with a column's gaps.
        self.fills: dict[str, Fills] = {}
        self.rulings: dict[str, Ruling] = {}
        self.support: dict[str, Support] = {}
        self.lookups: dict[str, Lookups] = {}
        if trained.series:
            self.with_neighbours = rows.followed_by(*neighbours)
            found = self._from_series(rows, rules, manifest, config)
        else:
            ruled = _ruled_rows(rows, self.values, rules, not_applicable, trained, manifest, config)
            seeds = rows.identities if config.model.draws else None
            found = trained.fill.fill_table(ruled, self.inputs, names, confidence=True, seeds=seeds)
        self.encoding = found.encoding
        for name in names & {*found.fills, *(found.carried.keys() & trained.fill.by_name.keys())}:
            # There are also fills for the neighbours, and for all of a column that was blanked.
            if len(gaps := np.flatnonzero(rows.gaps(name))):
                self._keep(name, gaps, found)

    def decoded(self, name: str, manifest: Manifest) -> pd.Series:
        """Numbers or text, and NaN for a gap that has nothing."""
        column, role = manifest.shape.by_name[name], manifest.roles[name]
        fills, ruling = self.fills[name], self.rulings.get(name)
        cells = pd.Series(np.nan, range(len(fills.rows)), "str")
        if name in self.encoding.names:
            encoder = self.encoding.columns[self.encoding.names.index(name)]
            # Rounding one value to its column's places could break a sum.
            plain = column.model_copy(update={"scale": None}) if ruling else column
            # A label that the model never saw is among the ruling's cells.
            values = np.fmax(fills.values, 0) if role.use == "category" else fills.values
            cells = decoded(values, encoder, plain, role)
            cells = cells.mask(np.isnan(fills.values))
        if ruling and len(own := ruling.cells[ruling.cells.index.isin(fills.rows)]):
            cells = as_texts(cells, column).to_pandas()
            cells.iloc[np.searchsorted(fills.rows, own.index)] = cell_texts(own, role).array
        return cells

    def completed(self, place: int, name: str) -> Floats:
        """An encoded column, with guesses in its gaps."""
        values = self.values[place].copy()
        if fills := self.fills.get(name):
            values[fills.rows] = fills.values
        return values

    def _keep(self, name: str, gaps: Indices, found: TableFills) -> None:
        is_modelled = name in self.trained.fill.by_name
        fills = found.with_carried(name) if is_modelled else found.fills[name]
        self.fills[name] = fills.at(gaps)
        if name in found.rulings:
            self.rulings[name] = found.rulings[name].at(found.fills[name].rows, gaps)
        series = self.trained.series
        if series and name in found.support and name not in series.traits.constants:
            self.support[name] = found.support[name].at(found.fills[name].rows, gaps)

    def _from_series(
        self, rows: Rows, rules: RuleSet, manifest: Manifest, config: Config
    ) -> TableFills:
        series, model, every = manifest.series, self.trained.series, self.with_neighbours
        assert series
        assert model
        frame = series_frame(every, series.key, manifest.shape, manifest.roles, series.constants)
        self.frame = without_barred(frame, manifest.roles, config)
        # The user's conditions are not read for the neighbours, so they must not count here.
        values = self.encoding.values(frame) if rules.operands else []
        ruled = _ruled_rows(every, values, rules, {}, self.trained, manifest, config)
        seed = 0 if config.model.draws else None
        found = model.fill(self.trained.fill, self.frame, every.identities, seed, ruled)
        for name, (places, sources, confidence) in found.carried.items():
            # A likely sentinel may not be a value at all.
            is_value = ~frame[name].isin(manifest.roles[name].sentinels).to_numpy()
            kept = (places < len(rows)) & is_value[sources]
            texts = as_texts(every.exact(name).iloc[sources[kept]], manifest.shape.by_name[name])
            self.lookups[name] = Lookups(places[kept], sources[kept], texts, confidence)
        return found


def _ruled_rows(
    rows: Rows,
    values: list[Floats],
    rules: RuleSet,
    stated: dict[str, Flags],
    trained: Trained,
    manifest: Manifest,
    config: Config,
) -> RuledRows:
    """A gap that is not applicable has no value, so no rule may reason through it."""
    cells, blocked = rule_cells(rows, rules.by_name, manifest.shape, manifest.roles)
    for name in cells:
        segments = segments_of(name, trained, manifest, config)
        inside = [segment.holds(values.__getitem__) for segment in segments]
        if inside := inside + ([stated[name]] if name in stated else []):
            blocked[name] = blocked.get(name, False) | np.any(inside, axis=0) & rows.gaps(name)
    return RuledRows(rules, cells, blocked)


def decoded(values: Floats, encoder: ColumnEncoder, column: Column, role: Role) -> pd.Series:
    """Values in the form in which the column is read: numbers that it can hold, or text."""
    if isinstance(encoder, CategoryEncoder):
        return pd.Series(encoder.decode(values, pd.api.types.pandas_dtype("str"))).infer_objects()
    if (step := STEPS.get(role.use)) is not None:
        zone = "+00" if "with time zone" in column.plain.lower() else ""
        form = "%Y-%m-%d" if role.use == "date" else f"%Y-%m-%d %H:%M:%S{zone}"
        form = role.date_layout or form
        return (
            EPOCH + pd.to_timedelta(pd.Series(np.round(values) * step.total_seconds()), "s")
        ).dt.strftime(form)
    if column.scale is not None:
        # Where the places are finer than a double, there is nothing to round.
        is_coarse = np.abs(values) * 10.0 ** min(column.scale, 300) < 2**53
        values = np.where(is_coarse, np.round(values, min(column.scale, 300)), values) + 0.0
    return pd.Series(values.astype(np.float32).astype(np.float64) if column.is_single else values)


def as_texts(cells: pd.Series, column: Column) -> pa.Array:
    """The shortest text that the database reads back as the same value."""
    if cells.dtype.kind != "f":
        return pa.array(cells.astype("str"), pa.large_string())
    numbers = cells.to_numpy()
    texts = pa.array(numbers.astype(np.float32) if column.is_single else numbers).cast(
        pa.large_string()
    )
    # Large whole numbers would get an exponent, which an integer column refuses.
    large = (
        (np.abs(numbers) >= 1e9)
        & (np.abs(numbers) < 2.0**63)
        & (numbers % 1 == 0)
        & (not column.is_single)
    )
    if large.any():
        whole = pa.array(np.where(large, numbers, 0).astype(np.int64)).cast(pa.large_string())
        return pc.if_else(large, whole, texts)
    return texts
