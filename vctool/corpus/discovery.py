"""Finding recordings, naming them, and pairing them by name."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from vctool.audio.reader import AUDIO_SUFFIXES, MAX_WHOLE_FILE_SECONDS, read_audio
from vctool.audio.waveform import Audio
from vctool.errors import UsageError, VctoolError, format_names
from vctool.runtime.atomic_files import STREAM, is_directory, is_file, is_stream
from vctool.storage.audio_spans import TimeSpan, compute_span_digest, read_span
from vctool.storage.fingerprints import compute_file_digest
from vctool.storage.kaldi import find_table, read_speakers, read_utterances
from vctool.storage.provenance import read_declared_provenance, read_provenance

log = logging.getLogger(__name__)
PART_SEPARATOR = "@"  # in the name of a part of a long recording, before its start in seconds
PART_SUFFIX = re.compile(rf"{PART_SEPARATOR}(\d{{4,}}\.\d\d)$")
SEPARATOR = re.compile(r"[-_ ./]")


@dataclass(frozen=True, slots=True)
class Recording:
    """One utterance, as audio or features.

    Attributes:
        path: The file that contains it.
        name: Its path under the directory that it was found in, without the extension.
        is_explicit_path: Whether it was given as a file, and not found in a directory.
        is_listed: Whether it comes from a Kaldi table, in which case `name` is its id.
        span: Its time span in the file, from the `segments` table.
        speaker: Its speaker, from `utt2spk`.
        text: Its transcript, from `text`.
    """

    path: Path
    name: str
    is_explicit_path: bool = False
    is_listed: bool = False
    span: TimeSpan | None = None
    speaker: str | None = None
    text: str | None = None

    def __str__(self) -> str:
        part = PART_SUFFIX.search(self.name)
        if part and PART_SEPARATOR not in self.path.stem:
            return f"{self.location if self.is_listed else self.path} at {float(part[1]):g} s"
        return str(self.location)

    @property
    def location(self) -> Path:
        """Its name in messages and `Report.failures`: the path, followed by #<id> for a segment."""
        return Path(f"{self.path}#{self.name}") if self.span else self.path

    @property
    def known_speaker(self) -> str | None:
        """The speaker, or None. Kaldi uses the utterance id as the speaker when that is unknown."""
        return None if self.speaker == self.name else self.speaker

    @property
    def is_features(self) -> bool:
        return self.path.suffix.lower() == ".npz" and not self.span

    @property
    def key(self) -> str:
        return normalise_name(self.name)

    def name_part(self, start_seconds: float) -> Recording:
        """Return this recording under the name of its part from `start_seconds`, which counts from any part it is."""
        part = PART_SUFFIX.search(self.name)
        name = self.name[: part.start()] if part else self.name
        return replace(self, name=f"{name}{PART_SEPARATOR}{start_seconds + (float(part[1]) if part else 0):07.2f}")

    def read_audio(self, first_seconds: float | None = None) -> Audio:
        """Decode the recording, or about its `first_seconds`."""
        if not self.span:
            return read_audio(self.path, first_seconds=first_seconds)
        audio = read_span(self.path, self.span)
        if first_seconds is None and audio.seconds > MAX_WHOLE_FILE_SECONDS + 1:
            raise VctoolError(f"{self}: longer than the one hour that can be analysed at once; split it")
        sample_count = None if first_seconds is None else round(first_seconds * audio.rate)
        return Audio(audio.samples[:sample_count].copy(), audio.rate)

    def compute_digest(self) -> str:
        """Return a digest of the file's content and the span."""
        return compute_span_digest(self.path, self.span) if self.span else compute_file_digest(self.path)


def normalise_name(name: str) -> str:
    """Return `name` in NFC and case-folded, because macOS decomposes accents, and it and Windows ignore case."""
    return unicodedata.normalize("NFC", name).casefold()


def _normalise_listed_name(name: str) -> str:
    """Return the key of a name from a list, which may have an extension or Windows separators."""
    stem, dot, suffix = name.rpartition(".")
    has_known_suffix = dot and f".{suffix.lower()}" in AUDIO_SUFFIXES | {".npz"}
    return normalise_name(stem if has_known_suffix else name).replace("\\", "/").removeprefix("./")


def _list_suffixes(key: str) -> list[str]:
    """Return `key`, and its remainder after each separator: el01_281, 281."""
    return [key, *(key[match.end() :] for match in SEPARATOR.finditer(key))]


