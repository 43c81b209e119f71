"""Choosing among the speakers of Kaldi data directories, by their names in `utt2spk`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from vctool.corpus.discovery import Recording, find_recordings, match_ids
from vctool.corpus.speaker_names import derive_speaker_names
from vctool.errors import UsageError, VctoolError, format_names

SpeakerNames = str | Sequence[str] | None


def normalise_speaker_names(speaker: SpeakerNames) -> list[str]:
    """Return one name, several or None as a list."""
    return [speaker] if isinstance(speaker, str) else list(speaker or ())


def list_speakers(recordings: Iterable[Recording]) -> list[str]:
    """Return the sorted distinct `utt2spk` speakers of `recordings`."""
    return sorted({item.speaker for item in recordings if item.speaker})


def require_speakers(names: Iterable[str], recordings: Iterable[Recording]) -> None:
    """Raise UsageError if one of `names` is not a speaker of `recordings`."""
    available = list_speakers(recordings)
    for name in names:
        if name not in available:
            cause = f"utt2spk has only {format_names(available)}" if available else "no input has an utt2spk table"
            raise UsageError(f"no speaker {name}: {cause}")


def filter_by_speaker(recordings: Sequence[Recording], speaker: SpeakerNames) -> list[Recording]:
    """Return the utterances of the named speakers, and the recordings that no `utt2spk` covers."""
    names = normalise_speaker_names(speaker)
    require_speakers(names, recordings)
    return [item for item in recordings if not names or item.speaker is None or item.speaker in names]


def prefer_speaker(recordings: Sequence[Recording], name: str | None) -> list[Recording]:
    """Return the utterances of `name` if there are any, or else all. An output's speaker may have an id prefix."""
    exact_matches = [item for item in recordings if name and item.speaker == name]
    return (
        exact_matches
        or [item for item in recordings if name and (item.speaker or "").endswith(name)]
        or list(recordings)
    )


def _has_several_speakers(recordings: Iterable[Recording]) -> bool:
    return len({item.known_speaker for item in recordings} - {None}) > 1


def select_one_speaker(
    path: Path, recordings: Sequence[Recording], name: str | None, ids: Sequence[str] | None
) -> list[Recording]:
    """Return one speaker's recordings. Among several, `name` selects, or `ids` do if they are all one speaker's."""
    if name in list_speakers(recordings) or (name and _has_several_speakers(recordings)):
        require_speakers([name], recordings)
        return [item for item in recordings if item.speaker == name]
    if not _has_several_speakers(recordings):
        return list(recordings)
    indices = set().union(*match_ids([[item] for item in recordings], ids or []).values())
    if len(speakers := list_speakers(recordings[index] for index in indices)) == 1:
        return [item for item in recordings if item.speaker in speakers]
    raise UsageError(
        f"{path}: utt2spk has several speakers ({format_names(list_speakers(recordings))}); "
        "choose one with --speaker NAME"
    )


@dataclass
class SpeakerInput:
    """One speaker's recordings, and the input `path` that they come from."""

    name: str
    path: Path
    recordings: list[Recording]
    available_speakers: list[str]  # all of those in its utt2spk


def find_speaker_inputs(paths: Sequence[Path], speaker: SpeakerNames, ids: Sequence[str] | None) -> list[SpeakerInput]:
    """Return one speaker for each path, or for each name if there is one path.

    The names are assigned in order to the paths that have several speakers, and the last name is used for the rest.
    """
    remaining_names = normalise_speaker_names(speaker)
    last_name = remaining_names[-1] if remaining_names else None
    for path in paths:
        if not path.exists():
            raise VctoolError(f"{path}: no such file or directory")
    recordings_by_path = {path: find_recordings([path]) for path in paths}
    require_speakers(remaining_names, (item for recordings in recordings_by_path.values() for item in recordings))
    if len(paths) == 1 and remaining_names:
        paths = [paths[0]] * len(remaining_names)
    inputs = []
    for path, directory_name in zip(paths, derive_speaker_names(paths), strict=True):
        available = list_speakers(recordings_by_path[path])
        name = last_name if _has_several_speakers(recordings_by_path[path]) else None
        if remaining_names and (name or remaining_names[0] in available):
            name = remaining_names.pop(0)
        recordings = select_one_speaker(path, recordings_by_path[path], name, ids)
        inputs.append(SpeakerInput(name or directory_name, path, recordings, available))
    if remaining_names:
        raise UsageError(
            f"--speaker {remaining_names[0]}: no directory is left for it; give the names in directory order"
        )
    if len({item.name for item in inputs}) < len(inputs):
        for item, directory_name in zip(inputs, derive_speaker_names(paths), strict=True):
            item.name = directory_name
    return inputs
