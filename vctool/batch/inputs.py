"""Reading each recording of a batch with its auxiliary inputs."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from vctool.arrays import Array
from vctool.audio.channels import BLOCK_SAMPLES, MultichannelSource
from vctool.audio.muxer import SourceContainer
from vctool.audio.reader import AUDIO_SUFFIXES, RawFormat, get_display_name, open_reader, open_seekable
from vctool.audio.waveform import Audio
from vctool.conversion.routing import Channel, Selection
from vctool.conversion.segmentation import MAX_ALIGNED_SECONDS, check_aligned_duration
from vctool.conversion.tasks import AuxiliaryInputs
from vctool.corpus.discovery import Recording, find_recordings, pair_by_name
from vctool.corpus.speaker_selection import select_one_speaker
from vctool.errors import VctoolError
from vctool.features.segments import MAX_SEGMENT_SECONDS
from vctool.features.types import Features
from vctool.runtime.atomic_files import is_stream
from vctool.storage.archive import load_features
from vctool.storage.audio_spans import read_span
from vctool.storage.f0_contours import read_contour
from vctool.storage.speaker_segments import TimeRange
from vctool.synthesis.vocoder import synthesise_audio

EXCERPT_SECONDS = 60


@dataclass
class PairedRecordings:
    """The utterance or F0 contour that goes with each recording, from the directory or single file `path`."""

    path: Path
    paired_recordings: dict[Recording, Recording]

    @classmethod
    def find(
        cls,
        path: Path,
        recordings: Sequence[Recording],
        suffixes: set[str] = AUDIO_SUFFIXES,
        speaker: str | None = None,
    ) -> PairedRecordings:
        """Pair `recordings` by name with the files under `path`. `speaker` selects one of a Kaldi data directory."""
        candidates = find_recordings([path], suffixes=suffixes)
        return cls(path, pair_by_name(recordings, select_one_speaker(path, candidates, speaker, None)))

    def get_paired_recording(self, recording: Recording) -> Recording:
        if recording not in self.paired_recordings:
            raise VctoolError(f"{self.path} has no file for this sentence")
        return self.paired_recordings[recording]


@dataclass(frozen=True)
class OpenedRecording:
    """A recording's content, and the properties that its output inherits.

    Attributes:
        content: The samples or the features.
        tags: The title and the artist, where present.
        encoding: The sample encoding that holds the samples exactly.
        open_container: Opens the file for copying its other streams and its chapters.
    """

    content: MultichannelSource | Features
    tags: Mapping[str, str] = field(default_factory=dict)
    encoding: str = "pcm16"
    open_container: Callable[[], AbstractContextManager[SourceContainer | None]] = nullcontext


@dataclass
class Inputs:
    """The raw format, the auxiliary inputs and the selection of a batch.

    `parallel_utterances` is keyed by speaker index, and `time_ranges` by recording name.
    """

    raw: RawFormat | None = None
    prosody_references: PairedRecordings | None = None
    parallel_utterances: dict[int, PairedRecordings] = field(default_factory=dict)
    f0_contours: PairedRecordings | None = None
    channel: Channel = None
    time_ranges: Mapping[str, Sequence[TimeRange]] | None = None

    @property
    def auxiliary_groups(self) -> list[PairedRecordings]:
        return [*self.parallel_utterances.values(), *filter(None, [self.prosody_references, self.f0_contours])]

    def get_dependencies(self, recording: Recording) -> list[Recording]:
        """Return every input that the output of `recording` depends on."""
        return [recording, *(group.get_paired_recording(recording) for group in self.auxiliary_groups)]

    def get_selection(self, recording: Recording) -> Selection:
        """Return the channel and time ranges of `recording` to process."""
        if self.time_ranges is not None and recording.name not in self.time_ranges:
            raise VctoolError("--segments has no time ranges for this recording's name")
        selection = Selection(self.channel, None if self.time_ranges is None else self.time_ranges[recording.name])
        if selection.keeps_layout and recording.span:
            raise VctoolError("--channel and --segments need a whole recording, but this is a Kaldi segment")
        return selection

    def read_auxiliary_inputs(self, recording: Recording) -> AuxiliaryInputs:
        return AuxiliaryInputs(
            f0_contour=np.array(read_contour(self.f0_contours.get_paired_recording(recording).path))
            if self.f0_contours
            else None,
            prosody_reference=_read_reference(self.prosody_references.get_paired_recording(recording))
            if self.prosody_references
            else None,
            parallel_utterances={
                speaker_index: _read_reference(group.get_paired_recording(recording))
                for speaker_index, group in self.parallel_utterances.items()
            },
        )

    def open_recording(self, recording: Recording, pipe_copies: ExitStack) -> OpenedRecording:
        """Prepare `recording` for several passes. A pipe is copied to a temporary file that `pipe_copies` closes."""
        if recording.is_features:
            return OpenedRecording(load_features(recording.path))
        if recording.span:
            audio = read_span(recording.path, recording.span)
            return OpenedRecording(MultichannelSource.from_samples(audio.samples, audio.rate))
        name = get_display_name(recording.path)
        # A file is opened for each pass, because many recordings can be waiting for the workers.
        open_file: Callable[[], AbstractContextManager[IO[bytes]]] = partial(open_seekable, recording.path)
        if is_stream(recording.path):
            open_file = partial(nullcontext, pipe_copies.enter_context(open_seekable(recording.path)))

        def decode_blocks() -> Iterator[Array]:
            with open_file() as handle, open_reader(handle, name, self.raw) as reader:
                yield from reader.iterate_multichannel_blocks()

        @contextmanager
        def open_source_container() -> Generator[SourceContainer | None]:
            with open_file() as handle:
                yield None if self.raw else SourceContainer(handle, name, reader.origin_seconds)

        with open_file() as handle, open_reader(handle, name, self.raw) as reader:
            # Most recordings are short, and need not be decoded again.
            max_block_count = MAX_SEGMENT_SECONDS * reader.rate // BLOCK_SAMPLES + 2
            head = list(islice(reader.iterate_multichannel_blocks(), max_block_count))
            blocks = head.copy if len(head) < max_block_count else decode_blocks
            source = MultichannelSource(blocks, reader.rate, reader.channel_count)
            return OpenedRecording(source, reader.tags, reader.encoding, open_source_container)


def _read_reference(recording: Recording) -> Audio | Features:
    """Read an utterance that the source is time-aligned with."""
    content = load_features(recording.path) if recording.is_features else recording.read_audio(MAX_ALIGNED_SECONDS + 1)
    check_aligned_duration(content.seconds, str(recording))
    return content


def read_excerpt(recording: Recording) -> Audio:
    """Return about the first EXCERPT_SECONDS of a file of audio, or of features, which are synthesised."""
    if not recording.is_features:
        return recording.read_audio(EXCERPT_SECONDS)
    features = load_features(recording.path)
    return synthesise_audio(features.select_frames(slice(features.analysis.count_frames(1000 * EXCERPT_SECONDS))))
