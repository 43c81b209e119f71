"""Detecting a missing end or Ogg page, in the containers for which FFmpeg reports no error."""

import os
import re
import zlib
from typing import IO, Literal

MIN_PLACEHOLDER_SIZE = 0x7F000000  # sox and ffmpeg, unable to seek in a pipe, declare at least this many bytes
SIZE_TOLERANCE_BYTES = 8  # some writers count the header, or a padding byte that they omit
MAX_OGG_PAGE_BYTES = 65307
OGG_HEADER_BYTES = 27
REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
MP3_INDEX = rb"\xff.{12,37}(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})"  # ends with the stream's size
MAX_MP3_FRAME_BYTES = 1441  # encoders differ on whether the index's own frame counts
# (pattern that captures a size field, byte order, bytes up to the end of the field that the size includes)
SIZE_FIELDS: list[tuple[bytes, Literal["little", "big"], int]] = [
    (rb"RIFF(....)", "little", 0),
    (rb"(?:RF64|BW64).{8}ds64....(.{8})", "little", 20),
    (rb"riff.{12}(.{8})", "little", 24),
    (rb"caff.*?data(.{8})", "big", 0),
]


def count_id3_bytes(head: bytes) -> int:
    """Return the offset of the end of the ID3v2 tag that starts in `head`, or 0 if there is none."""
    offset = head.find(b"ID3")
    return (
        0
        if offset < 0
        else offset + 10 + sum(byte << 7 * index for index, byte in enumerate(head[offset + 6 :][3::-1]))
    )


def is_truncated(handle: IO[bytes]) -> bool:
    """Return whether the file is shorter than its header declares. False for a container with no declared size."""
    file_size = handle.seek(0, os.SEEK_END)
    handle.seek(0)
    head = handle.read(8192)
    handle.seek(start := count_id3_bytes(head[:10]))
    if head.startswith(b"OggS", start):
        return _has_corrupt_ogg_page(handle)
    if index_match := re.match(MP3_INDEX, handle.read(64), re.DOTALL):
        return file_size - start + SIZE_TOLERANCE_BYTES + MAX_MP3_FRAME_BYTES < int.from_bytes(index_match[1], "big")
    for pattern, byte_order, included_bytes in SIZE_FIELDS:
        if match := re.match(pattern, head, re.DOTALL):
            declared_size = int.from_bytes(match[1], byte_order)
            is_placeholder = declared_size >= (MIN_PLACEHOLDER_SIZE if len(match[1]) == 4 else 2**62)
            return (
                not is_placeholder and file_size + SIZE_TOLERANCE_BYTES < match.end() + declared_size - included_bytes
            )
    return False


def compute_ogg_checksum(page: bytes) -> int:
    """Return the CRC-32 of `page`, ignoring its CRC field. It is zlib's with reversed bits and no inversions."""
    checksum = zlib.crc32((page[:22] + bytes(4) + page[26:]).translate(REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int(f"{checksum:032b}"[::-1], 2)


def _has_corrupt_ogg_page(handle: IO[bytes]) -> bool:
    """Timestamps cannot tell a lost page from a pause in transmission, and Android omits the end-of-stream flag."""
    while (header := handle.read(OGG_HEADER_BYTES)).startswith(b"OggS"):
        segment_sizes = handle.read(header[-1])
        page = header + segment_sizes + handle.read(sum(segment_sizes))
        if len(header) < OGG_HEADER_BYTES or compute_ogg_checksum(page) != int.from_bytes(page[22:26], "little"):
            return True
    # Other data, such as a tag, is allowed only after the last page.
    position = handle.tell() - len(header)
    handle.seek(max(position, handle.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES))
    return b"OggS\0" in handle.read() or (bool(header) and b"OggS".startswith(header))
