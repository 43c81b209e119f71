"""Reading a Kaldi data directory: `wav.scp`, and the `segments`, `utt2spk` and `text` beside it."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from vctool.errors import UsageError, VctoolError
from vctool.runtime.atomic_files import is_file
from vctool.storage.audio_spans import TimeSpan
from vctool.storage.manifests import read_lines

TABLE_NAME = "wav.scp"
# An id is one field of a table, and the name of a visible file on any system.
INVALID_ID_CHARACTER = re.compile(r"^[.#]|[\s/\\:\x00-\x1f\x7f]")
END_OF_RECORDING = -1


@dataclass(frozen=True)
class Utterance:
    """One utterance of a data directory. `span` is None for a whole recording."""

    id: str
    path: Path
    span: TimeSpan | None
    speaker: str | None
    text: str | None


def find_table(path: Path) -> Path | None:
    """Return the `.scp` table that `path` is or contains, if any."""
    return next((item for item in (path, path / TABLE_NAME) if item.suffix == ".scp" and is_file(item)), None)


def list_table_paths(table: Path) -> list[Path]:
    """Return `table` and the paths of the other tables that its data directory may have."""
    return [table, *map(table.with_name, ("segments", "utt2spk", "spk2utt", "text"))]


def read_mapping(table: Path) -> dict[str, str]:
    """Return the rest of each line by its first field, or an empty mapping if `table` does not exist."""
    mapping: dict[str, str] = {}
    for line in read_lines(table) if is_file(table) else []:
        key, value = [*line.split(maxsplit=1), ""][:2]
        if mapping.setdefault(key, value) != value:
            raise UsageError(f"{table}: the id {key} occurs twice")
    return mapping


def read_speakers(directory: Path) -> dict[str, str]:
    """Return the speaker of each utterance id, from `utt2spk` in `directory` if it exists."""
    speakers = read_mapping(directory / "utt2spk")
    for utterance_id, speaker in speakers.items():
        if len(speaker.split()) != 1:
            raise UsageError(
                f"{directory / 'utt2spk'}: expected UTTERANCE SPEAKER, but found: {utterance_id} {speaker}"
            )
    return speakers


def _read_paths(table: Path) -> dict[str, Path]:
    """Return the path of each recording id. As in Kaldi, a relative path starts from the working directory."""
    paths = read_mapping(table)
    for recording_id, path in paths.items():
        if path.endswith("|") or path in ("", "-"):
            raise UsageError(f"{table}: {recording_id} needs a plain path; vctool never runs the commands in a table")
    return {recording_id: Path(path) for recording_id, path in paths.items()}


def _parse_segment(table: Path, utterance_id: str, fields: str) -> tuple[str, TimeSpan]:
    try:
        recording_id, *times = fields.split()
        start, end = map(float, times)
    except ValueError:
        raise UsageError(
            f"{table}: expected UTTERANCE RECORDING START END, with times such as 1.25, "
            f"but found: {utterance_id} {fields}"
        ) from None
    if not (0 <= start < math.inf and (start < end < math.inf or end == END_OF_RECORDING)):
        raise UsageError(f"{table}: {utterance_id} needs 0 <= START < END, but has START {start:g} and END {end:g}")
    return recording_id, TimeSpan(start, None if end == END_OF_RECORDING else end)


def _read_segments(table: Path, paths: dict[str, Path]) -> dict[str, tuple[Path, TimeSpan | None]]:
    """Return each utterance's path and span, by recording and then time, so that a recording is decoded once."""
    segments = {key: _parse_segment(table, key, fields) for key, fields in read_mapping(table).items()}
    for utterance_id, (recording_id, _) in segments.items():
        if recording_id not in paths:
            raise UsageError(f"{table}: {utterance_id} is in the recording {recording_id}, which {TABLE_NAME} lacks")
    ordered = sorted(segments.items(), key=lambda item: (item[1][0], item[1][1].start_seconds))
    return {utterance_id: (paths[recording_id], span) for utterance_id, (recording_id, span) in ordered}


def read_utterances(table: Path) -> list[Utterance]:
    """Return the utterances of `table`. Unless it is named `wav.scp`, the tables beside it are ignored."""
    paths = _read_paths(table)
    sources: dict[str, tuple[Path, TimeSpan | None]] = {key: (path, None) for key, path in paths.items()}
    speakers: dict[str, str] = {}
    has_speakers = table.name == TABLE_NAME and is_file(table.with_name("utt2spk"))
    texts: dict[str, str] = {}
    if table.name == TABLE_NAME:
        speakers = read_speakers(table.parent)
        texts = read_mapping(table.with_name("text"))
        if is_file(table.with_name("segments")):
            table = table.with_name("segments")
            sources = _read_segments(table, paths)
    if not sources:
        raise VctoolError(f"{table}: it lists no recordings")
    for utterance_id in sources:
        if INVALID_ID_CHARACTER.search(utterance_id):
            raise UsageError(f"{table}: the id {utterance_id} cannot be a file's name")
        if has_speakers and utterance_id not in speakers:
            raise UsageError(f"{table.with_name('utt2spk')}: no speaker for {utterance_id}, which {table.name} lists")
    return [Utterance(key, path, span, speakers.get(key), texts.get(key)) for key, (path, span) in sources.items()]
