"""Alignment of two speakers who read different text.

Erro, Moreno and Bonafonte, "INCA Algorithm for Training Voice Conversion Systems From Nonparallel Corpora": match each
frame to the other speaker's nearest, fit a conversion to the matches, and repeat. Each recording is finally paired with
a sequence of the other speaker's frames, so every back-end can train on the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vctool.alignment.iterative_dtw import extract_alignment_frames, fit_coarse_conversion, fit_normalisation
from vctool.alignment.parallel_corpus import FrameExtractor, Pair
from vctool.arrays import Array, compute_squared_distances, select_even_indices
from vctool.dsp.cepstrum import build_warping_matrix
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.trajectory import stack_context
from vctool.features.types import Features, concatenate_features

WARPING_ALPHAS = np.linspace(-0.15, 0.15, 7).tolist()  # candidates for the initial frequency warping
BLOCK_ROWS = 512


@dataclass(frozen=True)
class IncaOptions:
    """Tuned values of the frame matching.

    Attributes:
        max_recording_count: Maximum number of recordings of each speaker.
        max_candidate_count: Maximum number of frames that are searched.
        unit_ms: Duration of the runs of frames that are matched as one.
        match_order: Number of mel-cepstral coefficients that are compared.
        context_step_ms: Time between context frames.
        context_step_count: Number of context frames on each side.
        context_decay: Factor on the weight of each further context frame.
        iteration_count: Number of matching passes.
    """

    max_recording_count: int = 100
    max_candidate_count: int = 8000
    unit_ms: float = 20
    match_order: int = 16
    context_step_ms: float = 20
    context_step_count: int = 2
    context_decay: float = 0.8
    iteration_count: int = 6


OPTIONS = IncaOptions()


class _SpeakerFrames:
    """One speaker's recordings, concatenated at a common speech level."""

    def __init__(self, recordings: Sequence[Features]) -> None:
        self.recordings = [
            recordings[index] for index in select_even_indices(len(recordings), OPTIONS.max_recording_count)
        ]
        normalised = [
            features.replace_mcep(
                features.mcep_without_c0, features.power_db - compute_speech_level_db(features.power_db)
            )
            for features in self.recordings
        ]
        self.features = concatenate_features(normalised)
        self.unit_frame_count = self.features.analysis.count_frames(OPTIONS.unit_ms)

    def compute_keys(self, extract_frames: FrameExtractor) -> Array:
        """Return the (frames, dimensions) search keys: spectrum, level and voicing, with context."""
        rows = extract_frames(self.features)
        rows = np.column_stack([rows[:, : OPTIONS.match_order], 1.5 * rows[:, -1], 0.3 * self.features.voiced])
        return stack_context(
            rows.astype(np.float32),
            self.features.analysis.count_frames(OPTIONS.context_step_ms),
            OPTIONS.context_step_count,
            OPTIONS.context_decay,
        )

    def find_matches(self, query_keys: Array, candidate_keys: Array, stride: int = 1) -> tuple[Array, float]:
        """Return the index in `candidate_keys` that matches each of `query_keys`, and the mean distance of the units.

        `stride` multiplies the unit length, for a faster and coarser search.
        """
        unit_frame_count = self.unit_frame_count * stride
        candidates = select_even_indices(len(candidate_keys), OPTIONS.max_candidate_count)
        centres = np.minimum(
            np.arange(0, len(query_keys), unit_frame_count) + unit_frame_count // 2, len(query_keys) - 1
        )
        pool = candidate_keys[candidates]
        nearest = []
        distances = []
        for start in range(0, len(centres), BLOCK_ROWS):
            block = compute_squared_distances(query_keys[centres[start : start + BLOCK_ROWS]], pool)
            nearest.append(block.argmin(axis=1))
            distances.append(block[np.arange(len(block)), nearest[-1]])
        offsets = np.repeat(candidates[np.concatenate(nearest)] - centres, unit_frame_count)[: len(query_keys)]
        frames = np.clip(np.arange(len(query_keys)) + offsets, 0, len(candidate_keys) - 1)
        return frames, float(np.sqrt(np.concatenate(distances)).mean())

    def create_pairs(self, other: _SpeakerFrames, frame_indices: Array) -> list[Pair]:
        """Pair each recording with the frames of `other` at its part of `frame_indices`."""
        ends = np.cumsum([len(features.f0_hz) for features in self.recordings])[:-1]
        return [
            Pair(
                features,
                other.features.select_frames(indices),
                np.tile(np.flatnonzero(features.speech).astype(np.int32), (2, 1)),
            )
            for features, indices in zip(self.recordings, np.split(frame_indices, ends), strict=True)
        ]


def _fit_initial_conversion(source: _SpeakerFrames, target: _SpeakerFrames) -> FrameExtractor:
    """Return the frequency warping, followed by mean and variance normalisation, with the least matching distance."""
    order = source.features.analysis.order
    target_keys = target.compute_keys(extract_alignment_frames)

    def fit_conversion(alpha: float) -> FrameExtractor:
        def warp_features(features: Features) -> Features:
            return replace(features, mcep=features.mcep @ np.pad(build_warping_matrix(order, alpha), (1, 0)))

        normalise_frames = fit_normalisation([warp_features(source.features)], [target.features])
        return lambda features: normalise_frames(warp_features(features))

    return min(
        map(fit_conversion, WARPING_ALPHAS),
        key=lambda extract_frames: source.find_matches(source.compute_keys(extract_frames), target_keys, stride=5)[1],
    )


def align_unpaired_recordings(sources: Sequence[Features], targets: Sequence[Features], seed: int) -> list[Pair]:
    """Return pseudo-parallel pairs: one for each recording in `sources` and one for each in `targets`."""
    source = _SpeakerFrames(sources)
    target = _SpeakerFrames(targets)
    convert_frames = _fit_initial_conversion(source, target)
    target_keys = target.compute_keys(extract_alignment_frames)
    for remaining in reversed(range(OPTIONS.iteration_count)):
        source_keys = source.compute_keys(convert_frames)
        # Matching in both directions keeps the conversion from collapsing onto the most frequent phones.
        pairs = source.create_pairs(target, source.find_matches(source_keys, target_keys)[0])
        reverse_pairs = target.create_pairs(source, target.find_matches(target_keys, source_keys)[0])
        pairs += [Pair(pair.target, pair.source, pair.path) for pair in reverse_pairs]
        if remaining:
            convert_frames = fit_coarse_conversion(pairs, seed)
    return pairs
