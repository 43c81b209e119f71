"""Encoding audio with libsndfile, or with FFmpeg for the containers that libsndfile lacks."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import IO, Any

import numpy as np
import soundfile

from vctool.arrays import Array
from vctool.audio.file_adapters import EncodingError, Sink
from vctool.audio.muxer import CHANNEL_LAYOUTS, MUXED_FORMATS, AudioFormat, SourceContainer, mux_audio
from vctool.errors import VctoolError
from vctool.runtime.signals import defer_signals

SOUNDFILE_FORMATS = {"wav": "WAV", "flac": "FLAC", "ogg": "OGG", "mp3": "MP3", "aiff": "AIFF", "raw": "RAW"}
CONTAINERS = [*SOUNDFILE_FORMATS, *MUXED_FORMATS]
LOSSY_CONTAINERS = {"mp3", "ogg", *MUXED_FORMATS} - {"mkv"}
ENCODINGS = {"pcm16": "PCM_16", "pcm24": "PCM_24", "pcm32": "PCM_32", "float": "FLOAT"}
# At 44.1 kHz, 192 kb/s and about 125.
LOSSY_OPTIONS: dict[str, dict[str, Any]] = {
    "mp3": {"compression_level": 0.4, "bitrate_mode": "CONSTANT"},
    "ogg": {"compression_level": 0.1},
}
MP3_RATES = 8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000
MAX_CHANNEL_COUNTS = {"mp3": 2} | dict.fromkeys(["flac", "ogg", *MUXED_FORMATS], len(CHANNEL_LAYOUTS))
# Vorbis puts the centre channel between the left and right, and LFE last. libsndfile does not reorder them.
VORBIS_CHANNEL_ORDERS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}
MAX_OGG_RATE = 200_000  # the encoder crashes above it
BLOCK_SAMPLES = 2**16  # the Ogg encoder also crashes on millions of samples in one call
MAX_WAV_BYTES = 2**32 - 2**16
MAX_TAG_LENGTH = 250
ID3_FRAMES = {"comment": b"COMM", "title": b"TIT2", "artist": b"TPE1"}


def supports_encoding(container: str, encoding: str) -> bool:
    """Return whether `container` can be written with `encoding`, which a lossy container ignores."""
    if container in LOSSY_CONTAINERS:
        return True
    return soundfile.check_format(SOUNDFILE_FORMATS["flac" if container == "mkv" else container], ENCODINGS[encoding])


def _build_id3_tag(tags: Mapping[str, str]) -> bytes:
    """Return an ID3v2.4 tag in UTF-8, because libsndfile's own tags corrupt non-ASCII text."""

    def encode_syncsafe_size(data: bytes) -> bytes:
        return bytes(len(data) >> shift & 127 for shift in (21, 14, 7, 0))

    texts = {ID3_FRAMES[key]: b"\3" + b"eng\0" * (key == "comment") + text.encode() for key, text in tags.items()}
    frames = b"".join(name + encode_syncsafe_size(text) + b"\0\0" + text for name, text in texts.items())
    return b"ID3\4\0\0" + encode_syncsafe_size(frames) + frames


def _prepare_blocks(blocks: Iterable[Array], container: str, encoding: str) -> Iterator[Array]:
    """Yield finite (samples, channels) blocks of at most BLOCK_SAMPLES."""
    for block in blocks:
        if not np.isfinite(block).all():
            raise VctoolError("not written, because the result contains NaN")
        if encoding == "pcm16" and container not in LOSSY_CONTAINERS:
            block = np.round(block * 2**15) / 2**15  # libsndfile would round down, and so turn silence into noise
        if block.ndim == 1:
            block = block[:, None]
        if container == "ogg" and block.shape[1] in VORBIS_CHANNEL_ORDERS:
            block = block[:, VORBIS_CHANNEL_ORDERS[block.shape[1]]]
        for start in range(0, len(block), BLOCK_SAMPLES):
            yield block[start : start + BLOCK_SAMPLES]


def _encode_blocks(
    handle: IO[bytes], blocks: Iterable[Array], audio_format: AudioFormat, tags: Mapping[str, str]
) -> None:
    rate, channel_count, container, encoding = audio_format
    subtype = None if container in LOSSY_CONTAINERS else ENCODINGS[encoding]
    endian = "LITTLE" if container == "raw" else None
    layout = rate, channel_count, subtype, endian, SOUNDFILE_FORMATS[container]
    with closing(Sink(handle)) as sink, ExitStack() as stack:
        with defer_signals():
            file_like: Any = sink  # soundfile's annotation asks for all of BinaryIO
            sound_file = soundfile.SoundFile(file_like, "w", *layout, **LOSSY_OPTIONS.get(container, {}))
            stack.callback(defer_signals()(sound_file.close))
        for key, text in tags.items():
            setattr(sound_file, key, text)
        for block in blocks:
            with defer_signals():
                sound_file.write(block)
            sink.raise_error()
    sink.raise_error()


def encode_audio(
    handle: IO[bytes],
    blocks: Iterable[Array],
    audio_format: AudioFormat,
    tags: Mapping[str, str],
    source: SourceContainer | None = None,
) -> None:
    """Encode (samples,) or (samples, channels) `blocks` into the seekable `handle`.

    `tags` may have a comment, title and artist. A container of MUXED_FORMATS also gets content from `source`.
    Raises EncodingError if the container cannot store the audio.
    """
    rate, channel_count, container, encoding = audio_format
    if (container == "mp3" and rate not in MP3_RATES) or (container == "ogg" and rate > MAX_OGG_RATE):
        raise EncodingError(f"{container} cannot hold {rate} Hz; use --format flac")
    if channel_count > MAX_CHANNEL_COUNTS.get(container, channel_count):
        raise EncodingError(f"{container} cannot hold {channel_count} channels; use --format wav")
    tags = {key: text[:MAX_TAG_LENGTH] for key, text in tags.items() if container != "raw"}
    blocks = _prepare_blocks(blocks, container, encoding)
    try:
        if container in MUXED_FORMATS:
            mux_audio(handle, blocks, audio_format, tags, source)
        elif container == "mp3":
            with tempfile.TemporaryFile() as untagged:
                _encode_blocks(untagged, blocks, audio_format, {})
                untagged.seek(0)
                handle.write(_build_id3_tag(tags))
                shutil.copyfileobj(untagged, handle)
        else:
            _encode_blocks(handle, blocks, audio_format, tags)
    except soundfile.LibsndfileError as error:
        raise EncodingError(f"cannot write: {error.error_string}") from error
    if container in ("wav", "aiff") and handle.seek(0, os.SEEK_END) > MAX_WAV_BYTES:
        raise EncodingError(f"it exceeds the 4 GB limit of {container}; use --format flac")
