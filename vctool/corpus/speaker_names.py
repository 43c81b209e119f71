"""Naming speakers after their directories, and resolving the settings that apply to each."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from vctool.config.schema import Config, ProfileConfig
from vctool.corpus.discovery import Recording, normalise_name
from vctool.errors import UsageError, format_names
from vctool.runtime.atomic_files import is_directory

GENERIC_DIRECTORY_NAMES = {"wav", "wavs", "flac", "mp3", "audio"}


def _normalise_path(directory: Path) -> Path:
    return Path(os.path.normpath(directory.absolute()))


def _get_speaker_directory(directory: Path) -> Path:
    return _normalise_path(
        directory.parent if directory.name.lower() in GENERIC_DIRECTORY_NAMES and directory.parent.name else directory
    )


def derive_speaker_name(directory: Path) -> str:
    """Return the name of `directory`, or of its parent for a generic name: anna for anna/wav."""
    return _get_speaker_directory(directory).name


def get_recording_speaker(recording: Recording) -> tuple[str, Path]:
    """Return the speaker's name, from `utt2spk` or else the directory, and the recording's directory."""
    return recording.known_speaker or derive_speaker_name(recording.path.parent), recording.path.parent


def derive_speaker_names(directories: Sequence[Path]) -> list[str]:
    """Return each directory's name. If those collide (anna/day1, ben/day1), use the nearest distinct parents."""
    paths = [_normalise_path(directory) for directory in directories]
    depths = range(1, min(len(path.parts) for path in paths) + 1)
    for names in [
        [*map(derive_speaker_name, directories)],
        *([path.parts[-depth] for path in paths] for depth in depths),
    ]:
        if len(set(names)) == len(names):
            return names
    return [f"{path.name}{number}" for number, path in enumerate(paths, 1)]


def resolve_profile_overrides(
    config: Config, speakers: Sequence[tuple[str, Path | None]], other_names: Iterable[str] = ()
) -> list[ProfileConfig]:
    """Return, for each (name, directory), the `profile` section overridden by that speaker's entry in `speakers`.

    An entry may name an ancestor directory. An entry for a sibling directory or one of `other_names` is ignored, so
    that one config serves a whole corpus. Any other entry raises UsageError.
    """
    entries = {normalise_name(name): entry for name, entry in config.speakers.items()}
    names = {normalise_name(name) for name, _ in speakers}
    overrides = []
    known_names = names | set(map(normalise_name, other_names))
    for name, directory in speakers:
        ancestor_names = [normalise_name(part) for part in _normalise_path(directory).parts] if directory else []
        known_names.update(ancestor_names)
        if directory and entries.keys() - known_names:
            parent_directories = {_get_speaker_directory(directory).parent, _normalise_path(directory).parent.parent}
            known_names.update(
                normalise_name(path.name)
                for parent in parent_directories
                for path in parent.glob("*")
                if is_directory(path)
            )
        keys = [*(key for key in ancestor_names if key not in names), normalise_name(name)]
        layers = [config.profile, *(entries[key] for key in keys if key in entries)]
        values = {
            key: value for item in layers for key, value in msgspec.structs.asdict(item).items() if value is not None
        }
        try:
            overrides.append(ProfileConfig(**values))
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from error
    if unknown := [name for name in config.speakers if normalise_name(name) not in known_names]:
        raise UsageError(
            f"speakers.{unknown[0]}: no such speaker; the speakers are {format_names(name for name, _ in speakers)}"
        )
    return overrides
