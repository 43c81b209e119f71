"""Loading speakers' directories as features, from `.npz` files or through the cache, and aligning them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from vctool.alignment.iterative_dtw import FrameSelector
from vctool.alignment.parallel_corpus import ParallelCorpus, compute_speech_seconds
from vctool.audio.waveform import encode_waveform
from vctool.backends.registry import load_backend_class, select_backend_name
from vctool.batch.extraction import Extraction
from vctool.batch.profile_estimation import (
    CachedProfileLocation,
    ProfileEstimate,
    ProfileLocation,
    estimate_profiles,
    report_profile_failures,
    resolve_profile,
    sample_recordings,
)
from vctool.batch.report import Report, show_progress
from vctool.batch.workers import Workers, capture_error
from vctool.config.loader import require_matching_settings
from vctool.config.schema import AnalysisConfig, Config, ConversionConfig, ProfileConfig
from vctool.corpus.builder import align_utterances, match_unpaired_utterances, select_usable_speech
from vctool.corpus.discovery import Recording
from vctool.corpus.filtering import build_single_speaker_corpus
from vctool.corpus.pairing import Selection
from vctool.corpus.speaker_names import resolve_profile_overrides
from vctool.corpus.speaker_selection import find_speaker_inputs
from vctool.corpus.voice_selection import warn_about_other_voices
from vctool.errors import UsageError, VctoolError
from vctool.features.bandwidth import resample_features
from vctool.features.types import Analysis, Features
from vctool.speakers.profile import choose_analysis, override_feature_profile, override_profile, select_corpus_rate
from vctool.speakers.statistics import Speaker
from vctool.storage.archive import load_features
from vctool.storage.cache import Cache, mark_used
from vctool.storage.fingerprints import make_stamp
from vctool.storage.provenance import check_input_collision
from vctool.synthesis.vocoder import get_waveform

log = logging.getLogger(__name__)


@dataclass
class SpeakerFiles:
    """One speaker's recordings and profile overrides. `keeps_waveform` loads the waveform with the features."""

    name: str
    recordings: list[Recording]
    overrides: ProfileConfig
    keeps_waveform: bool = False

    @property
    def audio_recordings(self) -> list[Recording]:
        return [item for item in self.recordings if not item.is_features]

    def load_first_features(self) -> Features | None:
        """Return the first feature file that can be read, if there is one."""
        results = (capture_error(load_features, item.path) for item in self.recordings if item.is_features)
        return next((features for features in results if isinstance(features, Features)), None)


def _compute_digest(recording: Recording) -> str:
    """Return a cache key, even for an unreadable file, whose error is reported when it is analysed."""
    return str(capture_error(Recording.compute_digest, recording))


def _estimate_cached_profiles(
    speakers: Sequence[SpeakerFiles], cache: Cache, workers: Workers, report: Report
) -> dict[str, ProfileEstimate]:
    locations: dict[str, ProfileLocation] = {
        speaker.name: CachedProfileLocation(
            cache.get_profile_path(make_stamp([*map(_compute_digest, sample_recordings(speaker.audio_recordings))]))
        )
        for speaker in speakers
        if speaker.audio_recordings
    }
    audio_by_name = {speaker.name: speaker.audio_recordings for speaker in speakers}
    results = estimate_profiles({location: audio_by_name[name] for name, location in locations.items()}, workers)
    estimates = {}
    for name, location in locations.items():
        if isinstance(estimate := results[location], VctoolError):
            report_profile_failures(audio_by_name[name], estimate, report)
        else:
            estimates[name] = estimate
    return estimates


def _resolve_analysis(
    config: AnalysisConfig, estimates: Iterable[ProfileEstimate], stored_analyses: Sequence[Analysis]
) -> Analysis:
    """Return the settings of `config`, completed from stored features at the same sample rate if there are any."""
    rates = [estimate.sample_rate for estimate in estimates] + [item.sample_rate for item in stored_analyses]
    sample_rate = config.sample_rate or select_corpus_rate(rates or [16000])
    requested = {key: value for key, value in msgspec.structs.asdict(config).items() if value is not None}
    if same_rate_analyses := [item for item in stored_analyses if item.sample_rate == sample_rate]:
        return replace(same_rate_analyses[0], **requested)
    inherited: dict[str, Any] = (
        {"frame_period_ms": stored_analyses[0].frame_period_ms, "tracker": stored_analyses[0].tracker}
        if stored_analyses
        else {}
    )
    return choose_analysis(AnalysisConfig(**inherited | requested), sample_rate)


