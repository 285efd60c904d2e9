"""A number or date column as the rules see it: how finely it is rounded, and how exactly known."""

from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types as dtypes

from timv_core.compute.arrays import Flags, Floats
from timv_core.data.columns import as_floats, inferred
from timv_core.rules.relation import LARGEST, LAST_DAY

Form = Literal["number", "date", "time", "zoned time"]

# The relative error of a value that was rounded to a double, printed and read back, or a single.
_ROUNDED_NOISE, _PRINTED_NOISE, _SINGLE_NOISE = 2.0**-51, 2.0**-42, 2.0**-22
_MOST_DECIMALS, _FINEST_FLOAT = 10, 10**6
_MOST_OFF_GRID = 0.002  # of the values, as a few may have been typed with more places
_JUDGED_VALUES = 2000
SECONDS_IN_A_DAY = 86_400
_STEPS_IN_A_DAY = [1, 24, 1440, *(SECONDS_IN_A_DAY * 1000**power for power in range(4))]
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # in a second
_MOST_STEPS = 2.0**52
_ALL_DIGITS = Context(prec=200)


@dataclass(frozen=True)
class Quantity:
    """A date is a number of days since 1970."""

    name: str
    steps: int  # the valid values in one unit: 100 for cents, or 0 where any value will do
    low: float  # the observed range
    high: float
    noise: float = _ROUNDED_NOISE
    form: Form = "number"
    finest: int = 0  # the steps that its type allows, which a stated rule may need

    @classmethod
    def fit(cls, name: str, series: pd.Series) -> Self | None:
        """None for a column that holds neither numbers nor dates."""
        known = series.dropna()
        if known.empty or isinstance(series.dtype, pd.CategoricalDtype):
            return None
        some = known.iloc[:: -(-len(known) // _JUDGED_VALUES)]
        kind = inferred(some)
        if kind in ("date", "datetime", "datetime64"):
            return cls._of_dates(name, known, some, kind)
        if kind not in ("integer", "floating", "mixed-integer-float", "decimal"):
            return None
        values = as_floats(name, known)
        if not len(values := values[np.abs(values) < LARGEST]):
            return None
        steps, noise = 1, _ROUNDED_NOISE
        if kind == "decimal":
            steps = 10 ** max(map(_places, some))
        elif kind != "integer":
            steps, noise = _grid(values[:: -(-len(values) // _JUDGED_VALUES)])
        finest = 1 if kind == "integer" else max(steps, _FINEST_FLOAT)
        return cls(name, steps, float(values.min()), float(values.max()), noise, finest=finest)

    @classmethod
    def _of_dates(cls, name: str, known: pd.Series, some: pd.Series, kind: str) -> Self:
        ticks, in_a_day = _ticks(known)
        steps = next(s for s in _STEPS_IN_A_DAY if not (ticks % (in_a_day // s)).any())
        form: Form = "zoned time" if getattr(some.iloc[0], "tzinfo", None) else "time"
        low, high = float(ticks.min() / in_a_day), float(ticks.max() / in_a_day)
        return cls(name, steps, low, high, form="date" if kind == "date" else form)

    @property
    def is_date(self) -> bool:
        return self.form != "number"

    @property
    def half_step(self) -> float:
        return 0.5 / self.steps if self.steps else 0.0

    @property
    def model_units(self) -> int:
        """A fill model counts a date in days, and a time in seconds."""
        return SECONDS_IN_A_DAY if self.form in ("time", "zoned time") else 1

    @property
    def is_wide(self) -> bool:
        """Whether its values have more digits than a double holds."""
        return max(-self.low, self.high) * self.steps > _MOST_STEPS

    def encode(self, series: pd.Series) -> Floats:
        """A gap is NaN, and a value to which no rule applies is infinite."""
        if self.is_date:
            ticks, in_a_day = _ticks(series)
            unknown = np.where(series.isna(), np.nan, np.inf)
            days = ticks / in_a_day
            return np.where((ticks == pd.NaT.value) | (np.abs(days) > LAST_DAY), unknown, days)
        values = as_floats(self.name, series)
        values = np.where(np.abs(values) > LARGEST, np.inf, values)
        if getattr(series.dtype, "numpy_dtype", series.dtype) != np.float32:
            return values
        # 12.34 in single precision is meant as 12.34, and is written back as it was.
        with np.errstate(invalid="ignore"):
            nearest = self.on_grid(values)
            return np.where(
                np.abs(nearest - values) <= _SINGLE_NOISE / 4 * np.abs(values), nearest, values
            )

    def on_grid(self, values: Floats) -> Floats:
        return np.round(values * self.steps) / self.steps + 0.0 if self.steps else values

    def holds_exactly(self, values: Floats) -> Flags:
        """Whether each cell can be written again from its encoded value."""
        if self.is_date:
            return self.on_grid(values) == values
        return np.abs(values) * self.steps <= _MOST_STEPS

    def exact(self, cell: Any) -> Fraction | None:
        if pd.isna(cell):
            return None
        if self.is_date:
            moment = pd.Timestamp(cell)
            return Fraction(int(moment.asm8.view("i8")), SECONDS_IN_A_DAY * _TICKS[moment.unit])
        return Fraction(str(cell))

    def nearest(self, value: Fraction) -> Fraction:
        return Fraction(round(value * self.steps), self.steps) if self.steps else value

    def decode(self, steps: list[int]) -> pd.Series:
        """Whole numbers of steps as Python's exact values."""
        if not self.is_date:
            cells = steps if self.steps == 1 else [_ALL_DIGITS.divide(n, self.steps) for n in steps]
            return pd.Series(cells, dtype=object)
        unit = "ns" if self.steps > SECONDS_IN_A_DAY * _TICKS["us"] else "us"
        ticks = np.array(steps, np.int64) * (SECONDS_IN_A_DAY * _TICKS[unit] // self.steps)
        moments = pd.Series(ticks.astype(f"datetime64[{unit}]"))
        if self.form == "date":
            return moments.dt.date
        return moments.dt.tz_localize("UTC") if self.form == "zoned time" else moments


def _places(number: Decimal) -> int:
    return (
        max(-int(number.normalize(_ALL_DIGITS).as_tuple().exponent), 0) if number.is_finite() else 0
    )


def _grid(values: Floats) -> tuple[int, float]:
    """The steps in a unit, and the noise, of floats."""
    is_single = np.abs(values).max() < 1e38 and np.array_equal(values.astype(np.float32), values)
    noises = [_ROUNDED_NOISE, _PRINTED_NOISE, *([_SINGLE_NOISE] if is_single else [])]
    for places in range(_MOST_DECIMALS + 1):
        scaled = np.abs(values) * 10**places
        off, usual = np.abs(scaled - np.round(scaled)), np.median(scaled)
        # Where the noise nears a step, any value would seem round.
        if is_single and places and _SINGLE_NOISE * usual > 1:
            break
        for noise in (noise for noise in noises if noise * usual < 0.1):
            if np.mean(off > noise * np.maximum(scaled, usual)) <= _MOST_OFF_GRID:
                return 10**places, noise
    return 0, noises[-1]


def _ticks(series: pd.Series) -> tuple[Any, int]:
    """Since 1970 in UTC, and how many of them make a day."""
    if isinstance(series.dtype, pd.ArrowDtype):
        series = pa.array(series).to_pandas(date_as_object=False)
    if not dtypes.is_datetime64_any_dtype(series.dtype):
        series = pd.to_datetime(series.astype(object), utc=True, errors="coerce")
    return series.array.asi8, SECONDS_IN_A_DAY * _TICKS[series.dt.unit]
