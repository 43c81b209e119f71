"""A small network, distilled from a model's offline conversion, that converts from past samples only."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from vctool.arrays import Array, require_shape
from vctool.dsp.trajectory import interpolate_frames
from vctool.features.causal_analysis import (
    FRAME_LAGS_SECONDS,
    HOP_SECONDS,
    CepstrumExtractor,
    CepstrumParameters,
    F0Tracker,
    F0TrackerParameters,
    FramingParameters,
    LevelTracker,
    LevelTrackerParameters,
    frame_samples,
    get_hop_length,
)
from vctool.features.f0 import interpolate_log_f0
from vctool.features.types import Features
from vctool.learning.mlp import InputScaling, Network, fit_network
from vctool.learning.regression import fit_ridge
from vctool.runtime.threads import thread_map
from vctool.speakers.statistics import Speaker
from vctool.synthesis.vocoder import get_waveform

# These affect only training, so a model does not store them.
TARGET_ADVANCE_SECONDS = 0.003  # a pulse's response follows it, so the network learns to predict this much earlier
HIDDEN_SIZES = [256, 256]
MAX_STEP_COUNT = 900
INPUT_NOISE = 0.25
CHANNEL_DEVIATIONS = 0.25, 0.12, 0.06  # of random offsets on c1 to c3, which simulate other microphones


@dataclass(frozen=True)
class CausalParameters:
    """What defines a causal network's inputs and outputs. Each scale brings a track to the range of the cepstrum.

    Attributes:
        framing: The hop, the window and the output frames' positions.
        cepstrum: The cepstral analysis.
        f0_tracker: The F0 tracking.
        level_tracker: The level tracking.
        context_hops: Ascending lags of the earlier hops in the input, besides the previous one.
        context_dimension_count: How many leading dimensions of each of those hops are in the input.
        level_floor_db: Lower limit of the input level, relative to the tracked peak.
        max_power_delta_db: Limit of the input power change between a hop's two frames.
        level_scale_db: Divisor of levels and gains.
        log_f0_scale: Divisor of natural-log F0.
        aperiodicity_scale_db: Divisor of the band aperiodicity.
        gain_limits_db: Range of the output's power over the input's.
    """

    framing: FramingParameters = field(default_factory=FramingParameters)
    cepstrum: CepstrumParameters = field(default_factory=CepstrumParameters)
    f0_tracker: F0TrackerParameters = field(default_factory=F0TrackerParameters)
    level_tracker: LevelTrackerParameters = field(default_factory=LevelTrackerParameters)
    context_hops: tuple[int, ...] = 2, 3, 4, 6, 9
    context_dimension_count: int = 16
    level_floor_db: float = -60.0
    max_power_delta_db: float = 20.0
    level_scale_db: float = 20.0
    log_f0_scale: float = 0.5
    aperiodicity_scale_db: float = 60.0
    gain_limits_db: tuple[float, float] = -25.0, 10.0


class CausalFeatures(NamedTuple):
    """The source's features for consecutive hops."""

    inputs: Array  # (hops, network inputs)
    cepstra: Array  # (hops, 2, coefficients)
    power_db: Array  # (hops,)
    log_f0: Array  # (hops,)


