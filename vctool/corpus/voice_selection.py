"""Finding the speakers in training recordings, and selecting the target among them."""

import logging
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.corpus.builder import compute_speech_duration, extract_part
from vctool.corpus.pairing import FeaturesByRecording
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.trajectory import find_runs
from vctool.errors import UsageError, VctoolError, format_names
from vctool.features.segments import iterate_blocks
from vctool.features.types import Features
from vctool.runtime.threads import thread_map
from vctool.speakers.diarisation import Diarisation, count_steps, diarise_vectors
from vctool.speakers.embedding import STEP_SECONDS, SpeakerVectors, compute_recording_vectors

log = logging.getLogger(__name__)
SEGMENTS_HINT = "run `vctool diarize`, and train with --segments and --label"


@dataclass(frozen=True)
class VoiceSelectionOptions:
    """Tuned values of the selection.

    Attributes:
        min_phrase_ratio: The fraction of a phrase's speech that makes all of it one speaker's.
        min_part_seconds: The shortest part of a phrase of several speakers that is used.
        majority_ratio: The fraction of the speech that makes a voice the target under `alignment.voice=auto`.
        min_candidate_ratio: The least speech of a `lower` or `higher` voice, relative to the second-largest voice's.
        min_warning_seconds: The least speech of a second voice that is warned about. Less may be an odd phrase.
        min_evidence_seconds: If every voice has less speech, the speaker network alone cannot tell voices apart.
        min_interval_semitones: The difference in median F0 that is then needed too.
    """

    min_phrase_ratio: float = 0.85
    min_part_seconds: float = 0.8
    majority_ratio: float = 2 / 3
    min_candidate_ratio: float = 0.3
    min_warning_seconds: float = 3
    min_evidence_seconds: float = 3
    min_interval_semitones: float = 5


OPTIONS = VoiceSelectionOptions()


@dataclass
class Voice:
    """The `phrases` of one speaker."""

    phrases: FeaturesByRecording

    @property
    def seconds(self) -> float:
        return compute_speech_duration(self.phrases)

    @property
    def median_f0_hz(self) -> float:
        """The median F0, or 0 if no frame is voiced."""
        f0_hz = np.concatenate([features.f0_hz[features.active_voiced] for features in self.phrases.values()])
        return float(np.median(f0_hz)) if len(f0_hz) else 0.0

    def __str__(self) -> str:
        return f"{self.seconds:.0f} s at {self.median_f0_hz:.0f} Hz ({format_names(map(str, self.phrases), 2)})"


def _compute_phrase_vectors(features: Features) -> SpeakerVectors:
    """Return the vectors of a phrase at a speech level of 0 dB. The last step is a pause, before the next phrase."""
    assert features.sound is not None
    audio = Audio(features.sound, features.analysis.sample_rate)
    vectors, power_db = compute_recording_vectors(iterate_blocks(audio), audio.rate)
    power_db -= compute_speech_level_db(power_db)
    power_db[-1] = -100
    return SpeakerVectors(vectors, power_db)


def _find_speaker_spans(diarisation: Diarisation) -> Array:
    """Return (spans, 3) rows of speaker, start step and stop step, for a phrase of several speakers."""
    return np.array(
        [
            (speaker_index, start, stop)
            for speaker_index in np.unique(diarisation.speaker_indices)
            for start, stop in find_runs(diarisation.speaker_indices == speaker_index)
            if diarisation.is_speech[start:stop].sum() >= count_steps(OPTIONS.min_part_seconds)
        ]
    )


def are_voices_distinct(voices: list[Voice]) -> bool:
    """Return whether there is enough evidence that `voices`, with the most speech first, are not one speaker."""
    f0s_hz = [voice.median_f0_hz for voice in voices]
    has_other_f0 = max(f0s_hz) > min(f0s_hz) * 2 ** (OPTIONS.min_interval_semitones / 12)
    return has_other_f0 or voices[0].seconds >= OPTIONS.min_evidence_seconds


def find_voices(phrases: FeaturesByRecording) -> list[Voice]:
    """Group `phrases`, which have waveforms, by speaker, with the most speech first. A mixed phrase is split."""
    phrase_vectors = thread_map(_compute_phrase_vectors, list(phrases.values()))
    diarisation = diarise_vectors(SpeakerVectors(*map(np.concatenate, zip(*phrase_vectors, strict=True))))
    voices = [Voice({}) for _ in range(diarisation.speaker_count)]
    stop = 0
    for (recording, features), (vectors, _) in zip(phrases.items(), phrase_vectors, strict=True):
        steps = slice(stop, stop := stop + len(vectors))
        own = Diarisation(diarisation.speaker_indices[steps], diarisation.is_speech[steps])
        step_counts = np.bincount(own.speaker_indices, own.is_speech + 1e-6)
        if step_counts.max() >= OPTIONS.min_phrase_ratio * step_counts.sum():
            voices[step_counts.argmax()].phrases[recording] = features
            continue
        for speaker_index, first, last in _find_speaker_spans(own).tolist():
            part, part_features = extract_part(recording, features, (first * STEP_SECONDS, last * STEP_SECONDS))
            voices[speaker_index].phrases[part] = part_features
    found = sorted((voice for voice in voices if voice.phrases), key=lambda voice: -voice.seconds)
    return found if len(found) > 1 and are_voices_distinct(found) else [Voice(phrases)]


def _has_second_speaker(voices: list[Voice]) -> bool:
    return len(voices) > 1 and voices[1].seconds >= OPTIONS.min_warning_seconds


def select_voice(name: str, phrases: FeaturesByRecording, setting: str) -> FeaturesByRecording:
    """Return the target's phrases among those of the input `name`. `setting` is the value of `alignment.voice`."""
    if setting == "all":
        return phrases
    voices = find_voices(phrases)
    if len(voices) == 1:
        if setting != "auto":
            raise UsageError(f"alignment.voice={setting} cannot apply: only one voice was found in {name}")
        return phrases
    summary = f"{name}: there seem to be {len(voices)} speakers"
    if setting != "auto":
        candidates = [voice for voice in voices if voice.seconds >= OPTIONS.min_candidate_ratio * voices[1].seconds]
        selected = (min if setting == "lower" else max)(candidates, key=lambda voice: voice.median_f0_hz)
    elif voices[0].seconds >= OPTIONS.majority_ratio * sum(voice.seconds for voice in voices):
        selected = voices[0]
    else:
        raise VctoolError(
            f"{summary} in similar proportions: {'; '.join(map(str, voices))}. Choose one with "
            f"--set alignment.voice=lower or higher, or {SEGMENTS_HINT}. If they are one person, set it to all"
        )
    if setting != "auto":
        log.info("%s; the target is the one with %s", summary, selected)
    elif _has_second_speaker(voices):
        log.warning("%s; the target is the one with %s", summary, selected)
    return selected.phrases


def warn_about_other_voices(name: str, recordings: FeaturesByRecording) -> None:
    """Log a warning if the `recordings` of the speaker `name`, which are all used, have several speakers."""
    with_waveform = {item: features for item, features in recordings.items() if features.sound is not None}
    if with_waveform and _has_second_speaker(voices := find_voices(with_waveform)):
        log.warning(
            "%s: there seem to be %d speakers, and the model mixes them: %s",
            name,
            len(voices),
            "; ".join(map(str, voices)),
        )
