"""The causal decoder: the source's content and prosody, and the target's retrieved frames, to synthesis filters."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from recipes.pretrain.bank import ATTENTION_HEAD_COUNT, ENTRY_SIZES, KEY_SIZE, SPEAKER_SIZE, convert_to_octaves
from recipes.pretrain.config import StackConfig
from recipes.pretrain.layers import CausalStack
from recipes.pretrain.spectra import build_mel_interpolation, create_constant
from vctool.pretrained.network_constants import (
    BIN_COUNT,
    CONTENT_SIZE,
    EXCITATION_COUNT,
    MEL_COUNT,
    SUBFRAME_COUNT,
)

PITCH_FREQUENCIES = (1.0, 2.0, 4.0, 8.0)  # radians an octave, of the sinusoids that encode F0
PROSODY_SIZE = 2 * len(PITCH_FREQUENCIES) + 3
SIMILARITY_SCALE = 20  # attention logits for a cosine similarity of 1, at a sharpness of 1
INITIAL_SHARPNESS = (0.8, 3.0, 1.25, 0.3)  # of each attention head


class DecoderInputs(NamedTuple):
    content: Tensor  # (batch, T, CONTENT_SIZE)
    f0_hz: Tensor  # (batch, T, 1), of the output
    voicing: Tensor  # (batch, T, 1), a probability
    level: Tensor  # (batch, T, 1), the natural log of power
    entries: Tensor  # (batch, T, NEIGHBOUR_COUNT, sum(ENTRY_SIZES)), of each frame's nearest bank frames
    similarities: Tensor  # (batch, T, NEIGHBOUR_COUNT), in descending order
    speaker: Tensor  # (batch, SPEAKER_SIZE)
    quality: Tensor  # (batch, 1), as in CorpusConfig


class Decoder(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.mel_interpolation = create_constant(build_mel_interpolation(MEL_COUNT, BIN_COUNT))
        self.pitch_frequencies = create_constant(torch.tensor(PITCH_FREQUENCIES))
        self.query = nn.Linear(CONTENT_SIZE + PROSODY_SIZE, ENTRY_SIZES[0])
        self.sharpness = nn.Parameter(torch.tensor(INITIAL_SHARPNESS))
        self.input = nn.Linear(CONTENT_SIZE + PROSODY_SIZE + sum(ENTRY_SIZES[1:]) + 2, config.width)
        self.input_norm = nn.LayerNorm(config.width)
        self.conditioning = nn.Linear(SPEAKER_SIZE + 1, len(config.dilations) * config.width)
        self.conditioning.weight.data *= 0.3
        self.stack = CausalStack(config)
        self.output_norm = nn.LayerNorm(config.width)
        self.output = nn.Linear(config.width, SUBFRAME_COUNT * (EXCITATION_COUNT + 1) * BIN_COUNT)
        self.output.weight.data *= 0.05
        self.output.bias.data.zero_()

    def describe_source(self, inputs: DecoderInputs) -> Tensor:
        """Return the content and prosody as (batch, T, CONTENT_SIZE + PROSODY_SIZE)."""
        octaves = convert_to_octaves(inputs.f0_hz)
        angles = octaves * self.pitch_frequencies
        prosody = [octaves, angles.sin(), angles.cos(), 2 * inputs.voicing - 1, (inputs.level + 8) / 2]
        return torch.cat([inputs.content, *prosody], -1)

    def attend_to_neighbours(self, source: Tensor, inputs: DecoderInputs) -> tuple[Tensor, Tensor]:
        """Return the weighted mean of the neighbours' values for each head, and of their spectra for the first head."""
        keys, values, shapes = inputs.entries.split(list(ENTRY_SIZES), -1)
        products = (keys * self.query(source)[:, :, None]).unflatten(-1, (ATTENTION_HEAD_COUNT, KEY_SIZE)).sum(-1)
        logits = products / KEY_SIZE**0.5 + SIMILARITY_SCALE * inputs.similarities[..., None] * self.sharpness
        weights = logits.softmax(2)
        mean_values = (weights[..., None] * values.unflatten(-1, (ATTENTION_HEAD_COUNT, -1))).sum(2)
        return mean_values.flatten(2), (weights[..., :1] * shapes).sum(2)

    def forward(self, inputs: DecoderInputs, state: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of Synthesiser, log_gains and pulse_phase, and the next state."""
        source = self.describe_source(inputs)
        values, shape = self.attend_to_neighbours(source, inputs)
        match_quality = 4 * torch.cat([inputs.similarities[..., :1], inputs.similarities[..., -1:]], -1) - 2
        hidden = self.input_norm(self.input(torch.cat([source, values, (shape + 3) / 3, match_quality], -1)))
        biases = self.conditioning(torch.cat([inputs.speaker, 3 * inputs.quality], -1))
        hidden, state = self.stack(hidden, state, biases.unflatten(-1, (len(self.stack.blocks), -1)))

        # The outputs correct the retrieved envelope, which is divided between the excitations by the voicing.
        with torch.autocast(hidden.device.type, enabled=False):
            outputs = self.output(self.output_norm(hidden.float()))
            envelope = (shape.float() @ self.mel_interpolation + inputs.level) / 2
        outputs = outputs.unflatten(-1, (SUBFRAME_COUNT, EXCITATION_COUNT + 1, BIN_COUNT))
        shares = torch.stack([3 * (inputs.voicing - 1), -2 * inputs.voicing, inputs.voicing - 3], 2)
        log_gains = outputs[:, :, :, :EXCITATION_COUNT] + (envelope[:, :, None] + shares)[:, :, None]
        return log_gains.clamp(-18, 3).flatten(1, 2), outputs[:, :, :, EXCITATION_COUNT].flatten(1, 2), state
