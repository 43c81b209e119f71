"""Non-negative matrix factorisation under the Kullback-Leibler divergence: data ~ activations @ atoms.

Lee and Seung, "Algorithms for Non-negative Matrix Factorization". Each atom sums to 1.
"""

import numpy as np

from vctool.arrays import Array

MOMENTUM = 0.85  # exponent on the previous step's factor
STEP_LIMITS = 0.3, 3.0  # of a step's factor
BLOCK_ROWS = 128  # keeps a block's activations in the processor's cache through all its iterations
FLOOR = 1e-12  # keeps subnormal numbers, which are very slow, out of the products


def normalise_row_sums(rows: Array) -> Array:
    """Scale each non-negative row to sum to 1, as float32."""
    return (rows / (rows.sum(axis=1, keepdims=True) + FLOOR)).astype(np.float32)


def compute_activations(data: Array, atoms: Array, iteration_count: int) -> Array:
    """Return the (rows, atoms) activations of the fixed (atoms, dimensions) `atoms` for the (rows, dimensions) `data`.

    It runs `iteration_count` multiplicative updates with momentum, from uniform activations.
    """
    blocks = []
    for start in range(0, len(data), BLOCK_ROWS):
        rows = data[start : start + BLOCK_ROWS].astype(np.float32)
        totals = rows.sum(axis=1, keepdims=True)
        activations = np.repeat(totals / len(atoms), len(atoms), axis=1) + FLOOR
        momentum = np.ones_like(activations)
        for _ in range(iteration_count):
            # Multiplicative momentum converges several times faster than the plain update.
            momentum **= MOMENTUM
            momentum *= (rows / (activations @ atoms + FLOOR)) @ atoms.T
            activations *= np.clip(momentum, *STEP_LIMITS, out=momentum)
            activations *= totals / (activations.sum(axis=1, keepdims=True) + FLOOR)
            np.maximum(activations, FLOOR, out=activations)
        blocks.append(activations)
    return np.vstack(blocks)


def learn_atoms(data: Array, initial_atoms: Array, iteration_count: int) -> Array:
    """Return (atoms, dimensions) atoms for `data`, after `iteration_count` alternating updates of `initial_atoms`."""
    atoms = normalise_row_sums(initial_atoms)
    data = data.astype(np.float32)
    activations = compute_activations(data, atoms, 3)
    for _ in range(iteration_count):
        atoms = normalise_row_sums(atoms * (activations.T @ (data / (activations @ atoms + FLOOR))) + FLOOR)
        activations *= (data / (activations @ atoms + FLOOR)) @ atoms.T
        np.maximum(activations, FLOOR, out=activations)
    return atoms
