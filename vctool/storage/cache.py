"""The user's cache directory: private, limited in size, and never needed for a correct result."""

import os
import re
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from vctool.errors import UsageError, format_error
from vctool.storage import archive
from vctool.storage.provenance import OutputProvenance, read_declared_provenance

DEFAULT_LIMIT_GB = 2.0
IN_USE_SECONDS = 3600
RESERVED_BYTES = archive.UNPACKED_LIMIT_BYTES["model"]  # left free, as the output may be on the same file system
DIRECTORY_MODE = 0o700
FILE_MODE = 0o600
# VCTOOL_CACHE may also contain the user's files. vctool writes only these paths; `raw` is from release 0.2.
_OWN_FILE = re.compile(
    r"features/([0-9a-f]{2})/\1[0-9a-f]{30}\.npz|profiles/[0-9a-f]{32}\.npz|raw/[0-9a-f]{64}"
    r"|(features/[0-9a-f]{2}|profiles)/\.vctool-[0-9a-f]{16}\.part"
)
_OWN_DIRECTORIES = "features/[0-9a-f][0-9a-f]", "features", "profiles", "raw"  # children before their parents


def _get_limit_bytes() -> float:
    try:
        return 1e9 * float(os.environ.get("VCTOOL_CACHE_GB") or DEFAULT_LIMIT_GB)
    except ValueError as error:
        raise UsageError(f"VCTOOL_CACHE_GB: {error}") from error


def _make_private_directories(root: Path, directory: Path) -> None:
    if directory != root:
        _make_private_directories(root, directory.parent)
    directory.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)


def mark_used(path: Path) -> None:
    """Update the modification time of `path`, which orders eviction."""
    with suppress(OSError):
        os.utime(path)


class Cache:
    """The feature and profile entries under VCTOOL_CACHE, or else the platform's cache directory."""

    def __init__(self) -> None:
        self.directory = Path(os.environ.get("VCTOOL_CACHE") or user_cache_path("vctool", appauthor=False))
        self._limit_bytes = _get_limit_bytes()

    def get_features_path(self, stamp: str) -> Path:
        return self.directory / "features" / stamp[:2] / f"{stamp}.npz"

    def get_profile_path(self, stamp: str) -> Path:
        return self.directory / "profiles" / f"{stamp}.npz"

    def store_entry(self, path: Path, kind: str, content: object) -> str | None:
        """Write an entry, with its file name as its stamp. Return an error message if that fails."""
        try:
            _make_private_directories(self.directory, path.parent)
            if shutil.disk_usage(path.parent).free < RESERVED_BYTES:
                return f"{self.directory}: less than {RESERVED_BYTES >> 20} MB free"
            archive.save(path, kind, content, path.stem)
            path.chmod(FILE_MODE)
        except Exception as error:
            return format_error(error)
        return None

    def _list_directories(self) -> list[Path]:
        return [path for pattern in _OWN_DIRECTORIES for path in self.directory.glob(f"{pattern}/")]

    def _stat_own_files(self) -> dict[Path, os.stat_result]:
        statuses = {}
        for path in (path for directory in self._list_directories() for path in directory.glob("*")):
            if _OWN_FILE.fullmatch(path.relative_to(self.directory).as_posix()):
                with suppress(OSError):
                    statuses[path] = path.lstat()
        return {path: status for path, status in statuses.items() if stat.S_ISREG(status.st_mode)}

    def restrict_permissions(self) -> None:
        """Make entries private, as they contain audio. A directory with the user's own files keeps its mode."""
        own_files = self._stat_own_files()
        for path, status in own_files.items():
            if stat.S_IMODE(status.st_mode) != FILE_MODE:
                with suppress(OSError):
                    path.chmod(FILE_MODE)
        own_paths = set(own_files)
        for directory in [*self._list_directories(), self.directory]:
            with suppress(OSError):
                if own_paths.issuperset(directory.iterdir()):
                    own_paths.add(directory)
                    directory.chmod(DIRECTORY_MODE)

    def evict_entries(self) -> None:
        """Delete the least recently used features over the size limit, except those of the last IN_USE_SECONDS."""
        entries = {
            path: status
            for path, status in self._stat_own_files().items()
            if path.suffix == ".part" or read_declared_provenance(path) == OutputProvenance("features", path.stem)
        }
        excess_bytes = sum(status.st_size for status in entries.values()) - self._limit_bytes
        for path, status in sorted(entries.items(), key=lambda entry: entry[1].st_mtime):
            if excess_bytes <= 0 or status.st_mtime > time.time() - IN_USE_SECONDS:
                return
            with suppress(OSError):
                path.unlink()
            excess_bytes -= status.st_size
