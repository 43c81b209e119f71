"""The provenance of vctool's outputs, and the one rule on what a command may replace.

An output is vctool's only while its content matches its checksum. Editors copy tags, so a tag alone proves nothing.
"""

import hashlib
import re
import zipfile
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from vctool.errors import VctoolError
from vctool.runtime.atomic_files import atomic_write, is_file, is_stream, write_text
from vctool.storage.checksums import (
    CHECKSUM_PLACEHOLDER,
    HEAD_BYTES,
    Integrity,
    compute_archive_checksum,
    embed_checksum,
    verify_checksum,
)
from vctool.storage.fingerprints import compute_fingerprint

RAW_SUFFIXES = {".raw", ".pcm"}
# These formats have no tag at the start of the file in which a checksum could be overwritten.
SIDECAR_SUFFIXES = {*RAW_SUFFIXES, ".m4a", ".mp4", ".mov", ".mkv", ".webm"}
SIDECAR_DIRECTORY = ".vctool"
STREAM_STAMP = "stream"
FIRST_CHECKSUMMED_FORMAT = 3
HTML_DOCTYPE = "<!doctype html>"

_PROVENANCE = rb"vctool (?P<kind>[a-z]+(?: [a-z]+)?) (?P<stamp>[0-9a-f]{32}|stream)"
_TAGGED_FILE = re.compile(rb"(?:RIFF|FORM|fLaC|OggS|ID3|<!doctype html>).*?" + _PROVENANCE + rb" ?", re.DOTALL)
_ARCHIVE = re.compile(
    rb'PK\x03\x04.{26}header\.npy.{0,300}?\{"kind": "(?P<kind>\w+)", "format_version": (?P<version>\d+), '
    rb'[^{]*"stamp": "(?P<stamp>[\w ]*)',
    re.DOTALL,
)


class OutputProvenance(NamedTuple):
    """The kind of output that a file is, and its stamp, which is the fingerprint of its inputs."""

    kind: str = ""
    stamp: str = ""

    def __str__(self) -> str:
        return f"vctool {self.kind} {self.stamp}"

    def format_tag(self) -> str:
        """Return the text to write into a file, which `embed_checksum` then completes."""
        return f"{self} {CHECKSUM_PLACEHOLDER}"


def _parse_provenance(head: bytes) -> OutputProvenance:
    if archive := _ARCHIVE.match(head):
        match = (
            re.match(_PROVENANCE, archive["stamp"]) or archive
        )  # converted features have a provenance as their stamp
    elif tag := _TAGGED_FILE.match(head):
        match = tag
    else:
        return OutputProvenance()
    return OutputProvenance(match["kind"].decode(), match["stamp"].decode())


def read_declared_provenance(path: Path) -> OutputProvenance:
    """Return the unverified provenance in the file's header, which gives its kind but not its last writer."""
    if path.suffix.lower() in SIDECAR_SUFFIXES:
        return read_provenance(path)
    if is_file(path):
        with suppress(OSError), path.open("rb") as handle:
            return _parse_provenance(handle.read(HEAD_BYTES))
    return OutputProvenance()


def _get_sidecar_path(path: Path, handle: IO[bytes]) -> Path:
    """Return a path named by the file's content, so that the sidecar can be written before the file."""
    handle.seek(0)
    digest = hashlib.file_digest(handle, "sha256").hexdigest()  # ty: ignore[no-matching-overload]
    return path.parent / SIDECAR_DIRECTORY / compute_fingerprint(path.name, digest)


def _verify_archive(handle: IO[bytes], format_version: int) -> Integrity:
    try:
        with zipfile.ZipFile(handle) as archive:
            is_unchecked = format_version < FIRST_CHECKSUMMED_FORMAT
            is_intact = is_unchecked or archive.comment == compute_archive_checksum(archive)
    except zipfile.BadZipFile, ValueError, NotImplementedError:
        return "truncated"
    return "intact" if is_intact else "modified"


