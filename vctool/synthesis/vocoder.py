"""A vocoder on WORLD's source-filter model: pulses and noise through a minimum-phase envelope.

pyworld's synthesiser truncates the pre-ringing of each pulse, which raises the spectral valleys by up to 15 dB, and the
short-time spectrum of its Gaussian noise deviates from the envelope. This vocoder follows the envelope more closely.
"""

from functools import cache

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio, fix_length
from vctool.dsp.filtering import compute_minimum_phase, filter_samples, sum_responses
from vctool.dsp.trajectory import interpolate_frames
from vctool.errors import VctoolError
from vctool.features.f0 import F0_LIMITS_HZ, interpolate_log_f0
from vctool.features.types import NOISE_RATIO_BANDS_HZ, Analysis, Features

BAND_SPACING_HZ = 3000  # of WORLD's coded aperiodicity, which runs from -60 dB at 0 Hz to 0 dB at the top
NOISE_WINDOW_COUNT = 256  # about 2 s, so that the repetition is inaudible


@cache
def generate_flat_spectrum_noise(sample_rate: int) -> Array:
    """Return unit-variance noise whose spectrum is nearly flat in every 8 ms window, and not only on average."""
    window_length = 4 * round(sample_rate / 500)
    window = np.hanning(window_length + 1)[:-1].astype(np.float32)
    noise = np.random.default_rng(0).standard_normal(window_length * NOISE_WINDOW_COUNT, np.float32)
    shifts = range(0, window_length, window_length // 4)
    for _ in range(5):
        spectra = np.fft.rfft(np.array([np.roll(noise, shift).reshape(-1, window_length) for shift in shifts]) * window)
        flattened = np.fft.irfft(spectra / (np.abs(spectra) + 1e-9)) * window
        noise = np.sum([np.roll(part, -shift).ravel() for part, shift in zip(flattened, shifts, strict=True)], axis=0)
    return noise / noise.std()


def build_interpolation_matrix(knots_hz: Array, frequencies_hz: Array) -> Array:
    """Return the (knots, bins) matrix that interpolates values at `knots_hz` linearly to `frequencies_hz`."""
    return np.array([np.interp(frequencies_hz, knots_hz, row) for row in np.eye(len(knots_hz))], np.float32)


def compute_aperiodicity(features: Features, frequencies_hz: Array) -> Array:
    """Return the (frames, bins) aperiodic fraction of the amplitude at `frequencies_hz`. It is 1 in unvoiced frames."""
    if features.noisiness is not None:
        amplitude_ratio = np.sqrt(features.noisiness @ build_interpolation_matrix(NOISE_RATIO_BANDS_HZ, frequencies_hz))
        return np.where(features.voiced[:, None], amplitude_ratio, np.float32(1))
    if features.aperiodicity_db is None:
        raise VctoolError("these features have no aperiodicity, so they cannot be vocoded")
    basis = build_aperiodicity_basis(features.analysis, frequencies_hz)
    return decode_aperiodicity(features.aperiodicity_db, features.voiced, basis)


def build_aperiodicity_basis(analysis: Analysis, frequencies_hz: Array) -> Array:
    """Return the (bands + 2, bins) interpolation matrix for WORLD's coded aperiodicity and its two fixed ends."""
    knots = np.append(np.arange(analysis.aperiodicity_bands + 1) * BAND_SPACING_HZ, analysis.world_rate / 2)
    return build_interpolation_matrix(knots, frequencies_hz)


def decode_aperiodicity(aperiodicity_db: Array, voiced: Array, basis: Array) -> Array:
    """Convert the (frames, bands) `aperiodicity_db` to (frames, bins) amplitude ratios, which are 1 unless `voiced`."""
    decibels = np.minimum(aperiodicity_db, 0) @ basis[1:-1] - 60 * basis[0]
    return np.exp(decibels * np.float32(np.log(10) / 20) * voiced[:, None])


def compute_pulse_gains(frequencies_hz: Array, pulse_f0_hz: Array, sample_rate: int) -> Array:
    """Return (pulses, bins) gains that remove DC and give pulses at `pulse_f0_hz` their envelope's power."""
    high_pass = np.square(np.sin(np.float32(np.pi / 2) * np.minimum(frequencies_hz / pulse_f0_hz, 1)))
    return high_pass * np.sqrt(sample_rate / pulse_f0_hz)


def _compute_pulse_times(f0_hz: Array, analysis: Analysis, length: int) -> tuple[Array, Array]:
    """Return the (pulses,) fractional sample index and the (pulses, 1) F0 in Hz of each glottal pulse."""
    log_f0 = interpolate_log_f0(np.where(f0_hz > 0, np.clip(f0_hz, *F0_LIMITS_HZ), 0))
    grid = np.linspace(0, length, 2 + length // 8)
    pulse_f0_hz = np.exp(np.interp(grid / analysis.samples_per_frame, np.arange(len(f0_hz)), log_f0))
    cycles = np.cumsum(pulse_f0_hz) * grid[1] / analysis.sample_rate
    times = np.interp(np.arange(1, int(cycles[-1]) + 1), cycles, grid)
    frames = np.minimum(np.round(times / analysis.samples_per_frame).astype(int), len(f0_hz) - 1)
    times = times[f0_hz[frames] > 0]
    return times, np.interp(times, grid, pulse_f0_hz).astype(np.float32)[:, None]


def resample_to_recording(samples: Array, features: Features) -> Audio:
    """Resample `samples` from the analysis rate to the sample rate and exact length of the recording of `features`."""
    samples = Audio(samples, features.analysis.sample_rate).resample_to(features.recording_rate)
    return Audio(fix_length(samples, features.recording_samples), features.recording_rate)


def synthesise_audio(features: Features) -> Audio:
    """Return the waveform of `features`, with the sample rate and exact length of their recording."""
    analysis = features.analysis
    sample_rate = analysis.sample_rate
    samples_per_frame = analysis.samples_per_frame
    length = int(np.ceil(features.seconds * sample_rate))
    # The envelope is smooth, so half the analysis FFT holds its impulse response.
    frequencies_hz = analysis.frequencies_hz[::2].astype(np.float32)
    if features.envelope_code is None:
        log_amplitude = analysis.compute_log_spectrum(features.mcep, len(frequencies_hz)) / 2
    else:
        log_amplitude = features.compute_log_envelope()[:, ::2] / 2
    amplitude = np.exp(log_amplitude) * np.float32(analysis.oversampling**-0.5)
    phase = compute_minimum_phase(log_amplitude)
    aperiodicity = compute_aperiodicity(features, frequencies_hz)
    samples = filter_samples(
        np.resize(generate_flat_spectrum_noise(sample_rate), length), amplitude * aperiodicity, phase, samples_per_frame
    )

    times, pulse_f0_hz = _compute_pulse_times(features.f0_hz, analysis, length)
    periodic = interpolate_frames(amplitude * np.sqrt(np.maximum(1 - aperiodicity**2, 0)), times / samples_per_frame)
    periodic *= compute_pulse_gains(frequencies_hz, pulse_f0_hz, sample_rate)
    samples += sum_responses(periodic, interpolate_frames(phase, times / samples_per_frame), times, length)
    return resample_to_recording(samples, features)


def get_waveform(features: Features) -> Audio:
    """Return the stored waveform of `features`, or the vocoder's if they have none."""
    if features.sound is None:
        return synthesise_audio(features)
    return Audio(features.sound, features.analysis.sample_rate)
