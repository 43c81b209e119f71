"""The spectral representation of a mapping's inputs and outputs: mel-cepstra or line spectral frequencies (LSFs)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.alignment.parallel_corpus import Pair
from vctool.arrays import Array
from vctool.config.schema import Config
from vctool.dsp.trajectory import append_deltas
from vctool.errors import VctoolError
from vctool.features.lsf import compute_lsf, convert_lsf_to_mcep
from vctool.features.types import Analysis, Features, FrameVector

MIN_INPUT_ORDER = 28  # higher coefficients depend more on the source's F0 than on the phone
NO_VOICED_FRAMES = "spectrum.voiced_only is set, but too few frames are voiced in both speakers' utterances"


@dataclass
class Representation:
    """The definition of a frame's observation vector.

    Attributes:
        lsf_order: Number of LSFs, or None for mel-cepstra.
        voiced_only: Whether only voiced frames are trained on and converted.
        has_deltas: Whether deltas follow the static features.
        frame_vector: The static features, for mel-cepstra.
        input_order: Number of mel-cepstral coefficients in the inputs.
    """

    lsf_order: int | None
    voiced_only: bool
    has_deltas: bool
    frame_vector: FrameVector
    input_order: int

    @classmethod
    def from_config(cls, config: Config, analysis: Analysis, *, has_deltas: bool) -> Representation:
        """Return the representation that `config.spectrum` selects for features with `analysis`."""
        spectrum = config.spectrum
        order = analysis.order
        lsf_order = spectrum.lsf_order if spectrum.representation == "lsf" else None
        return cls(
            lsf_order, spectrum.voiced_only, has_deltas, FrameVector(order), max(MIN_INPUT_ORDER, order * 7 // 10)
        )

    def extract_observations(self, features: Features) -> Array:
        """Return the (frames, dimensions) observations, of which the inputs and the outputs are columns."""
        if self.lsf_order:
            statics = compute_lsf(features.compute_log_envelope(), self.lsf_order)
        else:
            statics = self.frame_vector.extract_vectors(features)
        return append_deltas(statics) if self.has_deltas else statics

    def get_column_indices(self, dimension_count: int) -> tuple[Array, Array]:
        """Return the indices of the input columns and of the output columns among `dimension_count` observed ones."""
        grid = np.arange(dimension_count).reshape(1 + self.has_deltas, -1)
        if self.lsf_order:
            return grid.ravel(), grid.ravel()
        mcep_columns = grid[:, :-2]
        excitation_columns = grid[:, -2:]
        return np.hstack([mcep_columns[:, : self.input_order], excitation_columns]).ravel(), mcep_columns.ravel()

    def extract_inputs(self, features: Features) -> Array:
        """Return the (frames, inputs) columns that a mapping reads."""
        observed = self.extract_observations(features)
        return observed[:, self.get_column_indices(observed.shape[1])[0]]

    def extract_outputs(self, features: Features) -> Array:
        """Return the (frames, outputs) columns that a mapping predicts."""
        observed = self.extract_observations(features)
        return observed[:, self.get_column_indices(observed.shape[1])[1]]

    def filter_pairs(self, pairs: Sequence[Pair]) -> Sequence[Pair]:
        """Return `pairs`, with only the steps that are voiced on both sides if `voiced_only` is set."""
        if not self.voiced_only:
            return pairs
        voiced = [pair.source.voiced[pair.path[0]] & pair.target.voiced[pair.path[1]] for pair in pairs]
        if sum(steps.sum() for steps in voiced) < 10:
            raise VctoolError(NO_VOICED_FRAMES)
        return [Pair(pair.source, pair.target, pair.path[:, steps]) for pair, steps in zip(pairs, voiced, strict=True)]

    def convert_to_mcep(self, statics: Array, source: Features) -> Array:
        """Return the (frames, order) mel-cepstra without c0 for the `statics` that were predicted from `source`."""
        return convert_lsf_to_mcep(statics, source.analysis)[:, 1:] if self.lsf_order else statics

    def apply(self, mcep_without_c0: Array, source: Features) -> Features:
        """Return `source` with `mcep_without_c0`, in its voiced frames only if `voiced_only` is set."""
        if self.voiced_only:
            mcep_without_c0 = np.where(source.voiced[:, None], mcep_without_c0, source.mcep_without_c0)
        return source.replace_mcep(mcep_without_c0)
