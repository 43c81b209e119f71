"""Estimating the voices of a long recording in bounded time, from excerpts of each speaker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array, select_even_indices
from vctool.audio.waveform import Audio
from vctool.backends.source_estimate import SourceEstimate
from vctool.dsp.trajectory import dilate_mask, find_runs
from vctool.features.segments import AudioSource
from vctool.speakers.diarisation import Diarisation, count_steps, diarise_vectors
from vctool.speakers.embedding import STEP_SECONDS, compute_recording_vectors


@dataclass(frozen=True)
class ExcerptOptions:
    """Tuned values of the excerpts that stand for a long recording.

    Attributes:
        max_seconds: The longest excerpt.
        speech_ratio: The fraction of each speaker's speech that is used, within the next two limits.
        min_speaker_seconds: The least for each speaker, if they speak for that long.
        max_total_seconds: The most for all speakers together.
        gap_seconds: The silence between excerpts, so that two do not look like one note.
    """

    max_seconds: float = 2.4
    speech_ratio: float = 0.1
    min_speaker_seconds: float = 10
    max_total_seconds: float = 40
    gap_seconds: float = 0.08


OPTIONS = ExcerptOptions()


def _select_excerpts(diarisation: Diarisation) -> list[tuple[int, int, int]]:
    """Return the start step, the stop step and the speaker of excerpts from throughout each speaker's speech."""
    ratio = min(OPTIONS.speech_ratio, count_steps(OPTIONS.max_total_seconds) / max(1, diarisation.is_speech.sum()))
    excerpts = []
    for speaker_index in range(diarisation.speaker_count):
        mask = dilate_mask(diarisation.get_speech_mask(speaker_index), 2)
        mask &= diarisation.speaker_indices == speaker_index
        spans = [
            (first, min(stop, first + count_steps(OPTIONS.max_seconds)), speaker_index)
            for start, stop in find_runs(mask).tolist()
            for first in range(start, stop, count_steps(OPTIONS.max_seconds))
        ]
        speaker_ratio = max(ratio, count_steps(OPTIONS.min_speaker_seconds) / max(1, mask.sum()))
        excerpts += [spans[index] for index in select_even_indices(len(spans), int(len(spans) * speaker_ratio) + 1)]
    return sorted(excerpts)


def _read_excerpts(recording: AudioSource, excerpts: Sequence[tuple[int, int, int]]) -> tuple[Audio, Array]:
    """Return the concatenated `excerpts` of `recording`, and the speaker of each of its steps."""
    step_length = STEP_SECONDS * recording.rate
    step_counts = [stop - start + count_steps(OPTIONS.gap_seconds) for start, stop, _ in excerpts]
    offsets = (np.cumsum([0, *step_counts]) * step_length).round().astype(int)
    samples = np.zeros(offsets[-1] + 1, np.float32)
    block_start = 0
    for block in recording.blocks():
        for (start, stop, _), offset in zip(excerpts, offsets, strict=False):
            first = round(start * step_length) - block_start
            part = block[max(first, 0) : max(round(stop * step_length) - block_start, 0)]
            samples[offset + max(-first, 0) :][: len(part)] = part
        block_start += len(block)
    speaker_indices = np.repeat([speaker_index for *_, speaker_index in excerpts] or 0, step_counts or 1)
    return Audio(samples, recording.rate), speaker_indices


def estimate_recording(
    recording: AudioSource,
    music_spans: Sequence[tuple[float, float]],
    estimate_source: Callable[[Audio, Array], SourceEstimate],
) -> SourceEstimate:
    """Diarise `recording` outside its `music_spans`, and apply `estimate_source` to excerpts and their speakers."""
    vectors = compute_recording_vectors(recording.blocks(), recording.rate)
    diarisation = diarise_vectors(vectors, excluded_spans=music_spans)
    estimate = estimate_source(*_read_excerpts(recording, _select_excerpts(diarisation)))
    return replace(estimate, speaker_indices=diarisation.speaker_indices) if len(estimate.speakers) > 1 else estimate
