"""Writing the tables of a Kaldi data directory, merged with those of earlier runs and of other shards."""

import os
from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import soundfile

from vctool.errors import UsageError, VctoolError
from vctool.runtime.atomic_files import is_file
from vctool.storage.kaldi import TABLE_NAME, Utterance, read_mapping
from vctool.storage.provenance import (
    SIDECAR_DIRECTORY,
    OutputProvenance,
    check_overwrite,
    read_declared_provenance,
    read_provenance,
    write_with_sidecar,
)

TABLE_PROVENANCE = OutputProvenance("Kaldi table")
Table = dict[str, str]


def _format_whole_segment(utterance: Utterance) -> str:
    """Return the `segments` fields for a whole file. The end is rounded down to a millisecond, as in lhotse."""
    try:
        # Bytes, as a name may not be UTF-8. soundfile accepts them, although its annotation omits them.
        header = soundfile.info(os.fsencode(utterance.path))  # ty: ignore[invalid-argument-type]
    except soundfile.LibsndfileError as error:
        raise VctoolError(f"{utterance.path}: cannot read its duration: {error.error_string}") from error
    return f"{utterance.id} 0 {1000 * header.frames // header.samplerate / 1000:.3f}"


@dataclass
class TableWriter:
    """Writes tables for the files `directory`/<id><suffix>. Features get no `wav.scp`, as they are not audio."""

    directory: Path
    suffix: str
    has_text: bool
    inputs: Collection[Path]
    force: bool

    @property
    def has_audio(self) -> bool:
        return self.suffix not in (".npz", ".raw")

    @property
    def _is_enabled(self) -> bool:
        """Features written into a data directory leave its tables as they are."""
        return self.has_audio or not is_file(self.directory / TABLE_NAME)

    @contextmanager
    def _lock_tables(self) -> Generator[None]:
        from filelock import FileLock  # slow to import

        with FileLock(self.directory / SIDECAR_DIRECTORY / "tables.lock"):
            yield

    def _check_table_overwrite(self) -> None:
        names = [*[TABLE_NAME, "segments"] * self.has_audio, "utt2spk", "spk2utt", *["text"] * self.has_text]
        check_overwrite(
            TABLE_PROVENANCE.kind, [self.directory / name for name in names], inputs=self.inputs, force=self.force
        )

    def check_output(self) -> None:
        """Raise now, before any output is written, if the tables could not be written afterwards."""
        if not self._is_enabled:
            return
        if self.has_audio and len(f"{self.directory.absolute()}/".splitlines()) > 1:
            raise UsageError(f"{str(self.directory.absolute())!r}: {TABLE_NAME} cannot hold a path with a line break")
        with self._lock_tables() if (self.directory / SIDECAR_DIRECTORY).is_dir() else nullcontext():
            self._check_table_overwrite()

    def _read_own_table(self, name: str) -> Table:
        path = self.directory / name
        return read_mapping(path) if read_provenance(path) == TABLE_PROVENANCE else {}

    def _read_earlier_utterances(self) -> Iterator[Utterance]:
        """Yield the utterances of earlier runs. Files are found by name, as the directory may have been moved."""
        paths = self._read_own_table(TABLE_NAME) if self.has_audio else {}
        texts = self._read_own_table("text")
        for key, speaker in self._read_own_table("utt2spk").items():
            path = self.directory / Path(paths.get(key, key + self.suffix)).name
            if is_file(path):
                yield Utterance(key, path, None, speaker, texts.get(key))

    def _build_tables(self, utterances: list[Utterance]) -> dict[str, Table]:
        speakers = {item.id: item.speaker or item.id for item in utterances}  # Kaldi's convention for unknown speakers
        speaker_ids = defaultdict(list)
        for utterance_id in sorted(speakers, key=_encode_text):
            speaker_ids[speakers[utterance_id]].append(utterance_id)
        tables = {"utt2spk": speakers, "spk2utt": {speaker: " ".join(ids) for speaker, ids in speaker_ids.items()}}
        if self.has_text or read_provenance(self.directory / "text") == TABLE_PROVENANCE:
            tables["text"] = {item.id: item.text or "" for item in utterances}
        if self.has_audio:
            tables[TABLE_NAME] = {
                item.id: os.fsencode(item.path.absolute()).decode(errors="surrogateescape") for item in utterances
            }
            if not all(tables.get("text", {}).values()):  # lhotse accepts an empty transcript only with `segments`
                tables["segments"] = {item.id: _format_whole_segment(item) for item in utterances}
        return tables

    def write_tables(self, utterances: Iterable[Utterance], kind: str, failed_ids: Collection[str]) -> None:
        """List the earlier utterances and those of `utterances` that have an output of `kind`, except `failed_ids`."""
        if not self._is_enabled:
            return
        with self._lock_tables():
            self._check_table_overwrite()
            merged = {item.id: item for item in self._read_earlier_utterances()}
            merged |= {item.id: item for item in utterances if read_declared_provenance(item.path).kind == kind}
            tables = self._build_tables([item for item in merged.values() if item.id not in failed_ids])
            if self.has_audio and "segments" not in tables:
                (self.directory / "segments").unlink(missing_ok=True)
            for name, table in tables.items():
                with write_with_sidecar(self.directory / name, TABLE_PROVENANCE) as handle:
                    # In byte order, as `LC_ALL=C sort` gives.
                    handle.writelines(
                        sorted(_encode_text(f"{key} {value}".rstrip() + "\n") for key, value in table.items())
                    )


def _encode_text(text: str) -> bytes:
    """Bytes that were not UTF-8 in the input table are written unchanged."""
    return text.encode(errors="surrogateescape")
