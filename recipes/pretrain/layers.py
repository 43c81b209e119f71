"""Causal convolutional layers whose history is an explicit state, so that blocks of any size give the same output."""

import torch
from torch import Tensor, nn

from recipes.pretrain.config import StackConfig

KERNEL_SIZE = 5


def get_product_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` has instructions for its matrix products, and else float32."""
    has_bfloat16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def enable_mixed_precision(like: Tensor) -> torch.autocast:
    """Return a context that computes matrix products in the result of `get_product_dtype`."""
    is_enabled = get_product_dtype(like.device) == torch.bfloat16
    return torch.autocast(like.device.type, torch.bfloat16, enabled=is_enabled, cache_enabled=False)


class CausalBlock(nn.Module):
    """A residual block: a dilated depthwise convolution, then a two-layer perceptron.

    The layout is that of Liu et al., "A ConvNet for the 2020s".
    """

    def __init__(self, width: int, hidden_width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.history_length = (KERNEL_SIZE - 1) * dilation
        self.kernel = nn.ParameterList(torch.randn(width) / KERNEL_SIZE**0.5 for _ in range(KERNEL_SIZE))
        self.norm = nn.LayerNorm(width)
        self.expansion = nn.Linear(width, hidden_width)
        self.projection = nn.Linear(hidden_width, width)
        self.projection.weight.data *= 0.3

    def forward(self, frames: Tensor) -> Tensor:
        """Map (batch, history_length + T, width) to (batch, T, width)."""
        offsets = range(0, self.history_length + 1, self.dilation)
        taps = [frames[:, offset : offset - self.history_length or None] for offset in offsets]
        filtered = taps[0] * self.kernel[0]
        for index in range(1, KERNEL_SIZE):
            filtered = filtered + taps[index] * self.kernel[index]
        return taps[-1] + self.projection(nn.functional.gelu(self.expansion(self.norm(filtered))))


class CausalStack(nn.Module):
    """A sequence of causal blocks. Its state is each block's last input frames, concatenated in time."""

    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        blocks = [CausalBlock(config.width, config.hidden_width, dilation) for dilation in config.dilations]
        self.blocks = nn.ModuleList(blocks)
        self.history_lengths = [block.history_length for block in blocks]
        self.state_shape = (sum(self.history_lengths), config.width)

    def forward(
        self, frames: Tensor, state: Tensor | None = None, biases: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the (batch, T, width) output and the next state.

        `state` is (batch, *state_shape), and zero at the start of a signal. `biases` is (batch, blocks, width), and is
        added to each block's input.
        """
        if state is None:
            state = frames.new_zeros(len(frames), *self.state_shape)
        next_histories = []
        for index, history in enumerate(state.split(self.history_lengths, 1)):
            if biases is not None:
                frames = frames + biases[:, index : index + 1]
            extended = torch.cat([history, frames], 1)
            next_histories.append(extended[:, -self.history_lengths[index] :])
            frames = self.blocks[index](extended)
        return frames, torch.cat(next_histories, 1)
