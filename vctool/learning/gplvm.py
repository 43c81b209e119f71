"""Fitting and inference for a two-factor GP-LVM. `kronecker` cites the paper that the equation numbers refer to."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array, compute_principal_axes, compute_squared_distances, select_even_indices
from vctool.learning.kernels import Kernel
from vctool.learning.kronecker import Latents, Posterior
from vctool.learning.regression import fit_ridge

KERNELS = {  # (style, content) at their starting precision; equations 23, 24 and 25
    "bilinear": (Kernel(None), Kernel(None)),
    "linear-rbf": (Kernel(None), Kernel(1.0)),
    "dual-rbf": (Kernel(1.0), Kernel(1.0)),
}
MAX_LOG_HYPERPARAMETER = 10.0  # so that a long line-search step cannot overflow


def _minimise_objective(objective: Callable[[Array], tuple[float, Array]], start: Array, step_count: int) -> Array:
    """Return the point after at most `step_count` L-BFGS steps. `objective` returns a value and a gradient."""
    from scipy.optimize import minimize  # slow to import, and most conversions never need it

    return minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": step_count}).x


@dataclass
class GpLvm:
    """A fitted model, with what prediction needs of its posterior.

    Attributes:
        latents: The latent variables and hyperparameters.
        means: (styles, dimensions) mean observation of each style.
        scales: (dimensions,) omega in equation 8.
        inducing_points: (points, content dimensions)
        basis_projection: (points, rank) from kernel values at the inducing points to the basis P.
        weights: (styles, rank, dimensions) from the basis to the scaled predictive mean.
        explained_variance: (styles, rank) from the squared basis to the reduction of the prior variance.
    """

    latents: Latents
    means: Array
    scales: Array
    inducing_points: Array
    basis_projection: Array
    weights: Array
    explained_variance: Array

    def compute_basis(self, contents: Array) -> Array:
        """Return the (rows, rank) rows of P for the (rows, content dimensions) `contents`."""
        return self.latents.content_kernel(contents, self.inducing_points) @ self.basis_projection

    def reconstruct(self, contents: Array, blend: Array) -> Array:
        """Return the (rows, dimensions) predictive mean (21) for `contents`, at the styles' mean under `blend`."""
        styles = self.latents.styles
        kernel = self.latents.style_kernel
        style_weights = blend
        if blend.max() != 1:
            style_weights = self._solve_style_weights(kernel((blend @ styles)[None], styles)[0])
        weights = np.tensordot(style_weights, self.weights, 1)
        return self.compute_basis(contents) @ weights / self.scales + blend @ self.means

    def _solve_style_weights(self, covariances: Array) -> Array:
        styles = self.latents.styles
        return np.linalg.lstsq(self.latents.style_kernel(styles, styles), covariances, rcond=1e-9)[0]

    def _predict_moments(self, contents: Array, basis: Array, style: int) -> tuple[Array, Array]:
        """Return the scaled predictive mean, and the predictive variance (20) with the noise included."""
        prior = self._compute_style_variance(style) * self.latents.content_kernel.compute_diagonal(contents)[0]
        variance = np.maximum(prior - basis**2 @ self.explained_variance[style], 0) + self.latents.noise
        return basis @ self.weights[style], variance

    def _compute_style_variance(self, style: int) -> float:
        return float(self.latents.style_kernel.compute_diagonal(self.latents.styles)[0][style])

    def compute_predictive_cost(self, contents: Array, observed: dict[int, Array]) -> tuple[float, Array]:
        """Return the negative log of equation 20 summed over frames, and its gradient with respect to `contents`.

        `observed` has the (rows, dimensions) observations of each style, by index.
        """
        kernel = self.latents.content_kernel
        cross = kernel(contents, self.inducing_points)
        basis = cross @ self.basis_projection
        cost = 0.0
        basis_gradient = np.zeros_like(basis)
        gradient = np.zeros_like(contents)
        for style, rows in observed.items():
            mean, variance = self._predict_moments(contents, basis, style)
            error = mean - (rows - self.means[style]) * self.scales
            squared_error = (error**2).sum(axis=1)
            cost += (rows.shape[1] * np.log(variance) + squared_error / variance).sum() / 2
            variance_gradient = ((rows.shape[1] - squared_error / variance) / (2 * variance))[:, None]
            mean_term = (error / variance[:, None]) @ self.weights[style].T
            basis_gradient += mean_term - 2 * variance_gradient * basis * self.explained_variance[style]
            gradient += variance_gradient * self._compute_style_variance(style) * kernel.compute_diagonal(contents)[1]
        cross_gradient = basis_gradient @ self.basis_projection.T
        return cost, gradient + kernel.compute_gradients(contents, self.inducing_points, cross, cross_gradient)[0]

    def infer_contents(self, observed: dict[int, Array], step_count: int = 30) -> Array:
        """Return the most likely content of each row of `observed`, by L-BFGS from the nearest training content."""
        candidates = self.latents.contents[select_even_indices(len(self.latents.contents), 2000)]
        basis = self.compute_basis(candidates)
        distances = []
        for style, rows in observed.items():
            distances.append(
                compute_squared_distances((rows - self.means[style]) * self.scales, basis @ self.weights[style])
            )
        start = candidates[np.sum(distances, axis=0).argmin(axis=1)]

        def evaluate_objective(vector: Array) -> tuple[float, Array]:
            cost, gradient = self.compute_predictive_cost(vector.reshape(start.shape), observed)
            return cost, gradient.ravel()

        return _minimise_objective(evaluate_objective, start.ravel(), step_count).reshape(start.shape)

    def add_style(self, contents: Array, rows: Array) -> GpLvm:
        """Return a copy with a new style, whose observations at the known `contents` are the (rows, dimensions) `rows`.

        Only the new latent, mean and weights are fitted. Conditioned on the known styles, the new style's function is a
        linear combination of theirs plus an independent Gaussian process.
        """
        from scipy.optimize import minimize

        styles = self.latents.styles
        kernel = self.latents.style_kernel
        noise = self.latents.noise
        basis = self.compute_basis(contents)
        centred = basis - basis.mean(axis=0)
        scaled = (rows - rows.mean(axis=0)) * self.scales
        eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
        cross_moments = eigenvectors.T @ centred.T @ scaled

        def fit_weights(style: Array) -> tuple[float, Array]:
            covariances = kernel(style[None], styles)[0]
            style_weights = self._solve_style_weights(covariances)
            residual_variance = max(kernel.compute_diagonal(style[None])[0][0] - style_weights @ covariances, 1e-6)
            inherited = np.tensordot(style_weights, self.weights, 1)
            residual_moments = cross_moments - eigenvalues[:, None] * (eigenvectors.T @ inherited)
            gains = residual_variance / (residual_variance * eigenvalues + noise)
            squared_error = np.square(scaled - centred @ inherited).sum()
            quadratic_term = (squared_error - gains @ (residual_moments**2).sum(axis=1)) / noise
            cost = (rows.shape[1] * np.log1p(residual_variance * eigenvalues / noise).sum() + quadratic_term) / 2
            return cost / rows.size, inherited + eigenvectors @ (gains[:, None] * residual_moments)

        # An additional latent dimension lets the new style differ from every combination of the others.
        styles = np.pad(styles, ((0, 0), (0, 1)))
        start = np.append(styles.mean(axis=0)[:-1], 0.3)
        style = minimize(lambda point: fit_weights(point)[0], start, method="L-BFGS-B", options={"maxiter": 30}).x
        weights = fit_weights(style)[1]
        mean = rows.mean(axis=0) - basis.mean(axis=0) @ weights / self.scales
        # The new style's explained variance is the others' minimum, relative to the prior variances.
        variances = kernel.compute_diagonal(np.vstack([styles, style]))[0]
        explained_variance = (self.explained_variance / variances[:-1, None]).min(axis=0) * variances[-1]
        return replace(
            self,
            latents=replace(self.latents, styles=np.vstack([styles, style])),
            means=np.vstack([self.means, mean]),
            weights=np.concatenate([self.weights, weights[None]]),
            explained_variance=np.vstack([self.explained_variance, explained_variance]),
        )


