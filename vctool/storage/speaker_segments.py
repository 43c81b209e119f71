"""Reading who speaks when from RTTM, Audacity labels or a Praat TextGrid, and writing RTTM."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vctool.errors import UsageError, format_names
from vctool.runtime.atomic_files import is_directory
from vctool.storage.f0_contours import NUMBER
from vctool.storage.manifests import read_nonblank_lines
from vctool.storage.provenance import OutputProvenance, write_with_sidecar

type TimeRange = tuple[float, float]  # start and end, in seconds

SEGMENT_SUFFIXES = {".rttm", ".txt", ".textgrid"}
MAX_SECONDS = 1e9
RTTM_KIND = "speaker segments"
OTHER_RTTM_TYPES = {
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT", "IP", "CB", "A/P"),
    *("SU", "SPKR-INFO"),
}
RTTM_LINE = re.compile(rf"SPEAKER\s+(.+?)\s+(?:\d+|[AB]|<NA>)\s+({NUMBER})\s+({NUMBER})\s+\S+\s+\S+\s+(.+)")
RTTM_TRAILING_FIELDS = re.compile(rf"(?:\s+(?:<NA>|{NUMBER})){{1,2}}$")
COMMENT_LINE = re.compile(r";;.*|#[^\t]*")
AUDACITY_LINE = re.compile(rf"({NUMBER})\s+({NUMBER})(?:\s+(.*))?")
# Praat reads only quoted strings and free-standing numbers, so one pattern covers its long and short text forms.
TEXTGRID_TOKEN = re.compile(rf'"((?:[^"]|"")*)"|(?<!\S)({NUMBER})(?!\S)|![^\n]*')


class SpeakerSegment(NamedTuple):
    """A labelled time range. Only RTTM has a `recording_id`, and only a TextGrid has a `tier`."""

    start_seconds: float
    end_seconds: float
    label: str
    recording_id: str = ""
    tier: str = ""


def _parse_seconds(text: str) -> float:
    return float(text.replace(",", "."))


def _normalise_label(label: str) -> str:
    return unicodedata.normalize("NFC", " ".join(label.split()))


def _get_label_key(label: str) -> str:
    """Return `label` without the differences that typing it twice can cause: case, width and final punctuation."""
    return unicodedata.normalize("NFKC", _normalise_label(label)).casefold().rstrip(".,:; ")


def _to_rttm_field(text: str) -> str:
    return _normalise_label(text).replace(" ", "_")


def _parse_rttm(path: Path, lines: list[str]) -> Iterator[SpeakerSegment]:
    for line in lines:
        if match := RTTM_LINE.fullmatch(line):
            start_seconds = _parse_seconds(match[2])
            label = RTTM_TRAILING_FIELDS.sub("", match[4])
            yield SpeakerSegment(
                start_seconds, start_seconds + _parse_seconds(match[3]), label, _to_rttm_field(match[1])
            )
        elif line.split()[0] not in OTHER_RTTM_TYPES:
            raise UsageError(
                f"{path}: expected SPEAKER RECORDING CHANNEL START DURATION <NA> <NA> LABEL, but found: {line}"
            )


def _parse_audacity_labels(path: Path, lines: list[str]) -> Iterator[SpeakerSegment]:
    for line in lines:
        if match := AUDACITY_LINE.fullmatch(line):
            yield SpeakerSegment(_parse_seconds(match[1]), _parse_seconds(match[2]), match[3] or "")
        elif not line.startswith("\\"):  # the frequency range of the previous label
            raise UsageError(
                f"{path}: expected RTTM, a TextGrid, or Audacity labels (start and end in seconds, and a label, "
                f"separated by tabs), but found: {line}"
            )


def _parse_textgrid(path: Path, lines: list[str]) -> Iterator[SpeakerSegment]:
    tokens = (match for match in TEXTGRID_TOKEN.finditer("\n".join(lines[2:])) if match.lastindex)
    message = f"{path}: not a complete TextGrid; in Praat, use 'Save as text file'"
    if "TextGrid" not in "".join(lines[1:2]):
        raise UsageError(message)

    def read_token(group: int) -> str:
        if (match := next(tokens, None)) is None or match[group] is None:
            raise UsageError(message)
        return match[group]

    def read_string() -> str:
        return read_token(1).replace('""', '"')

    def read_numbers(count: int) -> list[float]:
        return [_parse_seconds(read_token(2)) for _ in range(count)]

    for _ in range(int(read_numbers(3)[2])):
        has_intervals = read_string() == "IntervalTier"
        tier = _normalise_label(read_string())
        for _ in range(int(read_numbers(3)[2])):
            times = read_numbers(2 if has_intervals else 1)
            if text := read_string().strip():  # an empty interval is a gap
                yield SpeakerSegment(times[0], times[-1], text, tier=tier)
    if next(tokens, None):
        raise UsageError(message)


def check_time_range(name: str, start_seconds: float, end_seconds: float) -> None:
    """Raise UsageError unless a range from the input `name` is ordered, and between 0 and MAX_SECONDS."""
    if not 0 <= start_seconds <= end_seconds <= MAX_SECONDS:
        raise UsageError(
            f"{name}: a range needs 0 <= start <= end <= {MAX_SECONDS:g}, but is {start_seconds:g} to {end_seconds:g} s"
        )


def read_speaker_segments(path: Path) -> list[SpeakerSegment]:
    """Return the segments of the file `path` in time order, without point labels. Its content gives its format."""
    lines = read_nonblank_lines(path)
    if lines and "Praat chronological" in lines[0]:
        raise UsageError(f"{path}: a chronological TextGrid is not supported; in Praat, use 'Save as text file'")
    if lines and "ooTextFile" in lines[0]:
        segments = list(_parse_textgrid(path, lines))
    else:
        lines = [line for line in lines if not COMMENT_LINE.fullmatch(line)]
        is_rttm = any(line.split()[0] == "SPEAKER" for line in lines)
        segments = list((_parse_rttm if is_rttm else _parse_audacity_labels)(path, lines))
    for segment in segments:
        check_time_range(str(path), segment.start_seconds, segment.end_seconds)
    return sorted(
        segment._replace(label=_normalise_label(segment.label))
        for segment in segments
        if segment.end_seconds > segment.start_seconds
    )


def merge_ranges(ranges: Iterable[TimeRange], max_gap_seconds: float = 1e-6) -> list[TimeRange]:
    """Return `ranges` in time order, merging those that overlap or are at most `max_gap_seconds` apart."""
    merged: list[TimeRange] = []
    for start_seconds, end_seconds in sorted(ranges):
        if merged and start_seconds <= merged[-1][1] + max_gap_seconds:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_seconds)
        else:
            merged.append((start_seconds, end_seconds))
    return merged


def _group_by_recording(path: Path, recording_names: Sequence[str]) -> dict[str, list[SpeakerSegment]]:
    """Return the segments of each of `recording_names` that the file or directory `path` describes."""
    if is_directory(path):
        files: dict[str, list[Path]] = defaultdict(list)
        for file in sorted(path.rglob("*")):
            if file.suffix.lower() in SEGMENT_SUFFIXES:
                files[file.relative_to(path).with_suffix("").as_posix()].append(file)
        groups = {}
        for name in filter(files.__contains__, recording_names):
            if len(files[name]) > 1:
                raise UsageError(f"{path}: {name} has several segment files: {format_names(map(str, files[name]))}")
            groups |= _group_by_recording(files[name][0], [name])
        return groups
    segments_by_id: dict[str, list[SpeakerSegment]] = defaultdict(list)
    for segment in read_speaker_segments(path):
        segments_by_id[segment.recording_id].append(segment)
    if len(recording_names) == 1 and len(segments_by_id) <= 1:
        return {recording_names[0]: next(iter(segments_by_id.values()), [])}
    if "" in segments_by_id:
        raise UsageError(
            f"{path}: it describes one recording, but there are {len(recording_names)}; "
            "give a directory with a segment file of the same name for each"
        )
    return {
        name: segments_by_id[recording_id]
        for name in recording_names
        for recording_id in (_to_rttm_field(name.rpartition("/")[2]), _to_rttm_field(name))
        if recording_id in segments_by_id
    }


def read_selected_ranges(
    path: Path, labels: str | Sequence[str] | None, recording_names: Sequence[str]
) -> dict[str, list[TimeRange]]:
    """Return the disjoint, sorted ranges that have one of `labels`, for each recording that `path` describes.

    Args:
        path: A segment file, or a directory with one file for each recording, of the same name. A file that describes
            one recording applies to a single recording of any name. Otherwise RTTM's recording ids are the names.
        labels: Labels, or tier names of a TextGrid. They may be omitted if all ranges have one label.
        recording_names: The names of the recordings, without suffixes.

    Raises:
        UsageError: If `path` describes none of the recordings, or `labels` is ambiguous or has an unknown label.
    """
    groups = _group_by_recording(path, recording_names)
    segments = [segment for group in groups.values() for segment in group]
    if not segments:
        raise UsageError(f"{path}: it has no time range for {format_names(recording_names, 3)}")
    segment_labels = {_get_label_key(segment.label): segment.label for segment in segments}
    known_labels = {_get_label_key(segment.tier): segment.tier for segment in segments if segment.tier} | segment_labels
    choices = format_names(map(repr, known_labels.values()))
    selected_labels = {
        _get_label_key(label): label for label in ([labels] if isinstance(labels, str) else labels or ())
    }
    if not selected_labels and len(segment_labels) > 1:
        raise UsageError(f"{path}: it has several labels; choose with --label from {choices}")
    if unknown_labels := [label for key, label in selected_labels.items() if key not in known_labels]:
        raise UsageError(f"{path}: no range has the label {unknown_labels[0]!r}; choose from {choices}")
    return {
        name: merge_ranges(
            (segment.start_seconds, segment.end_seconds)
            for segment in group
            if not selected_labels
            or selected_labels.keys() & map(_get_label_key, [segment.label, segment.tier or segment.label])
        )
        for name, group in groups.items()
    }


def write_rttm(path: Path, segments: Iterable[SpeakerSegment]) -> None:
    """Write `segments` atomically as an output of RTTM_KIND. Whitespace in an id or a label becomes an underscore."""
    with write_with_sidecar(path, OutputProvenance(RTTM_KIND)) as handle:
        for segment in segments:
            start_seconds = round(segment.start_seconds, 3)
            line = (
                f"SPEAKER {_to_rttm_field(segment.recording_id) or '<NA>'} 1 {start_seconds:.3f} "
                f"{segment.end_seconds - start_seconds:.3f} <NA> <NA> {_to_rttm_field(segment.label)} <NA> <NA>\n"
            )
            handle.write(line.encode(errors="surrogateescape"))
