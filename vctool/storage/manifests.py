"""Reading text lists of ids, paths and pairs."""

import csv
import json
import os
import re
import sys
from pathlib import Path

from vctool.errors import UsageError
from vctool.runtime.atomic_files import STREAM

MAX_LIST_BYTES = 2**28


def _read_bytes(path: Path) -> bytes:
    try:
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") if path == STREAM else path.open("rb") as handle:
            data = handle.read(MAX_LIST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_LIST_BYTES:
        raise UsageError(f"{path}: larger than the {MAX_LIST_BYTES >> 20} MB that a list may be")
    return data


def read_nonblank_lines(path: Path) -> list[str]:
    """Return the stripped, non-empty lines of a UTF-8, UTF-16 or UTF-32 file, or of standard input for "-"."""
    data = _read_bytes(path)
    try:
        # Bytes that are not UTF-8 are preserved as surrogates, as they are in file names.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 or UTF-16 text (byte {error.start}); save it as UTF-8") from error
    if "\0" in text:
        raise UsageError(f"{path}: not text: it contains NUL characters; for a NUL-separated list of files, add --null")
    return [line.strip() for line in re.split(r"[\r\n]+", text) if line.strip()]


def read_lines(path: Path) -> list[str]:
    """Return the lines of `path`, without blank lines and comments."""
    return [line for line in read_nonblank_lines(path) if not line.startswith("#")]


def _strip_quotes(line: str) -> str:
    return line[1:-1] if line[0] == line[-1] == '"' else line


def read_names(path: Path) -> list[str]:
    """Return one name for each line, without enclosing double quotes."""
    return [_strip_quotes(line) for line in read_lines(path)]


def read_paths(path: Path, *, null: bool = False) -> list[Path]:
    """Return one path per line, or per NUL with `null`. A line starting with # is a comment unless it exists."""
    if null:
        return [Path(os.fsdecode(name)) for name in _read_bytes(path).split(b"\0") if name]
    return [
        Path(_strip_quotes(line))
        for line in read_nonblank_lines(path)
        if not line.startswith("#") or os.path.lexists(line)
    ]


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one CSV `line` at `delimiter`, and strip each cell."""
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def read_pairs(path: Path) -> list[tuple[str, str]]:
    """Return (source name, target name) for each line, separated by a tab, semicolon, comma or space."""
    pairs = []
    for line in read_lines(path):
        rows = ([cell for cell in split_cells(line, delimiter) if cell] for delimiter in "\t;, ")
        if pair := next((row for row in rows if len(row) == 2), None):
            pairs.append((pair[0], pair[1]))
        elif line.strip("\t;, "):
            raise UsageError(f"{path}: expected a source name and a target name, but found: {line}")
    return pairs
