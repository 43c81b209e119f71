"""Detection of music under a voice: sustained spectral peaks that are not the voice's harmonics."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.dsp.trajectory import shift_frames
from vctool.features.types import Features

SAMPLE_RATE = 4000
WINDOW_LENGTH = 512
HOP_LENGTH = 256


@dataclass(frozen=True)
class AccompanimentOptions:
    """Tuned values of the detection.

    Attributes:
        min_seconds: The shortest recording that is tested.
        min_frequency_hz: The lowest frequency of a note.
        harmonic_width_hz: The distance from a harmonic of the voice, within which a peak is the voice's.
        min_peak_ratio: The ratio of a peak's power to that of the bins three away.
        min_level_db: The power of the other peaks, relative to the mean power, above which a frame has music.
        min_frame_ratio: The fraction of frames with music, above which the recording has a backing track.
    """

    min_seconds: float = 2.0
    min_frequency_hz: float = 45
    harmonic_width_hz: float = 10
    min_peak_ratio: float = 4.0
    min_level_db: float = -32.0
    min_frame_ratio: float = 0.2


OPTIONS = AccompanimentOptions()


def measure_accompaniment_db(audio: Audio, features: Features) -> Array:
    """Return the (frames,) power of the sustained peaks of `audio` that the F0 of its `features` does not explain."""
    samples = np.pad(audio.resample_to(SAMPLE_RATE).astype(np.float32), WINDOW_LENGTH // 2)
    frames = sliding_window_view(samples, WINDOW_LENGTH)[::HOP_LENGTH]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(WINDOW_LENGTH).astype(np.float32))))
    frequencies_hz = np.fft.rfftfreq(WINDOW_LENGTH, 1 / SAMPLE_RATE).astype(np.float32)
    is_peak = power > OPTIONS.min_peak_ratio * (np.roll(power, 3, axis=1) + np.roll(power, -3, axis=1)) / 2
    # Mains hum never stops, so each bin's floor is removed.
    peaks = np.maximum(power - 4 * np.percentile(power, 20, axis=0), 0) * is_peak
    peaks *= frequencies_hz > OPTIONS.min_frequency_hz
    frame_indices = np.arange(len(power)) * HOP_LENGTH / SAMPLE_RATE * 1000 / features.analysis.frame_period_ms
    for offset_ms in (-160, -80, 0, 60):  # reverberation prolongs the voice's earlier harmonics
        indices = (frame_indices + offset_ms / features.analysis.frame_period_ms).astype(int)
        f0_hz = features.f0_hz.take(indices, mode="clip")[:, None]
        nearest_harmonics_hz = np.maximum(np.round(frequencies_hz / np.maximum(f0_hz, 1)), 1) * f0_hz
        peaks *= np.abs(frequencies_hz - nearest_harmonics_hz) > OPTIONS.harmonic_width_hz + 0.015 * frequencies_hz
    sustained = np.minimum(peaks, np.minimum(shift_frames(peaks, -1), shift_frames(peaks, 1)))
    return 10 * np.log10(sustained.sum(axis=1) / (power.sum(axis=1).mean() + 1e-20) + 1e-10)


def detect_accompaniment(audio: Audio, features: Features) -> bool:
    """Return whether much of `audio`, which `features` analyse, has music besides the voice."""
    if audio.seconds < OPTIONS.min_seconds:
        return False
    return bool(np.mean(measure_accompaniment_db(audio, features) > OPTIONS.min_level_db) > OPTIONS.min_frame_ratio)
