"""Encoding audio with FFmpeg, into a container that also receives the other streams of the input."""

import heapq
import io
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any, NamedTuple

import av
import numpy as np
from av.stream import Disposition

from vctool.arrays import Array
from vctool.audio.file_adapters import EncodingError, FileCursor, Sink
from vctool.audio.reader import open_container, resample_blocks, select_audio_stream
from vctool.runtime.signals import defer_signals

log = logging.getLogger(__name__)


class MuxedFormat(NamedTuple):
    """FFmpeg's names for a container and its audio encoder, and whether it receives the input's other streams."""

    muxer: str
    encoder: str
    copies_streams: bool


MUXED_FORMATS = {
    "m4a": MuxedFormat("ipod", "aac", False),
    "opus": MuxedFormat("opus", "libopus", False),
    "mp4": MuxedFormat("mp4", "aac", True),
    "mov": MuxedFormat("mov", "aac", True),
    "mkv": MuxedFormat("matroska", "flac", True),
    "webm": MuxedFormat("webm", "libopus", True),
}
CHANNEL_LAYOUTS = "mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1"
MAX_CHANNEL_BIT_RATES = {"aac": 128_000, "libopus": 96_000}
# FFmpeg 9.1's other AAC coders, nmr and twoloop, can loop for ever when sound follows digital silence.
ENCODER_OPTIONS = {"aac": {"aac_coder": "fast"}}
MAX_BITS_PER_SAMPLE = 3
COPIED_STREAM_TAGS = "language", "title", "filename", "mimetype"


class AudioFormat(NamedTuple):
    """The format of an output file. `container` is its usual extension, and `encoding` is as for `--encoding`."""

    rate: int
    channel_count: int
    container: str
    encoding: str


@dataclass(frozen=True)
class SourceContainer:
    """The file that the audio came from. `origin_seconds` is the timestamp of the audio's first sample in it."""

    handle: IO[bytes]
    name: str
    origin_seconds: float


def _copy_stream_properties(source: Any, target: Any) -> None:
    target.disposition = source.disposition
    target.metadata.update({key: source.metadata[key] for key in COPIED_STREAM_TAGS if key in source.metadata})


def _add_copied_stream(output: Any, stream: Any) -> Any:
    copy = output.add_stream_from_template(stream, opaque=True)
    _copy_stream_properties(stream, copy)
    # PyAV resets the tag, but it gives the profile of ProRes, and Apple's players need HEVC to keep hvc1.
    is_quicktime = output.format.name in ("mp4", "mov") and stream.container.format.name.startswith("mov,")
    if is_quicktime and stream.type == "video" and Disposition.attached_pic not in stream.disposition:
        copy.codec_context.codec_tag = stream.codec_context.codec_tag
    return copy


def _add_audio_stream(output: Any, audio_format: AudioFormat) -> Any:
    rate, channel_count, container, encoding = audio_format
    encoder = MUXED_FORMATS[container].encoder
    supported_rates = sorted(av.Codec(encoder, "w").audio_rates or [rate])
    output_rate = next((item for item in supported_rates if item >= rate), supported_rates[-1])
    stream = output.add_stream(
        encoder, output_rate, ENCODER_OPTIONS.get(encoder), layout=CHANNEL_LAYOUTS[channel_count - 1]
    )
    if encoder == "flac":
        stream.codec_context.format = "s16" if encoding == "pcm16" else "s32"
    else:
        channel_bit_rate = min(MAX_CHANNEL_BIT_RATES[encoder], MAX_BITS_PER_SAMPLE * rate)
        stream.codec_context.bit_rate = channel_count * channel_bit_rate
    return stream


def _can_hold_stream(audio_format: AudioFormat, stream: Any) -> bool:
    """A muxer validates its streams only when it writes a header, so this writes one to memory."""
    if Disposition.attached_pic in stream.disposition and audio_format.container != "mp4":
        return False
    try:
        with av.open(io.BytesIO(), "w", MUXED_FORMATS[audio_format.container].muxer) as trial:
            _add_audio_stream(trial, audio_format)
            _add_copied_stream(trial, stream)
            trial.start_encoding()
    except av.FFmpegError, ValueError:
        return False
    return True


