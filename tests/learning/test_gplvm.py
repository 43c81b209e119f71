import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from vctool.learning.gplvm import KERNELS, GpLvm, fit_gplvm
from vctool.learning.kernels import Kernel
from vctool.learning.kronecker import Latents, Posterior

STYLE_COUNT = 3
CONTENT_COUNT = 12
DIMENSION_COUNT = 4
ALL_INDICES = np.arange(CONTENT_COUNT)
each_kernel = pytest.mark.parametrize("kernel", KERNELS)


def make_small_problem(kernel):
    rng = np.random.default_rng(0)
    style, content = (Kernel(part.precision and rng.uniform(0.5, 1.5)) for part in KERNELS[kernel])
    latents = Latents(rng.normal(size=(STYLE_COUNT, 3)), rng.normal(size=(CONTENT_COUNT, 3)), style, content, 0.3)
    return latents, rng.normal(size=(STYLE_COUNT, CONTENT_COUNT, DIMENSION_COUNT))


def build_model(latents, observations):
    posterior = Posterior(latents, observations, ALL_INDICES)
    parts = (
        posterior.inducing_points,
        posterior.basis_projection,
        posterior.compute_weights(),
        posterior.compute_explained_variance(),
    )
    return GpLvm(latents, np.zeros((STYLE_COUNT, DIMENSION_COUNT)), np.ones(DIMENSION_COUNT), *parts)


def compute_covariance(latents, row_points, column_points):
    """Equations 23 to 25, one pair of (style, content) points at a time."""

    def evaluate_kernel(kernel, a, b):
        return a @ b if kernel.precision is None else np.exp(-kernel.precision / 2 * np.sum((a - b) ** 2))

    return np.array(
        [
            [
                evaluate_kernel(latents.style_kernel, a, b) * evaluate_kernel(latents.content_kernel, x, y)
                for b, y in column_points
            ]
            for a, x in row_points
        ]
    )


def build_dense_covariance(latents):
    points = [(style, content) for style in latents.styles for content in latents.contents]
    return points, compute_covariance(latents, points, points) + latents.noise * np.eye(len(points))


@each_kernel
def test_likelihood_matches_the_dense_computation(kernel):
    latents, observations = make_small_problem(kernel)
    expected = (
        -multivariate_normal(cov=build_dense_covariance(latents)[1])
        .logpdf(observations.reshape(-1, DIMENSION_COUNT).T)
        .sum()
    )
    assert Posterior(latents, observations, ALL_INDICES).compute_negative_log_likelihood() == pytest.approx(expected)


@each_kernel
def test_prediction_matches_the_dense_computation(kernel):
    latents, observations = make_small_problem(kernel)
    model = build_model(latents, observations)
    (points, matrix) = build_dense_covariance(latents)
    rng = np.random.default_rng(1)
    contents = rng.normal(size=(5, 3))
    frames = rng.normal(size=(5, DIMENSION_COUNT))
    for blend in ([0.3, 0.7, 0], [0, 1, 0]):
        new_points = [(blend @ latents.styles, content) for content in contents]
        cross = compute_covariance(latents, new_points, points)
        means = cross @ np.linalg.solve(matrix, observations.reshape(-1, DIMENSION_COUNT))
        np.testing.assert_allclose(model.reconstruct(contents, np.array(blend)), means, atol=1e-6)
    variances = (
        np.diag(compute_covariance(latents, new_points, new_points) - cross @ np.linalg.solve(matrix, cross.T))
        + latents.noise
    )
    expected = (np.log(variances)[:, None] + (frames - means) ** 2 / variances[:, None]).sum() / 2
    assert model.compute_predictive_cost(contents, {1: frames})[0] == pytest.approx(expected)


@each_kernel
@pytest.mark.parametrize("candidates", [ALL_INDICES, ALL_INDICES[::3]], ids=["exact", "inducing"])
def test_training_gradients_match_finite_differences(kernel, candidates):
    latents, observations = make_small_problem(kernel)

    def compute_cost(vector):
        return Posterior(latents.from_vector(vector), observations, candidates).compute_negative_log_likelihood()

    analytic = Posterior(latents, observations, candidates).compute_gradient()
    np.testing.assert_allclose(analytic, approx_fprime(latents.to_vector(), compute_cost, 1e-7), atol=2e-3)


@each_kernel
def test_inference_gradients_match_finite_differences(kernel):
    model = build_model(*make_small_problem(kernel))
    rng = np.random.default_rng(1)
    contents = rng.normal(size=(5, 3))
    observed = {style: rng.normal(size=(5, DIMENSION_COUNT)) for style in (0, 2)}
    numeric = approx_fprime(
        contents.ravel(), lambda x: model.compute_predictive_cost(x.reshape(5, 3), observed)[0], 1e-7
    )
    np.testing.assert_allclose(model.compute_predictive_cost(contents, observed)[1].ravel(), numeric, atol=2e-3)


def make_observations(contents):
    """Four styles along one line, each a smooth function of a one-dimensional content."""
    coefficients = np.random.default_rng(2).normal(size=(2, 3, 12))
    basis = np.column_stack([contents, np.sin(2 * contents), np.cos(2 * contents)])
    return np.array([basis @ (coefficients[0] + 0.5 * style * coefficients[1]) for style in (0, 0.2, 0.7, 1)])


def fit_noisy_model(observations, present):
    noisy = observations + np.random.default_rng(3).normal(0, 0.03, observations.shape)
    sizes = {"style_dimensions": 3, "content_dimensions": 2, "inducing_points": 40, "rounds": 8, "steps": 15}
    return fit_gplvm(noisy * present[:, :, None], present, kernel="dual-rbf", **sizes)


def test_known_styles_and_contents_are_recovered():
    contents = np.linspace(-1.5, 1.5, 80)
    present = np.ones((4, 80), bool)
    present[1, ::2] = False
    model = fit_noisy_model(make_observations(contents), present)
    distances = np.linalg.norm(model.latents.styles - model.latents.styles[0], axis=1)
    assert list(np.argsort(distances)) == [0, 1, 2, 3]
    assert abs(np.corrcoef(model.latents.contents[:, 0], contents)[0, 1]) > 0.9
    held_out = make_observations(np.linspace(-1.4, 1.4, 23))
    converted = model.reconstruct(model.infer_contents({1: held_out[1]}), np.eye(4)[3])
    assert np.std(converted - held_out[3]) < 0.15 * np.std(held_out[1] - held_out[3])


def test_new_style_is_learned_from_few_frames_and_leaves_the_others_unchanged():
    observations = make_observations(np.linspace(-1.5, 1.5, 80))
    model = fit_noisy_model(observations[[0, 1, 3]], np.ones((3, 80), bool))
    contents = model.latents.contents
    extended = model.add_style(contents[::10], observations[2, ::10])
    assert np.std(extended.reconstruct(contents, np.eye(4)[3]) - observations[2]) < 0.1
    np.testing.assert_array_equal(
        extended.reconstruct(contents, np.eye(4)[1]), model.reconstruct(contents, np.eye(3)[1])
    )
