"""A joint-density GMM from input frames to output frames, with trajectory generation.

Toda, Black and Tokuda, "Voice Conversion Based on Maximum-Likelihood Estimation of Spectral Parameter
Trajectory". Every back-end that needs a GMM uses this one.
"""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.config.schema import Config
from vctool.dsp.trajectory import append_deltas, generate_trajectory
from vctool.learning.mixture import MixtureRegression, fit_mixture
from vctool.runtime.threads import thread_map

PRIOR_ROWS = 150  # weight of the pooled covariance in each component's
TEMPERATURE = 1.5  # of the component posteriors


def select_mixture_count(seconds: float) -> int:
    """Return the default component count for `seconds` of speech. Covariance shrinkage permits many components."""
    return int(np.clip(7 * np.sqrt(seconds), 1, 48))


def create_gmm_outputs(statics: Array, config: Config) -> Array:
    """Return the (frames, dimensions) `statics`, followed by deltas if `config.gmm.trajectory` is set."""
    return append_deltas(statics) if config.gmm.trajectory else statics


@dataclass
class JointMapping:
    """The average of `members`, fitted from different seeds. With `trajectory`, MLPG generates the output."""

    members: list[MixtureRegression]
    trajectory: bool

    @classmethod
    def fit(
        cls,
        inputs: Array,
        outputs: Array,
        config: Config,
        *,
        component_count: int,
        input_noise: float,
        member_count: int = 1,
    ) -> JointMapping:
        """Fit the regression with the settings of `config.gmm`.

        Args:
            inputs: (rows, inputs)
            outputs: (rows, outputs) from `create_gmm_outputs`.
            config: The configuration.
            component_count: Used unless `config.gmm.mixtures` is set.
            input_noise: Regularising noise variance, as a fraction of the inputs' mean variance.
            member_count: Number of mixtures to average.
        """
        rows = np.hstack([inputs, outputs])
        settings = config.gmm
        noise_variance = input_noise * float(inputs.var(axis=0).mean()) * settings.regularised
        prior_rows, temperature = (PRIOR_ROWS, TEMPERATURE) if settings.regularised else (0, 1.0)

        def fit_member(seed: int) -> MixtureRegression:
            joint = fit_mixture(
                rows,
                settings.mixtures or component_count,
                prior_rows=prior_rows,
                iteration_count=settings.iterations,
                seed=seed,
            )
            return MixtureRegression.from_joint(
                joint, inputs.shape[1], input_noise=noise_variance, temperature=temperature
            )

        return cls(thread_map(fit_member, range(config.seed, config.seed + member_count)), settings.trajectory)

    @property
    def component_count(self) -> int:
        return len(self.members[0].coefficients)

    def predict(self, inputs: Array) -> Array:
        """Return the (frames, dimensions) static outputs for the consecutive (frames, inputs) `inputs`."""
        means, variances = np.mean([member.predict(inputs) for member in self.members], axis=0)
        return generate_trajectory(means, variances) if self.trajectory else means
