"""Units of work, and the interface through which files, arrays and phrases of a stream are processed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.backends.source_estimate import SourceEstimate
from vctool.features.segments import AudioSource, Segment, iterate_blocks, join_segments
from vctool.features.types import Features


@dataclass(frozen=True)
class AuxiliaryInputs:
    """Optional inputs that accompany one recording.

    Attributes:
        prosody_reference: The target's utterance of the same sentence, whose timing and F0 the output takes.
        parallel_utterances: Other speakers' utterances of the same sentence, by speaker index.
        f0_contour: (points, 2) rows of seconds and Hz for the output to follow.
    """

    prosody_reference: Audio | Features | None = None
    parallel_utterances: Mapping[int, Audio | Features] = field(default_factory=dict)
    f0_contour: Array | None = None

    @property
    def needs_alignment(self) -> bool:
        """Whether the recording is time-aligned with another, and so cannot be split into segments."""
        return self.prosody_reference is not None or bool(self.parallel_utterances)


@dataclass(frozen=True)
class SegmentTask:
    """One segment of a recording, with what a worker cannot find from the segment alone.

    Attributes:
        segment: The samples or features, and their position in the recording.
        auxiliary: The recording's auxiliary inputs.
        estimate: The recording's voices, from the segment's start. None if the segment is the whole recording.
        level_offset_db: The recording's speech level minus the segment's.
        is_music: Whether the segment is copied to the output unconverted.
    """

    segment: Segment
    auxiliary: AuxiliaryInputs = field(default_factory=AuxiliaryInputs)
    estimate: SourceEstimate | None = None
    level_offset_db: float = 0.0
    is_music: bool = False

    @property
    def f0_contour(self) -> Array | None:
        """The requested F0 contour, with its times relative to the segment's start."""
        f0_contour = self.auxiliary.f0_contour
        return None if f0_contour is None else f0_contour - [self.segment.start / self.segment.rate, 0]


@dataclass(frozen=True)
class SegmentProcessor:
    """An operation on recordings of any length. Its callers assume nothing about how a segment is processed.

    Attributes:
        create_tasks: Splits a recording into tasks. It runs in the process that reads the recording.
        process_task: Returns a task's output segment. It must be picklable, as it may run in a worker.
        fingerprint_inputs: Everything besides the recordings and the code that determines the output.
    """

    create_tasks: Callable[[AudioSource | Features, AuxiliaryInputs], Iterator[SegmentTask]]
    process_task: Callable[[SegmentTask], Segment]
    fingerprint_inputs: tuple[object, ...]

    def process_audio(self, audio: Audio) -> tuple[Array, list[str]]:
        """Process `audio` in this process. Return the (samples,) float32 output and the distinct warnings."""
        recording = AudioSource(partial(iterate_blocks, audio), audio.rate)
        tasks = self.create_tasks(recording, AuxiliaryInputs())
        segments = [self.process_task(task) for task in tasks]
        warnings = dict.fromkeys(warning for segment in segments for warning in segment.notes)
        return np.concatenate(list(join_segments(segments)), dtype=np.float32), list(warnings)
