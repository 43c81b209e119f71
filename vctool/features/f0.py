"""F0 contours: interpolation, filling the tracker's gaps, and conversion by log-F0 statistics."""

import math
from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array
from vctool.dsp.trajectory import dilate_mask, smooth_frames
from vctool.features.types import Features

SEMITONE = math.log(2) / 12  # in natural-log F0
F0_LIMITS_HZ = 40.0, 1600.0  # that synthesis supports


@dataclass(frozen=True)
class F0Options:
    """Tuned values of F0 statistics, range clamping and gap filling.

    Attributes:
        creak_ratio: Ratio to the lower quartile of F0, below which frames are creak and are not counted.
        max_deviations: Range of log F0 that a mapping is given, in the training speaker's deviations.
        phrase_window_ms: Window of the mean log F0 that distinguishes a low phrase from creak.
        sentence_window_ms: Window of a sentence's mean log F0.
        max_sentence_deviations: Range of that mean that a mapping is given.
        vowel_band_hz: Band in which a voiced frame has much of its power.
        min_vowel_band_ratio: Fraction of the power in that band, above which a gap is filled.
        min_gap_level_db: Level above which a gap is filled, relative to the speech level.
        max_gap_radius_ms: Distance from a voiced frame, beyond which a frame is probably whisper or breath.
    """

    creak_ratio: float = 0.72
    max_deviations: float = 3.0
    phrase_window_ms: float = 1000
    sentence_window_ms: float = 3000
    max_sentence_deviations: float = 0.5
    vowel_band_hz: tuple[float, float] = 100, 1100
    min_vowel_band_ratio: float = 0.4
    min_gap_level_db: float = -25.0
    max_gap_radius_ms: float = 100


OPTIONS = F0Options()


def interpolate_log_f0(f0_hz: Array, fallback: float = 0.0) -> Array:
    """Return the (frames,) natural-log F0, linear across unvoiced gaps, or `fallback` if no frame is voiced."""
    voiced = np.flatnonzero(f0_hz > 0)
    if not len(voiced):
        return np.full(len(f0_hz), fallback)
    return np.interp(np.arange(len(f0_hz)), voiced, np.log(f0_hz[voiced]))


@dataclass
class PitchStatistics:
    """The mean and standard deviation of a speaker's natural-log F0 in Hz."""

    log_mean: float
    log_deviation: float

    @classmethod
    def measure(cls, contours: list[Array]) -> PitchStatistics:
        """Compute the statistics of the voiced frames of `contours`, each (frames,) in Hz, without creak."""
        f0_hz = np.concatenate(contours)
        if not f0_hz.any():  # whispered speech, for which any mean will do
            return cls(np.log(150.0).item(), 0.15)
        log_f0 = np.log(f0_hz[f0_hz > 0])
        log_f0 = log_f0[log_f0 > np.percentile(log_f0, 25) + np.log(OPTIONS.creak_ratio)]
        return cls(float(log_f0.mean()), max(float(log_f0.std()), 1e-3))


def convert_pitch(f0_hz: Array, source: PitchStatistics, target: PitchStatistics) -> Array:
    """Map the (frames,) `f0_hz` linearly in log F0 from the `source` statistics to the `target` statistics."""
    # Without the limit, the tracking noise of a monotone source would be amplified.
    scale = np.clip(target.log_deviation / source.log_deviation, 0.5, 2.0)
    log_f0 = (np.log(np.maximum(f0_hz, 1)) - source.log_mean) * scale + target.log_mean
    return np.where(f0_hz > 0, np.exp(log_f0), 0).astype(np.float32)


def _smooth_voiced(track: Array, features: Features, window_ms: float) -> Array:
    """Return the moving average of the (frames,) `track` over the voiced frames in each window."""
    radius = features.analysis.count_frames(window_ms / 2)
    return smooth_frames(track * features.voiced, radius) / (smooth_frames(features.voiced * 1.0, radius) + 1e-6)


def clamp_f0_range(source: Features, log_f0_mean: Array | float, trained: PitchStatistics) -> tuple[Features, Array]:
    """Move the F0 of `source` into the range that a mapping was trained on.

    Args:
        source: The features to normalise.
        log_f0_mean: The mean natural-log F0 of their speaker, or (frames,) of each frame's speaker.
        trained: The statistics of the mapping's training input.

    Returns:
        The normalised features, and the (frames,) excess log F0 to add back to the mapping's output.
    """
    log_f0 = interpolate_log_f0(source.f0_hz, float(np.mean(log_f0_mean))) - log_f0_mean
    # A learned contour regresses towards the training mean, which would undo the offset of a high or low sentence.
    sentence_mean = _smooth_voiced(log_f0, source, OPTIONS.sentence_window_ms)
    mean_limit = OPTIONS.max_sentence_deviations * trained.log_deviation
    offset = sentence_mean - sentence_mean.clip(-mean_limit, mean_limit)
    log_f0 = log_f0 - offset
    limit = OPTIONS.max_deviations * trained.log_deviation
    # A low phrase keeps its excess. Brief creak does not, as it would be an artefact in another voice.
    phrase_mean = _smooth_voiced(log_f0, source, OPTIONS.phrase_window_ms)
    excess = np.maximum(log_f0 - limit, 0) + np.minimum(phrase_mean + limit, 0)
    creak = log_f0 - excess < -limit
    clamped = np.clip(interpolate_log_f0(np.exp(log_f0 - excess) * (source.voiced & ~creak), -limit), -limit, limit)
    f0_hz = (np.exp(clamped + trained.log_mean) * source.voiced).astype(np.float32)
    return replace(source, f0_hz=f0_hz), excess + offset


def fill_f0_gaps(features: Features) -> Array:
    """Return the (frames,) F0 in Hz, extended into nearby unvoiced frames with a high level and a vowel's spectrum."""
    analysis = features.analysis
    frequencies_hz = analysis.frequencies_hz[::8]
    power = np.exp(analysis.compute_log_spectrum(features.mcep, len(frequencies_hz)) - 2 * features.mcep[:, :1])
    in_band = (frequencies_hz > OPTIONS.vowel_band_hz[0]) & (frequencies_hz < OPTIONS.vowel_band_hz[1])
    band_ratio = smooth_frames(power[:, in_band].sum(axis=1) / power.sum(axis=1), analysis.count_frames(5))
    vowel_like = band_ratio > OPTIONS.min_vowel_band_ratio
    near_voiced = dilate_mask(features.voiced, analysis.count_frames(OPTIONS.max_gap_radius_ms))
    voiced = features.voiced | (vowel_like & near_voiced & (features.level_db > OPTIONS.min_gap_level_db))
    return np.where(voiced, np.exp(interpolate_log_f0(features.f0_hz)), 0).astype(np.float32)


def interpolate_f0_contour(f0_contour: Array, features: Features) -> Array:
    """Return the (frames,) F0 in Hz at each frame of `features`, by linear interpolation of log F0.

    `f0_contour` is (points, 2) rows of seconds from the first frame, and Hz.
    """
    times = np.arange(len(features.f0_hz)) * features.analysis.frame_period_ms / 1000
    return np.exp(np.interp(times, f0_contour[:, 0], np.log(f0_contour[:, 1]))).astype(np.float32)
