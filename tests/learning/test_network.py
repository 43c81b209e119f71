import numpy as np
import pytest

from vctool.learning.mlp import Network, fit_network


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network, gradients = (
        Network([rng.normal(size=shape) for shape in [(3, 5), (5, 2)]], [rng.normal(size=size) for size in (5, 2)])
        for _ in range(2)
    )
    batch = rng.normal(size=(7, 3)), rng.normal(size=(7, 2)), [rng.integers(0, 3, (7, 5)).astype(float)]
    loss = network.compute_gradients(*batch, gradients)
    analytic = [array.copy() for array in gradients.weights + gradients.biases]
    for array, gradient in zip(network.weights + network.biases, analytic, strict=True):
        for index in np.ndindex(array.shape):
            array[index] += 1e-7
            assert (network.compute_gradients(*batch, gradients) - loss) / 1e-7 == pytest.approx(
                gradient[index], abs=1e-4
            )
            array[index] -= 1e-7


def test_network_learns_a_nonlinear_function():
    inputs = np.random.default_rng(0).normal(size=(3000, 2))
    targets = np.abs(inputs[:, :1] - inputs[:, 1:])
    options = {
        "hidden_sizes": [32],
        "step_count": 600,
        "input_noise": 0.0,
        "dropout": 0.0,
        "weight_decay": 0.0,
        "seed": 0,
    }
    network = fit_network(inputs[:2000], targets[:2000], **options)
    assert np.abs(network.predict(inputs[2000:]) - targets[2000:]).mean() < 0.05
