"""Verification that two recordings are utterances of the same sentence.

The DTW cost of the pair is divided by the cost with the second recording reversed, and with its halves swapped. Those
controls keep the speaker and the phones but not their order, so the ratio is near 1 for different sentences by any
speakers, and needs no other pairs for comparison.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array, normalise_rows
from vctool.dsp.dtw import find_min_cost_path
from vctool.dsp.trajectory import shift_frames, smooth_frames
from vctool.features.types import Analysis, Features
from vctool.learning.regression import solve_ridge


@dataclass(frozen=True)
class VerificationOptions:
    """Tuned values of the verification. A ratio is a DTW cost ratio.

    Attributes:
        order: Number of mel-cepstral coefficients. The low orders depend least on the speaker.
        step_ms: Time between the downsampled frames.
        step_penalty: Cost of a non-diagonal step, in units of cosine distance.
        short_step_count: Length around which the ratio is reduced, as it is noisy for short utterances.
        max_step_count: Length above which frames are downsampled further.
        certain_ratio: Ratio below which a pair is accepted with no further test.
        training_ratio: Ratio below which a pair is used to fit the linear map between the speakers.
        max_unmapped_ratio: Acceptance threshold without that map.
        max_mapped_ratio: Acceptance threshold with a map from many pairs.
        summary_step_count: Number of averaged frames in an utterance's fixed-length summary.
        min_summary_similarity: Cosine similarity of two summaries, above which the utterances are aligned.
        max_electrolarynx_ratio: Acceptance threshold for electrolarynx speech.
        mismatched_reference_count: Number of other sentences that electrolarynx speech is also compared with.
    """

    order: int = 8
    step_ms: float = 15
    step_penalty: float = 0.2
    short_step_count: int = 40
    max_step_count: int = 1500
    certain_ratio: float = 0.62
    training_ratio: float = 0.77
    max_unmapped_ratio: float = 0.82
    max_mapped_ratio: float = 0.72
    summary_step_count: int = 12
    min_summary_similarity: float = 0.5
    max_electrolarynx_ratio: float = 0.9
    mismatched_reference_count: int = 5


OPTIONS = VerificationOptions()


def compute_coarse_track(mcep_without_c0: Array, level_db: Array, analysis: Analysis, silence_db: float = -25) -> Array:
    """Return (steps, dimensions) normalised low-order spectra, levels and their deltas for the speech frames.

    Args:
        mcep_without_c0: (frames, order)
        level_db: (frames,) relative to the speech level.
        analysis: The settings of those frames.
        silence_db: Level below which frames are dropped.
    """
    count_frames = analysis.count_frames
    track = np.column_stack([mcep_without_c0[:, : OPTIONS.order], np.maximum(level_db, -30) / 20])
    track = smooth_frames(track, count_frames(10))
    speech = level_db > max(silence_db, -25)
    track = (track - track[speech].mean(axis=0)) / np.sqrt(track[speech].std(axis=0) + 1e-6)
    step = count_frames(OPTIONS.step_ms)
    track = np.hstack([track, shift_frames(track, step) - shift_frames(track, -step)])[speech]
    return track[:: max(step, len(track) // OPTIONS.max_step_count)].astype(np.float64)


def _extract_coarse_track(features: Features) -> Array:
    return compute_coarse_track(
        features.mcep_without_c0, features.level_db, features.analysis, features.profile.silence_db
    )


def compute_dtw_cost_ratio(a: Array, b: Array) -> float:
    """Return the cost ratio of the coarse tracks `a` and `b`: about 0.5 for one sentence, and 0.9 otherwise."""
    return float(_compute_cost_ratio(*_equalise_lengths(a, b))[0])


def _summarise_track(track: Array) -> Array:
    statics = np.resize(track[:, : OPTIONS.order + 1], (max(len(track), OPTIONS.summary_step_count), OPTIONS.order + 1))
    return np.concatenate([part.mean(axis=0) for part in np.array_split(statics, OPTIONS.summary_step_count)])


def find_repeated_texts(utterances: Sequence[Features]) -> Array:
    """Return, for each of one speaker's `utterances`, the index of the first with the same text."""
    tracks = [_extract_coarse_track(features) for features in utterances]
    first_indices = np.arange(len(utterances))
    summaries = normalise_rows(np.array(list(map(_summarise_track, tracks))))
    for later in range(1, len(tracks)):  # the summaries select one candidate to align
        earlier = int((summaries[:later] @ summaries[later]).argmax())
        if (
            summaries[earlier] @ summaries[later] > OPTIONS.min_summary_similarity
            and compute_dtw_cost_ratio(tracks[earlier], tracks[later]) < OPTIONS.certain_ratio
        ):
            first_indices[later] = first_indices[earlier]
    return first_indices