def _read_provenance(path: Path) -> tuple[OutputProvenance, Integrity]:
    if is_file(path):
        with suppress(OSError, ValueError), path.open("rb") as handle:
            head = handle.read(HEAD_BYTES)
            if archive := _ARCHIVE.match(head):
                return _parse_provenance(head), _verify_archive(handle, int(archive["version"]))
            if tag := _TAGGED_FILE.match(head):
                return _parse_provenance(head), verify_checksum(handle, head, tag.end())
            if (path.parent / SIDECAR_DIRECTORY).is_dir():
                kind, _, stamp = _get_sidecar_path(path, handle).read_text().partition("\n")
                return OutputProvenance(kind, stamp), "intact"
    return OutputProvenance(), "modified"


def read_provenance(path: Path) -> OutputProvenance:
    """Return the verified provenance: empty for a foreign or modified file, and with no stamp if truncated."""
    provenance, integrity = _read_provenance(path)
    return {"intact": provenance, "truncated": OutputProvenance(provenance.kind), "modified": OutputProvenance()}[
        integrity
    ]


@contextmanager
def write_with_sidecar(path: Path, provenance: OutputProvenance) -> Generator[IO[bytes]]:
    """An `atomic_write` for a format that cannot hold a checksum. `provenance` goes into SIDECAR_DIRECTORY."""
    stale_sidecars = set()
    if is_file(path):
        with suppress(OSError), path.open("rb") as previous:
            stale_sidecars.add(_get_sidecar_path(path, previous))
    with atomic_write(path) as handle:
        yield handle
        if not is_stream(path):
            sidecar = _get_sidecar_path(path, handle)
            write_text(sidecar, f"{provenance.kind}\n{provenance.stamp}")
            stale_sidecars.discard(sidecar)
    for sidecar in stale_sidecars:
        sidecar.unlink(missing_ok=True)


def write_page(path: Path, kind: str, html: str) -> None:
    """Write `html` atomically, with its provenance and checksum in a comment."""
    comment = f"<!-- {OutputProvenance(kind, '0' * 32).format_tag()} -->"
    with atomic_write(path) as handle:
        handle.write(html.replace(HTML_DOCTYPE, HTML_DOCTYPE + comment, 1).encode(errors="replace"))
        embed_checksum(handle)


def check_input_collision(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise VctoolError if one of `outputs` is the same file as one of `inputs`, under any name."""

    def index_by_inode(paths: Iterable[Path]) -> dict[tuple[int, int], Path]:
        return {(status.st_dev, status.st_ino): path for path in filter(is_file, paths) for status in [path.stat()]}

    inputs_by_inode = index_by_inode(inputs)
    for inode, path in index_by_inode(outputs).items():
        if inode in inputs_by_inode:
            raise VctoolError(
                f"{path}: writing here would overwrite the input {inputs_by_inode[inode]}; choose another output"
            )


def check_overwrite(kind: str, outputs: Iterable[Path], *, inputs: Iterable[Path], force: bool) -> None:
    """Raise VctoolError unless each output is new, empty, or an unmodified output of `kind`.

    `force` allows any other file to be replaced, but never one of `inputs`.
    """
    outputs = list(outputs)
    check_input_collision(inputs, outputs)
    if force:
        return
    if conflicts := [
        path for path in outputs if is_file(path) and path.stat().st_size and read_provenance(path).kind != kind
    ]:
        if actual_kind := read_provenance(conflicts[0]).kind:
            cause = f"it contains vctool's {actual_kind}, not its {kind}"
        elif read_declared_provenance(conflicts[0]).kind:
            cause = "it was modified after vctool wrote it, or an older vctool wrote it without a checksum"
        else:
            cause = "vctool did not make this file, or it was modified since"
        remainder = f" and {len(conflicts) - 1} more" * (len(conflicts) > 1)
        raise VctoolError(f"{conflicts[0]}: {cause}; choose another output, or add --force to replace it{remainder}")
