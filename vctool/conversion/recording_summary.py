"""A first pass over a recording, which finds its speech level and its music."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vctool.audio.waveform import Audio
from vctool.dsp.decibels import compute_speech_level_db
from vctool.features.music_detection import STEP_SECONDS, MusicCues, compute_music_cues, count_steps, find_music_spans
from vctool.features.segments import AudioSource


@dataclass(frozen=True)
class SummaryOptions:
    """Tuned values of the first pass. A step is one frame of music detection, which lasts STEP_SECONDS.

    Attributes:
        chunk_step_count: The steps analysed at a time, which make 16 s.
        margin_step_count: The overlap of chunks. It equals the minimum duration of music, so that none is missed.
    """

    chunk_step_count: int = 500
    margin_step_count: int = 125


OPTIONS = SummaryOptions()


@dataclass
class RecordingSummary:
    """Properties of a whole recording.

    Attributes:
        level_db: The speech level, excluding music.
        music_spans: The start and stop of each span of music, in seconds.
    """

    level_db: float
    music_spans: list[tuple[float, float]]

    def is_music(self, seconds: float) -> bool:
        """Return whether the time `seconds` is in a span of music."""
        return any(start <= seconds < stop for start, stop in self.music_spans)


def _iterate_chunks(recording: AudioSource) -> Iterator[tuple[Audio, slice]]:
    """Yield overlapping chunks, each with the slice of its steps that excludes the margins."""
    chunk_length = round(OPTIONS.chunk_step_count * STEP_SECONDS * recording.rate)
    margin_length = round(OPTIONS.margin_step_count * STEP_SECONDS * recording.rate)
    buffer = np.zeros(0, np.float32)
    first_step = 0
    for block in recording.blocks():
        buffer = np.concatenate([buffer, block])
        while len(buffer) > (end := chunk_length + margin_length * bool(first_step)) + margin_length:
            chunk = Audio(buffer[: end + margin_length], recording.rate)
            yield chunk, slice(first_step, first_step + OPTIONS.chunk_step_count)
            buffer = buffer[end - margin_length :]
            first_step = OPTIONS.margin_step_count
    yield Audio(buffer, recording.rate), slice(first_step, None)


def summarise_recording(recording: AudioSource, *, find_music: bool) -> RecordingSummary:
    """Read `recording` once, in constant memory. Without `find_music`, all of it is treated as speech."""
    chunk_cues = [
        [track[steps] for track in compute_music_cues(chunk, detect_music=find_music)]
        for chunk, steps in _iterate_chunks(recording)
    ]
    cues = MusicCues(*map(np.concatenate, zip(*chunk_cues, strict=True)))
    music_spans = find_music_spans(cues)
    speech_mask = np.ones(len(cues.power), bool)
    for start_seconds, stop_seconds in music_spans:
        speech_mask[count_steps(start_seconds) : count_steps(stop_seconds)] = False
    level_mask = speech_mask if speech_mask.any() else ~speech_mask
    return RecordingSummary(compute_speech_level_db(10 * np.log10(cues.power[level_mask] + 1e-20)), music_spans)
