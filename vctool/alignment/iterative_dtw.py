"""Iterative alignment of parallel utterances: run DTW, fit a coarse conversion to the paths, and repeat."""

from collections.abc import Callable, Sequence

import numpy as np

from vctool.alignment.parallel_corpus import FrameExtractor, Pair, stack_aligned_frames
from vctool.arrays import Array, select_even_indices
from vctool.dsp.dtw import compute_dtw_path, compute_frame_positions
from vctool.dsp.trajectory import append_deltas, smooth_frames
from vctool.features.types import Features, FrameVector
from vctool.learning.mixture import MixtureRegression, fit_mixture
from vctool.runtime.threads import thread_map

extract_alignment_frames = FrameVector(24, voicing_weight=None).extract_vectors
FrameSelector = Callable[[Features, Features], tuple[Array, Array]]
DELTA_WEIGHT = 2.0  # of the deltas in the DTW distance, relative to the statics
MAX_ROW_COUNT = 12_000  # that the coarse conversion is fitted to
MAX_TRAINING_PAIR_COUNT = 40  # more do not improve the coarse conversion


def append_weighted_deltas(frames: Array) -> Array:
    """Return the (frames, dimensions) `frames` followed by their deltas times DELTA_WEIGHT."""
    return append_deltas(frames) * np.repeat(np.array([1, DELTA_WEIGHT], np.float32), frames.shape[1])


def select_speech_frames(source: Features, target: Features) -> tuple[Array, Array]:
    """Return the indices of the speech frames of `source` and of `target`."""
    return np.flatnonzero(source.speech), np.flatnonzero(target.speech)


def align_pair(
    source: Features,
    target: Features,
    convert_frames: FrameExtractor,
    select_frames: FrameSelector = select_speech_frames,
) -> Pair:
    """Align the frames that `select_frames` returns, by DTW between `convert_frames(source)` and the target."""
    source_indices, target_indices = select_frames(source, target)
    path = compute_dtw_path(
        append_weighted_deltas(convert_frames(source))[source_indices],
        append_weighted_deltas(extract_alignment_frames(target))[target_indices],
    )
    return Pair(source, target, np.array([source_indices[path[0]], target_indices[path[1]]], np.int32))


def fit_normalisation(sources: Sequence[Features], targets: Sequence[Features]) -> FrameExtractor:
    """Return a conversion that needs no alignment: it matches the target's mean and deviation in each dimension."""
    source_frames, target_frames = (
        np.vstack([extract_alignment_frames(features)[features.speech] for features in recordings])
        for recordings in (sources, targets)
    )
    scale = target_frames.std(axis=0) / (source_frames.std(axis=0) + 1e-6)
    offset = target_frames.mean(axis=0) - source_frames.mean(axis=0) * scale
    return lambda features: extract_alignment_frames(features) * scale + offset


def fit_coarse_conversion(pairs: Sequence[Pair], seed: int) -> FrameExtractor:
    """Return a conversion of the low-order mel-cepstrum and level, by a small joint GMM fitted to `pairs`."""

    def extract_inputs(features: Features) -> Array:
        return append_deltas(extract_alignment_frames(features))

    inputs, targets = stack_aligned_frames(
        pairs, extract_inputs, extract_alignment_frames, stride=2, max_row_count=MAX_ROW_COUNT
    )
    component_count = int(np.clip(np.sqrt(len(inputs)) / 6, 1, 16))
    joint = fit_mixture(np.hstack([inputs, targets]), component_count, prior_rows=150, iteration_count=3, seed=seed)
    noise_variance = 0.1 * inputs[:, : targets.shape[1]].var(axis=0).mean()
    regression = MixtureRegression.from_joint(joint, inputs.shape[1], input_noise=noise_variance, temperature=2)
    return lambda features: smooth_frames(regression.predict(extract_inputs(features))[0], 1)


def align_pairs(
    sources: Sequence[Features], targets: Sequence[Features], select_frames: FrameSelector, *, rounds: int, seed: int
) -> list[Pair]:
    """Align each of `sources` with its entry in `targets`, after refitting the coarse conversion `rounds` times."""
    convert_frames = fit_normalisation(sources, targets)
    for _ in range(rounds):
        training_indices = select_even_indices(len(sources), MAX_TRAINING_PAIR_COUNT)
        convert_frames = fit_coarse_conversion(
            [align_pair(sources[index], targets[index], convert_frames, select_frames) for index in training_indices],
            seed,
        )
    return thread_map(
        lambda index: align_pair(sources[index], targets[index], convert_frames, select_frames), range(len(sources))
    )


def find_matching_positions(features: Features, reference: Features) -> Array:
    """Return, for each frame of `reference`, the fractional frame index in `features` that DTW matches with it.

    Both must be in one voice, as the spectra are compared without conversion.
    """
    return compute_frame_positions(align_pair(features, reference, extract_alignment_frames).path, len(reference.f0_hz))
