"""The base class and mapper of electrolarynx back-ends, and the `enhancer` back-end.

The mapper enhances, maps, and interpolates between the two results.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.backends.base import FeatureBackend
from vctool.backends.controls import interpolate_features
from vctool.backends.electrolarynx.enhancement import enhance_features, select_enhancement_voice
from vctool.backends.electrolarynx.streaming import EnhancementStreamMapper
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
)
from vctool.backends.source_estimate import SourceSpeakerEstimate
from vctool.backends.vocoder_stream import VocoderStreamProcessor
from vctool.config.schema import Config, ConversionConfig, ElectrolarynxConfig
from vctool.errors import UsageError
from vctool.features.types import Features, Profile
from vctool.synthesis.streaming_vocoder import StreamingVocoder

log = logging.getLogger(__name__)

# The default mapping weight is interpolated from the duration of the paired natural speech.
# Simulated speech stays intelligible at 0.6 from a dozen pairs, but real speech does not at any weight.
DEFAULT_WEIGHT_SECONDS = 60, 200
DEFAULT_WEIGHTS = 0.0, 0.3
METHOD_SETTINGS = "spectrum", "pitch", "energy", "dictionary", "context"  # of the `electrolarynx` section


class MappingWeight(NamedTuple):
    """The weight from the enhancement (0) to the learned mapping (1), which the user calls likeness, and its reason."""

    value: float
    reason: str


def select_mapping_weight(options: ConversionConfig, training: TrainingRecord, speaker_count: int) -> MappingWeight:
    """Return `options.likeness`, or the default for a model with that `training` record."""
    if speaker_count == 1:
        if options.likeness:
            raise UsageError(
                f"conversion.likeness={options.likeness:g} needs a model trained with natural recordings too"
            )
        return MappingWeight(0.0, "the model was trained without natural speech")
    if options.likeness is not None:
        return MappingWeight(options.likeness, "as set")
    defaults = ElectrolarynxConfig()
    if any(training.settings["electrolarynx"][name] != getattr(defaults, name) for name in METHOD_SETTINGS):
        return MappingWeight(
            1.0, "the config selects a method, which is applied in full and may reduce intelligibility"
        )
    if training.unpaired:
        reason = "unpaired speech gives the F0 and the equalisation, but a mapping from it is not intelligible"
        return MappingWeight(0.0, reason)
    value = round(float(np.interp(training.seconds, DEFAULT_WEIGHT_SECONDS, DEFAULT_WEIGHTS)), 2)
    reason = f"with {training.seconds:.0f} s of paired speech, a higher value would reduce intelligibility"
    return MappingWeight(value, reason)


def _reject_ineffective_options(options: ConversionConfig, defaults: ConversionConfig, *, has_mapping: bool) -> None:
    """Raise UsageError for a value in `options` that differs from `defaults` and would have no effect."""
    reasons = dict.fromkeys(["restore", "keep_music", "song"], "it is for natural speech, not an electrolarynx model")
    if not has_mapping:
        reasons["postfilter"] = "it filters a learned voice, and at likeness 0 the speech is only enhanced"
    for name, reason in reasons.items():
        if getattr(options, name) != getattr(defaults, name):
            raise UsageError(f"conversion.{name} cannot apply: {reason}; remove the setting")


class ElectrolarynxBackend(FeatureBackend):
    """A back-end for electrolarynx speech. A subclass's `convert` returns the output's F0 as well as its spectrum."""

    needs_envelope: ClassVar[bool] = True
    full_mapping_options: ClassVar[ConversionConfig] = ConversionConfig(likeness=1.0)

    @classmethod
    def check_training_options(cls, options: ConversionConfig, speaker_count: int) -> None:
        _reject_ineffective_options(options, ConversionConfig(), has_mapping=speaker_count > 1)

    def check_options(self, context: MappingContext, defaults: ConversionConfig) -> None:
        weight = select_mapping_weight(context.options, context.training, len(context.speakers))
        _reject_ineffective_options(context.options, defaults, has_mapping=weight.value > 0)
        if context.options.differential:
            raise UsageError("--differential cannot be used with an electrolarynx model")
        default_weight = select_mapping_weight(ConversionConfig(), context.training, len(context.speakers))
        if weight.value > default_weight.value:
            log.warning(
                "--likeness %g may make the words hard to understand; the default is %g, because %s. "
                "Check them with `vctool evaluate --transcripts`",
                weight.value,
                *default_weight,
            )

    def blend_output(self, context: MappingContext, source: Features, converted: Features) -> Features:
        weight = select_mapping_weight(context.options, context.training, len(context.speakers)).value
        if weight == 1:
            return converted
        enhanced = enhance_features(source, *select_enhancement_voice(context))
        return interpolate_features(enhanced, converted, weight) if weight else enhanced

    def create_mapper(self, context: MappingContext) -> FeatureMapper:
        weight = select_mapping_weight(context.options, context.training, len(context.speakers))
        return ElectrolarynxMapper(self, context, weight.value)

    def get_stream_limitation(self, context: MappingContext) -> str | None:
        return None

    def create_stream_processor(self, context: MappingContext, sample_rate: int) -> StreamProcessor:
        vocoder = StreamingVocoder(sample_rate)
        mapper = EnhancementStreamMapper(context, sample_rate, vocoder.frequencies_hz)
        return VocoderStreamProcessor(mapper, vocoder, context.controls)

    def estimate_quality(self, training: TrainingRecord, speaker_count: int) -> QualityEstimate:
        options = msgspec.convert(training.settings["conversion"], ConversionConfig)
        weight = select_mapping_weight(options, training, speaker_count)
        return QualityEstimate(f"likeness {weight.value:g}: {weight.reason}")


@dataclass(frozen=True)
class ElectrolarynxMapper:
    """The `FeatureMapper` that interpolates from the enhancement to the learned mapping by `mapping_weight`."""

    backend: ElectrolarynxBackend
    context: MappingContext
    mapping_weight: float

    @property
    def requirements(self) -> SignalRequirements:
        # The source's excitation and upper band are the device's, so the output has neither at full strength.
        return SignalRequirements(
            self.context.source_profile,
            needs_envelope=self.backend.needs_envelope,
            needs_excitation=self.context.options.strength < 1,
            keeps_upper_band=False,
            is_natural_speech=False,
            allows_sharpening=False,
            allows_compensation=self.mapping_weight == 1,
        )

    def estimate_source_speaker(self, features: Features) -> SourceSpeakerEstimate:
        return SourceSpeakerEstimate(self.context.source_speaker.pitch.log_mean)

    def map_segment(self, source: SourceSegment) -> MappedSegment:
        features = self.context.source_speaker.extend_bandwidth(source.features)
        mapped = self._apply_mapping(features) if self.mapping_weight else features
        return MappedSegment(self.backend.blend_output(self.context, features, mapped), features)

    def _apply_mapping(self, features: Features) -> Features:
        mapped = self.backend.convert(features, self.context.route)
        return apply_gv_postfilter(self.context, mapped, self.backend.variance_share)


@dataclass
class Enhancer(ElectrolarynxBackend):
    """The `enhancer` back-end, for a speaker with no natural recordings: the enhancement alone."""

    min_speaker_count: ClassVar[int] = 1

    @classmethod
    def get_priority(cls, profiles: Sequence[Profile], options: ConversionConfig) -> int:
        return 3 * (len(profiles) == 1 and bool(profiles[0].electrolarynx_f0_hz))

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        if corpus.sources or not corpus.speakers[0].profile.electrolarynx_f0_hz:
            raise UsageError("enhancer takes one directory, of electrolarynx speech")
        return cls()

    def convert(self, features: Features, route: Route) -> Features:
        """There is no mapping. The mapping weight is 0, so the mapper only enhances."""
        return features

    def describe(self) -> str:
        return "electrolarynx speech without its radiated noise, with an F0 contour around the device's F0"
