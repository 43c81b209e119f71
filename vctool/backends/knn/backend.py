"""The `knn` back-end: each frame becomes the mean of the target's frames with the most similar phonetic content.

Baas, van Niekerk and Kamper, "Voice Conversion With Just Nearest Neighbors".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.arrays import Array, require_shape, select_even_indices, softmax
from vctool.audio.waveform import Audio
from vctool.backends.gv_postfilter import apply_gv_postfilter
from vctool.backends.knn.content_encoder import ContentEncoder, ContentSpace
from vctool.backends.mapping import (
    FeatureMapper,
    MappedSegment,
    MappingContext,
    Route,
    SignalRequirements,
    SourceSegment,
)
from vctool.backends.natural_speech.backend import NaturalSpeechBackend, TrainingDurations
from vctool.backends.natural_speech.normalisation import constrain_excitation
from vctool.backends.source_estimate import SourceSpeakerEstimate, compute_median_log_f0
from vctool.config.schema import Config, ConversionConfig
from vctool.dsp.cepstrum import build_warping_matrix
from vctool.dsp.trajectory import smooth_frames
from vctool.errors import UsageError, VctoolError
from vctool.features.f0 import clamp_f0_range, interpolate_log_f0
from vctool.features.phrases import compute_levelling_gain_db
from vctool.features.types import Features, Profile
from vctool.runtime.threads import thread_map
from vctool.speakers.channel_compensation import attenuate_pauses
from vctool.speakers.profile import GENERIC_PROFILE, override_profile
from vctool.synthesis.unit_inventory import compute_fragment_starts, select_fragments
from vctool.synthesis.unit_selection import UnitEmbeddings, UnitGrid, UnitLayout

ENCODER = "openai/whisper-base", (3, 4)  # the repository and its layers
BLOCK_STEPS = 128
WARPING_ALPHAS = -0.1, -0.05, 0.0, 0.05, 0.1  # candidates for warping the source's residual
ACTIVE_LEVEL_DB = -20.0


@dataclass(frozen=True)
class Matching:
    """The parameters of k-nearest-neighbour matching.

    Attributes:
        neighbour_count: Number of units that are averaged.
        temperature: Of the softmax over their cosine similarities.
        radius_ms: Context on each side of a unit that is overlap-added.
        sharpening: Gain on the fast spectral movements, which averaging blurs.
        smoothing_ms: Radius of the moving average that separates slow movements from fast ones.
        level_floor_db: Lower limit of the level, relative to the speech level.
        level_weight: Weight of the matched level against the source's.
        source_voicing_weight: Weight of the source's voicing in the voicing decision.
        voicing_threshold: Threshold of that decision.
        f0_weight: Weight of the target's local F0 movements, which depend on the phone.
        f0_smoothing_ms: Radius of the moving average that is removed to leave those movements.
        variance_gain: The postfilter's gain.
        residual_weights: Best-match similarities, and the weights of the source's spectral residual at them. The
            residual supplies phones that the target never produced.
        residual_order: Number of coefficients in that residual.
        mean_radius_ms: Radius of the moving averages that estimate speaker-dependent offsets.
    """

    neighbour_count: int = 16
    temperature: float = 0.05
    radius_ms: float = 25
    sharpening: float = 1.2
    smoothing_ms: float = 10
    level_floor_db: float = -45.0
    level_weight: float = 0.8
    source_voicing_weight: float = 0.2
    voicing_threshold: float = 0.5
    f0_weight: float = 0.6
    f0_smoothing_ms: float = 150
    variance_gain: float = 1.06
    residual_weights: tuple[tuple[float, float], tuple[float, float]] = (0.55, 0.69), (0.85, 0.0)
    residual_order: int = 12
    mean_radius_ms: float = 700


DEFAULT_MATCHING = Matching()


@dataclass
class Knn(NaturalSpeechBackend):
    """The target's frames, indexed by phonetic content.

    Attributes:
        content_encoder: The encoder that the keys are from.
        content_space: The projection of its outputs.
        starts: (fragments + 1,) frame boundaries of the target's fragments, which are also the inventory's.
        trajectories: (frames, order + 3) mel-cepstrum without c0, voicing, level in dB and centred log F0.
        keys: (units, axes) unit vectors of phonetic content.
        matching: The matching parameters.
        grid: The positions of the units.
    """

    min_speaker_count: ClassVar[int] = 1
    is_speaker_independent: ClassVar[bool] = True
    paired_durations: ClassVar[TrainingDurations] = TrainingDurations(20, 180)
    predicts_f0: ClassVar[bool] = True
    prefers_exemplars: ClassVar[bool] = True

    content_encoder: ContentEncoder
    content_space: ContentSpace
    starts: Array
    trajectories: Array
    keys: Array
    matching: Matching
    grid: UnitGrid

    def __post_init__(self) -> None:
        require_shape("knn starts", self.starts, None)
        require_shape("knn trajectories", self.trajectories, int(self.starts[-1]), None)
        require_shape("knn keys", self.keys, None, self.content_space.axes.shape[1])

    @classmethod
    def get_priority(cls, profiles: Sequence[Profile], options: ConversionConfig) -> int:
        return 2 * (len(profiles) == 1)

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        recordings = corpus.get_target_recordings()
        target = corpus.speakers[-1]
        if target.profile.electrolarynx_f0_hz:
            raise UsageError(f"{target.name} is electrolarynx speech, which cannot be a knn target; omit --backend")
        if not (fragments := select_fragments(recordings)):
            raise VctoolError(f"{target.name}: too little voiced speech to train a knn model")
        content_encoder = ContentEncoder.from_repository(*ENCODER)
        starts = compute_fragment_starts(fragments)
        recording_indices = sorted({features.recording for features in fragments})
        subset = [recordings[recording_indices[index]] for index in select_even_indices(len(recording_indices), 24)]
        content_space = ContentSpace.fit(thread_map(content_encoder.encode_utterance, subset))

        def extract_fragment_rows(recording_index: int) -> dict[int, Array]:
            features = recordings[recording_index]
            log_f0 = interpolate_log_f0(features.f0_hz, target.pitch.log_mean) - target.pitch.log_mean
            level_db = np.maximum(features.level_db, DEFAULT_MATCHING.level_floor_db)
            embeddings = content_space.project_encodings(content_encoder.encode_utterance(features), features)
            rows = np.column_stack([features.mcep_without_c0, features.voiced, level_db, log_f0, embeddings])
            return {
                index: rows[fragment.frames].astype(np.float16)
                for index, fragment in enumerate(fragments)
                if fragment.recording == recording_index
            }

        parts = {
            index: rows
            for recording_rows in thread_map(extract_fragment_rows, recording_indices)
            for index, rows in recording_rows.items()
        }
        trajectories, keys = np.hsplit(
            np.vstack([parts[index] for index in range(len(fragments))]), [corpus.analysis.order + 3]
        )
        grid = UnitGrid()
        return cls(
            content_encoder,
            content_space,
            starts,
            trajectories,
            keys[UnitLayout(starts, corpus.analysis, grid).centres],
            DEFAULT_MATCHING,
            grid,
        )

    def create_mapper(self, context: MappingContext) -> FeatureMapper:
        self.content_encoder.load_encoder()  # fetches the weights and checks their digest
        return KnnMapper(self, context)

    def get_stream_limitation(self, context: MappingContext) -> str | None:
        return "a knn model needs whole phrases as its encoder's input"

    @cached_property
    def unit_embeddings(self) -> UnitEmbeddings:
        return UnitEmbeddings(self.grid, self.keys.astype(np.float32))

    def compute_embeddings(self, features: Features, audio: Audio | None = None) -> Array:
        """Return (frames, dimensions) unit vectors of the phonetic content of `audio`, or else of `features`."""
        return self.content_space.project_encodings(self.content_encoder.encode_utterance(features, audio), features)

    def _find_neighbours(self, queries: Array) -> tuple[Array, Array]:
        """Return the (queries, neighbours) unit indices and cosine similarities for the (queries, axes) `queries`."""
        neighbour_count = min(self.matching.neighbour_count, len(self.keys))
        blocks = []
        for start in range(0, len(queries), BLOCK_STEPS):
            similarity = queries[start : start + BLOCK_STEPS] @ self.unit_embeddings.vectors.T
            best = np.argpartition(similarity, -neighbour_count, axis=1)[:, -neighbour_count:]
            blocks.append((best, np.take_along_axis(similarity, best, 1)))
        return np.vstack([best for best, _ in blocks]), np.vstack([similarity for _, similarity in blocks])

    def _average_neighbours(self, features: Features, embeddings: Array) -> Array:
        """Return each frame's overlap-added mean of the neighbours' trajectories, and then the best similarity."""
        analysis = features.analysis
        frame_count = len(features.f0_hz)
        layout = UnitLayout(self.starts, analysis, self.grid)
        radius = analysis.count_frames(self.matching.radius_ms)
        step_frames = np.arange(0, frame_count, layout.step)
        require_shape("knn keys", self.keys, len(layout.centres), None)
        units, similarity = self._find_neighbours(embeddings[step_frames])
        weights = softmax(similarity / self.matching.temperature)
        total = np.zeros((frame_count + 2 * radius, self.trajectories.shape[1] + 1), np.float32)
        for offset in range(-radius, radius + 1):
            neighbour_frames = layout.clip_to_fragment(layout.centres[units], offset)
            neighbour_rows = self.trajectories[neighbour_frames].astype(np.float32)
            mean = np.pad((weights[:, None] @ neighbour_rows)[:, 0], ((0, 0), (0, 1)), constant_values=1)
            total[step_frames + radius + offset] += np.cos(np.pi / 2 * offset / (radius + 1)) ** 2 * mean
        best = np.interp(np.arange(frame_count), step_frames, similarity.max(axis=1)).astype(np.float32)
        return np.column_stack([total[radius:-radius, :-1] / total[radius:-radius, -1:], best])

    def _compute_local_mean(self, trajectories: Array, features: Features) -> Array:
        """Return the moving average of the (frames, dimensions) `trajectories` over the active frames of `features`."""
        weights = np.where(features.level_db > ACTIVE_LEVEL_DB, np.float32(1), np.float32(0.01))[:, None]
        radius = features.analysis.count_frames(self.matching.mean_radius_ms)
        return smooth_frames(trajectories * weights, radius) / smooth_frames(weights, radius)

    def _compute_source_residual(self, features: Features, matched: Array) -> Array:
        """Return the low-order mel-cepstrum of the warped source minus `matched`, less its speaker-dependent mean."""
        order = self.matching.residual_order
        smoothing_radius = features.analysis.count_frames(self.matching.smoothing_ms)

        def compute_residual(alpha: float) -> Array:
            warped = features.mcep_without_c0 @ build_warping_matrix(features.analysis.order, alpha)[:, :order]
            change = smooth_frames(warped - matched[:, :order], smoothing_radius)
            return smooth_frames(
                (change - self._compute_local_mean(change, features)) * (features.level_db > ACTIVE_LEVEL_DB)[:, None],
                1,
            )

        return min(map(compute_residual, WARPING_ALPHAS), key=np.linalg.norm)

    def convert(self, features: Features, route: Route) -> Features:
        return self.match_frames(features, self.compute_embeddings(features))

    def convert_probe(self, features: Features, route: Route) -> Features:
        return self.match_frames(features, self.unit_embeddings.vectors[:1].repeat(len(features.f0_hz), axis=0))

    def match_frames(self, features: Features, embeddings: Array) -> Features:
        """Replace each frame by the mean of the target's frames nearest to its `embeddings` (frames, dimensions)."""
        parameters = self.matching
        trajectories = self._average_neighbours(features, embeddings)
        mcep = trajectories[:, :-4]
        voicing, level_db, log_f0, similarity = trajectories[:, -4:].T
        mean_similarity = self._compute_local_mean(similarity[:, None], features)[:, 0]
        residual_weight = np.interp(mean_similarity, *parameters.residual_weights).astype(np.float32)
        mcep[:, : parameters.residual_order] += residual_weight[:, None] * self._compute_source_residual(features, mcep)
        smoothing_radius = features.analysis.count_frames(parameters.smoothing_ms)
        mcep += parameters.sharpening * (mcep - smooth_frames(mcep, smoothing_radius))
        source_level_db = np.maximum(features.level_db, parameters.level_floor_db)
        gain_db = parameters.level_weight * smooth_frames(level_db - source_level_db, smoothing_radius)
        voicing = voicing + parameters.source_voicing_weight * (features.voiced - 0.5)
        voiced = (voicing > parameters.voicing_threshold) & features.voiced.any()
        log_f0 = log_f0 - smooth_frames(log_f0, features.analysis.count_frames(parameters.f0_smoothing_ms))
        log_f0_delta = parameters.f0_weight * (1 - residual_weight) * log_f0
        f0_hz = np.exp(interpolate_log_f0(features.f0_hz) + log_f0_delta) * voiced
        mapped = features.replace_mcep(mcep, features.match_level(features.power_db + gain_db))
        return replace(mapped, f0_hz=f0_hz.astype(np.float32))

    @property
    def default_variance_gain(self) -> float:
        return self.matching.variance_gain

    def describe(self) -> str:
        layers = " and ".join(map(str, self.content_encoder.layers))
        return f"{len(self.keys)} units of the target, matched in layers {layers} of {self.content_encoder.repository}"


