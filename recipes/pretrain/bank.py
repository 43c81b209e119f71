"""The bank: a target speaker's frames, which are retrieved by content and embedded for the decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.pretrain.spectra import Analyser
from vctool.pretrained.network_constants import (
    ACOUSTIC_SIZE,
    CONTENT_SIZE,
    CONTEXT_OFFSETS,
    MEL_COUNT,
    NEIGHBOUR_COUNT,
    REFERENCE_F0_HZ,
)

ATTENTION_HEAD_COUNT = 4
KEY_SIZE = 16  # for each attention head
VALUE_SIZE = 48  # for each attention head
ENTRY_SIZES = (ATTENTION_HEAD_COUNT * KEY_SIZE, ATTENTION_HEAD_COUNT * VALUE_SIZE, MEL_COUNT)
SPEAKER_SIZE = 128
HIDDEN_WIDTH = 384


def convert_to_octaves(f0_hz: Tensor) -> Tensor:
    """Return octaves above REFERENCE_F0_HZ."""
    return torch.log2(f0_hz / REFERENCE_F0_HZ)


def stack_acoustics(log_mel: Tensor, voicing: Tensor, f0_hz: Tensor) -> Tensor:
    """Return (..., ACOUSTIC_SIZE) frames. `voicing` and `f0_hz` have a last axis of size 1."""
    return torch.cat([log_mel, voicing, convert_to_octaves(f0_hz)], -1)


def gather_context(acoustics: Tensor, indices: Tensor) -> Tensor:
    """Return the rows of (frames, ACOUSTIC_SIZE) `acoustics` around `indices`, as (..., offsets, ACOUSTIC_SIZE)."""
    context_indices = torch.stack([indices + offset for offset in CONTEXT_OFFSETS], -1)
    return acoustics[context_indices.clamp(0, len(acoustics) - 1)].float()


def find_neighbours(queries: Tensor, keys: Tensor, is_valid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosine similarities and indices of each query's nearest keys, as (batch, T, NEIGHBOUR_COUNT).

    `queries` is (batch, T, CONTENT_SIZE), `keys` is (batch, N, CONTENT_SIZE), and `is_valid` is (batch, N).
    """
    similarities = functional.normalize(queries, dim=-1) @ functional.normalize(keys, dim=-1).mT
    return similarities.masked_fill(~is_valid[:, None], -2).topk(NEIGHBOUR_COUNT)


class BankEncoder(nn.Module):
    """Embeds a target's frames. It runs once for each voice, so it adds nothing to the cost of conversion."""

    def __init__(self) -> None:
        super().__init__()
        self.analyser = Analyser()
        self.input = nn.Linear(len(CONTEXT_OFFSETS) * (ACOUSTIC_SIZE + 1) + CONTENT_SIZE, HIDDEN_WIDTH)
        self.hidden = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.norm = nn.LayerNorm(HIDDEN_WIDTH)
        self.entry_output = nn.Linear(HIDDEN_WIDTH, sum(ENTRY_SIZES))
        self.entry_output.weight.data[-MEL_COUNT:] *= 0.1
        self.speaker_output = nn.Linear(HIDDEN_WIDTH + MEL_COUNT, SPEAKER_SIZE)

    def embed_frames(self, context: Tensor, content: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each frame's hidden vector, level-normalised log-mel spectrum and level."""
        level = self.analyser.compute_level(context[..., :MEL_COUNT])
        shape = context[..., :MEL_COUNT] - level
        features = torch.cat([(shape + 3) / 3, (level + 8) / 3, context[..., MEL_COUNT:]], -1).flatten(-2)
        hidden = self.input(torch.cat([features, content], -1))
        hidden = functional.gelu(self.norm(hidden + self.hidden(functional.gelu(hidden))))
        centre = CONTEXT_OFFSETS.index(0)
        return hidden, shape[..., centre, :], level[..., centre, :]

    def compute_entries(self, context: Tensor, content: Tensor) -> Tensor:
        """Return (..., sum(ENTRY_SIZES)): attention keys, attention values, and a corrected log-mel spectrum."""
        hidden, shape, _ = self.embed_frames(context, content)
        return self.entry_output(hidden) + functional.pad(shape, (sum(ENTRY_SIZES) - MEL_COUNT, 0))

    def compute_speaker(self, context: Tensor, content: Tensor) -> Tensor:
        """Pool (batch, N, ...) frames into (batch, SPEAKER_SIZE), with less weight on pauses."""
        hidden, shape, level = self.embed_frames(context, content)
        weights = torch.sigmoid(level + 9) + 0.05
        pooled = (weights * torch.cat([3 * hidden, (shape + 3) / 3], -1)).sum(1) / weights.sum(1)
        return self.speaker_output(pooled)
