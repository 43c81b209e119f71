"""The samples that FFmpeg would ignore in a WAV file: those of concatenated files, and those past a stale size."""

import os
import re
import struct
from typing import IO, NamedTuple

from vctool.audio.truncation import MIN_PLACEHOLDER_SIZE, SIZE_TOLERANCE_BYTES
from vctool.errors import VctoolError

RIFF_HEADER = re.compile(rb"RIFF....WAVE", re.DOTALL)
RIFF_HEADER_BYTES = 12
CHUNK_HEADER = struct.Struct("<4sI")
CHUNK_ID = re.compile(rb"[A-Za-z0-9_ ]{4}")
TRAILING_TAGS = b"ID3", b"TAG", b"APETAGEX"
MAX_PADDING_BYTES = 512  # some recorders pad a file to a whole sector


class WavPart(NamedTuple):
    """One of the concatenated WAV files in a file."""

    offset: int  # of its RIFF header
    has_stale_size: bool  # its samples continue past the stated size, to the end of the file


def _read_header_at(handle: IO[bytes], offset: int) -> bytes:
    handle.seek(offset)
    return handle.read(RIFF_HEADER_BYTES)


def find_wav_parts(handle: IO[bytes], name: str) -> list[WavPart]:
    """Return one part for each RIFF header in the file, or an empty list if it is not a WAV file."""
    file_size = handle.seek(0, os.SEEK_END)
    parts: list[WavPart] = []
    offset = 0
    last_chunk_id = b""
    while len(header := _read_header_at(handle, offset)) >= CHUNK_HEADER.size:
        chunk_id, chunk_size = CHUNK_HEADER.unpack_from(header)
        chunk_end = offset + CHUNK_HEADER.size + chunk_size
        exceeds_file = chunk_end > file_size + SIZE_TOLERANCE_BYTES
        if RIFF_HEADER.match(header):
            if parts and exceeds_file and chunk_size < MIN_PLACEHOLDER_SIZE:
                raise VctoolError(
                    f"{name}: truncated: the last of its {len(parts) + 1} concatenated files is incomplete"
                )
            parts.append(WavPart(offset, has_stale_size=False))
            offset += RIFF_HEADER_BYTES
        elif parts and CHUNK_ID.match(chunk_id) and not exceeds_file:
            # A chunk of odd size should be followed by a zero byte, which some writers omit.
            offset = chunk_end + (chunk_size % 2 and _read_header_at(handle, chunk_end).startswith(b"\0"))
        else:
            if last_chunk_id == b"data" and file_size - offset > MAX_PADDING_BYTES:
                parts[-1] = parts[-1]._replace(has_stale_size=not header.startswith(TRAILING_TAGS))
            break
        last_chunk_id = chunk_id
    return parts