@dataclass(frozen=True)
class KnnMapper:
    """The `FeatureMapper` of a model whose only speaker is the target.

    There are no source statistics for bandwidth extension or channel compensation, so only level and F0 are normalised.
    """

    backend: Knn
    context: MappingContext

    @property
    def requirements(self) -> SignalRequirements:
        return SignalRequirements(override_profile(GENERIC_PROFILE, self.context.profile_overrides))

    def estimate_source_speaker(self, features: Features) -> SourceSpeakerEstimate:
        return SourceSpeakerEstimate(compute_median_log_f0(features, self.context.output_pitch.log_mean))

    def map_segment(self, source: SourceSegment) -> MappedSegment:
        embeddings = self.backend.compute_embeddings(source.features, source.audio)
        level_gain_db = compute_levelling_gain_db(source.features)
        features = source.features.apply_gain(level_gain_db)
        if self.context.options.restore:
            features = attenuate_pauses(features, features)
        log_f0_means = source.estimate.compute_log_f0_means(features)
        target_pitch = self.context.speakers[self.context.target].pitch
        inputs, excess_log_f0 = clamp_f0_range(features, log_f0_means, target_pitch)
        mapped = self.backend.match_frames(inputs, embeddings)
        log_f0_shift = self.context.output_pitch.log_mean - log_f0_means
        mapped = constrain_excitation(mapped, features, excess_log_f0, log_f0_shift, source.estimate.is_song)
        mapped = apply_gv_postfilter(self.context, mapped, self.backend.variance_share)
        return MappedSegment(mapped, features, level_gain_db, embeddings)