def _align_tracks(a: Array, b: Array) -> tuple[float, Array]:
    """Return the mean DTW cost per step under the cosine distance, and the (2, steps) path."""
    cost = 1 - normalise_rows(a) @ normalise_rows(b).T
    path = find_min_cost_path(cost.copy(), OPTIONS.step_penalty)
    step_count = path.shape[1]
    return (cost[path[0], path[1]].sum() + OPTIONS.step_penalty * (2 * step_count - len(a) - len(b))) / step_count, path


def _compute_cost_ratio(a: Array, b: Array) -> tuple[float, Array]:
    """Return the cost ratio of two tracks of equal length, and their path."""
    cost, path = _align_tracks(a, b)
    control_cost = (_align_tracks(a, b[::-1])[0] + _align_tracks(a, np.roll(b, len(b) // 2, axis=0))[0]) / 2
    short_utterance_margin = np.interp(
        len(a), [OPTIONS.short_step_count / 2, OPTIONS.short_step_count, 3 * OPTIONS.short_step_count], [1, 0.12, 0]
    )
    return cost / (control_cost + 1e-9) - short_utterance_margin, path


def verify_pairs(pairs: list[tuple[Features, Features]]) -> list[bool]:
    """Return whether each (source, target) pair has the same text. All `pairs` have the same two speakers."""
    coarse = [(_extract_coarse_track(source), _extract_coarse_track(target)) for source, target in pairs]
    if pairs[0][0].profile.electrolarynx_f0_hz:
        return [_is_nearest_reference(coarse, index) for index in range(len(pairs))]
    return _verify_by_thresholds([_equalise_lengths(*tracks) for tracks in coarse])


def _equalise_lengths(a: Array, b: Array) -> list[Array]:
    """Stretch the shorter track to the longer one's length, so that a slow speaker incurs no step penalty."""
    return [track[np.linspace(0, len(track) - 1, max(len(a), len(b))).round().astype(int)] for track in (a, b)]


def _is_nearest_reference(coarse: list[tuple[Array, Array]], index: int) -> bool:
    """Verify pair `index` of electrolarynx speech, whose ratios are all high, against other sentences' references."""
    reference_count = min(1 + OPTIONS.mismatched_reference_count, len(coarse))
    references = (coarse[(index + step) % len(coarse)][1] for step in range(reference_count))
    ratios = (compute_dtw_cost_ratio(coarse[index][0], reference) for reference in references)
    paired_ratio = next(ratios)
    return bool(
        paired_ratio < OPTIONS.max_mapped_ratio or paired_ratio < min([OPTIONS.max_electrolarynx_ratio, *ratios])
    )


def _verify_by_thresholds(tracks: list[list[Array]]) -> list[bool]:
    unmapped_results = [_compute_cost_ratio(a, b) for a, b in tracks]
    grams = {
        index: a[path[0]].T @ np.hstack([a[path[0]], b[path[1]]])
        for index, ((a, b), (ratio, path)) in enumerate(zip(tracks, unmapped_results, strict=True))
        if ratio < OPTIONS.training_ratio
    }
    total = sum(grams.values())
    is_match = []
    for index, ((a, b), (ratio, _)) in enumerate(zip(tracks, unmapped_results, strict=True)):
        training_pair_count = len(grams) - (index in grams)
        if ratio < OPTIONS.certain_ratio or not training_pair_count:
            is_match.append(bool(ratio < OPTIONS.max_unmapped_ratio))
            continue
        # Test again through a linear map between the speakers, fitted to the other likely pairs.
        gram, cross = np.hsplit(total - grams.get(index, 0), 2)
        mapped_ratio = _compute_cost_ratio(a + a @ solve_ridge(gram, cross - gram, 30), b)[0]
        is_match.append(
            bool(
                mapped_ratio
                < OPTIONS.max_mapped_ratio
                + (OPTIONS.max_unmapped_ratio - OPTIONS.max_mapped_ratio) / (1 + training_pair_count)
            )
        )
    return is_match
