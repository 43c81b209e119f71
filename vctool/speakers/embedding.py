"""Speaker embeddings, from a small time-delay network on log-mel frames. `recipes/speakers` trains it.

Snyder et al., "X-Vectors: Robust DNN Embeddings for Speaker Recognition". Pooling here is a plain sum, so the network
gives a vector for each step, and the embedding of any set of steps is the direction of their sum.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.audio.waveform import Audio
from vctool.dsp.decibels import compute_speech_level_db
from vctool.dsp.filterbanks import build_mel_filters
from vctool.dsp.trajectory import dilate_mask, shift_frames, smooth_frames
from vctool.features.segments import split_blocks

WEIGHTS_PATH = Path(__file__).parents[1] / "pretrained" / "speaker_network.npz"
# The weights depend on these values.
SAMPLE_RATE = 16000
FFT_SIZE = 512
HOP_LENGTH = 320
FRAMES_PER_STEP = 2
STEP_SECONDS = FRAMES_PER_STEP * HOP_LENGTH / SAMPLE_RATE
BAND_COUNT = 48
LEVEL_RADIUS = 8  # frames on each side of the mean power that a frame is divided by
BAND_FLOOR = 1e-5  # relative to that mean power
MIN_SPEECH_LEVEL_DB = -27.0  # relative to the speech level
MIN_SNR_DB = 6.0
MAX_NOISE_THRESHOLD_DB = -12.0  # relative to the speech level, as a recording may have no pause to measure noise in
SILENCE_DB = -100.0  # relative to full scale


class SpeakerVectors(NamedTuple):
    """The network's (steps, dimensions) float16 `vectors`, and the (steps,) `power_db`, every STEP_SECONDS."""

    vectors: Array
    power_db: Array


def compute_power_spectra(audio: Audio) -> Array:
    """Return the (frames, bins) float32 power spectra of `audio`. The frames are a whole number of steps."""
    samples = audio.resample_to(SAMPLE_RATE).astype(np.float32)
    samples -= samples.mean() if len(samples) else 0
    step_length = FRAMES_PER_STEP * HOP_LENGTH
    margin = (FFT_SIZE - HOP_LENGTH) // 2
    padded = np.pad(samples, (margin, margin + step_length - len(samples) % step_length))
    window = (np.hanning(FFT_SIZE) / FFT_SIZE).astype(np.float32)
    return np.square(np.abs(np.fft.rfft(sliding_window_view(padded, FFT_SIZE)[::HOP_LENGTH] * window)))


def build_band_filters(frequency_ratio: float = 1.0) -> Array:
    """Return the (bins, BAND_COUNT) mel filters, for spectra whose frequencies are multiplied by `frequency_ratio`."""
    frequencies_hz = np.fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE) * frequency_ratio
    return build_mel_filters(frequencies_hz, BAND_COUNT, 90, 6700).astype(np.float32)


def compute_step_power_db(band_power: Array) -> Array:
    """Return the (steps,) power of the (frames, bands) `band_power`."""
    return 10 * np.log10(band_power.reshape(-1, FRAMES_PER_STEP * BAND_COUNT).sum(axis=1) + 1e-20)


def compute_network_inputs(band_power: Array) -> Array:
    """Return the (steps, 4 * bands) log power of the four frames around each step, which no gain changes."""
    power = band_power.sum(axis=1)
    mean_power = np.convolve(np.pad(power, LEVEL_RADIUS, "edge"), np.ones(2 * LEVEL_RADIUS + 1, np.float32), "valid")
    relative_power = band_power / (mean_power[:, None] / (2 * LEVEL_RADIUS + 1) + 1e-20)
    frames = (np.log(relative_power + BAND_FLOOR) + 7) / 3
    return np.hstack([shift_frames(frames, offset)[::FRAMES_PER_STEP] for offset in (-1, 0, 1, 2)])


def detect_speech(power_db: Array) -> Array:
    """Return the mask of the steps that are well above the noise floor and near the level of the speech around them."""
    speech_level_db = compute_speech_level_db(power_db)
    noise_threshold_db = np.percentile(power_db, 5) + MIN_SNR_DB
    # One speaker may be much quieter than another, so the reference is the local level, down to a limit.
    local_level_db = 10 * np.log10(np.abs(smooth_frames(10 ** (power_db.astype(float) / 10), 25)) + 1e-20)
    threshold_db = local_level_db.clip(speech_level_db - 12, speech_level_db) + MIN_SPEECH_LEVEL_DB
    min_threshold_db = max(min(noise_threshold_db, speech_level_db + MAX_NOISE_THRESHOLD_DB), SILENCE_DB)
    is_active = power_db > np.maximum(threshold_db, min_threshold_db)
    return is_active & dilate_mask(~dilate_mask(~is_active, 1), 3)  # without isolated clicks


@cache
def _load_weights() -> dict[str, Array]:
    with np.load(WEIGHTS_PATH) as stored:
        return {name: array.astype(np.float32) for name, array in stored.items()}


def run_network(weights: dict[str, Array], inputs: Array) -> Array:
    """Return the (steps, dimensions) vectors for the (steps, inputs) result of `compute_network_inputs`."""

    def apply_layer(name: str, values: Array) -> Array:
        return values @ weights[f"{name}_weight"] + weights[f"{name}_bias"]

    values = np.maximum(apply_layer("input", inputs), 0)
    values = np.maximum(apply_layer("hidden", np.hstack([shift_frames(values, offset) for offset in (-1, 0, 1)])), 0)
    return apply_layer("output", np.maximum(apply_layer("expansion", values), 0))


def compute_speaker_vectors(audio: Audio) -> SpeakerVectors:
    """Return the vectors of up to about a minute of `audio`."""
    band_power = compute_power_spectra(audio) @ build_band_filters()
    vectors = run_network(_load_weights(), compute_network_inputs(band_power))
    return SpeakerVectors(vectors.astype(np.float16), compute_step_power_db(band_power))


def compute_recording_vectors(blocks: Iterable[Array], sample_rate: int) -> SpeakerVectors:
    """Return the vectors of a recording of any length, which arrives as `blocks` of samples."""
    parts = []
    step_count = 0
    for segment in split_blocks(blocks, sample_rate):
        audio = segment.audio
        # A segment is trimmed to start on the recording's grid of steps.
        trimmed = Audio(audio.samples[round(step_count * STEP_SECONDS * sample_rate) - segment.start :], sample_rate)
        stop_seconds = (segment.start + len(audio.samples) - segment.tail) / sample_rate
        length = int(stop_seconds / STEP_SECONDS) + (not segment.tail) - step_count
        parts.append([track[:length] for track in compute_speaker_vectors(trimmed)])
        step_count += len(parts[-1][0])
    return SpeakerVectors(*map(np.concatenate, zip(*parts, strict=True)))