@dataclass
class CachedExtraction(Extraction):
    """An extraction into the cache entry `output`. It returns the features, so a cache error costs only time."""

    cache: Cache
    keeps_envelope: bool
    keeps_waveform: bool

    def load_entry(self) -> Features:
        """Return the cached features, and mark them as recently used."""
        mark_used(self.output)
        return load_features(self.output, envelope=self.keeps_envelope, sound=self.keeps_waveform)

    def compute_entry(self) -> tuple[Features, str | None]:
        """Analyse the recording. Return its features, and an error message if they could not be cached."""
        features = self.compute_features()
        cache_error = self.cache.store_entry(self.output, "features", features)
        envelope_code = features.envelope_code if self.keeps_envelope else None
        waveform = features.sound if self.keeps_waveform else None
        return replace(features, envelope_code=envelope_code, sound=waveform), cache_error


def _run_cached_extractions[K](
    extractions: dict[K, CachedExtraction], workers: Workers
) -> dict[K, Features | VctoolError]:
    results = {key: capture_error(CachedExtraction.load_entry, extraction) for key, extraction in extractions.items()}
    cache_misses = [
        (key, extraction) for key, extraction in extractions.items() if isinstance(results[key], VctoolError)
    ]
    cache_errors: list[str] = []
    for key, result in workers.map(
        CachedExtraction.compute_entry, show_progress(cache_misses, len(cache_misses), "extract")
    ):
        if isinstance(result, VctoolError):
            results[key] = result
            continue
        log.debug("analysed %s", extractions[key].recording)
        results[key], cache_error = result
        cache_errors += filter(None, [cache_error])
    if cache_errors:
        log.warning("%s; working without the cache", cache_errors[0])
    return results


def load_speakers(
    speakers: Sequence[SpeakerFiles], config: Config, workers: Workers, report: Report, analysis: Analysis | None = None
) -> dict[str, dict[Recording, Features]]:
    """Return each speaker's features under one analysis. Unreadable recordings are added to `report`."""
    cache = Cache()
    cache.restrict_permissions()
    estimates = _estimate_cached_profiles(speakers, cache, workers, report)
    stored_features = {speaker.name: features for speaker in speakers if (features := speaker.load_first_features())}
    analyses = [features.analysis for features in stored_features.values()]
    analysis = analysis or _resolve_analysis(config.analysis, estimates.values(), analyses)
    profiles = []
    for speaker in speakers:
        name = speaker.name
        report.raise_if_empty(name in estimates or name in stored_features, f"{name}: no usable recordings")
        if name in estimates:
            profiles.append(resolve_profile(name, estimates[name], speaker.overrides, analysis))
        else:
            profiles.append(override_profile(stored_features[name].profile, speaker.overrides))

    # The envelope is large. An alignment keeps it if the requested or the default back-end needs it.
    backends = (
        load_backend_class(select_backend_name(name, profiles, config.conversion)) for name in (config.backend, "auto")
    )
    keeps_envelope = any(backend.needs_envelope for backend in backends)
    extractions = {}
    for speaker, profile in zip(speakers, profiles, strict=True):
        for recording in speaker.audio_recordings if speaker.name in estimates else []:
            path = cache.get_features_path(make_stamp(_compute_digest(recording), analysis, profile))
            extractions[speaker.name, recording] = CachedExtraction(
                recording, path, analysis, profile, cache, keeps_envelope, speaker.keeps_waveform
            )
    extracted = _run_cached_extractions(extractions, workers)
    cache.evict_entries()

    loaded: dict[str, dict[Recording, Features]] = {speaker.name: {} for speaker in speakers}
    for speaker in speakers:
        for recording in (
            recording for recording in dict.fromkeys(speaker.recordings) if recording.location not in report.failures
        ):
            try:
                if recording.is_features:
                    features = load_features(recording.path, envelope=keeps_envelope, sound=speaker.keeps_waveform)
                elif isinstance(result := extracted.pop((speaker.name, recording)), VctoolError):
                    raise result
                else:
                    features = result
                require_matching_settings(
                    "analysis", AnalysisConfig(tracker=config.analysis.tracker), features.analysis, "it"
                )
                loaded[speaker.name][recording] = override_feature_profile(
                    resample_features(features, analysis), speaker.overrides
                )
            except VctoolError as error:
                report.add_failure(recording.location, error)
        report.raise_if_empty(loaded[speaker.name], f"{speaker.name}: no usable recordings")
    return loaded


