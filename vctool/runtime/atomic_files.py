"""Atomic file writes, which leave either the complete file or no change."""

import errno
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from vctool.errors import VctoolError

STREAM = Path("-")
_partial_paths: set[Path] = set()


def is_file(path: Path) -> bool:
    """Return whether `path` is an accessible regular file."""
    return path != STREAM and os.path.isfile(path)  # noqa: PTH113 (pathlib raises without permission)


def is_directory(path: Path) -> bool:
    """Return whether `path` is an accessible directory."""
    return path != STREAM and os.path.isdir(path)  # noqa: PTH112


def is_stream(path: Path) -> bool:
    """Return whether `path` is a standard stream, pipe or device, which is read once and is never replaced."""
    return path == STREAM or (os.path.exists(path) and not is_file(path) and not is_directory(path))  # noqa: PTH110


@contextmanager
def atomic_write(path: Path) -> Generator[IO[bytes]]:
    """Yield a seekable file. On success it replaces `path`, or is copied to it if `path` is a stream."""
    try:
        if is_stream(path):
            with tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                with os.fdopen(os.dup(sys.stdout.fileno()), "wb") if path == STREAM else path.open("wb") as sink:
                    shutil.copyfileobj(spool, sink)
            return
        final_path = Path(os.path.realpath(path))
        final_path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = final_path.with_name(f".vctool-{os.urandom(8).hex()}.part")
        _partial_paths.add(partial_path)
        try:
            with partial_path.open("x+b") as handle:
                if is_file(final_path):
                    _inherit_permissions(final_path, partial_path)
                yield handle
            partial_path.replace(final_path)
        finally:
            partial_path.unlink(missing_ok=True)
            _partial_paths.discard(partial_path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise VctoolError(f"{path}: cannot write: {error.strerror or error}") from error


def _inherit_permissions(old_path: Path, new_path: Path) -> None:
    status = old_path.stat()
    # A rename checks only the directory's permissions, and os.access always allows root.
    if not (os.access(old_path, os.W_OK) and status.st_mode & 0o222):
        raise PermissionError(errno.EACCES, "the file is write-protected")
    with suppress(OSError, AttributeError):  # only root may change the owner, and Windows has no owners
        os.chown(new_path, -1, status.st_gid)
        os.chown(new_path, status.st_uid, -1)
    with suppress(OSError):  # some file systems have no modes
        new_path.chmod(stat.S_IMODE(status.st_mode))


def discard_partial_files() -> None:
    """Delete the temporary files of writes in progress, before the process exits without unwinding."""
    for partial_path in list(_partial_paths):
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with atomic_write(path) as handle:
        handle.write(text.encode(errors="replace"))


def update_mtime(output: Path, inputs: Iterable[Path]) -> None:
    """Make an up-to-date `output` newer than its `inputs`, so that make does not rebuild it."""
    if any(path.stat().st_mtime_ns > output.stat().st_mtime_ns for path in inputs):
        with suppress(PermissionError):
            output.touch()
