"""Checksums embedded in a file, which show whether it has been modified since it was written."""

import hashlib
import os
import re
import zipfile
from typing import IO, Literal

from vctool.audio.truncation import OGG_HEADER_BYTES, compute_ogg_checksum
from vctool.storage.fingerprints import compute_fingerprint

HEAD_BYTES = 8192
# The file's size, a digest of its first HEAD_BYTES, and a digest of the remainder.
CHECKSUM_PLACEHOLDER = f"{0:012x}-{0:016x}-{0:016x}"
_CHECKSUM = re.compile(rb"([0-9a-f]{12})-([0-9a-f]{16})-([0-9a-f]{16})")
# These headers state the audio's length, so an editor that shortens the audio also changes the head digest.
_SIZED_CONTAINERS = b"RIFF", b"FORM", b"fLaC"


Integrity = Literal["intact", "truncated", "modified"]


def _update_ogg_crc(head: bytearray, offset: int) -> None:
    """Recompute the CRC of the Ogg page that contains `offset`."""
    start = head.rfind(b"OggS\0", 0, offset)
    table_start = start + OGG_HEADER_BYTES
    body_start = table_start + head[table_start - 1]
    page = bytes(head[start : body_start + sum(head[table_start:body_start])])
    head[start + 22 : start + 26] = compute_ogg_checksum(page).to_bytes(4, "little")


def _replace_checksum(head: bytes, offset: int, checksum: str) -> bytearray:
    result = bytearray(head)
    result[offset : offset + len(checksum)] = checksum.encode()
    if head.startswith(b"OggS\0"):
        _update_ogg_crc(result, offset)
    return result


def _compute_digests(handle: IO[bytes], head: bytes, offset: int) -> tuple[str, str]:
    handle.seek(len(head))
    tail_digest = hashlib.sha256()
    while block := handle.read(2**20):
        tail_digest.update(block)
    head_digest = hashlib.sha256(_replace_checksum(head, offset, CHECKSUM_PLACEHOLDER))
    return head_digest.hexdigest()[:16], tail_digest.hexdigest()[:16]


def embed_checksum(handle: IO[bytes]) -> None:
    """Overwrite CHECKSUM_PLACEHOLDER, which must be within the first HEAD_BYTES of the complete file."""
    size = handle.seek(0, os.SEEK_END)
    handle.seek(0)
    head = handle.read(HEAD_BYTES)
    offset = head.index(CHECKSUM_PLACEHOLDER.encode())
    checksum = "-".join([f"{size:012x}", *_compute_digests(handle, head, offset)])
    handle.seek(0)
    handle.write(_replace_checksum(head, offset, checksum))


def verify_checksum(handle: IO[bytes], head: bytes, offset: int) -> Integrity:
    """Compare the file with the checksum at `offset` in `head`, its first HEAD_BYTES."""
    if not (stored := _CHECKSUM.match(head, offset)):
        return "modified"
    head_digest, tail_digest = _compute_digests(handle, head, offset)
    if stored[2].decode() != head_digest:
        return "modified"
    if stored[3].decode() == tail_digest:
        return "intact"
    return "truncated" if head.startswith(_SIZED_CONTAINERS) and handle.tell() < int(stored[1], 16) else "modified"


def compute_archive_checksum(archive: zipfile.ZipFile) -> bytes:
    """Return the checksum for the zip comment. Rewriting a member either drops the comment or changes its CRC."""
    return compute_fingerprint(
        [(member.filename, member.CRC, member.file_size) for member in archive.infolist()]
    ).encode()
