"""Reading the true text of recordings, and matching it to them by name."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from vctool.corpus.discovery import Recording, match_ids
from vctool.errors import UsageError
from vctool.evaluation.transcription import split_words
from vctool.storage.manifests import read_lines, read_nonblank_lines

# Header names in order of preference, in lower case and without separators.
NAME_COLUMNS = ("file", "filename", "path", "filepath", "audio", "wav", "id", "utterance", "utteranceid", "name")
TEXT_COLUMNS = ("text", "transcript", "transcription", "sentence")
UNDECODED_BYTE = re.compile("[\udc80-\udcff]")

type TranscriptEntry = tuple[str, str]  # a recording's name and its text


def _detect_delimiter(path: Path, lines: Sequence[str]) -> str:
    """Return the separator that comes first in most lines. In a .csv or .tsv, a space is not a separator."""
    pattern = re.compile(r"[\t|;,]" if path.suffix.lower() in (".csv", ".tsv") else r"[\t|;, ]")
    counts = Counter(match[0] for line in lines if (match := pattern.search(line)))
    return max(counts, key=lambda delimiter: counts[delimiter], default=" ")


def _find_columns(row: Sequence[str]) -> tuple[int, int] | None:
    """If `row` is a header, return the indices of its name and text columns."""
    titles = [re.sub(r"[\W_]", "", cell).casefold() for cell in row]
    name_indices = [titles.index(title) for title in NAME_COLUMNS if title in titles]
    text_indices = [titles.index(title) for title in TEXT_COLUMNS if title in titles]
    return (name_indices[0], text_indices[0]) if name_indices and text_indices else None


def _parse_rows(path: Path, lines: Sequence[str], delimiter: str) -> list[list[str]]:
    # Tables with tabs or bars, such as Common Voice's and LJ Speech's, do not escape the quotes in their text.
    quoting = csv.QUOTE_MINIMAL if delimiter in ",;" else csv.QUOTE_NONE
    lines = [f"{line}\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    try:
        return [[cell.strip().strip('"') for cell in row] for row in reader]
    except csv.Error as error:
        raise UsageError(f"{path}: invalid CSV ({error}) at: {lines[reader.line_num - 1].strip()}") from error


def _read_table(path: Path) -> Iterator[TranscriptEntry]:
    lines = read_lines(path)
    delimiter = _detect_delimiter(path, lines)
    if delimiter == " ":
        yield from ((fields[0], fields[1]) for line in lines if len(fields := line.split(maxsplit=1)) == 2)
        return
    rows = _parse_rows(path, lines, delimiter)
    for header_index, header in enumerate(rows):
        if columns := _find_columns(header):
            name_index, text_index = columns
            # An unquoted delimiter in the last column splits its text into further cells.
            text_stop = None if text_index == len(header) - 1 else text_index + 1
            for row in rows[header_index + 1 :]:
                if len(row) > max(columns):
                    yield row[name_index], delimiter.join(row[text_index:text_stop])
            return
    for row in rows:
        cells = list(filter(None, row))
        if len(cells) > 2 and delimiter != "|":  # LJ Speech has the normalised text last
            raise UsageError(
                f"{path}: expected a name and a text, but found {len(cells)} columns in: {delimiter.join(row)}; "
                "add a header with the columns file and text"
            )
        if len(cells) > 1:
            yield cells[0], cells[-1]


def _read_directory(directory: Path) -> Iterator[TranscriptEntry]:
    for path in sorted(directory.rglob("[!.]*")):
        if not path.is_file():
            continue
        if path.name == "text" or path.name.endswith(".trans.txt"):
            yield from _read_table(path)
        elif path.suffix.lower() == ".txt":
            yield path.relative_to(directory).with_suffix("").as_posix(), " ".join(read_nonblank_lines(path))


def read_transcripts(path: Path) -> list[TranscriptEntry]:
    """Read a table of names and texts, or a directory of such tables and of one .txt file for each recording."""
    entries = [(name, text) for name, text in (_read_directory if path.is_dir() else _read_table)(path) if name]
    for name, text in entries:
        if UNDECODED_BYTE.search(text):
            raise UsageError(f"{path}: the text of {name} is not UTF-8 or UTF-16; save it as UTF-8")
    return [(name, text) for name, text in entries if split_words(text)]


def match_transcripts(
    path: Path, entries: Sequence[TranscriptEntry], groups: Sequence[Sequence[Recording]]
) -> dict[int, str]:
    """Return the text for the index of each group of recordings that `entries`, which were read from `path`, name.

    A name matches as in `--ids`. If it matches nothing, it is tried without its directories.
    """
    texts: dict[int, str] = {}
    for names in ([name for name, _ in entries], [PureWindowsPath(name).name for name, _ in entries]):
        matched_indices = set(texts)
        matches = match_ids(groups, names)
        for name, (_, text) in zip(names, entries, strict=True):
            for index in matches[name] - matched_indices:
                if split_words(texts.setdefault(index, text)) != split_words(text):
                    raise UsageError(f"{path}: two different texts match the recording {groups[index][0].name}")
    return texts
