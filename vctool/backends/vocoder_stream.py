"""Hop-by-hop conversion for back-ends that predict vocoder parameters: causal mapping, F0 shift, synthesis."""

from typing import NamedTuple, Protocol

import numpy as np

from vctool.arrays import Array
from vctool.backends.controls import ConversionControls
from vctool.features.causal_analysis import HOP_SECONDS, WINDOW_SECONDS, get_hop_length
from vctool.synthesis.streaming_vocoder import LAG_SECONDS, StreamingVocoder

SILENCE_PEAK_TO_PEAK = 1e-5  # less than one step of 16-bit PCM


class VocoderFrame(NamedTuple):
    """The streaming vocoder's input for one hop.

    Attributes:
        periodic: (2, bins) amplitude spectra of the periodic component, at the hop's middle and end.
        aperiodic: (2, bins) amplitude spectra of the aperiodic component.
        f0_hz: F0 at the hop's end, before the user's shift.
    """

    periodic: Array
    aperiodic: Array
    f0_hz: float


class StreamMapper(Protocol):
    """A stateful, causal mapping from samples to vocoder parameters."""

    def map_window(self, window: Array) -> VocoderFrame:
        """Map the (samples,) analysis window that ends with the latest hop."""


class VocoderStreamProcessor:
    """A `StreamProcessor` that passes each hop through `mapper` and `vocoder`."""

    def __init__(self, mapper: StreamMapper, vocoder: StreamingVocoder, controls: ConversionControls) -> None:
        self._mapper = mapper
        self._vocoder = vocoder
        self._f0_ratio = controls.f0_ratio
        self._window = np.zeros(round(WINDOW_SECONDS * vocoder.rate), np.float32)
        # The vocoder lags its input, so its first samples precede the input's start and are discarded.
        self._discard_count = round(LAG_SECONDS * vocoder.rate)
        self.delay_seconds = (self._discard_count + get_hop_length(vocoder.rate)) / vocoder.rate

    def process_hop(self, samples: Array) -> Array:
        """Convert one hop of samples. The result is shorter than a hop until the vocoder's lag has passed."""
        self._window = np.concatenate([self._window[len(samples) :], samples])
        frame = self._mapper.map_window(self._window)
        has_signal = bool(np.ptp(self._window) > SILENCE_PEAK_TO_PEAK)
        output = self._vocoder.synthesise_hop(
            frame.periodic * has_signal, frame.aperiodic * has_signal, frame.f0_hz * self._f0_ratio
        )
        output = output[self._discard_count :]
        self._discard_count = max(0, self._discard_count - len(samples))
        return output

    def flush(self) -> Array:
        """Return the output for enough hops of silence to cover the vocoder's lag."""
        silence = np.zeros(get_hop_length(self._vocoder.rate), np.float32)
        return np.concatenate([self.process_hop(silence) for _ in range(int(LAG_SECONDS / HOP_SECONDS) + 2)])
