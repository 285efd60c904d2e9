"""The exact search: bound every block, then scan only those that could hold a nearer row.

Ties go to the earlier reference row, so the answer does not depend on the order of the visits.
"""

from typing import Any

import numpy as np

from timv_core.arrays import Indices, Singles
from timv_core.compiled import inlined, kernel
from timv_core.lanes import bits, load, lowest_bit, magnitude, repeat, smallest, store, where
from timv_core.neighbours.blocks import BLOCK, CEILING, HIGH, LOW, Blocks
from timv_core.neighbours.metric import SLOPE, STEP, UNKNOWN
from timv_core.neighbours.ratio import ratio_penalty

NOBODY = -1
# Blocks are visited in waves, by how much of the way their bound lies towards the k-th distance.
_WAVES = (0.0, 0.25, 0.5, 0.75, 1.0)


@kernel
def search(
    blocks: Blocks,
    costs: Singles,
    is_ratio: bool,
    queries: Singles,
    own_rows: Indices,
    distances: Singles,
    neighbours: Indices,
) -> None:
    """Fill in each query's nearest rows, never its own row, and NOBODY where too few qualify."""
    known = np.empty(queries.shape[1], np.uint64)
    bounds = np.empty(blocks.boxes.shape[2], np.float32)
    scanned = np.empty(BLOCK, np.float32)
    last = distances.shape[1] - 1
    distances[:], neighbours[:] = np.inf, NOBODY
    for query in range(len(queries)):
        count, base = 0, np.float32(0)
        for axis in range(queries.shape[1]):
            if queries[query, axis] == queries[query, axis]:
                known[count] = axis
                count += 1
            else:
                base += costs[axis, UNKNOWN]
        if count == 0:
            continue
        floor = _bound_blocks(blocks, costs, queries, query, known, count, base, bounds)
        for wave in _WAVES:
            for start in range(0, len(bounds), BLOCK):
                limit = distances[query, last]
                if wave < 1:
                    limit = floor + np.float32(wave) * (limit - floor) if wave else floor
                waiting = bits(load(bounds, start, BLOCK) <= limit)
                while waiting:
                    block = start + lowest_bit(waiting)
                    waiting &= waiting - np.uint64(1)
                    worst, bound = distances[query, last], bounds[block]
                    bounds[block] = np.nan
                    late = bound == worst and blocks.rows[block, 0] > neighbours[query, last]
                    if bound > worst or late:
                        continue
                    if is_ratio:
                        lanes = _ratio_scan(blocks, block, costs, queries, query, known, count)
                    else:
                        lanes = _scan(blocks, block, costs, queries, query, known, count, base, worst)
                    nearer = bits(lanes <= worst)
                    if nearer:
                        store(scanned, 0, lanes)
                    while nearer:
                        slot = lowest_bit(nearer)
                        nearer &= nearer - np.uint64(1)
                        row, distance = blocks.rows[block, slot], scanned[slot]
                        if (
                            _beats(distance, row, distances, neighbours, query, last)
                            and row != own_rows[query]
                            and _shares_an_axis(blocks, block, slot, known, count)
                        ):
                            _insert(distance, row, distances, neighbours, query)


@inlined
def _cost(gap: Any, costs: Singles, axis: int) -> Any:
    """NaN stays NaN. Categories are whole numbers apart, so `min(gap, 1)` says that they differ."""
    if costs[axis, STEP] == 0:
        return gap
    return gap * costs[axis, SLOPE] + min(gap, 1) * costs[axis, STEP]


@inlined
def _bound_blocks(
    blocks: Blocks,
    costs: Singles,
    queries: Singles,
    query: int,
    known: Indices,
    count: int,
    base: np.float32,
    bounds: Singles,
) -> np.float32:
    """Write the least distance that each block could hold, and return the least of all."""
    width = len(bounds)
    least = repeat(np.float32(np.inf), BLOCK)
    for start in range(0, width, BLOCK):
        bound = repeat(base, BLOCK)
        for place in range(count):
            axis = known[place]
            at, value = np.int64(axis) * 3 * width + start, queries[query, axis]
            below = load(blocks.boxes, at + LOW * width, BLOCK) - value
            above = value - load(blocks.boxes, at + HIGH * width, BLOCK)
            cost = _cost(max(max(below, above), 0), costs, axis)
            bound = bound + min(cost, load(blocks.boxes, at + CEILING * width, BLOCK))
        store(bounds, start, bound)
        least = min(bound, least)
    bounds[len(blocks.rows) :] = np.nan
    return smallest(least)  # type: ignore[no-any-return]


@inlined
def _scan(
    blocks: Blocks,
    block: int,
    costs: Singles,
    queries: Singles,
    query: int,
    known: Indices,
    count: int,
    base: np.float32,
    worst: np.float32,
) -> Any:
    """The block's distances; or, once none can beat `worst`, the sums so far."""
    lanes, first = repeat(base, BLOCK), block * len(costs)
    for place in range(count):
        axis = known[place]
        values = load(blocks.points, (first + np.int64(axis)) * BLOCK, BLOCK)
        cost = _cost(magnitude(values - queries[query, axis]), costs, axis)
        lanes = lanes + where(values == values, cost, costs[axis, UNKNOWN])
        if place & 7 == 7 and not bits(lanes <= worst):
            break
    return lanes


@inlined
def _ratio_scan(
    blocks: Blocks,
    block: int,
    costs: Singles,
    queries: Singles,
    query: int,
    known: Indices,
    count: int,
) -> Any:
    summed = same = different = repeat(np.float32(0), BLOCK)
    for place in range(count):
        axis = known[place]
        values = load(blocks.points, (block * len(costs) + np.int64(axis)) * BLOCK, BLOCK)
        gap = magnitude(values - queries[query, axis])
        summed = where(gap > 0, summed + _cost(gap, costs, axis), summed)
        different = where(gap > 0, different + 1, different)
        same = where(gap == 0, same + 1, same)
    penalty = ratio_penalty(same, different, len(costs) - same - different)
    return where(same == len(costs), 0, summed + penalty)


@inlined
def _shares_an_axis(blocks: Blocks, block: int, slot: int, known: Indices, count: int) -> bool:
    for place in range(count):  # noqa: SIM110 (numba has no generators in calls)
        if not np.isnan(blocks.points[block, known[place], slot]):
            return True
    return False


@inlined
def _beats(
    distance: np.float32, row: int, distances: Singles, neighbours: Indices, query: int, rank: int
) -> bool:
    held = distances[query, np.uint64(rank)]
    return distance < held or (distance == held and row < neighbours[query, np.uint64(rank)])  # type: ignore[no-any-return]


@inlined
def _insert(
    distance: np.float32, row: int, distances: Singles, neighbours: Indices, query: int
) -> None:
    rank = distances.shape[1] - 1
    while rank and _beats(distance, row, distances, neighbours, query, rank - 1):
        distances[query, rank] = distances[query, rank - 1]
        neighbours[query, rank] = neighbours[query, rank - 1]
        rank -= 1
    distances[query, rank], neighbours[query, rank] = distance, row
