"""A speaker's spectral prior: a Gaussian mixture on log band powers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from vctool.arrays import Array, fit_kmeans, require_shape, select_even_indices
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import Features

BAND_COUNT = 24
COMPONENT_COUNT = 48
LOG_POWER_FLOOR = -16.0  # natural-log power relative to the speech level
MAX_RECORDING_COUNT = 30
MAX_FRAME_COUNT = 6000


@cache
def build_band_bases(order: int, band_count: int) -> tuple[Array, Array]:
    """Return the (order + 1, bands) matrix from mel-cepstra to natural-log band powers, and its pseudo-inverse.

    The bands are evenly spaced in warped frequency. Coefficients from c`band_count` up are ignored.
    """
    angles = (np.arange(band_count) + 0.5) * np.pi / band_count
    forward = 2 * np.cos(np.outer(np.arange(order + 1), angles))
    forward[band_count:] = 0
    return forward.astype(np.float32), np.linalg.pinv(forward).astype(np.float32)


def compute_band_powers(features: Features, band_count: int, floor: float) -> Array:
    """Return (frames, `band_count`) natural-log powers relative to the speech level, no lower than `floor`."""
    rows = smooth_frames(features.mcep, 1) @ build_band_bases(features.analysis.order, band_count)[0]
    return np.maximum(rows - np.float32(features.speech_db / DB_PER_NEPER), floor)


@dataclass
class SpectralPrior:
    """A diagonal Gaussian mixture on a speaker's natural-log band powers, pauses included.

    Attributes:
        log_weights: (components,)
        means: (components, bands)
        variances: (components, bands)
        floor: Lower limit of the natural-log powers, relative to the speech level.
    """

    log_weights: Array
    means: Array
    variances: Array
    floor: float

    def __post_init__(self) -> None:
        require_shape("prior log_weights", self.log_weights, None)
        require_shape("prior means", self.means, len(self.log_weights), None)
        require_shape("prior variances", self.variances, *self.means.shape)

    @classmethod
    def measure(cls, recordings: Sequence[Features]) -> SpectralPrior:
        """Fit the mixture to `recordings` by k-means, with variances shrunk towards the pooled variance."""
        rows = np.vstack(
            [
                compute_band_powers(recordings[index], BAND_COUNT, LOG_POWER_FLOOR)
                for index in select_even_indices(len(recordings), MAX_RECORDING_COUNT)
            ]
        )
        rows = rows[select_even_indices(len(rows), MAX_FRAME_COUNT)]
        centres, labels = fit_kmeans(rows, COMPONENT_COUNT, np.random.default_rng(0))
        membership = np.eye(COMPONENT_COUNT, dtype=np.float32)[labels].T
        squared_errors = np.square(rows - centres[labels])
        counts = membership.sum(axis=1)
        variances = (membership @ squared_errors + 20 * squared_errors.mean(axis=0)) / (counts[:, None] + 20) + 0.3
        return cls(np.log((counts + 5) / (counts + 5).sum()), centres, variances, LOG_POWER_FLOOR)

    def compute_band_powers(self, features: Features) -> Array:
        """Return the (frames, bands) observations of `features` that this prior models."""
        return compute_band_powers(features, self.means.shape[1], self.floor)
