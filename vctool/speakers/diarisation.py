"""Finding who speaks when: clustering of speaker embeddings, then resegmentation with a hidden Markov model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array, compute_squared_distances, normalise_rows, select_even_indices
from vctool.audio.waveform import Audio
from vctool.dsp.trajectory import dilate_mask, find_runs
from vctool.features.segments import iterate_blocks
from vctool.speakers.embedding import STEP_SECONDS, SpeakerVectors, compute_recording_vectors, detect_speech


@dataclass(frozen=True)
class DiarisationOptions:
    """Tuned values of diarisation. A similarity is the mean cosine between the windows of two clusters.

    Attributes:
        window_seconds: The speech that one embedding is computed from.
        max_window_count: The most windows that are clustered. The others are only assigned.
        initial_similarity: The similarity above which the first clustering merges, which leaves too many clusters.
        min_similarity: The similarity above which two resegmented clusters are one speaker.
        conservative_similarity: The same where splitting one speaker does more harm than merging two similar ones.
        typical_similarity: The similarity within a cluster, below which the thresholds fall for an expressive speaker.
        similarity_error: The reduction of either threshold for single windows. It falls as a standard error does.
        min_speaker_seconds: The least speech of a speaker.
        min_speaker_ratio: The least fraction of the speech, for a speaker with under `sufficient_seconds`.
        sufficient_seconds: The speech that makes a speaker in a recording of any length.
        change_costs: Pauses in seconds, and the cost of a change of speaker at each, for step vectors of RMS norm 1.
        iteration_count: The number of resegmentations.
        max_pause_seconds: The longest pause within one range of speech.
        margin_seconds: The margin around a range of speech, for its quiet onset and decay.
    """

    window_seconds: float = 1.2
    max_window_count: int = 1500
    initial_similarity: float = 0.35
    min_similarity: float = 0.26
    conservative_similarity: float = 0.22
    typical_similarity: float = 0.5
    similarity_error: float = 0.05
    min_speaker_seconds: float = 1.2
    min_speaker_ratio: float = 0.02
    sufficient_seconds: float = 10
    change_costs: tuple[tuple[float, ...], tuple[float, ...]] = (0, 0.04, 0.24), (2.0, 1.5, 0.3)
    iteration_count: int = 3
    max_pause_seconds: float = 0.6
    margin_seconds: float = 0.2


OPTIONS = DiarisationOptions()


def count_steps(seconds: float) -> int:
    """Return the number of steps of the speaker network in `seconds`."""
    return round(seconds / STEP_SECONDS)


class SpeechRange(NamedTuple):
    """A time range in which the speaker with `speaker_index` speaks."""

    start_seconds: float
    end_seconds: float
    speaker_index: int


@dataclass(frozen=True)
class Diarisation:
    """Who speaks in each step of STEP_SECONDS.

    Attributes:
        speaker_indices: (steps,) speakers, numbered from 0 in order of appearance. A pause has the nearest speaker.
        is_speech: (steps,) mask.
    """

    speaker_indices: Array
    is_speech: Array

    @property
    def speaker_count(self) -> int:
        return int(self.speaker_indices.max()) + 1

    def get_speech_mask(self, speaker_index: int) -> Array:
        """Return the (steps,) mask of one speaker's speech."""
        return self.is_speech & (self.speaker_indices == speaker_index)

    def list_ranges(self) -> list[SpeechRange]:
        """Return the disjoint ranges of speech in time order, with their margins and short pauses."""
        radius = count_steps(OPTIONS.max_pause_seconds / 2)
        padded = np.pad(self.is_speech, 2 * radius + 1)
        closed = ~dilate_mask(~dilate_mask(padded, radius), radius)[2 * radius + 1 : -2 * radius - 1]
        mask = dilate_mask(closed, count_steps(OPTIONS.margin_seconds))
        return sorted(
            SpeechRange(start * STEP_SECONDS, stop * STEP_SECONDS, speaker_index)
            for speaker_index in range(self.speaker_count)
            for start, stop in find_runs(mask & (self.speaker_indices == speaker_index)).tolist()
            if self.is_speech[start:stop].any()
        )


def _compute_windows(vectors: Array) -> Array:
    """Return the (windows, dimensions) unit embeddings of consecutive windows of the (steps, dimensions) `vectors`."""
    window_count = max(1, round(len(vectors) / count_steps(OPTIONS.window_seconds)))
    starts = np.arange(window_count) * len(vectors) // window_count
    return normalise_rows(np.add.reduceat(vectors, starts))


def _cluster_windows(windows: Array, min_cluster_count: int) -> Array:
    """Return the (clusters, dimensions) sums of the unit `windows`, clustered by average linkage.

    Each round merges every pair of mutual nearest neighbours, which gives the same tree as merging one at a time.
    """
    sums = windows.copy()
    counts = np.ones(len(sums), np.float32)
    while len(sums) > min_cluster_count:
        means = sums / counts[:, None]
        similarity = means @ means.T
        np.fill_diagonal(similarity, -np.inf)
        nearest = similarity.argmax(axis=1)
        indices = np.arange(len(sums))
        is_merged = (nearest[nearest] == indices) & (indices < nearest)
        first = np.flatnonzero(is_merged & (similarity.max(axis=1) > OPTIONS.initial_similarity))
        if not len(first := first[: len(sums) - min_cluster_count]):
            break
        sums[first] += sums[nearest[first]]
        counts[first] += counts[nearest[first]]
        sums, counts = (np.delete(array, nearest[first], axis=0) for array in (sums, counts))
    return sums


