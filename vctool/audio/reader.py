"""Decoding any audio that FFmpeg supports. A truncated or corrupt file is an error."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
import soxr

from vctool.arrays import Array
from vctool.audio.channels import BLOCK_SAMPLES, ChannelMixer
from vctool.audio.timestamps import Timeline, correct_first_ogg_page
from vctool.audio.truncation import MIN_PLACEHOLDER_SIZE, count_id3_bytes, is_truncated
from vctool.audio.wav_parts import WavPart, find_wav_parts
from vctool.audio.waveform import Audio, check_sample_range, scale_to_float
from vctool.errors import VctoolError
from vctool.runtime.atomic_files import STREAM
from vctool.runtime.signals import defer_signals

log = logging.getLogger(__name__)
# The extensions that a directory is searched for. A file is read by its content, whatever its name.
AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".w64", ".rf64", ".aiff", ".aif", ".aifc", ".au", ".snd", ".caf", ".nist", ".sph"),
    *(".flac", ".wv", ".ape", ".tta", ".shn", ".voc", ".mp3", ".mp2", ".mpga", ".ogg", ".oga", ".opus", ".spx"),
    *(".m4a", ".m4b", ".aac", ".wma", ".amr", ".awb", ".3ga", ".gsm", ".ac3", ".eac3", ".dss", ".mka", ".weba"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".3gp", ".3gpp", ".3g2", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".mxf"),
}
RAW_FORMATS = {"pcm16": "s16le", "pcm24": "s24le", "pcm32": "s32le", "float": "f32le"}
SAMPLE_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
SAMPLE_RATE_LIMITS = 4000, 384000
MAX_WHOLE_FILE_SECONDS = 3600
COPIED_TAGS = "title", "artist"
# For other formats FFmpeg guesses the length from the bit rate or the last timestamp.
FORMATS_WITH_DURATION = {"aiff", "ape", "au", "flac", "matroska", "mov", "nistsphere", "w64", "wav", "wv"}
DURATION_TOLERANCE_SECONDS = 0.1
MP3_TAG_SIGNATURES = b"ID3", b"TAG", b"APETAGEX", b"LYRICS"
OPUS_RATES = 8000, 12000, 16000, 24000, 48000


@dataclass(frozen=True)
class RawFormat:
    """Headerless mono little-endian samples at `rate` Hz. `encoding` is pcm16, pcm24, pcm32 or float."""

    rate: int
    encoding: str = "pcm16"


def check_sample_rate(name: str, rate: int) -> None:
    """Raise VctoolError if `rate`, in Hz, of the recording `name` is outside SAMPLE_RATE_LIMITS."""
    if not SAMPLE_RATE_LIMITS[0] <= rate <= SAMPLE_RATE_LIMITS[1]:
        raise VctoolError(
            f"{name}: its sample rate, {rate} Hz, is outside {SAMPLE_RATE_LIMITS[0]} to {SAMPLE_RATE_LIMITS[1]}"
        )


@lru_cache(1024)
def _warn_once(message: str) -> None:
    """Log `message` only once, although a recording is opened for each pass over it."""
    log.warning("%s", message)


def select_audio_stream(container: Any) -> Any:
    """Return the default audio track of a PyAV `container` that has at least one."""
    return container.streams.best("audio") or container.streams.audio[0]


class AudioReader:
    """A single pass over the default audio track of a PyAV container.

    Attributes:
        rate: The sample rate of the decoded blocks.
        channel_count: The number of channels at the start of the track.
        origin_seconds: The container's timestamp for the first decoded sample.
    """

    def __init__(self, name: str, container: Any, later_frames: Iterable[Any] = ()) -> None:
        """`later_frames` are those of the files that are concatenated to `container`."""
        self.name = name
        self._container = container
        self._format = container.format.name.partition(",")[0]
        if not container.streams.audio:
            raise VctoolError(f"{name}: not audio: it has no audio track")
        self._stream = select_audio_stream(container)
        if (track_count := len(tracks := container.streams.audio)) > 1:
            _warn_once(
                f"{name}: reading only audio track {tracks.index(self._stream) + 1} of {track_count}; "
                "to use another, extract it with ffmpeg's -map option"
            )
        self._demuxed_seconds = 0.0
        self._frames = self._decode_frames(later_frames)
        self._first_frame: Any = next(self._frames, None)
        if self._first_frame is None:
            raise VctoolError(f"{name}: empty or truncated: it contains no samples")
        self._timeline = Timeline(name, container, self._first_frame)
        self.origin_seconds = self._timeline.origin_seconds
        self.channel_count: int = self._first_frame.layout.nb_channels
        self.rate: int = self._first_frame.sample_rate
        # Opus always decodes to 48 kHz, and its header keeps the rate that was recorded.
        if (header := self._stream.codec_context.extradata or b"").startswith(b"OpusHead"):
            original_rate = int.from_bytes(header[12:16], "little") or self.rate
            self.rate = next((rate for rate in OPUS_RATES if rate >= original_rate), self.rate)
        check_sample_rate(name, self.rate)

    @property
    def tags(self) -> dict[str, str]:
        """The title and the artist, where present."""
        metadata = {key.lower(): text for key, text in {**self._stream.metadata, **self._container.metadata}.items()}
        if self._format == "aiff":
            metadata.setdefault("artist", metadata.get("author", ""))
        return {
            key: metadata[key].encode(errors="surrogateescape").decode(errors="replace")
            for key in COPIED_TAGS
            if metadata.get(key)
        }

    @property
    def encoding(self) -> str:
        """The key of RAW_FORMATS that holds the samples exactly, or pcm16 for a lossy codec."""
        codec = self._stream.codec_context.codec
        sample_format = self._first_frame.format.packed.name
        if not codec.lossless or sample_format in ("u8", "s16"):
            return "pcm16"
        if sample_format in ("flt", "dbl"):
            return "float"
        return "pcm32" if codec.name.startswith(("pcm_s32", "pcm_s64")) else "pcm24"

    @property
    def declared_seconds(self) -> float:
        """The duration in the header, or 0 if it has none."""
        seconds = (self._container.duration or 0) / av.time_base
        is_placeholder = seconds * (self._stream.codec_context.bit_rate or 0) / 8 > max(
            0.99 * MIN_PLACEHOLDER_SIZE, 1.01 * self._container.size
        )
        return seconds if self._format in FORMATS_WITH_DURATION and not is_placeholder else 0.0

    def _iterate_packets(self) -> Iterator[Any]:
        for packet in self._container.demux():
            if packet.pts is not None and packet.time_base:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._demuxed_seconds = max(self._demuxed_seconds, end)
            if packet.stream is self._stream:
                yield packet

    def _iterate_mp3_packets(self) -> Iterator[Any]:
        """Yield audio packets, skipping trailing data and the tags of concatenated files, which can resemble audio."""
        remaining_tag_bytes = 0
        follows_tag = False
        has_invalid_data = False
        for packet in self._iterate_packets():
            head = bytes(packet)[:140]
            if head.startswith(MP3_TAG_SIGNATURES):
                remaining_tag_bytes = max(remaining_tag_bytes, packet.size, count_id3_bytes(head))
            if not head:  # the packet that flushes the decoder
                yield packet
            elif remaining_tag_bytes > 0:
                remaining_tag_bytes -= packet.size
                follows_tag = True
            elif head[0] != 0xFF:
                # A false frame in a tag's image can extend past the tag, so that the next packet starts mid-frame.
                has_invalid_data |= not follows_tag
                follows_tag = False
            elif has_invalid_data:
                raise self._create_corruption_error("it contains data that is not audio")
            else:
                follows_tag = False
                yield packet

    def _create_corruption_error(self, cause: str | None) -> VctoolError:
        return VctoolError(f"{self.name}: truncated or damaged at {self._demuxed_seconds:.1f} s: {cause}")

    def _decode_frames(self, later_frames: Iterable[Any]) -> Iterator[Any]:
        packets = self._iterate_mp3_packets() if self._format == "mp3" else self._iterate_packets()
        if self._format == "ogg" and self._stream.codec_context.name in ("vorbis", "flac"):
            packets = correct_first_ogg_page(packets)
        try:
            for packet in packets:
                yield from packet.decode()
            yield from later_frames
        except av.FFmpegError as error:
            raise self._create_corruption_error(error.strerror) from error

    def _iterate_samples(self, frames: Iterable[Any]) -> Iterator[Array]:
        """Yield (samples, channels) arrays with a full scale of 1, including the silence between `frames`."""
        for frame in frames:
            samples = _get_frame_samples(frame)
            start_index = round(self._timeline.position_seconds * frame.sample_rate)
            gap_sample_count = self._timeline.advance(frame)
            check_sample_range(self.name, samples, start_index + gap_sample_count, frame.sample_rate)
            for remaining_count in range(gap_sample_count, 0, -BLOCK_SAMPLES):
                yield np.zeros((min(remaining_count, BLOCK_SAMPLES), samples.shape[1]), np.float32)
            yield scale_to_float(samples)

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield (samples,) mono blocks at `rate`."""
        return map(ChannelMixer().mix_block, self.iterate_multichannel_blocks())

    def iterate_multichannel_blocks(self) -> Iterator[Array]:
        """Yield (samples, channels) blocks at `rate`. The parts of a concatenated file may differ in channel count."""
        frames = chain([self._first_frame], self._frames)
        for (rate, channel_count), part in groupby(frames, lambda frame: (frame.sample_rate, frame.layout.nb_channels)):
            blocks = resample_blocks(_coalesce_blocks(self._iterate_samples(part)), rate, self.rate, channel_count)
            while (block := defer_signals()(next)(blocks, None)) is not None:  # PyAV may discard a Ctrl-C
                yield block
        # A video track may be longer than the audio, and a recorder's clock may skip.
        uses_packet_times = self._format in ("matroska", "mov")
        seconds = self._demuxed_seconds if uses_packet_times else self._timeline.position_seconds
        if seconds < self.declared_seconds - DURATION_TOLERANCE_SECONDS:
            raise VctoolError(
                f"{self.name}: truncated or damaged: {seconds:.1f} of {self.declared_seconds:.1f} s are present"
            )

    def read_audio(self, first_seconds: float | None = None) -> Audio:
        """Decode the whole track, or stop after the block that reaches `first_seconds`."""
        blocks = []
        seconds = 0.0
        declared_seconds = self.declared_seconds - self._timeline.origin_seconds
        for block in self.iterate_blocks():
            blocks.append(block)
            seconds += len(block) / self.rate
            if first_seconds is None and max(seconds, declared_seconds) > MAX_WHOLE_FILE_SECONDS + 1:
                raise VctoolError(f"{self.name}: longer than the one hour that can be analysed at once; split it")
            if first_seconds is not None and seconds >= first_seconds:
                break
        return Audio(np.concatenate(blocks), self.rate)