def _walk_directory(
    directory: Path, prefix: str, suffixes: set[str], ancestors: tuple[Path, ...] = ()
) -> Iterator[Recording]:
    resolved = directory.resolve()
    if resolved in ancestors:  # a symbolic link to an ancestor
        return
    try:
        entries = sorted(
            (path for path in directory.iterdir() if not path.name.startswith(".")), key=lambda path: path.name
        )
    except OSError:
        yield Recording(directory, prefix.rstrip("/") or directory.name)  # reported later, like an unreadable file
        return
    subdirectories = list(filter(is_directory, entries))
    files = sorted(set(entries).difference(subdirectories), key=lambda path: path.name)
    # Beside audio, an .npz is that audio's features or a model, not one more recording.
    matching_files = [path for path in files if path.suffix.lower() in suffixes]
    for path in matching_files or [path for path in files if path.suffix.lower() == ".npz"]:
        if is_stream(path):
            log.warning("%s: a pipe or device, which is read only if it is given as an argument; skipped", path)
        else:
            yield Recording(path, prefix + path.stem)
    for path in subdirectories:
        yield from _walk_directory(path, f"{prefix}{path.name}/", suffixes, (*ancestors, resolved))


def _exclude_outputs(directory: Path, recordings: list[Recording]) -> list[Recording]:
    """Return `recordings` without vctool's earlier outputs. If there is nothing else, their first kind is kept.

    An edited output is always an input, but is no reason to skip the unedited outputs beside it.
    """
    kinds = {item: read_declared_provenance(item.path).kind for item in recordings}
    input_kind = min(kinds.values(), key=lambda kind: (kind != "", kind in ("alignment", "model")))
    other_kind_recordings = [item for item in recordings if kinds[item] != input_kind]
    skipped = dict.fromkeys(
        item for item in other_kind_recordings if item.is_features or read_provenance(item.path).kind
    )
    if skipped:
        log.info(
            "%s: earlier outputs are not inputs; skipped %s",
            directory,
            format_names((item.name for item in skipped), 3),
        )
    if edited := [item.name for item in other_kind_recordings if item not in skipped]:
        log.warning(
            "%s: outputs that were edited, or have no checksum, are inputs: %s", directory, format_names(edited, 3)
        )
    return [item for item in recordings if item not in skipped]


def _read_listed_recordings(path: Path, outputs: bool) -> list[Recording]:
    """Return the recordings that the Kaldi table at `path` lists, or none if there is no table."""
    if not (table := find_table(path)):
        return []
    utterances = read_utterances(table)
    # A directory of outputs is searched instead: if it was moved or copied, its table still has the old paths.
    if outputs and any(item.path.stem == item.id and is_file(path / item.path.name) for item in utterances):
        return []
    return [
        Recording(item.path, item.id, is_listed=True, span=item.span, speaker=item.speaker, text=item.text)
        for item in utterances
    ]


def find_recordings(
    paths: Iterable[Path], *, suffixes: set[str] = AUDIO_SUFFIXES, root: Path | None = None, outputs: bool = False
) -> list[Recording]:
    """Return the audio and feature files under `paths`, sorted within each directory.

    Args:
        paths: Files, directories and Kaldi data directories. A Kaldi utterance is always named by its id.
        suffixes: The extensions to search directories for.
        root: The directory that names are relative to. By default, each of `paths`.
        outputs: Whether to include files that vctool wrote.
    """
    if root is not None and not is_directory(root):
        raise UsageError(f"--root {root}: it must be a directory")
    recordings: list[Recording] = []
    for path in paths:
        if suffixes == AUDIO_SUFFIXES and (listed := _read_listed_recordings(path, outputs)):
            recordings += listed
        elif is_directory(path):
            speakers = read_speakers(path)  # `extract` writes utt2spk without wav.scp
            directory_recordings = [
                replace(item, speaker=speakers.get(item.name)) for item in _walk_directory(path, "", suffixes)
            ]
            if not directory_recordings:
                file_kinds = "audio or feature" if suffixes == AUDIO_SUFFIXES else " or ".join(sorted(suffixes))
                raise VctoolError(f"{path}: no {file_kinds} files in this directory")
            recordings += directory_recordings if outputs else _exclude_outputs(path, directory_recordings)
        else:
            recordings.append(Recording(path, "stdin" if path == STREAM else path.stem, is_explicit_path=True))
    if root is not None:
        recordings = [
            item if item.is_listed else replace(item, name=_get_relative_name(item.path, root)) for item in recordings
        ]
    return list({(item.path, item.name, item.span): item for item in recordings}.values())


def _get_relative_name(path: Path, root: Path) -> str:
    relative = Path(os.path.relpath(path, root))
    if relative.parts[:1] in ((), ("..",)):
        raise VctoolError(f"{path}: not under --root {root}")
    return relative.with_suffix("").as_posix()


