"""Recordings with several channels, and their downmix to mono."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from vctool.arrays import Array

BLOCK_SAMPLES = 2**16
INVERTED_CORRELATION_THRESHOLD = -0.5
# The power of the second principal component over the first. Lossy coding of identical channels stays below it.
DISTINCT_CHANNEL_RATIO = 10 ** (-25 / 10)


class MultichannelSource(NamedTuple):
    """A recording of any length at `rate` Hz. Each call of `blocks` yields its (samples, channels) from the start.

    `channel_count` is that of the first block. Later parts of a concatenated file may have another.
    """

    blocks: Callable[[], Iterable[Array]]
    rate: int
    channel_count: int

    @classmethod
    def from_samples(cls, samples: Array, rate: int) -> MultichannelSource:
        """Return a source of views of the (samples,) or (samples, channels) array `samples`."""
        columns = samples if samples.ndim == 2 else samples[:, None]
        return cls(lambda: np.split(columns, range(BLOCK_SAMPLES, len(columns), BLOCK_SAMPLES)), rate, columns.shape[1])


class ChannelMixer:
    """Downmixes consecutive blocks to mono, inverting any channel that has had opposite polarity so far."""

    def __init__(self) -> None:
        self._scatter_matrix: Array = np.zeros((1, 1))
        self._weights: Array = np.ones(1, np.float32)

    def mix_block(self, block: Array) -> Array:
        """Return the (samples,) mean of the (samples, channels) `block`."""
        channel_count = block.shape[1]
        if channel_count == 1 or not len(block):
            return block[:, 0]
        if channel_count != len(self._scatter_matrix):
            self._scatter_matrix = np.zeros((channel_count, channel_count))
        centred = block - block.mean(axis=0)
        self._scatter_matrix += centred.T @ centred
        norms = np.sqrt(self._scatter_matrix.diagonal())
        reference_index = np.argmax(norms >= norms.max() / 10)
        thresholds = INVERTED_CORRELATION_THRESHOLD * norms * norms[reference_index]
        is_inverted = self._scatter_matrix[reference_index] < thresholds
        self._weights = (np.where(is_inverted, -1, 1) / channel_count).astype(np.float32)
        return block @ self._weights

    @property
    def has_distinct_channels(self) -> bool:
        """Whether the channels so far are more than copies of one signal with different gains."""
        powers = np.linalg.eigvalsh(self._scatter_matrix)
        return len(powers) > 1 and bool(powers[-2] > DISTINCT_CHANNEL_RATIO * powers[-1])

    def compute_upmix_gains(self) -> Array:
        """Return the gains that give the downmix each channel's power and polarity. They broadcast to (channels,)."""
        covariances = self._scatter_matrix @ self._weights
        if (mix_power := self._weights @ covariances) <= 0:
            return np.ones(1, np.float32)
        return np.copysign(np.sqrt(self._scatter_matrix.diagonal() / mix_power), covariances).astype(np.float32)
