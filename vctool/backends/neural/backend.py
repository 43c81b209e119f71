"""The `neural` back-end, which converts any speaker to the target with pretrained networks and no gradient training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.backends.base import WaveformBackend
from vctool.backends.mapping import MappingContext, QualityEstimate, StreamProcessor, TrainingRecord, WaveformConverter
from vctool.backends.neural.bank import Bank
from vctool.backends.neural.converter import NeuralConverter
from vctool.backends.neural.streaming import DEFAULT_LATENCY_MS, NeuralStreamProcessor
from vctool.config.schema import Config, ConversionConfig
from vctool.errors import UsageError, VctoolError
from vctool.features.causal_analysis import HOP_SECONDS
from vctool.features.types import Profile
from vctool.pretrained.network_constants import BANK_STRIDE
from vctool.pretrained.voice_networks import compute_content_space_digest, compute_weights_digest
from vctool.speakers.recording_quality import RecordingQuality

UNSUPPORTED_SETTINGS = "synthesis", "differential", "likeness", "restore"
MIN_SECONDS = 5  # of speech, for a usable speaker similarity
SUFFICIENT_SECONDS = 30
KNN_SECONDS = 120


def _find_unsupported_settings(options: ConversionConfig) -> list[str]:
    defaults = ConversionConfig()
    return [name for name in UNSUPPORTED_SETTINGS if getattr(options, name) != getattr(defaults, name)]


@dataclass
class Neural(WaveformBackend):
    """A bank of the target's frames.

    Attributes:
        bank: The frames.
        recording_quality: The noise, reverberation and bandwidth of the target's recordings.
        weights_digest: The networks that measured the bank.
        content_space_digest: Any networks with this content space can use the bank.
    """

    min_speaker_count: ClassVar[int] = 1
    is_speaker_independent: ClassVar[bool] = True

    bank: Bank
    recording_quality: RecordingQuality
    weights_digest: str
    content_space_digest: str

    @classmethod
    def get_priority(cls, profiles: Sequence[Profile], options: ConversionConfig) -> int:
        is_natural_target = len(profiles) == 1 and not profiles[0].electrolarynx_f0_hz
        return 3 * (is_natural_target and not _find_unsupported_settings(options))

    @classmethod
    def check_training_options(cls, options: ConversionConfig, speaker_count: int) -> None:
        for name in _find_unsupported_settings(options):
            raise UsageError(
                f"conversion.{name}={getattr(options, name)} does not apply to the neural back-end; "
                "remove it, or train with another --backend"
            )

    @classmethod
    def fit(cls, corpus: ParallelCorpus, config: Config) -> Self:
        target = corpus.speakers[-1]
        if target.profile.electrolarynx_f0_hz:
            raise UsageError(f"{target.name} is electrolarynx speech, which the neural back-end cannot convert to")
        recordings = corpus.get_target_recordings()
        bank = Bank.from_recordings(recordings, target.bandwidth_hz)
        if bank is None:
            raise VctoolError(f"{target.name}: too little speech to learn a voice from")
        quality = RecordingQuality.measure(recordings, target.bandwidth_hz)
        return cls(bank, quality, compute_weights_digest(), compute_content_space_digest())

    def check_options(self, context: MappingContext, defaults: ConversionConfig) -> None:
        self.check_training_options(context.options, len(context.speakers))
        if compute_content_space_digest() != self.content_space_digest:
            raise VctoolError("this model was trained with networks of another content space; check VCTOOL_NETWORKS")

    def create_converter(self, context: MappingContext) -> WaveformConverter:
        return NeuralConverter(self.bank, context.controls, context.options.postfilter, compute_weights_digest())

    def get_stream_limitation(self, context: MappingContext) -> str | None:
        return None

    def create_stream_processor(self, context: MappingContext, sample_rate: int) -> StreamProcessor:
        latency_ms = context.options.latency_ms or DEFAULT_LATENCY_MS
        return NeuralStreamProcessor(self.bank, context.controls, context.options.postfilter, sample_rate, latency_ms)

    def estimate_quality(self, training: TrainingRecord, speaker_count: int) -> QualityEstimate:
        seconds = training.seconds
        limitations = self.recording_quality.list_limitations()
        if seconds < MIN_SECONDS:
            limitations.append(f"only {seconds:.1f} s of speech; record at least {MIN_SECONDS} s")
        if limitations:
            return QualityEstimate(f"limited by {', and by '.join(limitations)}", is_poor=True)
        if seconds < SUFFICIENT_SECONDS:
            return QualityEstimate(
                f"likely to be fair: {seconds:.0f} s of speech is usable, "
                f"and {SUFFICIENT_SECONDS} s would give more speaker similarity"
            )
        advice = "with this much speech, --backend knn sounds more like the target, but it is slower and not live"
        text = f"likely to be good: {seconds:.0f} s of speech is enough"
        return QualityEstimate(text, advice=advice if seconds >= KNN_SECONDS else None)

    def describe(self) -> str:
        return f"{len(self.bank.content)} frames of the target, for the pretrained networks {self.weights_digest[:8]}"

    def describe_stored_speech(self) -> str:
        seconds = len(self.bank.content) * BANK_STRIDE * HOP_SECONDS
        return f"the spectra of {seconds:.0f} s of the target's speech, out of order"
