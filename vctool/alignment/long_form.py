"""Linear-time matching of two long recordings of one text, which may have retakes and skipped sentences.

The target recording is split at its pauses. Each segment is then searched for in the source recording by subsequence
DTW, near the previous match.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from vctool.arrays import Array, normalise_rows
from vctool.dsp.trajectory import find_runs, shift_frames, smooth_frames
from vctool.errors import VctoolError, format_names
from vctool.learning.regression import fit_ridge

log = logging.getLogger(__name__)
LONG_SECONDS = 30  # a longer recording is assumed to contain several sentences

Span = tuple[float, float]  # start and end in seconds


@dataclass(frozen=True)
class LongFormOptions:
    """Tuned values of the segmentation and search.

    Attributes:
        step_seconds: Time between the downsampled frames.
        order: Number of mel-cepstral coefficients that are compared.
        segment_seconds: Minimum and maximum duration of a segment's speech.
        sentence_pause_seconds: Minimum pause that always ends a segment.
        margin_seconds: Maximum duration of pause that is kept at each end of a span.
        lookbehind_seconds: Initial search range before the previous match.
        lookahead_seconds: Initial search range after the previous match.
        max_search_seconds: Limit of each range, which doubles after every two unmatched segments.
        step_penalty: Cost of a non-diagonal step, in units of cosine distance.
        max_gap_seconds: Maximum distance between matches that count as contiguous.
        iteration_count: Number of repeated searches through a linear map between the speakers.
        max_cost_ratio: Maximum ratio of a match's cost to the best alternative's.
        min_reported_seconds: Minimum duration of unmatched speech that is reported.
    """

    step_seconds: float = 0.03
    order: int = 12
    segment_seconds: tuple[float, float] = 1.0, 7.0
    sentence_pause_seconds: float = 0.3
    margin_seconds: float = 0.1
    lookbehind_seconds: float = 15
    lookahead_seconds: float = 30
    max_search_seconds: float = 480
    step_penalty: float = 0.1
    max_gap_seconds: float = 0.3
    iteration_count: int = 2
    max_cost_ratio: float = 0.85
    min_reported_seconds: float = 0.7


OPTIONS = LongFormOptions()


@dataclass
class LongRecording:
    """A recording's downsampled speech frames: their (steps,) `times` in seconds and (steps, dimensions) `rows`."""

    times: Array
    rows: Array

    @classmethod
    def from_speech_frames(cls, times: Array, mcep_without_c0: Array) -> LongRecording:
        """Downsample and normalise the (frames, order) `mcep_without_c0` of the speech frames at `times` seconds."""
        step = max(1, round(OPTIONS.step_seconds / np.diff(times).min(initial=OPTIONS.step_seconds)))
        rows = smooth_frames(mcep_without_c0[:, : OPTIONS.order].astype(np.float32), step // 2)[::step]
        rows = (rows - rows.mean(axis=0)) / np.sqrt(rows.std(axis=0) + 1e-6)
        return cls(times[::step], np.hstack([rows, shift_frames(rows, 1) - shift_frames(rows, -1)]))

    def split_at_pauses(self) -> list[slice]:
        """Return slices of steps, split at each long pause, and at shorter ones where a segment would be too long."""
        gaps = np.diff(self.times, prepend=0)
        min_steps, max_steps = (round(limit / OPTIONS.step_seconds) for limit in OPTIONS.segment_seconds)
        starts = [0]
        while len(gaps) - starts[-1] > 2 * min_steps:
            candidate_gaps = gaps[starts[-1] + min_steps : min(starts[-1] + max_steps, len(gaps) - min_steps)]
            if candidate_gaps.max() < OPTIONS.sentence_pause_seconds and len(gaps) - starts[-1] <= max_steps:
                break
            # Select the longest pause within a second of the first long one.
            first = int(np.argmax(candidate_gaps >= min(OPTIONS.sentence_pause_seconds, candidate_gaps.max())))
            starts.append(starts[-1] + min_steps + first + int(candidate_gaps[first : first + min_steps].argmax()))
        return [slice(*ends) for ends in pairwise([*starts, len(gaps)])]

    def get_span(self, steps: slice) -> Span:
        """Return the time span of `steps`, with a margin of the pause at each end."""
        first = self.times[steps.start]
        last = self.times[steps.stop - 1] + OPTIONS.step_seconds
        before = (first - self.times[steps.start - 1]) / 2 if steps.start else first
        after = (self.times[steps.stop] - last) / 2 if steps.stop < len(self.times) else OPTIONS.margin_seconds
        return float(first - min(before, OPTIONS.margin_seconds)), float(last + min(after, OPTIONS.margin_seconds))

    def find_unmatched_spans(self, spans: Iterable[Span]) -> list[Span]:
        """Return the spans of speech that are outside all `spans`."""
        unmatched = np.ones(len(self.times), bool)
        for span in spans:
            unmatched[slice(*np.searchsorted(self.times, span))] = False
        return [
            self.get_span(slice(*run))
            for run in find_runs(unmatched)
            if np.ptp(run) * OPTIONS.step_seconds > OPTIONS.min_reported_seconds
        ]


def _find_subsequence(segment: Array, rows: Array) -> tuple[Array, float]:
    """Return the index in `rows` for each row of `segment`, and that path's cost relative to the best alternative's."""
    cost = 1 - segment @ rows.T
    total = cost[0]
    moves = np.zeros(cost.shape, np.int8)
    candidates = np.full((3, len(rows)), np.inf, np.float32)
    for step in range(1, len(segment)):
        candidates[0] = total + 2 * OPTIONS.step_penalty
        candidates[1, 1:] = total[:-1]
        candidates[2, 2:] = total[:-2] + OPTIONS.step_penalty
        moves[step] = candidates.argmin(axis=0)
        total = candidates.min(axis=0) + cost[step]
    path = [end := int(total.argmin())]
    for step in range(len(segment) - 1, 0, -1):
        path.append(path[-1] - int(moves[step, path[-1]]))
    # A retake costs as little as the best match, so the alternative is the third best.
    alternative_costs = total.copy()
    for _ in range(2 if len(rows) > 6 * len(segment) else 1):
        best = int(alternative_costs.argmin())
        alternative_costs[max(0, best - len(segment) // 2) : best + len(segment) // 2 + 1] = np.inf
    return np.array(path[::-1]), float(total[end] / min(alternative_costs.min(), len(segment)))


def _match_segments(segments: list[slice], target: Array, source: Array) -> list[tuple[slice, Array]]:
    """Return each of the `segments` of `target` that is found in `source`, with its path.

    A match is accepted if its cost is clearly the lowest, or if it is contiguous with a neighbouring match. The search
    range grows after unmatched segments.
    """
    paths: list[Array] = []
    is_matched: list[bool] = []
    position = 0
    miss_count = 0
    for segment in segments:
        ranges = (
            min(seconds * 2 ** min(miss_count // 2, 8), OPTIONS.max_search_seconds)
            for seconds in (OPTIONS.lookbehind_seconds, OPTIONS.lookahead_seconds)
        )
        behind, ahead = (round(seconds / OPTIONS.step_seconds) for seconds in ranges)
        first = max(0, position - behind)
        path, ratio = _find_subsequence(target[segment], source[first : position + ahead])
        is_contiguous = (
            bool(paths) and abs(first + path[0] - paths[-1][-1]) * OPTIONS.step_seconds < OPTIONS.max_gap_seconds
        )
        if is_contiguous:
            is_matched[-1] = True
        paths.append(first + path)
        is_matched.append(is_contiguous or ratio < OPTIONS.max_cost_ratio)
        position, miss_count = (int(paths[-1][-1]), 0) if is_matched[-1] else (position, miss_count + 1)
    return [
        (segment, path) for segment, path, is_accepted in zip(segments, paths, is_matched, strict=True) if is_accepted
    ]


def match_spans(source: LongRecording, target: LongRecording) -> list[tuple[Span, Span]]:
    """Return (source span, target span) pairs with the same text. The target's boundaries do not depend on `source`."""
    segments = target.split_at_pauses()
    rows = source.rows
    target_rows = normalise_rows(target.rows)
    matches = _match_segments(segments, target_rows, normalise_rows(rows))
    for _ in range(OPTIONS.iteration_count):  # repeat through a linear map between the speakers
        if not matches:
            break
        inputs = np.vstack([rows[path] for _, path in matches])
        differences = np.vstack([target.rows[segment] for segment, _ in matches]) - inputs
        matches = _match_segments(
            segments, target_rows, normalise_rows(rows + rows @ fit_ridge(inputs, differences, penalty=100))
        )
    # If the target repeats a sentence, the later utterance is kept.
    is_used = np.zeros(len(rows), bool)
    spans = []
    for segment, path in reversed(matches):
        if is_used[steps := slice(int(path[0]), int(path[-1]) + 1)].mean() < 0.5:
            is_used[steps] = True
            spans.append((source.get_span(steps), target.get_span(segment)))
    return spans[::-1]


def format_spans(spans: Iterable[Span]) -> str:
    """Format `spans` in minutes and seconds for a message."""

    def format_time(seconds: float) -> str:
        return f"{int(seconds // 60)}:{seconds % 60:04.1f}"

    return format_names(f"{format_time(start)} to {format_time(stop)}" for start, stop in spans)


def match_long_recordings(
    names: tuple[Path, Path], source: LongRecording, target: LongRecording
) -> list[tuple[Span, Span]]:
    """Return `match_spans(source, target)` and log the unmatched spans. `names` are the two files, for messages.

    Raise VctoolError if less than a third of the shorter recording matches.
    """
    spans = match_spans(source, target)
    matched_seconds = sum(stop - start for (start, stop), _ in spans)
    if matched_seconds < min(len(source.times), len(target.times)) * OPTIONS.step_seconds / 3:
        raise VctoolError(f"{names[0]}: it does not seem to be the same text as {names[1]}")
    for index, recording in enumerate((source, target)):
        if unmatched := recording.find_unmatched_spans(pair[index] for pair in spans):
            log.warning(
                "%s: excluded as a retake or as absent from %s: %s",
                names[index],
                names[1 - index],
                format_spans(unmatched),
            )
    return spans
