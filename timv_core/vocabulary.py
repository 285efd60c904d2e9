"""Names and small records that the rest of timv shares. Importing this loads no mathematics."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["auto", "boosted", "tmi", "knn"]
MetricName = Literal["weighted", "ratio"]

MAX_COLUMNS = 1000
MAX_CATEGORIES = 1_000_000  # in one column
# What people and programs write for "no value", in lower case. Among numbers they are gaps.
NULL_WORDS = frozenset({"", *"? . na n/a n.a. #n/a nan null \\n unknown undefined missing".split()})
DASHES = frozenset({"-", "--"})  # likely gaps too, but in accounts a dash is a zero
_USEFUL_RATIO = 0.99  # on many rows, chance is beaten by fills that are all but the mean


@dataclass(frozen=True)
class Proof:
    """How a column's model did on cells that it had not seen."""

    method: str
    learnable: bool
    measure: str  # "RMSE" or "error rate"
    error: float
    baseline_error: float  # of the mean, or the commonest category
    held_out_cells: int
    predictors: list[str]  # the main ones, strongest first

    @property
    def ratio(self) -> float:
        return self.error / self.baseline_error if self.baseline_error else 1.0

    @property
    def is_useful(self) -> bool:
        return self.learnable and self.ratio < _USEFUL_RATIO


@dataclass(frozen=True)
class Contest:
    """Two ways of guessing, tried on the same hidden cells. Errors are shares of mean/mode's."""

    challenger: float
    holder: float
    noise: float  # the standard error of their difference
    rows: int

    @property
    def challenger_is_worse(self) -> bool:
        return self.challenger - self.holder > 2 * self.noise + 0.005
