"""The networks that predict naturalness and speaker similarity, evaluated from their makers' weights.

Distill-MOS: Stahl and Gamper, "Distillation and Pruning for Scalable Self-Supervised Representation-Based Speech
Quality Assessment". Resemblyzer: Resemble AI's speaker encoder, after Wan et al., "Generalized End-to-End Loss for
Speaker Verification". The constants below are those that each network was published with.
"""

import io
import math
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache
from itertools import batched

import numpy as np
import torch
import webrtcvad
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional

from vctool.arrays import Array
from vctool.audio.waveform import Audio, fix_length
from vctool.pretrained.wheels import WheelFile, read_wheel_file
from vctool.pretrained.whisper import build_mel_filterbank

SAMPLE_RATE = 16000
INPUT_PEAK = 0.7
DISTILL_MOS = WheelFile(
    "distillmos",
    "0.9.1",
    "distillmos/weights/distill_mos_v7.pt",
    "b18b3ac60227267cfb91e5d00ce22cc7b73716fd92f269484da1446e27031a40",
)
RESEMBLYZER = WheelFile(
    "resemblyzer",
    "0.1.4",
    "resemblyzer/pretrained.pt",
    "39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e",
)


@contextmanager
def _use_single_thread_inference() -> Generator[None]:
    """Disable gradients and torch's thread pool, which would not survive the fork of a worker."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(thread_count)


def _select_weights(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def prepare_samples(audio: Audio) -> Array:
    """Return the (samples,) float32 input of both networks: at SAMPLE_RATE, with a peak of INPUT_PEAK."""
    samples = audio.resample_to(SAMPLE_RATE)
    return (samples * INPUT_PEAK / (np.abs(samples).max(initial=0) or 1)).astype(np.float32)


class NaturalnessPredictor:
    """Distill-MOS: convolutions on a compressed complex spectrogram, a transformer, and attention pooling."""

    WINDOW_LENGTH = 122880  # samples
    MAX_WINDOW_COUNT = 32  # bounds the time for a long file; up to 38 s, windows are at most 1 s apart
    STRIDES = ((1, 1), (2, 1), (2, 1), (2, 1), (2, 1), (2, 2))  # (frequency, time) of each convolution

    def __init__(self) -> None:
        weights = torch.load(io.BytesIO(read_wheel_file(DISTILL_MOS)), "cpu", weights_only=True)["model"]
        self._convolutions = _select_weights(weights, "cnn.cnn.")
        self._weights = _select_weights(weights, "transformer_pool_attn.")
        layer = torch.nn.TransformerEncoderLayer(200, 8, 400, batch_first=True, device="meta")
        self._transformer = torch.nn.TransformerEncoder(layer, 7).eval()
        self._transformer.load_state_dict(
            _select_weights(self._weights, "transformer.transformer_encoder."), assign=True
        )

    def _apply_linear(self, frames: Tensor, name: str) -> Tensor:
        return functional.linear(frames, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _apply_batch_norm(self, frames: Tensor, name: str) -> Tensor:
        mean, variance, weight, bias = (
            self._weights[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(frames, mean, variance, weight, bias)

    def _predict_window(self, window: Tensor) -> float:
        padded = functional.pad(window[None] / (window.abs().max() + 1e-8), (80, 80), "reflect")
        spectrum = torch.stft(padded, 320, 160, window=torch.hann_window(320), center=False, return_complex=True)
        compressed = spectrum * spectrum.abs().clamp(min=1e-12) ** (0.3 - 1)
        maps = torch.view_as_real(compressed).permute(0, 3, 1, 2)
        for index, stride in enumerate(self.STRIDES):
            weight, bias = (self._convolutions[f"{2 * index}.{part}"] for part in ("weight", "bias"))
            maps = functional.leaky_relu(functional.conv2d(maps, weight, bias, stride, padding=(0, 1)), 0.1)
        frames = maps[0].flatten(0, 1).T
        frames = self._apply_batch_norm(self._apply_batch_norm(frames, "norm_input"), "transformer.norm")
        frames = self._apply_linear(frames, "transformer.linear_proj")
        frames = self._transformer(frames + self._weights["transformer.position_encoding.pe"])[0]
        frames = self._apply_batch_norm(frames, "norm_trans")
        attention = self._apply_linear(self._apply_linear(frames, "pool.linear1").relu(), "pool.linear2").softmax(0)
        return 1 + 4 * float(self._apply_linear(attention.T @ frames, "pool.linear3").sigmoid())

    def predict(self, samples: Array) -> float:
        """Return the mean opinion score, from 1 to 5, for the result of `prepare_samples`."""
        excess_length = max(0, len(samples) - self.WINDOW_LENGTH)
        window_count = min(math.ceil(excess_length / SAMPLE_RATE) + 1, self.MAX_WINDOW_COUNT)
        starts = np.linspace(0, excess_length, window_count).astype(int)
        with _use_single_thread_inference():
            windows = (torch.from_numpy(fix_length(samples[start:], self.WINDOW_LENGTH)) for start in starts)
            return float(np.mean([self._predict_window(window) for window in windows]))


class SpeakerEncoder:
    """Resemblyzer: an LSTM on overlapping windows of a linear mel spectrogram, after long pauses are removed."""

    EMBEDDING_SIZE = 256
    BAND_COUNT = 40
    FFT_SIZE = 400
    HOP_LENGTH = 160
    WINDOW_FRAME_COUNT = 160
    WINDOW_STEP = 77  # frames
    MIN_COVERAGE = 0.75  # the fraction of the last window that speech must fill
    MIN_RMS = 10 ** (-30 / 20)
    VAD_BLOCK_LENGTH = 480  # samples
    BATCH_SIZE = 32

    def __init__(self) -> None:
        # torch has no weights-only reader for this checkpoint's old format. These bytes match the pinned digest.
        checkpoint = torch.load(io.BytesIO(read_wheel_file(RESEMBLYZER)), "cpu", weights_only=False)
        self._projection = _select_weights(checkpoint["model_state"], "linear.")
        self._lstm = torch.nn.LSTM(self.BAND_COUNT, self.EMBEDDING_SIZE, 3, batch_first=True, device="meta").eval()
        self._lstm.load_state_dict(_select_weights(checkpoint["model_state"], "lstm."), assign=True)

    def _remove_pauses(self, samples: Array) -> Array:
        """Keep the blocks within three of one where WebRTC's detector finds speech in most of eight blocks."""
        blocks = samples[: len(samples) - len(samples) % self.VAD_BLOCK_LENGTH].reshape(-1, self.VAD_BLOCK_LENGTH)
        if not blocks.any():
            return samples[:0]
        blocks = blocks * max(1, self.MIN_RMS / np.sqrt(np.mean(samples**2)))
        detector = webrtcvad.Vad(3)
        pcm_blocks = (blocks * 32767).round().clip(-32768, 32767).astype(np.int16)
        is_speech = [detector.is_speech(block.tobytes(), SAMPLE_RATE) for block in pcm_blocks]
        smoothed_mask = sliding_window_view(np.pad(is_speech, (3, 4)), 8).sum(axis=1) > 4
        return blocks[sliding_window_view(np.pad(smoothed_mask, 3), 7).any(axis=1)].ravel()

    def embed(self, samples: Array) -> Array:
        """Return the unit (EMBEDDING_SIZE,) embedding of the result of `prepare_samples`; zeros if it has no speech."""
        speech = self._remove_pauses(samples)
        total = torch.zeros(self.EMBEDDING_SIZE)
        if not len(speech):
            return total.numpy()
        frame_count = len(speech) // self.HOP_LENGTH + 1
        starts = range(0, max(1, frame_count - self.WINDOW_FRAME_COUNT + self.WINDOW_STEP + 1), self.WINDOW_STEP)
        if len(speech) / self.HOP_LENGTH - starts[-1] < self.MIN_COVERAGE * self.WINDOW_FRAME_COUNT:
            starts = starts[:-1] or starts
        padding = (self.FFT_SIZE // 2, self.FFT_SIZE + self.WINDOW_FRAME_COUNT * self.HOP_LENGTH)
        frames = sliding_window_view(np.pad(speech, padding), self.FFT_SIZE)[:: self.HOP_LENGTH]
        with _use_single_thread_inference():
            for batch in batched(starts, self.BATCH_SIZE, strict=False):
                windows = np.stack([frames[start : start + self.WINDOW_FRAME_COUNT] for start in batch])
                power = np.abs(np.fft.rfft(windows * np.hanning(self.FFT_SIZE + 1)[:-1])) ** 2
                mels = power.astype(np.float32) @ build_mel_filterbank(self.BAND_COUNT).T
                _, (hidden, _) = self._lstm(torch.from_numpy(mels))
                total += functional.normalize(functional.linear(hidden[-1], **self._projection).relu()).sum(0)
            return functional.normalize(total, dim=0).numpy()


@cache
def load_perceptual_models() -> tuple[NaturalnessPredictor, SpeakerEncoder]:
    with _use_single_thread_inference():
        return NaturalnessPredictor(), SpeakerEncoder()
