"""Hop-by-hop conversion, with running estimates of the source's F0 and level."""

import math
from dataclasses import dataclass

import numpy as np

from vctool.arrays import Array
from vctool.audio.waveform import StreamingLimiter
from vctool.backends.controls import ConversionControls
from vctool.backends.neural.bank import Bank
from vctool.backends.neural.decoder import StreamingDecoder
from vctool.backends.neural.encoder import StreamingEncoder
from vctool.backends.neural.framing import Framing
from vctool.features.causal_analysis import HOP_SECONDS
from vctool.features.f0 import SEMITONE
from vctool.pretrained.network_constants import HEAD_DELAYS, SPEECH_LEVEL_DB

LATENCIES_MS = {round(1000 * HOP_SECONDS * (2 + delay)): delay for delay in HEAD_DELAYS}  # the head's delay for each
DEFAULT_LATENCY_MS = 30
VOICED_LEVEL_DB = -1.5  # the mean level of voiced frames, relative to the speech level


@dataclass(frozen=True)
class RunningMeanOptions:
    """Tuned values of a running mean. Deviations are in the unit of its values.

    Attributes:
        max_deviation: A deviation counts for at most this much. Only the excess is evidence of a change.
        change_threshold: The sum of that excess over consecutive frames at which the mean restarts.
        max_count: The time constant in frames, once that many have been seen.
        restart_count: The weight of the former mean after a restart, in frames.
    """

    max_deviation: float
    change_threshold: float
    max_count: int = 500
    restart_count: int = 3


F0_OPTIONS = RunningMeanOptions(max_deviation=5 * SEMITONE, change_threshold=250 * SEMITONE)
LEVEL_OPTIONS = RunningMeanOptions(max_deviation=9, change_threshold=300)


class RunningMean:
    """A robust causal mean that restarts when the values move away from it, as at a change of speaker.

    The detector is the cumulative sum of Page, "Continuous Inspection Schemes". `mean` is `initial` before any value.
    """

    def __init__(self, initial: float, options: RunningMeanOptions) -> None:
        self.mean = initial
        self._options = options
        self._count = 0
        self._rise_sum = 0.0
        self._fall_sum = 0.0

    def add_value(self, value: float) -> None:
        options = self._options
        deviation = value - self.mean
        self._rise_sum = max(0.0, self._rise_sum + deviation - options.max_deviation)
        self._fall_sum = max(0.0, self._fall_sum - deviation - options.max_deviation)
        if max(self._rise_sum, self._fall_sum) > options.change_threshold:
            self._count = options.restart_count
            self._rise_sum = self._fall_sum = 0.0
        self._count = min(self._count + 1, options.max_count)
        limit = options.max_deviation * max(1.0, 10 / self._count)  # the first values must be able to move it far
        self.mean += min(max(deviation, -limit), limit) / self._count


class NeuralStreamProcessor:
    """A `StreamProcessor` with the longest lookahead that `latency_ms`, which is at least 30, allows."""

    def __init__(
        self, bank: Bank, controls: ConversionControls, postfilter: float, sample_rate: int, latency_ms: float
    ) -> None:
        framing = Framing(sample_rate)
        delay = max(delay for milliseconds, delay in LATENCIES_MS.items() if milliseconds <= latency_ms)
        self.delay_seconds = (2 + delay) * framing.hop_length / sample_rate
        self._flush_shape = 1 + delay, framing.hop_length
        self._controls = controls
        self._target_log_f0 = bank.median_log_f0
        self._encoder = StreamingEncoder(framing, delay, SPEECH_LEVEL_DB)
        self._decoder = StreamingDecoder(bank, framing, controls.strength, postfilter)
        self._limiter = StreamingLimiter()
        self._log_f0 = RunningMean(self._target_log_f0, F0_OPTIONS)
        self._voiced_level_db = RunningMean(SPEECH_LEVEL_DB + VOICED_LEVEL_DB, LEVEL_OPTIONS)

    def process_hop(self, samples: Array) -> Array:
        """Convert one hop of samples. The result is empty until the lookahead has passed."""
        frames = self._encoder.encode_hops(samples)
        for f0_hz, voicing, level_db in zip(frames.f0_hz, frames.voicing, frames.level_db, strict=True):
            if voicing > 0.5:
                self._log_f0.add_value(math.log(f0_hz))
                self._voiced_level_db.add_value(float(level_db))
        f0_hz = self._controls.shift_f0(frames.f0_hz, self._target_log_f0 - self._log_f0.mean)
        speech_level_db = np.full(len(f0_hz), self._voiced_level_db.mean - VOICED_LEVEL_DB)
        output = self._decoder.decode_frames(frames._replace(f0_hz=f0_hz), speech_level_db)
        return self._limiter.limit_hop(output, float(np.abs(output).max(initial=0)))

    def flush(self) -> Array:
        """Return the output for enough hops of silence to cover the lookahead."""
        return np.concatenate([self.process_hop(hop) for hop in np.zeros(self._flush_shape, np.float32)])
