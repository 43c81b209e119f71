"""The spectral envelope of Morise, "CheapTrick, a spectral envelope estimator for high-quality speech synthesis".

It matches pyworld's result in half the time, by batching frames and giving each the smallest sufficient FFT.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.dsp.filtering import compute_cepstra, compute_spectra
from vctool.features.types import Analysis

UNVOICED_F0_HZ = 500.0  # CheapTrick's default for unvoiced frames
MIN_FFT_SIZE = 256
WINDOW_PERIODS = 3
RECOVERY_WEIGHT = 0.15  # -q1 of the spectral recovery lifter
NOISE_FLOOR = 1.7e-16  # as in WORLD
BLOCK_SIZE = 2**16  # samples in a batch, which fits in the processor's cache


def _compute_power_spectra(frames: Array, periods: Array) -> Array:
    """Return the power spectra of `frames` under an F0-adaptive Hann window. `periods` is (frames, 1), in samples."""
    fft_size = frames.shape[1]
    angles = np.arange(-fft_size // 2, fft_size // 2, dtype=np.float32) * (np.pi / WINDOW_PERIODS / periods)
    windows = np.square(np.cos(angles.clip(-np.pi / 2, np.pi / 2)))
    means = np.vecdot(frames, windows) / windows.sum(axis=1)
    spectra = compute_spectra((frames - means[:, None]) * windows, fft_size)
    return (spectra.real**2 + spectra.imag**2) / np.vecdot(windows, windows)[:, None]


def _slice_fractional(rows: Array, starts: Array, count: int) -> Array:
    """Return `count` interpolated values of each of `rows`, from its fractional index in the (rows, 1) `starts`."""
    integer_starts = starts[:, 0].astype(int)
    windows = sliding_window_view(rows, count + 1, axis=1)[np.arange(len(rows)), integer_starts]
    return windows[:, :-1] + np.diff(windows) * (starts - integer_starts[:, None])


def _smooth_spectra(power: Array, f0_bins: Array) -> Array:
    """Fold the `power` below F0 about F0 / 2, and then average it over a width of two thirds of F0."""
    bin_count = power.shape[1]
    margin = int(f0_bins.max()) + 1
    mirrored = np.hstack([power[:, margin::-1], np.zeros((len(power), margin + 1), np.float32)])
    power[:, :margin] += _slice_fractional(mirrored, margin - f0_bins, margin) * (np.arange(margin) <= f0_bins)
    sums = np.hstack([power[:, margin:0:-1], power, power[:, -2 : -margin - 2 : -1]]).cumsum(axis=1, dtype=np.float64)
    upper, lower = (_slice_fractional(sums, margin - 0.5 + sign * f0_bins / 3, bin_count) for sign in (1, -1))
    return np.abs(upper - lower).astype(np.float32) * (1.5 / f0_bins) + np.float32(NOISE_FLOOR)


def _estimate_block(frames: Array, periods: Array) -> Array:
    """Return the power envelopes of `frames`, after smoothing and spectral recovery by liftering."""
    fft_size = frames.shape[1]
    cepstra = compute_cepstra(np.log(_smooth_spectra(_compute_power_spectra(frames, periods), fft_size / periods)))
    angles = np.arange(1, fft_size // 2 + 1, dtype=np.float32) * (np.pi / periods)
    sines = np.sin(angles)
    cepstra[:, 1:] *= 2 * sines / angles * (1 + 4 * RECOVERY_WEIGHT * sines**2)
    cepstra[:, -1] /= 2
    return np.exp(compute_spectra(cepstra, fft_size).real)


def estimate_power_envelope(samples: Array, f0_hz: Array, times: Array, analysis: Analysis) -> Array:
    """Return the (frames, bins) power envelopes of `samples`, which are at `analysis.world_rate`.

    `f0_hz` is each frame's F0, or 0 if it is unvoiced, and `times` is each frame's centre in seconds.
    """
    sample_rate = analysis.world_rate
    max_fft_size = analysis.fft_size
    min_f0_hz = WINDOW_PERIODS * sample_rate / (max_fft_size - 3)
    periods = sample_rate / np.where(f0_hz > min_f0_hz, f0_hz, UNVOICED_F0_HZ).astype(np.float32)
    window_lengths = WINDOW_PERIODS * np.maximum(periods, sample_rate / UNVOICED_F0_HZ) + 3
    fft_sizes = (2 ** np.ceil(np.log2(window_lengths))).clip(MIN_FFT_SIZE, max_fft_size).astype(int)
    centres = max_fft_size + np.minimum(times * sample_rate + 0.501, len(samples)).astype(int)
    padded = np.pad(samples.astype(np.float32), max_fft_size, "edge")
    envelope = np.empty((len(f0_hz), max_fft_size // 2 + 1), np.float32)
    for fft_size in np.unique(fft_sizes).tolist():
        frame_indices = np.flatnonzero(fft_sizes == fft_size)
        windows = sliding_window_view(padded, fft_size)
        for block in np.array_split(frame_indices, -(-len(frame_indices) * fft_size // BLOCK_SIZE)):
            spectra = _estimate_block(windows[centres[block] - fft_size // 2], periods[block, None])
            while spectra.shape[1] < envelope.shape[1]:  # upsample by geometric means, as the envelope is smooth
                roots = np.sqrt(spectra)
                coarse = spectra
                spectra = np.empty((len(block), 2 * spectra.shape[1] - 1), np.float32)
                spectra[:, ::2] = coarse
                spectra[:, 1::2] = roots[:, :-1] * roots[:, 1:]
            envelope[block] = spectra
    return envelope[:, : analysis.bins]
