"""Positions of decoded audio frames in time, so that a late start or a gap is read as silence."""

import math
from collections.abc import Iterator
from typing import Any

import av
from av.stream import Disposition

from vctool.errors import VctoolError

# In other formats, FFmpeg derives timestamps by counting samples.
TIMESTAMPED_FORMATS = {"asf", "flv", "matroska", "mov", "mpeg", "mpegts", "mxf", "ogg"}
DISCONTINUOUS_FORMATS = {"mpeg", "mpegts"}  # their clock may restart at any value
DISCONTINUITY_SECONDS = 10.0  # FFmpeg's dts_delta_threshold
JITTER_SECONDS = 0.1  # FFmpeg's min_hard_comp
RESTART_SECONDS = 1.0  # a larger step backwards is the start of a concatenated file
MAX_GAP_SECONDS = 3600


class Timeline:
    """A decoder's position. Time 0 is the container's start if it has video, or else the first audio frame."""

    def __init__(self, name: str, container: Any, first_frame: Any) -> None:
        self._name = name
        self._format = container.format.name.partition(",")[0]
        self.position_seconds = 0.0
        self.origin_seconds: float = first_frame.time or 0.0
        has_video = any(Disposition.attached_pic not in stream.disposition for stream in container.streams.video)
        if has_video and container.start_time is not None:
            self.origin_seconds = min(self.origin_seconds, container.start_time / av.time_base)

    def advance(self, frame: Any) -> int:
        """Move to the end of `frame`, and return the number of silent samples that precede it."""
        gap_sample_count = round(self._measure_gap(frame.time) * frame.sample_rate)
        self.position_seconds += (gap_sample_count + frame.samples) / frame.sample_rate
        return gap_sample_count

    def _measure_gap(self, timestamp: float | None) -> float:
        if timestamp is None or self._format not in TIMESTAMPED_FORMATS:
            return 0.0
        gap_seconds = timestamp - self.origin_seconds - self.position_seconds
        is_discontinuous = self._format in DISCONTINUOUS_FORMATS and self.position_seconds > 0
        if not -RESTART_SECONDS < gap_seconds < (DISCONTINUITY_SECONDS if is_discontinuous else math.inf):
            self.origin_seconds += gap_seconds
            return 0.0
        if gap_seconds > MAX_GAP_SECONDS:
            raise VctoolError(
                f"{self._name}: damaged at {self.position_seconds:.1f} s: its timestamps jump by {gap_seconds:.0f} s"
            )
        return gap_seconds if gap_seconds > JITTER_SECONDS or not self.position_seconds else 0.0


def correct_first_ogg_page(packets: Iterator[Any]) -> Iterator[Any]:
    """FFmpeg times the first page of Vorbis or FLAC from 0, so a late start would look like a gap after that page."""
    first_page: list[Any] = []
    for packet in packets:
        if first_page and packet.pos != first_page[0].pos:
            if packet.pts is not None and first_page[-1].pts is not None:
                offset = max(0, packet.pts - first_page[-1].pts - (first_page[-1].duration or 0))
                for earlier_packet in first_page:
                    earlier_packet.pts = (earlier_packet.pts or 0) + offset
            first_page.append(packet)
            break
        first_page.append(packet)
    yield from first_page
    yield from packets
