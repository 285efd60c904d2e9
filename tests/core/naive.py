"""Slow, obvious twins of the kernels."""

import math
from collections import Counter

import numpy as np

from timv_core.boosting.trees import FEATURE, FIRST, SET, SET_BYTES, SPAN


def ratio_distance(a, b, is_category=None):
    is_category = is_category or [False] * len(a)
    pairs = [(x, y, c) for x, y, c in zip(a, b, is_category, strict=True) if x == x and y == y]
    same = sum(x == y for x, y, _ in pairs)
    if same == len(a):
        return 0.0
    summed = sum(float(x != y) if category else abs(x - y) for x, y, category in pairs)
    counts = same, len(pairs) - same, len(a) - len(pairs)
    same, different, unknown = (max(count, 1) for count in counts)
    return summed + 0.25 * different / same + 0.75 * unknown / (same + different)


def distances(metric, query, points):
    """To each point, and infinite where the two share no known axis."""
    query, points = query.astype(float), points.astype(float)
    if metric.is_ratio:
        kinds = [not len(axis.knots) for axis in metric.axes]
        found = np.array([ratio_distance(query, point, kinds) for point in points])
    else:
        found = np.zeros(len(points))
        for axis, gaps in zip(metric.axes, np.abs(points - query).T, strict=True):
            found += np.where(
                np.isnan(gaps), axis.unknown, axis.slope * gaps + axis.step * (gaps > 0)
            )
    return np.where(np.isnan(points - query).all(axis=1), np.inf, found / metric.unit)


def sum_of_leaves(trees, codes):
    total = np.zeros(trees.leaves.shape[-1])
    for splits, leaves in zip(trees.splits.tolist(), trees.leaves, strict=True):
        leaf = 0
        for level, split in enumerate(splits):
            code = int(codes[split[FEATURE]])
            if split[SET_BYTES]:
                right = code // 8 < split[SET_BYTES] and split[SET + code // 8] >> code % 8 & 1
            else:
                right = (code - split[FIRST]) % 256 <= split[SPAN]
            leaf += right << level
        total += leaves[leaf]
    return total


def best_gain(codes, gradients, damping):
    """Of any one threshold on any feature, with the gaps on either side."""

    def merit(chosen):
        return gradients[chosen].sum() ** 2 / (chosen.sum() + damping)

    sides = [
        np.where(column == 0, gaps_left, column <= cut)
        for column in codes
        for cut in range(column.max() + 1)
        for gaps_left in (True, False)
    ]
    return max(merit(left) + merit(~left) for left in sides) - merit(np.ones(len(gradients), bool))


def conditional_mean(row, place, mean, covariance):
    known = [other for other, value in enumerate(row) if value == value and other != place]
    weights = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, place])
    return mean[place] + weights @ (row[known] - mean[known])


def tmi(frame, name):
    """The fill of each gap in a column, by the published steps."""

    def classes(cells):
        if cells.dtype.kind != "f":
            return cells.fillna("(missing)").tolist()
        cuts = set(np.quantile(cells.dropna(), np.arange(1, 10) / 10, method="lower"))
        return [sum(value > cut for cut in cuts) if value == value else None for value in cells]

    def entropy(items):
        return -sum(n / len(items) * math.log(n / len(items)) for n in Counter(items).values())

    binned = {column: classes(cells) for column, cells in frame.items()}
    known, gaps = np.flatnonzero(frame[name].notna()), np.flatnonzero(frame[name].isna())

    def remaining(column):
        pairs = [(binned[column][row], binned[name][row]) for row in known]
        return entropy(pairs) - entropy([first for first, _ in pairs])

    def summary(rows):
        cells, overall = frame[name].iloc[rows], frame[name].value_counts()
        if cells.dtype.kind == "f":
            return cells.mean()
        return max(cells.value_counts().items(), key=lambda pair: (pair[1], overall[pair[0]]))[0]

    fills, paths = dict.fromkeys(gaps, summary(known)), [()] * len(frame)
    for column in sorted(frame.columns.drop(name), key=remaining):
        paths = [(*path, value) for path, value in zip(paths, binned[column], strict=True)]
        nodes = {gap: [row for row in known if paths[row] == paths[gap]] for gap in gaps}
        fills |= {gap: summary(rows) for gap, rows in nodes.items() if len(rows) >= 30}
        if sum(not rows for rows in nodes.values()) >= 0.09 * len(gaps):
            break
    return list(fills.values())
