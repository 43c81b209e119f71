"""Prediction of the excitation that an electrolarynx lacks: F0, power, voicing and aperiodicity."""

from dataclasses import dataclass, replace

import numpy as np

from vctool.arrays import Array, require_shape
from vctool.backends.electrolarynx.features import ElectrolarynxFrames
from vctool.backends.electrolarynx.regression import Regression, TrainingFrames
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.trajectory import smooth_frames
from vctool.features.f0 import PitchStatistics, convert_pitch, fill_f0_gaps, interpolate_log_f0
from vctool.features.types import Features

LOG_F0_SCALE = 0.1  # brings log F0 to the inputs' scale
RESIDUAL_WEIGHT = 0.3  # the spectrum predicts little of the F0 residual, so a full prediction is mostly noise
MAX_F0_EXPANSION = 1.7
OCTAVE_ERROR_RATIO = 1.7  # to the median F0, beyond which a frame is a tracking error


def _fit_polynomial(relative_positions: Array, track: Array, degree: int) -> Array:
    """Return the least-squares polynomial coefficients of `track` on `relative_positions`, highest degree first."""
    return np.linalg.lstsq(np.vander(relative_positions.astype(np.float64), degree + 1), track, rcond=1e-6)[0]


@dataclass(frozen=True)
class ExcitationParameters:
    """The scaling of the excitation's outputs. Levels are relative to the speech level.

    Attributes:
        pause_db: Level of pauses, and the lower limit of the level.
        max_gain_db: Maximum power above the input's, so that silence stays silent.
        level_scale_db: Divisor that brings the level to the inputs' scale.
        aperiodicity_scale_db: The same for the aperiodicity.
        level_expansion: Factor on the predicted level, whose variance a regression underestimates.
        dip_level_db: Level below which dips are deepened further.
        dip_expansion: Additional factor below that level.
    """

    pause_db: float = -45.0
    max_gain_db: float = 20.0
    level_scale_db: float = 10.0
    aperiodicity_scale_db: float = 30.0
    level_expansion: float = 1.3
    dip_level_db: float = -15.0
    dip_expansion: float = 0.7


@dataclass
class Excitation:
    """The predictor of level, voicing and aperiodicity.

    Attributes:
        level_decline: Polynomial coefficients of the scaled level on the position in the sentence.
        regression: Predicts the level's residual, the voicing and the aperiodicity.
        predicts_energy: Whether the predicted level replaces the input's.
        parameters: The scaling of the outputs.
    """

    level_decline: Array
    regression: Regression
    predicts_energy: bool
    parameters: ExcitationParameters

    def __post_init__(self) -> None:
        require_shape("level_decline", self.level_decline, None)

    @classmethod
    def fit(cls, rows: TrainingFrames) -> Excitation:
        """Fit to the natural speech of `rows`."""

        def extract_tracks(features: Features) -> Array:
            assert features.aperiodicity_db is not None
            level = np.maximum(features.level_db, parameters.pause_db) / parameters.level_scale_db
            aperiodicity = features.aperiodicity_db / parameters.aperiodicity_scale_db
            return np.column_stack([level, fill_f0_gaps(features) > 0, aperiodicity])

        parameters = ExcitationParameters()
        targets = rows.extract_targets(extract_tracks)
        decline = _fit_polynomial(rows.source.relative_positions, targets[:, 0], 1)
        targets[:, 0] -= np.polyval(decline, rows.source.relative_positions)
        return cls(decline, rows.fit_regression(targets), rows.config.electrolarynx.energy, parameters)

    def apply(self, features: Features, frames: ElectrolarynxFrames, f0_hz: Array, pauses: Array) -> Features:
        """Return `features` with the predicted excitation. `f0_hz` is the (frames,) contour, and `pauses` is a mask."""
        level, voicing, aperiodicity = np.hsplit(self.regression.predict(frames.inputs), [1, 2])
        power_db = features.power_db
        voiced = voicing[:, 0] > 0.5
        parameters = self.parameters
        if self.predicts_energy:
            decline = np.polyval(self.level_decline, frames.relative_positions)
            level_db = parameters.level_scale_db * (parameters.level_expansion * level[:, 0] + decline)
            level_db += parameters.dip_expansion * np.minimum(level_db - parameters.dip_level_db, 0)
            level_db = np.maximum(level_db, parameters.pause_db)
            pause_weight = smooth_frames(pauses.astype(np.float32), features.analysis.count_frames(30))
            level_db += pause_weight * (parameters.pause_db - level_db)
            level_db -= max(compute_speech_level_db(level_db), -10)
            power_db = np.minimum(level_db + features.speech_db, power_db + parameters.max_gain_db)
            voiced &= pause_weight < 0.5
        return replace(
            features,
            power_db=power_db.astype(np.float32),
            f0_hz=(f0_hz * voiced).astype(np.float32),
            aperiodicity_db=parameters.aperiodicity_scale_db * aperiodicity.astype(np.float32),
            noisiness=None,
        )


