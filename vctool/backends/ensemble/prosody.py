"""Prediction of the target's voicing, F0 contour and level from the source's spectrum and prosody."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vctool.alignment.parallel_corpus import Pair, stack_aligned_frames
from vctool.arrays import Array
from vctool.dsp.trajectory import dilate_mask, interpolate_frames, smooth_frames, stack_context
from vctool.features.f0 import PitchStatistics, clamp_f0_range, convert_pitch, interpolate_log_f0
from vctool.features.types import Features, FrameVector
from vctool.learning.regression import KernelRidge

MAX_ROW_COUNT = 10_000
CENTRE_COUNT = 400
TARGET_EXPANSIONS = 1.15, 1.03  # of log F0 and of level, whose variance a regression underestimates
CONTOUR_WEIGHT = 0.8


def _normalise_log_f0(features: Features, pitch: PitchStatistics) -> Array:
    """Return the (frames,) continuous log F0 of `features`, standardised by `pitch`."""
    log_f0 = interpolate_log_f0(features.f0_hz, pitch.log_mean)
    return ((log_f0 - pitch.log_mean) / pitch.log_deviation).astype(np.float32)


@dataclass(frozen=True)
class ProsodyFeatureExtractor:
    """The regression's inputs. A context is a step in ms, the step count on each side, and the decay for each step.

    Attributes:
        frame_vector: The spectrum, level and voicing of a frame.
        spectral_context: The context of those vectors.
        f0_context: The context of the standardised log F0.
        excitation_weight: Factor on the level and the voicing.
        f0_weight: Factor on the log F0.
        level_floor_db: Lower limit of the level, relative to the speech level.
    """

    frame_vector: FrameVector
    spectral_context: tuple[float, int, float] = 20, 2, 0.6
    f0_context: tuple[float, int, float] = 60, 3, 0.8
    excitation_weight: float = 2.0
    f0_weight: float = 0.4
    level_floor_db: float = -40.0

    def compute_level_db(self, features: Features) -> Array:
        """Return the (frames,) level of `features`, no lower than `level_floor_db`."""
        return np.maximum(features.level_db, self.level_floor_db)

    def extract_inputs(self, features: Features, pitch: PitchStatistics) -> Array:
        """Return the (frames, inputs) inputs for `features`, whose speaker has the statistics `pitch`."""

        def add_context(track: Array, step_ms: float, steps: int, decay: float) -> Array:
            return stack_context(track, features.analysis.count_frames(step_ms), steps, decay)

        vectors = self.frame_vector.extract_vectors(features)
        f0_inputs = add_context(_normalise_log_f0(features, pitch)[:, None], *self.f0_context)
        vectors[:, -2:] *= self.excitation_weight
        return np.hstack([add_context(vectors, *self.spectral_context), self.f0_weight * f0_inputs])


@dataclass(frozen=True)
class ProsodyParameters:
    """How the regression's outputs are applied. Levels are relative to the speech level.

    Attributes:
        period_ms: Time between the frames that the regression runs on.
        smoothing_ms: Radius of smoothing of the predicted changes. Faster movements remain the source's.
        voicing_radius_ms: Maximum distance of a voiced frame from one of the source's.
        source_voicing_weight: Weight of the source's voicing in the voicing decision.
        voicing_threshold: Threshold of that decision.
        min_level_db: Level below which the predicted gain is not applied.
        pause_levels_db: Levels at which a frame is fully and not at all a pause.
        pause_gain_db: Gain on pauses.
    """

    period_ms: float = 10
    smoothing_ms: float = 10
    voicing_radius_ms: float = 100
    source_voicing_weight: float = 0.3
    voicing_threshold: float = 0.6
    min_level_db: float = -35.0
    pause_levels_db: tuple[float, float] = -39.0, -29.0
    pause_gain_db: float = 0.0


@dataclass
class LearnedProsody:
    """A kernel regression of the changes in standardised log F0 and in level, and of the target's voicing.

    Attributes:
        source: The source's log-F0 statistics.
        target: The target's.
        regression: The fitted regression.
        contour_weight: Factor on the predicted change in log F0.
        feature_extractor: The regression's inputs.
        parameters: How its outputs are applied.
    """

    source: PitchStatistics
    target: PitchStatistics
    regression: KernelRidge
    contour_weight: float
    feature_extractor: ProsodyFeatureExtractor
    parameters: ProsodyParameters

    @classmethod
    def fit(
        cls, pairs: Sequence[Pair], source: PitchStatistics, target: PitchStatistics, *, contour: bool
    ) -> LearnedProsody:
        """Fit to `pairs`. Without `contour`, F0 is only converted linearly from `source` to `target`."""
        extractor = ProsodyFeatureExtractor(FrameVector(12))

        def remove_creak(features: Features, pitch: PitchStatistics) -> Features:
            return clamp_f0_range(features, pitch.log_mean, pitch)[0]

        def extract_targets(features: Features) -> Array:
            log_f0 = _normalise_log_f0(remove_creak(features, target), target)
            return np.column_stack([log_f0, extractor.compute_level_db(features), features.voiced])

        def extract_inputs(features: Features) -> Array:
            features = remove_creak(features, source)
            return np.column_stack(
                [
                    _normalise_log_f0(features, source),
                    extractor.compute_level_db(features),
                    extractor.extract_inputs(features, source),
                ]
            )

        inputs, targets = stack_aligned_frames(
            pairs, extract_inputs, extract_targets, stride=2, max_row_count=MAX_ROW_COUNT
        )
        # Only the change is learned, so a contour unlike any in training is left as it is.
        targets[:, :2] = targets[:, :2] * TARGET_EXPANSIONS - inputs[:, :2]
        regression = KernelRidge.fit(inputs[:, 2:], targets, centre_count=CENTRE_COUNT, sharpness=0.5, penalty=2.0)
        return cls(source, target, regression, CONTOUR_WEIGHT * contour, extractor, ProsodyParameters())

    def apply(self, features: Features) -> Features:
        """Return `features` with the predicted F0 and power, at the same speech level. The caller updates `mcep`."""
        count_frames = features.analysis.count_frames
        inputs = self.feature_extractor.extract_inputs(features, self.source)
        parameters = self.parameters
        step = count_frames(parameters.period_ms)
        predictions = self.regression.predict(inputs[::step])
        log_f0_delta, gain_db, voicing = interpolate_frames(predictions, np.arange(len(inputs)) / step).T
        near_voiced = dilate_mask(features.voiced, count_frames(parameters.voicing_radius_ms))
        voicing = voicing + parameters.source_voicing_weight * (features.voiced - 0.5)
        voiced = near_voiced & (voicing > parameters.voicing_threshold)
        f0_hz = convert_pitch(np.exp(interpolate_log_f0(features.f0_hz)) * voiced, self.source, self.target)
        log_f0_delta = smooth_frames(log_f0_delta, count_frames(parameters.smoothing_ms))
        f0_hz *= np.exp(self.contour_weight * self.target.log_deviation * log_f0_delta)
        gain_weight = np.clip((features.level_db - parameters.min_level_db) / 10, 0, 1)
        power_db = features.power_db + gain_weight * smooth_frames(gain_db, count_frames(parameters.smoothing_ms))
        power_db += np.interp(features.level_db, parameters.pause_levels_db, [parameters.pause_gain_db, 0])
        return replace(features, f0_hz=f0_hz, power_db=features.match_level(power_db).astype(np.float32))
