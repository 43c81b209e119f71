"""Whisper's encoder, whose early layers give phonetic features that are nearly independent of the speaker.

Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision".
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vctool.arrays import Array
from vctool.errors import VctoolError
from vctool.pretrained.hub import load_model_file
from vctool.pretrained.onnx_graph import Graph

RATE = 16000
WINDOW_LENGTH = 400
HOP_LENGTH = 160
STEP_MS = 20
HEAD_WIDTH = 64


class Architecture(NamedTuple):
    """The size of a Whisper model."""

    width: int
    layer_count: int  # of the encoder, and also of the decoder


ARCHITECTURES = {
    "openai/whisper-tiny": Architecture(384, 4),
    "openai/whisper-base": Architecture(512, 6),
    "openai/whisper-small": Architecture(768, 12),
    "openai/whisper-medium": Architecture(1024, 24),
}


@cache
def build_mel_filterbank(band_count: int, fft_size: int = WINDOW_LENGTH) -> Array:
    """Return Slaney's (bands, bins) filterbank: linear up to 1 kHz and logarithmic above, with unit-area filters."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / log_step, band_count + 2)
    edges_hz = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    bins_hz = np.fft.rfftfreq(fft_size, 1 / RATE)
    filters = [np.interp(bins_hz, edges, [0, 2 / np.ptp(edges), 0]) for edges in sliding_window_view(edges_hz, 3)]
    return np.array(filters, np.float32)


def compute_log_mel(samples: Array, band_count: int) -> Array:
    """Return the encoder's (bands, frames) input for (samples,) at RATE."""
    frames = sliding_window_view(np.pad(samples, WINDOW_LENGTH // 2, "reflect"), WINDOW_LENGTH)[::HOP_LENGTH][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW_LENGTH + 1)[:-1])).astype(np.float32) ** 2
    log_power = np.log10(np.maximum(build_mel_filterbank(band_count) @ power.T, 1e-10))
    return np.maximum(log_power, log_power.max() - 8) / 4 + 1


def load_weights(repository: str, prefixes: tuple[str, ...]) -> dict[str, Array]:
    """Return the tensors whose names start with one of `prefixes`, checked against the width of `repository`."""
    from safetensors import safe_open

    def read_tensors(path: Path) -> dict[str, Array]:
        with safe_open(path, "numpy") as tensor_file:
            keys = {key.removeprefix("model."): key for key in sorted(tensor_file.keys())}
            is_complete = all(any(name.startswith(prefix) for name in keys) for prefix in ("encoder.conv1", *prefixes))
            expected_shape = [ARCHITECTURES[repository].width]
            if not is_complete or tensor_file.get_slice(keys["encoder.conv1.bias"]).get_shape() != expected_shape:
                raise VctoolError(f"{path}: these are not the weights of {repository}")
            return {
                name: tensor_file.get_tensor(key).astype("f4", copy=False)
                for name, key in keys.items()
                if name.startswith(prefixes)
            }

    return load_model_file(repository, "model.safetensors", read_tensors)


def add_attention(graph: Graph, hidden_states: str, name: str, head_count: int, memory: Sequence[str] = ()) -> str:
    """Add a residual attention block. `memory` is the keys and values; without it, this is self-attention."""
    normalised = graph.add_layer("LayerNormalization", hidden_states, f"{name}_layer_norm")
    memory = memory or [graph.add_dense(normalised, f"{name}.{part}_proj") for part in "kv"]
    attention = f"com.microsoft.MultiHeadAttention<num_heads={head_count}>"
    attended = graph.add_node(attention, graph.add_dense(normalised, f"{name}.q_proj"), *memory)
    return graph.add_node("Add", hidden_states, graph.add_dense(attended, f"{name}.out_proj"))


def add_feed_forward(graph: Graph, hidden_states: str, name: str) -> str:
    """Add the residual feed-forward block of the layer `name`."""
    expanded = graph.add_dense(
        graph.add_layer("LayerNormalization", hidden_states, f"{name}.final_layer_norm"), f"{name}.fc1"
    )
    return graph.add_node("Add", hidden_states, graph.add_dense(graph.add_node("Gelu", expanded), f"{name}.fc2"))


class Encoder:
    """Computes the concatenated outputs of `layers`, counted from 1. Deeper layers are not loaded."""

    def __init__(self, repository: str, layers: tuple[int, ...], *, eight_bit: bool = True) -> None:
        names = [f"encoder.layers.{number}" for number in range(max(layers))]
        weights = load_weights(repository, ("encoder.conv", "encoder.embed", *(f"{name}." for name in names)))
        digest = hashlib.sha256()
        for array in weights.values():
            digest.update(array.data)
        self.digest = digest.hexdigest()
        self.positions = weights["encoder.embed_positions.weight"]
        width, self.band_count, _ = weights["encoder.conv1.weight"].shape

        graph = Graph(weights, eight_bit=eight_bit)
        hidden_states = "mel"
        outputs = []
        for stride in (1, 2):
            convolved = graph.add_layer(f"Conv<pads=[1,1], strides=[{stride}]>", hidden_states, f"encoder.conv{stride}")
            hidden_states = graph.add_node("Gelu", convolved)
        hidden_states = graph.add_node("Add", graph.add_node("Transpose<perm=[0,2,1]>", hidden_states), "positions")
        for name in names:
            hidden_states = add_attention(graph, hidden_states, f"{name}.self_attn", width // HEAD_WIDTH)
            hidden_states = add_feed_forward(graph, hidden_states, name)
            outputs.append(hidden_states)
        inputs = f"float[1,{self.band_count},frames] mel, float[1,steps,{width}] positions"
        self._session = graph.create_session(inputs, [outputs[number - 1] for number in layers])

    def encode_samples(self, samples: Array) -> Array:
        """Return (steps, layers * width) features, one row every STEP_MS, for up to 30 s of (samples,) at RATE."""
        mel = compute_log_mel(samples, self.band_count)
        positions = self.positions[: (mel.shape[1] + 1) // 2]
        return np.concatenate(self._session.run(None, {"mel": mel[None], "positions": positions[None]}), axis=2)[0]


@cache
def load_encoder(repository: str, layers: tuple[int, ...]) -> Encoder:
    """Return the 8-bit encoder, which is built once in each process."""
    return Encoder(repository, layers)
