"""Spectral post-processing around synthesis: vocoder compensation, formant sharpening and power smoothing.

A voice's harmonics sample its envelope, so the vocoder's output differs from its input. Most of the difference is a
linear function of the envelope and the F0, which `Compensation` fits on a few synthesised utterances. Sharpening and
smoothing make speech sound clearer, at a small cost in distortion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array
from vctool.dsp.trajectory import smooth_frames
from vctool.features.analysis import analyse_audio
from vctool.features.types import Features
from vctool.learning.regression import fit_ridge
from vctool.runtime.threads import thread_map
from vctool.synthesis.vocoder import synthesise_audio


@dataclass(frozen=True)
class PostprocessingOptions:
    """Tuned values of fitting the compensation, of sharpening and of smoothing.

    Attributes:
        example_ms: Duration of each example that is resynthesised.
        min_level_db: Level above which a frame of an example is used, relative to the speech level.
        ridge_penalty: Penalty of the regression.
        sharpening_gains: Coefficient indices and their gains. The first two, the spectral tilt, are kept lower.
        power_smoothing_ms: Radius of the moving average of the power.
    """

    example_ms: float = 4000
    min_level_db: float = -25.0
    ridge_penalty: float = 30.0
    sharpening_gains: tuple[tuple[float, ...], tuple[float, ...]] = (1, 2, 8, 14), (0.0, 0.15, 0.15, 0.2)
    power_smoothing_ms: float = 8


OPTIONS = PostprocessingOptions()


@dataclass
class Compensation:
    """A linear prediction of the vocoder's mel-cepstral error, which is added to its input in advance.

    Attributes:
        f0_limits_hz: The F0 range of the training examples, to which the F0 input is clipped.
        weights: (inputs, order) regression coefficients.
        smoothing_ms: Radius of the moving average whose residual is an input.
        bias_weight: Factor on the constant and F0 inputs. It is large, so that the ridge hardly shrinks their terms.
    """

    f0_limits_hz: list[float]
    weights: Array
    smoothing_ms: float = 10
    bias_weight: float = 10.0

    def _extract_inputs(self, features: Features) -> Array:
        voiced = features.voiced[:, None]
        mcep = features.mcep_without_c0
        limits = self.f0_limits_hz
        log_f0 = np.log(np.clip(features.f0_hz, min(limits), max(limits)) / np.mean(limits))[:, None]
        residual = mcep - smooth_frames(mcep, features.analysis.count_frames(self.smoothing_ms))
        voiced_inputs = np.hstack([mcep, residual, self.bias_weight * log_f0 ** np.arange(3)]) * voiced
        return np.hstack([voiced_inputs, mcep * ~voiced, self.bias_weight * ~voiced], dtype=np.float32)

    @classmethod
    def fit(cls, examples: Sequence[Features]) -> Compensation:
        """Fit to the differences between `examples` and the analysis of their vocoded waveforms."""
        f0_hz = np.concatenate([features.f0_hz[features.voiced] for features in examples])
        unfitted = cls(np.percentile(f0_hz if len(f0_hz) else [150.0], [2, 98]).tolist(), np.zeros(0))

        def measure_errors(example: Features) -> tuple[Array, Array]:
            analysis = example.analysis
            start = int(example.speech.argmax())
            full_rate = replace(example, recording_rate=analysis.sample_rate)
            vocoder_input = full_rate.select_frames(slice(start, start + analysis.count_frames(OPTIONS.example_ms)))
            resynthesised = analyse_audio(synthesise_audio(vocoder_input), analysis, vocoder_input.profile)
            frames = np.flatnonzero(vocoder_input.level_db > OPTIONS.min_level_db)
            mcep_errors = vocoder_input.mcep_without_c0[frames] - resynthesised.mcep_without_c0[frames]
            return unfitted._extract_inputs(vocoder_input)[frames], mcep_errors

        inputs, errors = (
            np.vstack(blocks).astype(np.float64) for blocks in zip(*thread_map(measure_errors, examples), strict=True)
        )
        return replace(unfitted, weights=fit_ridge(inputs, errors, penalty=OPTIONS.ridge_penalty).astype(np.float32))

    def apply(self, features: Features) -> Features:
        """Return the vocoder input for `features`. Features with a full-resolution envelope are not changed."""
        if features.envelope_code is not None:
            return features
        return features.replace_mcep(features.mcep_without_c0 + self._extract_inputs(features) @ self.weights)


def compute_formant_sharpening(mcep_without_c0: Array, amount: float) -> Array:
    """Return the (frames, order) offset to `mcep_without_c0` that deepens the valleys between formants by `amount`."""
    gains = amount * np.interp(np.arange(mcep_without_c0.shape[1]), *OPTIONS.sharpening_gains)
    return mcep_without_c0 * gains.astype(np.float32)


def smooth_power(features: Features) -> Features:
    """Smooth the power fluctuation that the source's periods cause. The change is limited, to preserve bursts."""
    radius = features.analysis.count_frames(OPTIONS.power_smoothing_ms)
    change_db = smooth_frames(smooth_frames(features.power_db, radius), radius) - features.power_db
    return features.apply_gain(change_db.clip(-3, 3) * np.maximum(smooth_frames(features.voiced * 1.0, radius), 0.5))
