"""Measuring the noise, reverberation and bandwidth of a speaker's recordings, to say what limits a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from vctool.arrays import select_even_indices
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import Features


@dataclass(frozen=True)
class QualityOptions:
    """Tuned values of the measurements, and the limits beyond which they are reported.

    Attributes:
        floor_percentile: The percentile of the smoothed frame level that estimates the noise floor.
        decay_ms: The interval over which a fall in level is measured.
        decay_percentile: The percentile of those falls that stands for the end of a word.
        max_recording_count: The number of recordings that are measured.
        max_noise_floor_db: Relative to the speech level.
        min_decay_db: In a reverberant room, no sound ends this fast.
        min_bandwidth_hz: A narrower band lacks most of the fricatives.
    """

    floor_percentile: float = 3
    decay_ms: float = 60
    decay_percentile: float = 98
    max_recording_count: int = 60
    max_noise_floor_db: float = -24
    min_decay_db: float = 15
    min_bandwidth_hz: float = 6000


OPTIONS = QualityOptions()


@dataclass
class RecordingQuality:
    """Properties of the room and the channel.

    Attributes:
        noise_floor_db: The level of the background, relative to the speech.
        decay_db: The fall in level over `QualityOptions.decay_ms` at the end of a word.
        bandwidth_hz: The highest frequency that the recordings contain.
    """

    noise_floor_db: float
    decay_db: float
    bandwidth_hz: float

    @classmethod
    def measure(cls, recordings: Sequence[Features], bandwidth_hz: float) -> Self:
        """Measure one speaker's `recordings`, which have `bandwidth_hz`."""
        analysis = recordings[0].analysis
        indices = select_even_indices(len(recordings), OPTIONS.max_recording_count)
        levels_db = [smooth_frames(recordings[index].level_db, analysis.count_frames(10)) for index in indices]
        lag = analysis.count_frames(OPTIONS.decay_ms)
        falls_db = np.concatenate([[0], *(level_db[:-lag] - level_db[lag:] for level_db in levels_db)])
        noise_floor_db = np.median([np.percentile(level_db, OPTIONS.floor_percentile) for level_db in levels_db])
        return cls(float(noise_floor_db), float(np.percentile(falls_db, OPTIONS.decay_percentile)), bandwidth_hz)

    def list_limitations(self) -> list[str]:
        """Return each defect with its remedy. Noise also hides the decay, so it is reported instead of it."""
        limitations = []
        if self.noise_floor_db > OPTIONS.max_noise_floor_db:
            limitations.append(f"noise {-self.noise_floor_db:.0f} dB under the speech; record in a quieter room")
        elif self.decay_db < OPTIONS.min_decay_db:
            limitations.append("reverberation; record nearer the microphone, or in a room with soft furnishings")
        if self.bandwidth_hz < OPTIONS.min_bandwidth_hz:
            limitations.append(f"a bandwidth of {self.bandwidth_hz:.0f} Hz; record at 16 kHz or more, not by telephone")
        return limitations
