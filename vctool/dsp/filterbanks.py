"""Triangular filterbanks, on a linear or a mel frequency scale."""

import numpy as np

from vctool.arrays import Array

MEL_BREAK_HZ = 700  # the mel scale is proportional to log(1 + f / MEL_BREAK_HZ)


def build_triangular_filters(positions: Array, centres: Array, half_width: float) -> Array:
    """Return (bins, bands) filters with a peak of 1. All arguments are on one frequency scale.

    Args:
        positions: (bins,) frequency of each bin.
        centres: (bands,) frequency of each filter's peak.
        half_width: Distance from a peak at which its filter reaches 0.
    """
    return np.maximum(1 - np.abs(positions[:, None] - centres) / half_width, 0)


def build_mel_filters(
    frequencies_hz: Array,
    band_count: int,
    min_hz: float,
    max_hz: float,
    *,
    half_width: float = 1.0,
    edge_margin: float | None = None,
) -> Array:
    """Return (bins, `band_count`) triangular filters with a peak of 1, evenly spaced on the mel scale.

    Args:
        frequencies_hz: (bins,) ascending frequency of each bin.
        band_count: Number of filters.
        min_hz: Centre of the lowest filter.
        max_hz: Centre of the highest filter.
        half_width: Half the base of a filter, in units of the spacing between centres.
        edge_margin: If given, higher centres are moved down to this many spacings below the last bin.
    """
    mels = np.log1p(frequencies_hz / MEL_BREAK_HZ)
    min_mel, max_mel = np.log1p(np.array([min_hz, max_hz]) / MEL_BREAK_HZ)
    centres, spacing = np.linspace(min_mel, max_mel, band_count, retstep=True)
    if edge_margin is not None:
        centres = centres.clip(max=mels[-1] - edge_margin * spacing)
    return build_triangular_filters(mels, centres, half_width * float(spacing))
