"""WORLD analysis of a recording, with guards for the inputs that WORLD mishandles."""

from dataclasses import replace

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, encode_waveform, fix_length
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.native_imports import pyworld
from vctool.dsp.trajectory import interpolate_frames
from vctool.features.aperiodicity import estimate_noise_ratio
from vctool.features.cheaptrick import estimate_power_envelope
from vctool.features.f0 import interpolate_log_f0
from vctool.features.f0_tracking import devoice_fricatives, track_pitch
from vctool.features.segments import join_features, split_audio
from vctool.features.types import Analysis, Features, Profile, encode_envelope

MIN_DURATION_MS = 100  # WORLD reads out of bounds on one or two frames
APERIODICITY_PERIOD_MS = 50  # D4C is the most expensive step, and its result changes slowly
RESAMPLER_PASSBAND = 0.93  # of the Nyquist frequency
TELEPHONE_EDGE_HZ = 3400.0
TELEPHONE_TEST_BANDS_HZ = (2000, 3200), (4300, 7000)  # a passband and a stopband
MAX_STOPBAND_DB = -33.0  # relative to the passband
MIN_TELEPHONE_TEST_FRAMES = 100


def prepare_samples(audio: Audio, sample_rate: int) -> tuple[Array, float]:
    """Return `audio` at `sample_rate` Hz with no DC offset and a peak near 1, and the gain that restores its level."""
    centred = audio.samples - audio.samples.mean(dtype=np.float64)
    gain = float(np.abs(centred).max())
    samples = Audio(centred / (gain or 1.0), audio.rate).resample_to(sample_rate)
    return fix_length(samples, max(len(samples), sample_rate * MIN_DURATION_MS // 1000)), gain or 1.0


def analyse_audio(
    audio: Audio,
    analysis: Analysis,
    profile: Profile,
    *,
    keep_envelope: bool = False,
    excitation: bool = True,
    detail: bool = True,
) -> Features:
    """Analyse up to about a minute of `audio`.

    Args:
        audio: The recording, at any sample rate.
        analysis: The analysis settings.
        profile: The speaker's profile.
        keep_envelope: Whether to store the full-resolution envelope in `envelope_code`.
        excitation: Whether to refine the F0 and measure the aperiodicity.
        detail: Whether the F0 and the aperiodicity have their full time resolution.
    """
    sample_rate = analysis.world_rate
    samples, gain = prepare_samples(audio, sample_rate)
    f0_hz = track_pitch(samples, analysis, profile, refine=excitation and (detail or analysis.tracker != "swift"))
    times = np.arange(len(f0_hz)) * analysis.frame_period_ms / 1000
    envelope = estimate_power_envelope(samples, f0_hz, times, analysis)

    bandwidth_hz = analysis.sample_rate / 2
    if audio.rate != analysis.sample_rate:
        bandwidth_hz = RESAMPLER_PASSBAND * min(audio.rate, analysis.sample_rate) / 2
    bandwidth_hz = _detect_telephone_bandwidth_hz(envelope, analysis.frequencies_hz, bandwidth_hz)
    edge_bin = int(np.searchsorted(analysis.frequencies_hz, bandwidth_hz, side="right"))
    envelope[:, edge_bin:] = envelope[:, edge_bin - 1, None]

    f0_hz = devoice_fricatives(f0_hz, envelope, analysis.frequencies_hz, edge_bin, profile)
    log_envelope = np.log(envelope) + np.float32(2 * np.log(gain))
    mcep = analysis.compute_mcep(log_envelope)
    return Features(
        analysis=analysis,
        profile=profile,
        f0_hz=f0_hz.astype(np.float32),
        mcep=mcep,
        power_db=(DB_PER_NEPER * np.log(envelope.mean(axis=1)) + 20 * np.log10(gain)).astype(np.float32),
        aperiodicity_db=_measure_aperiodicity(samples, f0_hz, times, analysis, detail) if excitation else None,
        recording_rate=audio.rate,
        recording_samples=len(audio.samples),
        bandwidth_hz=bandwidth_hz,
        envelope_code=encode_envelope(log_envelope) if keep_envelope else None,
        noisiness=_measure_noise_ratio(samples, sample_rate, f0_hz, times, profile.electrolarynx_f0_hz),
    )


def _measure_noise_ratio(
    samples: Array, sample_rate: int, f0_hz: Array, times: Array, electrolarynx_f0_hz: float | None
) -> Array | None:
    if not electrolarynx_f0_hz:
        return None
    periods = sample_rate / np.exp(interpolate_log_f0(f0_hz, np.log(electrolarynx_f0_hz)))
    return estimate_noise_ratio(samples.astype(np.float32), sample_rate, times * sample_rate, periods)


def _detect_telephone_bandwidth_hz(envelope: Array, frequencies_hz: Array, bandwidth_hz: float) -> float:
    """Return TELEPHONE_EDGE_HZ if `envelope` is of upsampled telephone speech, otherwise `bandwidth_hz`."""
    passband, stopband = (
        envelope[:, (frequencies_hz > low) & (frequencies_hz < high)] for low, high in TELEPHONE_TEST_BANDS_HZ
    )
    if bandwidth_hz < TELEPHONE_TEST_BANDS_HZ[1][1] or len(envelope) < MIN_TELEPHONE_TEST_FRAMES:
        return bandwidth_hz
    # A sustained vowel can have as little high-frequency power, so the level must vary.
    is_varied = np.log(passband.mean(axis=1)).std() > 1
    has_empty_stopband = stopband.mean() < passband.mean() * 10 ** (MAX_STOPBAND_DB / 10)
    return TELEPHONE_EDGE_HZ if is_varied and has_empty_stopband else bandwidth_hz


def _measure_aperiodicity(samples: Array, f0_hz: Array, times: Array, analysis: Analysis, detail: bool) -> Array:
    """Return the (frames, bands) coded aperiodicity, measured on a subset of the voiced frames and interpolated."""
    step = analysis.count_frames(APERIODICITY_PERIOD_MS if detail else 2 * APERIODICITY_PERIOD_MS)
    voiced = np.flatnonzero(f0_hz)
    frames = voiced[min(step, len(voiced)) // 2 :: step]
    if not len(frames):  # no voiced frames
        return np.zeros((len(f0_hz), analysis.aperiodicity_bands), np.float32)
    sample_rate = analysis.world_rate
    measured = pyworld.d4c(samples, f0_hz[frames], times[frames], sample_rate, threshold=0, fft_size=analysis.fft_size)
    coded = pyworld.code_aperiodicity(measured, sample_rate).astype(np.float32)
    return interpolate_frames(coded, np.interp(np.arange(len(f0_hz)), frames, np.arange(len(frames))))


def analyse_long_audio(audio: Audio, analysis: Analysis, profile: Profile) -> Features:
    """Analyse `audio` of any length by segments, as Harvest's memory is quadratic. The result keeps the waveform."""
    features = join_features(
        segment.replace_content(analyse_audio(segment.audio, analysis, profile, keep_envelope=True))
        for segment in split_audio(audio)
    )
    return replace(features, sound=encode_waveform(audio, analysis.sample_rate))
