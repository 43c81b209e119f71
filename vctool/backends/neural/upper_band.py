"""Extending the decoder's filters above 8 kHz with the target's own spectra."""

from functools import cache

import numpy as np

from vctool.arrays import Array, softmax
from vctool.backends.neural.framing import BIN_HZ, build_fade_in, compute_log_band_power, resize_bins
from vctool.dsp.filterbanks import build_triangular_filters
from vctool.pretrained.network_constants import BIN_COUNT, SAMPLE_RATE

ANCHOR_BINS = slice(160, 224)  # 5 to 7 kHz; the upper band is measured and synthesised relative to their power
CROSSFADE_BIN_COUNT = 16  # above the anchor, from the decoder's filters to the extension
BAND_SPACING_BINS = 32  # 1 kHz; the first band is centred on the anchor's end
SIMILARITY_TEMPERATURE = 0.05  # of the softmax that weights a frame's neighbours


def count_upper_bands(bandwidth_hz: float) -> int:
    """Return the number of bands whose centres are within `bandwidth_hz`, or 0 if none is above the decoder's band."""
    band_count = 1 + int((bandwidth_hz / BIN_HZ - ANCHOR_BINS.stop) // BAND_SPACING_BINS)
    return band_count if bandwidth_hz >= SAMPLE_RATE / 2 + BAND_SPACING_BINS * BIN_HZ else 0


@cache
def _build_filters(band_count: int) -> Array:
    """Return (bins, band_count) triangles on the bins from the anchor's end to the last band's centre."""
    centres = BAND_SPACING_BINS * np.arange(band_count)
    return build_triangular_filters(np.arange(centres[-1] + 1), centres, BAND_SPACING_BINS).astype(np.float32)


def _compute_log_anchor(power: Array) -> Array:
    return compute_log_band_power(power, np.ones((ANCHOR_BINS.stop - ANCHOR_BINS.start, 1), np.float32))


def measure_upper_band(power: Array, band_count: int) -> Array:
    """Return the (frames, band_count) natural-log power of each band of (frames, bins) `power`, less the anchor's."""
    bands = compute_log_band_power(power[:, ANCHOR_BINS.stop :], _build_filters(band_count))
    return bands - _compute_log_anchor(power[:, ANCHOR_BINS])


def extend_filters(log_gains: Array, pulse_phase: Array, bands: Array, similarities: Array) -> tuple[Array, Array]:
    """Return `log_gains` and `pulse_phase` with more bins. Each excitation keeps its share of the anchor's power.

    Args:
        log_gains: (frames, subframes, excitations, BIN_COUNT) natural-log amplitudes.
        pulse_phase: (frames, subframes, BIN_COUNT) radians.
        bands: (frames, neighbours, bands) result of `measure_upper_band` for each frame's nearest keys.
        similarities: (frames, neighbours) cosine similarities of those keys.
    """
    filters = _build_filters(bands.shape[-1])
    weights = softmax(similarities / SIMILARITY_TEMPERATURE)
    relative_log_power = (weights[:, None] @ bands.astype(np.float32)) @ filters.T
    extension = (_compute_log_anchor(np.exp(2 * log_gains[..., ANCHOR_BINS])) + relative_log_power[:, None]) / 2
    bin_count = ANCHOR_BINS.stop + len(filters)
    share = resize_bins(
        np.append(np.ones(ANCHOR_BINS.stop, np.float32), 1 - build_fade_in(CROSSFADE_BIN_COUNT)), BIN_COUNT
    )
    extended = resize_bins(share * log_gains, bin_count)
    extended[..., ANCHOR_BINS.stop :] += (1 - resize_bins(share, bin_count)[ANCHOR_BINS.stop :]) * extension
    return extended, resize_bins(share * pulse_phase, bin_count)
