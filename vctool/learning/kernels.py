"""Covariance functions on latent points, each with the gradient of sum(weights * matrix)."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array, compute_squared_distances


@dataclass(frozen=True)
class Kernel:
    """The RBF kernel exp(-precision / 2 * |a - b|^2), or the linear kernel a . b if `precision` is None."""

    precision: float | None

    def __call__(self, a: Array, b: Array) -> Array:
        """Return the (m, n) kernel matrix of the points `a` (m, dimensions) and `b` (n, dimensions)."""
        if self.precision is None:
            return a @ b.T
        exponent = compute_squared_distances(a, b)
        exponent *= -self.precision / 2
        return np.exp(np.maximum(exponent, -60, out=exponent), out=exponent)  # no subnormal numbers

    def compute_diagonal(self, a: Array) -> tuple[Array, Array]:
        """Return k(x, x) for each of the (m, dimensions) points `a`, and its (m, dimensions) gradient."""
        if self.precision is None:
            return (a * a).sum(axis=1), 2 * a
        return np.ones(len(a)), np.zeros_like(a)

    def compute_gradients(self, a: Array, b: Array, matrix: Array, weights: Array) -> tuple[Array, Array, float]:
        """Return the gradients of sum(`weights` * `matrix`) with respect to `a`, `b` and the log precision.

        `matrix` is this kernel on (a, b), and `weights` has the same (m, n) shape.
        """
        if self.precision is None:
            return weights @ b, weights.T @ a, 0.0
        weighted = weights * matrix
        a_gradient = self.precision * (weighted @ b - weighted.sum(axis=1)[:, None] * a)
        b_gradient = self.precision * (weighted.T @ a - weighted.sum(axis=0)[:, None] * b)
        # Scaling every point is the same as scaling the precision.
        return a_gradient, b_gradient, float((a_gradient * a).sum() + (b_gradient * b).sum()) / 2
