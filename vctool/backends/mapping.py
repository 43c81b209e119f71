"""The values and protocols through which the conversion pipeline and a back-end communicate."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.backends.causal_network import CausalNetwork
from vctool.backends.controls import ConversionControls
from vctool.backends.source_estimate import SourceEstimate, SourceSpeakerEstimate
from vctool.config.schema import ConversionConfig, ProfileConfig
from vctool.features.f0 import PitchStatistics
from vctool.features.phrases import undo_levelling
from vctool.features.types import Analysis, Features, Profile
from vctool.speakers.profile import override_profile
from vctool.speakers.statistics import Speaker


@dataclass
class Route:
    """The direction of a conversion.

    Attributes:
        source: Index of the source among the model's speakers.
        blend: (speakers,) weight of each speaker in the output voice. The weights sum to 1.
    """

    source: int
    blend: Array


@dataclass
class TrainingRecord:
    """How a model was trained, and its mel-cepstral distortion (MCD) on held-out speech.

    Attributes:
        sentences: The sorted `digest_basename` of each training utterance's name.
        seconds: Duration of the target's speech.
        unpaired: Whether the speakers read different sentences.
        settings: The configuration, as built-in types.
        unconverted_mcd_db: MCD between source and target. None without parallel utterances.
        converted_mcd_db: MCD between converted source and target. None without parallel utterances.
    """

    sentences: list[str]
    seconds: float
    unpaired: bool
    settings: dict[str, Any]
    unconverted_mcd_db: float | None
    converted_mcd_db: float | None

    def describe_error(self) -> str:
        """Return the held-out MCD as a message for the user."""
        if self.converted_mcd_db is None:
            return "no estimate of the error, which needs the same sentence from both speakers"
        return f"error on unseen speech (MCD): {self.unconverted_mcd_db} dB before, {self.converted_mcd_db} dB after"


class QualityEstimate(NamedTuple):
    """A model's expected quality as `text` for the user, with optional `advice` that `train` logs after it."""

    text: str
    is_poor: bool = False
    advice: str | None = None


@dataclass(frozen=True)
class MappingContext:
    """What a mapper needs from the model and from the request, besides the back-end's own parameters.

    Attributes:
        analysis: The model's analysis settings.
        speakers: The model's speakers.
        target: Index of the speaker that the others were aligned to.
        variance_gains: (source speakers, target speakers, order) gains of the global-variance postfilter.
        training: How the model was trained.
        causal_network: The network for hop-by-hop conversion, if the model has one.
        route: The source speaker and the output voice.
        options: The `conversion` settings.
        profile_overrides: The `profile` settings of the source speaker.
    """

    analysis: Analysis
    speakers: list[Speaker]
    target: int
    variance_gains: Array
    training: TrainingRecord
    causal_network: CausalNetwork | None
    route: Route
    options: ConversionConfig
    profile_overrides: ProfileConfig

    @property
    def controls(self) -> ConversionControls:
        """The user's strength and F0 controls."""
        return ConversionControls.from_options(self.options)

    @property
    def source_speaker(self) -> Speaker:
        """The speaker that `route` converts from."""
        return self.speakers[self.route.source]

    @property
    def source_profile(self) -> Profile:
        """The source speaker's profile, with `profile_overrides` applied."""
        return override_profile(self.source_speaker.profile, self.profile_overrides)

    @property
    def output_profile(self) -> Profile:
        """The profile of the speaker with the largest weight in the output voice."""
        return self.speakers[int(self.route.blend.argmax())].profile

    @property
    def output_pitch(self) -> PitchStatistics:
        """The log-F0 statistics of the output voice."""
        statistics = [(speaker.pitch.log_mean, speaker.pitch.log_deviation) for speaker in self.speakers]
        return PitchStatistics(*self.route.blend @ statistics)


@dataclass(frozen=True)
class SignalRequirements:
    """How the pipeline must analyse a mapper's input and synthesise its output.

    Attributes:
        profile: The F0 range and silence level for analysis.
        needs_envelope: Whether the mapper reads the full-resolution spectral envelope.
        needs_excitation: Whether the source's refined F0 and aperiodicity reach the output.
        keeps_upper_band: Whether the source's band above the analysis rate is added to the output.
        is_natural_speech: Whether the input may have music, singing and several speakers.
        allows_sharpening: Whether the synthesiser may sharpen formants.
        allows_compensation: Whether the vocoder compensation, which is fitted to the full mapping's output, applies.
    """

    profile: Profile
    needs_envelope: bool = False
    needs_excitation: bool = True
    keeps_upper_band: bool = True
    is_natural_speech: bool = True
    allows_sharpening: bool = True
    allows_compensation: bool = True


