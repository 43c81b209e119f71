"""File objects for libsndfile and FFmpeg, which read and write through callbacks."""

import os
from collections.abc import Callable
from typing import IO

from vctool.errors import VctoolError


class EncodingError(VctoolError):
    """The container cannot store the audio. The message does not name the file."""


class Sink:
    """An unbuffered file that stores the first write error, which libsndfile would ignore and PyAV would print."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._file = os.fdopen(os.dup(handle.fileno()), "r+b", 0)
        self.seek = self._file.seek
        self.tell = self._file.tell
        self.readinto = self._file.readinto
        self._error: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            remaining = memoryview(data)
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except BaseException as error:
            self._error = self._error or error
        return len(data)

    def close(self) -> None:
        self._file.close()

    def raise_error(self) -> None:
        if self._error:
            raise self._error


class FileCursor:
    """Reads `handle` at a position of its own, so that another pass over `handle` can be in progress."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._handle = handle
        self._position = 0

    def _call_at_position[T](self, operation: Callable[[], T]) -> T:
        shared_position = self._handle.tell()
        self._handle.seek(self._position)
        try:
            return operation()
        finally:
            self._position = self._handle.tell()
            self._handle.seek(shared_position)

    def read(self, size: int) -> bytes:
        return self._call_at_position(lambda: self._handle.read(size))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._call_at_position(lambda: self._handle.seek(offset, whence))

    def tell(self) -> int:
        return self._position