def _check_copied_stream(name: str, audio_format: AudioFormat, stream: Any) -> bool:
    """Return whether `stream` of the input `name` can be copied. Losing a picture or a sound is an EncodingError."""
    if _can_hold_stream(audio_format, stream):
        return True
    container = audio_format.container
    description = " ".join(filter(None, [stream.name, stream.type, "stream"]))
    if Disposition.attached_pic in stream.disposition:
        description = "cover art"
    elif stream.type in ("video", "audio"):
        raise EncodingError(f"{container} cannot hold the {description} of {name}; use mkv or the input's format")
    log.warning("%s: %s cannot hold its %s, which is omitted", name, container, description)
    return False


def _encode_packets(stream: Any, blocks: Iterable[Array], rate: int) -> Iterator[Any]:
    context = stream.codec_context
    position = 0
    for block in resample_blocks(blocks, rate, context.sample_rate, context.layout.nb_channels):
        if len(block):
            interleaved = np.ascontiguousarray(block, np.float32).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", context.layout.name)
            frame.sample_rate = context.sample_rate
            frame.time_base = Fraction(1, context.sample_rate)
            frame.pts = position
            position += len(block)
            yield from stream.encode(frame)
    yield from stream.encode(None)


def _copy_packets(source: Any, copies: Mapping[int, Any], origin_seconds: float) -> Iterator[Any]:
    """Yield the packets of the streams whose indices are in `copies`, with `origin_seconds` moved to time 0."""
    packets = source.demux()
    while (packet := defer_signals()(next)(packets, None)) is not None:
        if packet.size and packet.stream.index in copies:
            offset = round(origin_seconds / float(packet.time_base))
            packet.pts = None if packet.pts is None else packet.pts - offset
            packet.dts = None if packet.dts is None else packet.dts - offset
            packet.stream = copies[packet.stream.index]
            yield packet


def _shift_chapters(chapters: Iterable[Any], origin_seconds: float) -> Iterator[Any]:
    for chapter in chapters:
        offset = round(origin_seconds / float(chapter["time_base"]))
        yield chapter | {key: max(0, chapter[key] - offset) for key in ("start", "end")}


def _get_packet_seconds(packet: Any) -> float:
    return float((packet.dts or 0) * packet.time_base)


def _add_streams(
    output: Any, audio_format: AudioFormat, source: SourceContainer | None, stack: ExitStack
) -> tuple[Any, Iterable[Any]]:
    """Add the streams and chapters in the order of `source`. Return the audio stream and the packets to copy."""
    if source is None:
        return _add_audio_stream(output, audio_format), ()
    demuxer = stack.enter_context(open_container(FileCursor(source.handle), source.name, fflags="+genpts"))
    output.set_chapters(list(_shift_chapters(demuxer.chapters(), source.origin_seconds)))
    replaced_index = select_audio_stream(demuxer).index
    copies_streams = MUXED_FORMATS[audio_format.container].copies_streams
    streams = {}
    for stream in demuxer.streams:
        if stream.index == replaced_index:
            streams[stream.index] = _add_audio_stream(output, audio_format)
            _copy_stream_properties(stream, streams[stream.index])
        elif copies_streams and _check_copied_stream(source.name, audio_format, stream):
            streams[stream.index] = _add_copied_stream(output, stream)
    audio_stream = streams.pop(replaced_index)
    return audio_stream, _copy_packets(demuxer, streams, source.origin_seconds) if streams else ()


def mux_audio(
    handle: IO[bytes],
    blocks: Iterable[Array],
    audio_format: AudioFormat,
    tags: Mapping[str, str],
    source: SourceContainer | None,
) -> None:
    """Encode (samples, channels) `blocks` into `handle`, in place of the audio track that was read from `source`."""
    muxer = MUXED_FORMATS[audio_format.container].muxer
    try:
        with closing(Sink(handle)) as sink, ExitStack() as stack:
            with defer_signals():
                # bitexact omits random ids and version strings, so that equal audio gives equal files.
                output = av.open(sink, "w", muxer, container_options={"fflags": "+bitexact"})
                stack.callback(defer_signals()(output.close))
                output.metadata.update(tags)
                audio_stream, copied_packets = _add_streams(output, audio_format, source, stack)
            encoded_packets = _encode_packets(audio_stream, blocks, audio_format.rate)
            for packet in heapq.merge(encoded_packets, copied_packets, key=_get_packet_seconds):
                with defer_signals():
                    output.mux(packet)
                sink.raise_error()
    except av.FFmpegError as error:
        raise EncodingError(f"cannot write: {error.strerror}") from error
    sink.raise_error()
