"""Train the speaker network of `vctool.speakers.embedding` on directories of audio."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn
from torch.nn import functional

from recipes.pretrain.optimiser import Optimiser
from vctool.arrays import Array
from vctool.audio.reader import read_audio
from vctool.dsp.trajectory import dilate_mask
from vctool.speakers import embedding
from vctool.speakers.embedding import BAND_COUNT, FFT_SIZE, FRAMES_PER_STEP, STEP_SECONDS

WIDTH = 192
EXPANDED_WIDTH = 384
DIMENSION_COUNT = 96
MAX_SPEAKER_SECONDS = 100
CROP_STEP_COUNT = 32
BATCH_SIZE = 128
LEARNING_RATE = 0.008
MARGIN = 0.15
COSINE_SCALE = 20
FREQUENCY_RATIOS = 0.89, 1.0, 1.12  # each makes a further speaker of every speaker
F0_SHIFTS_SEMITONES = np.arange(-5, 7)  # the speaker stays the same
HARMONIC_BIN_COUNT = 72  # above these bins, the mel bands do not resolve harmonics
ENVELOPE_ORDER = 30


def find_speaker_files(directories: Sequence[Path], excluded_speakers: Collection[str]) -> list[list[Path]]:
    """Group the audio files by speaker: the name up to its first - or _, or else the file's directory."""
    paths_by_speaker = defaultdict(dict)
    for directory in directories:
        for path in sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".wav", ".flac")):
            prefix = re.match(r"([^-_]+)[-_]", path.stem)
            paths_by_speaker[prefix[1] if prefix else path.parent.name][path.stem] = path
    return [list(paths.values()) for speaker, paths in paths_by_speaker.items() if speaker not in excluded_speakers]


