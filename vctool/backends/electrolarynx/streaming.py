"""Hop-by-hop enhancement of electrolarynx speech: spectral subtraction of radiated noise, and a generated F0."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.backends.electrolarynx import enhancement
from vctool.backends.electrolarynx.f0_generator import F0Generator
from vctool.backends.electrolarynx.phrasing import PauseDetector
from vctool.backends.mapping import MappingContext
from vctool.backends.vocoder_stream import VocoderFrame
from vctool.dsp.native_imports import pyworld
from vctool.features.aperiodicity import estimate_noise_ratio
from vctool.features.causal_analysis import (
    FRAME_LAGS_SECONDS,
    HOP_SECONDS,
    F0Tracker,
    F0TrackerParameters,
    LevelTracker,
    LevelTrackerParameters,
)
from vctool.features.types import NOISE_RATIO_BANDS_HZ
from vctool.synthesis.vocoder import build_interpolation_matrix


@dataclass(frozen=True)
class StreamEnhancementOptions:
    """Tuned values of the causal enhancement. A smoothing coefficient is the weight of the newest hop in an exponential
    moving average.

    Attributes:
        f0_smoothing_coefficient: For the device's F0.
        f0_range_ratio: Factor that the F0 search spans on each side of the profile's value.
        min_periodicity: Normalised autocorrelation above which the device is on.
        min_aperiodic_level_db: Level above which the device is on at any periodicity.
        peak_level_db: Level of the tracked peak, relative to the speech level.
        max_idle_residual_db: Power after subtraction relative to before, below which a frame is idle.
        pause_fade_step: Increase in the weight of the pause gain for each hop.
        noise_smoothing_coefficient: For the radiated noise's log spectrum.
        noise_rise_db: Rise of the tracked minimum for each hop.
        noise_tolerance_db: Power above that minimum, within which a frame updates the estimate.
        switch_hop_count: Number of hops that the device takes to start or stop.
    """

    f0_smoothing_coefficient: float = 0.15
    f0_range_ratio: float = 1.35
    min_periodicity: float = 0.6
    min_aperiodic_level_db: float = -15
    peak_level_db: float = 4.0
    max_idle_residual_db: float = -8.0
    pause_fade_step: float = 0.2
    noise_smoothing_coefficient: float = 0.2
    noise_rise_db: float = 0.02
    noise_tolerance_db: float = 2.5
    switch_hop_count: int = 3


OPTIONS = StreamEnhancementOptions()


class OnlineNoiseEstimator:
    """Minimum tracking of the device's radiated noise: the spectrum of the recent quietest frames while it is on."""

    def __init__(self, bin_count: int) -> None:
        self._log_power = np.full(bin_count, -60, np.float32)
        self._power_db = math.inf
        # Only the middle frame of a full buffer is used, as it is clear of the device's switching.
        self._active_frames: deque[Array] = deque(maxlen=2 * OPTIONS.switch_hop_count + 1)

    def _update_estimate(self, power: Array) -> None:
        excess_db = 10 * math.log10(power.mean()) - self._power_db
        if excess_db < OPTIONS.noise_tolerance_db:
            coefficient = OPTIONS.noise_smoothing_coefficient if excess_db > -2 * OPTIONS.noise_tolerance_db else 1.0
            self._log_power += coefficient * (np.log(power) - self._log_power)
            self._power_db = 10 * math.log10(np.exp(self._log_power).mean() + 1e-30)
        self._power_db += OPTIONS.noise_rise_db

    def estimate_noise(self, power: Array, speech_level_db: float, *, is_device_active: bool) -> Array:
        """Take a frame's (bins,) power spectrum, and return the noise's, which is zero while the device is off."""
        # An estimate this low was of room noise before the speech.
        if self._power_db < speech_level_db + enhancement.OPTIONS.min_active_db:
            self._power_db = math.inf
            self._active_frames.clear()
        if is_device_active:
            self._active_frames.append(power)
        else:
            self._active_frames.clear()
        if len(self._active_frames) == self._active_frames.maxlen:
            self._update_estimate(self._active_frames[OPTIONS.switch_hop_count])
        excess_db = max(self._power_db - speech_level_db - enhancement.OPTIONS.max_noise_db, 0)
        return np.exp(self._log_power) * np.float32(is_device_active * 10 ** (-excess_db / 10))