class CausalFeatureExtractor:
    """Computes the network's inputs for `speaker`. It keeps the context of earlier hops between calls."""

    def __init__(self, sample_rate: int, speaker: Speaker, parameters: CausalParameters) -> None:
        profile = speaker.profile
        self._parameters = parameters
        self._mean_log_f0 = speaker.pitch.log_mean
        self._cepstrum_extractor = CepstrumExtractor(sample_rate, speaker.bandwidth_hz, parameters.cepstrum)
        self._level_tracker = LevelTracker(parameters.level_tracker)
        self._f0_tracker = F0Tracker(
            sample_rate, profile.f0_floor_hz, profile.f0_ceiling_hz, self._mean_log_f0, parameters.f0_tracker
        )
        self._history: Array | None = None

    def extract_features(self, windows: Array, cepstral_offset: Array | float = 0.0) -> CausalFeatures:
        """Analyse the next (hops, samples) `windows`. `cepstral_offset` (coefficients,) is added to the inputs."""
        parameters = self._parameters
        cepstra, frame_powers_db = self._cepstrum_extractor.extract_cepstra(windows)
        log_f0, periodicity = np.array(self._f0_tracker.track_f0(windows)).T
        power_db = 10 * np.log10((10 ** (frame_powers_db / 10)).mean(axis=1))
        level_db = np.array([self._level_tracker.track_level(value) for value in power_db.tolist()])
        offset_cepstra = cepstra + cepstral_offset
        max_delta_db = parameters.max_power_delta_db
        columns = [
            level_db.clip(min=parameters.level_floor_db) / parameters.level_scale_db,
            periodicity,
            (log_f0 - self._mean_log_f0) / parameters.log_f0_scale,
            offset_cepstra[:, 0],
            offset_cepstra[:, 1],
            np.diff(frame_powers_db)[:, 0].clip(-max_delta_db, max_delta_db) / parameters.level_scale_db,
        ]
        inputs = self._append_context(np.column_stack(columns).astype(np.float32))
        return CausalFeatures(inputs, cepstra, power_db, log_f0)

    def _append_context(self, rows: Array) -> Array:
        context_hops = self._parameters.context_hops
        max_lag = context_hops[-1]
        padded = np.concatenate([rows[:1].repeat(max_lag, 0) if self._history is None else self._history, rows])
        self._history = padded[-max_lag:]
        context = (padded[max_lag - lag : -lag, : self._parameters.context_dimension_count] for lag in context_hops)
        return np.hstack([rows, padded[max_lag - 1 : -1], *context])


class CausalPrediction(NamedTuple):
    """The two output frames of one hop. Gain and F0 are relative to the source's."""

    mcep_without_c0: Array  # (2, order)
    gain_db: Array  # (2,)
    voicing: Array  # (2,), voiced above 0.5
    log_f0_delta: Array  # (2,)
    aperiodicity_db: Array  # (2, bands)


@dataclass
class CausalNetwork:
    """A multilayer perceptron from `CausalFeatures` to the vocoder's input.

    Attributes:
        input_scaling: The centring and scaling of the inputs.
        output_mean: (outputs,) added to the outputs.
        network: The perceptron.
        variance_gains: (order,) variance postfilter for c1 and up, as regression reduces their variance.
        source_coefficients: Regression from causal cepstra to the source's mel-cepstra, for a strength other than 1.
        parameters: The definition of the inputs and outputs.
    """

    input_scaling: InputScaling
    output_mean: Array
    network: Network
    variance_gains: Array
    source_coefficients: Array
    parameters: CausalParameters

    def __post_init__(self) -> None:
        require_shape("causal input mean", self.input_scaling.mean, len(self.network.weights[0]))

    @classmethod
    def fit(cls, examples: Sequence[tuple[Features, Features]], speaker: Speaker, seed: int) -> Self:
        """Fit to `examples`, each the features of a recording of `speaker` and the offline vocoder's input for it."""
        parameters = CausalParameters()
        order = examples[0][0].analysis.order
        noise = np.random.default_rng(seed).standard_normal((len(examples), len(CHANNEL_DEVIATIONS)))
        channel_offsets = noise * CHANNEL_DEVIATIONS * (len(examples) > 8)

        def create_rows(index: int) -> tuple[Array, ...]:
            return _create_training_rows(*examples[index], speaker, channel_offsets[index], parameters)

        rows = thread_map(create_rows, range(len(examples)))
        inputs, outputs, cepstra, source_mcep, speech_mask = map(np.concatenate, zip(*rows, strict=True))
        output_mean = outputs[speech_mask].mean(axis=0)
        input_scaling = InputScaling.fit(inputs, exponent=0.5)
        inputs = input_scaling.scale_inputs(inputs)
        seconds = len(inputs) / round(1 / HOP_SECONDS)
        network = fit_network(
            inputs,
            outputs - output_mean,
            hidden_sizes=HIDDEN_SIZES,
            step_count=min(int(90 * seconds**0.5), MAX_STEP_COUNT),
            input_noise=INPUT_NOISE * (60 / max(seconds, 5)) ** 0.3,
            dropout=0.05,
            weight_decay=30 / max(seconds, 5),
            seed=seed,
        )
        target_deviation = outputs[speech_mask][:, :order].std(axis=0) + 1e-4
        predicted_deviation = network.predict(inputs[speech_mask])[:, :order].std(axis=0) + 1e-4
        variance_gains = (target_deviation / predicted_deviation).clip(1, 1.6)
        source_coefficients = fit_ridge(cepstra, source_mcep, relative_penalty=1e-3).astype(np.float32)
        return cls(input_scaling, output_mean, network, variance_gains, source_coefficients, parameters)

    def create_extractor(self, sample_rate: int, speaker: Speaker) -> CausalFeatureExtractor:
        """Return an extractor of this network's inputs, for a stream of `speaker` at `sample_rate` Hz."""
        return CausalFeatureExtractor(sample_rate, speaker, self.parameters)

    def predict(self, features: CausalFeatures) -> CausalPrediction:
        """Predict the output frames for `features`, which have one hop."""
        parameters = self.parameters
        order = len(self.variance_gains)
        outputs = self.network.predict(self.input_scaling.scale_inputs(features.inputs)).reshape(2, -1)
        outputs[:, :order] *= self.variance_gains
        outputs += self.output_mean.reshape(2, -1)
        gain, voicing, log_f0_delta = outputs[:, order : order + 3].T
        return CausalPrediction(
            mcep_without_c0=outputs[:, :order],
            gain_db=(parameters.level_scale_db * gain).clip(*parameters.gain_limits_db),
            voicing=voicing,
            log_f0_delta=parameters.log_f0_scale * log_f0_delta,
            aperiodicity_db=parameters.aperiodicity_scale_db * outputs[:, order + 3 :],
        )

    def predict_source_mcep(self, features: CausalFeatures) -> Array:
        """Return the source's own (2, order) mel-cepstra without c0 for `features`, which have one hop."""
        return (_append_intercept(features.cepstra) @ self.source_coefficients).reshape(2, -1)


