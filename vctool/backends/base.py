"""The interface of a back-end: a dataclass of stored parameters that is fitted, and then creates mappers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from vctool.alignment.iterative_dtw import select_speech_frames
from vctool.alignment.parallel_corpus import Pair, ParallelCorpus
from vctool.arrays import Array
from vctool.backends.mapping import (
    FeatureMapper,
    MappingContext,
    QualityEstimate,
    Route,
    StreamProcessor,
    TrainingRecord,
    WaveformConverter,
)
from vctool.config.schema import Config, ConversionConfig
from vctool.features.types import Features, Profile
from vctool.learning.kronecker import Latents
from vctool.synthesis.unit_selection import UnitEmbeddings


class Backend(ABC):
    """A conversion method. A subclass is a dataclass, and a model file stores its fields.

    Attributes:
        config_sections: The sections of the configuration that `fit` reads.
        min_speaker_count: The minimum number of speakers that `fit` accepts. With 1, there is no cross-validation.
        is_speaker_independent: Whether it converts any speaker, and so trains on the target alone.
        converts_any_direction: Whether it converts between any two of its speakers, and to blends of them.
        needs_envelope: Whether it reads the source's full-resolution spectral envelope.
        prefers_exemplars: Whether `conversion.synthesis: auto` means unit selection, and not the vocoder.
        uses_causal_network: Whether training a two-speaker model also fits a network for hop-by-hop conversion.
        variance_share: The ratio of the target's global variance that the postfilter restores.
        full_mapping_options: The settings under which the output is the fitted mapping's alone.
    """

    config_sections: ClassVar[tuple[str, ...]] = ()
    min_speaker_count: ClassVar[int] = 2
    is_speaker_independent: ClassVar[bool] = False
    converts_any_direction: ClassVar[bool] = False
    needs_envelope: ClassVar[bool] = False
    prefers_exemplars: ClassVar[bool] = False
    uses_causal_network: ClassVar[bool] = False
    variance_share: ClassVar[float] = 1.0
    full_mapping_options: ClassVar[ConversionConfig] = ConversionConfig()

    @classmethod
    def get_priority(cls, profiles: Sequence[Profile], options: ConversionConfig) -> int:
        """Return its priority under `backend: auto` for `options`, and speakers with `profiles` (the target last)."""
        return 0

    @classmethod
    def select_alignment_frames(cls, source: Features, target: Features) -> tuple[Array, Array]:
        """Return the indices of the frames of `source` and of `target` that time alignment uses."""
        return select_speech_frames(source, target)

    @classmethod
    @abstractmethod
    def check_training_options(cls, options: ConversionConfig, speaker_count: int) -> None:
        """Raise UsageError if `options` cannot be the defaults of a model with `speaker_count` speakers."""

    @classmethod
    @abstractmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        """Fit the parameters to `corpus`, whose last speaker is the target."""

    @abstractmethod
    def check_options(self, context: MappingContext, defaults: ConversionConfig) -> None:
        """Raise UsageError if `context.options` cannot apply. `defaults` are the values recorded in the model."""

    @abstractmethod
    def get_stream_limitation(self, context: MappingContext) -> str | None:
        """Return why `context` cannot be converted hop by hop, or None if it can."""

    @abstractmethod
    def create_stream_processor(self, context: MappingContext, sample_rate: int) -> StreamProcessor:
        """Return a hop-by-hop processor at `sample_rate` Hz. `get_stream_limitation` must have returned None."""

    @abstractmethod
    def estimate_quality(self, training: TrainingRecord, speaker_count: int) -> QualityEstimate:
        """Estimate the output quality of a model with this `training` record and `speaker_count` speakers."""

    @abstractmethod
    def describe(self) -> str:
        """Return a short description of the fitted model, for `train` and `info`."""

    def describe_stored_speech(self) -> str | None:
        """Return what the parameters hold from which the target's speech could be reconstructed, if anything."""
        return None

    def get_latents(self) -> Latents | None:
        """Return the latent speaker and content spaces for a report to plot, if it has them."""
        return None

    @property
    def default_variance_gain(self) -> float:
        """The postfilter's gain in a model with no parallel utterances to measure it on."""
        return 1.0

    @property
    def unit_embeddings(self) -> UnitEmbeddings | None:
        """The phonetic content of each unit of the model's inventory, if it is known."""
        return None


class FeatureBackend(Backend):
    """A back-end that maps analysed features, which a synthesiser then turns into audio."""

    @abstractmethod
    def convert(self, features: Features, route: Route) -> Features:
        """Return the same frames with the target's spectrum, with no normalisation and no postfilter."""

    def blend_output(self, context: MappingContext, source: Features, converted: Features) -> Features:
        """Return what the user gets under `context`, given the result `converted` of `convert` on `source`."""
        return converted

    def convert_probe(self, features: Features, route: Route) -> Features:
        """Run `convert` on synthetic `features` to check the stored shapes, without any download."""
        return self.convert(features, route)

    @abstractmethod
    def create_mapper(self, context: MappingContext) -> FeatureMapper:
        """Return the mapper for segments. Missing resources raise here, before a batch starts."""


class WaveformBackend(Backend):
    """A back-end that converts samples to samples."""

    @abstractmethod
    def create_converter(self, context: MappingContext) -> WaveformConverter:
        """Return the converter for segments. Missing resources raise here, before a batch starts."""


class SupportsEnrolment(FeatureBackend):
    """A back-end to which `enrol` can add a speaker."""

    @abstractmethod
    def get_enrolment_utterances(self) -> list[tuple[list[str], Features]]:
        """Return the name digests and the target's features of each utterance that a new speaker can be aligned to."""

    @abstractmethod
    def add_speaker(self, pairs: Sequence[Pair], target: int) -> Self:
        """Return a copy with the source speaker of `pairs` added.

        The targets of `pairs` are from `get_enrolment_utterances`, and `target` is their speaker's index.
        """
