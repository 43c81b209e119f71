"""Splitting a stream of samples into overlapping segments, and joining the processed segments.

The split points depend only on the samples, so the result does not depend on the block size or the worker count.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.features.types import Features, concatenate_features

MAX_SEGMENT_SECONDS = 23
SPLIT_RANGE_SECONDS = 10, 20  # from a segment's start
MARGIN_SECONDS = 0.4  # more than the context that any mapping sees
SPLIT_WINDOW_SECONDS = 0.2  # over which the energy at a split point is minimised
SPLIT_GRID_SECONDS = 0.02  # a whole number of frames
FADE_SECONDS = 0.02
MAX_SHIFT_SECONDS = 0.008  # half the period of a low F0


class Notice(str):
    """A note that only informs the user. Any other note is a warning."""


def get_log_level(note: str) -> int:
    """Return the logging level of one of `Segment.notes`."""
    return logging.INFO if isinstance(note, Notice) else logging.WARNING


@dataclass
class Segment:
    """A part of a recording. Positions and lengths are in samples at the recording's rate.

    Attributes:
        content: The waveform or the features.
        start: Index of the first sample in the recording.
        lead: Overlap with the previous segment, or 0 at the recording's start.
        tail: Overlap with the next segment, or 0 at the recording's end.
        notes: Warnings and notices about the recording, for the user.
    """

    content: Audio | Features
    start: int = 0
    lead: int = 0
    tail: int = 0
    notes: tuple[str, ...] = ()

    @property
    def rate(self) -> int:
        return self.content.rate if isinstance(self.content, Audio) else self.content.recording_rate

    @property
    def audio(self) -> Audio:
        assert isinstance(self.content, Audio)
        return self.content

    @property
    def features(self) -> Features:
        assert isinstance(self.content, Features)
        return self.content

    def replace_content(self, content: Audio | Features, stretch: float = 1.0) -> Segment:
        """Return this segment with the processed `content`, which is `stretch` times as long."""
        return Segment(
            content, round(self.start * stretch), round(self.lead * stretch), round(self.tail * stretch), self.notes
        )


class AudioSource(NamedTuple):
    """A recording of any length at `rate` Hz. Each call of `blocks` reads it from its start."""

    blocks: Callable[[], Iterable[Array]]
    rate: int


def _find_quietest_point(
    power: Array, values_per_second: float, limits: tuple[float, float] = SPLIT_RANGE_SECONDS
) -> int:
    """Return the index in `power` with the least local energy, between the two `limits` in seconds."""
    first, last, window = (round(seconds * values_per_second) for seconds in (*limits, SPLIT_WINDOW_SECONDS))
    energy = np.cumsum(power[first:last], dtype=np.float64)
    split_point = first + int(np.argmin(energy[window:] - energy[:-window])) + window // 2
    grid = SPLIT_GRID_SECONDS * values_per_second
    return round(round(split_point / grid) * grid)


def find_split_points(power: Array, values_per_second: float, min_seconds: float, max_seconds: float) -> list[int]:
    """Return the start index in `power` of each segment. The last may exceed `max_seconds`, so as not to be short."""
    split_points = [0]
    while (
        len(power) - split_points[-1] > max_seconds * MAX_SEGMENT_SECONDS / SPLIT_RANGE_SECONDS[1] * values_per_second
    ):
        split_points.append(
            split_points[-1]
            + _find_quietest_point(power[split_points[-1] :], values_per_second, (min_seconds, max_seconds))
        )
    return split_points


def split_blocks(blocks: Iterable[Array], sample_rate: int, breaks: Sequence[int] = ()) -> Iterator[Segment]:
    """Yield overlapping segments of the samples in `blocks`. One also ends, without overlap, at each of `breaks`."""
    margin = round(MARGIN_SECONDS * sample_rate)
    pending_breaks = sorted(set(breaks) - {0})
    buffer = np.zeros(0, np.float32)
    start = 0
    lead = 0
    for block in blocks:
        buffer = np.concatenate([buffer, block])
        while True:
            if (
                pending_breaks
                and (split_point := pending_breaks[0] - start) < len(buffer)
                and split_point <= MAX_SEGMENT_SECONDS * sample_rate
            ):
                pending_breaks = pending_breaks[1:]
                overlap = 0
            elif len(buffer) > MAX_SEGMENT_SECONDS * sample_rate:
                split_point = _find_quietest_point(np.square(buffer), sample_rate)
                overlap = margin
            else:
                break
            yield Segment(Audio(buffer[: split_point + overlap], sample_rate), start, lead, overlap)
            buffer = buffer[split_point - overlap :]
            start += split_point - overlap
            lead = overlap
    yield Segment(Audio(buffer, sample_rate), start, lead, 0)


def iterate_blocks(audio: Audio) -> Iterator[Array]:
    """Yield the samples of `audio` in blocks of MAX_SEGMENT_SECONDS."""
    block_length = MAX_SEGMENT_SECONDS * audio.rate
    return (audio.samples[start : start + block_length] for start in range(0, len(audio.samples), block_length))


def split_audio(audio: Audio) -> Iterator[Segment]:
    """Yield overlapping segments of `audio`."""
    return split_blocks(iterate_blocks(audio), audio.rate)


def split_features(features: Features) -> Iterator[Segment]:
    """Yield overlapping segments of `features`."""
    frame_rate = 1000 / features.analysis.frame_period_ms
    margin = round(MARGIN_SECONDS * frame_rate)
    power = 10 ** (features.power_db / 10)
    for first, last in pairwise([*find_split_points(power, frame_rate, *SPLIT_RANGE_SECONDS), len(power)]):
        boundaries = max(0, first - margin), first, last, min(len(power), last + margin)
        start, core_start, core_stop, stop = (
            features.recording_samples if frame == len(power) else round(frame * features.recording_rate / frame_rate)
            for frame in boundaries
        )
        part = replace(features.select_frames(slice(boundaries[0], boundaries[3])), recording_samples=stop - start)
        yield Segment(part, start, core_start - start, stop - core_stop)


def join_features(segments: Iterable[Segment]) -> Features:
    """Concatenate the features of `segments` without their overlaps, on the recording's frame grid."""
    parts = []
    total_samples = 0
    total_frames = 0
    for segment in segments:
        features = segment.features
        samples_per_frame = features.recording_rate * features.analysis.frame_period_ms / 1000
        first = total_frames + round((segment.lead - total_samples) / samples_per_frame)
        total_samples += features.recording_samples - segment.lead - segment.tail
        frame_count = int(total_samples / samples_per_frame) + 1 - total_frames
        parts.append(features.select_frames(np.minimum(np.arange(first, first + frame_count), len(features.f0_hz) - 1)))
        total_frames += frame_count
    return replace(concatenate_features(parts), recording_samples=total_samples)


def join_segments(segments: Iterable[Segment]) -> Iterator[Array]:
    """Yield the samples of `segments` without their overlaps, cross-faded at each split point."""
    previous_tail = np.zeros(0)
    for segment in segments:
        samples = segment.audio.samples
        sample_rate = segment.rate
        first = segment.lead
        length = len(samples) - segment.lead - segment.tail
        if len(previous_tail):
            # Two syntheses of one vowel differ in phase, so they are aligned to avoid cancellation in the fade.
            max_shift = round(MAX_SHIFT_SECONDS * sample_rate)
            correlation = np.correlate(
                samples[first - max_shift : first + max_shift + len(previous_tail)], previous_tail
            )
            first += int(np.argmax(correlation)) - max_shift if correlation.any() else 0
        block = samples[first : first + length].copy()
        block = np.pad(block, (0, length - len(block)))
        fade = np.linspace(0, 1, len(previous_tail))
        block[: len(previous_tail)] = fade * block[: len(previous_tail)] + (1 - fade) * previous_tail
        previous_tail = samples[first + length :][: round(FADE_SECONDS * sample_rate)] if segment.tail else np.zeros(0)
        yield block
