"""Selecting the channels and time ranges of a recording to process, and assembling the output from the results.

A track is the mono signal that a `SegmentProcessor` sees as a recording: one channel, or the downmix of all. If time
ranges are selected, it is their concatenation, so that levels and speakers are estimated from those ranges alone.
"""

import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, groupby
from operator import itemgetter
from typing import IO, Literal

import numpy as np

from vctool.arrays import Array
from vctool.audio.channels import ChannelMixer, MultichannelSource
from vctool.audio.loudness import LoudnessMeter, SpooledTrack
from vctool.audio.waveform import Audio
from vctool.conversion.tasks import AuxiliaryInputs, SegmentProcessor, SegmentTask
from vctool.errors import UsageError, VctoolError
from vctool.features.segments import AudioSource, Segment, join_segments
from vctool.features.types import Features
from vctool.storage.speaker_segments import TimeRange, merge_ranges
from vctool.synthesis.vocoder import get_waveform

type Channel = int | Literal["each"] | None
type SampleRange = tuple[int, int]

CONTEXT_SECONDS = 0.1  # analysed on each side of a range, and then discarded
FADE_SECONDS = 0.01
MAX_LOUDNESS_ERROR_LU = 1.0
DOWNMIX_WARNING = "its channels differ, and were mixed to mono; `convert --channel` keeps them apart"


def validate_channel(channel: object) -> Channel:
    """Return `channel`, or raise UsageError unless it is None, "each" or an integer from 1."""
    if channel is None:
        return None
    if channel == "each":
        return "each"
    if isinstance(channel, bool) or not isinstance(channel, int | np.integer) or channel < 1:
        raise UsageError(f"--channel {channel!r}: give a channel number, counting from 1, or each")
    return int(channel)


@dataclass(frozen=True)
class Selection:
    """The part of a recording to process. The remainder is copied to the output.

    Attributes:
        channel: A channel number from 1, "each" for every channel separately, or None for their downmix.
        time_ranges: Sorted, disjoint ranges in seconds, or None for the whole duration.
    """

    channel: Channel = None
    time_ranges: Sequence[TimeRange] | None = None

    @property
    def keeps_layout(self) -> bool:
        """Whether the output has the input's channels, and is not mono."""
        return self.channel is not None or self.time_ranges is not None


@dataclass(eq=False)
class _Track:
    """The state of one track. `channel_index` is None for the downmix, whose `mixer` is that of the latest pass."""

    channel_index: int | None
    input_meter: LoudnessMeter
    mixer: ChannelMixer = field(default_factory=ChannelMixer)
    bypass_flags: deque[bool] = field(default_factory=deque)  # one for each task whose result is pending

    @property
    def columns(self) -> slice:
        """The channels that the track replaces."""
        return slice(None) if self.channel_index is None else slice(self.channel_index, self.channel_index + 1)


def _iterate_overlaps(ranges: Sequence[SampleRange], start: int, stop: int) -> Iterator[tuple[SampleRange, int, int]]:
    """Yield each of the sorted `ranges` that overlaps `start` to `stop`, with the bounds of the overlap."""
    index = bisect_right(ranges, start, key=itemgetter(1))
    while index < len(ranges) and ranges[index][0] < stop:
        yield ranges[index], max(start, ranges[index][0]), min(stop, ranges[index][1])
        index += 1


