"""The base class of back-ends for natural speech, and their mapper: normalise, convert, constrain, postfilter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from vctool.alignment.iterative_dtw import find_matching_positions
from vctool.backends.base import FeatureBackend
from vctool.backends.gv_postfilter import apply_gv_postfilter
from vctool.backends.mapping import (
    FeatureMapper,
    MappedSegment,
    MappingContext,
    QualityEstimate,
    Route,
    SignalRequirements,
    SourceSegment,
    StreamProcessor,
    TrainingRecord,
    convert_features,
)
from vctool.backends.natural_speech.normalisation import constrain_excitation, estimate_known_speaker
from vctool.backends.natural_speech.streaming import CausalNetworkMapper
from vctool.backends.source_estimate import SourceSpeakerEstimate
from vctool.backends.vocoder_stream import VocoderStreamProcessor
from vctool.config.schema import ConversionConfig
from vctool.errors import UsageError
from vctool.features.causal_analysis import FramingParameters
from vctool.features.f0 import clamp_f0_range, convert_pitch
from vctool.features.phrases import compute_levelling_gain_db
from vctool.features.types import Features
from vctool.speakers.channel_compensation import attenuate_pauses, compensate_channel
from vctool.synthesis.streaming_vocoder import StreamingVocoder

MAX_USEFUL_MCD_RATIO = 0.97  # converted over unconverted MCD on held-out speech


class TrainingDurations(NamedTuple):
    """Seconds of the target's speech: the minimum for good speaker similarity, and where more adds little."""

    min_seconds: float
    sufficient_seconds: float


class NaturalSpeechBackend(FeatureBackend):
    """A back-end for natural speech. A subclass implements `fit`, `convert` and `describe`.

    Attributes:
        predicts_f0: Whether `convert` returns the output's F0. Otherwise the mapper converts log F0 linearly.
        paired_durations: The amounts of parallel speech that the quality estimate compares with.
        unpaired_durations: The same, for a model trained with `--unpaired`.
    """

    uses_causal_network: ClassVar[bool] = True
    predicts_f0: ClassVar[bool] = False
    paired_durations: ClassVar[TrainingDurations] = TrainingDurations(6, 45)
    unpaired_durations: ClassVar[TrainingDurations] = TrainingDurations(60, 180)

    def convert_parallel_utterances(self, utterances: dict[int, Features], route: Route) -> Features:
        """Convert from time-aligned `utterances` of one sentence, by speaker index. The default uses the source's."""
        return self.convert(utterances[route.source], route)

    @classmethod
    def check_training_options(cls, options: ConversionConfig, speaker_count: int) -> None:
        if options.likeness is not None:
            raise UsageError(
                f"conversion.likeness={options.likeness:g} is for electrolarynx models; use conversion.strength"
            )

    def check_options(self, context: MappingContext, defaults: ConversionConfig) -> None:
        self.check_training_options(context.options, len(context.speakers))

    def create_mapper(self, context: MappingContext) -> FeatureMapper:
        return NaturalSpeechMapper(self, context)

    def get_stream_limitation(self, context: MappingContext) -> str | None:
        route = context.route
        if len(context.speakers) > 2 or route.source == context.target or route.blend[context.target] != 1:
            return "only a two-speaker model has a causal network, from its source to its target"
        if context.causal_network is None:
            return "this model has no causal network; train it again to add one"
        if context.causal_network.parameters.framing != FramingParameters():
            return "this model's causal network has a different hop or window length; train it again"
        return None

    def create_stream_processor(self, context: MappingContext, sample_rate: int) -> StreamProcessor:
        vocoder = StreamingVocoder(sample_rate)
        mapper = CausalNetworkMapper(context, sample_rate, vocoder.frequencies_hz)
        return VocoderStreamProcessor(mapper, vocoder, context.controls)

    def estimate_quality(self, training: TrainingRecord, speaker_count: int) -> QualityEstimate:
        if not training.unpaired:
            return _estimate_quality(training, self.paired_durations)
        advice = "training on the target's directory alone usually sounds better than --unpaired: omit the source's"
        return _estimate_quality(training, self.unpaired_durations)._replace(advice=advice)


