"""F0 tracking by SwiftF0, DIO, Harvest or RAPT, or by autocorrelation for an electrolarynx."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.dsp.native_imports import pysptk, pyworld
from vctool.dsp.trajectory import dilate_mask
from vctool.features.constant_f0 import track_constant_f0
from vctool.features.f0 import interpolate_log_f0
from vctool.features.swift_f0 import STEP_SECONDS, estimate_f0_and_confidence
from vctool.features.types import MIN_F0_HZ, Analysis, Profile

DIO_RATE = 4000  # DIO only finds candidates, which StoneMask refines at the full rate
RAPT_RATE = 16000
RAPT_HOP = 80
FRICATIVE_SPLIT_HZ = 4000  # a frame with more power above this frequency than below is unvoiced


@dataclass(frozen=True)
class TrackingOptions:
    """Tuned values of the SwiftF0 tracker and its refinement by DIO.

    Attributes:
        high_confidence: Confidence above which a step is voiced.
        low_confidence: Confidence above which a step is voiced if it is continuous with a high-confidence one.
        max_jump_octaves: Maximum F0 change between continuous steps.
        edge_ms: Margin around the ends of a voiced span, in which DIO may differ more.
        max_difference_octaves: Maximum difference at which DIO's F0 is used there. Elsewhere it is a quarter of this.
        search_range_ratios: Factors on the 10th and 90th percentile of F0 that give DIO's search range.
    """

    high_confidence: float = 0.5
    low_confidence: float = 0.2
    max_jump_octaves: float = 0.2
    edge_ms: float = 25
    max_difference_octaves: float = 0.4
    search_range_ratios: tuple[float, float] = 0.7, 1.5


OPTIONS = TrackingOptions()


def _get_explicit_limits(profile: Profile) -> list[float | None]:
    """Return the F0 floor and ceiling in Hz, each None unless the user set it."""
    return [getattr(profile, name) if name in profile.given else None for name in ("f0_floor_hz", "f0_ceiling_hz")]


def _track_swift(samples: Array, sample_rate: int, times: Array, profile: Profile) -> Array:
    """Return SwiftF0's F0 in Hz at `times` seconds, with voicing decided by hysteresis on its confidence."""
    f0_hz, confidence = estimate_f0_and_confidence(Audio(samples, sample_rate), *_get_explicit_limits(profile))
    octaves = np.log2(f0_hz)
    positions = times / STEP_SECONDS
    candidates = confidence > OPTIONS.low_confidence
    jumps = np.abs(np.diff(octaves, prepend=octaves[0])) > OPTIONS.max_jump_octaves
    breaks = np.diff(candidates, prepend=False) | jumps
    run_indices = np.cumsum(breaks)
    voiced = candidates & np.isin(run_indices, run_indices[confidence > OPTIONS.high_confidence])
    before = np.minimum(positions.astype(int), len(octaves) - 1)
    nearest = np.minimum(positions.round().astype(int), len(octaves) - 1)
    after = np.minimum(before + 1, len(octaves) - 1)
    interpolated = np.interp(positions, np.arange(len(octaves)), octaves)
    return 2 ** np.where(run_indices[before] == run_indices[after], interpolated, octaves[nearest]) * voiced[nearest]


