"""A small multilayer perceptron for regression, trained by Adam in single precision, and the scaling of its inputs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from vctool.arrays import Array, require_shape

NOISE_POOL_ROWS = 4096
BATCH_ROWS = 256
LEARNING_RATE = 3e-3


@dataclass
class InputScaling:
    """Centring and scaling of a network's inputs, by the (inputs,) arrays `mean` and `scale`."""

    mean: Array
    scale: Array

    def __post_init__(self) -> None:
        require_shape("input mean", self.mean, None)
        require_shape("input scale", self.scale, len(self.mean))

    @classmethod
    def fit(cls, inputs: Array, exponent: float) -> Self:
        """Divide each column of the (rows, inputs) `inputs` by its deviation to the power of `exponent`.

        An exponent of 1 standardises, and a smaller one leaves low-variance columns less weight. The scaled columns
        have a mean variance of 1.
        """
        deviation = inputs.std(axis=0) + 1e-6
        scale = deviation**-exponent
        scale /= np.sqrt(np.mean((deviation * scale) ** 2))
        return cls(inputs.mean(axis=0), scale)

    def scale_inputs(self, inputs: Array) -> Array:
        """Return the (rows, inputs) `inputs`, centred and scaled."""
        return (inputs - self.mean) * self.scale


@dataclass
class Network:
    """A ReLU network with a linear output layer. Each layer has (inputs, outputs) weights and (outputs,) biases."""

    weights: list[Array]
    biases: list[Array]

    def predict(self, inputs: Array) -> Array:
        """Return the (rows, outputs) predictions for the (rows, inputs) `inputs`."""
        return self.compute_activations(inputs.astype(np.float32, copy=False))[-1]

    def compute_activations(self, inputs: Array, masks: list[Array] | None = None) -> list[Array]:
        """Return `inputs` and each layer's output. The dropout `masks` multiply the hidden layers."""
        layers = [inputs]
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            layer = layers[-1] @ weight
            layer += bias
            if index < len(self.weights) - 1:
                np.maximum(layer, 0, out=layer)
                if masks:
                    layer *= masks[index]
            layers.append(layer)
        return layers

    def compute_gradients(self, inputs: Array, targets: Array, masks: list[Array], gradients: Network) -> float:
        """Backpropagate into the arrays of `gradients`, and return the loss.

        The loss is the mean Euclidean distance to `targets`, which is more robust to outliers than its square.
        """
        layers = self.compute_activations(inputs, masks)
        error = layers[-1] - targets
        distances = np.sqrt(np.einsum("ij,ij->i", error, error) + 1e-3)
        error /= distances[:, None] * len(error)
        for index in reversed(range(len(self.weights))):
            np.matmul(layers[index].T, error, out=gradients.weights[index])
            error.sum(axis=0, out=gradients.biases[index])
            if index:
                error = error @ self.weights[index].T
                error *= masks[index - 1]
                error *= layers[index] > 0
        return float(distances.mean())


def _allocate_network(sizes: list[int]) -> tuple[Array, Network]:
    """Return a zero vector and a network of layer `sizes` whose arrays are views of it, for one-step updates."""
    shapes = list(pairwise(sizes))
    ends = np.cumsum([rows * columns for rows, columns in shapes] + sizes[1:])
    vector = np.zeros(ends[-1], np.float32)
    parts = np.split(vector, ends[:-1])
    weights = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
    return vector, Network(weights, parts[len(shapes) :])


def fit_network(
    inputs: Array,
    targets: Array,
    *,
    hidden_sizes: list[int],
    step_count: int,
    input_noise: Array | float,
    dropout: float,
    weight_decay: float,
    seed: int,
) -> Network:
    """Fit a network to the (rows, inputs) `inputs`, which should be scaled, and the (rows, outputs) `targets`.

    Args:
        hidden_sizes: Width of each hidden layer.
        step_count: Number of Adam steps. The learning rate warms up and then decays linearly.
        input_noise: Standard deviation of the Gaussian noise that is added to the inputs.
        dropout: Probability of dropping a hidden unit.
        weight_decay: Decoupled weight decay, relative to the learning rate.
        seed: Seed of the initial weights, batches and noise.
    """
    rng = np.random.default_rng(seed)
    inputs = inputs.astype(np.float32, copy=False)
    targets = targets.astype(np.float32, copy=False)
    sizes = [inputs.shape[1], *hidden_sizes, targets.shape[1]]
    parameters, network = _allocate_network(sizes)
    gradient, gradients = _allocate_network(sizes)
    for weight in network.weights[:-1]:
        weight[:] = rng.normal(0, np.sqrt(1 / len(weight)), weight.shape)
    # Noise is drawn once, as drawing it at each step would cost more than the matrix products.
    noise = (rng.standard_normal((NOISE_POOL_ROWS, sizes[0])) * input_noise).astype(np.float32)
    mask_pools = [
        ((rng.random((NOISE_POOL_ROWS, size)) >= dropout) / (1 - dropout)).astype(np.float32) for size in hidden_sizes
    ]
    momentum = np.zeros_like(parameters)
    second_moment = np.full_like(parameters, 1e-16)
    for step in range(1, step_count + 1):
        rows = rng.integers(len(inputs), size=BATCH_ROWS)
        noise_window, *mask_windows = (
            slice(start, start + BATCH_ROWS)
            for start in rng.integers(NOISE_POOL_ROWS - BATCH_ROWS, size=len(hidden_sizes) + 1)
        )
        masks = [pool[window] for pool, window in zip(mask_pools, mask_windows, strict=True)]
        network.compute_gradients(inputs[rows] + noise[noise_window], targets[rows], masks, gradients)
        gradient += 1e-12  # keeps the averages of unused weights out of the slow subnormal range
        momentum += 0.1 * (gradient - momentum)
        second_moment += 0.01 * (gradient * gradient - second_moment)
        learning_rate = LEARNING_RATE * min(step / 30, (step_count + 1 - step) / step_count)
        parameters *= 1 - learning_rate * weight_decay
        parameters -= learning_rate * (1 - 0.99**step) ** 0.5 * momentum / (np.sqrt(second_moment) + 1e-8)
    return Network([weight.copy() for weight in network.weights], [bias.copy() for bias in network.biases])
