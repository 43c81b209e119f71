"""The teacher: the first layers of Whisper's encoder, and a projection of their outputs to content vectors.

Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision".
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recipes.pretrain.augmentation import add_noise, change_speaker
from recipes.pretrain.corpus import Corpus
from recipes.pretrain.layers import get_product_dtype
from recipes.pretrain.spectra import MEL_WINDOW_LENGTH, Analyser, compute_power, extract_centred_frames
from vctool.pretrained.network_constants import CONTENT_SIZE

HEAD_WIDTH = 64
TEACHER_STRIDE = 2  # frames for each output of the teacher
WINDOW_FRAME_COUNT = 2800  # with the margins, this is Whisper's window of 30 s
MARGIN_FRAME_COUNT = 100
SPEAKER_PENALTY = 3.0  # weight of the variance between windows, relative to that under perturbation
RIDGE = 0.5


class Teacher:
    """Differentiable with respect to its input. The weights are constant."""

    def __init__(self, path: Path, layers: tuple[int, ...], device: torch.device) -> None:
        self.layers = layers
        self.dtype = get_product_dtype(device)
        with np.load(path) as stored:
            self.weights = {name: torch.from_numpy(stored[name]).to(device, self.dtype) for name in stored}
            self.mel_filterbank = torch.from_numpy(stored["mel_filterbank"]).to(device).T
        self.window = torch.hann_window(MEL_WINDOW_LENGTH, device=device)

    def compute_power(self, samples: Tensor) -> Tensor:
        """Return Whisper's power spectrogram of (batch, T * HOP) samples, as (batch, T, 201)."""
        return compute_power(extract_centred_frames(samples), self.window)

    def convert_power(self, power: Tensor) -> Tensor:
        """Interpolate a power spectrogram of Analyser to Whisper's bins and scale."""
        resized = functional.interpolate(power, len(self.mel_filterbank), mode="linear", align_corners=True)
        return resized * self.window.square().sum()

    def apply_layer(self, function: Callable[..., Tensor], inputs: Tensor, name: str, **options: object) -> Tensor:
        weight = self.weights[f"encoder.{name}.weight"]
        return function(inputs, weight=weight, bias=self.weights.get(f"encoder.{name}.bias"), **options)

    def apply_transformer_layer(self, hidden: Tensor, name: str) -> Tensor:
        shape = hidden.shape[-1:]
        inputs = self.apply_layer(functional.layer_norm, hidden, f"{name}.self_attn_layer_norm", normalized_shape=shape)
        projections = [self.apply_layer(functional.linear, inputs, f"{name}.self_attn.{part}_proj") for part in "qkv"]
        queries, keys, values = (part.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for part in projections)
        attended = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        hidden = hidden + self.apply_layer(functional.linear, attended, f"{name}.self_attn.out_proj")
        inputs = self.apply_layer(functional.layer_norm, hidden, f"{name}.final_layer_norm", normalized_shape=shape)
        expanded = functional.gelu(self.apply_layer(functional.linear, inputs, f"{name}.fc1"))
        return hidden + self.apply_layer(functional.linear, expanded, f"{name}.fc2")

    def compute_features(self, power: Tensor) -> Tensor:
        """Return the outputs of `layers`, concatenated, as (batch, T / TEACHER_STRIDE, features)."""
        log_mel = (power @ self.mel_filterbank).clamp(min=1e-10).log10()
        log_mel = torch.maximum(log_mel, log_mel.detach().amax((1, 2), keepdim=True) - 8)
        hidden = (log_mel / 4 + 1).mT.to(self.dtype)
        for stride in (1, 2):
            hidden = self.apply_layer(functional.conv1d, hidden, f"conv{stride}", stride=stride, padding=1)
            hidden = functional.gelu(hidden)
        hidden = hidden.mT + self.weights["encoder.embed_positions.weight"][: hidden.shape[2]]
        outputs = []
        for index in range(max(self.layers)):
            hidden = self.apply_transformer_layer(hidden, f"layers.{index}")
            outputs.append(hidden)
        return torch.cat([outputs[layer - 1] for layer in self.layers], -1).float()


def get_window_samples(corpus: Corpus, window_indices: Tensor) -> Tensor:
    return corpus.get_windows(window_indices, WINDOW_FRAME_COUNT, MARGIN_FRAME_COUNT, MARGIN_FRAME_COUNT)


def compute_window_features(teacher: Teacher, power: Tensor) -> Tensor:
    """Return the teacher's features without the margins."""
    margin = MARGIN_FRAME_COUNT // TEACHER_STRIDE
    return teacher.compute_features(power)[:, margin:-margin]


def compute_second_moment(rows: Tensor) -> Tensor:
    rows = rows.flatten(0, -2)
    return (rows.T @ rows).double() / len(rows)


def subtract_position_mean(features: Tensor) -> Tensor:
    """Remove the positional embedding's effect from (windows, positions, features), less so with few windows."""
    features = features - features.mean((0, 1))
    return features - features.sum(0) / (len(features) + 4)


@torch.no_grad()
def estimate_projection(teacher: Teacher, corpus: Corpus, window_count: int, batch_size: int) -> Tensor:
    """Return the (features, CONTENT_SIZE) directions that vary most with content and least with speaker and channel.

    They solve a generalised eigenproblem, as in linear discriminant analysis. The nuisance covariance is that of the
    change under a random perturbation, plus that of the windows' means.
    """
    analyser = Analyser().to(corpus.audio.device)
    window_indices = corpus.get_window_indices(WINDOW_FRAME_COUNT)
    batches = window_indices[torch.randperm(len(window_indices))[:window_count]].split(batch_size)
    clean_batches = []
    difference_moments = []
    for batch in batches:
        power = analyser.compute_centred_power(get_window_samples(corpus, batch))
        perturbed = add_noise(analyser, change_speaker(analyser, power)[0], 0.2)
        clean_batches.append(compute_window_features(teacher, teacher.convert_power(power)))
        difference = compute_window_features(teacher, teacher.convert_power(perturbed)) - clean_batches[-1]
        difference_moments.append(compute_second_moment(difference))
    clean = subtract_position_mean(torch.cat(clean_batches))
    total = compute_second_moment(clean)
    nuisance = torch.stack(difference_moments).mean(0) + SPEAKER_PENALTY * compute_second_moment(clean.mean(1))
    whitening = torch.linalg.inv(torch.linalg.cholesky((nuisance + RIDGE * total.diag().diag()).cpu())).T
    values, vectors = torch.linalg.eigh(whitening.T @ total.cpu() @ whitening)
    projection = whitening @ vectors[:, -CONTENT_SIZE:] / values[-CONTENT_SIZE:].mean().sqrt()
    return projection.float().to(corpus.audio.device)


@torch.no_grad()
def label_content(teacher: Teacher, corpus: Corpus, projection: Tensor, batch_size: int) -> Tensor:
    """Return the corpus's content vectors, one every TEACHER_STRIDE frames, with a mean variance of about 1."""
    batches = [
        compute_window_features(teacher, teacher.compute_power(get_window_samples(corpus, batch))) @ projection
        for batch in corpus.get_window_indices(WINDOW_FRAME_COUNT).split(batch_size)
    ]
    return subtract_position_mean(torch.cat(batches)).flatten(0, 1).half()