def _refine_with_dio(coarse_f0_hz: Array, samples: Array, times: Array, analysis: Analysis, profile: Profile) -> Array:
    """Replace `coarse_f0_hz` by DIO's estimate wherever the two agree.

    SwiftF0's step is too long for the fast F0 movements at voicing onsets and offsets, which are characteristic of a
    speaker. DIO searches only the range that SwiftF0 found.
    """
    if not coarse_f0_hz.any():
        return coarse_f0_hz
    sample_rate = analysis.world_rate
    low_hz, high_hz = np.percentile(coarse_f0_hz[coarse_f0_hz > 0], [10, 90]) * OPTIONS.search_range_ratios
    floor_hz, ceiling_hz = _get_explicit_limits(profile)
    low_hz = max(low_hz, floor_hz or MIN_F0_HZ)
    high_hz = max(min(high_hz, ceiling_hz or DIO_RATE / 4), 1.05 * low_hz)
    refined_f0_hz = pyworld.dio(
        samples, sample_rate, low_hz, high_hz, frame_period=analysis.frame_period_ms, speed=sample_rate // DIO_RATE
    )[0]
    refined_f0_hz = pyworld.stonemask(
        samples,
        refined_f0_hz * dilate_mask(coarse_f0_hz > 0, analysis.count_frames(OPTIONS.edge_ms)),
        times,
        sample_rate,
    )
    difference_octaves = np.abs(np.log2(np.maximum(refined_f0_hz, 1)) - interpolate_log_f0(coarse_f0_hz) / np.log(2))
    inside = ~dilate_mask(coarse_f0_hz == 0, analysis.count_frames(OPTIONS.edge_ms))
    return np.where(
        difference_octaves < OPTIONS.max_difference_octaves * np.where(inside, 0.25, 1), refined_f0_hz, coarse_f0_hz
    )


def _track_rapt(samples: Array, sample_rate: int, times: Array, profile: Profile) -> Array:
    """Return RAPT's F0 in Hz at `times` seconds.

    RAPT needs 16-bit amplitudes and several windows of input. It draws its dither in pairs, so an odd sample count
    would change the next recording's result.
    """
    samples = Audio(samples, sample_rate).resample_to(RAPT_RATE)
    padded = np.pad(samples * 32768, (0, RAPT_RATE // 4 + len(samples) % 2)).astype(np.float32)
    f0_hz = pysptk.rapt(padded, RAPT_RATE, RAPT_HOP, min=profile.f0_floor_hz, max=profile.f0_ceiling_hz)
    return f0_hz[np.round(times * RAPT_RATE / RAPT_HOP).astype(int)].astype(np.float64)


def track_pitch(samples: Array, analysis: Analysis, profile: Profile, *, refine: bool = True) -> Array:
    """Return the (frames,) F0 in Hz at each multiple of the frame period, 0 where unvoiced.

    `samples` are at `analysis.world_rate`. `refine` adds DIO to SwiftF0, and StoneMask to DIO and RAPT.
    """
    sample_rate = analysis.world_rate
    period_ms = analysis.frame_period_ms
    times = np.arange(int(1000 * len(samples) / sample_rate / period_ms) + 1) * period_ms / 1000
    if profile.electrolarynx_f0_hz:
        return track_constant_f0(samples, sample_rate, times)
    options = {"f0_floor": profile.f0_floor_hz, "f0_ceil": profile.f0_ceiling_hz, "frame_period": period_ms}
    if analysis.tracker == "harvest":
        return pyworld.harvest(samples, sample_rate, **options)[0]
    if analysis.tracker == "swift":
        coarse_f0_hz = _track_swift(samples, sample_rate, times, profile)
        return _refine_with_dio(coarse_f0_hz, samples, times, analysis, profile) if refine else coarse_f0_hz
    if analysis.tracker == "rapt":
        coarse_f0_hz = _track_rapt(samples, sample_rate, times, profile)
    else:
        coarse_f0_hz = pyworld.dio(samples, sample_rate, speed=sample_rate // DIO_RATE, **options)[0]
    return pyworld.stonemask(samples, coarse_f0_hz, times[: len(coarse_f0_hz)], sample_rate) if refine else coarse_f0_hz


def devoice_fricatives(f0_hz: Array, envelope: Array, frequencies_hz: Array, edge_bin: int, profile: Profile) -> Array:
    """Set `f0_hz` to 0 in frames whose (frames, bins) `envelope` is a fricative's. The band ends at `edge_bin`.

    A tracker sometimes follows hum under a fricative. D4C's voicing test would also devoice bright vowels.
    """
    if profile.electrolarynx_f0_hz:
        return f0_hz
    split_bin = int(np.searchsorted(frequencies_hz, FRICATIVE_SPLIT_HZ))
    low_power = envelope[:, :split_bin].sum(axis=1)
    high_power = envelope[:, split_bin : max(edge_bin, 2 * split_bin)].sum(axis=1)
    return f0_hz * (low_power >= high_power)
