"""Pitch-synchronous overlap-add (PSOLA) of the selected units at the target F0."""

from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.dsp.filtering import apply_fractional_delay
from vctool.features.f0 import F0_LIMITS_HZ, interpolate_log_f0
from vctool.features.types import Features
from vctool.synthesis.unit_selection import Units

MAX_HALF_WINDOW_SECONDS = 0.018
BLOCK_GRAINS = 256


@dataclass(frozen=True)
class PsolaOptions:
    """Tuned values of the grains. A half window is the part before or after a grain's centre.

    Attributes:
        unvoiced_rate_hz: Rate of grains in unvoiced frames.
        max_target_periods: Maximum half window, in periods of the target F0.
        max_unit_periods: Maximum half window in periods of the unit's F0, so that a grain has one pulse.
        min_target_periods: Minimum half window, in periods of the target F0.
    """

    unvoiced_rate_hz: float = 200.0
    max_target_periods: float = 1.3
    max_unit_periods: float = 1.2
    min_target_periods: float = 0.6


OPTIONS = PsolaOptions()


def _compute_synthesis_marks(target: Features, length: int) -> Array:
    """Return the fractional sample index of each grain: one for each period, and evenly spaced where unvoiced."""
    analysis = target.analysis
    frames = np.arange(len(target.f0_hz))
    grid = np.arange(0, length + 2000, 8)
    positions = grid / analysis.samples_per_frame
    voiced = target.voiced[np.minimum(positions.round().astype(int), frames[-1])]
    f0_hz = np.exp(np.interp(positions, frames, interpolate_log_f0(target.f0_hz))).clip(*F0_LIMITS_HZ)
    cycles = np.cumsum(np.where(voiced, f0_hz, OPTIONS.unvoiced_rate_hz)) * 8 / analysis.sample_rate
    return np.interp(np.arange(-1, int(cycles[-1])), cycles, grid)


def _find_nearest_marks(marks: Array, positions: Array, low: Array, high: Array) -> Array:
    """Return the mark nearest each of `positions`, or the next nearest if that one is outside `low` to `high`."""
    after = np.searchsorted(marks, positions).clip(1, len(marks) - 1)
    earlier = marks[after - 1]
    later = marks[after]
    return np.where(((positions - earlier < later - positions) & (earlier > low)) | (later > high), earlier, later)


def _extract_grains(waveform: Array, centres: Array, half_windows: Array, periodic: Array, radius: int) -> Array:
    """Return (grains, 2 * `radius` + 1) Hann-windowed grains of `waveform` at the fractional `centres`.

    `half_windows` is (grains, 2), before and after each centre. The mean is removed from the `periodic` grains, as
    low-frequency noise would otherwise be modulated at the F0.
    """
    offsets = np.arange(-radius, radius + 1)
    spans = offsets.astype(np.float32) - (centres % 1).astype(np.float32)[:, None]
    spans /= np.where(spans < 0, half_windows[:, :1], half_windows[:, 1:])
    rows = waveform.take(centres.astype(int)[:, None] + offsets, mode="clip").astype(np.float32)
    windows = np.square(np.cos(np.float32(np.pi / 2) * spans.clip(-1, 1)))
    return (rows - (np.einsum("ij,ij->i", rows, windows) / windows.sum(axis=1) * periodic)[:, None]) * windows


def overlap_add_units(units: Units, path: Array, target: Features, length: int) -> Array:
    """Return `length` samples at the analysis rate, with the F0 of `target`, made from the units on `path`.

    `path` has an inventory frame index for every `units.step`th frame of `target`. Joins are cross-faded over a step.
    """
    inventory = units.inventory
    step = units.step
    sample_rate = target.analysis.sample_rate
    samples_per_frame = target.analysis.samples_per_frame
    times = _compute_synthesis_marks(target, length)
    periods = np.column_stack([np.diff(times)[:-1], np.diff(times)[1:]]).clip(min=1)
    times = times[1:-1]
    positions = np.minimum(times / samples_per_frame, len(target.f0_hz) - 1)
    steps = (positions // step).astype(int)
    fade = (positions / step - steps) * (path[steps + 1] != path[steps] + step)

    # Each mark gets a grain from the current unit and, at a join, one from the following unit.
    current = np.flatnonzero(times < length + samples_per_frame)
    following = np.flatnonzero((fade > 0) & (times < length))
    weights = np.concatenate([1 - fade[current], fade[following]])
    steps = np.concatenate([steps[current], steps[following] + 1])
    times, periods, positions = (
        np.concatenate([track[current], track[following]]) for track in (times, periods, positions)
    )
    unit_frames = path[steps]
    low = units.first_frames[unit_frames] * samples_per_frame
    high = (units.last_frames[unit_frames] + 1) * samples_per_frame
    centres = np.clip(
        (unit_frames - steps * step) * samples_per_frame + times, low + samples_per_frame, high - samples_per_frame
    )
    offsets = (centres / samples_per_frame).round().astype(int) - unit_frames
    unit_f0_hz = inventory.f0_hz[units.clip_to_fragment(unit_frames, offsets)].astype(float)
    periodic = target.voiced[positions.round().astype(int)] & (unit_f0_hz > 0)
    unit_periods = sample_rate / np.maximum(unit_f0_hz, 1)

    inside = np.clip(centres, low + periods[:, 0], high - periods[:, 1])
    marks = _find_nearest_marks(inventory.pitch_marks, inside, low + periods[:, 0] / 2, high - periods[:, 1] / 2)
    centres = np.where(periodic, marks, centres)
    half_windows = np.minimum(
        OPTIONS.max_target_periods * periods,
        np.maximum(OPTIONS.max_unit_periods * unit_periods[:, None], OPTIONS.min_target_periods * periods),
    )
    half_windows = np.where(periodic[:, None], half_windows, periods)
    half_windows = half_windows.clip(max=MAX_HALF_WINDOW_SECONDS * sample_rate).astype(np.float32)
    weights = np.where(periodic, weights, np.sqrt(weights)).astype(np.float32)  # noise adds in power

    margin = int(MAX_HALF_WINDOW_SECONDS * sample_rate) + 16
    samples = np.zeros(length + 8 * margin, np.float32)
    for block in np.array_split(half_windows.max(axis=1).argsort(), 1 + len(times) // BLOCK_GRAINS):
        radius = int(half_windows[block].max()) + 4
        grains = _extract_grains(inventory.waveform, centres[block], half_windows[block], periodic[block], radius)
        rows = grains * weights[block, None]
        starts = times[block] - centres[block] % 1 - radius + margin
        for start, row in zip(starts.astype(int).tolist(), apply_fractional_delay(rows, starts % 1), strict=True):
            samples[start : start + len(row)] += row
    return samples[margin : margin + length]
