"""An approximate simulation of electrolarynx speech from natural speech, for demonstrations and tests."""

from dataclasses import dataclass, replace

import numpy as np

from vctool.config.schema import SimulationConfig
from vctool.dsp.decibels import DB_PER_NEPER, compute_speech_level_db
from vctool.dsp.trajectory import dilate_mask, smooth_frames
from vctool.features.f0 import fill_f0_gaps
from vctool.features.types import Features, stretch_features


@dataclass(frozen=True)
class SimulationOptions:
    """The acoustic model of the simulated electrolarynx.

    Attributes:
        frequencies_hz: The frequencies of the next two responses.
        neck_response_db: Transfer function of the neck, which attenuates low and high frequencies.
        noise_spectrum_db: Spectrum of the directly radiated noise.
        level_compression: Factor on levels in dB, as the device excites all phones equally.
        unvoiced_gain_db: Gain on unvoiced phones, which have no airflow for frication.
        switch_margin_ms: Time for which the device is on before and after speech.
        aperiodicity_db: Coded aperiodicity of every band.
    """

    frequencies_hz: tuple[float, ...] = 0, 150, 400, 1000, 2500, 4000, 8000
    neck_response_db: tuple[float, ...] = -30, -22, -3, 4, 5, -6, -14
    noise_spectrum_db: tuple[float, ...] = -25, -15, -3, 0, -7, -13, -18
    level_compression: float = 0.5
    unvoiced_gain_db: float = -12.0
    switch_margin_ms: float = 150
    aperiodicity_db: float = -35.0


OPTIONS = SimulationOptions()


def simulate_electrolarynx(natural: Features, device: SimulationConfig) -> Features:
    """Return `natural` as if spoken with `device`.

    The result has a constant F0, no unvoiced phones, compressed dynamics, little bass, radiated noise and a slow tempo.
    """
    features = stretch_features(natural, device.slowdown)
    analysis = features.analysis
    neck, radiated_noise = (
        10 ** (np.interp(analysis.frequencies_hz, OPTIONS.frequencies_hz, gains) / 10)
        for gains in (OPTIONS.neck_response_db, OPTIONS.noise_spectrum_db)
    )
    speech = np.exp(analysis.compute_log_spectrum(features.mcep) - 2 * features.mcep[:, :1]) * neck
    level_db = OPTIONS.level_compression * features.level_db + OPTIONS.unvoiced_gain_db * (fill_f0_gaps(features) == 0)
    level = smooth_frames(10 ** (level_db / 10) * features.speech, analysis.count_frames(15)).clip(0)
    radiated_noise = radiated_noise / radiated_noise.mean() * 10 ** (device.buzz_db / 10)
    envelope = speech * (level / speech.mean(axis=1))[:, None] + radiated_noise
    active = np.ones(len(level), bool)
    if device.switched_off:
        active = dilate_mask(features.speech, analysis.count_frames(OPTIONS.switch_margin_ms))
    envelope *= np.where(active, 1, 1e-5)[:, None] * 10 ** (compute_speech_level_db(features.power_db) / 10)
    return replace(
        features,
        f0_hz=(device.f0_hz * active).astype(np.float32),
        mcep=analysis.compute_mcep(np.log(envelope).astype(np.float32)),
        power_db=(DB_PER_NEPER * np.log(envelope.mean(axis=1))).astype(np.float32),
        aperiodicity_db=np.full((len(level), analysis.aperiodicity_bands), OPTIONS.aperiodicity_db, np.float32),
        envelope_code=None,
    )
