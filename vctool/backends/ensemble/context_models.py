"""Mappings from a frame and its context to the target's spectrum: a small neural network and a GMM."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.alignment.parallel_corpus import Pair, stack_aligned_frames
from vctool.arrays import Array, compute_principal_axes
from vctool.backends.gmm import INPUT_NOISE
from vctool.backends.joint_gmm import JointMapping, create_gmm_outputs, select_mixture_count
from vctool.config.schema import Config
from vctool.dsp.trajectory import interpolate_frames, shift_frames, smooth_frames
from vctool.features.types import Features, FrameVector, get_mcep_without_c0
from vctool.learning.mlp import InputScaling, Network, fit_network

MAX_ROW_COUNT = 60_000
HIDDEN_SIZES = [256, 256]
MAX_STEP_COUNT = 1500
CONTEXT_WEIGHTS = 0.6, 0.4  # of the frames at each context offset, before PCA
AXIS_COUNT = 56  # of the GMM's input


@dataclass(frozen=True)
class Context:
    """The inputs of a context model.

    Attributes:
        centre: The vector of the frame itself.
        neighbour: The lower-order vector of each context frame.
        offsets_ms: Offsets of the context frames, on both sides.
    """

    centre: FrameVector
    neighbour: FrameVector
    offsets_ms: tuple[float, ...]

    def extract_inputs(self, features: Features) -> Array:
        """Return the (frames, inputs) vectors of `features` with their context."""
        count_frames = features.analysis.count_frames
        tracks = [smooth_frames(self.centre.extract_vectors(features), 1)]
        neighbours = self.neighbour.extract_vectors(features)
        for milliseconds in self.offsets_ms:
            averaged = smooth_frames(neighbours, count_frames(milliseconds / 4))
            tracks += [shift_frames(averaged, sign * count_frames(milliseconds)) for sign in (-1, 1)]
        return np.hstack(tracks)


CONTEXT = Context(FrameVector(30), FrameVector(12), (20, 50))


@dataclass
class ContextNetwork:
    """A perceptron from `context` to the mel-cepstrum without c0.

    Attributes:
        context: The definition of the inputs.
        input_scaling: Their centring and scaling.
        output_mean: (order,) added to the outputs.
        network: The perceptron.
        period_ms: Time between the frames that it runs on. Its output is interpolated between them.
    """

    context: Context
    input_scaling: InputScaling
    output_mean: Array
    network: Network
    period_ms: float = 10

    @classmethod
    def fit(cls, pairs: Sequence[Pair], seconds: float, regularisation_scale: float, config: Config) -> ContextNetwork:
        """Fit to `pairs`, which have `seconds` of speech."""
        inputs, outputs = stack_aligned_frames(
            pairs, CONTEXT.extract_inputs, get_mcep_without_c0, max_row_count=MAX_ROW_COUNT
        )
        output_mean = outputs.mean(axis=0)
        # Full standardisation would overweight the low-variance high orders.
        input_scaling = InputScaling.fit(inputs, exponent=0.25)
        network = fit_network(
            input_scaling.scale_inputs(inputs),
            outputs - output_mean,
            hidden_sizes=HIDDEN_SIZES,
            step_count=min(int(60 * seconds**0.5), MAX_STEP_COUNT),
            input_noise=0.8 * regularisation_scale**0.5,
            dropout=0.15,
            weight_decay=4 * regularisation_scale,
            seed=config.seed,
        )
        return cls(CONTEXT, input_scaling, output_mean, network)

    def predict(self, features: Features) -> Array:
        """Return the target's (frames, order) mel-cepstra without c0."""
        inputs = self.context.extract_inputs(features)
        step = features.analysis.count_frames(self.period_ms)
        outputs = self.network.predict(self.input_scaling.scale_inputs(inputs[::step]))
        return smooth_frames(interpolate_frames(outputs, np.arange(len(inputs)) / step), 1) + self.output_mean


@dataclass
class ContextGmm:
    """A joint GMM from `context`, projected on the (inputs, axes) `axes`, to the mel-cepstrum without c0."""

    context: Context
    axes: Array
    mapping: JointMapping

    @classmethod
    def fit(cls, pairs: Sequence[Pair], seconds: float, regularisation_scale: float, config: Config) -> ContextGmm:
        """Fit to `pairs`, which have `seconds` of speech."""
        inputs, outputs = stack_aligned_frames(
            pairs,
            CONTEXT.extract_inputs,
            lambda target: create_gmm_outputs(target.mcep_without_c0, config),
            stride=2,
            max_row_count=MAX_ROW_COUNT,
        )
        context_weights = np.repeat(CONTEXT_WEIGHTS, 2 * CONTEXT.neighbour.extract_vectors(pairs[0].source).shape[1])
        weights = np.ones(inputs.shape[1], np.float32)
        weights[-len(context_weights) :] = context_weights
        axes = weights[:, None] * compute_principal_axes(inputs * weights, AXIS_COUNT)
        component_count = select_mixture_count(seconds)
        noise = INPUT_NOISE * regularisation_scale
        return cls(
            CONTEXT,
            axes,
            JointMapping.fit(
                inputs @ axes, outputs, config, component_count=component_count, input_noise=noise, member_count=2
            ),
        )

    def predict(self, features: Features) -> Array:
        """Return the target's (frames, order) mel-cepstra without c0."""
        return self.mapping.predict(self.context.extract_inputs(features) @ self.axes)