def _decode_path(scores: Array, change_costs: Array) -> Array:
    """Return the (steps,) Viterbi path through the (steps, states) `scores`, with a cost to change before each step."""
    totals = np.zeros(scores.shape[1])
    stays = np.empty(scores.shape, bool)
    best_states = np.empty(len(scores), int)
    for step, (row, cost) in enumerate(zip(scores, change_costs.tolist(), strict=True)):
        best_states[step] = best_state = totals.argmax()
        changed_total = totals[best_state] - cost
        stays[step] = totals >= changed_total
        totals = np.maximum(totals, changed_total) + row
    path = np.empty(len(scores), int)
    state = totals.argmax()
    for step in reversed(range(len(scores))):
        path[step] = state
        if not stays[step, state]:
            state = best_states[step]
    return path


def _score_merges(clusters: list[Array], min_similarity: float | None) -> Array:
    """Return (clusters, clusters) scores for merging `clusters` of windows.

    With `min_similarity`, a positive score means one speaker. With None, the score is Ward's criterion, so
    that a few odd windows are merged before two similar speakers are.
    """
    means = np.array([windows.mean(axis=0) for windows in clusters])
    counts = np.array(list(map(len, clusters)))
    pair_counts = np.outer(counts, counts) / np.add.outer(counts, counts)
    if min_similarity is None:
        scores = -pair_counts * compute_squared_distances(means, means)
    else:
        similarity = means @ means.T
        scales = np.sqrt(np.minimum(similarity.diagonal() / OPTIONS.typical_similarity, 1))
        scores = (
            similarity - min_similarity * np.outer(scales, scales) + OPTIONS.similarity_error / np.sqrt(pair_counts)
        )
    np.fill_diagonal(scores, -np.inf)
    return scores


def _merge_clusters(vectors: Array, labels: Array, speaker_count: int | None, min_similarity: float) -> Array:
    """Return the (speakers, dimensions) sums of `vectors` by label. Small clusters are dropped, similar ones merged."""
    ratio_seconds = min(OPTIONS.min_speaker_ratio * len(vectors) * STEP_SECONDS, OPTIONS.sufficient_seconds)
    min_step_count = count_steps(max(OPTIONS.min_speaker_seconds, ratio_seconds))
    sizes = np.bincount(labels)
    kept_count = max((sizes >= min_step_count).sum(), min(speaker_count or 1, np.count_nonzero(sizes)))
    clusters = [_compute_windows(vectors[labels == label]) for label in np.argsort(-sizes, kind="stable")[:kept_count]]
    while len(clusters) > (speaker_count or 1):
        scores = _score_merges(clusters, None if speaker_count else min_similarity)
        if scores.max() < 0 and not speaker_count:
            break
        first, second = sorted(np.unravel_index(scores.argmax(), scores.shape))
        clusters[first] = np.vstack([clusters[first], clusters.pop(second)])
    return np.array([windows.sum(axis=0) for windows in clusters])


def _label_speech(vectors: Array, change_costs: Array, speaker_count: int | None, min_similarity: float) -> Array:
    """Return a cluster index for each of the (steps, dimensions) `vectors` of speech."""
    windows = _compute_windows(vectors)
    vectors /= np.linalg.norm(vectors.reshape(-1)) / np.sqrt(len(vectors)) + 1e-9
    centres = _cluster_windows(windows[select_even_indices(len(windows), OPTIONS.max_window_count)], speaker_count or 1)
    labels = np.zeros(len(vectors), int)
    for iteration in range(OPTIONS.iteration_count):
        if iteration:
            centres = _merge_clusters(vectors, labels, speaker_count, min_similarity)
        if len(centres) == 1:
            return np.zeros(len(vectors), int)
        labels = _decode_path(vectors @ normalise_rows(centres).T, change_costs)
    return labels


def diarise_vectors(
    speaker_vectors: SpeakerVectors,
    speaker_count: int | None = None,
    excluded_spans: Sequence[tuple[float, float]] = (),
    *,
    is_conservative: bool = True,
) -> Diarisation:
    """Assign each step of a recording to a speaker.

    Args:
        speaker_vectors: The speaker network's output for the recording.
        speaker_count: The number of speakers. By default it is estimated. Fewer are found in too little speech.
        excluded_spans: The start and stop in seconds of spans that are not speech, such as music.
        is_conservative: Whether to need more evidence for a further speaker than gives the least confusion.
    """
    vectors, power_db = speaker_vectors
    for start_seconds, stop_seconds in excluded_spans:
        steps = np.arange(len(power_db))
        power_db = np.where((steps >= count_steps(start_seconds)) & (steps < count_steps(stop_seconds)), -200, power_db)
    is_speech = detect_speech(power_db)
    speech_steps = np.flatnonzero(is_speech)
    speaker_indices = np.zeros(len(power_db), np.int16)
    if not len(speech_steps):
        return Diarisation(speaker_indices, is_speech)
    change_costs = np.interp((np.diff(speech_steps, prepend=0) - 1) * STEP_SECONDS, *OPTIONS.change_costs)
    min_similarity = OPTIONS.conservative_similarity if is_conservative else OPTIONS.min_similarity
    labels = _label_speech(vectors[speech_steps].astype(np.float32), change_costs, speaker_count, min_similarity)
    _, first_steps, labels = np.unique(labels, return_index=True, return_inverse=True)
    labels = first_steps.argsort().argsort()[labels]
    nearest = np.searchsorted((speech_steps[1:] + speech_steps[:-1]) / 2, np.arange(len(power_db)))
    speaker_indices[:] = labels[nearest]
    return Diarisation(speaker_indices, is_speech)


def diarise_audio(audio: Audio) -> Diarisation:
    """Assign each step of `audio` to one of an estimated number of speakers."""
    return diarise_vectors(compute_recording_vectors(iterate_blocks(audio), audio.rate))