def require_distinct(recordings: Iterable[Recording]) -> None:
    """Raise VctoolError if two different recordings have the same normalised name."""
    recordings_by_key: dict[str, Recording] = {}
    for recording in recordings:
        other = recordings_by_key.setdefault(recording.key, recording)
        if (other.path, other.span) != (recording.path, recording.span):
            raise VctoolError(f"{other} and {recording} would both be named {recording.name}; rename one")


def match_ids(groups: Sequence[Sequence[Recording]], ids: Sequence[str]) -> dict[str, set[int]]:
    """Return, for each id, the indices of the groups with a recording of that name, ignoring any prefix."""
    indices_by_suffix: dict[str, set[int]] = {}
    indices_by_basename: dict[str, set[int]] = {}
    for index, group in enumerate(groups):
        for recording in group:
            indices_by_basename.setdefault(recording.key.rpartition("/")[2], set()).add(index)
            for suffix in _list_suffixes(recording.key):
                indices_by_suffix.setdefault(suffix, set()).add(index)
    return {
        name: indices_by_basename.get(_normalise_listed_name(name))
        or indices_by_suffix.get(_normalise_listed_name(name), set())
        for name in ids
    }


def select_groups(groups: Sequence[Sequence[Recording]], ids: Sequence[str] | None) -> list[int]:
    """Return the indices of the groups with a recording named in `ids`, or of all groups if `ids` is None."""
    if ids is None:
        return list(range(len(groups)))
    matches = match_ids(groups, ids)
    missing = [name for name, indices in matches.items() if not indices]
    if len(missing) == len(matches):
        raise VctoolError(f"none of the ids names a recording: {format_names(missing) or 'the list is empty'}")
    if missing:
        log.warning("no recording for %d of the ids: %s", len(missing), format_names(missing))
    return sorted(set().union(*matches.values()))


def filter_by_ids(recordings: Sequence[Recording], ids: Sequence[str] | None) -> list[Recording]:
    """Return the recordings named in `ids`, or all if `ids` is None."""
    return [recordings[index] for index in select_groups([[item] for item in recordings], ids)]


def pair_by_name(
    sources: Sequence[Recording], targets: Sequence[Recording], pairs: Sequence[tuple[str, str]] | None = None
) -> dict[Recording, Recording]:
    """Return each source's target: by `pairs` if given, or else by name without a speaker's common prefix.

    If each side has one recording and either is an explicit path, they pair whatever their names.
    """
    if (
        pairs is None
        and len(sources) == len(targets) == 1
        and (sources[0].is_explicit_path or targets[0].is_explicit_path)
    ):
        return {sources[0]: targets[0]}
    require_distinct(sources)
    require_distinct(targets)
    if pairs is not None:
        sources_by_key, targets_by_key = (
            {key: item for item in recordings for key in (item.key.rpartition("/")[2], item.key)}
            for recordings in (sources, targets)
        )
        keys = [(_normalise_listed_name(source), _normalise_listed_name(target)) for source, target in pairs]
        if unknown := [
            f"{source_key} {target_key}"
            for source_key, target_key in keys
            if source_key not in sources_by_key or target_key not in targets_by_key
        ]:
            log.warning("no recordings for %d of the listed pairs: %s", len(unknown), format_names(unknown))
        return {
            sources_by_key[source_key]: targets_by_key[target_key]
            for source_key, target_key in keys
            if source_key in sources_by_key and target_key in targets_by_key
        }
    variant_pairs = product(_iterate_prefix_variants(sources), _iterate_prefix_variants(targets))
    sources_by_key, targets_by_key = max(
        variant_pairs, key=lambda variants: len(variants[0].keys() & variants[1].keys())
    )
    return {item: targets_by_key[key] for key, item in sources_by_key.items() if key in targets_by_key}


def _iterate_prefix_variants(recordings: Sequence[Recording]) -> Iterator[dict[str, Recording]]:
    """Yield the recordings by key, once for each common prefix that could be removed from the keys."""
    common_prefix = os.path.commonprefix([item.key for item in recordings])  # noqa: RUF071 (names, not paths)
    offsets = [0, *(match.end() for match in SEPARATOR.finditer(common_prefix))]
    if recordings and common_prefix.startswith(speaker := normalise_name(recordings[0].path.parent.name)):
        offsets.append(len(speaker))
    for offset in offsets:
        yield {item.key[offset:]: item for item in recordings}


def list_audio_files(directory: Path) -> list[Path]:
    """Return the audio files directly in `directory`, without vctool's outputs unless there is nothing else."""
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in AUDIO_SUFFIXES and is_file(path))
    return [path for path in paths if not read_declared_provenance(path).kind] or paths