def initialise_latents(centred: Array, kernel: str, style_dimensions: int, content_dimensions: int) -> Latents:
    """Return initial latents for the (styles, contents, dimensions) `centred` observations, by PCA on each factor."""
    by_content = centred.transpose(1, 0, 2).reshape(centred.shape[1], -1)
    contents = by_content @ compute_principal_axes(by_content, content_dimensions)
    contents /= np.sqrt(contents.var(axis=0).sum()) + 1e-12
    # Centring across styles would make two styles opposites, and a linear kernel would stay at rank 1.
    by_style = centred.reshape(len(centred), -1)
    eigenvalues, eigenvectors = np.linalg.eigh(by_style @ by_style.T)
    styles = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0) / (eigenvalues.mean() + 1e-12))
    styles = styles[:, ::-1][:, :style_dimensions]
    styles = np.pad(styles, ((0, 0), (0, style_dimensions - styles.shape[1])))
    return Latents(styles, contents, *KERNELS[kernel], noise=float(np.exp(-1)))


def _impute_missing(centred: Array, present: Array) -> Array:
    """Fill the cells of `centred` that are not `present`, in place, by ridge regression on the most complete style."""
    reference = centred[present.sum(axis=1).argmax()]
    for style in np.flatnonzero(~present.all(axis=1)):
        coefficients = fit_ridge(reference[present[style]], centred[style, present[style]], relative_penalty=0.1)
        centred[style, ~present[style]] = reference[~present[style]] @ coefficients
    return centred