def _get_frame_samples(frame: Any) -> Array:
    """Return the (samples, channels) array of `frame`, in its own dtype."""
    dtype = SAMPLE_DTYPES[frame.format.packed.name]
    width = 1 if frame.format.is_planar else frame.layout.nb_channels
    return np.hstack([np.frombuffer(plane, dtype, frame.samples * width).reshape(-1, width) for plane in frame.planes])


def _coalesce_blocks(blocks: Iterable[Array]) -> Iterator[Array]:
    """Concatenate `blocks` until each, except the last, has at least BLOCK_SAMPLES."""
    buffer = []
    sample_count = 0
    for block in blocks:
        buffer.append(block)
        if (sample_count := sample_count + len(block)) >= BLOCK_SAMPLES:
            yield np.concatenate(buffer)
            buffer = []
            sample_count = 0
    if buffer:
        yield np.concatenate(buffer)


def resample_blocks(blocks: Iterable[Array], input_rate: int, output_rate: int, channel_count: int) -> Iterator[Array]:
    """Yield the float32 (samples, `channel_count`) `blocks` at `output_rate` Hz."""
    if input_rate == output_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(input_rate, output_rate, channel_count)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.zeros((0, channel_count), np.float32), last=True)


def get_display_name(path: Path) -> str:
    """Return the name of `path` for messages."""
    return "standard input" if path == STREAM else str(path)


