"""Full-covariance Gaussian mixtures, and regression through a joint mixture."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array, fit_kmeans, softmax

BLOCK_ROWS = 512  # keeps the (rows, mixtures * dimensions) product in the processor's cache
NEGLIGIBLE_WEIGHT = 1e-4


@dataclass
class Density:
    """A mixture in a form in which one matrix product scores every component.

    Attributes:
        whiteners: (dimensions + 1, components * dimensions) inverse Cholesky factors. The last row subtracts the means.
        log_scales: (components,) log weights plus log normalising constants.
    """

    whiteners: Array
    log_scales: Array

    def compute_log_joint(self, data: Array) -> Array:
        """Return the (rows, components) log p(row, component) for the (rows, dimensions) `data`."""
        padded = np.ones((len(data), data.shape[1] + 1), np.float32)
        padded[:, :-1] = data
        scores = np.empty((len(data), len(self.log_scales)), np.float32)
        for start in range(0, len(data), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            whitened = (padded[rows] @ self.whiteners).reshape(-1, scores.shape[1], data.shape[1])
            scores[rows] = np.einsum("nkd,nkd->nk", whitened, whitened)
        return self.log_scales - 0.5 * scores


@dataclass
class Mixture:
    """A Gaussian mixture.

    Attributes:
        weights: (components,)
        means: (components, dimensions)
        covariances: (components, dimensions, dimensions)
    """

    weights: Array
    means: Array
    covariances: Array

    def marginalise(self, columns: slice | Array) -> Mixture:
        """Return the mixture on the dimensions `columns`."""
        return Mixture(self.weights, self.means[:, columns], self.covariances[:, columns][:, :, columns])

    def build_density(self) -> Density:
        """Return this mixture in the form for scoring."""
        factors = np.linalg.cholesky(self.covariances)
        inverses = np.linalg.inv(factors)
        offsets = -np.einsum("kij,kj->ki", inverses, self.means)
        dimension_count = self.means.shape[1]
        whiteners = np.concatenate([inverses, offsets[:, :, None]], axis=2).reshape(-1, dimension_count + 1)
        half_log_determinants = np.log(np.einsum("kii->ki", factors)).sum(axis=1)
        log_scales = np.log(self.weights) - half_log_determinants - dimension_count / 2 * np.log(2 * np.pi)
        return Density(np.ascontiguousarray(whiteners.T, np.float32), log_scales.astype(np.float32))


def run_m_step(data: Array, responsibilities: Array, *, prior_rows: float, variance_floor: float = 1e-6) -> Mixture:
    """Return the mixture for the (rows, dimensions) `data` and the (rows, components) `responsibilities`.

    Each covariance is shrunk towards the pooled one with the weight of `prior_rows` rows, and `variance_floor` is added
    to its diagonal. Empty components are dropped.
    """
    counts = []
    means = []
    scatters = []
    for column in np.ascontiguousarray(responsibilities.T):
        rows = np.flatnonzero(column > NEGLIGIBLE_WEIGHT)
        weights = column[rows]
        members = data[rows]
        if weights.sum() < 0.5:
            continue
        counts.append(float(weights.sum()))
        means.append(weights @ members / counts[-1])
        members -= means[-1]
        members *= np.sqrt(weights)[:, None]
        scatters.append(members.T @ members)
    count_array = np.array(counts)
    scatter = np.array(scatters, np.float64)
    pooled = scatter.sum(axis=0) / count_array.sum()
    covariances = (scatter + prior_rows * pooled) / (count_array + prior_rows)[:, None, None]
    # Single-precision rounding can make a singular scatter matrix indefinite.
    covariances += np.eye(len(pooled)) * (variance_floor + 1e-5 * np.einsum("kii->ki", covariances)[:, None])
    return Mixture(count_array / count_array.sum(), np.array(means, np.float64), covariances)


def fit_mixture(data: Array, component_count: int, *, prior_rows: float, iteration_count: int, seed: int) -> Mixture:
    """Fit a mixture to the (rows, dimensions) `data` by expectation-maximisation from k-means with `seed`.

    `prior_rows` is as in `run_m_step`. The result has fewer than `component_count` components if some become empty.
    """
    data = np.ascontiguousarray(data, np.float32)
    labels = fit_kmeans(data, component_count, np.random.default_rng(seed))[1]
    mixture = run_m_step(data, np.eye(component_count, dtype=np.float32)[labels], prior_rows=prior_rows)
    for _ in range(iteration_count if component_count > 1 else 0):
        mixture = run_m_step(data, softmax(mixture.build_density().compute_log_joint(data)), prior_rows=prior_rows)
    return mixture


@dataclass
class MixtureRegression:
    """The conditional p(outputs | inputs) of a joint mixture: a linear map for each component, and a soft gate.

    Attributes:
        gate: The marginal density of the inputs.
        coefficients: (components, inputs, outputs)
        intercepts: (components, outputs)
        variances: (components, outputs) diagonal of the conditional covariances.
        temperature: Divisor of the gate's log posteriors.
    """

    gate: Density
    coefficients: Array
    intercepts: Array
    variances: Array
    temperature: float

    @classmethod
    def from_joint(
        cls, joint: Mixture, input_count: int, *, input_noise: Array | float = 0.0, temperature: float = 1.0
    ) -> MixtureRegression:
        """Condition `joint` on its first `input_count` dimensions, adding noise of variance `input_noise` to them."""
        marginal = joint.marginalise(slice(input_count))
        marginal.covariances = marginal.covariances + np.eye(input_count) * input_noise
        cross = joint.covariances[:, :input_count, input_count:]
        coefficients = np.linalg.solve(marginal.covariances, cross)
        intercepts = joint.means[:, input_count:] - np.einsum("ki,kio->ko", marginal.means, coefficients)
        variances = np.einsum("kii->ki", joint.covariances)[:, input_count:] - (cross * coefficients).sum(axis=1)
        coefficients, intercepts, variances = (
            array.astype(np.float32) for array in (coefficients, intercepts, variances)
        )
        return cls(marginal.build_density(), coefficients, intercepts, variances, temperature)

    def predict(self, inputs: Array) -> tuple[Array, Array]:
        """Return the (rows, outputs) conditional means and mean within-component variances for `inputs`."""
        inputs = np.asarray(inputs, np.float32)
        posteriors = softmax(self.gate.compute_log_joint(inputs) / self.temperature)
        posteriors[posteriors < NEGLIGIBLE_WEIGHT] = 0
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        means = posteriors @ self.intercepts
        for column, component_coefficients in zip(posteriors.T, self.coefficients, strict=True):
            rows = np.flatnonzero(column)
            means[rows] += column[rows, None] * (inputs[rows] @ component_coefficients)
        return means, posteriors @ self.variances
