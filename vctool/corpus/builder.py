"""Building parallel utterances, with their alignment paths, from speakers' features."""

import logging
from collections import Counter

import numpy as np

from vctool.alignment.inca import align_unpaired_recordings
from vctool.alignment.iterative_dtw import FrameSelector, align_pairs
from vctool.alignment.long_form import LONG_SECONDS, LongRecording, Span, match_long_recordings
from vctool.alignment.parallel_corpus import ParallelUtterance
from vctool.config.schema import Config
from vctool.corpus.discovery import Recording
from vctool.corpus.pairing import UNPAIRED_HINT, FeaturesByRecording, RecordingPairs, filter_valid_pairs
from vctool.errors import VctoolError
from vctool.features.types import Features
from vctool.speakers.statistics import Speaker

log = logging.getLogger(__name__)
MIN_SPEECH_MS = 150
MIN_PEAK_POWER_DB = -110.0


def has_speech(recording: Recording, features: Features) -> bool:
    """Return whether `features` contain speech, and log a warning if they do not."""
    min_frame_count = features.analysis.count_frames(MIN_SPEECH_MS)
    if features.power_db.max() > MIN_PEAK_POWER_DB and features.speech.sum() >= min_frame_count:
        return True
    log.warning("%s: no speech in it; excluded", recording)
    return False


def compute_speech_duration(phrases: FeaturesByRecording) -> float:
    """Return the total seconds of `phrases` that are above the silence level."""
    return sum(float(item.speech.sum() * item.analysis.frame_period_ms / 1000) for item in phrases.values())


def _create_long_recording(features: Features) -> LongRecording:
    frame_indices = np.flatnonzero(features.speech)
    return LongRecording.from_speech_frames(
        frame_indices * features.analysis.frame_period_ms / 1000, features.mcep_without_c0[frame_indices]
    )


def extract_part(recording: Recording, features: Features, span: Span) -> tuple[Recording, Features]:
    """Return the part of `recording` in `span`, named by its start, and its features."""
    start, stop = (round(1000 * seconds / features.analysis.frame_period_ms) for seconds in span)
    return recording.name_part(span[0]), features.select_frames(slice(start, stop))


def split_long_recordings(
    features_by_recording: FeaturesByRecording, max_seconds: float = LONG_SECONDS
) -> FeaturesByRecording:
    """Split each recording that is longer than `max_seconds` at its pauses."""
    parts: FeaturesByRecording = {}
    for recording, features in features_by_recording.items():
        if features.seconds <= max_seconds:
            parts[recording] = features
            continue
        long_recording = _create_long_recording(features)
        for steps in long_recording.split_at_pauses():
            part, parts[part] = extract_part(recording, features, long_recording.get_span(steps))
    return parts


def split_long_pairs(
    recording_pairs: RecordingPairs, sources: FeaturesByRecording, targets: FeaturesByRecording
) -> tuple[RecordingPairs, FeaturesByRecording, FeaturesByRecording]:
    """Replace each pair of long recordings by pairs of matching parts. Return the pairs, sources and targets."""
    pairs = {}
    sources = dict(sources)
    targets = dict(targets)
    last_error = None
    for source, target in recording_pairs.items():
        if not (
            source in sources
            and target in targets
            and max(sources[source].seconds, targets[target].seconds) > LONG_SECONDS
        ):
            pairs[source] = target
            continue
        try:
            spans = match_long_recordings(
                (source.location, target.location),
                _create_long_recording(sources[source]),
                _create_long_recording(targets[target]),
            )
        except VctoolError as error:
            log.warning("%s; excluded", error)
            last_error = error
            continue
        for source_span, target_span in spans:
            source_part, sources[source_part] = extract_part(source, sources[source], source_span)
            target_part, target_features = extract_part(target, targets[target], target_span)
            pairs[source_part] = target_part
            targets.setdefault(target_part, target_features)
    if last_error and not pairs:
        raise VctoolError(f"no pairs: the long recordings do not match; record them again, {UNPAIRED_HINT}")
    return pairs, sources, targets


def select_usable_speech(name: str, recordings: FeaturesByRecording) -> tuple[Speaker, FeaturesByRecording]:
    """Return the speaker's statistics, and the recordings with speech, extended to the speaker's bandwidth."""
    with_speech = {recording: features for recording, features in recordings.items() if has_speech(recording, features)}
    if not with_speech:
        raise VctoolError(f"{name}: no recording has speech in it")
    speaker = Speaker.measure(name, list(split_long_recordings(with_speech).values()))
    return speaker, {recording: speaker.extend_bandwidth(features) for recording, features in with_speech.items()}


def align_utterances(
    sources: list[tuple[RecordingPairs, FeaturesByRecording, FrameSelector]],
    targets: FeaturesByRecording,
    config: Config,
) -> list[ParallelUtterance]:
    """Align each source's (pairs, features, frame selection function) to `targets`. The result is sorted by name."""
    utterances: dict[tuple[Recording, int], ParallelUtterance] = {}
    for source_index, (recording_pairs, features_by_recording, select_frames) in enumerate(sources):
        recording_pairs, features_by_recording, targets = split_long_pairs(
            recording_pairs, features_by_recording, targets
        )
        pairs = filter_valid_pairs(recording_pairs, features_by_recording, targets, config)
        feature_lists = (
            [features_by_recording[recording] for recording in pairs],
            [targets[recording] for recording in pairs.values()],
        )
        aligned = align_pairs(*feature_lists, select_frames, rounds=config.alignment.rounds, seed=config.seed)
        repeat_counts: Counter[Recording] = Counter()  # a pairs file may give one target several source utterances
        for recording, pair in zip(pairs.values(), aligned, strict=True):
            empty_utterance = ParallelUtterance.from_target(recording.name, pair.target, len(sources))
            utterances.setdefault((recording, repeat_counts[recording]), empty_utterance).add(source_index, pair)
            repeat_counts[recording] += 1
    return sorted(utterances.values(), key=lambda utterance: utterance.name)


def match_unpaired_utterances(
    sources: list[FeaturesByRecording], targets: FeaturesByRecording, config: Config
) -> list[ParallelUtterance]:
    """Return pseudo-parallel utterances, from frame matches between speakers who read different text."""
    utterances = []
    targets = split_long_recordings(targets)
    for index, features_by_recording in enumerate(map(split_long_recordings, sources)):
        names = {
            id(features): recording.name for recording, features in [*features_by_recording.items(), *targets.items()]
        }
        for pair in align_unpaired_recordings(
            list(features_by_recording.values()), list(targets.values()), config.seed
        ):
            name = names.get(id(pair.source)) or names[id(pair.target)]
            utterances.append(ParallelUtterance.from_target(name, pair.target, len(sources)))
            utterances[-1].add(index, pair)
    return utterances
