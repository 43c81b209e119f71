"""The one `.npz` container behind features, alignments and models.

The member `header` is JSON text: the kind of file, its format version, a fingerprint of its inputs
(`stamp`), and a tree of values in which each array is named by its member. Nothing is pickled.
"""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Collection, Generator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vctool import __version__
from vctool.errors import VctoolError
from vctool.features.types import Features
from vctool.runtime.atomic_files import atomic_write
from vctool.storage.checksums import compute_archive_checksum
from vctool.storage.migrations import migrate_tree

FORMAT_VERSION = 3
UNPACKED_LIMIT_BYTES: dict[str, int] = {"features": 2**31, "alignment": 2**33, "model": 2**29, "profile": 2**20}
HEADER_LIMIT_BYTES = 2**26
EXPANSION_LIMIT = 20  # vctool does not compress, and real features would shrink by far less than this

CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    EOFError,
    OSError,
    RuntimeError,
)


class Header(msgspec.Struct):
    """The JSON header, with the keys that docs/formats.md lists."""

    kind: str
    format_version: int
    vctool_version: str = ""
    stamp: str = ""
    content: Any = None


def save(path: Path, kind: str, content: object, stamp: str = "") -> None:
    """Write `content`, a tree of dataclasses, lists and arrays, atomically. Equal content gives equal bytes."""
    arrays: dict[str, np.ndarray] = {}

    def extract_arrays(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = value
            return {"array": name}
        if hasattr(value, "__dataclass_fields__"):
            value = {field.name: getattr(value, field.name) for field in fields(value)}
        if isinstance(value, dict):
            return {key: extract_arrays(item, f"{name}.{key}".lstrip(".")) for key, item in value.items()}
        if isinstance(value, list):
            return [extract_arrays(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else msgspec.to_builtins(value)

    tree = extract_arrays(content, "")
    header = {"kind": kind, "format_version": FORMAT_VERSION, "vctool_version": __version__, "stamp": stamp}
    arrays = {"header": np.array(json.dumps({**header, "content": tree}).encode()), **arrays}
    with atomic_write(path) as handle, zipfile.ZipFile(handle, "w") as archive:
        for name, array in arrays.items():
            # numpy.savez would store the current time in each member.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        archive.comment = compute_archive_checksum(archive)


class Archive:
    """An open archive of `kind`, with its `header` and its content `tree` migrated to the current format."""

    def __init__(self, path: Path, members: zipfile.ZipFile, kind: str) -> None:
        self._members = members
        self._loaded_arrays: dict[str, np.ndarray] = {}
        unpacked_bytes = sum(member.file_size for member in members.infolist())
        limit_bytes = min(UNPACKED_LIMIT_BYTES[kind], EXPANSION_LIMIT * path.stat().st_size + 2**20)
        if unpacked_bytes > limit_bytes or members.getinfo("header.npy").file_size > HEADER_LIMIT_BYTES:
            raise VctoolError(
                f"{path}: it would unpack to {unpacked_bytes >> 20} MB, above the limit of {limit_bytes >> 20} MB"
            )
        # msgspec's decoder rejects the surrogate escapes of a file name's undecodable bytes.
        self.header = msgspec.convert(json.loads(self._read_array("header").item()), Header)
        if self.header.format_version > FORMAT_VERSION:
            raise VctoolError(
                f"{path}: format version {self.header.format_version} is newer than this vctool reads "
                f"({FORMAT_VERSION}); upgrade vctool"
            )
        if self.header.kind != kind:
            raise VctoolError(f"{path}: this is a vctool {self.header.kind} file; expected a vctool {kind} file")

        self.tree = migrate_tree(self.header.content, kind, self.header.format_version)

    def _read_array(self, name: str) -> np.ndarray:
        info = self._members.getinfo(f"{name}.npy")
        with self._members.open(info) as member:
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            if math.prod(shape) * dtype.itemsize > info.file_size:
                raise ValueError(f"{name} declares more data than it contains")
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} contains NaN or infinity")
        return array

    def is_intact(self) -> bool:
        """Return whether every member matches its CRC."""
        return self._members.testzip() is None

    def content[T](self, content_type: type[T], excluded_arrays: Collection[str] = ()) -> T:
        """Return the tree as `content_type`. Arrays named in `excluded_arrays` are not read, and become None."""

        def attach_arrays(node: Any) -> Any:
            if isinstance(node, list):
                return [attach_arrays(item) for item in node]
            if not isinstance(node, dict):
                return node
            if node.keys() != {"array"} or not isinstance(name := node["array"], str):
                return {key: attach_arrays(item) for key, item in node.items()}
            if name.rpartition(".")[2] in excluded_arrays:
                return None
            if name not in self._loaded_arrays:
                self._loaded_arrays[name] = self._read_array(name)
            return self._loaded_arrays[name]

        value = msgspec.convert(attach_arrays(self.tree), content_type)
        _require_same_fields(value, self.tree)
        return value


def _require_same_fields(value: Any, node: Any) -> None:
    """Raise ValueError for a missing or unknown field, which msgspec would give its default or drop."""
    if isinstance(value, list):
        for item, child in zip(value, node, strict=True):
            _require_same_fields(item, child)
    elif hasattr(value, "__dataclass_fields__"):
        if mismatched := node.keys() ^ {field.name for field in fields(value)}:
            raise ValueError(f"missing or unknown fields: {', '.join(sorted(mismatched))}")
        for name, child in node.items():
            _require_same_fields(getattr(value, name), child)


@contextmanager
def open_archive(path: Path, kind: str) -> Generator[Archive]:
    """Open `path` as a file of `kind`. Read errors, also inside the `with` block, become VctoolError."""
    try:
        with zipfile.ZipFile(path) as members:
            yield Archive(path, members, kind)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise VctoolError(f"{path}: {error.strerror}") from error
    except CORRUPTION_ERRORS as error:
        raise VctoolError(f"{path}: damaged, or not a vctool {kind} file ({error})") from error


def load[T](path: Path, kind: str, content_type: type[T], excluded_arrays: Collection[str] = ()) -> T:
    """Read the file of `kind` at `path` as `content_type`, without the arrays named in `excluded_arrays`."""
    with open_archive(path, kind) as archive:
        return archive.content(content_type, excluded_arrays)


def is_intact(path: Path, kind: str) -> bool:
    """Return whether `path` opens as a file of `kind` and every member matches its CRC."""
    try:
        with open_archive(path, kind) as archive:
            return archive.is_intact()
    except VctoolError:
        return False


def load_features(path: str | os.PathLike[str], *, envelope: bool = True, sound: bool = True) -> Features:
    """Read a feature file from `extract`. False for `envelope` or `sound` skips that large member."""
    skipped_members = ["envelope_code"] * (not envelope) + ["sound"] * (not sound)
    return load(Path(path), "features", Features, skipped_members)
