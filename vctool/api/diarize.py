"""The `diarize` command: who speaks when in a recording."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vctool.arrays import Array
from vctool.audio.reader import get_display_name, open_reader, open_seekable
from vctool.batch.report import PathLike
from vctool.conversion.recording_summary import summarise_recording
from vctool.errors import UsageError, VctoolError
from vctool.features.segments import AudioSource
from vctool.runtime.atomic_files import STREAM, is_directory
from vctool.speakers.diarisation import SpeechRange, diarise_vectors
from vctool.speakers.embedding import compute_recording_vectors
from vctool.storage.provenance import check_overwrite
from vctool.storage.speaker_segments import RTTM_KIND, SpeakerSegment, TimeRange, write_rttm

log = logging.getLogger(__name__)
MAX_EXAMPLE_SECONDS = 8


@dataclass(frozen=True)
class SpeakerActivity:
    """One speaker's `label`, and the start and end in seconds of each of the `ranges` in which they speak."""

    label: str
    ranges: list[TimeRange]

    @property
    def seconds(self) -> float:
        """The total duration of the ranges."""
        return sum(end - start for start, end in self.ranges)

    @property
    def example(self) -> TimeRange:
        """A range to recognise the speaker by: the middle of the longest one, far from any other speaker."""
        start, end = max(self.ranges, key=lambda item: item[1] - item[0])
        excess_seconds = max((end - start) / 5, end - start - MAX_EXAMPLE_SECONDS)
        return start + excess_seconds / 2, end - excess_seconds / 2


def diarize(
    audio: PathLike, output: PathLike | None = None, *, speakers: int | None = None, force: bool = False
) -> list[SpeakerActivity]:
    """Find who speaks when. The speakers are labelled `speaker1`, `speaker2` and so on, in order of appearance.

    Args:
        audio: One audio or video file, of any length.
        output: The RTTM file to write, if any.
        speakers: The number of speakers. By default it is estimated.
        force: Whether to replace a file that is not an earlier output of this command.
    """
    path = Path(audio)
    name = get_display_name(path)
    if speakers is not None and (not isinstance(speakers, int) or speakers < 1):
        raise UsageError(f"speakers={speakers!r}: it must be a whole number, and at least 1")
    if is_directory(path):
        raise UsageError(f"{path}: a directory; diarize takes one recording")
    if output is not None:
        if Path(output).suffix.lower() not in (".rttm", ".txt", ""):
            raise UsageError(f"{output}: diarize writes RTTM, so the output's name must end in .rttm")
        check_overwrite(RTTM_KIND, [Path(output)], inputs=[path], force=force)
    ranges = _find_speech_ranges(path, speakers)
    if not ranges:
        raise VctoolError(f"{name}: no speech in it")
    recording_id = "stdin" if path == STREAM else path.stem
    segments = [SpeakerSegment(start, end, f"speaker{index + 1}", recording_id) for start, end, index in ranges]
    activities = [
        SpeakerActivity(label, [(item.start_seconds, item.end_seconds) for item in segments if item.label == label])
        for label in dict.fromkeys(item.label for item in segments)
    ]
    if speakers and len(activities) < speakers:
        log.warning("%s: only %d of the %d speakers could be told apart", name, len(activities), speakers)
    if output is not None:
        write_rttm(Path(output), segments)
    return activities


def _find_speech_ranges(path: Path, speaker_count: int | None) -> list[SpeechRange]:
    """Return the ranges of speech outside music, with times in whole milliseconds within the recording."""
    name = get_display_name(path)
    sample_count = 0
    with open_seekable(path) as handle:

        def decode_blocks() -> Iterator[Array]:
            nonlocal sample_count
            sample_count = 0
            with open_reader(handle, name) as reader:
                for block in reader.iterate_blocks():
                    sample_count += len(block)
                    yield block

        with open_reader(handle, name) as reader:
            sample_rate = reader.rate
        music_spans = summarise_recording(AudioSource(decode_blocks, sample_rate), find_music=True).music_spans
        vectors = compute_recording_vectors(decode_blocks(), sample_rate)
    for start_seconds, stop_seconds in music_spans:
        log.warning(
            "%s: music from %.1f s to %.1f s has no label, nor has any voice under it",
            name,
            start_seconds,
            stop_seconds,
        )
    duration = sample_count * 1000 // sample_rate / 1000
    diarisation = diarise_vectors(vectors, speaker_count, music_spans, is_conservative=False)
    return [
        SpeechRange(round(start, 3), min(round(end, 3), duration), speaker_index)
        for start, end, speaker_index in diarisation.list_ranges()
        if start < duration
    ]
