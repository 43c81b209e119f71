"""F0 estimation by SwiftF0, a small network that needs no narrow search range."""

from functools import cache
from typing import Any

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.dsp.trajectory import shift_frames

TRACKER_RATE = 16000
STEP_SECONDS = 0.016
MIN_RANGE_RATIO = 1.05  # of the ceiling to the floor
CHUNK_SECONDS = 8


@cache
def _load_detector() -> Any:
    from swift_f0 import SwiftF0  # slow to import, and not needed for feature files

    return SwiftF0(threads=1, spin=False)


def estimate_f0_and_confidence(
    audio: Audio, floor_hz: float | None = None, ceiling_hz: float | None = None
) -> tuple[Array, Array]:
    """Return the (steps,) F0 in Hz and confidence of `audio`, every STEP_SECONDS.

    Confidence is from 0 to 1, and above 0.5 in voiced speech. `floor_hz` and `ceiling_hz` limit the search.
    """
    samples = np.pad(audio.resample_to(TRACKER_RATE), (0, round(STEP_SECONDS * TRACKER_RATE)))
    ceiling_hz = ceiling_hz and max(ceiling_hz, MIN_RANGE_RATIO * (floor_hz or 0))
    samples /= np.abs(samples).max() or 1
    if (chunk_count := 1 + len(samples) // (CHUNK_SECONDS * TRACKER_RATE)) == 1:
        results = [_load_detector().detect(samples, TRACKER_RATE, floor_hz, ceiling_hz)]
    else:  # chunks give the same result in far less memory
        stream = _load_detector().stream(floor_hz, ceiling_hz)
        results = [
            *(stream.push(chunk, TRACKER_RATE) for chunk in np.array_split(samples, chunk_count)),
            stream.flush(),
        ]
    f0_hz = np.concatenate([result.pitch_hz for result in results])
    return f0_hz, np.concatenate([result.confidence for result in results])


def compute_glide_semitones(f0_hz: Array) -> Array:
    """Return the absolute change of the (steps,) `f0_hz` over the 64 ms around each step."""
    return 12 * np.abs(np.log2(shift_frames(f0_hz, 2) / shift_frames(f0_hz, -2)))