def load_speaker(paths: Sequence[Path], rng: np.random.Generator) -> Array:
    """Return (frames, bins) float16 log power spectra of speech, from files drawn at random, each at one level."""
    parts = []
    for index in rng.permutation(len(paths)).tolist():
        power = embedding.compute_power_spectra(read_audio(paths[index]))
        is_speech = embedding.detect_speech(embedding.compute_step_power_db(power @ embedding.build_band_filters()))
        if is_speech.any():
            power = power[dilate_mask(is_speech, 1).repeat(FRAMES_PER_STEP)]
            parts.append(np.log(power / power.mean() + 1e-8).astype(np.float16))
        if sum(map(len, parts)) * STEP_SECONDS / FRAMES_PER_STEP > MAX_SPEAKER_SECONDS:
            break
    return np.concatenate([np.zeros((0, FFT_SIZE // 2 + 1), np.float16), *parts])


def build_f0_shift_matrix(semitones: float) -> Array:
    """Return the (bins, HARMONIC_BIN_COUNT) map of log spectra that moves the harmonics and keeps the envelope."""
    identity = np.eye(FFT_SIZE // 2 + 1)
    bins = np.arange(len(identity))
    lifter = np.clip((ENVELOPE_ORDER - bins) / 12 + 0.5, 0, 1)
    envelope = scipy.fft.idct(scipy.fft.dct(identity, 1) * lifter, 1)
    warping = np.maximum(1 - np.abs(bins[:, None] - bins / 2 ** (semitones / 12)), 0)
    return (envelope + (identity - envelope) @ warping)[:, :HARMONIC_BIN_COUNT].astype(np.float32)


@dataclass
class BatchSampler:
    """Draws augmented crops of `speakers`, each of which is (frames, bins) log power spectra."""

    speakers: list[Array]
    rng: np.random.Generator

    def __post_init__(self) -> None:
        weights = np.sqrt(list(map(len, self.speakers)))
        self._probabilities = weights / weights.sum()
        self._filters = np.stack(list(map(embedding.build_band_filters, FREQUENCY_RATIOS)))
        self._f0_shifts = np.stack(list(map(build_f0_shift_matrix, F0_SHIFTS_SEMITONES)))

    def _draw_mask(self, probability: float) -> Array:
        return self.rng.random((BATCH_SIZE, 1, 1)) < probability

    def _draw_uniform(self, low: float, high: float) -> Array:
        return self.rng.uniform(low, high, (BATCH_SIZE, 1, 1)).astype(np.float32)

    def _draw_response(self, deviation: Array | float) -> Array:
        """Return (batch, 1, bands) smooth power gains, whose natural log has about the standard `deviation`."""
        orders = np.arange(1, 9)[:, None]
        basis = np.cos(np.pi * orders * np.linspace(0, 1, BAND_COUNT)) / orders**0.7
        return np.exp(deviation * self.rng.normal(size=(BATCH_SIZE, 1, len(orders))) @ basis).astype(np.float32)

    def _degrade_channel(self, power: Array) -> Array:
        """Apply reverberation, a frequency response, noise and a band limit to (batch, frames, bands) `power`."""
        lags = np.subtract.outer(*[np.arange(power.shape[1], dtype=np.float32)] * 2)
        tail = np.exp(-np.abs(lags) * self._draw_uniform(0.35, 1.2)) * (lags > 0)
        power = power + (tail * self._draw_uniform(0, 0.4) * self._draw_mask(0.25)) @ power
        power *= self._draw_response(self._draw_uniform(0, 1.1))
        noise = self._draw_response(1.0) * self.rng.standard_exponential(power.shape, np.float32)
        noise_ratio = 10 ** (-self._draw_uniform(12, 45) / 10) * self._draw_mask(0.6)
        power += noise * noise_ratio * power.mean(axis=(1, 2), keepdims=True) / noise.mean(axis=(1, 2), keepdims=True)
        bands = np.arange(BAND_COUNT)
        is_stopband = (bands > self._draw_uniform(35, 39)) | (bands < self._draw_uniform(-3, 4))
        return np.where(is_stopband & self._draw_mask(0.08), power * 1e-4, power)

    def draw_batch(self) -> tuple[Tensor, Tensor]:
        """Return (batch, steps, inputs) network inputs and their (batch,) class indices."""
        speaker_indices = self.rng.choice(len(self.speakers), BATCH_SIZE, p=self._probabilities)
        ratio_indices = self.rng.integers(len(FREQUENCY_RATIOS), size=BATCH_SIZE)
        frame_count = CROP_STEP_COUNT * FRAMES_PER_STEP
        crops = []
        for speaker_index, ratio_index in zip(speaker_indices, ratio_indices, strict=True):
            frames = self.speakers[speaker_index]
            start = self.rng.integers(len(frames) - frame_count + 1)
            crop = torch.from_numpy(frames[start : start + frame_count]).float().numpy()
            if self.rng.random() < 0.5:
                crop[:, :HARMONIC_BIN_COUNT] = crop @ self._f0_shifts[self.rng.integers(len(self._f0_shifts))]
            crops.append(np.exp(crop) @ self._filters[ratio_index])
        inputs = embedding.compute_network_inputs(self._degrade_channel(np.stack(crops)).reshape(-1, BAND_COUNT))
        classes = speaker_indices * len(FREQUENCY_RATIOS) + ratio_indices
        return torch.from_numpy(inputs).view(BATCH_SIZE, CROP_STEP_COUNT, -1), torch.from_numpy(classes)


class SpeakerNetwork(nn.Module):
    """`embedding.run_network` with batch normalisation and mean pooling, and a centre for each class."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.input = nn.Linear(4 * BAND_COUNT, WIDTH, bias=False)
        self.hidden = nn.Linear(3 * WIDTH, WIDTH, bias=False)
        self.expansion = nn.Linear(WIDTH, EXPANDED_WIDTH, bias=False)
        self.projection = nn.Linear(EXPANDED_WIDTH, DIMENSION_COUNT, bias=False)
        self.norms = nn.ModuleList(map(nn.BatchNorm1d, (WIDTH, WIDTH, EXPANDED_WIDTH, DIMENSION_COUNT)))
        self.centres = nn.Parameter(0.1 * torch.randn(class_count, DIMENSION_COUNT))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the (batch, dimensions) embeddings of (batch, steps, inputs), without the first and last step."""
        values = self.norms[0](self.input(inputs.flatten(0, 1))).relu_().unflatten(0, inputs.shape[:2])
        values = torch.cat([values[:, :-2], values[:, 1:-1], values[:, 2:]], 2).flatten(0, 1)
        values = self.norms[2](self.expansion(self.norms[1](self.hidden(values)).relu_())).relu_()
        return self.norms[3](self.projection(values.unflatten(0, (len(inputs), -1)).mean(1)))

    def compute_loss(self, inputs: Tensor, classes: Tensor) -> Tensor:
        """Return the loss of Wang et al., "Additive Margin Softmax for Face Verification"."""
        cosines = functional.normalize(self(inputs)) @ functional.normalize(self.centres).T
        return functional.cross_entropy(
            COSINE_SCALE * cosines.scatter_add(1, classes[:, None], torch.full((len(classes), 1), -MARGIN)), classes
        )

    def export_weights(self) -> dict[str, Array]:
        """Return the float16 weights for `embedding.run_network`, with each normalisation folded into its layer."""
        layers = {"input": self.input, "hidden": self.hidden, "expansion": self.expansion, "output": self.projection}
        weights = {}
        for (name, layer), norm in zip(layers.items(), self.norms, strict=True):
            state = norm.state_dict()
            scale = state["weight"] / (state["running_var"] + 1e-5).sqrt()
            weights[f"{name}_weight"] = layer.weight.T * scale
            weights[f"{name}_bias"] = state["bias"] - state["running_mean"] * scale
        return {name: tensor.detach().half().numpy() for name, tensor in weights.items()}


def train_network(sampler: BatchSampler, step_count: int) -> SpeakerNetwork:
    """Return the network after `step_count` batches, in evaluation mode."""
    network = SpeakerNetwork(len(sampler.speakers) * len(FREQUENCY_RATIOS))
    optimiser = Optimiser(network, momentum=0.9, max_gradient_norm=5)
    for step in range(step_count):
        loss = network.compute_loss(*sampler.draw_batch())
        schedule = min((step + 1) / 50, 1, (step_count - step) / (0.7 * step_count))
        optimiser.apply_gradients(optimiser.compute_gradients(loss), torch.tensor(LEARNING_RATE * schedule))
        if step % 100 == 0:
            click.echo(f"step {step}: loss {loss.item():.2f}")
    return network.eval()


@click.command()
@click.argument("directories", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The .npz file of weights.")
@click.option("--exclude", default="", help="Comma-separated speakers to leave out.")
@click.option("--steps", "step_count", default=3000, show_default=True, help="The number of batches.")
def main(directories: tuple[Path, ...], output: Path, exclude: str, step_count: int) -> None:
    """Train the speaker network on the WAV and FLAC files under DIRECTORIES."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    speakers = [load_speaker(paths, rng) for paths in find_speaker_files(directories, exclude.split(","))]
    speakers = [frames for frames in speakers if len(frames) >= CROP_STEP_COUNT * FRAMES_PER_STEP]
    hours = sum(map(len, speakers)) * STEP_SECONDS / FRAMES_PER_STEP / 3600
    click.echo(f"{len(speakers)} speakers, {hours:.1f} hours of speech")
    weights = train_network(BatchSampler(speakers, rng), step_count).export_weights()
    np.savez_compressed(output, allow_pickle=False, **weights)


if __name__ == "__main__":
    main()
