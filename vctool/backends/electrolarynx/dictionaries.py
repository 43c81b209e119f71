"""Paired NMF dictionaries: a frame's activations of the source's atoms reconstruct it from the target's atoms."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array, select_even_indices
from vctool.dsp.trajectory import interpolate_frames, smooth_frames
from vctool.features.types import Features
from vctool.learning.nmf import compute_activations, learn_atoms, normalise_row_sums

LEARNING_ITERATIONS = 40
FLOOR = 1e-9


def compute_amplitudes(features: Features) -> Array:
    """Return the (frames, bins) full-resolution amplitude spectra, each normalised to sum to 1."""
    log_envelope = features.compute_log_envelope()
    return normalise_row_sums(np.exp((log_envelope - log_envelope.max(axis=1, keepdims=True)) / 2))


@dataclass
class Dictionaries:
    """A source dictionary and a target dictionary that share activations.

    Attributes:
        source: (atoms, dimensions)
        target: (atoms, bins) amplitudes, or log amplitudes if `exemplars` is set.
        exemplars: Whether the atoms are training frames, and not learned.
        iterations: Number of updates of the activations in conversion.
        period_ms: Time between the frames that are factorised.
    """

    source: Array
    target: Array
    exemplars: bool
    iterations: int = 12
    period_ms: float = 15

    @classmethod
    def fit(cls, source: Array, target: Array, *, atom_count: int, exemplars: bool) -> Dictionaries:
        """Fit `atom_count` atoms to the aligned non-negative rows of `source` and the amplitude spectra `target`."""
        indices = select_even_indices(len(source), atom_count)
        if exemplars:
            return cls(normalise_row_sums(source[indices]), np.log(smooth_frames(target, 1)[indices] + FLOOR), True)
        # Factorising the concatenated rows makes the two dictionaries share their activations.
        joint = np.hstack([normalise_row_sums(source), target])
        source_atoms, target_atoms = np.hsplit(
            learn_atoms(joint, joint[indices], LEARNING_ITERATIONS), [source.shape[1]]
        )
        return cls(normalise_row_sums(source_atoms), target_atoms / source_atoms.sum(axis=1, keepdims=True), False)

    def compute_log_envelope(self, rows: Array, features: Features) -> Array:
        """Return the target's (frames, bins) natural-log power envelope for the source's `rows`, at any gain."""
        step = features.analysis.count_frames(self.period_ms)
        activations = compute_activations(rows[::step], self.source, self.iterations)
        reconstructed = normalise_row_sums(activations) @ self.target
        return interpolate_frames(
            2 * (reconstructed if self.exemplars else np.log(reconstructed + FLOOR)), np.arange(len(rows)) / step
        )
