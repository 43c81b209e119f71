"""Detection and F0 tracking of an electrolarynx by autocorrelation, as general-purpose trackers fail on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import soxr

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.dsp.trajectory import dilate_mask, smooth_frames
from vctool.features.f0 import SEMITONE
from vctool.features.swift_f0 import compute_glide_semitones, estimate_f0_and_confidence
from vctool.features.types import Features

SAMPLE_RATE = 8000
WINDOW_LENGTH = 480  # 60 ms
HOP_LENGTH = 160  # 20 ms
LAGS_PER_SAMPLE = 4  # an electrolarynx's strong harmonics make the autocorrelation peaks very narrow


@dataclass(frozen=True)
class ConstantF0Options:
    """Tuned values of electrolarynx detection and tracking.

    Attributes:
        f0_limits: The F0 search range, in Hz.
        active_level_db: Level above which a frame is counted, relative to the 95th percentile.
        tolerance_semitones: Maximum distance of a constant frame's F0 from the recording's.
        min_constant_ratio: Minimum fraction of constant frames. Monotonous natural speech reaches about half of it.
        min_periodicity: Normalised autocorrelation above which the electrolarynx is on.
        gap_radius: Frames on each side over which a gap is closed, as a short one is due to articulation.
        min_confident_steps: Number of confident SwiftF0 steps that are needed to detect natural speech.
        min_glide_semitones: Median F0 change in 64 ms, above which speech is natural.
        max_deviation_semitones: Median absolute deviation of a general-purpose tracker's F0 for an electrolarynx.
        min_seconds: A shorter recording with a constant F0 may be one natural syllable.
    """

    f0_limits: tuple[int, int] = 50, 320
    active_level_db: float = -15.0
    tolerance_semitones: float = 0.25
    min_constant_ratio: float = 0.6
    min_periodicity: float = 0.25
    gap_radius: int = 2
    min_confident_steps: int = 15
    min_glide_semitones: float = 0.15
    max_deviation_semitones: float = 0.5
    min_seconds: float = 1.5


OPTIONS = ConstantF0Options()


def _compute_autocorrelations(samples: Array, sample_rate: int) -> tuple[Array, Array]:
    """Return the (frames, lags) normalised autocorrelations and a (frames,) mask of the active frames."""
    padded = np.pad(
        soxr.resample(samples.astype(np.float32), sample_rate, SAMPLE_RATE), (WINDOW_LENGTH // 2, WINDOW_LENGTH)
    )
    window = np.hanning(WINDOW_LENGTH).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW_LENGTH)[::HOP_LENGTH] * window
    amplitudes = np.abs(np.fft.rfft(np.vstack([window, frames]), 1024))
    power = np.square(amplitudes[1:]).sum(axis=1)
    amplitudes[0] **= 2  # the window only: frames stay unsquared, so that one formant is not taken for the F0
    lags = np.fft.irfft(amplitudes, 1024 * LAGS_PER_SAMPLE)[:, : LAGS_PER_SAMPLE * SAMPLE_RATE // OPTIONS.f0_limits[0]]
    lags = lags / (lags[:, :1] + 1e-20)
    return lags[1:] / np.sqrt(lags[0]), power > np.percentile(power, 95) * 10 ** (OPTIONS.active_level_db / 10)


def _find_periods(correlations: Array) -> Array:
    """Return each frame's shortest lag with a peak near the maximum, which may be at a multiple of the period."""
    min_lag = LAGS_PER_SAMPLE * SAMPLE_RATE // OPTIONS.f0_limits[1]
    rows = correlations[:, min_lag:]
    peaks = (rows >= 0.8 * rows.max(axis=1, keepdims=True)) & (rows >= np.roll(rows, -1, axis=1))
    return min_lag + peaks.argmax(axis=1)


def is_natural_speech(audio: Audio) -> bool:
    """Return whether `audio` has a voice whose F0 varies too much for a constant-F0 electrolarynx."""
    if estimate_constant_f0([audio.samples], audio.rate):
        return False
    f0_hz, confidence = estimate_f0_and_confidence(audio)
    confident = ~dilate_mask(confidence < 0.6, 2)
    change = compute_glide_semitones(f0_hz)[confident]
    return len(change) >= OPTIONS.min_confident_steps and bool(np.median(change) > OPTIONS.min_glide_semitones)


def is_electrolarynx(audio: Audio, features: Features) -> bool:
    """Return whether `audio` has a constant F0. The F0 in `features` rules out most natural speech at no cost."""
    log_f0 = np.log(features.f0_hz[features.active_voiced])
    if len(log_f0) >= OPTIONS.min_confident_steps:
        deviation_semitones = np.median(np.abs(log_f0 - np.median(log_f0))) / SEMITONE
        if deviation_semitones > OPTIONS.max_deviation_semitones or np.median(log_f0) > np.log(OPTIONS.f0_limits[1]):
            return False
    return audio.seconds > OPTIONS.min_seconds and estimate_constant_f0([audio.samples], audio.rate) is not None


def estimate_constant_f0(recordings: Sequence[Array], sample_rate: int) -> float | None:
    """Return the median F0 in Hz of the waveforms `recordings` if it is constant, otherwise None."""
    f0s_hz = []
    is_constant = []
    for samples in recordings:
        correlations, active = _compute_autocorrelations(samples, sample_rate)
        if active.any():
            period = _find_periods(correlations[active].mean(axis=0, keepdims=True))[0]
            semitones = 12 * np.log2(_find_periods(correlations[active]) / period)
            is_constant += list(np.abs((semitones + 6) % 12 - 6) < OPTIONS.tolerance_semitones)
            f0s_hz.append(LAGS_PER_SAMPLE * SAMPLE_RATE / period)
    return round(float(np.median(f0s_hz)), 1) if f0s_hz and np.mean(is_constant) > OPTIONS.min_constant_ratio else None


def track_constant_f0(samples: Array, sample_rate: int, times: Array) -> Array:
    """Return the F0 in Hz at `times` seconds, 0 where the electrolarynx is off.

    The period is estimated over one-second windows, because the user may retune the device.
    """
    correlations, _ = _compute_autocorrelations(samples, sample_rate)
    periods = _find_periods(smooth_frames(correlations, SAMPLE_RATE // HOP_LENGTH // 2))
    periodic = correlations[np.arange(len(periods)), periods] > OPTIONS.min_periodicity
    active = ~dilate_mask(~dilate_mask(periodic, OPTIONS.gap_radius), OPTIONS.gap_radius)
    f0_hz = LAGS_PER_SAMPLE * SAMPLE_RATE / periods * active
    return f0_hz[np.round(times * SAMPLE_RATE / HOP_LENGTH).astype(int)]