def _estimate_quality(training: TrainingRecord, durations: TrainingDurations) -> QualityEstimate:
    seconds = training.seconds
    if seconds < durations.min_seconds:
        return QualityEstimate(
            f"only {seconds:.1f} s of speech: too little for good speaker similarity; "
            f"record at least {durations.min_seconds} s",
            is_poor=True,
        )
    unconverted_db = training.unconverted_mcd_db
    converted_db = training.converted_mcd_db
    if unconverted_db and converted_db and converted_db > MAX_USEFUL_MCD_RATIO * unconverted_db:
        return QualityEstimate(
            "conversion hardly reduces the MCD on held-out speech; record more speech, in a quiet room", is_poor=True
        )
    if seconds < durations.sufficient_seconds:
        return QualityEstimate(
            f"likely to be fair: {seconds:.0f} s of speech is usable, "
            f"and {durations.sufficient_seconds} s would sound more natural"
        )
    return QualityEstimate(f"likely to be good: {seconds:.0f} s of speech is enough")


@dataclass(frozen=True)
class NaturalSpeechMapper:
    """The `FeatureMapper` for a source speaker that the model was trained on.

    The source's bandwidth, level, channel and F0 range are normalised to those of the training data.
    """

    backend: NaturalSpeechBackend
    context: MappingContext

    @property
    def requirements(self) -> SignalRequirements:
        return SignalRequirements(self.context.source_profile, needs_envelope=self.backend.needs_envelope)

    def estimate_source_speaker(self, features: Features) -> SourceSpeakerEstimate:
        return estimate_known_speaker(self.context.source_speaker, features)

    def map_segment(self, source: SourceSegment) -> MappedSegment:
        """Normalise `source`, convert it, constrain its excitation and apply the postfilter."""
        speaker = self.context.source_speaker
        features = speaker.extend_bandwidth(source.features)
        level_gain_db = compute_levelling_gain_db(features)
        features = features.apply_gain(level_gain_db)
        if self.context.options.restore:
            features = attenuate_pauses(compensate_channel(speaker.prior, features), features)
        log_f0_means = source.estimate.compute_log_f0_means(features)
        inputs, excess_log_f0 = clamp_f0_range(features, log_f0_means, speaker.pitch)
        mapped = self._convert_inputs(inputs, source.parallel_utterances)
        log_f0_shift = self.context.output_pitch.log_mean - log_f0_means
        mapped = constrain_excitation(mapped, features, excess_log_f0, log_f0_shift, source.estimate.is_song)
        mapped = apply_gv_postfilter(self.context, mapped, self.backend.variance_share)
        return MappedSegment(mapped, features, level_gain_db)

    def _convert_inputs(self, inputs: Features, parallel_utterances: Mapping[int, Features]) -> Features:
        context = self.context
        utterances = {context.route.source: inputs}
        if parallel_utterances:
            utterances |= self._align_utterances(inputs, parallel_utterances)
        mapped = self.backend.convert_parallel_utterances(utterances, context.route)
        if self.backend.predicts_f0:
            return mapped
        return replace(mapped, f0_hz=convert_pitch(mapped.f0_hz, context.source_speaker.pitch, context.output_pitch))

    def _align_utterances(self, source: Features, utterances: Mapping[int, Features]) -> dict[int, Features]:
        """Return `utterances` in the timing of `source`. DTW compares them after conversion to the output voice."""
        reference = convert_features(self.context, self, source)
        aligned = {}
        for speaker_index, utterance in utterances.items():
            context = replace(self.context, route=Route(speaker_index, self.context.route.blend))
            features = context.source_speaker.extend_bandwidth(utterance)
            converted = convert_features(context, replace(self, context=context), features)
            aligned[speaker_index] = features.select_frames(
                find_matching_positions(converted, reference).round().astype(int)
            )
        return aligned
