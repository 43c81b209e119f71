"""Operations along the time axis: deltas, context, smoothing and trajectory generation."""

import numpy as np
from scipy.linalg import solveh_banded

from vctool.arrays import Array


def shift_frames(frames: Array, offset: int) -> Array:
    """Return frame t + `offset` for each t, repeating the first and last frames."""
    return frames[np.clip(np.arange(len(frames)) + offset, 0, len(frames) - 1)]


def append_deltas(frames: Array) -> Array:
    """Return the (frames, dimensions) `frames` followed by their deltas, (next - previous) / 2."""
    return np.hstack([frames, (shift_frames(frames, 1) - shift_frames(frames, -1)) / 2])


def smooth_frames(frames: Array, radius: int) -> Array:
    """Return the moving average over 2 * `radius` + 1 frames, repeating the first and last frames."""
    # Importing scipy.ndimage would add a sixth to the time that converting one file takes.
    padded = np.concatenate([frames[:1].repeat(radius + 1, 0), frames, frames[-1:].repeat(radius, 0)])
    sums = np.cumsum(padded, axis=0, dtype=np.float64)
    return ((sums[2 * radius + 1 :] - sums[: len(frames)]) / (2 * radius + 1)).astype(frames.dtype)


def dilate_mask(mask: Array, radius: int) -> Array:
    """Return a mask that is true within `radius` frames of any true value of `mask`."""
    return smooth_frames(mask.astype(float), radius) > 1e-6


def stack_context(frames: Array, step: int, step_count: int, decay: float) -> Array:
    """Concatenate each frame with its neighbours at up to `step_count` multiples of `step` frames on each side.

    Frames are first averaged over one step. The neighbour at k steps is scaled by `decay` ** k.

    Returns:
        (frames, (2 * `step_count` + 1) * dimensions)
    """
    averaged = smooth_frames(frames, step // 2)
    return np.hstack(
        [shift_frames(averaged, offset * step) * decay ** abs(offset) for offset in range(-step_count, step_count + 1)]
    )


def interpolate_frames(frames: Array, positions: Array) -> Array:
    """Interpolate the (frames, dimensions) `frames` linearly at the fractional frame indices `positions`."""
    before = np.clip(positions.astype(int), 0, len(frames) - 1)
    after = np.minimum(before + 1, len(frames) - 1)
    weight = np.clip(positions - before, 0, 1).astype(frames.dtype)[:, None]
    return frames[before] * (1 - weight) + frames[after] * weight


def find_runs(mask: Array) -> Array:
    """Return the (runs, 2) start and stop index of each run of true values in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def generate_trajectory(means: Array, variances: Array) -> Array:
    """Return the (frames, dimensions) static trajectory by maximum-likelihood parameter generation (MLPG).

    Toda, Black and Tokuda, "Voice Conversion Based on Maximum-Likelihood Estimation of Spectral Parameter Trajectory".
    It solves W^T D^-1 W y = W^T D^-1 E for y, where W appends deltas as `append_deltas` does. The deltas of the first
    and last frame have no weight, because they depend on frames outside the utterance.

    Args:
        means: E, as (frames, 2 * dimensions) statics followed by deltas.
        variances: The diagonal of D, in a shape that broadcasts to `means`.
    """
    frame_count = len(means)
    dimension_count = means.shape[1] // 2
    precisions = 1 / np.broadcast_to(variances, means.shape).T.astype(np.float64)
    weighted = precisions * means.T
    delta_precision = precisions[dimension_count:, 1:-1] / 4
    weighted_deltas = weighted[dimension_count:, 1:-1] / 2
    bands = np.zeros((3, dimension_count, frame_count))
    bands[0] = precisions[:dimension_count]
    right_hand_side = weighted[:dimension_count].copy()
    bands[0, :, :-2] += delta_precision
    bands[0, :, 2:] += delta_precision
    bands[2, :, :-2] = -delta_precision
    right_hand_side[:, :-2] -= weighted_deltas
    right_hand_side[:, 2:] += weighted_deltas
    # The dimensions are independent, so their concatenation is one banded system.
    solution = solveh_banded(bands.reshape(3, -1), right_hand_side.ravel(), lower=True, check_finite=False)
    return solution.reshape(dimension_count, frame_count).T.astype(means.dtype)
