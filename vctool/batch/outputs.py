"""The paths and formats of a batch's outputs, and whether existing ones are up to date."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

from vctool.audio.muxer import MUXED_FORMATS
from vctool.audio.reader import AUDIO_SUFFIXES
from vctool.audio.writer import CONTAINERS, supports_encoding
from vctool.batch.inputs import OpenedRecording
from vctool.conversion.routing import TrackRouter
from vctool.corpus.discovery import Recording, require_distinct
from vctool.errors import UsageError
from vctool.features.segments import Segment, join_features
from vctool.runtime.atomic_files import is_stream
from vctool.storage import archive
from vctool.storage.audio_writing import write_audio
from vctool.storage.kaldi import INVALID_ID_CHARACTER
from vctool.storage.provenance import OutputProvenance, read_provenance

MAX_SPOOL_MEMORY_BYTES = 2**23
FORMATS = [*CONTAINERS, "npz"]
SUFFIX_FORMATS = {f".{name}": name for name in FORMATS} | {".aif": "aiff", ".pcm": "raw"}


@dataclass
class Destination:
    """The output file or directory `path`, and the format and sample encoding to write."""

    path: Path
    is_directory: bool
    format: str
    encoding: str | None  # None is the default, which can depend on the recording
    id_prefix: str | None = None  # set if the output is a Kaldi data directory

    @classmethod
    def resolve(cls, path: Path, format: str | None, encoding: str | None, *, is_single_recording: bool) -> Destination:
        """Return the destination for `path`, whose suffix may imply the format. Raise UsageError for a conflict."""
        suffix = "" if path.is_dir() else path.suffix.lower()
        implied_format = SUFFIX_FORMATS.get(suffix)
        if suffix in AUDIO_SUFFIXES and not implied_format:
            raise UsageError(f"{path}: vctool writes {', '.join(FORMATS)}")
        if format and implied_format and format != implied_format:
            raise UsageError(f"{path}: the suffix does not match --format {format}")
        is_directory = not (implied_format or is_stream(path))
        if not is_directory and not is_single_recording:
            raise UsageError(f"{path}: several recordings cannot share one output; give a directory")
        if is_directory and path.is_file():
            raise UsageError(f"{path}: this is a file; give a directory, or a name that ends in .wav")
        format = format or implied_format or "wav"
        if encoding and format != "npz" and not supports_encoding(format, encoding):
            raise UsageError(f"--encoding {encoding}: {format} files cannot hold {encoding} samples")
        return cls(path, is_directory, format, encoding)

    @property
    def copies_streams(self) -> bool:
        """Whether an output receives the input's video, so that its audio must keep the input's timing."""
        return self.format in MUXED_FORMATS and MUXED_FORMATS[self.format].copies_streams

    def get_output_name(self, recording: Recording) -> str:
        if self.id_prefix is None:
            return recording.name
        return self.id_prefix + INVALID_ID_CHARACTER.sub("_", recording.name)

    def get_output_path(self, recording: Recording) -> Path:
        return self.path / f"{self.get_output_name(recording)}.{self.format}" if self.is_directory else self.path

    def exclude_own_outputs(self, recordings: Sequence[Recording], input_paths: Sequence[Path]) -> Sequence[Recording]:
        """Return `recordings` without earlier outputs, which are found if the output directory is inside an input."""
        output_directory = self.path.resolve()
        if self.is_directory and any(
            path.is_dir() and output_directory.is_relative_to(path.resolve()) for path in input_paths
        ):
            earlier_outputs = {
                item
                for item in recordings
                if item.path.resolve().is_relative_to(output_directory) and read_provenance(item.path).kind
            }
            recordings = [item for item in recordings if item not in earlier_outputs] or recordings
        require_distinct(replace(item, name=self.get_output_name(item)) for item in recordings)
        return recordings

    def is_up_to_date(self, path: Path, provenance: OutputProvenance) -> bool:
        """Return whether `path` exists, is complete, and has the same `provenance`."""
        return read_provenance(path) == provenance and (self.format != "npz" or archive.is_intact(path, "features"))

    def _select_encoding(self, recording: OpenedRecording, router: TrackRouter) -> str:
        """Return the requested encoding. By default, samples that are copied from `recording` keep their depth."""
        if self.encoding or not router.selection.keeps_layout:
            return self.encoding or "pcm16"
        return recording.encoding if supports_encoding(self.format, recording.encoding) else "pcm24"

    def write_output(
        self,
        path: Path,
        segments: Iterator[Segment],
        provenance: OutputProvenance,
        recording: OpenedRecording,
        router: TrackRouter,
    ) -> None:
        """Assemble the processed `segments` of `recording` with `router`, and write them to `path` atomically."""
        if self.format == "npz":
            archive.save(path, "features", join_features(segments), str(provenance))
            return
        # The temporary directory may be in memory, but the output's file system has room for audio of this length.
        spool_directory = None if is_stream(path) else path.resolve().parent
        create_spool: Any = partial(SpooledTemporaryFile, MAX_SPOOL_MEMORY_BYTES, dir=spool_directory)
        with recording.open_container() as source:
            write_audio(
                path,
                router.assemble_output(segments, create_spool),
                router.rate,
                channel_count=router.channel_count,
                container=self.format,
                encoding=self._select_encoding(recording, router),
                tags=recording.tags,
                provenance=provenance,
                source=source,
            )
