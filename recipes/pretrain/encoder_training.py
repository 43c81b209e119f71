"""One training step of the encoder: distillation of the teacher's content, and supervision of the prosody."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.pretrain.augmentation import perturb_speech
from recipes.pretrain.config import Config
from recipes.pretrain.corpus import Corpus
from recipes.pretrain.encoder import Encoder, Encoding
from recipes.pretrain.layers import enable_mixed_precision
from recipes.pretrain.optimiser import Optimiser
from recipes.pretrain.spectra import Analyser
from recipes.pretrain.styles import apply_styles
from recipes.pretrain.teacher import TEACHER_STRIDE
from vctool.pretrained.network_constants import (
    HEAD_DELAYS,
    LOWEST_PITCH_BIN_HZ,
    MIN_LEVEL,
    PITCH_BIN_COUNT,
    PITCH_BIN_OCTAVES,
)

STYLE_PROBABILITIES = {
    "song": 0.04,
    "whisper": 0.025,
    "electrolarynx": 0.06,
    "trill": 0.015,
    "clicks": 0.015,
    "silence": 0.015,
}
SEVERITY = 0.7
PAUSE_LEVEL = -13.0  # natural log of power; 33 dB under the speech level


def compute_encoder_losses(
    encoding: Encoding, content: Tensor, f0_hz: Tensor, voicing: Tensor, level: Tensor
) -> Tensor:
    """Return the total loss, then the values of EncoderTrainer.metric_names. Labels are (batch, 1, T, size)."""
    cosines = functional.cosine_similarity(encoding.content, content, -1).mean((0, 2))
    content_loss = 0.5 * (encoding.content - content).square().mean() + 1 - cosines.mean()
    pitch_bin = torch.log2(f0_hz / LOWEST_PITCH_BIN_HZ) / PITCH_BIN_OCTAVES
    pitch_label = (-(torch.arange(PITCH_BIN_COUNT, device=f0_hz.device) - pitch_bin).square() / 1.5).softmax(-1)
    cross_entropy = -(pitch_label * encoding.pitch_logits.log_softmax(-1)).sum(-1, keepdim=True)
    pitch_loss = (cross_entropy * (voicing + 0.05)).mean()
    voicing_loss = (functional.softplus(encoding.voicing_logit) - voicing * encoding.voicing_logit).mean()
    level_loss = functional.smooth_l1_loss(encoding.level, level.expand_as(encoding.level), beta=0.2)
    total = content_loss + 0.1 * pitch_loss + 0.2 * voicing_loss + 0.12 * level_loss
    return torch.cat([total[None], cosines, torch.stack([pitch_loss, voicing_loss, level_loss])])


class EncoderTrainer(nn.Module):
    """Its state dictionary holds the weights and the optimiser's state."""

    metric_names = (*(f"cosine_{delay}" for delay in HEAD_DELAYS), "pitch", "voicing", "level")

    def __init__(self, config: Config, corpus: Corpus, content: Tensor) -> None:
        super().__init__()
        self.stage = config.stages["encoder"]
        self.corpus = corpus
        self.content = content
        self.analyser = Analyser()
        self.encoder = Encoder(config.encoder)
        self.optimiser = Optimiser(self.encoder, momentum=0.95, max_gradient_norm=1.0)
        self.compute_losses = compute_encoder_losses
        if config.is_compiled:
            self.compute_losses = torch.compile(compute_encoder_losses, dynamic=False)
            self.encoder.compile(dynamic=False)

    def get_content(self, indices: Tensor, level: Tensor) -> Tensor:
        """Interpolate the teacher's content to frame `indices`. Silent rows get the mean content of the pauses."""
        following = ((indices + 1) // TEACHER_STRIDE).clamp(max=len(self.content) - 1)
        content = (self.content[indices // TEACHER_STRIDE].float() + self.content[following]) / 2
        is_pause = level < PAUSE_LEVEL
        is_silent = is_pause.all(1, keepdim=True)
        weights = is_pause & ~is_silent
        return torch.where(is_silent, (content * weights).sum((0, 1)) / (weights.sum() + 1), content)

    def forward(self, learning_rate: Tensor) -> Tensor:
        """Take one step, and return the metrics."""
        corpus = self.corpus
        groups, offsets = corpus.draw_crops(corpus.encoder_weights, self.stage.batch_size, self.stage.frame_count // 2)
        starts = corpus.group_starts[groups] + offsets - self.stage.frame_count // 4
        indices = corpus.get_frame_indices(starts, self.stage.frame_count)
        speech = apply_styles(corpus.get_speech(indices), STYLE_PROBABILITIES)
        perturbed = perturb_speech(self.analyser, speech.samples, SEVERITY)
        log_mel = self.analyser.compute_log_mel(self.analyser.compute_centred_power(speech.samples))
        level = self.analyser.compute_level(log_mel)
        labels = (
            self.get_content(indices, level),
            speech.f0_hz * perturbed.f0_ratio,
            speech.voicing,
            (level + perturbed.log_gain).clamp(min=MIN_LEVEL),
        )
        with enable_mixed_precision(level):
            encoding = self.encoder(perturbed.power)
        losses = self.compute_losses(encoding, *(label[:, None, : -max(HEAD_DELAYS)] for label in labels))
        self.optimiser.apply_gradients(self.optimiser.compute_gradients(losses[0]), learning_rate)
        return losses[1:].detach()