@dataclass
class Intonation:
    """The predictor of the F0 contour.

    Attributes:
        electrolarynx: The source's log-F0 statistics.
        natural: The target's.
        decline: Polynomial coefficients of log F0 on the position in the sentence. With None, the source's F0 is
            converted linearly.
        f0_residual: Predicts the scaled residual of that polynomial.
        residual_weight: Factor on the predicted residual.
        log_f0_scale: Divisor of the residual in training.
        smoothing_ms: Radius of the contour's moving average.
    """

    electrolarynx: PitchStatistics
    natural: PitchStatistics
    decline: Array | None
    f0_residual: Regression | None
    residual_weight: float
    log_f0_scale: float = LOG_F0_SCALE
    smoothing_ms: float = 20

    def __post_init__(self) -> None:
        if self.decline is not None:
            require_shape("decline", self.decline, None)

    @classmethod
    def fit(cls, rows: TrainingFrames, electrolarynx: PitchStatistics, natural: PitchStatistics) -> Intonation:
        """Fit to the natural speech of `rows`, by the method in `electrolarynx.pitch`."""

        def extract_log_f0(features: Features) -> Array:
            f0_hz = features.f0_hz * features.speech
            ratios = f0_hz / (np.median(f0_hz[f0_hz > 0]) if f0_hz.any() else 1)
            is_plausible = (ratios > 1 / OCTAVE_ERROR_RATIO) & (ratios < OCTAVE_ERROR_RATIO)
            return interpolate_log_f0(f0_hz * is_plausible, natural.log_mean)[:, None]

        method = rows.config.electrolarynx.pitch
        targets = rows.extract_targets(extract_log_f0)
        if method == "normalised":
            return cls(electrolarynx, natural, None, None, 0.0)
        decline = _fit_polynomial(
            rows.source.relative_positions, targets[:, 0], {"gmm": 0, "decline": 1, "both": 3}[method]
        )
        deviation = float(targets[:, 0].std())
        trend = np.polyval(decline, rows.source.relative_positions)
        targets[:, 0] -= trend
        f0_residual = None if method == "decline" else rows.fit_regression(targets / LOG_F0_SCALE, component_ratio=0.3)
        if method == "gmm":
            return cls(electrolarynx, natural, decline, f0_residual, 1.0)
        # The mean contour is much flatter than any single one, so it is expanded to the natural speech's deviation.
        expansion = min(deviation / (float(trend.std()) + 1e-6), MAX_F0_EXPANSION)
        decline = np.polyadd(expansion * decline, [(1 - expansion) * trend.mean()])
        return cls(electrolarynx, natural, decline, f0_residual, expansion * RESIDUAL_WEIGHT)

    def predict_f0(self, features: Features, frames: ElectrolarynxFrames) -> Array:
        """Return the (frames,) continuous F0 in Hz for `features`, whose input features are `frames`."""
        if self.decline is None:
            return convert_pitch(features.f0_hz, self.electrolarynx, self.natural)
        log_f0 = np.polyval(self.decline, frames.relative_positions)
        if self.f0_residual:
            log_f0 += self.residual_weight * self.log_f0_scale * self.f0_residual.predict(frames.inputs)[:, 0]
        return np.exp(smooth_frames(log_f0, features.analysis.count_frames(self.smoothing_ms)))
