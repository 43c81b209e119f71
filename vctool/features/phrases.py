"""Phrase-level analysis of one recording: level normalisation and long pauses."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vctool.arrays import Array
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.trajectory import dilate_mask, find_runs, smooth_frames
from vctool.features.types import SPEECH_PEAK_DB, Features


@dataclass(frozen=True)
class PhraseOptions:
    """Tuned values of the phrase analysis. Levels are relative to the recording's speech level.

    Attributes:
        min_gap_ms: Minimum unvoiced gap between phrases.
        min_voiced_ms: Minimum voiced duration of a phrase that gets its own gain.
        margin_ms: Margin on each side of a phrase that shares its gain.
        noise_margin_db: Margin over the noise floor, below which a voiced frame is hum.
        min_phrase_level_db: Level below which a phrase is not amplified.
        level_tolerance_db: Level difference that is normal within a sentence, and is not corrected.
        max_pause_level_db: Maximum level of a long pause.
        min_pause_ms: Minimum duration of a long pause.
        max_pause_deviation_db: Maximum standard deviation of its level.
    """

    min_gap_ms: float = 160
    min_voiced_ms: float = 300
    margin_ms: float = 300
    noise_margin_db: float = 8.0
    min_phrase_level_db: float = -32.0
    level_tolerance_db: float = 5.0
    max_pause_level_db: float = -24.0
    min_pause_ms: float = 1000
    max_pause_deviation_db: float = 2.5


OPTIONS = PhraseOptions()


def compute_levelling_gain_db(features: Features) -> Array:
    """Return the (frames,) gain that brings each unusually quiet or loud phrase to the recording's speech level."""
    count_frames = features.analysis.count_frames
    level_db = features.power_db - features.speech_db
    gain_db = np.zeros(len(features.f0_hz), np.float32)
    smooth_db = smooth_frames(level_db, count_frames(30))
    voiced = features.voiced & (level_db > np.percentile(smooth_db, 5) + OPTIONS.noise_margin_db)
    phrases: list[list[int]] = find_runs(dilate_mask(voiced, count_frames(OPTIONS.min_gap_ms / 2))).tolist()
    while short_indices := [
        index
        for index, (start, stop) in enumerate(phrases)
        if voiced[start:stop].sum() < count_frames(OPTIONS.min_voiced_ms)
    ]:
        # Merge a short phrase into the adjacent one with the loudest gap. With none, it keeps its level.
        start, stop = phrases.pop(index := short_indices[0])
        neighbours = [(phrases[index - 1], phrases[index - 1][1], start)] if index else []
        neighbours += [(phrases[index], stop, phrases[index][0])] if index < len(phrases) else []
        if adjacent := [
            (smooth_db[gap_start : gap_stop + 1].min(), neighbour)
            for neighbour, gap_start, gap_stop in neighbours
            if gap_stop - gap_start < count_frames(OPTIONS.margin_ms)
        ]:
            neighbour = max(adjacent)[1]
            neighbour[:] = min(neighbour[0], start), max(neighbour[1], stop)
    boundaries = [stop + int(smooth_db[stop : start + 1].argmin()) for (_, stop), (start, _) in pairwise(phrases)]
    for (start, stop), first, last in zip(phrases, [0, *boundaries], [*boundaries, len(gain_db)], strict=False):
        if (phrase_db := compute_speech_level_db(level_db[start:stop])) > OPTIONS.min_phrase_level_db:
            gain = -phrase_db * np.clip(abs(phrase_db) / OPTIONS.level_tolerance_db - 1, 0, 1)
            margin = count_frames(OPTIONS.margin_ms)
            gain_db[max(first, start - margin) : min(last, stop + margin)] = gain
    return gain_db


def undo_levelling(converted: Features, source: Features, gain_db: Array) -> Features:
    """Remove from `converted` the (frames,) `gain_db` that was applied to `source`.

    Each phrase with a gain, and the remaining frames together, get back the source's original speech level.
    """
    change_db = -gain_db
    for gain in np.unique(gain_db) if gain_db.any() else ():
        converted_db, source_db = (features.power_db[gain_db == gain] for features in (converted, source))
        if source_db.max() > source.speech_db + SPEECH_PEAK_DB:
            change_db[gain_db == gain] += compute_speech_level_db(source_db) - compute_speech_level_db(converted_db)
    return converted.apply_gain(change_db)


def find_long_pauses(features: Features) -> Array:
    """Return a (frames,) mask of long, quiet, stationary spans. Even the quietest speech is not stationary."""
    count_frames = features.analysis.count_frames
    level_db = smooth_frames(features.level_db, count_frames(40))
    radius = count_frames(OPTIONS.min_pause_ms / 2)
    variance = smooth_frames(level_db**2, radius) - smooth_frames(level_db, radius) ** 2
    steady = variance < OPTIONS.max_pause_deviation_db**2
    return dilate_mask(steady & ~dilate_mask(level_db > OPTIONS.max_pause_level_db, radius), radius)
