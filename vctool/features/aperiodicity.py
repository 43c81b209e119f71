"""The noise ratio of electrolarynx speech in each band, from the coherence of consecutive periods."""

from functools import cache

import numpy as np

from vctool.arrays import Array
from vctool.dsp.filterbanks import build_triangular_filters
from vctool.dsp.filtering import compute_spectra
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import NOISE_RATIO_BANDS_HZ

WINDOW_SECONDS = 0.018
COHERENCE_RANGE = 0.25, 0.88  # typical of pure noise, and of periodic speech during articulation


@cache
def _build_window_and_filters(sample_rate: int) -> tuple[Array, Array]:
    """Return the analysis window and the (bins, bands) triangular filters."""
    window = np.hanning(round(WINDOW_SECONDS * sample_rate)).astype(np.float32)
    bins_hz = np.fft.rfftfreq(2 ** len(window).bit_length(), 1 / sample_rate)
    centres_hz = np.minimum(NOISE_RATIO_BANDS_HZ, sample_rate / 2)
    filters = build_triangular_filters(bins_hz, centres_hz, float(NOISE_RATIO_BANDS_HZ[1]))
    return window, filters.astype(np.float32)


def estimate_noise_ratio(samples: Array, sample_rate: int, centres: Array, periods: Array) -> Array:
    """Return the (frames, bands) fraction of the power of `samples` that is noise, from 0 to 1.

    `centres` are the (frames,) frame positions and `periods` the (frames,) F0 periods, both in samples.
    """
    window, filters = _build_window_and_filters(sample_rate)
    starts = (centres - periods / 2 - len(window) / 2).round().astype(int)
    starts = np.array([starts, starts + periods.round().astype(int)])
    earlier, later = compute_spectra(
        samples.take(starts[..., None] + np.arange(len(window)), mode="clip") * window, 2 * len(filters) - 2
    )
    cross = earlier * later.conj()
    band_sums = np.stack([cross.real, cross.imag, np.abs(earlier) ** 2, np.abs(later) ** 2], axis=1) @ filters
    real, imaginary, earlier_power, later_power = smooth_frames(band_sums, 1).swapaxes(0, 1)
    coherence = np.hypot(real, imaginary) / (np.sqrt(np.abs(earlier_power)) * np.sqrt(np.abs(later_power)) + 1e-20)
    return np.interp(coherence, COHERENCE_RANGE, [1, 0]).astype(np.float32)
