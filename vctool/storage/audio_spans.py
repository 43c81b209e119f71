"""Reading a time span of a recording, as listed in a Kaldi `segments` table."""

import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vctool.audio.reader import open_reader, open_seekable
from vctool.audio.waveform import Audio
from vctool.errors import VctoolError
from vctool.storage.fingerprints import compute_file_digest, compute_fingerprint

MAX_OVERSHOOT_SECONDS = 0.5  # the default of Kaldi's extract-segments
# The spans of one recording are read consecutively, from each of a few directories at a time.
CACHED_RECORDING_COUNT = 4


class TimeSpan(NamedTuple):
    """An interval of a recording."""

    start_seconds: float
    end_seconds: float | None  # None is the end of the recording


def _get_file_version(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError as error:
        raise VctoolError(f"{path}: {error.strerror}") from error
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(CACHED_RECORDING_COUNT)
def _decode_recording(path: Path, _version: tuple[int, ...]) -> tuple[np.ndarray, int]:
    """Return the samples and rate. They are mapped from an unlinked temporary file, which bounds memory use."""
    with open_seekable(path) as handle:
        # If the temporary directory is full, the samples stay in memory.
        with suppress(OSError), open_reader(handle, str(path)) as reader, tempfile.TemporaryFile() as spool:
            spool.writelines(block.astype(np.float32).tobytes() for block in reader.iterate_blocks())
            spool.flush()
            return np.memmap(spool, np.float32, "r"), reader.rate
        with open_reader(handle, str(path)) as reader:
            return np.concatenate(list(reader.iterate_blocks()), dtype=np.float32), reader.rate


@lru_cache(1024)
def _compute_file_digest(path: Path, _version: tuple[int, ...]) -> str:
    return compute_file_digest(path)


def compute_span_digest(path: Path, span: TimeSpan) -> str:
    """Return a digest of the file's content and `span`. Each version of a file is hashed once."""
    return compute_fingerprint(_compute_file_digest(path, _get_file_version(path)), span)


def read_span(path: Path, span: TimeSpan) -> Audio:
    """Return a view of `span` in the decoded recording, which the caller must not modify."""
    samples, rate = _decode_recording(path, _get_file_version(path))
    duration = len(samples) / rate
    end_seconds = duration if span.end_seconds is None else span.end_seconds
    selected = samples[round(span.start_seconds * rate) : round(end_seconds * rate)]
    if end_seconds > duration + MAX_OVERSHOOT_SECONDS or not len(selected):
        raise VctoolError(
            f"the segment from {span.start_seconds:g} to {end_seconds:g} s is outside the recording's {duration:.2f} s"
        )
    return Audio(np.asarray(selected), rate)
