"""Causal analysis: features from past samples only, one row for each 10 ms hop, independent of the sample rate.

Each extractor takes (hops, samples) windows, each of which ends with its hop. Training passes a whole recording at
once, and a stream passes one row at a time. A model stores the `*Parameters` that its network was trained with.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.dsp.filterbanks import build_mel_filters
from vctool.dsp.filtering import compute_spectra

HOP_SECONDS = 0.01
WINDOW_SECONDS = 0.042
FRAME_LAGS_SECONDS = 0.018, 0.013  # from the centre of each of a hop's two output frames to the hop's end
MIN_SPEECH_LEVEL_DB = -60.0


@dataclass(frozen=True)
class FramingParameters:
    """A record of the framing constants, which every stream shares and a causal network depends on."""

    hop_seconds: float = HOP_SECONDS
    window_seconds: float = WINDOW_SECONDS
    frame_ages_seconds: tuple[float, float] = FRAME_LAGS_SECONDS


@dataclass(frozen=True)
class CepstrumParameters:
    """Mel-frequency cepstral analysis.

    Attributes:
        window_seconds: Length of the Hann window.
        band_count: Number of triangular mel filters.
        coefficient_count: Number of cepstral coefficients, from c1.
        min_frequency_hz: Centre of the lowest filter.
        max_frequency_hz: Centre of the highest filter, unless the speaker's bandwidth is less.
        filter_half_width: Half the base of a filter, in units of the spacing between centres.
    """

    window_seconds: float = 0.024
    band_count: int = 48
    coefficient_count: int = 30
    min_frequency_hz: float = 60.0
    max_frequency_hz: float = 7300.0
    filter_half_width: float = 1.5


@dataclass(frozen=True)
class F0TrackerParameters:
    """Autocorrelation F0 tracking. Costs are in units of normalised autocorrelation.

    Attributes:
        rolloff_hz: Frequency from which the spectrum's weight falls linearly.
        max_frequency_hz: Frequency at which that weight reaches zero.
        steps_per_octave: Resolution of the F0 candidates.
        periodicity_range: The autocorrelations at which a candidate's confidence is 0 and 1.
        octave_cost: Cost for each octave down, against subharmonic errors.
        jump_cost: Cost for each octave from the previous F0.
        deviation_cost: Cost for each squared octave from the speaker's mean F0.
        confidence_attack: Smoothing coefficient of the running confidence, while it rises.
        confidence_release: The same, while it falls.
    """

    rolloff_hz: float = 600.0
    max_frequency_hz: float = 1500.0
    steps_per_octave: int = 96
    periodicity_range: tuple[float, float] = 0.45, 0.75
    octave_cost: float = 0.03
    jump_cost: float = 0.2
    deviation_cost: float = 0.08
    confidence_attack: float = 0.3
    confidence_release: float = 0.1


@dataclass(frozen=True)
class LevelTrackerParameters:
    """Peak tracking: it starts at `initial_peak_db`, and decays by `decay_db` a hop up to `max_decay_db` in total."""

    initial_peak_db: float = MIN_SPEECH_LEVEL_DB
    decay_db: float = 0.01
    max_decay_db: float = 15.0


def get_hop_length(sample_rate: int) -> int:
    """Return the hop length in samples."""
    return round(HOP_SECONDS * sample_rate)


def frame_samples(samples: Array, sample_rate: int) -> Array:
    """Return the (hops, window samples) windows that a stream would see for the (samples,) signal."""
    window_length = round(WINDOW_SECONDS * sample_rate)
    hop_length = get_hop_length(sample_rate)
    padded = np.pad(samples.astype(np.float32), (window_length - hop_length, hop_length))
    return sliding_window_view(padded, window_length)[::hop_length]


def _apply_taper(frames: Array, taper: Array) -> Array:
    """Remove each frame's weighted mean, and multiply it by `taper`."""
    return (frames - (frames @ taper / taper.sum())[..., None]) * taper