def fit_gplvm(
    observations: Array,
    present: Array,
    *,
    kernel: str,
    style_dimensions: int,
    content_dimensions: int,
    inducing_points: int | None,
    rounds: int,
    steps: int,
) -> GpLvm:
    """Fit a model by alternating the closed form of the scales with L-BFGS on all other parameters.

    Args:
        observations: (styles, contents, dimensions)
        present: (styles, contents) mask of the observed cells. The others are re-estimated in each round.
        kernel: A key of KERNELS.
        style_dimensions: Dimension of the style latents.
        content_dimensions: Dimension of the content latents.
        inducing_points: Maximum number of inducing points. With None, inference is exact.
        rounds: Number of alternations.
        steps: Maximum number of L-BFGS steps in each round.
    """
    means = np.array([rows[mask].mean(axis=0) for rows, mask in zip(observations, present, strict=True)], np.float64)
    centred = _impute_missing((observations - means[:, None]) * present[:, :, None], present)
    latents = initialise_latents(centred, kernel, style_dimensions, content_dimensions)
    content_count = len(latents.contents)
    candidates = select_even_indices(content_count, inducing_points or content_count)
    variance_floor = 1e-4 * centred.var() + 1e-12  # a constant dimension would get an infinite scale
    # A content affects a few cells and every other parameter affects all, so their curvatures are equalised.
    preconditioner = np.full(len(latents.to_vector()), content_count**-0.5)
    preconditioner[latents.styles.size : -3] = 1

    def estimate_scales() -> Array:
        posterior = Posterior(latents, centred, candidates)
        if not present.all():
            centred[~present] = (posterior.basis @ posterior.compute_weights())[~present]
        return np.sqrt(1 / (posterior.compute_quadratic_terms() / present.size + variance_floor))

    def evaluate_objective(vector: Array) -> tuple[float, Array]:
        vector = vector * preconditioner
        vector[-3:] = np.clip(vector[-3:], -MAX_LOG_HYPERPARAMETER, MAX_LOG_HYPERPARAMETER)
        posterior = Posterior(latents.from_vector(vector), scaled, candidates)
        return posterior.compute_negative_log_likelihood(), posterior.compute_gradient() * preconditioner

    for _ in range(rounds):
        scaled = centred * estimate_scales()
        vector = _minimise_objective(evaluate_objective, latents.to_vector() / preconditioner, steps) * preconditioner
        vector[-3:] = np.clip(vector[-3:], -MAX_LOG_HYPERPARAMETER, MAX_LOG_HYPERPARAMETER)
        latents = latents.from_vector(vector)
    scales = estimate_scales()
    posterior = Posterior(latents, centred * scales, candidates)
    return GpLvm(
        latents,
        means,
        scales,
        posterior.inducing_points,
        posterior.basis_projection,
        posterior.compute_weights(),
        posterior.compute_explained_variance(),
    )
