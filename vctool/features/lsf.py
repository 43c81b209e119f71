"""Line spectral frequencies, in radians, of the all-pole fit to each frame's envelope."""

import numpy as np

from vctool.arrays import Array
from vctool.dsp.native_imports import pysptk
from vctool.features.types import Analysis

PHASE_FFT_SIZE = 4096
BLOCK_ROWS = 256
MIN_GAP = 0.01  # radians; closer frequencies give a filter that rings


def stabilise_lsf(lsf: Array) -> Array:
    """Return the (frames, order) `lsf` sorted, MIN_GAP apart and inside (0, pi), so that the filter is stable."""
    gaps = MIN_GAP * np.arange(1, lsf.shape[1] + 1)
    slack = np.maximum.accumulate(np.sort(lsf, axis=1) - gaps, axis=1)
    return np.clip(slack, 0, np.pi - gaps[-1] - MIN_GAP) + gaps


def compute_lsf(log_envelope: Array, order: int) -> Array:
    """Return the (frames, `order`) line spectral frequencies of the (frames, bins) natural-log power `log_envelope`."""
    power = np.exp(log_envelope - log_envelope.max(axis=1, keepdims=True), dtype=np.float64)
    correlations = np.ascontiguousarray(np.fft.irfft(power)[:, : order + 1])
    correlations[:, 0] *= 1 + 1e-9
    polynomials = pysptk.levdur(correlations)
    polynomials[:, 0] = 1
    blocks = np.split(polynomials, range(BLOCK_ROWS, len(polynomials), BLOCK_ROWS))
    return stabilise_lsf(np.vstack([_find_line_frequencies(block) for block in blocks]))


def _find_line_frequencies(polynomials: Array) -> Array:
    """Return the angles at which the monotonic phase of z^((p + 1) / 2) A(z) crosses each multiple of pi / 2.

    SPTK's root search fails when two roots are close, as they are at high orders.
    """
    coefficient_count = polynomials.shape[1]
    angles = np.linspace(0, np.pi, PHASE_FFT_SIZE // 2 + 1)
    phases = np.unwrap(np.angle(np.fft.rfft(polynomials, PHASE_FFT_SIZE))) + angles * coefficient_count / 2
    return np.array([np.interp(np.arange(1, coefficient_count) * np.pi / 2, phase, angles) for phase in phases])


def convert_lsf_to_mcep(lsf: Array, analysis: Analysis) -> Array:
    """Return the (frames, order + 1) mel-cepstra of the unit-gain all-pole filters of `lsf`."""
    polynomials = pysptk.lsp2lpc(
        np.pad(stabilise_lsf(np.ascontiguousarray(lsf, np.float64)), ((0, 0), (1, 0)), constant_values=1)
    )
    polynomials[:, 0] = 1
    return analysis.compute_mcep(-2 * np.log(np.abs(np.fft.rfft(polynomials, 2 * (analysis.bins - 1)))))
