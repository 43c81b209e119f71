"""Detection of singing from the F0 contour."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.dsp.trajectory import dilate_mask, find_runs, smooth_frames
from vctool.features.f0 import SEMITONE, interpolate_log_f0
from vctool.features.types import Features


@dataclass(frozen=True)
class SingingOptions:
    """Tuned values of singing detection.

    Attributes:
        vibrato_ms: Window over which F0 is averaged to remove vibrato.
        min_note_ms: Minimum duration of a held note.
        max_note_range_semitones: Maximum F0 range within a held note.
        window_ms: Window over which held notes are counted, for a sung passage in speech.
        passage_ratios: Fractions of voiced frames in held notes at which a passage's singing weight is 0 and 1.
        prior_ms: Voiced speech that is added to the denominator of each fraction, so that one vowel is not singing.
        song_held_ratio: Fraction of voiced frames in held notes that alone makes a whole recording a song.
        min_legato_ms: Minimum duration of unbroken voicing that counts as legato.
        song_legato_ratio: Fraction of voiced frames in legato that alone does, as quick singing holds no note.
    """

    vibrato_ms: float = 160
    min_note_ms: float = 240
    max_note_range_semitones: float = 0.4
    window_ms: float = 8000
    passage_ratios: tuple[float, float] = 0.11, 0.16
    prior_ms: float = 500
    song_held_ratio: float = 0.35
    min_legato_ms: float = 1500
    song_legato_ratio: float = 0.85


OPTIONS = SingingOptions()


def _find_held_notes(features: Features) -> Array:
    """Return the (frames,) mask of those that are well inside a held note."""
    count_frames = features.analysis.count_frames
    semitones = smooth_frames(interpolate_log_f0(features.f0_hz) / SEMITONE, count_frames(OPTIONS.vibrato_ms / 2))
    radius = count_frames(OPTIONS.min_note_ms / 2)
    windows = sliding_window_view(np.pad(semitones, radius, "edge"), 2 * radius + 1)
    is_steady = np.ptp(windows, axis=1) < OPTIONS.max_note_range_semitones
    return is_steady & ~dilate_mask(~(features.voiced & features.speech), radius)


def measure_song_cues(features: Features) -> tuple[float, float]:
    """Return the fractions of the voiced frames of `features` that are in held notes, and in legato."""
    count_frames = features.analysis.count_frames
    voiced = features.voiced & features.speech
    run_lengths = np.diff(find_runs(voiced))
    frame_count = voiced.sum() + count_frames(OPTIONS.prior_ms)
    legato_count = run_lengths[run_lengths >= count_frames(OPTIONS.min_legato_ms)].sum()
    return float(_find_held_notes(features).sum() / frame_count), float(legato_count / frame_count)


def detect_song(features: Features) -> bool:
    """Return whether `features`, a whole recording or excerpts from throughout it, are mostly sung."""
    held_ratio, legato_ratio = measure_song_cues(features)
    return held_ratio / OPTIONS.song_held_ratio + legato_ratio / OPTIONS.song_legato_ratio > 1


def compute_singing_weight(features: Features, is_song: bool | None = None) -> Array:
    """Return a (frames,) weight from 0 in speech to 1 in singing. It is constant unless `is_song` is None."""
    if is_song is not None:
        return np.full(len(features.f0_hz), float(is_song))
    count_frames = features.analysis.count_frames
    radius = count_frames(OPTIONS.window_ms / 2)
    held_count, voiced_count = (
        np.convolve(mask, np.ones(2 * radius + 1))[radius:][: len(mask)]
        for mask in (_find_held_notes(features), features.voiced & features.speech)
    )
    return np.interp(held_count / (voiced_count + count_frames(OPTIONS.prior_ms)), OPTIONS.passage_ratios, [0, 1])
