"""Growing trees until held-out rows stop gaining."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from timv_core.arrays import Codes, Flags, Floats, Indices, Singles
from timv_core.boosting.rounds import Pace, Progress, boost, held_out_loss
from timv_core.boosting.splits import Features, lay_out
from timv_core.boosting.trees import BLOCK, CLASS_LANES, SPLIT_SIZE, Trees, gather
from timv_core.folds import Folds

_PATIENCE = 3  # looks at the held-out loss without a gain


@dataclass(frozen=True)
class Plan:
    depth: int
    trees: int
    stride: int  # trees between two looks at the held-out loss
    pace: Pace

    @classmethod
    def for_size(cls, rows: int, classes: int) -> Self:
        depth = int(np.clip(np.log2(rows / 40), 3, 6 if classes else 7))
        window = min(int(0.8 * rows) + 8, 12_000)
        damping = min(5.0, rows / 20)
        if not classes:
            return cls(depth, 300, 8, Pace(0.1, damping, window, 0.6))
        # Every class steps at once, so with few classes each takes a shorter step.
        return cls(depth, 160, 4, Pace(0.35 * (1 - 1 / classes), damping, window, 0.6))

    def sketch(self) -> "Plan":
        """A few long steps on few rows: enough to compare two starts, or to model a spread."""
        pace = self.pace._replace(rate=0.35, window=min(self.pace.window, 2000))
        return Plan(min(self.depth, 5), 16, 4, pace)


class Checkpoint(NamedTuple):
    rounds: int
    loss: float
    held_out: Singles  # the state of each held-out row, under the trees that did not see it
    gains: Floats  # for each feature


def padded_width(classes: int) -> int:
    return -(-classes // CLASS_LANES) * CLASS_LANES


@dataclass(frozen=True)
class _Fold:
    """One model's rows: those that train it, then those held out from it."""

    order: Indices
    training_rows: int
    features: Features


class Grower:
    """Grows a model for each fold, stops them together, and averages them."""

    def __init__(
        self, codes: Codes, code_counts: Indices, is_category: Flags, folds: Folds
    ) -> None:
        self.folds = []
        for training, held in folds.pairs():
            order = np.r_[training, held]
            # One block of slack, since a window may start anywhere and is routed in whole blocks.
            ordered = gather(codes, np.arange(len(codes)), np.r_[order, [0] * BLOCK], 0)
            self.folds.append(
                _Fold(order, len(training), lay_out(ordered, code_counts, is_category))
            )

    def grow(self, labels: Codes, start: Singles, plan: Plan) -> tuple[Trees, Checkpoint]:
        shape = len(self.folds), plan.trees + plan.stride
        splits = np.empty((*shape, plan.depth, SPLIT_SIZE), np.uint8)
        leaves = np.empty((*shape, 2**plan.depth, start.shape[1]), np.float32)
        features = self.folds[0].features
        histograms = np.empty((2 ** (plan.depth - 1), features.starts[-1]), np.int64)
        gains, random = np.zeros(len(features.codes), np.float32), np.random.default_rng(0)
        models = [Progress(labels[f.order], start[f.order], f.training_rows) for f in self.folds]

        def so_far(rounds: int) -> Checkpoint:
            held_out = np.concatenate([model.state[model.training_rows :] for model in models])
            loss = sum(map(held_out_loss, models)) / len(held_out)
            return Checkpoint(rounds, loss, held_out, gains.astype(np.float64))

        best, least_gain = so_far(0), 1e-9 if start.shape[1] == 1 else 1e-4
        for first in range(0, plan.trees, plan.stride):
            new = slice(first, first + plan.stride)
            for place, (fold, model) in enumerate(zip(self.folds, models, strict=True)):
                outputs = splits[place, new], leaves[place, new], gains
                boost(fold.features, model, plan.pace, random, histograms, *outputs)
            latest = so_far(new.stop)
            if latest.loss < best.loss * (1 - 1e-4) - least_gain:
                best = latest
            elif new.stop - best.rounds >= _PATIENCE * plan.stride:
                break
        kept_leaves = np.concatenate(leaves[:, : best.rounds])
        kept_leaves /= len(models)
        return Trees(np.concatenate(splits[:, : best.rounds]), kept_leaves), best