def _add_waveform(features: Features) -> Features:
    """Return `features` with the vocoder's waveform if their file had none, as speakers are told apart by waveform."""
    if features.sound is not None:
        return features
    return replace(features, sound=encode_waveform(get_waveform(features), features.analysis.sample_rate))


def select_frame_selector(source: Speaker, target: Speaker) -> FrameSelector:
    """Return the alignment's frame selection function, from the default back-end for these two profiles."""
    name = select_backend_name("auto", [source.profile, target.profile], ConversionConfig())
    return load_backend_class(name).select_alignment_frames


def build_alignment(
    directories: list[Path], output: Path | None, config: Config, selection: Selection, workers: Workers, report: Report
) -> ParallelCorpus:
    """Load, pair and align the speakers in `directories`, with the target last. `output` must not be an input."""
    inputs = find_speaker_inputs(directories, selection.speaker, selection.ids) if directories else []
    if not inputs or (len(inputs) == 1 and selection.pairs is not None):
        raise UsageError("give a source speaker's directory, then the target's")
    if len(inputs) > 1 and config.backend != "auto" and load_backend_class(config.backend).is_speaker_independent:
        log.info("%s does no better with a source's recordings, so it reads only %s", config.backend, inputs[-1].path)
        inputs = inputs[-1:]
    *source_names, target_name = names = [item.name for item in inputs]
    available_speakers = [name for item in inputs for name in item.available_speakers]
    overrides = resolve_profile_overrides(config, [(item.name, item.path) for item in inputs], available_speakers)
    recordings_by_speaker = {item.name: item.recordings for item in inputs}
    input_paths = [item.path for items in recordings_by_speaker.values() for item in items]
    check_input_collision(filter(None, [*input_paths, selection.segments]), filter(None, [output]))
    if selection.unpaired or not source_names:
        selected = selection.select_unpaired_recordings(recordings_by_speaker)
        selected[target_name] = selection.select_ranges(selected[target_name])
    elif selection.segments is not None:
        raise UsageError("--segments selects the target's speech, which then has no pairs; give the target alone")
    else:
        paired_recordings = {
            name: selection.pair_recordings(
                (name, target_name), recordings_by_speaker[name], recordings_by_speaker[target_name]
            )
            for name in source_names
        }
        selected = {name: list(paired_recordings[name]) for name in source_names}
        selected[target_name] = list(
            dict.fromkeys(item for pairs in paired_recordings.values() for item in pairs.values())
        )

    speaker_files = [
        SpeakerFiles(name, selected[name], speaker_overrides, name == target_name or len(names) == 2)
        for name, speaker_overrides in zip(names, overrides, strict=True)
    ]
    loaded = load_speakers(speaker_files, config, workers, report)
    if not source_names:
        recordings = {item: _add_waveform(features) for item, features in loaded[target_name].items()}
        return build_single_speaker_corpus(target_name, recordings, config)
    usable = [select_usable_speech(name, items) for name, items in loaded.items()]
    for speaker, features_by_recording in usable if config.alignment.voice != "all" else []:
        if not speaker.profile.electrolarynx_f0_hz:
            warn_about_other_voices(speaker.name, features_by_recording)
    *sources, (target, targets) = usable
    if selection.unpaired:
        utterances = match_unpaired_utterances(
            [features_by_recording for _, features_by_recording in sources], targets, config
        )
    else:
        source_inputs = [
            (paired_recordings[source.name], features_by_recording, select_frame_selector(source, target))
            for source, features_by_recording in sources
        ]
        utterances = align_utterances(source_inputs, targets, config)
    speakers = [speaker for speaker, _ in usable]
    seconds = compute_speech_seconds(utterances)
    log.info("aligned %d sentences, %.0f s of speech", len(utterances), seconds)
    analysis = utterances[0].target.analysis
    return ParallelCorpus(
        analysis, speakers, utterances, seconds, selection.unpaired, config.alignment, list(config.speakers)
    )