class CepstrumExtractor:
    """Mel-frequency cepstra of two frames a hop: one ends half a hop before the hop's end, and one at its end."""

    def __init__(self, sample_rate: int, bandwidth_hz: float, parameters: CepstrumParameters) -> None:
        frame_length = round(parameters.window_seconds * sample_rate)
        band_count = parameters.band_count
        self._sample_indices = np.arange(-frame_length, 0) - np.array([[get_hop_length(sample_rate) // 2], [0]])
        self._fft_size = 2 ** frame_length.bit_length()
        self._taper = np.hanning(frame_length).astype(np.float32)
        self._taper /= np.linalg.norm(self._taper)
        filters = build_mel_filters(
            np.fft.rfftfreq(self._fft_size, 1 / sample_rate),
            band_count,
            parameters.min_frequency_hz,
            min(parameters.max_frequency_hz, bandwidth_hz),
            half_width=parameters.filter_half_width,
            edge_margin=2,
        )
        self._filterbank = (filters / filters.sum(axis=0)).astype(np.float32)
        orders = np.arange(1, parameters.coefficient_count + 1)
        angles = np.outer(np.arange(band_count) + 0.5, orders) * np.pi / band_count
        self._dct_matrix = (np.cos(angles) / band_count).astype(np.float32)

    def extract_cepstra(self, windows: Array) -> tuple[Array, Array]:
        """Return the (hops, 2, coefficients) cepstra and the (hops, 2) powers in dB of (hops, samples) `windows`."""
        frames = _apply_taper(windows[:, self._sample_indices], self._taper)
        bands = np.square(np.abs(compute_spectra(frames, self._fft_size))) @ self._filterbank
        cepstra = np.log(bands + (1e-7 * bands.max(axis=2, keepdims=True) + 1e-20)) @ self._dct_matrix
        return cepstra, 10 * np.log10(np.square(frames).sum(axis=2) + 1e-20)


class F0Estimate(NamedTuple):
    """A hop's natural-log F0, which is held through unvoiced hops, and its normalised autocorrelation."""

    log_f0: float
    periodicity: float


class F0Tracker:
    """Greedy autocorrelation tracking from `floor_hz` to `ceiling_hz`, biased to `mean_log_f0` and to the last F0."""

    def __init__(
        self, sample_rate: int, floor_hz: float, ceiling_hz: float, mean_log_f0: float, parameters: F0TrackerParameters
    ) -> None:
        self._parameters = parameters
        self._taper = np.hanning(round(WINDOW_SECONDS * sample_rate)).astype(np.float32) ** 0.5
        self._fft_size = 2 ** round(1.4 * len(self._taper)).bit_length()
        log_step = math.log(2) / parameters.steps_per_octave
        self._log_candidates = np.arange(math.log(floor_hz), math.log(ceiling_hz), log_step)
        frequencies_hz = np.fft.rfftfreq(self._fft_size, 1 / sample_rate)
        frequencies_hz = frequencies_hz[frequencies_hz < parameters.max_frequency_hz]
        corners_hz = [0.6 * floor_hz, floor_hz, parameters.rolloff_hz, parameters.max_frequency_hz]
        self._weights = np.interp(frequencies_hz, corners_hz, [0, 1, 1, 0]).astype(np.float32)
        taper_correlation = np.correlate(self._taper, self._taper, "full")[len(self._taper) - 1 :]
        lags = sample_rate / np.exp(self._log_candidates)
        overlap = np.interp(lags, np.arange(len(taper_correlation)), taper_correlation / taper_correlation[0])
        phases = 2 * np.pi * np.outer(frequencies_hz, np.exp(-self._log_candidates))
        self._autocorrelation_matrix = (np.cos(phases) / overlap).astype(np.float32)
        octaves = (self._log_candidates - mean_log_f0) / math.log(2)
        self._bias = parameters.octave_cost * octaves - parameters.deviation_cost * octaves**2
        self._log_f0 = mean_log_f0
        self._confidence = 0.0

    def track_f0(self, windows: Array) -> list[F0Estimate]:
        """Return an estimate for each of the consecutive (hops, samples) `windows`."""
        magnitudes = np.abs(
            compute_spectra(_apply_taper(windows, self._taper), self._fft_size)[:, : len(self._weights)]
        )
        # The exponent is 1.5 and not 2, so that one strong formant is not taken for the F0.
        spectrum = magnitudes * np.sqrt(magnitudes) * self._weights
        autocorrelations = spectrum @ self._autocorrelation_matrix / (spectrum.sum(axis=1, keepdims=True) + 1e-20)
        return [self._update_estimate(autocorrelation) for autocorrelation in autocorrelations]

    def _update_estimate(self, autocorrelation: Array) -> F0Estimate:
        parameters = self._parameters
        jump_costs = parameters.jump_cost / math.log(2) * self._confidence * np.abs(self._log_candidates - self._log_f0)
        best_index = int((autocorrelation + self._bias - jump_costs).argmax())
        periodicity = float(autocorrelation[best_index])
        low, high = parameters.periodicity_range
        confidence = min(max((periodicity - low) / (high - low), 0.0), 1.0)
        self._log_f0 += confidence * (float(self._log_candidates[best_index]) - self._log_f0)
        coefficient = parameters.confidence_attack if confidence > self._confidence else parameters.confidence_release
        self._confidence += coefficient * (confidence - self._confidence)
        return F0Estimate(self._log_f0, periodicity)


class LevelTracker:
    """A peak tracker whose decay is bounded, so that noise in a long pause does not reach the speech level."""

    def __init__(self, parameters: LevelTrackerParameters) -> None:
        self._parameters = parameters
        self._peak_db = parameters.initial_peak_db
        self._total_decay_db = 0.0

    def track_level(self, power_db: float) -> float:
        """Take the next hop's `power_db`, and return it relative to the tracked peak."""
        if power_db > self._peak_db:
            self._peak_db = power_db
            self._total_decay_db = 0.0
        elif self._total_decay_db < self._parameters.max_decay_db:
            self._peak_db -= self._parameters.decay_db
            self._total_decay_db += self._parameters.decay_db
        return power_db - self._peak_db