class TrackRouter:
    """Creates the tasks of one recording, and later assembles its output from their results, in constant memory.

    Attributes:
        selection: The part of the recording that is processed.
        rate: The output's sample rate.
        channel_count: The output's channel count.
        warnings: Messages about the recording, which are complete once the output has been assembled.
    """

    def __init__(self, recording: MultichannelSource | Features, selection: Selection, matches_loudness: bool) -> None:
        self._recording = recording
        self.selection = selection
        self._matches_loudness = matches_loudness
        self.warnings: list[str] = []
        self.rate = recording.recording_rate if isinstance(recording, Features) else recording.rate
        self.channel_count = self._source.channel_count if selection.keeps_layout else 1
        self._tracks = [_Track(index, LoudnessMeter(self.rate)) for index in self._select_channel_indices()]
        self._pending_tracks: deque[_Track] = deque()  # one for each task whose result is pending
        self._ranges = self._compute_sample_ranges(0)
        self._excerpts = self._compute_sample_ranges(CONTEXT_SECONDS)

    @property
    def _source(self) -> MultichannelSource:
        if isinstance(self._recording, Features):
            raise VctoolError("--channel and --segments need audio, but this is a feature file")
        return self._recording

    def _select_channel_indices(self) -> Sequence[int | None]:
        channel = self.selection.channel
        if channel is None:
            return [None]
        if channel == "each":
            return range(self.channel_count)
        if channel > self.channel_count:
            raise VctoolError(f"--channel {channel}: its channel count is {self.channel_count}")
        return [channel - 1]

    def _compute_sample_ranges(self, margin_seconds: float) -> list[SampleRange]:
        if (time_ranges := self.selection.time_ranges) is None:
            return [(0, sys.maxsize)]
        padded_ranges = merge_ranges(
            (max(0, start - margin_seconds), end + margin_seconds) for start, end in time_ranges
        )
        return [(round(start * self.rate), round(end * self.rate)) for start, end in padded_ranges]

    def _compute_fade(self, sample_range: SampleRange, start: int, stop: int) -> Array:
        """Return (samples, 1) weights from `start` to `stop`, which taper to 0 at each edge of `sample_range`."""
        indices = np.arange(start, stop)
        distances = np.minimum(indices + 1 - sample_range[0] if sample_range[0] else np.inf, sample_range[1] - indices)
        phases = np.pi / 2 * np.minimum(distances / (FADE_SECONDS * self.rate), 1)
        return np.square(np.sin(phases)).astype(np.float32)[:, None]

    def _iterate_positioned_blocks(self) -> Iterator[tuple[int, Array]]:
        """Yield the recording's blocks with their start indices, and check that the selection fits the recording."""
        position = 0
        for block in self._source.blocks():
            if block.shape[1] != self.channel_count:
                raise VctoolError(
                    f"its channel count changes from {self.channel_count} to {block.shape[1]} at "
                    f"{position / self.rate:.1f} s, so --channel and --segments cannot keep its layout"
                )
            yield position, block
            position += len(block)
        if self._ranges and self._ranges[-1][0] >= position:
            raise VctoolError(
                f"a selected range starts at {self._ranges[-1][0] / self.rate:.2f} s, "
                f"but the recording ends at {position / self.rate:.2f} s"
            )

    def _iterate_excerpt_blocks(self) -> Iterator[Array]:
        for position, block in self._iterate_positioned_blocks():
            for excerpt, start, stop in _iterate_overlaps(self._excerpts, position, position + len(block)):
                yield block[start - position : stop - position] * self._compute_fade(excerpt, start, stop)

    def _read_track(self, track: _Track) -> Iterator[Array]:
        mixer = ChannelMixer()
        for block in self._iterate_excerpt_blocks() if self.selection.keeps_layout else self._source.blocks():
            yield mixer.mix_block(block) if track.channel_index is None else block[:, track.channel_index]
        track.mixer = mixer

    def _create_track_tasks(
        self, track: _Track, processor: SegmentProcessor, auxiliary: AuxiliaryInputs
    ) -> Iterator[SegmentTask]:
        if not self._ranges:  # an output is written only for a recording that has a result
            yield SegmentTask(Segment(Audio(np.zeros(0, np.float32), self.rate)), is_music=True)
        elif isinstance(self._recording, Features):
            if self._matches_loudness:
                track.input_meter.add_samples(get_waveform(self._recording).resample_to(self.rate))
            yield from processor.create_tasks(self._recording, auxiliary)
        else:
            for task in processor.create_tasks(AudioSource(partial(self._read_track, track), self.rate), auxiliary):
                if self._matches_loudness and not task.is_music:
                    samples = task.segment.audio.samples
                    track.input_meter.add_samples(samples[task.segment.lead : len(samples) - task.segment.tail])
                yield task

    def create_tasks(self, processor: SegmentProcessor, auxiliary: AuxiliaryInputs) -> Iterator[SegmentTask]:
        """Yield the tasks of each track in turn."""
        for track in self._tracks:
            for task in self._create_track_tasks(track, processor, auxiliary):
                self._pending_tracks.append(track)
                track.bypass_flags.append(task.is_music)
                yield task
            if track.mixer.has_distinct_channels:
                self.warnings.append(DOWNMIX_WARNING)

    def _spool_track(self, track: _Track, segments: Iterable[Segment], output: SpooledTrack) -> None:
        def record_bypassed_ranges() -> Iterator[Segment]:
            stop = 0
            for segment in segments:
                start = stop
                stop += len(segment.audio.samples) - segment.lead - segment.tail
                if track.bypass_flags.popleft():
                    output.bypassed_ranges.append((start, stop))
                yield segment

        output.write_blocks(join_segments(record_bypassed_ranges()))
        output.headroom = max(1.0, float(np.abs(self._compute_output_gains(track)).max()))
        if (input_lufs := track.input_meter.compute_loudness()) is None:
            return
        if abs(error_lu := output.match_loudness(input_lufs)) > MAX_LOUDNESS_ERROR_LU:
            comparison = "quieter" if error_lu > 0 else "louder"
            self.warnings.append(f"the output is {abs(error_lu):.1f} LU {comparison} than the input")

    def _compute_output_gains(self, track: _Track) -> Array:
        return track.mixer.compute_upmix_gains() if self.selection.keeps_layout else np.ones(1, np.float32)

    def _splice_tracks(self, outputs: dict[_Track, SpooledTrack]) -> Iterator[Array]:
        """Yield the recording's blocks with the selected samples cross-faded to those of `outputs`."""
        excerpt_positions = [0, *accumulate(stop - start for start, stop in self._excerpts)]
        for position, input_block in self._iterate_positioned_blocks():
            block = input_block.copy()
            for sample_range, start, stop in _iterate_overlaps(self._ranges, position, position + len(block)):
                excerpt_index = bisect_right(self._excerpts, start, key=itemgetter(0)) - 1
                offset = excerpt_positions[excerpt_index] - self._excerpts[excerpt_index][0]
                fade = self._compute_fade(sample_range, start, stop)
                for track, output in outputs.items():
                    target = block[start - position : stop - position, track.columns]
                    samples = output.read_samples(start + offset, stop + offset)[:, None]
                    target[:] = (1 - fade) * target + fade * samples * self._compute_output_gains(track)
            yield block

    def assemble_output(self, segments: Iterable[Segment], create_spool: Callable[[], IO[bytes]]) -> Iterator[Array]:
        """Yield the output's blocks from the results of `create_tasks`, which are given in order.

        Blocks are (samples, channels) if the selection keeps the layout, and otherwise (samples,). The gain is known
        only after the last result, so each track is stored in an empty file from `create_spool`.
        """
        if not (self._matches_loudness or self.selection.keeps_layout):
            yield from join_segments(segments)
            return
        with ExitStack() as stack:
            outputs = {}
            for track, track_segments in groupby(segments, lambda _: self._pending_tracks.popleft()):
                outputs[track] = SpooledTrack(stack.enter_context(create_spool()), self.rate)
                self._spool_track(track, track_segments, outputs[track])
            if self.selection.keeps_layout:
                yield from self._splice_tracks(outputs)
            else:
                yield from outputs[self._tracks[0]].iterate_blocks()
