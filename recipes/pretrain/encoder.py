"""The causal encoder: power spectra to content, F0, voicing and level, with one head for each lookahead."""

import math
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from recipes.pretrain.config import StackConfig
from recipes.pretrain.layers import CausalStack
from vctool.pretrained.network_constants import (
    BIN_COUNT,
    CONTENT_SIZE,
    HEAD_DELAYS,
    LOWEST_PITCH_BIN_HZ,
    MAX_F0_HZ,
    MIN_F0_HZ,
    PITCH_BIN_COUNT,
    PITCH_BIN_OCTAVES,
)

INPUT_POWER_FLOOR = 1e-9


class Encoding(NamedTuple):
    """Each field is (..., frames, size)."""

    content: Tensor
    pitch_logits: Tensor
    voicing_logit: Tensor
    level: Tensor  # natural log of the power of the speech alone, without noise or reverberation


def decode_f0(pitch_logits: Tensor) -> Tensor:
    """Return F0 in Hz, with a last axis of size 1: the mean of the posterior within four bins of its peak."""
    bins = torch.arange(PITCH_BIN_COUNT, device=pitch_logits.device)
    is_distant = (bins - pitch_logits.argmax(-1, keepdim=True)).abs() > 4
    mean_bin = (pitch_logits.masked_fill(is_distant, -1e4).softmax(-1) * bins).sum(-1, keepdim=True)
    return (LOWEST_PITCH_BIN_HZ * 2 ** (PITCH_BIN_OCTAVES * mean_bin)).clamp(MIN_F0_HZ, MAX_F0_HZ)


class Trunk(nn.Module):
    """The layers that all heads share."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.input = nn.Linear(2 * BIN_COUNT, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.stack = CausalStack(config)

    def forward(self, power: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Map (batch, T, BIN_COUNT) power to (batch, T, width) hidden frames, and return the next state."""
        # The ONNX exporter would remove the addition of INPUT_POWER_FLOOR as a no-op, and silence would give NaN.
        log_power = (power / INPUT_POWER_FLOOR + 1).log() + math.log(INPUT_POWER_FLOOR)
        compressed = ((log_power - log_power.amax(-1, keepdim=True)) / 4).exp()
        features = torch.cat([(log_power + 11) / 4, 2 * compressed], -1)
        return self.stack(self.norm(self.input(features)), state)


class Head(nn.Module):
    """Output frame t describes input frame t - delay."""

    def __init__(self, config: StackConfig, delay: int) -> None:
        super().__init__()
        self.delay = delay
        self.stack = CausalStack(replace(config, dilations=(1 + delay // 4,)))
        self.norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, CONTENT_SIZE + PITCH_BIN_COUNT + 2)

    def forward(self, hidden: Tensor, state: Tensor | None = None) -> tuple[Encoding, Tensor]:
        """Map the trunk's frames to an encoding, and return the next state."""
        hidden, state = self.stack(hidden, state)
        outputs = self.output(self.norm(hidden)).float()
        content, pitch_logits, voicing_logit, level = outputs.split([CONTENT_SIZE, PITCH_BIN_COUNT, 1, 1], -1)
        return Encoding(content, pitch_logits, voicing_logit, 3 * level - 8), state


class Encoder(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.trunk = Trunk(config)
        self.heads = nn.ModuleList(Head(config, delay) for delay in HEAD_DELAYS)

    def forward(self, power: Tensor) -> Encoding:
        """Return every head's encoding without its delay, as (batch, heads, T - max(HEAD_DELAYS), size)."""
        hidden, _ = self.trunk(power)
        frame_count = power.shape[1] - max(HEAD_DELAYS)
        encodings = [
            [field[:, delay : delay + frame_count] for field in head(hidden)[0]]
            for head, delay in zip(self.heads, HEAD_DELAYS, strict=True)
        ]
        return Encoding(*(torch.stack(fields, 1) for fields in zip(*encodings, strict=True)))
