"""Aligned electrolarynx and natural frames, and the regression that predicts each output from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.alignment.parallel_corpus import FrameExtractor, Pair, select_aligned_frames
from vctool.arrays import Array
from vctool.backends.electrolarynx.features import ElectrolarynxFeatureExtractor, ElectrolarynxFrames
from vctool.backends.joint_gmm import JointMapping, create_gmm_outputs, select_mixture_count
from vctool.config.schema import Config
from vctool.learning.regression import KernelRidge

MAX_ROW_COUNT = 12_000
INPUT_NOISE = 0.2
CENTRE_COUNT = 1200


@dataclass
class Regression:
    """A joint GMM. If there is a `kernel` regression, the output moves towards its prediction by `kernel_weight`."""

    mixture: JointMapping
    kernel: KernelRidge | None
    kernel_weight: float = 0.7

    def predict(self, inputs: Array) -> Array:
        """Return the (frames, dimensions) static outputs for the consecutive (frames, inputs) `inputs`."""
        mapped = self.mixture.predict(inputs)
        return mapped + self.kernel_weight * (self.kernel.predict(inputs) - mapped) if self.kernel else mapped


class TrainingFrames:
    """A subset of the aligned frames of `pairs`. `source` has their input features."""

    def __init__(
        self, pairs: Sequence[Pair], extractor: ElectrolarynxFeatureExtractor, seconds: float, config: Config
    ) -> None:
        self.config = config
        self._component_count = select_mixture_count(seconds) // 2 + 1
        self._frames = list(
            zip(pairs, select_aligned_frames(pairs, stride=2, max_row_count=MAX_ROW_COUNT), strict=True)
        )
        parts = [[track[frames[0]] for track in extractor.extract_frames(pair.source)] for pair, frames in self._frames]
        self.source = ElectrolarynxFrames(*map(np.concatenate, zip(*parts, strict=True)))

    def extract_natural_frames(self, extract_frames: FrameExtractor) -> Array:
        """Return the (rows, dimensions) result of `extract_frames` for the aligned natural speech."""
        return np.concatenate(
            [extract_frames(pair.target)[frames[1]] for pair, frames in self._frames], dtype=np.float32
        )

    def extract_targets(self, extract_frames: FrameExtractor) -> Array:
        """Return the targets for `fit_regression`: the static features, then any deltas."""
        return self.extract_natural_frames(lambda features: create_gmm_outputs(extract_frames(features), self.config))

    def fit_regression(self, targets: Array, component_ratio: float = 1.0) -> Regression:
        """Fit a regression to `targets`, with `component_ratio` times the default number of components."""
        inputs = self.source.inputs
        config = self.config
        mixture = JointMapping.fit(
            inputs,
            targets,
            config,
            component_count=int(component_ratio * self._component_count) + 1,
            input_noise=INPUT_NOISE,
        )
        if not config.electrolarynx.context:
            return Regression(mixture, None)
        statics = np.hsplit(targets, 1 + config.gmm.trajectory)[0]
        return Regression(
            mixture, KernelRidge.fit(inputs, statics, centre_count=CENTRE_COUNT, sharpness=2.0, penalty=1.0)
        )
