"""Reading F0 contours: tables of seconds and Hz, and Praat's PitchTier."""

import math
import re
from pathlib import Path

from vctool.errors import UsageError
from vctool.features.f0 import F0_LIMITS_HZ
from vctool.storage.manifests import read_lines, split_cells

CONTOUR_SUFFIXES = {".txt", ".csv", ".tsv", ".f0", ".pitchtier"}
NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
UNVOICED_CELLS = {"", "nan", "na", "n/a", "#n/a", "?", "-", "--undefined--"}
OTHER_UNITS = re.compile(r"(?<![a-z])(mels?|semitones?|st|erb|bark|cents|midi|log ?(?:hz|hertz|f0)|ms|msec)(?![a-z])")
PITCH_HEADING = re.compile(r"f0|pitch|freq|hz")


def _parse_number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if re.fullmatch(NUMBER, cell) else None


def _parse_pitch_tier(lines: list[str]) -> list[tuple[float, float]] | None:
    """Return the points, or None if incomplete. Each text form has the start, end and count, then the points."""
    numbers = [float(word) for line in lines[2:] for word in line.split() if re.fullmatch(NUMBER, word)]
    is_complete = len(numbers) > 2 and len(numbers) == 3 + 2 * numbers[2]
    return list(zip(numbers[3::2], numbers[4::2], strict=True)) if is_complete else None


def _parse_table(path: Path, lines: list[str]) -> list[tuple[float, float]]:
    is_row = re.compile(rf'"?{NUMBER}(?![\w.])|.*[\t;,]"?{NUMBER}"?$').match
    first_row_index = next((index for index, line in enumerate(lines) if is_row(line)), len(lines))
    heading = lines[first_row_index - 1].lower() if first_row_index else ""
    rows = lines[first_row_index:]
    text = "\n".join(rows)
    # A space is a delimiter only without a comma before it: 0,2 130 has a decimal comma, and 0.2, 130 has none.
    has_delimiter = {"\t": "\t" in text, ";": ";" in text, " ": re.search(r"[^,\s] +[^,\s]", text), ",": True}
    delimiter = next(delimiter for delimiter in has_delimiter if has_delimiter[delimiter])
    column_names = split_cells(heading, delimiter) if heading else []
    column_count = max((len(split_cells(row, delimiter)) for row in rows), default=0)
    f0_columns = [
        index for index, column_name in enumerate(column_names) if index and PITCH_HEADING.search(column_name)
    ]
    column = f0_columns[0] if f0_columns and len(column_names) == column_count else 1
    if unit := OTHER_UNITS.search(
        f"{column_names[0]} {column_names[column]}" if len(column_names) == column_count > 1 else heading
    ):
        raise UsageError(f"{path}: its heading says {unit[1]}; export it in seconds and Hz")
    points = []
    for row in rows:
        cells = [*split_cells(row, delimiter), *[""] * column]
        seconds = _parse_number(cells[0])
        f0_hz = 0.0 if cells[column].lower() in UNVOICED_CELLS else _parse_number(cells[column])
        if seconds is not None and f0_hz is not None:
            points.append((seconds, f0_hz))
        elif any(cells):
            raise UsageError(f"{path}: expected seconds and Hz, but found: {row}")
    return points


def read_contour(path: Path) -> list[tuple[float, float]]:
    """Return the (seconds, Hz) points in the file `path`, in time order, without headings or unvoiced rows."""
    lines = read_lines(path)
    if lines and "ooTextFile" in lines[0]:
        if (points := _parse_pitch_tier(lines) if "PitchTier" in "".join(lines[:2]) else None) is None:
            raise UsageError(f"{path}: of Praat's own files, only a complete PitchTier is a contour")
    else:
        points = _parse_table(path, lines)
    return validate_contour(str(path), points)


def validate_contour(name: str, points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the voiced `points` in time order. Raise UsageError if there are none, or one is out of range."""
    voiced_points = [(seconds, f0_hz) for seconds, f0_hz in points if f0_hz > 0]
    min_hz, max_hz = F0_LIMITS_HZ
    for seconds, f0_hz in voiced_points:
        if not (min_hz <= f0_hz <= max_hz and math.isfinite(seconds)):
            raise UsageError(
                f"{name}: {seconds:g} {f0_hz:g} is not seconds, then a pitch of {min_hz:g} to {max_hz:g} Hz"
            )
    if not voiced_points:
        raise UsageError(f"{name}: no voiced point in this contour")
    return sorted(voiced_points)
