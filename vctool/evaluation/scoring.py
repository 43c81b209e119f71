"""The work that `evaluate` gives to worker processes: comparing files with references, and judging them by models."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from vctool.alignment.verification import compute_coarse_track, compute_dtw_cost_ratio
from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.corpus.discovery import Recording
from vctool.errors import UsageError, VctoolError
from vctool.evaluation.metrics import ANALYSIS, SpeechFrames, compute_acoustic_metrics
from vctool.evaluation.scores import FileScore
from vctool.evaluation.transcription import Transcriber
from vctool.features.types import Features
from vctool.pretrained.recogniser import Transcript
from vctool.storage.archive import load_features
from vctool.synthesis.vocoder import get_waveform


@dataclass
class Utterance:
    """The recordings of one sentence."""

    name: str
    reference: Recording | None = None  # the target's
    source: Recording | None = None
    outputs: dict[int, Recording] = field(default_factory=dict)  # by the index of the row; the source may have a row
    text: str | None = None  # the true text

    @property
    def recordings(self) -> list[Recording]:
        """All distinct recordings, with the most reliable one for speech recognition first."""
        return list(dict.fromkeys(filter(None, [self.reference, self.source, *self.outputs.values()])))


@dataclass
class LoadedRecording:
    """A recording that is read once, and analysed at most once for each bandwidth."""

    recording: Recording
    frames_by_rate: dict[int, SpeechFrames] = field(default_factory=dict)

    @cached_property
    def content(self) -> Audio | Features:
        return load_features(self.recording.path) if self.recording.is_features else self.recording.read_audio()

    @cached_property
    def audio(self) -> Audio:
        return self.content if isinstance(self.content, Audio) else get_waveform(self.content)

    @cached_property
    def band_rate(self) -> int:
        """The sample rate that its bandwidth needs, up to the protocol's."""
        if isinstance(self.content, Features):
            return min(self.content.analysis.sample_rate, self.content.recording_rate, ANALYSIS.sample_rate)
        return min(self.content.rate, ANALYSIS.sample_rate)

    def analyse_frames(self, band_rate: int) -> SpeechFrames:
        if band_rate not in self.frames_by_rate:
            self.frames_by_rate[band_rate] = (
                SpeechFrames.from_audio(self.content, band_rate)
                if isinstance(self.content, Audio)
                else SpeechFrames.from_features(self.content, band_rate)
            )
        return self.frames_by_rate[band_rate]


@dataclass
class Comparison:
    """The acoustic metrics of one utterance."""

    scores: dict[int, FileScore] = field(default_factory=dict)  # by the index of the row
    reference_pause_db: float = np.nan
    errors: dict[Path, VctoolError] = field(default_factory=dict)


def _compute_cost_ratio(first: SpeechFrames, second: SpeechFrames) -> float:
    tracks = (compute_coarse_track(frames.mcep[:, 1:], frames.level_db, ANALYSIS) for frames in (first, second))
    return compute_dtw_cost_ratio(*tracks)


def _compare_file(output: LoadedRecording, reference: LoadedRecording, mismatched: LoadedRecording | None) -> FileScore:
    band_rate = min(output.band_rate, reference.band_rate)
    output_frames = output.analyse_frames(band_rate)
    reference_frames = reference.analyse_frames(band_rate)
    mismatched_frames = None
    with suppress(VctoolError):  # the error is reported for that recording's own utterance
        mismatched_frames = mismatched.analyse_frames(band_rate) if mismatched else None
    score = FileScore(output.recording, reference.recording, band_hz=band_rate // 2)
    names = (output.recording.location, reference.recording.location)
    score.figures = compute_acoustic_metrics(output_frames, reference_frames, mismatched_frames, names)
    if not (output_frames.is_long or reference_frames.is_long):  # long recordings are verified segment by segment
        score.dtw_cost_ratio = _compute_cost_ratio(output_frames, reference_frames)
        if mismatched_frames:
            score.mismatched_cost_ratio = _compute_cost_ratio(output_frames, mismatched_frames)
    return score


def compare_utterances(task: tuple[Recording | None, list[Utterance]]) -> list[Comparison]:
    """Compare the outputs of each utterance in `task` with its reference.

    Each reference is also the mismatched sentence for the next utterance. `task` starts with that of the first.
    """
    previous_recording, utterances = task
    previous = LoadedRecording(previous_recording) if previous_recording else None
    comparisons = [Comparison() for _ in utterances]
    for utterance, comparison in zip(utterances, comparisons, strict=True):
        assert utterance.reference
        reference = LoadedRecording(utterance.reference)
        try:
            comparison.reference_pause_db = reference.analyse_frames(reference.band_rate).pause_db
        except VctoolError as error:
            comparison.errors[utterance.reference.location] = error
            continue
        for row_index, recording in utterance.outputs.items():
            try:
                comparison.scores[row_index] = _compare_file(LoadedRecording(recording), reference, previous)
            except VctoolError as error:
                comparison.errors[recording.location] = error
        previous = reference
    return comparisons


@dataclass
class Judgement:
    """What can be measured on one recording alone. A field is None unless the judge was asked for it."""

    figures: dict[str, float] = field(default_factory=dict)
    transcript: Transcript | None = None
    embedding: Array | None = None
    log_variance: float | None = None
    band_rate: int | None = None


@dataclass(frozen=True)
class Judge:
    transcriber: Transcriber | None
    is_perceptual: bool
    has_statistics: bool = False  # also measure the acoustic statistics that need no parallel reference

    def load_models(self) -> None:
        """Load the models before any file is scored, so that errors come early and forked workers share them."""
        if self.transcriber:
            self.transcriber.load_model()
        if self.is_perceptual:
            try:
                from vctool.pretrained.perceptual import load_perceptual_models
            except ImportError as error:
                raise UsageError(
                    "--perceptual needs its extra; in the checkout, run: pip install '.[perceptual]'"
                ) from error
            load_perceptual_models()

    def judge_utterance(self, utterance: Utterance) -> dict[Recording, Judgement | VctoolError]:
        """Judge each recording of `utterance`. All are transcribed in the language that is detected in the first."""
        judgements: dict[Recording, Judgement | VctoolError] = {}
        language = None
        for recording in utterance.recordings:
            loaded = LoadedRecording(recording)
            try:
                judgement = self._judge_recording(loaded)
                if self.transcriber and utterance.outputs:
                    judgement.transcript = self.transcriber.transcribe(loaded.audio, language)
                    if recording in (utterance.reference, utterance.source):
                        language = judgement.transcript.language
                judgements[recording] = judgement
            except VctoolError as error:
                judgements[recording] = error
        return judgements

    def _judge_recording(self, loaded: LoadedRecording) -> Judgement:
        judgement = Judgement()
        if self.has_statistics:
            frames = loaded.analyse_frames(loaded.band_rate)
            judgement.figures["pause_db"] = frames.pause_db
            judgement.log_variance = frames.compute_log_variance()
            judgement.band_rate = loaded.band_rate
        if self.is_perceptual:
            from vctool.pretrained.perceptual import load_perceptual_models, prepare_samples

            predictor, encoder = load_perceptual_models()
            samples = prepare_samples(loaded.audio)
            judgement.figures["naturalness"] = predictor.predict(samples)
            judgement.embedding = encoder.embed(samples)
        return judgement
