"""Linear and kernel ridge regression, and regression by a posterior over prototypes."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array, select_even_indices, softmax
from vctool.learning.kernels import Kernel

BLOCK_ROWS = 2048
PROTOTYPE_BLOCK_ROWS = 256


def fit_ridge(inputs: Array, targets: Array, *, penalty: float = 0.0, relative_penalty: float = 0.0) -> Array:
    """Return the (inputs, outputs) coefficients of a ridge regression without an intercept.

    Args:
        inputs: (rows, inputs)
        targets: (rows, outputs)
        penalty: Added to the diagonal of the Gram matrix.
        relative_penalty: Also added, as a multiple of the mean of that diagonal.
    """
    gram = inputs.T @ inputs
    return solve_ridge(gram, inputs.T @ targets, penalty + relative_penalty * gram.trace() / len(gram) + 1e-9)


def solve_ridge(gram: Array, cross_moment: Array, penalty: float) -> Array:
    """Return the coefficients for the `gram` matrix X^T X and the `cross_moment` X^T Y."""
    return np.linalg.solve(gram + penalty * np.eye(len(gram)), cross_moment)


@dataclass
class KernelRidge:
    """RBF kernel ridge regression on a bounded set of centres, so that fitting is linear in the number of rows.

    Attributes:
        centres: (centres, inputs)
        precision: Of the kernel.
        weights: (centres, outputs)
        mean: (outputs,) mean of the targets.
    """

    centres: Array
    precision: float
    weights: Array
    mean: Array

    @classmethod
    def fit(cls, inputs: Array, targets: Array, *, centre_count: int, sharpness: float, penalty: float) -> KernelRidge:
        """Fit with at most `centre_count` evenly spaced rows of `inputs` as centres, and the ridge `penalty`.

        The kernel falls to exp(-`sharpness`) at the RMS distance of the inputs from their mean.
        """
        centres = inputs[select_even_indices(len(inputs), centre_count)].astype(np.float32)
        mean = targets.mean(axis=0)
        precision = 2 * sharpness / (float(inputs.var(axis=0).sum()) + 1e-9)
        kernel = Kernel(precision)
        gram = penalty * (kernel(centres, centres).astype(np.float64) + 1e-2 * np.eye(len(centres)))
        cross_moment = np.zeros((len(centres), targets.shape[1]))
        for start in range(0, len(inputs), BLOCK_ROWS):
            block = kernel(inputs[start : start + BLOCK_ROWS], centres)
            gram += block.T @ block
            cross_moment += block.T @ (targets[start : start + BLOCK_ROWS] - mean)
        return cls(centres, precision, np.linalg.solve(gram, cross_moment).astype(np.float32), mean)

    def predict(self, inputs: Array) -> Array:
        """Return the (rows, outputs) predictions for the (rows, inputs) `inputs`."""
        return Kernel(self.precision)(inputs, self.centres) @ self.weights + self.mean


@dataclass
class PrototypeRegression:
    """The conditional mean under a mixture with one component for each prototype and a shared covariance.

    Attributes:
        score_weights: (inputs, prototypes) linear term of the tempered log posterior.
        biases: (prototypes,) its constant term.
        offsets: (prototypes, outputs) intercept of each component.
        coefficients: (inputs, outputs) linear map that all components share.
        variances: (outputs,) conditional variances.
    """

    score_weights: Array
    biases: Array
    offsets: Array
    coefficients: Array
    variances: Array

    @classmethod
    def from_prototypes(
        cls, inputs: Array, targets: Array, covariance: Array, temperature: float
    ) -> PrototypeRegression:
        """Create the regression for prototypes that are the rows of `inputs` and `targets`.

        `covariance` is of the two concatenated, and `temperature` divides the log posterior.
        """
        input_count = inputs.shape[1]
        input_covariance = covariance[:input_count, :input_count]
        cross_covariance = covariance[:input_count, input_count:]
        coefficients = np.linalg.solve(input_covariance, cross_covariance)
        score_weights = np.linalg.solve(input_covariance, inputs.T) / temperature
        biases = -np.einsum("ki,ik->k", inputs, score_weights) / 2
        variances = covariance.diagonal()[input_count:] - (cross_covariance * coefficients).sum(axis=0) + 1e-9
        offsets = targets - inputs @ coefficients
        return cls(*(array.astype(np.float32) for array in (score_weights, biases, offsets, coefficients, variances)))

    def predict(self, inputs: Array) -> Array:
        """Return the (rows, outputs) conditional means for the (rows, inputs) `inputs`."""
        inputs = inputs.astype(np.float32)
        blocks = np.split(inputs, range(PROTOTYPE_BLOCK_ROWS, len(inputs), PROTOTYPE_BLOCK_ROWS))
        offsets = np.vstack([softmax(rows @ self.score_weights + self.biases) @ self.offsets for rows in blocks])
        return offsets + inputs @ self.coefficients
