"""Mel-cepstra. SPTK's conversions are linear in the log spectrum, so each is built once as a matrix."""

from functools import cache, lru_cache

import numpy as np

from vctool.arrays import Array
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.native_imports import pysptk


@cache
def build_mcep_matrix(bin_count: int, order: int, alpha: float) -> Array:
    """Return the (`bin_count`, `order` + 1) matrix from a natural-log power spectrum to its mel-cepstrum."""
    # Higher quefrencies contribute nothing to the first `order` coefficients after warping.
    quefrency_count = min(bin_count, int(2 * (order + 12) * (1 + alpha) / (1 - alpha)))
    warping = pysptk.freqt(np.eye(quefrency_count), order, alpha)
    warping[0] /= 2
    # The cosine transform is its own transpose, up to the weights of the two end bins.
    matrix = np.fft.rfft(warping, 2 * (bin_count - 1), axis=0).real / (bin_count - 1)
    matrix[[0, -1]] /= 2
    return matrix.astype(np.float32)


@cache
def build_spectrum_matrix(bin_count: int, order: int, alpha: float) -> Array:
    """Return the (`order` + 1, `bin_count`) matrix from a mel-cepstrum to its natural-log power spectrum."""
    return np.log(pysptk.mc2sp(np.eye(order + 1), alpha, 2 * (bin_count - 1))).astype(np.float32)


@lru_cache(256)
def build_warping_matrix(order: int, alpha: float) -> Array:
    """Return the (`order`, `order`) matrix that warps the frequency axis of c1 and up by the all-pass `alpha`."""
    return pysptk.freqt(np.eye(order + 1), order, alpha)[1:, 1:].astype(np.float32)


def compute_distortion_db(a: Array, b: Array) -> Array:
    """Return the (frames,) mel-cepstral distortion between `a` and `b`, both (frames, order) without c0."""
    return DB_PER_NEPER * np.sqrt(2) * np.linalg.norm(a - b, axis=1)