def _append_intercept(cepstra: Array) -> Array:
    return np.column_stack([cepstra.reshape(len(cepstra), -1), np.ones(len(cepstra), np.float32)])


def _create_training_rows(
    source: Features, target: Features, speaker: Speaker, channel_offset: Array, parameters: CausalParameters
) -> tuple[Array, ...]:
    """Return, with a row for each hop: inputs, outputs, cepstra with an intercept, source mel-cepstra, speech mask."""
    assert target.aperiodicity_db is not None
    audio = get_waveform(source)
    windows = frame_samples(audio.samples, audio.rate)
    hop_count = len(windows)
    cepstral_offset = np.pad(channel_offset, (0, parameters.cepstrum.coefficient_count - len(channel_offset)))
    features = CausalFeatureExtractor(audio.rate, speaker, parameters).extract_features(windows, cepstral_offset)

    end_seconds = np.arange(1, hop_count + 1) * get_hop_length(audio.rate) / audio.rate + TARGET_ADVANCE_SECONDS
    positions = (end_seconds[:, None] - FRAME_LAGS_SECONDS) * 1000 / source.analysis.frame_period_ms
    positions = positions.clip(0, len(target.f0_hz) - 1).ravel()
    log_f0 = interpolate_log_f0(target.f0_hz, speaker.pitch.log_mean)
    aperiodicity = target.aperiodicity_db / parameters.aperiodicity_scale_db
    tracks = interpolate_frames(np.column_stack([target.power_db, target.voiced, log_f0, aperiodicity]), positions)
    gain_db = (tracks[:, 0] - features.power_db.repeat(2)).clip(*parameters.gain_limits_db)
    tracks[:, 0] = gain_db / parameters.level_scale_db
    tracks[:, 2] = (tracks[:, 2] - features.log_f0.repeat(2)) / parameters.log_f0_scale
    target_mcep = interpolate_frames(target.mcep_without_c0, positions)
    outputs = np.hstack([target_mcep, tracks]).astype(np.float32).reshape(hop_count, -1)
    source_mcep = interpolate_frames(source.mcep_without_c0, positions).reshape(hop_count, -1)
    speech_mask = source.speech[positions[::2].astype(int)]
    return features.inputs, outputs, _append_intercept(features.cepstra), source_mcep, speech_mask
