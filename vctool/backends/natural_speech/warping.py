"""Vocal tract length normalisation by all-pass frequency warping.

It has one parameter, so one sentence is enough to fit it, and it preserves the spectral detail that a mapping trained
on little speech averages out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.alignment.parallel_corpus import Pair, stack_aligned_frames
from vctool.arrays import Array, require_shape
from vctool.dsp.cepstrum import build_warping_matrix
from vctool.dsp.trajectory import smooth_frames
from vctool.features.types import Features, get_mcep_without_c0

CANDIDATE_ALPHAS = np.linspace(-0.2, 0.2, 41).tolist()


@dataclass
class Warping:
    """A frequency warping of the mel-cepstrum without c0, from a source speaker to the target.

    Attributes:
        alpha: The all-pass constant.
        source_mean: (order,) subtracted before warping.
        target_mean: (order,) added after it.
        shrinkage: Factor on the warped deviations: the typical correlation of two speakers at the best warping.
        smoothing_ms: Radius of the moving average of the source.
    """

    alpha: float
    source_mean: Array
    target_mean: Array
    shrinkage: float = 0.7
    smoothing_ms: float = 10

    def __post_init__(self) -> None:
        require_shape("warping source_mean", self.source_mean, None)
        require_shape("warping target_mean", self.target_mean, len(self.source_mean))

    @classmethod
    def fit(cls, pairs: Sequence[Pair]) -> Warping:
        """Select the `alpha` that maximises the correlation of the warped source with the target in `pairs`."""
        source, target = stack_aligned_frames(
            pairs, get_mcep_without_c0, get_mcep_without_c0, stride=2, max_row_count=10_000
        )
        order = source.shape[1]
        joint = np.cov(np.hstack([source, target]).T, bias=True)
        source_covariance = joint[:order, :order]
        cross_covariance = joint[:order, order:]
        weights = 1 / np.sqrt(np.diag(joint)[order:] + 1e-9)

        def compute_correlation(alpha: float) -> float:
            matrix = build_warping_matrix(order, alpha)
            norm = np.sqrt((matrix * (source_covariance @ matrix)).sum(axis=0) @ weights + 1e-9)
            return (matrix * cross_covariance).sum(axis=0) @ weights / norm

        return cls(max(CANDIDATE_ALPHAS, key=compute_correlation), source.mean(axis=0), target.mean(axis=0))

    def blend_mcep(self, mapped: Array, features: Features, weight: float) -> Array:
        """Interpolate the (frames, order) `mapped` towards the warped source `features` by `weight`."""
        radius = features.analysis.count_frames(self.smoothing_ms)
        centred = smooth_frames(features.mcep_without_c0, radius) - self.source_mean
        warped = self.shrinkage * centred @ build_warping_matrix(len(self.source_mean), self.alpha) + self.target_mean
        return mapped + weight * (warped - mapped)
