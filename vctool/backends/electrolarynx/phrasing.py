"""Pause detection and sentence segmentation for electrolarynx speech, with the device on or off in pauses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.dsp.trajectory import find_runs, smooth_frames
from vctool.features.types import Features

BREAK_LIMITS_MS = 400, 1000  # range of the minimum pause between sentences
MAX_SENTENCE_MS = 12_000


@dataclass(frozen=True)
class PauseDetector:
    """Detection of pauses by level.

    Attributes:
        min_active_db: Level below which the device is off, relative to the speech level.
        noise_margin_ratio: Position of the speech threshold between the levels of radiated noise (0) and vowels (1).
        pause_ms: Minimum duration of a pause. A shorter idle span is a consonant.
        consonant_ms: Duration at each end of a pause that is kept as speech.
    """

    min_active_db: float = -35.0
    noise_margin_ratio: float = 0.3
    pause_ms: float = 300
    consonant_ms: float = 100

    def find_idle_frames(self, features: Features) -> Array:
        """Return a (frames,) mask of the frames in which the device is off, or only its radiated noise is present."""
        level_db = smooth_frames(features.level_db, features.analysis.count_frames(10))
        active = features.voiced & (level_db > self.min_active_db)
        if not active.any():
            return ~active
        noise_db, vowel_db = np.percentile(level_db[active], [5, 97])
        return ~active | (level_db < noise_db + max(3, self.noise_margin_ratio * (vowel_db - noise_db)))

    def find_pauses(self, features: Features) -> Array:
        """Return a (frames,) mask of the pauses."""
        count_frames = features.analysis.count_frames
        mask = np.zeros(len(features.f0_hz), bool)
        margin = count_frames(self.consonant_ms)
        for start, stop in find_runs(self.find_idle_frames(features)):
            if stop - start > count_frames(self.pause_ms):
                mask[start + margin * (start > 0) : stop - margin * (stop < len(mask))] = True
        return mask


def _find_gaps(idle: Array) -> tuple[int, int, Array]:
    """Return the start and stop of speech in the (frames,) mask `idle`, and the (gaps, 2) idle runs between them."""
    speech_indices = np.flatnonzero(~idle)
    first, last = (int(speech_indices[0]), int(speech_indices[-1]) + 1) if len(speech_indices) else (0, len(idle))
    return first, last, first + find_runs(idle[first:last] & bool(len(speech_indices)))


@dataclass
class Phrasing:
    """A speaker's sentence statistics.

    Attributes:
        max_sentence_frames: Length above which a sentence is split at any gap.
        max_gap_frames: Length above which a gap ends a sentence.
        pause_detector: The detector of the gaps.
    """

    max_sentence_frames: int
    max_gap_frames: int
    pause_detector: PauseDetector

    @classmethod
    def measure(cls, recordings: Sequence[Features]) -> Phrasing:
        """Estimate the statistics from `recordings` of one sentence each."""
        pause_detector = PauseDetector()
        count_frames = recordings[0].analysis.count_frames
        spans = [_find_gaps(pause_detector.find_idle_frames(features)) for features in recordings]
        max_length = 1.3 * max(last - first for first, last, _ in spans)
        gap = 1.2 * np.percentile([np.diff(gaps).max(initial=0) for *_, gaps in spans], 90)
        min_break, max_break = map(count_frames, BREAK_LIMITS_MS)
        return cls(
            int(min(max_length, count_frames(MAX_SENTENCE_MS))), int(np.clip(gap, min_break, max_break)), pause_detector
        )

    def split_sentences(self, features: Features) -> list[tuple[slice, Array]]:
        """Return each sentence's frames and their relative positions, from 0 at its first speech frame to 1 at its
        last.
        """
        idle = self.pause_detector.find_idle_frames(features)
        unvoiced_counts = np.cumsum(np.append(0, ~features.voiced))

        def split_span(start: int, stop: int) -> list[tuple[slice, Array]]:
            first, last, gaps = _find_gaps(idle[start:stop])
            lengths = np.diff(gaps)[:, 0] if len(gaps) else np.zeros(0)
            if lengths.max(initial=0) > (0 if last - first > self.max_sentence_frames else self.max_gap_frames):
                switched_off = unvoiced_counts[start + gaps[:, 1]] - unvoiced_counts[start + gaps[:, 0]]
                central = np.minimum(gaps[:, 0] - first, last - gaps[:, 1]) > self.max_sentence_frames / 5
                split_point = start + int(gaps[np.argmax((lengths + switched_off) * (1 + central))].mean())
                return split_span(start, split_point) + split_span(split_point, stop)
            return [(slice(start, stop), np.interp(np.arange(stop - start), [first, last], [0, 1]))]

        return split_span(0, len(idle))
