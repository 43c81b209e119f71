"""Integrated loudness as in ITU-R BS.1770, and matching a long signal's loudness in constant memory."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import IO

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import LIMITER_BLOCKS_PER_SECOND, Audio, limit_peaks

STEP_SECONDS = 0.1
GATING_BLOCK_STEPS = 4
ABSOLUTE_GATE_LUFS = -70.0
RELATIVE_GATE_LU = -10.0
CALIBRATION_DB = -0.691
# The analogue prototypes of the standard's two filters, which it specifies only at 48 kHz.
SHELF_HZ = 1681.9745
SHELF_Q = 0.70717524
SHELF_GAIN = 1.5848647
SHELF_BAND_GAIN = 1.2587209
HIGH_PASS_HZ = 38.135471
HIGH_PASS_Q = 0.50032704
HIGH_PASS_GAIN = 1.0049949
# A larger difference means that processing removed a sound, such as music or an electrolarynx's buzz.
MAX_GAIN_DB = 12.0
TOLERANCE_LU = 0.2
MAX_PASS_COUNT = 5
CHUNK_SECONDS = 4


@lru_cache(8)
def _compute_k_weighting(rate: int, fft_size: int) -> Array:
    """Return the (fft_size // 2 + 1,) complex response of the K-weighting filter, by the bilinear transform."""
    warped_frequencies = 1j * np.tan(np.pi * np.fft.rfftfreq(fft_size))
    s = warped_frequencies / np.tan(np.pi * SHELF_HZ / rate)
    shelf = (SHELF_GAIN * s**2 + SHELF_BAND_GAIN * s / SHELF_Q + 1) / (s**2 + s / SHELF_Q + 1)
    s = warped_frequencies / np.tan(np.pi * HIGH_PASS_HZ / rate)
    return shelf * HIGH_PASS_GAIN * s**2 / (s**2 + s / HIGH_PASS_Q + 1)


class LoudnessMeter:
    """Measures one channel at `rate` Hz, from blocks of any size."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._step_length = round(STEP_SECONDS * rate)
        self._fft_size = 2 ** math.ceil(math.log2(8 * self._step_length))
        # Filtering is by overlap-save. The impulse response decays within one step, which is the overlap.
        self._buffer = np.zeros(self._step_length, np.float32)
        self._step_powers: list[float] = []

    def add_samples(self, samples: Array) -> None:
        """Append the (samples,) `samples` to the signal."""
        buffer = np.concatenate([self._buffer, samples])
        response = _compute_k_weighting(self._rate, self._fft_size)
        while (step_count := min(len(buffer), self._fft_size) // self._step_length) > 1:
            length = step_count * self._step_length
            weighted = np.fft.irfft(np.fft.rfft(buffer[:length].astype(np.float64), self._fft_size) * response)
            self._step_powers += np.square(weighted[:length]).reshape(step_count, -1)[1:].mean(axis=1).tolist()
            buffer = buffer[length - self._step_length :]
        self._buffer = buffer.copy()

    def compute_loudness(self) -> float | None:
        """Return the gated loudness in LUFS, or None if the signal is silent or shorter than a gating block."""
        if len(self._step_powers) < GATING_BLOCK_STEPS:
            return None
        powers = np.lib.stride_tricks.sliding_window_view(self._step_powers, GATING_BLOCK_STEPS).mean(axis=1)
        powers = powers[powers > 10 ** ((ABSOLUTE_GATE_LUFS - CALIBRATION_DB) / 10)]
        if not len(powers):
            return None
        return CALIBRATION_DB + 10 * math.log10(powers[powers > powers.mean() * 10 ** (RELATIVE_GATE_LU / 10)].mean())


class SpooledTrack:
    """A mono signal in the initially empty file `spool`, which is read back with one gain and a peak limiter."""

    def __init__(self, spool: IO[bytes], rate: int) -> None:
        self._spool = spool
        self._rate = rate
        self._length = 0
        self._gain_db = 0.0
        self.headroom = 1.0  # the largest later gain under which the samples must not clip
        self.bypassed_ranges: list[tuple[int, int]] = []  # sample indices that are neither measured nor changed

    def write_blocks(self, blocks: Iterable[Array]) -> None:
        """Store the whole signal from its (samples,) `blocks`."""
        for block in blocks:
            self._spool.write(block.astype(np.float32).tobytes())
            self._length += len(block)

    def _create_processed_mask(self, start: int, stop: int) -> Array:
        mask = np.ones(stop - start, bool)
        for range_start, range_stop in self.bypassed_ranges:
            mask[max(0, range_start - start) : max(0, range_stop - start)] = False
        return mask

    def read_samples(self, start: int, stop: int) -> Array:
        """Return the samples from index `start` to `stop`, which do not depend on how reads are divided."""
        limiter_length = self._rate // LIMITER_BLOCKS_PER_SECOND
        padded_start = max(0, start // limiter_length - 1) * limiter_length
        padded_stop = (stop // limiter_length + 2) * limiter_length
        stored = np.zeros(padded_stop - padded_start, np.float32)
        self._spool.seek(padded_start * stored.itemsize)
        data = np.frombuffer(self._spool.read(stored.nbytes), np.float32)
        stored[: len(data)] = data
        amplified = Audio(stored * (10 ** (self._gain_db / 20) * self.headroom), self._rate)
        limited = limit_peaks(amplified).samples / self.headroom
        samples = np.where(self._create_processed_mask(padded_start, padded_stop), limited, stored)
        return samples[start - padded_start : stop - padded_start]

    def _iterate_chunk_ranges(self) -> Iterator[tuple[int, int]]:
        chunk_length = CHUNK_SECONDS * self._rate
        return ((start, min(start + chunk_length, self._length)) for start in range(0, self._length, chunk_length))

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield the whole signal in (samples,) blocks."""
        return (self.read_samples(start, stop) for start, stop in self._iterate_chunk_ranges())

    def _measure_loudness(self) -> float | None:
        meter = LoudnessMeter(self._rate)
        for start, stop in self._iterate_chunk_ranges():
            meter.add_samples(self.read_samples(start, stop)[self._create_processed_mask(start, stop)])
        return meter.compute_loudness()

    def match_loudness(self, target_lufs: float) -> float:
        """Set the gain, within MAX_GAIN_DB, for `target_lufs`. Return the LU by which the result is too quiet.

        The limiter and the gates make loudness nonlinear in the gain, so the signal is measured after each change.
        """
        error_lu = 0.0
        for pass_number in range(1, MAX_PASS_COUNT + 1):
            if (loudness_lufs := self._measure_loudness()) is None:
                break
            error_lu = target_lufs - loudness_lufs
            gain_db = min(max(self._gain_db + error_lu, -MAX_GAIN_DB), MAX_GAIN_DB)
            if abs(gain_db - self._gain_db) < TOLERANCE_LU or pass_number == MAX_PASS_COUNT:
                break
            self._gain_db = gain_db
        return error_lu
