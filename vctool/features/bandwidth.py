"""Resampling and bandwidth extension, for recordings whose bandwidth differs from the model's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, encode_waveform, fix_length
from vctool.dsp.cepstrum import build_mcep_matrix
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.trajectory import interpolate_frames, smooth_frames
from vctool.errors import VctoolError
from vctool.features.types import Analysis, Features, encode_envelope

MAX_UPPER_BAND_GAIN_DB = 6.0
TELEPHONE_BAND_HZ = 380.0, 3200.0  # the flat part of a telephone channel's passband
MAX_TELEPHONE_BANDWIDTH_HZ = 4000
TELEPHONE_BASS_LOSS_DB = -12.0  # at 130 Hz relative to 600 Hz, compared with the speaker's mean
COMMON_BAND_RATIO = 0.9  # a mel-cepstrum smears a band edge over the frequencies just under it


def resample_features(features: Features, analysis: Analysis) -> Features:
    """Convert `features` to `analysis`. Raise VctoolError if they differ in more than sample rate and tracker."""
    original = features.analysis
    if replace(original, tracker=analysis.tracker) == analysis:
        return replace(features, analysis=analysis)
    names = ["frame_period_ms"]
    if original.sample_rate == analysis.sample_rate:
        names += ["order", "alpha"]
    changes = [
        f"{name} is {getattr(original, name)}, not {getattr(analysis, name)}"
        for name in names
        if getattr(original, name) != getattr(analysis, name)
    ]
    if changes:
        raise VctoolError(f"features from other settings ({'; '.join(changes)}); extract them again")
    positions = analysis.frequencies_hz / original.frequencies_hz[1]
    log_envelope = interpolate_frames(features.compute_log_envelope().T, positions).T
    bands = np.minimum(np.arange(analysis.aperiodicity_bands), original.aperiodicity_bands - 1)
    # WORLD's envelope is a density over the whole band, so it scales with the sample rate.
    log_envelope = log_envelope + np.float32(np.log(analysis.world_rate / original.world_rate))
    waveform = None
    if features.sound is not None:
        waveform = encode_waveform(Audio(features.sound.astype(np.float32), original.sample_rate), analysis.sample_rate)
    return replace(
        features,
        analysis=analysis,
        mcep=analysis.compute_mcep(log_envelope),
        power_db=(DB_PER_NEPER * np.log(np.exp(log_envelope).mean(axis=1))).astype(np.float32),
        aperiodicity_db=None if features.aperiodicity_db is None else features.aperiodicity_db[:, bands],
        bandwidth_hz=min(features.bandwidth_hz, analysis.sample_rate / 2),
        envelope_code=None if features.envelope_code is None else encode_envelope(log_envelope),
        sound=waveform,
    )


def _estimate_passband_hz(features: Features, mean: Array) -> tuple[float, float]:
    """Return the band edges. A narrowband recording with less bass than the speaker's `mean` is telephone speech."""
    if features.speech.any() and features.bandwidth_hz <= MAX_TELEPHONE_BANDWIDTH_HZ:
        change = np.pad(features.mcep_without_c0[features.speech].mean(axis=0) - mean, (1, 0))
        bass, middle = np.interp(
            [130, 600], features.analysis.frequencies_hz, features.analysis.compute_log_spectrum(change)
        )
        if DB_PER_NEPER * (bass - middle) < TELEPHONE_BASS_LOSS_DB:
            return TELEPHONE_BAND_HZ
    return 0.0, features.bandwidth_hz


def _compute_narrowing_matrix(analysis: Analysis, first_bin: int, last_bin: int) -> Array:
    """Return the (order, order) map of c1 and up that holds the spectrum constant outside `first_bin` to `last_bin`."""
    basis = analysis.compute_log_spectrum(np.eye(analysis.order + 1, dtype=np.float32))
    narrowed = basis[:, np.clip(np.arange(analysis.bins), first_bin, last_bin)]
    return (narrowed @ build_mcep_matrix(analysis.bins, analysis.order, analysis.alpha))[1:, 1:]


def compute_common_band_matrix(recordings: Sequence[Features]) -> Array:
    """Return the (order, order) map of c1 and up that restricts all `recordings` to their common band."""
    analysis = recordings[0].analysis
    bandwidths_hz = {features.bandwidth_hz for features in recordings}
    if len(bandwidths_hz) == 1:
        return np.eye(analysis.order, dtype=np.float32)
    last_bin = int(np.searchsorted(analysis.frequencies_hz, COMMON_BAND_RATIO * min(bandwidths_hz)))
    return _compute_narrowing_matrix(analysis, 0, last_bin)


def extend_bandwidth(features: Features, mean: Array, covariance: Array) -> Features:
    """Replace the spectrum outside the recording's band by its conditional mean under the speaker's Gaussian.

    `mean` (order,) and `covariance` (order, order) are of c1 and up. The level inside the band is kept.
    """
    analysis = features.analysis
    low_hz, high_hz = _estimate_passband_hz(features, mean)
    first_bin, last_bin = np.searchsorted(analysis.frequencies_hz, [low_hz - 1, high_hz + 1]) - np.array([0, 1])
    basis = analysis.compute_log_spectrum(np.eye(analysis.order + 1, dtype=np.float32))
    narrowing = _compute_narrowing_matrix(analysis, int(first_bin), int(last_bin))
    observed_covariance = narrowing.T @ covariance @ narrowing + 3e-4 * np.eye(analysis.order)
    coefficients = np.linalg.solve(observed_covariance, narrowing.T @ covariance)
    extended = mean + (features.mcep_without_c0 - mean) @ narrowing @ coefficients
    mcep = np.column_stack([features.mcep[:, 0], extended]).astype(np.float32)
    mcep[:, 0] += (features.mcep - mcep) @ basis[:, first_bin : last_bin + 1].mean(axis=1) / 2
    return replace(
        features, mcep=mcep, power_db=analysis.compute_power_db(mcep).astype(np.float32), envelope_code=None, sound=None
    )


def extract_upper_band(audio: Audio, source: Features, converted: Features) -> Array:
    """Return the (samples,) part of `audio` above the analysis band.

    Its gain follows the power ratio of `converted` to `source` at the top of that band.
    """
    analysis = source.analysis
    samples = audio.resample_to(audio.rate) - audio.samples.mean()
    downsampled = Audio(samples, audio.rate).resample_to(analysis.sample_rate)
    lower_band = Audio(downsampled, analysis.sample_rate).resample_to(audio.rate)
    edge_powers = [
        np.exp(analysis.compute_log_spectrum(features.mcep, 65)[:, 44:60]).mean(axis=1) + 1e-30
        for features in (source, converted)
    ]
    gain_db = np.minimum(smooth_frames(10 * np.log10(edge_powers[1] / edge_powers[0]), 2), MAX_UPPER_BAND_GAIN_DB)
    centres = np.arange(len(gain_db)) * analysis.frame_period_ms / 1000 * audio.rate
    gains = np.interp(np.arange(len(samples)), centres, 10 ** (gain_db / 20))
    return (samples - fix_length(lower_band, len(samples))) * gains