@dataclass(frozen=True)
class SourceSegment:
    """A mapper's input.

    Attributes:
        features: The analysed segment.
        estimate: The voices of the whole recording, from the segment's start.
        audio: The segment's waveform. None if the input was a feature file.
        parallel_utterances: Other speakers' utterances of the same sentence, by speaker index, in their own timing.
    """

    features: Features
    estimate: SourceEstimate
    audio: Audio | None = None
    parallel_utterances: Mapping[int, Features] = field(default_factory=dict)


@dataclass(frozen=True)
class MappedSegment:
    """A mapper's output, before the user's controls.

    Attributes:
        features: The output voice's features, with the source's frames.
        normalised_source: The source as the mapper normalised it, which is the output at strength 0.
        level_gain_db: (frames,) gain that the normalisation applied to both. None if it applied none.
        embeddings: (frames, dimensions) unit vectors of phonetic content, to guide unit selection.
    """

    features: Features
    normalised_source: Features
    level_gain_db: Array | None = None
    embeddings: Array | None = None


class FeatureMapper(Protocol):
    """A back-end bound to one `MappingContext`. It must be picklable, as worker processes receive it."""

    @property
    def requirements(self) -> SignalRequirements:
        """The analysis and synthesis steps that this mapper needs."""

    def estimate_source_speaker(self, features: Features) -> SourceSpeakerEstimate:
        """Estimate the speaker of `features`, which are frames of one speaker from throughout a recording."""

    def map_segment(self, source: SourceSegment) -> MappedSegment:
        """Map `source` to the output voice, postfilter included."""


@dataclass(frozen=True)
class WaveformSegment:
    """A waveform converter's input.

    Attributes:
        audio: The segment's waveform.
        speech_level_db: The speech level of the whole recording.
        estimate: The recording's voices, from the segment's start. None if the segment is the whole recording.
        f0_contour: (points, 2) rows of seconds from the segment's start and Hz, for the output to follow.
    """

    audio: Audio
    speech_level_db: float
    estimate: SourceEstimate | None = None
    f0_contour: Array | None = None


class WaveformConverter(Protocol):
    """A back-end bound to one `MappingContext`. It is a picklable dataclass, whose fields determine its output."""

    def estimate_source(self, excerpts: Audio, speaker_indices: Array) -> SourceEstimate:
        """Estimate the voices of a recording from `excerpts` of it, and their (steps,) diarisation."""

    def convert_segment(self, segment: WaveformSegment) -> tuple[Audio, list[str]]:
        """Return `segment` in the output voice with its length and rate, under the controls, and notes for the user."""


class StreamProcessor(Protocol):
    """A stateful conversion from samples to samples. In total it returns at least as many samples as it was given."""

    @property
    def delay_seconds(self) -> float:
        """The maximum duration of input that can follow a sample before its output is returned."""

    def process_hop(self, samples: Array) -> Array:
        """Take one hop of float32 samples, and return the output samples that are ready, if any."""

    def flush(self) -> Array:
        """Return the remaining output samples."""


def apply_controls(context: MappingContext, mapped: MappedSegment) -> Features:
    """Apply the strength and F0 controls to `mapped`, and then undo its level normalisation."""
    features = context.controls.apply_to_features(mapped.features, mapped.normalised_source)
    features = replace(features, profile=context.output_profile)
    if mapped.level_gain_db is None:
        return features
    return undo_levelling(features, mapped.normalised_source, mapped.level_gain_db)


def convert_features(context: MappingContext, mapper: FeatureMapper, features: Features) -> Features:
    """Map `features`, which are known to be the source speaker's, and apply the controls."""
    speaker = SourceSpeakerEstimate(context.source_speaker.pitch.log_mean)
    source = SourceSegment(features, SourceEstimate.from_speaker(speaker))
    return apply_controls(context, mapper.map_segment(source))
