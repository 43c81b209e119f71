"""The two-factor GP-LVM's likelihood and posterior, without ever forming its kernel matrix.

Sun, Zhang, Cao, Yang and Sun, "Voice Conversion Using A Two-Factor Gaussian Process Latent Variable
Model"; equation numbers are theirs. Observations are (styles, contents, dimensions), and each dimension
has the covariance K_style (x) K_content + noise * I (12).

K_content is written as P P^T with orthogonal columns, through inducing points taken from the contents.
With the eigenvectors of K_style, that diagonalises the whole matrix, at a cost linear in the contents.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from vctool.arrays import Array
from vctool.learning.kernels import Kernel

RANK_TOLERANCE = 1e-9


@dataclass
class Latents:
    """The latent variables and hyperparameters.

    Attributes:
        styles: (styles, style dimensions)
        contents: (contents, content dimensions)
        style_kernel: The kernel on styles.
        content_kernel: The kernel on contents.
        noise: The observation noise's variance, 1 / beta.
    """

    styles: Array
    contents: Array
    style_kernel: Kernel
    content_kernel: Kernel
    noise: float

    def to_vector(self) -> Array:
        """Return the optimiser's vector: styles, contents, and the logs of the two precisions and the noise."""
        hyperparameters = [self.style_kernel.precision or 1, self.content_kernel.precision or 1, self.noise]
        return np.concatenate([self.styles.ravel(), self.contents.ravel(), np.log(hyperparameters)])

    def from_vector(self, vector: Array) -> Latents:
        """Return latents of this shape and these kernel types with the values of `vector`, as from `to_vector`."""
        styles, contents, log_hyperparameters = np.split(vector, [self.styles.size, -3])
        style_precision, content_precision, noise = np.exp(log_hyperparameters).tolist()
        return Latents(
            styles.reshape(self.styles.shape),
            contents.reshape(self.contents.shape),
            Kernel(self.style_kernel.precision and style_precision),
            Kernel(self.content_kernel.precision and content_precision),
            noise,
        )


class Posterior:
    """The posterior for the (styles, contents, dimensions) `observations` under `latents`.

    `candidates` are the indices of the contents that may be inducing points. With all of them, inference is exact. A
    pivoted Cholesky factorisation drops those that the others explain to within RANK_TOLERANCE.
    """

    def __init__(self, latents: Latents, observations: Array, candidates: Array) -> None:
        self.latents = latents
        kernel = latents.content_kernel
        points = latents.contents[candidates]
        gram = kernel(points, points)
        (pivoted_cholesky,) = lapack.get_lapack_funcs(["pstrf"], dtype=np.float64)
        factor, pivots, rank, _ = pivoted_cholesky(gram.T, tol=RANK_TOLERANCE * gram.diagonal().max(), lower=True)
        self.inducing_indices = candidates[pivots[:rank] - 1]
        self.inducing_points = latents.contents[self.inducing_indices]
        self.cross_kernel = kernel(latents.contents, self.inducing_points)
        whitener = solve_triangular(factor[:rank, :rank], np.eye(rank), lower=True, check_finite=False).T
        features = self.cross_kernel @ whitener
        self.content_eigenvalues, rotation = np.linalg.eigh(features.T @ features)
        self.basis_projection = whitener @ rotation  # k(x, inducing_points) @ basis_projection is a row of P
        self.basis = features @ rotation

        self.style_matrix = latents.style_kernel(latents.styles, latents.styles)
        style_eigenvalues, self.style_eigenvectors = np.linalg.eigh(self.style_matrix)
        self.style_eigenvalues = np.maximum(style_eigenvalues, 0)[:, None]
        # The (styles, rank) eigenvalues of the whole covariance.
        self.eigenvalues = self.style_eigenvalues * np.maximum(self.content_eigenvalues, 0) + latents.noise
        self.rotated = np.tensordot(self.style_eigenvectors.T, observations, 1)
        self.projected = self.basis.T @ self.rotated / self.eigenvalues[:, :, None]  # P^T K^-1 Y
        residuals = self.rotated - self.basis @ (self.style_eigenvalues[:, :, None] * self.projected)
        self.solved = residuals / latents.noise  # K^-1 Y

    def compute_quadratic_terms(self) -> Array:
        """Return the (dimensions,) y^T K^-1 y."""
        return np.einsum("scd,scd->d", self.rotated, self.solved)

    def compute_negative_log_likelihood(self) -> float:
        """Return equation 14, for observations that are already scaled."""
        style_count, content_count, dimension_count = self.rotated.shape
        noise = self.latents.noise
        log_determinant = style_count * content_count * np.log(2 * np.pi * noise)
        log_determinant += np.log(self.eigenvalues / noise).sum()
        return float(dimension_count * log_determinant + self.compute_quadratic_terms().sum()) / 2

    def compute_gradient(self) -> Array:
        """Return the gradient of the negative log likelihood, in the layout of `Latents.to_vector`."""
        latents = self.latents
        style_count, content_count, dimension_count = self.rotated.shape
        basis_gradient = dimension_count * self.basis * (self.style_eigenvalues / self.eigenvalues).sum(axis=0)
        for eigenvalue, solved, projected in zip(self.style_eigenvalues, self.solved, self.projected, strict=True):
            basis_gradient -= solved @ (eigenvalue * projected.T)
        cross_gradient = basis_gradient @ self.basis_projection.T
        gram_gradient = -self.basis_projection @ (self.basis.T @ cross_gradient) / 2
        kernel = latents.content_kernel
        points = self.inducing_points
        content_gradient, point_gradient, cross_precision_gradient = kernel.compute_gradients(
            latents.contents, points, self.cross_kernel, cross_gradient
        )
        row_gradient, column_gradient, gram_precision_gradient = kernel.compute_gradients(
            points, points, self.cross_kernel[self.inducing_indices], gram_gradient
        )
        content_gradient[self.inducing_indices] += point_gradient + row_gradient + column_gradient

        flat = self.projected.reshape(style_count, -1)
        inner = dimension_count * np.diag((self.content_eigenvalues / self.eigenvalues).sum(axis=1)) - flat @ flat.T
        style_matrix_gradient = self.style_eigenvectors @ inner @ self.style_eigenvectors.T / 2
        style_gradients = latents.style_kernel.compute_gradients(
            latents.styles, latents.styles, self.style_matrix, style_matrix_gradient
        )

        null_space_size = style_count * (content_count - len(self.content_eigenvalues))
        trace = null_space_size / latents.noise + (1 / self.eigenvalues).sum()
        noise_gradient = latents.noise * (dimension_count * trace - np.vdot(self.solved, self.solved)) / 2
        hyperparameters = [style_gradients[2], cross_precision_gradient + gram_precision_gradient, noise_gradient]
        return np.concatenate(
            [(style_gradients[0] + style_gradients[1]).ravel(), content_gradient.ravel(), hyperparameters]
        )

    def compute_weights(self) -> Array:
        """Return the (styles, rank, dimensions) weights: the mean (21) in a style is a row of P times its matrix."""
        return np.tensordot(self.style_eigenvectors, self.style_eigenvalues[:, :, None] * self.projected, 1)

    def compute_explained_variance(self) -> Array:
        """Return the (styles, rank) factors on the squares of a row of P whose sum reduces the prior variance."""
        return self.style_eigenvectors**2 @ (self.style_eigenvalues**2 * self.content_eigenvalues / self.eigenvalues)
