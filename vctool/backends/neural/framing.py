"""The networks' frames and frequency bins at any sample rate, so that no signal is resampled."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from vctool.arrays import Array
from vctool.dsp.filterbanks import build_mel_filters
from vctool.features.causal_analysis import get_hop_length
from vctool.pretrained.network_constants import BIN_COUNT, FFT_SIZE, POWER_FLOOR, SAMPLE_RATE, WINDOW_LOOKAHEAD

BIN_HZ = SAMPLE_RATE / FFT_SIZE
CHUNK_FRAME_COUNT = 128  # frames that are processed at once, so that their arrays stay in the processor's cache


def build_fade_in(length: int) -> Array:
    """Return the (length,) rising half of a periodic Hann window."""
    return np.square(np.sin(np.pi / 2 * np.arange(length) / length)).astype(np.float32)


def resize_bins(spectra: Array, bin_count: int) -> Array:
    """Truncate or zero-pad the last axis of `spectra` to `bin_count`."""
    if spectra.shape[-1] >= bin_count:
        return spectra[..., :bin_count]
    resized = np.zeros((*spectra.shape[:-1], bin_count), spectra.dtype)
    resized[..., : spectra.shape[-1]] = spectra
    return resized


@cache
def build_mel_interpolation(band_count: int) -> Array:
    """Return (BIN_COUNT, band_count) mel triangles, which sum to 1 in each bin."""
    return build_mel_filters(BIN_HZ * np.arange(BIN_COUNT), band_count, 0, SAMPLE_RATE / 2).astype(np.float32)


def compute_log_band_power(power: Array, filters: Array) -> Array:
    """Return the natural log of the mean of (..., bins) `power` under each of the (filter bins, bands) `filters`."""
    return np.log(resize_bins(power, len(filters)) @ filters / filters.sum(axis=0) + np.float32(POWER_FLOOR))


@dataclass(frozen=True)
class Framing:
    """Frames of 32 ms every 10 ms at `sample_rate` Hz. Bin k is at about k * BIN_HZ, as it is for the networks.

    A frame's window ends with its hop, and its centre is `lookahead_length` samples before that end.
    """

    sample_rate: int

    @property
    def hop_length(self) -> int:
        return get_hop_length(self.sample_rate)

    @property
    def fft_size(self) -> int:
        """A multiple of 8, which gives small prime factors at the usual sample rates."""
        return 8 * round(self.sample_rate / BIN_HZ / 8)

    @property
    def lookahead_length(self) -> int:
        return self.fft_size * WINDOW_LOOKAHEAD // FFT_SIZE

    @property
    def frequency_ratio(self) -> float:
        """The true frequency of a bin over the frequency that the networks assume: 1.002 at 44.1 kHz."""
        return self.sample_rate / self.fft_size / BIN_HZ

    @property
    def density_ratio(self) -> float:
        """The power of a bin at this rate over its power at the networks' rate, for the same sound."""
        return self.sample_rate / SAMPLE_RATE

    def build_analysis_window(self) -> Array:
        """Return the asymmetric (fft_size,) window, scaled to give the power that the networks' rate would give."""
        rise = build_fade_in(self.fft_size - self.lookahead_length)
        window = np.concatenate([rise, 1 - build_fade_in(self.lookahead_length)])
        return window / np.float32(np.linalg.norm(window) * self.density_ratio**0.5)