@contextmanager
def open_seekable(path: Path) -> Generator[IO[bytes]]:
    """Open a file, or a temporary copy of a stream. The handle has no name, so FFmpeg probes its content."""
    with ExitStack() as stack:
        try:
            source = sys.stdin.buffer if path == STREAM else stack.enter_context(path.open("rb", 0))
            if path == STREAM or not source.seekable():
                pipe = source
                source = stack.enter_context(tempfile.TemporaryFile(buffering=0))
                shutil.copyfileobj(pipe, source)
        except OSError as error:
            raise VctoolError(f"{get_display_name(path)}: {error.strerror}") from error
        yield stack.enter_context(os.fdopen(os.dup(source.fileno()), "rb"))


def open_container(handle: Any, name: str, format_name: str | None = None, **options: str) -> Any:
    """Open the seekable `handle` from its start as a PyAV container, with FFmpeg's `options`."""
    # With no protocol allowed, a playlist cannot make FFmpeg open other files or addresses.
    options |= {"protocol_whitelist": "none"}
    handle.seek(0)
    try:
        return av.open(handle, "r", format_name, container_options=options)
    except (av.FFmpegError, OSError) as error:
        raise VctoolError(f"{name}: not audio, or truncated or damaged; raw PCM needs --raw-rate") from error


