"""Dynamic time warping under the Euclidean distance, with steps right, down and diagonal."""

import numpy as np

from vctool.arrays import Array, compute_squared_distances

MAX_EXACT_CELL_COUNT = 16_000_000  # 20 s against 20 s of speech at 5 ms; 256 MB while it runs


def compute_dtw_path(a: Array, b: Array) -> Array:
    """Return the minimum-cost path between the (frames, dimensions) `a` and `b`, as (2, steps) frame indices.

    Above MAX_EXACT_CELL_COUNT cells the path is fastdtw's approximation.
    """
    a = np.asarray(a, np.float64)
    b = np.asarray(b, np.float64)
    if len(a) * len(b) > MAX_EXACT_CELL_COUNT:
        from fastdtw import fastdtw

        return np.array(fastdtw(a, b, radius=4, dist=2)[1]).T
    distances = compute_squared_distances(a, b)
    return find_min_cost_path(np.sqrt(distances, out=distances))


def find_min_cost_path(cost: Array, step_penalty: float = 0.0) -> Array:
    """Return the exact (2, steps) minimum-cost path through the (rows, columns) `cost`, which is overwritten.

    `step_penalty` is added for each horizontal or vertical step.
    """
    row_count, column_count = cost.shape
    # With the penalty added to every cell and subtracted from diagonal steps, a horizontal run is a cumulative sum,
    # so each row is a cumulative minimum and needs no loop over its cells.
    cost += step_penalty
    row_sums = np.cumsum(cost, axis=1, out=cost)
    total = np.full((row_count, column_count + 1), np.inf)
    total[0, 1:] = row_sums[0]
    entry_costs = np.empty(column_count)
    later_entry_costs = entry_costs[1:]
    for diagonal, above, row, row_sum in zip(total[:, :-1], total[:, 1:], total[1:, 1:], row_sums[1:], strict=False):
        np.minimum(above, diagonal - step_penalty if step_penalty else diagonal, out=entry_costs)
        later_entry_costs -= row_sum[:-1]
        np.fmin.accumulate(entry_costs, out=row)
        row += row_sum

    get_total = total.item
    i = row_count - 1
    j = column_count
    path = [(i, j - 1)]
    while i and j > 1:
        diagonal_total = get_total(i - 1, j - 1) - step_penalty
        upper_total = get_total(i - 1, j)
        left_total = get_total(i, j - 1)
        if diagonal_total <= upper_total and diagonal_total <= left_total:
            i -= 1
            j -= 1
        elif upper_total <= left_total:
            i -= 1
        else:
            j -= 1
        path.append((i, j - 1))
    path += [(index, 0) for index in reversed(range(i))] + [(0, index) for index in reversed(range(j - 1))]
    return np.array(path[::-1]).T


def compute_frame_positions(path: Array, frame_count: int) -> Array:
    """Return, for each of `frame_count` frames of the second sequence of `path`, its fractional index in the first."""
    visited, inverse = np.unique(path[1], return_inverse=True)
    positions = np.bincount(inverse, path[0]) / np.bincount(inverse)
    return np.interp(np.arange(frame_count), visited, positions)
