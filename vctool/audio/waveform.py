"""A recording in memory, and operations on its samples."""

from dataclasses import dataclass

import numpy as np
import soxr

from vctool.arrays import Array
from vctool.dsp.decibels import compute_speech_level_db
from vctool.errors import UsageError, VctoolError

PEAK_CEILING = 0.98
LIMITER_BLOCKS_PER_SECOND = 50
LIMITER_RELEASE = 1.02  # factor on a streaming limiter's gain for each hop
LISTENING_LEVEL_DB = -26.0
MAX_CHANNEL_COUNT = 64
MAX_SAMPLE_MAGNITUDE = 2.0**32  # admits floats that hold unscaled 32-bit PCM; sums of their squares fit float32


@dataclass
class Audio:
    """(samples,) mono audio with a full scale of 1, at `rate` Hz."""

    samples: Array
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def resample_to(self, rate: int) -> Array:
        """Return the (samples,) float64 waveform at `rate` Hz."""
        samples = np.ascontiguousarray(self.samples, np.float64)
        return samples if rate == self.rate else soxr.resample(samples, self.rate, rate)


def scale_to_float(samples: Array) -> Array:
    """Return float or integer `samples` as float32 with a full scale of 1."""
    dtype = samples.dtype
    scaled = samples.astype(np.float32)
    return scaled if dtype.kind == "f" else scaled / np.float32(2 ** (8 * dtype.itemsize - 1)) - (dtype.kind == "u")


def check_sample_range(name: str, samples: Array, start_index: int = 0, rate: int | None = None) -> None:
    """Raise VctoolError for a sample that is not finite or exceeds MAX_SAMPLE_MAGNITUDE.

    Call it before any cast or arithmetic, which would overflow. `samples` is (samples,) or (samples, channels), and
    starts at `start_index` in the recording `name`. With `rate`, the message gives a time instead of an index.
    """
    if samples.dtype.kind != "f" or (in_range := np.abs(samples) <= np.float32(MAX_SAMPLE_MAGNITUDE)).all():
        return
    position = tuple(np.argwhere(~in_range)[0])
    index = start_index + position[0]
    location = f"{index / rate:.2f} s" if rate else f"index {index}"
    if not np.isfinite(samples[position]):
        raise VctoolError(f"{name}: NaN or infinite samples, the first at {location}")
    raise VctoolError(f"{name}: the sample {samples[position]:.3g} at {location} is out of range; full scale is 1")


def validate_samples(samples: Array, max_dimension_count: int = 2) -> Array:
    """Check the shape, dtype and range of a caller's `samples`. Return them as float32 with a full scale of 1."""
    if not 1 <= samples.ndim <= max_dimension_count or not all(
        0 < channel_count <= MAX_CHANNEL_COUNT for channel_count in samples.shape[1:]
    ):
        shapes = " or ".join(["(samples,)", "(samples, channels)"][:max_dimension_count])
        raise UsageError(f"the samples: expected {shapes}, but their shape is {samples.shape}")
    if samples.dtype.kind != "f" and samples.dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise UsageError(f"the samples: {samples.dtype} has no standard full scale; give floats")
    check_sample_range("the samples", samples)
    return scale_to_float(samples)


def encode_waveform(audio: Audio, sample_rate: int) -> Array:
    """Return the (samples,) float16 waveform at `sample_rate` Hz, with no DC offset, as a feature file stores it."""
    samples = soxr.resample(audio.samples.astype(np.float32) - audio.samples.mean(), audio.rate, sample_rate)
    return np.clip(samples, -6e4, 6e4, out=samples).astype(np.float16)


def fix_length(samples: Array, length: int) -> Array:
    """Return `samples` truncated or zero-padded to `length`."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


def compute_block_power(audio: Audio, seconds: float) -> Array:
    """Return the (blocks,) mean power of each block of `seconds`, after removing the DC offset."""
    starts = np.unique(np.arange(0, len(audio.samples), seconds * audio.rate).astype(int))
    squares = np.square(audio.samples - audio.samples.mean(), dtype=np.float64)
    return np.add.reduceat(squares, starts) / (seconds * audio.rate)


def compute_audio_level_db(audio: Audio) -> float:
    """Return the speech level, excluding pauses, in dB relative to full scale."""
    return compute_speech_level_db(10 * np.log10(compute_block_power(audio, 0.02) + 1e-20))


def limit_peaks(audio: Audio) -> Audio:
    """Reduce the gain smoothly around peaks, so that no sample exceeds PEAK_CEILING."""
    samples = audio.samples.astype(np.float32)
    rate = audio.rate
    if np.abs(samples).max(initial=0) <= PEAK_CEILING:
        return Audio(samples, rate)
    block_length = rate // LIMITER_BLOCKS_PER_SECOND
    peaks = np.abs(np.pad(samples, (0, -len(samples) % block_length))).reshape(-1, block_length).max(axis=1)
    gains = np.pad(PEAK_CEILING / np.maximum(peaks, PEAK_CEILING), 1, mode="edge")
    edge_gains = np.minimum(gains[:-1], gains[1:])
    samples *= np.interp(np.arange(len(samples)), np.arange(len(edge_gains)) * block_length, edge_gains)
    return Audio(samples, rate)


class StreamingLimiter:
    """A peak limiter without lookahead, for consecutive hops."""

    def __init__(self) -> None:
        self._gain = 1.0

    def limit_hop(self, samples: Array, peak: float) -> Array:
        """Limit `samples` to PEAK_CEILING. If `peak` includes what is known of later hops, the gain falls early."""
        previous_gain = self._gain
        self._gain = min(1.0, self._gain * LIMITER_RELEASE, PEAK_CEILING / (peak + 1e-9))
        if previous_gain == self._gain == 1:
            return samples
        gains = np.linspace(previous_gain, self._gain, len(samples), dtype=np.float32)
        return samples * np.minimum(gains, np.float32(PEAK_CEILING) / (np.abs(samples).max() + np.float32(1e-9)))


def normalise_level(audio: Audio) -> Audio:
    """Scale `audio` to a speech level of LISTENING_LEVEL_DB, and limit its peaks."""
    gain_db = LISTENING_LEVEL_DB - compute_audio_level_db(audio)
    return limit_peaks(Audio((audio.samples - audio.samples.mean()) * 10 ** (gain_db / 20), audio.rate))