def _open_audio_container(handle: IO[bytes], name: str, raw: RawFormat | None, wav_part: WavPart | None) -> Any:
    options = {"max_probe_packets": "2"}
    format_name = None
    if raw:
        format_name = RAW_FORMATS[raw.encoding]
        options["sample_rate"] = str(raw.rate)
    elif wav_part:
        format_name = "wav"
        options["skip_initial_bytes"] = str(wav_part.offset)
        options["ignore_length"] = str(int(wav_part.has_stale_size))
    return open_container(handle, name, format_name, **options)


def _decode_wav_parts(handle: IO[bytes], name: str, parts: list[WavPart]) -> Generator[Any]:
    for part in parts:
        with _open_audio_container(handle, name, None, part) as container:
            yield from container.decode(container.streams.audio)


@contextmanager
def open_reader(handle: IO[bytes], name: str, raw: RawFormat | None = None) -> Generator[AudioReader]:
    """Start a pass over `handle`, from `open_seekable`. `name` is for messages."""
    if not handle.seek(0, os.SEEK_END):
        raise VctoolError(f"{name}: empty file")
    if not raw and is_truncated(handle):
        raise VctoolError(f"{name}: truncated or damaged: part of its audio is missing")
    wav_parts = [] if raw else find_wav_parts(handle, name)
    with (
        _open_audio_container(handle, name, raw, wav_parts[0] if wav_parts else None) as container,
        closing(_decode_wav_parts(handle, name, wav_parts[1:])) as later_frames,
    ):
        yield AudioReader(name, container, later_frames)


def read_audio(path: Path, raw: RawFormat | None = None, *, first_seconds: float | None = None) -> Audio:
    """Decode the file at `path` to mono, or about its `first_seconds`."""
    with open_seekable(path) as handle, open_reader(handle, get_display_name(path), raw) as reader:
        return reader.read_audio(first_seconds)
