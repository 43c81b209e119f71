"""Writing an audio file atomically, with its provenance and checksum."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vctool.arrays import Array
from vctool.audio.file_adapters import EncodingError
from vctool.audio.muxer import AudioFormat, SourceContainer
from vctool.audio.writer import encode_audio
from vctool.errors import VctoolError
from vctool.runtime.atomic_files import atomic_write
from vctool.storage.checksums import embed_checksum
from vctool.storage.provenance import SIDECAR_SUFFIXES, OutputProvenance, write_with_sidecar


def write_audio(
    path: Path,
    blocks: Iterable[Array],
    rate: int,
    *,
    channel_count: int = 1,
    container: str = "wav",
    encoding: str = "pcm16",
    tags: Mapping[str, str] | None = None,
    provenance: OutputProvenance | None = None,
    source: SourceContainer | None = None,
) -> None:
    """Write audio to `path`. `provenance` records it as vctool's output. The rest are as for `encode_audio`."""
    has_sidecar = f".{container}" in SIDECAR_SUFFIXES
    comment = {"comment": str(provenance) if has_sidecar else provenance.format_tag()} if provenance else {}
    audio_format = AudioFormat(rate, channel_count, container, encoding)
    with write_with_sidecar(path, provenance) if provenance and has_sidecar else atomic_write(path) as handle:
        try:
            encode_audio(handle, blocks, audio_format, {**comment, **(tags or {})}, source)
        except EncodingError as error:
            raise VctoolError(f"{path}: {error}") from error
        if provenance and not has_sidecar:
            embed_checksum(handle)
