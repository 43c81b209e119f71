"""Building a corpus of one speaker from recordings that may also contain music, noise and other voices."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from vctool.alignment.parallel_corpus import ParallelCorpus, ParallelUtterance, compute_speech_seconds
from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.config.schema import Config
from vctool.corpus.builder import compute_speech_duration, select_usable_speech, split_long_recordings
from vctool.corpus.discovery import Recording
from vctool.corpus.pairing import FeaturesByRecording
from vctool.corpus.voice_selection import select_voice
from vctool.dsp.decibels import DB_PER_NEPER
from vctool.dsp.trajectory import smooth_frames
from vctool.errors import VctoolError, format_names
from vctool.features.music_detection import compute_music_cues, find_music_spans
from vctool.features.types import ACTIVE_VOICED_DB, Features
from vctool.speakers.spectral_prior import BAND_COUNT, LOG_POWER_FLOOR, compute_band_powers
from vctool.speakers.statistics import Speaker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FilteringOptions:
    """Tuned values of the phrase filters. A noise floor is in dB relative to the phrase's speech level.

    Attributes:
        max_phrase_seconds: A longer recording is split at its pauses, and each part is filtered separately.
        min_voiced_ms: The minimum duration of voiced speech in a phrase.
        min_voiced_ratio: The minimum number of voiced frames over that of active frames.
        power_floor_limits: Durations in seconds, and the maximum floor of the frame power at each. It is higher for
            a short phrase, which may have no pause.
        band_floor_limits: The same, for the mean floor of the bands.
        floor_margin_db: A noisy phrase's floor also exceeds the lower quartile of all phrases by this much.
        floor_percentile: The percentile of power that estimates a floor.
        floor_bands: The indices of the bands whose floors are averaged.
    """

    max_phrase_seconds: float = 8
    min_voiced_ms: float = 150
    min_voiced_ratio: float = 0.2
    power_floor_limits: tuple[tuple[float, ...], tuple[float, ...]] = (0.7, 1.5, 2.5), (-3.0, -18.0, -24.0)
    band_floor_limits: tuple[tuple[float, ...], tuple[float, ...]] = (0.4, 1.5), (-20.0, -28.0)
    floor_margin_db: float = 10.0
    floor_percentile: float = 2
    floor_bands: slice = slice(2, 20)


OPTIONS = FilteringOptions()


def _mute_music(features: Features) -> Features:
    """Return `features` with the frames of music attenuated to silence."""
    if features.sound is None:
        return features
    sample_rate = features.analysis.sample_rate
    chunk_length = 30 * features.analysis.sample_rate
    gain_db = np.zeros(len(features.f0_hz), np.float32)
    for chunk_start in range(0, len(features.sound), chunk_length):
        for span in find_music_spans(
            compute_music_cues(
                Audio(features.sound[chunk_start : chunk_start + chunk_length].astype(np.float32), sample_rate)
            )
        ):
            start, stop = (
                round((chunk_start + sample_rate * seconds) / features.analysis.samples_per_frame) for seconds in span
            )
            gain_db[start:stop] = -200
    return replace(features.apply_gain(gain_db), sound=features.sound) if gain_db.any() else features


def _has_no_voice(features: Features) -> bool:
    min_frame_count = max(
        features.analysis.count_frames(OPTIONS.min_voiced_ms),
        OPTIONS.min_voiced_ratio * (features.level_db > ACTIVE_VOICED_DB).sum(),
    )
    return bool(features.active_voiced.sum() < min_frame_count)


def _measure_noise_floors(features: Features) -> tuple[float, float]:
    """Return the floor of the frame power, and the mean of the per-band floors, which needs no pause, in dB."""
    first, last = np.flatnonzero(features.active_voiced)[[0, -1]]
    bands_db = (
        DB_PER_NEPER
        * smooth_frames(compute_band_powers(features, BAND_COUNT, LOG_POWER_FLOOR), 2)[
            first : last + 1, OPTIONS.floor_bands
        ]
    )
    power_floor_db = np.percentile(smooth_frames(features.level_db, 2), OPTIONS.floor_percentile)
    return power_floor_db, np.percentile(bands_db, OPTIONS.floor_percentile, axis=0).mean()


def _detect_noisy_phrases(phrases: list[Features]) -> Array:
    """Return the (phrases,) mask of those with a noise floor above both the absolute and the relative limit."""
    floors_db = np.array(list(map(_measure_noise_floors, phrases)))
    durations = [item.seconds for item in phrases]
    limits_db = np.column_stack(
        [np.interp(durations, *limits) for limits in (OPTIONS.power_floor_limits, OPTIONS.band_floor_limits)]
    )
    return (floors_db > np.maximum(limits_db, np.percentile(floors_db, 25, axis=0) + OPTIONS.floor_margin_db)).any(
        axis=1
    )


def _select_phrases(phrases: FeaturesByRecording, mask: Array) -> FeaturesByRecording:
    return dict(compress(phrases.items(), mask))


def _filter_phrases(name: str, recordings: FeaturesByRecording, voice: str) -> FeaturesByRecording:
    excluded_seconds: defaultdict[str, float] = defaultdict(float)
    without_music: dict[Recording, Features] = {}
    for item, features in recordings.items():
        muted = _mute_music(features)
        excluded_seconds["music"] += (
            (muted.power_db < features.power_db).sum() * features.analysis.frame_period_ms / 1000
        )
        if muted.power_db.max() > features.power_db.max() - 100:
            without_music[item] = muted
    phrases = split_long_recordings(without_music, OPTIONS.max_phrase_seconds)
    filters: dict[str, Callable[[FeaturesByRecording], FeaturesByRecording]] = {
        "noise": lambda items: {item: features for item, features in items.items() if not _has_no_voice(features)},
        "speech over noise or music": lambda items: _select_phrases(
            items, ~_detect_noisy_phrases(list(items.values()))
        ),
        "other voices": lambda items: select_voice(name, items, voice),
    }
    for reason, apply_filter in filters.items():
        remaining = apply_filter(phrases) if phrases else {}
        excluded_seconds[reason] = max(0, compute_speech_duration(phrases) - compute_speech_duration(remaining))
        for item in (item for item in phrases if item not in remaining):
            log.debug("%s: %s; excluded", item, reason)
        phrases = remaining
    if exclusions := [f"{seconds:.0f} s of {reason}" for reason, seconds in excluded_seconds.items() if round(seconds)]:
        log.info("%s: excluded %s", name, ", ".join(exclusions))
    if not phrases:
        raise VctoolError(f"{name}: no recording has voiced speech in it")
    return phrases


def _drop_narrowband(speaker: Speaker, features_by_recording: FeaturesByRecording) -> FeaturesByRecording:
    """Exclude the recordings that lack much of the speaker's band, as their units cannot be joined to others."""
    narrowband = {item: features for item, features in features_by_recording.items() if speaker.is_narrowband(features)}
    if narrowband:
        log.warning(
            "%s: excluded %.0f s of speech with a narrower band than the %.0f Hz of the rest: %s",
            speaker.name,
            compute_speech_duration(narrowband),
            speaker.bandwidth_hz,
            format_names(map(str, narrowband), 3),
        )
    return {item: features for item, features in features_by_recording.items() if item not in narrowband}


def build_single_speaker_corpus(name: str, recordings: FeaturesByRecording, config: Config) -> ParallelCorpus:
    """Return a corpus of the speaker `name` alone. Electrolarynx speech is not filtered."""
    speaker, features_by_recording = select_usable_speech(name, recordings)
    if not speaker.profile.electrolarynx_f0_hz:
        wideband = _drop_narrowband(speaker, {item: recordings[item] for item in features_by_recording})
        speaker, features_by_recording = select_usable_speech(
            name, _filter_phrases(name, wideband, config.alignment.voice)
        )
    utterances = [
        ParallelUtterance.from_target(item.name, features, 0)
        for item, features in split_long_recordings(features_by_recording).items()
    ]
    seconds = compute_speech_seconds(utterances)
    log.info("%s: %.0f s of speech to train on", name, seconds)
    analysis = utterances[0].target.analysis
    return ParallelCorpus(analysis, [speaker], utterances, seconds, False, config.alignment, list(config.speakers))
