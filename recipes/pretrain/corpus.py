"""The shards in memory as one sequence of frames, with resampled copies that act as further speakers."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from torch import Tensor
from torch.nn import functional

from recipes.pretrain.config import Config
from recipes.pretrain.styles import Speech
from vctool.pretrained.network_constants import HOP, MAX_F0_HZ, MIN_F0_HZ

SPEED_DENOMINATOR = 14
RESAMPLING_RADIUS = 64  # samples on each side of the sinc kernel
# Both are under 1, so that speakers with little audio are sampled more than their share.
ENCODER_LENGTH_EXPONENT = 0.8
DECODER_LENGTH_EXPONENT = 0.6


class Shard(NamedTuple):
    corpus_name: str
    samples: Tensor  # (frames * HOP,)
    f0_hz: Tensor  # (frames,)
    voicing: Tensor  # (frames,)
    group_ends: Tensor  # (groups,), frame indices


def read_shard(path: Path) -> Shard:
    with np.load(path) as stored:
        samples, _ = soundfile.read(io.BytesIO(stored["opus"].tobytes()), dtype="float32")
        f0_hz = torch.from_numpy(stored["f0_hz"]).float()
        return Shard(
            str(stored["corpus"]),
            functional.pad(torch.from_numpy(samples), (0, len(f0_hz) * HOP - len(samples))),
            f0_hz,
            torch.from_numpy(stored["is_voiced"]).float(),
            torch.from_numpy(stored["group_frame_counts"]).cumsum(0),
        )


def resample_samples(samples: Tensor, speed: int) -> Tensor:
    """Return (samples,) played at speed / SPEED_DENOMINATOR, by polyphase windowed-sinc interpolation."""
    if speed == SPEED_DENOMINATOR:
        return samples
    output_times = torch.arange(SPEED_DENOMINATOR, device=samples.device) * speed / SPEED_DENOMINATOR
    distances = (
        torch.arange(-RESAMPLING_RADIUS, RESAMPLING_RADIUS + speed, device=samples.device)[:, None] - output_times
    )
    cutoff = 0.985 * min(1, SPEED_DENOMINATOR / speed)
    window = torch.cos(torch.pi / 2 * (distances / RESAMPLING_RADIUS).clamp(-1, 1)).square()
    kernels = cutoff * torch.sinc(cutoff * distances) * window
    padded = functional.pad(samples, (RESAMPLING_RADIUS, RESAMPLING_RADIUS + speed))
    return (padded.unfold(0, len(kernels), speed) @ kernels).flatten()


def change_speed(shard: Shard, speed: int, device: torch.device) -> Shard:
    """Return `shard` on `device` with its tempo, F0 and formants multiplied by speed / SPEED_DENOMINATOR."""
    ratio = speed / SPEED_DENOMINATOR
    group_ends = shard.group_ends.to(device) * SPEED_DENOMINATOR // speed
    frame_count = len(shard.f0_hz) * SPEED_DENOMINATOR // speed
    positions = torch.arange(frame_count, device=device, dtype=torch.float64) * ratio
    lower = positions.long()
    upper = (lower + 1).clamp(max=len(shard.f0_hz) - 1)
    f0_hz = shard.f0_hz.to(device)
    return Shard(
        shard.corpus_name,
        resample_samples(shard.samples.to(device), speed)[: frame_count * HOP].half(),
        (ratio * torch.lerp(f0_hz[lower], f0_hz[upper], positions.frac().float())).clamp(MIN_F0_HZ, MAX_F0_HZ),
        shard.voicing.to(device)[torch.where(positions.frac() < 0.5, lower, upper)],
        group_ends,
    )


@dataclass(frozen=True)
class Corpus:
    audio: Tensor  # (frames, HOP), float16
    f0_hz: Tensor  # (frames, 1)
    voicing: Tensor  # (frames, 1)
    group_starts: Tensor  # (groups,), frame indices
    group_lengths: Tensor  # (groups,), in frames
    qualities: Tensor  # (groups,)
    encoder_weights: Tensor  # (groups,), proportional to the probability of sampling
    decoder_weights: Tensor  # (groups,)

    def draw_crops(self, weights: Tensor, crop_count: int, frame_count: int) -> tuple[Tensor, Tensor]:
        """Return random groups, drawn by `weights`, and in each the offset of a crop of `frame_count` frames."""
        cumulative = weights.cumsum(0)
        thresholds = torch.rand(crop_count, device=weights.device) * cumulative[-1]
        groups = torch.searchsorted(cumulative, thresholds, right=True).clamp(max=len(weights) - 1)
        max_offsets = (self.group_lengths[groups] - frame_count).clamp(min=0)
        return groups, (torch.rand_like(thresholds) * max_offsets).long()

    def get_frame_indices(self, starts: Tensor, frame_count: int) -> Tensor:
        """Return (len(starts), frame_count) consecutive indices, limited to the corpus."""
        return (starts[:, None] + torch.arange(frame_count, device=starts.device)).clamp(0, len(self.audio) - 1)

    def get_speech(self, indices: Tensor) -> Speech:
        return Speech(self.audio[indices].flatten(1).float(), self.f0_hz[indices], self.voicing[indices])

    def get_windows(self, window_indices: Tensor, frame_count: int, left_margin: int, right_margin: int) -> Tensor:
        """Return the samples of consecutive windows of `frame_count` frames, extended by the margins in frames."""
        starts = window_indices * frame_count - left_margin
        return self.get_speech(self.get_frame_indices(starts, left_margin + frame_count + right_margin)).samples

    def get_window_indices(self, frame_count: int) -> Tensor:
        """Return the indices of the windows of `frame_count` frames that cover the corpus."""
        return torch.arange(-(-len(self.audio) // frame_count), device=self.audio.device)


def load_corpus(shard_directory: Path, config: Config, device: torch.device) -> Corpus:
    """Decode the shards of the configured corpora, at each of the configured speeds."""
    paths = [
        path for name in config.corpora for path in sorted(shard_directory.glob(f"{name}-[0-9][0-9][0-9][0-9].npz"))
    ]
    if not paths:
        raise FileNotFoundError(f"{shard_directory} contains no shards of {', '.join(config.corpora)}")
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        shards = [
            change_speed(shard, speed, device) for shard in pool.map(read_shard, paths) for speed in config.speeds
        ]
    lengths = torch.cat([shard.group_ends.diff(prepend=shard.group_ends.new_zeros(1)) for shard in shards])
    corpora = [config.corpora[shard.corpus_name] for shard in shards for _ in range(len(shard.group_ends))]
    settings = [(corpus.quality, corpus.encoder_weight, corpus.decoder_weight) for corpus in corpora]
    qualities, encoder_weights, decoder_weights = torch.tensor(settings, device=device).T
    return Corpus(
        audio=torch.cat([shard.samples for shard in shards]).view(-1, HOP),
        f0_hz=torch.cat([shard.f0_hz for shard in shards])[:, None],
        voicing=torch.cat([shard.voicing for shard in shards])[:, None],
        group_starts=lengths.cumsum(0) - lengths,
        group_lengths=lengths,
        qualities=qualities,
        encoder_weights=encoder_weights * lengths**ENCODER_LENGTH_EXPONENT,
        decoder_weights=decoder_weights * lengths**DECODER_LENGTH_EXPONENT,
    )
