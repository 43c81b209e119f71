"""The input features of the `nmf-gmm` back-end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array, compute_principal_axes, select_even_indices
from vctool.backends.electrolarynx.dictionaries import compute_amplitudes
from vctool.backends.electrolarynx.phrasing import Phrasing
from vctool.dsp.filterbanks import build_mel_filters
from vctool.dsp.trajectory import append_deltas, stack_context
from vctool.features.types import Features, FrameVector

CONTEXT_STEPS_MS = (25, 110), (40, 20)  # seconds of speech, and the steps at them: more data supports a finer step
AXIS_COUNT = 72


class ElectrolarynxFrames(NamedTuple):
    """The input features of consecutive frames.

    Attributes:
        relative_positions: (frames,) position in the sentence, from 0 to 1.
        spectral: (frames, dimensions) non-negative input of the dictionaries.
        inputs: (frames, inputs) input of the regressions.
    """

    relative_positions: Array
    spectral: Array
    inputs: Array


@dataclass(frozen=True)
class BandParameters:
    """Mel band powers and their normalisation.

    Attributes:
        band_count: Number of bands.
        min_frequency_hz: Centre of the lowest band. Outside the bands, the signal is nearly all radiated noise.
        max_frequency_hz: Centre of the highest band.
        equalisation_exponent: Exponent on a sentence's mean spectrum, which its frames are divided by.
        compression_exponent: Power-law compression. A logarithm would emphasise the valleys, which noise fills.
    """

    band_count: int = 36
    min_frequency_hz: float = 150
    max_frequency_hz: float = 6000
    equalisation_exponent: float = 0.5
    compression_exponent: float = 0.2

    def compute_powers(self, features: Features) -> Array:
        """Return the (frames, bands) powers of `features`, relative to their largest bin."""
        filters = build_mel_filters(
            features.analysis.frequencies_hz, self.band_count, self.min_frequency_hz, self.max_frequency_hz
        )
        filters = filters.astype(np.float32)
        log_envelope = features.compute_log_envelope()
        return np.exp(log_envelope - log_envelope.max()) @ (filters / (filters.sum(axis=0) + 1e-20)) + np.float32(1e-12)


@dataclass
class ElectrolarynxFeatureExtractor:
    """The definition of `ElectrolarynxFrames`.

    Attributes:
        phrasing: The sentence segmentation.
        step_ms: Time between context frames.
        axes: Principal axes of the context features. With None, frames have no context, as in the paper.
        frame_vector: The regressions' static input if there is no context.
        bands: The band powers that the context features are made of.
        context_steps: Number of context frames on each side.
        context_decay: Factor on the weight of each further context frame.
        floor: Added to the dictionaries' input.
    """

    phrasing: Phrasing
    step_ms: float
    axes: Array | None
    frame_vector: FrameVector
    bands: BandParameters
    context_steps: int = 5
    context_decay: float = 0.7
    floor: float = 1e-3

    @classmethod
    def fit(cls, recordings: Sequence[Features], seconds: float, *, context: bool) -> ElectrolarynxFeatureExtractor:
        """Fit to the source's `recordings`, in a corpus of `seconds`. Without `context`, no axes are fitted."""
        step_ms = float(np.interp(seconds, *CONTEXT_STEPS_MS))
        extractor = cls(
            Phrasing.measure(recordings), step_ms, None, FrameVector(24, voicing_weight=None), BandParameters()
        )
        if context:
            subset = (recordings[index] for index in select_even_indices(len(recordings), 20))
            rows = [
                extractor._compute_context_features(features, extractor.phrasing.split_sentences(features))[::3]
                for features in subset
            ]
            extractor.axes = compute_principal_axes(np.vstack(rows), AXIS_COUNT)
        return extractor

    def _compute_context_features(self, features: Features, sentences: list[tuple[slice, Array]]) -> Array:
        """Return each frame's compressed band powers minus their sentence's mean, stacked with context.

        Each sentence is partly equalised, because the device's position on the neck varies between sentences.
        """
        bands = self.bands.compute_powers(features)
        speech = ~self.phrasing.pause_detector.find_pauses(features) & features.voiced
        for frames, _ in sentences:
            selected = speech[frames] if speech[frames].any() else slice(None)
            powers = bands[frames] / bands[frames][selected].mean(axis=0) ** self.bands.equalisation_exponent
            powers = (powers / powers[selected].mean()) ** self.bands.compression_exponent
            bands[frames] = powers - powers[selected].mean(axis=0)
        return stack_context(
            bands, features.analysis.count_frames(self.step_ms), self.context_steps, self.context_decay
        )

    def extract_frames(self, features: Features) -> ElectrolarynxFrames:
        """Return the input features of every frame of `features`."""
        sentences = self.phrasing.split_sentences(features)
        relative_positions = np.concatenate([relative_positions for _, relative_positions in sentences])
        if self.axes is None:
            return ElectrolarynxFrames(
                relative_positions,
                compute_amplitudes(features),
                append_deltas(self.frame_vector.extract_vectors(features)),
            )
        inputs = self._compute_context_features(features, sentences) @ self.axes
        # Band powers are so similar that their activations would not be sparse, so the projections are rectified.
        return ElectrolarynxFrames(relative_positions, np.maximum(np.hstack([inputs, -inputs]), 0) + self.floor, inputs)
