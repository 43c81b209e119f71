"""The inventory for unit selection: short unnamed fragments of the target's waveform, sorted by checksum."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array, compute_squared_distances, fit_kmeans, require_shape, select_even_indices
from vctool.audio.waveform import fix_length
from vctool.dsp.trajectory import smooth_frames
from vctool.features.f0 import interpolate_log_f0
from vctool.features.types import Analysis, Features, FrameVector
from vctool.synthesis.pitch_marks import find_pitch_marks

UNIT_ORDER = 24  # number of mel-cepstral coefficients that a model stores for each frame


@dataclass(frozen=True)
class InventoryOptions:
    """Tuned values of fragment selection.

    Attributes:
        fragment_ms: Minimum and maximum duration of a fragment.
        gap_ms: Duration omitted between fragments, so that their ends cannot be matched up.
        max_seconds: Maximum total duration of the speech fragments.
        min_voiced_ms: Minimum voiced duration of the recordings.
        pause_ratio: Number of pause fragments for each speech fragment.
        class_count: Number of acoustic classes whose coverage is maximised.
    """

    fragment_ms: tuple[float, float] = 120, 320
    gap_ms: float = 10
    max_seconds: float = 300
    min_voiced_ms: float = 1000
    pause_ratio: float = 0.05
    class_count: int = 512


OPTIONS = InventoryOptions()


@dataclass
class UnitInventory:
    """Concatenated fragments on one frame grid. Each recording was first normalised to a speech level of 0 dB.

    Attributes:
        analysis: The analysis settings.
        waveform: (samples,) float16, at the analysis rate.
        mcep_without_c0: (frames, at most UNIT_ORDER) float16.
        level_db: (frames,) float16.
        f0_hz: (frames,) float16, 0 where unvoiced.
        starts: (fragments + 1,) index of each fragment's first frame, then the frame count.
        pitch_marks: (marks,) fractional sample index of each period.
        aperiodicity_db: (bands,) median over the voiced frames.
    """

    analysis: Analysis
    waveform: Array
    mcep_without_c0: Array
    level_db: Array
    f0_hz: Array
    starts: Array
    pitch_marks: Array
    aperiodicity_db: Array

    def __post_init__(self) -> None:
        require_shape("bank starts", self.starts, None)
        frame_count = int(self.starts[-1])
        require_shape("bank waveform", self.waveform, round(frame_count * self.analysis.samples_per_frame))
        require_shape("bank mcep_without_c0", self.mcep_without_c0, frame_count, min(UNIT_ORDER, self.analysis.order))
        require_shape("bank level_db", self.level_db, frame_count)
        require_shape("bank f0_hz", self.f0_hz, frame_count)
        require_shape("bank pitch_marks", self.pitch_marks, None)
        require_shape("bank aperiodicity_db", self.aperiodicity_db, self.analysis.aperiodicity_bands)
        if self.starts[0] != 0 or (np.diff(self.starts) <= 0).any() or len(self.pitch_marks) < 3:
            raise ValueError("bank starts must ascend from 0, and bank pitch_marks needs at least 3 values")

    @property
    def seconds(self) -> float:
        return len(self.waveform) / self.analysis.sample_rate

    def describe(self) -> str:
        """Return how much audio of the target the inventory contains, for `train` and `info`."""
        return f"{self.seconds:.0f} s of the target's audio, in {len(self.starts) - 1} shuffled fragments"


class Fragment(NamedTuple):
    """The `frames` of the recording with index `recording`, and whether any of them is speech."""

    recording: int
    frames: slice
    has_speech: bool


def _split_recording(recording_index: int, features: Features) -> Iterator[Fragment]:
    """Yield fragments that end at level minima, where a join is least audible."""
    count_frames = features.analysis.count_frames
    level_db = smooth_frames(features.level_db, 2)
    speech = features.speech
    start = 0
    min_length, max_length = map(count_frames, OPTIONS.fragment_ms)
    while len(level_db) - start > min_length:
        stop = start + min_length + int(level_db[start + min_length : start + max_length].argmin())
        yield Fragment(recording_index, slice(start, stop), bool(speech[start:stop].any()))
        start = stop + count_frames(OPTIONS.gap_ms)


def _extract_coverage_vectors(features: Features) -> Array:
    """Return the (frames, dimensions) spectrum, level, voicing and log F0 that define the acoustic classes."""
    log_f0 = interpolate_log_f0(features.f0_hz, 5.0)
    return np.column_stack([FrameVector(16).extract_vectors(features), 3 * log_f0]).astype(np.float32)


def _select_for_coverage(
    fragments: list[Fragment], recordings: Sequence[Features], max_frame_count: int
) -> list[Fragment]:
    """Greedily select the fragments with the most frames in acoustic classes that the selection still lacks."""
    sizes = np.array([fragment.frames.stop - fragment.frames.start for fragment in fragments])
    if sizes.sum() <= max_frame_count:
        return fragments
    step = recordings[0].analysis.count_frames(20)
    tracks = [_extract_coverage_vectors(features) for features in recordings]
    rows = [tracks[fragment.recording][fragment.frames][::step] for fragment in fragments]
    pooled = np.vstack(rows)
    subset = pooled[select_even_indices(len(pooled), 20_000)]
    centres = fit_kmeans(subset, OPTIONS.class_count, np.random.default_rng(0))[0]
    fragment_indices = np.repeat(np.arange(len(rows)), [len(fragment_rows) for fragment_rows in rows])
    blocks = np.split(pooled, range(4096, len(pooled), 4096))
    classes = np.concatenate([compute_squared_distances(block, centres).argmin(axis=1) for block in blocks])
    lengths = np.bincount(fragment_indices)
    counts = np.ones(OPTIONS.class_count, np.float32)
    is_unselected = np.ones(len(fragments), bool)
    while sizes[~is_unselected].sum() < max_frame_count:
        best = np.argmax(np.bincount(fragment_indices, (counts**-2)[classes]) / lengths * is_unselected)
        is_unselected[best] = False
        np.add.at(counts, classes[fragment_indices == best], 1)
    return [fragment for fragment, is_dropped in zip(fragments, is_unselected, strict=True) if not is_dropped]


def select_fragments(recordings: Sequence[Features]) -> list[Fragment]:
    """Return the fragments of `recordings` for an inventory, or an empty list if too few frames are voiced."""
    analysis = recordings[0].analysis
    if sum(features.voiced.sum() for features in recordings) < analysis.count_frames(OPTIONS.min_voiced_ms):
        return []
    fragments = [
        fragment for index, features in enumerate(recordings) for fragment in _split_recording(index, features)
    ]
    speech, pauses = (
        [fragment for fragment in fragments if fragment.has_speech == has_speech] for has_speech in (True, False)
    )
    selected = _select_for_coverage(speech, recordings, analysis.count_frames(1000 * OPTIONS.max_seconds))
    selected += [
        pauses[index] for index in select_even_indices(len(pauses), 4 + int(OPTIONS.pause_ratio * len(selected)))
    ]
    # Sorted by checksum, because a seeded shuffle could be inverted.
    return sorted(
        selected, key=lambda fragment: zlib.crc32(recordings[fragment.recording].mcep[fragment.frames].tobytes())
    )


def compute_fragment_starts(fragments: Sequence[Fragment]) -> Array:
    """Return the (fragments + 1,) frame boundaries of the concatenated `fragments`."""
    return np.cumsum([0, *(fragment.frames.stop - fragment.frames.start for fragment in fragments)])


def build_unit_inventory(recordings: Sequence[Features]) -> UnitInventory | None:
    """Return the inventory of the target's `recordings`, or None if any lacks its waveform or too little is voiced."""
    waveforms = [features.sound for features in recordings if features.sound is not None]
    if not waveforms or len(waveforms) < len(recordings) or not (selected := select_fragments(recordings)):
        return None
    analysis = recordings[0].analysis
    starts = compute_fragment_starts(selected)
    edges = (starts * analysis.samples_per_frame).round().astype(int)
    marks = find_pitch_marks(waveforms, recordings)
    levels_db = [features.speech_db for features in recordings]
    parts = []
    for (recording_index, frames, _), (first, last) in zip(selected, pairwise(edges), strict=True):
        part = recordings[recording_index].select_frames(frames)
        origin = round(frames.start * analysis.samples_per_frame)
        waveform = fix_length(waveforms[recording_index][origin : origin + last - first], last - first)
        waveform = waveform * np.float32(10 ** (-levels_db[recording_index] / 20))
        first_mark, last_mark = np.searchsorted(marks[recording_index], [origin, origin + last - first])
        fragment_marks = marks[recording_index][first_mark:last_mark]
        parts.append(
            (
                waveform.astype(np.float16),
                part.mcep_without_c0[:, :UNIT_ORDER],
                part.power_db - levels_db[recording_index],
                part.f0_hz,
                fragment_marks - origin + first,
            )
        )
    *tracks, all_marks = map(np.concatenate, zip(*parts, strict=True))
    waveform, mcep, level_db, f0_hz = (track.astype(np.float16) for track in tracks)
    aperiodicities = [
        features.aperiodicity_db[features.voiced] for features in recordings if features.aperiodicity_db is not None
    ]
    return UnitInventory(
        analysis, waveform, mcep, level_db, f0_hz, starts, all_marks, np.median(np.vstack(aperiodicities), axis=0)
    )
