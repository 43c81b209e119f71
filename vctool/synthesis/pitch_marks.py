"""Pitch marks at a fixed phase of the fundamental, so that periods from different recordings are aligned."""

from collections.abc import Sequence

import numpy as np
import soxr

from vctool.arrays import Array, select_even_indices
from vctool.audio.waveform import Audio, compute_block_power
from vctool.dsp.trajectory import smooth_frames
from vctool.features.f0 import interpolate_log_f0
from vctool.features.types import Features

SAMPLE_RATE = 2000  # of the phase analysis
PHASE_BIN_COUNT = 32
WINDOW_PERIODS = 3  # length of the demodulation window
MARK_DELAY_PERIODS = 0.1  # after the glottal closure, so that a grain contains more of the decay


def count_fundamental_cycles(waveform: Array, features: Features) -> Array:
    """Return the elapsed periods of `waveform` at SAMPLE_RATE. The fractional part is the fundamental's phase."""
    analysis = features.analysis
    log_f0 = interpolate_log_f0(features.f0_hz, np.log(150.0))
    downsampled = soxr.resample(waveform, analysis.sample_rate, SAMPLE_RATE)
    frames = np.arange(len(downsampled)) * (1000 / SAMPLE_RATE / analysis.frame_period_ms)
    cycles = np.cumsum(np.exp(np.interp(frames, np.arange(len(log_f0)), smooth_frames(log_f0, 1)))) / SAMPLE_RATE
    window = np.hanning(min(len(downsampled), int(WINDOW_PERIODS * SAMPLE_RATE / np.exp(np.median(log_f0)))))
    offset = np.unwrap(np.angle(np.convolve(downsampled * np.exp(-2j * np.pi * cycles), window, "same")))
    return np.maximum.accumulate(cycles + offset / (2 * np.pi))


def compute_closure_histogram(waveform: Array, features: Features, cycles: Array) -> Array:
    """Return the (phase bins,) energy of the second difference in voiced frames, which peaks at the glottal closure."""
    sample_rate = features.analysis.sample_rate
    second_difference = Audio(np.diff(waveform, 2, prepend=[0, 0]), sample_rate)
    curvature = compute_block_power(second_difference, 1 / SAMPLE_RATE)[: len(cycles)]
    frames = np.minimum(
        np.arange(len(curvature)) * 1000 / SAMPLE_RATE / features.analysis.frame_period_ms, len(features.f0_hz) - 1
    )
    active = features.active_voiced[frames.round().astype(int)]
    curvature /= smooth_frames(curvature, SAMPLE_RATE // 80) + 1e-12
    return np.bincount(
        (cycles[: len(curvature)][active] % 1 * PHASE_BIN_COUNT).astype(int) % PHASE_BIN_COUNT,
        curvature[active],
        PHASE_BIN_COUNT,
    )


def find_pitch_marks(waveforms: Sequence[Array], recordings: Sequence[Features]) -> list[Array]:
    """Return each recording's marks, as fractional sample indices. They continue through unvoiced frames."""
    cycles = [
        count_fundamental_cycles(waveform.astype(np.float32), features)
        for waveform, features in zip(waveforms, recordings, strict=True)
    ]
    histogram = sum(
        compute_closure_histogram(waveforms[index].astype(np.float32), recordings[index], cycles[index])
        for index in select_even_indices(len(waveforms), 12)
    )
    mark_phase = ((np.argmax(histogram) + 0.5) / PHASE_BIN_COUNT + MARK_DELAY_PERIODS) % 1
    scale = recordings[0].analysis.sample_rate / SAMPLE_RATE
    return [
        scale * np.interp(np.arange(np.ceil(phase[0]), phase[-1] - 1) + mark_phase, phase, np.arange(len(phase)))
        for phase in cycles
    ]
