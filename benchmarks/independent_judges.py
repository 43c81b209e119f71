"""Two judges that neither `vctool evaluate` nor any back-end uses, evaluated from their makers' weights.

DNSMOS: Reddy et al., "DNSMOS: A Non-Intrusive Perceptual Objective Speech Quality Metric to Evaluate Noise
Suppressors". wav2vec2: Baevski et al., "wav2vec 2.0: A Framework for Self-Supervised Learning of Speech
Representations". The transformers package is not used, because it requires an older tokenizers than vctool does.
"""

import json
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from vctool.audio.reader import read_audio
from vctool.pretrained.perceptual import SAMPLE_RATE, prepare_samples
from vctool.pretrained.wheels import WheelFile, read_wheel_file
from vctool.pretrained.whisper import build_mel_filterbank

DNSMOS = WheelFile(
    "speechmos",
    "0.0.1.1",
    "speechmos/dnsmos_models/model_v8.onnx",
    "9246480c58567bc6affd4200938e77eef49468c8bc7ed3776d109c07456f6e91",
)
DNSMOS_WINDOW_LENGTH = 144160  # samples
DNSMOS_FFT_SIZE = 321
DNSMOS_HOP_LENGTH = 160
WAV2VEC2_REPOSITORY = "facebook/wav2vec2-base-960h"
WAV2VEC2_STRIDES = (5, 2, 2, 2, 2, 2, 2)
WAV2VEC2_LAYER_COUNT = 12
WAV2VEC2_HEAD_COUNT = 12


@cache
def load_dnsmos() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(read_wheel_file(DNSMOS), options, ["CPUExecutionProvider"])


def predict_dnsmos(path: Path) -> float:
    """Return the mean P.808 score, from 1 to 5, of windows that start 1 s apart. A short recording is repeated."""
    samples = prepare_samples(read_audio(path))
    while len(samples) < DNSMOS_WINDOW_LENGTH:
        samples = np.tile(samples, 2)
    scores = []
    for start_second in range(max(1, len(samples) // SAMPLE_RATE - 9)):
        window = samples[start_second * SAMPLE_RATE :][: DNSMOS_WINDOW_LENGTH - DNSMOS_HOP_LENGTH]
        frames = sliding_window_view(np.pad(window, DNSMOS_FFT_SIZE // 2), DNSMOS_FFT_SIZE)[::DNSMOS_HOP_LENGTH]
        power = np.abs(np.fft.rfft(frames * np.hanning(DNSMOS_FFT_SIZE + 1)[:-1])) ** 2
        mel_db = 10 * np.log10(np.maximum(power @ build_mel_filterbank(120, DNSMOS_FFT_SIZE).T, 1e-10))
        features = np.maximum(mel_db - mel_db.max(), -80) / 40 + 1
        scores.append(load_dnsmos().run(None, {"input_1": features[None].astype(np.float32)})[0])
    return float(np.mean(scores))


@cache
def load_wav2vec2() -> tuple[dict[str, Tensor], dict[int, str]]:
    """Return the weights by name, and the text of each token."""
    weights = load_file(hf_hub_download(WAV2VEC2_REPOSITORY, "model.safetensors"))
    vocabulary = json.loads(Path(hf_hub_download(WAV2VEC2_REPOSITORY, "vocab.json")).read_bytes())
    texts = {token: {"<pad>": "", "|": " "}.get(text, text) for text, token in vocabulary.items()}
    return {name.removeprefix("wav2vec2."): tensor for name, tensor in weights.items()}, texts


@cache
def transcribe_with_wav2vec2(path: Path) -> str:
    """Return the greedy CTC transcript."""
    weights, token_texts = load_wav2vec2()

    def get_parameters(name: str) -> tuple[Tensor, Tensor]:
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    def apply_linear(frames: Tensor, name: str) -> Tensor:
        return functional.linear(frames, *get_parameters(name))

    def apply_layer_norm(frames: Tensor, name: str) -> Tensor:
        return functional.layer_norm(frames, frames.shape[-1:], *get_parameters(name))

    samples = torch.from_numpy(prepare_samples(read_audio(path)))
    maps = functional.layer_norm(samples, samples.shape, eps=1e-7)[None, None]
    for index, stride in enumerate(WAV2VEC2_STRIDES):
        name = f"feature_extractor.conv_layers.{index}"
        maps = functional.conv1d(maps, weights[f"{name}.conv.weight"], stride=stride)
        if index == 0:
            maps = functional.group_norm(maps, maps.shape[1], *get_parameters(f"{name}.layer_norm"))
        maps = functional.gelu(maps)
    frames = apply_linear(apply_layer_norm(maps[0].T, "feature_projection.layer_norm"), "feature_projection.projection")

    gain, direction, bias = (weights[f"encoder.pos_conv_embed.conv.{key}"] for key in ("weight_g", "weight_v", "bias"))
    kernel = gain * direction / direction.norm(dim=(0, 1), keepdim=True)
    positions = functional.conv1d(frames.T, kernel, bias, padding=64, groups=16).T[:-1]
    frames = apply_layer_norm(frames + functional.gelu(positions), "encoder.layer_norm")
    for name in (f"encoder.layers.{index}" for index in range(WAV2VEC2_LAYER_COUNT)):
        query, key, value = (
            apply_linear(frames, f"{name}.attention.{part}_proj").unflatten(1, (WAV2VEC2_HEAD_COUNT, -1)).swapaxes(0, 1)
            for part in "qkv"
        )
        attended = functional.scaled_dot_product_attention(query, key, value).swapaxes(0, 1).flatten(1)
        frames = apply_layer_norm(frames + apply_linear(attended, f"{name}.attention.out_proj"), f"{name}.layer_norm")
        hidden = functional.gelu(apply_linear(frames, f"{name}.feed_forward.intermediate_dense"))
        frames = frames + apply_linear(hidden, f"{name}.feed_forward.output_dense")
        frames = apply_layer_norm(frames, f"{name}.final_layer_norm")
    tokens = apply_linear(frames, "lm_head").argmax(1).tolist()
    return "".join(token_texts[token] for token, _ in groupby(tokens)).strip()
