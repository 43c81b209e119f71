"""Running a stream between two sound devices, or between two pipes."""

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import numpy as np

from vctool.arrays import Array
from vctool.audio.signatures import SIGNATURE_BYTES, detect_file_format
from vctool.errors import UsageError, VctoolError
from vctool.features.causal_analysis import HOP_SECONDS, get_hop_length
from vctool.streaming.devices import Device, find_device_pair, load_portaudio, open_device_stream
from vctool.streaming.stream import Stream

log = logging.getLogger(__name__)
PIPE_DTYPES = {"pcm16": "<i2", "pcm32": "<i4", "float": "<f4"}
READ_BYTES = 8192
METER_SECONDS = 0.1
METER_WIDTH = 12
BUFFER_SECONDS = 0.02
MAX_QUEUED_HOP_COUNT = 5


def _read_raw_input() -> Iterator[bytes]:
    """Return the chunks of standard input as they arrive. Raise UsageError if it is an audio file."""
    chunks = iter(lambda: os.read(sys.stdin.fileno(), READ_BYTES), b"")
    head = b""
    while len(head) < SIGNATURE_BYTES and (chunk := next(chunks, None)):
        head += chunk
    if file_format := detect_file_format(head):
        raise UsageError(
            f"standard input is in {file_format} format, not headerless samples; "
            "give arecord or sox -t raw, or use vctool convert"
        )
    return chain([head], chunks)


def run_pipe_stream(stream: Stream, encoding: str) -> None:
    """Convert headerless samples of `encoding` from standard input to standard output, flushing after each block."""
    dtype = np.dtype(PIPE_DTYPES[encoding])
    buffer = b""

    def write_samples(samples: Array) -> None:
        scaled = samples if dtype.kind == "f" else np.round(samples * 2.0 ** (8 * dtype.itemsize - 1))
        sys.stdout.buffer.write(scaled.astype(dtype).tobytes())
        sys.stdout.buffer.flush()

    for data in _read_raw_input():
        buffer += data
        complete_length = len(buffer) - len(buffer) % dtype.itemsize
        write_samples(stream.process(np.frombuffer(buffer[:complete_length], dtype)))
        buffer = buffer[complete_length:]
    write_samples(stream.flush())


class DuplexBuffer:
    """The queues between a duplex callback and the thread that converts, which add one hop to the delay.

    A full queue drops its oldest hop, which bounds the delay.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._hop_length = get_hop_length(stream.rate)
        self._capacity = round(stream.delay / HOP_SECONDS) + 2 if stream.by_phrase else MAX_QUEUED_HOP_COUNT
        self._input_hops: deque[Array] = deque(maxlen=self._capacity)
        self._output_hops: deque[Array] = deque(maxlen=self._capacity)
        self._partial_hop = np.zeros(0, np.float32)
        self._peaks = np.zeros(2)  # of the input and the output, since the meters were last formatted
        self._has_input = threading.Event()
        self.overflow_count = 0

    def convert_pending_hops(self) -> None:
        """Wait up to METER_SECONDS for input, pass all that is queued through the stream, and queue its output."""
        self._has_input.wait(METER_SECONDS)
        self._has_input.clear()
        while self._input_hops:
            samples = np.concatenate([self._partial_hop, self._stream.process(self._input_hops.popleft())])
            *hops, self._partial_hop = np.split(samples, range(self._hop_length, len(samples) + 1, self._hop_length))
            # By phrase, the device has already played the silence while the phrase was buffered.
            hops = [hop for hop in hops if hop.any() or not self._stream.by_phrase]
            self.overflow_count += len(self._output_hops) + len(hops) > self._capacity
            self._output_hops.extend(hops)

    def exchange_hops(self, input_block: Array, output_block: Array) -> None:
        """The device callback: queue `input_block` and fill `output_block`. Both are (hop length, 1)."""
        self.overflow_count += len(self._input_hops) == self._capacity
        output_block[:, 0] = self._output_hops.popleft() if self._output_hops else 0
        self._input_hops.append(np.nan_to_num(input_block[:, 0]))
        self._has_input.set()
        self._peaks = np.maximum(self._peaks, [np.abs(input_block).max(), np.abs(output_block).max()])

    def format_meters(self) -> str:
        """Return peak meters from -60 to 0 dB for the input and the output, and reset the peaks."""
        levels_db = 20 * np.log10(self._peaks + 1e-5)
        self._peaks = np.zeros(2)
        bars = ("#" * round(np.interp(level_db, [-60, 0], [0, METER_WIDTH])) for level_db in levels_db)
        return "  ".join(f"{name} [{bar:{METER_WIDTH}}]" for name, bar in zip(("in", "out"), bars, strict=True))


def _find_common_sample_rate(input_device: Device, output_device: Device) -> int:
    library = load_portaudio()
    for sample_rate in (input_device["default_samplerate"], output_device["default_samplerate"]):
        with suppress(library.PortAudioError):
            library.check_input_settings(input_device["index"], 1, samplerate=sample_rate)
            library.check_output_settings(output_device["index"], 1, samplerate=sample_rate)
            return round(sample_rate)
    raise VctoolError(
        f"{input_device['name']} and {output_device['name']} share no sample rate; set both to the same rate"
    )


def run_device_stream(create_stream: Callable[[int], Stream], input_name: str | None, output_name: str | None) -> None:
    """Convert between the named devices until interrupted. `create_stream` takes their common sample rate."""
    input_device, output_device = find_device_pair(input_name, output_name)
    stream = create_stream(_find_common_sample_rate(input_device, output_device))
    duplex_buffer = DuplexBuffer(stream)
    options = {"samplerate": stream.rate, "blocksize": get_hop_length(stream.rate), "latency": BUFFER_SECONDS}
    shows_meters = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    with open_device_stream(
        "Stream", duplex_buffer.exchange_hops, device=(input_device["index"], output_device["index"]), **options
    ) as monitor:
        delay = "a phrase" if stream.by_phrase else f"{1000 * stream.delay:.0f} ms"
        delay += f" + {1000 * (HOP_SECONDS + sum(monitor.stream.latency)):.0f} ms"
        log.info(
            "%s to %s at %d Hz; delay %s. Wear headphones. Ctrl-C stops.",
            input_device["name"],
            output_device["name"],
            stream.rate,
            delay,
        )
        meter_time = time.monotonic()
        try:
            while True:
                duplex_buffer.convert_pending_hops()
                monitor.check_health()
                if shows_meters and time.monotonic() > meter_time + METER_SECONDS:
                    meter_time = time.monotonic()
                    dropout_count = monitor.dropout_count + duplex_buffer.overflow_count
                    line = f"{duplex_buffer.format_meters()}  delay {delay}  dropouts {dropout_count}"
                    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        finally:
            log.info("stopped, with %d dropouts", monitor.dropout_count + duplex_buffer.overflow_count)
