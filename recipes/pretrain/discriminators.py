"""Discriminators on mel spectra, on linear spectrograms and on the waveform.

The last two follow Jang et al., "UnivNet", and Kong et al., "HiFi-GAN".
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from recipes.pretrain.config import DiscriminatorConfig
from recipes.pretrain.layers import enable_mixed_precision
from recipes.pretrain.spectra import build_mel_filterbank, compute_power, create_constant
from vctool.pretrained.network_constants import POWER_FLOOR

type Size = tuple[int, int]


class Discriminator(nn.Module):
    """Two-dimensional convolutions on a representation of the samples, which a subclass defines."""

    has_aligned_features = True  # whether real and generated features can be compared position by position

    def __init__(self, channel_counts: Sequence[int], kernel_size: Size, strides: Sequence[Size]) -> None:
        super().__init__()
        padding = (kernel_size[0] // 2, kernel_size[1] // 2)
        self.layers = nn.ModuleList(
            weight_norm(nn.Conv2d(input_count, output_count, kernel_size, stride, padding))
            for (input_count, output_count), stride in zip(pairwise(channel_counts), strides, strict=True)
        )
        self.score_weight = nn.Parameter(torch.randn(channel_counts[-1]) / channel_counts[-1] ** 0.5 / 2)
        self.score_bias = nn.Parameter(torch.zeros(1))

    def transform_samples(self, samples: Tensor) -> Tensor:
        """Map (batch, samples) to (batch, height, width, channels)."""
        raise NotImplementedError

    def forward(self, samples: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the scores and every layer's features."""
        hidden = self.transform_samples(samples).contiguous().permute(0, 3, 1, 2)
        features = []
        with enable_mixed_precision(samples):
            for layer in self.layers:
                hidden = functional.leaky_relu(layer(hidden), 0.1)
                features.append(hidden)
            scores = (hidden.permute(0, 2, 3, 1) @ self.score_weight).float() + self.score_bias
        return scores, features


def compute_spectrogram(samples: Tensor, window: Tensor) -> Tensor:
    """Return (batch, frames, bins) power, with a hop of a quarter of `window`."""
    return compute_power(samples.unfold(-1, len(window), len(window) // 4), window) / len(window)


def compress_power(power: Tensor) -> Tensor:
    return ((power + POWER_FLOOR).log() + 11) / 3


class MelDiscriminator(Discriminator):
    """Convolves over time, with mel bands as channels, so it sees the whole spectrum at once."""

    def __init__(self, fft_size: int, width: int) -> None:
        band_count = min(128, fft_size // 4)
        super().__init__([band_count, width, width, width], (1, 5), [(1, 1), (1, 2), (1, 2)])
        self.window = create_constant(torch.hann_window(fft_size))
        self.filterbank = create_constant(build_mel_filterbank(band_count, fft_size // 2 + 1))

    def transform_samples(self, samples: Tensor) -> Tensor:
        return compress_power(compute_spectrogram(samples, self.window) @ self.filterbank)[:, None]


class SpectrogramDiscriminator(Discriminator):
    """Convolves over time and frequency, with eight adjacent bins as channels, so it sees harmonics and noise."""

    def __init__(self, fft_size: int, width: int) -> None:
        super().__init__([8, width, width, width, width], (3, 3), [(1, 1), (1, 2), (2, 1), (1, 2)])
        self.window = create_constant(torch.hann_window(fft_size))

    def transform_samples(self, samples: Tensor) -> Tensor:
        return compress_power(compute_spectrogram(samples, self.window)[..., :-1]).unflatten(-1, (-1, 8))


class PeriodDiscriminator(Discriminator):
    """Convolves over every `period`-th sample, so it sees the shape of glottal pulses."""

    has_aligned_features = False  # the phase of the generated pulses is arbitrary

    def __init__(self, period: int, width: int) -> None:
        super().__init__([8, width, 2 * width, 4 * width, 4 * width], (5, 1), [(1, 1), (3, 1), (3, 1), (1, 1)])
        self.period = period

    def transform_samples(self, samples: Tensor) -> Tensor:
        block_size = 8 * self.period
        samples = samples[:, : samples.shape[1] // block_size * block_size]
        return torch.asinh(20 * samples).unflatten(1, (-1, 8, self.period)).mT


def create_discriminators(config: DiscriminatorConfig) -> nn.ModuleList:
    """Return all discriminators."""
    width = config.width
    return nn.ModuleList(
        [
            *(MelDiscriminator(size, ratio * width) for size, ratio in ((64, 2), (256, 4), (1024, 4))),
            *(SpectrogramDiscriminator(size, width) for size in config.spectrogram_fft_sizes),
            *(PeriodDiscriminator(period, width) for period in config.periods),
        ]
    )
