"""Names and small records that the rest of timv shares. Importing this loads no mathematics."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["auto", "boosted", "tmi", "knn"]
MetricName = Literal["weighted", "ratio"]

MAX_COLUMNS = 1000
MAX_CATEGORIES = 1_000_000  # in one column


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
