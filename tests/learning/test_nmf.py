import numpy as np
import pytest
from scipy.special import kl_div
from sklearn.decomposition import non_negative_factorization
from sklearn.kernel_ridge import KernelRidge as ExactKernelRidge

from vctool.learning.nmf import compute_activations, learn_atoms, normalise_row_sums
from vctool.learning.regression import KernelRidge


@pytest.fixture
def mixture_and_atoms():
    rng = np.random.default_rng(0)
    atoms = normalise_row_sums(rng.gamma(0.3, size=(12, 60)))
    return rng.gamma(0.4, size=(300, 12)) @ atoms * rng.uniform(0.9, 1.1, (300, 60)), atoms


def test_activations_match_scikit_learn(mixture_and_atoms):
    data, atoms = mixture_and_atoms
    options = {"update_H": False, "solver": "mu", "beta_loss": "kullback-leibler", "max_iter": 2000, "tol": 1e-7}
    expected = non_negative_factorization(data, H=atoms.astype(float), n_components=12, **options)[0]
    assert compute_activations(data, atoms, 600) == pytest.approx(expected, abs=0.01)


def test_learned_atoms_have_a_divergence_near_that_of_the_true_atoms(mixture_and_atoms):
    data, atoms = mixture_and_atoms
    true_divergence, initial_divergence, learned_divergence = (
        kl_div(data, compute_activations(data, basis, 100) @ basis).sum()
        for basis in (atoms, normalise_row_sums(data[:16]), learn_atoms(data, data[:16], 400))
    )
    assert learned_divergence < 2 * true_divergence < initial_divergence


def test_kernel_ridge_with_all_samples_as_centres_matches_scikit_learn():
    rng = np.random.default_rng(0)
    inputs, held_out = rng.normal(size=(2, 200, 5)).astype(np.float32)
    outputs = np.sin(inputs[:, :2]) + 3
    model = KernelRidge.fit(inputs, outputs, centre_count=200, sharpness=2.0, penalty=1.0)
    exact = ExactKernelRidge(alpha=1.0, kernel="rbf", gamma=model.precision / 2).fit(inputs, outputs - model.mean)
    assert model.predict(held_out) == pytest.approx(exact.predict(held_out) + model.mean, abs=0.02)
