import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from vctool.arrays import softmax
from vctool.learning.mixture import MixtureRegression, fit_mixture, run_m_step


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return np.vstack([rng.normal(size=(300, 4)) @ rng.normal(size=(4, 4)) + 2 * k for k in range(3)]).astype(np.float32)


@pytest.mark.filterwarnings("ignore:Best performing")
def test_em_step_matches_scikit_learn(data):
    initial = fit_mixture(data, 3, prior_rows=50, iteration_count=0, seed=0)
    actual = run_m_step(data, softmax(initial.build_density().compute_log_joint(data)), prior_rows=0)
    initial_parameters = {
        "weights_init": initial.weights,
        "means_init": initial.means,
        "precisions_init": np.linalg.inv(initial.covariances),
    }
    expected = GaussianMixture(3, max_iter=1, **initial_parameters).fit(data.astype(float))
    assert np.allclose(actual.weights, expected.weights_, atol=1e-4)
    assert np.allclose(actual.means, expected.means_, atol=1e-3)
    assert np.allclose(actual.covariances, expected.covariances_, atol=1e-2)


def test_regression_matches_the_conditional_gaussian_formula(data):
    joint = fit_mixture(data, 3, prior_rows=10, iteration_count=5, seed=0)
    inputs = data[::50, :2]
    weights = []
    means = []
    for weight, mean, covariance in zip(joint.weights, joint.means, joint.covariances, strict=True):
        weights.append(weight * multivariate_normal(mean[:2], covariance[:2, :2]).pdf(inputs))
        means.append(mean[2:] + (inputs - mean[:2]) @ np.linalg.inv(covariance[:2, :2]) @ covariance[:2, 2:])
    expected = np.einsum("kn,knd->nd", weights / np.sum(weights, axis=0), means)
    assert np.allclose(MixtureRegression.from_joint(joint, 2).predict(inputs)[0], expected, atol=5e-3)


@pytest.mark.parametrize("prior_rows", [0, 100])
def test_more_components_than_samples_gives_a_finite_density(data, prior_rows):
    mixture = fit_mixture(data[:5], 16, prior_rows=prior_rows, iteration_count=3, seed=0)
    assert np.isfinite(mixture.build_density().compute_log_joint(data)).all()