class EnhancementStreamMapper:
    """The `StreamMapper` of every electrolarynx model, with output spectra on `frequencies_hz` (bins,)."""

    def __init__(self, context: MappingContext, sample_rate: int, frequencies_hz: Array) -> None:
        self._sample_rate = sample_rate
        self._strength = min(context.controls.strength, 1)
        self._f0_weight = min(context.controls.f0_weight, 1)
        device_f0_hz = context.source_profile.electrolarynx_f0_hz or math.exp(context.source_speaker.pitch.log_mean)
        self._device_f0_hz = device_f0_hz
        self._f0_tracker = F0Tracker(
            sample_rate,
            device_f0_hz / OPTIONS.f0_range_ratio,
            device_f0_hz * OPTIONS.f0_range_ratio,
            math.log(device_f0_hz),
            F0TrackerParameters(),
        )
        self._level_tracker = LevelTracker(LevelTrackerParameters())
        self._output_f0_hz, log_equaliser = enhancement.select_enhancement_voice(context)
        log_equaliser = np.interp(frequencies_hz, context.analysis.frequencies_hz, log_equaliser)
        self._equaliser = np.exp(log_equaliser).astype(np.float32)
        self._subtractor = enhancement.SpectralSubtractor(frequencies_hz)
        self._noise_estimator = OnlineNoiseEstimator(len(frequencies_hz))
        self._band_interpolation = build_interpolation_matrix(NOISE_RATIO_BANDS_HZ, frequencies_hz)
        self._f0_generator = F0Generator(HOP_SECONDS)
        self._idle_hop_count = 0
        self._pause_weight = 0.0

    def _estimate_envelope(self, window: Array, centres: Array) -> Array:
        """Return (2, bins) power envelopes. CheapTrick's FFT is twice the vocoder's, to hold three device periods."""
        power = pyworld.cheaptrick(
            window.astype(float),
            np.full(2, self._device_f0_hz),
            centres / self._sample_rate,
            self._sample_rate,
            fft_size=4 * (len(self._equaliser) - 1),
        )
        return power[:, ::2].astype(np.float32) + np.float32(1e-30)

    def _update_gain(self, residual_db: float, *, is_device_active: bool) -> Array:
        """Return the (bins,) power gain: the equaliser, attenuated in pauses and while the device is off."""
        is_idle = not is_device_active or residual_db < OPTIONS.max_idle_residual_db
        self._idle_hop_count = self._idle_hop_count + 1 if is_idle else 0
        is_pause = self._idle_hop_count * HOP_SECONDS * 1000 > PauseDetector.pause_ms
        self._pause_weight = min(self._pause_weight + OPTIONS.pause_fade_step, 1) if is_pause else 0
        gain_db = min(
            self._pause_weight * enhancement.OPTIONS.pause_gain_db,
            (not is_device_active) * enhancement.OPTIONS.inactive_gain_db,
        )
        return self._equaliser * np.float32(10 ** (self._strength * gain_db / 10))

    def map_window(self, window: Array) -> VocoderFrame:
        """Enhance the (samples,) analysis window that ends with the latest hop."""
        log_f0, periodicity = self._f0_tracker.track_f0(window[None])[0]
        centres = len(window) - np.array(FRAME_LAGS_SECONDS) * self._sample_rate
        power = self._estimate_envelope(window, centres)
        power_db = 10 * math.log10(power[0].mean())
        level_db = self._level_tracker.track_level(power_db) + OPTIONS.peak_level_db
        is_device_like = periodicity > OPTIONS.min_periodicity or level_db > OPTIONS.min_aperiodic_level_db
        is_active = level_db > enhancement.OPTIONS.min_active_db and is_device_like
        self._device_f0_hz += OPTIONS.f0_smoothing_coefficient * (math.exp(log_f0) - self._device_f0_hz)

        periods = np.full(2, self._sample_rate / self._device_f0_hz)
        noise_ratio = estimate_noise_ratio(window, self._sample_rate, centres, periods) @ self._band_interpolation
        if not is_active:
            noise_ratio = np.ones_like(noise_ratio)
        radiated_noise = self._noise_estimator.estimate_noise(power[0], power_db - level_db, is_device_active=is_active)
        periodic, aperiodic = self._subtractor.subtract_noise(power, noise_ratio, self._strength * radiated_noise)

        residual_db = 10 * math.log10((periodic[0] + aperiodic[0]).mean() + 1e-30) - power_db
        gain = self._update_gain(residual_db, is_device_active=is_active)
        generated_f0_hz = self._output_f0_hz * 2 ** (self._f0_generator.generate_semitones(level_db + residual_db) / 12)
        f0_hz = self._device_f0_hz * (generated_f0_hz / self._device_f0_hz) ** self._f0_weight
        return VocoderFrame(np.sqrt(periodic * gain), np.sqrt(aperiodic * gain), f0_hz)
