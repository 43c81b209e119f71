"""Enhancement of electrolarynx speech: spectral subtraction of radiated noise, and a generated excitation.

The hybrid approach of Tanaka et al., "A Hybrid Approach to Electrolaryngeal Speech Enhancement Based on Noise Reduction
and Statistical Excitation Generation". There is no learned mapping, so the speaker's articulation is preserved.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array
from vctool.backends.electrolarynx.f0_generator import F0Generator
from vctool.backends.electrolarynx.phrasing import PauseDetector
from vctool.backends.mapping import MappingContext
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.trajectory import dilate_mask, smooth_frames
from vctool.features.types import NOISE_RATIO_BANDS_HZ, Features, encode_envelope
from vctool.synthesis.vocoder import build_interpolation_matrix, compute_aperiodicity


@dataclass(frozen=True)
class EnhancementOptions:
    """Tuned values of the enhancement, for files and streams. Levels are relative to the speech level.

    Attributes:
        min_active_db: Level below which the device is off.
        switch_ms: Time that the device takes to start or stop.
        noise_percentile: Percentile of the active frames' levels, below which a frame is radiated noise.
        max_noise_db: Maximum level of the noise estimate, as a sustained vowel has no frames of noise alone.
        periodic_floor: Minimum fraction of the periodic power that subtraction leaves.
        aperiodic_floor: The same for the aperiodic power.
        idle_gains_db: Fractions of a frame's power that remain after subtraction, and the further gains at them. More
            attenuation would remove consonants.
        pause_gain_db: Gain on pauses.
        inactive_gain_db: Gain while the device is off.
        low_band_shape: Frequencies in Hz, and the relative powers of the restored low band at them.
        low_band_db: Level of that band, relative to the first formant.
        first_formant_hz: Band in which the first formant's power is measured.
        equaliser_order: Number of mel-cepstral coefficients in the equaliser towards the natural speaker.
        equaliser_weight: Fraction of the difference between the speakers that it applies.
        aspiration_db: Frequencies in Hz, and the fractions of periodic power that become noise at them.
    """

    min_active_db: float = -28.0
    switch_ms: float = 25
    noise_percentile: int = 14
    max_noise_db: float = -8.0
    periodic_floor: float = 0.06
    aperiodic_floor: float = 0.2
    idle_gains_db: tuple[tuple[float, float], tuple[float, float]] = (0.12, 0.25), (-5.0, 0.0)
    pause_gain_db: float = -15.0
    inactive_gain_db: float = -8.0
    low_band_shape: tuple[tuple[float, ...], tuple[float, ...]] = (0, 180, 300, 480), (1, 1, 0.3, 0)
    low_band_db: float = -15.0
    first_formant_hz: tuple[float, float] = (300, 1000)
    equaliser_order: int = 4
    equaliser_weight: float = 0.15
    aspiration_db: tuple[tuple[float, ...], tuple[float, ...]] = (0, 3000, 8000), (-60, -12, 0)


OPTIONS = EnhancementOptions()


class PeriodicAperiodicSpectra(NamedTuple):
    """The (frames, bins) power spectra of the periodic and of the aperiodic component."""

    periodic: Array
    aperiodic: Array


class SpectralSubtractor:
    """Spectral subtraction, low-band restoration and aspiration, for spectra on `frequencies_hz` (bins,)."""

    def __init__(self, frequencies_hz: Array) -> None:
        formant = (frequencies_hz > OPTIONS.first_formant_hz[0]) & (frequencies_hz < OPTIONS.first_formant_hz[1])
        self._formant_weights = (formant / formant.sum()).astype(np.float32)
        low_band_shape = np.interp(frequencies_hz, *OPTIONS.low_band_shape)
        self._low_band = (10 ** (OPTIONS.low_band_db / 10) * low_band_shape).astype(np.float32)
        self._aspiration = (10 ** (np.interp(frequencies_hz, *OPTIONS.aspiration_db) / 10)).astype(np.float32)

    def subtract_noise(self, power: Array, noise_ratio: Array, radiated_noise: Array) -> PeriodicAperiodicSpectra:
        """Subtract `radiated_noise` from the (frames, bins) `power`, whose aperiodic fraction is `noise_ratio`."""
        remaining_ratio = 1 - radiated_noise / smooth_frames(power, 1).clip(min=1e-30)
        periodic = power * (1 - noise_ratio) * remaining_ratio.clip(min=OPTIONS.periodic_floor)
        aperiodic = power * noise_ratio * remaining_ratio.clip(min=OPTIONS.aperiodic_floor)
        speech_ratio = (periodic + aperiodic).sum(axis=1) / (power.sum(axis=1) + 1e-30)
        idle_gain = (10 ** (np.interp(speech_ratio, *OPTIONS.idle_gains_db) / 10)).astype(np.float32)[:, None]
        periodic = periodic * idle_gain
        aperiodic = aperiodic * np.sqrt(idle_gain)
        periodic = np.maximum(periodic, (periodic @ self._formant_weights)[:, None] * self._low_band)
        return PeriodicAperiodicSpectra(periodic * (1 - self._aspiration), aperiodic + periodic * self._aspiration)


def detect_device_activity(features: Features) -> Array:
    """Return a (frames,) mask of the frames in which the device is on."""
    return features.voiced & (features.level_db > OPTIONS.min_active_db)


def estimate_radiated_noise(features: Features, log_envelope: Array) -> Array:
    """Return the (bins,) mean power spectrum of the quietest active frames, in which the mouth is closed."""
    active = ~dilate_mask(~detect_device_activity(features), features.analysis.count_frames(OPTIONS.switch_ms))
    level_db = features.level_db
    if not active.any():
        return np.zeros(log_envelope.shape[1], np.float32)
    closed = active & (level_db <= np.percentile(level_db[active], OPTIONS.noise_percentile))
    excess_db = max(level_db[closed].mean() - OPTIONS.max_noise_db, 0)
    return np.exp(log_envelope[closed].mean(axis=0) - excess_db / DB_PER_NEPER, dtype=np.float32)


def replace_spectra(features: Features, spectra: PeriodicAperiodicSpectra) -> Features:
    """Return `features` with the envelope, power and noise ratio of `spectra`."""
    analysis = features.analysis
    total = spectra.periodic + spectra.aperiodic + np.float32(1e-30)
    log_envelope = np.log(total)
    bands = build_interpolation_matrix(NOISE_RATIO_BANDS_HZ, analysis.frequencies_hz).T
    return replace(
        features,
        mcep=analysis.compute_mcep(log_envelope),
        power_db=(DB_PER_NEPER * np.log(total.mean(axis=1))).astype(np.float32),
        envelope_code=encode_envelope(log_envelope),
        noisiness=np.exp(np.log(spectra.aperiodic / total + 1e-6) @ bands / (bands.sum(axis=0) + 1e-9)).clip(max=1),
        sound=None,
    )


def select_enhancement_voice(context: MappingContext) -> tuple[float, Array]:
    """Return the enhancement's mean F0 in Hz, and its (bins,) equaliser as a change of natural-log power.

    An unpaired model has no usable mapping, so it takes both from the natural speaker. A paired model keeps the
    source's: moving them reduces intelligibility too, so they move only with the mapping weight.
    """
    source = context.source_speaker
    speaker = context.speakers[context.target] if context.training.unpaired else source
    is_low_order = np.arange(context.analysis.order + 1) <= OPTIONS.equaliser_order
    mcep_change = np.pad(speaker.mean - source.mean, (1, 0)) * is_low_order
    log_equaliser = OPTIONS.equaliser_weight * context.analysis.compute_log_spectrum(mcep_change)
    return float(np.exp(speaker.pitch.log_mean)), log_equaliser


def enhance_features(features: Features, mean_f0_hz: float, log_equaliser: Array | float = 0.0) -> Features:
    """Return the enhanced `features`, with an F0 contour around `mean_f0_hz`.

    `log_equaliser` is a (bins,) change of natural-log power.
    """
    analysis = features.analysis
    log_envelope = features.compute_log_envelope()
    active = dilate_mask(detect_device_activity(features), analysis.count_frames(10))[:, None]
    all_voiced = replace(features, f0_hz=np.ones_like(features.f0_hz))
    noise_ratio = np.where(active, compute_aperiodicity(all_voiced, analysis.frequencies_hz) ** 2, 1)
    radiated_noise = active * estimate_radiated_noise(features, log_envelope)
    subtractor = SpectralSubtractor(analysis.frequencies_hz)
    spectra = subtractor.subtract_noise(np.exp(log_envelope), noise_ratio, radiated_noise)
    pauses = PauseDetector().find_pauses(features)
    pause_weight = smooth_frames(pauses.astype(np.float32), analysis.count_frames(30))[:, None]
    gain = np.exp(
        np.minimum(pause_weight * OPTIONS.pause_gain_db, ~active * OPTIONS.inactive_gain_db) / DB_PER_NEPER
        + log_equaliser,
        dtype=np.float32,
    )
    result = replace_spectra(features, PeriodicAperiodicSpectra(spectra.periodic * gain, spectra.aperiodic * gain))
    result = result.apply_gain(features.match_level(result.power_db) - result.power_db)
    generator = F0Generator(analysis.frame_period_ms / 1000)
    semitones = np.array([generator.generate_semitones(level_db) for level_db in result.level_db.tolist()])
    voiced = active[:, 0] & (pause_weight[:, 0] < 0.9)
    return replace(result, f0_hz=(mean_f0_hz * 2 ** (semitones / 12) * voiced).astype(np.float32))
