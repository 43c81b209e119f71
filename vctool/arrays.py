"""The `Array` alias, small array operations, and validation of stored shapes."""

import numpy as np

type Array = np.ndarray


def compute_squared_distances(a: Array, b: Array) -> Array:
    """Return the (m, n) squared Euclidean distances between the rows of `a` (m, d) and `b` (n, d)."""
    distances = a @ (-2 * b.T)
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.maximum(distances, 0, out=distances)


def normalise_rows(rows: Array) -> Array:
    """Scale each row to unit Euclidean norm. A zero row stays zero."""
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


def softmax(scores: Array) -> Array:
    """Return the softmax of each row of the (rows, classes) `scores`."""
    # The floor keeps subnormal numbers, which are very slow, out of later products.
    weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -40))
    return weights / weights.sum(axis=1, keepdims=True)


def select_even_indices(item_count: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices into `item_count` items."""
    return np.linspace(0, item_count - 1, min(item_count, max_count)).round().astype(int)


def compute_principal_axes(data: Array, axis_count: int) -> Array:
    """Return the leading principal axes of the (rows, dimensions) `data`, as (dimensions, `axis_count`)."""
    centred = data - data.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :axis_count].copy()


def fit_kmeans(
    data: Array, cluster_count: int, rng: np.random.Generator, iteration_count: int = 6
) -> tuple[Array, Array]:
    """Return the (clusters, dimensions) k-means centres of the (rows, dimensions) `data`, and the (rows,) labels.

    The centre of an empty cluster is not moved.
    """
    centres = data[rng.choice(len(data), cluster_count, replace=len(data) < cluster_count)]
    for _ in range(iteration_count):
        labels = compute_squared_distances(data, centres).argmin(axis=1)
        for label in np.unique(labels):
            centres[label] = data[labels == label].mean(axis=0)
    return centres, labels


def require_shape(name: str, array: Array, *expected: int | None) -> None:
    """Raise ValueError unless `array` has the `expected` shape, in which None is any positive length."""
    if array.ndim != len(expected) or not all(
        actual > 0 if length is None else actual == length for actual, length in zip(array.shape, expected, strict=True)
    ):
        raise ValueError(f"{name} has the shape {array.shape}, expected {expected}".replace("None", "any"))
