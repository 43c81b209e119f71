"""The recipe's settings, read from a YAML file."""

from pathlib import Path
from typing import Literal

import msgspec
from ruamel.yaml import YAML

StageName = Literal["encoder", "spectral", "adversarial"]


class Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A group of settings in which an unknown key is an error."""


class CorpusConfig(Section):
    """One directory of audio. A group is the audio of one speaker in one recording session."""

    directory: str  # relative to the corpus root
    group_by: Literal["directory", "file"]
    bit_rate: int  # of the Opus audio in the shards, in bit/s
    quality: float  # the decoder's conditioning: 1 for studio or restored speech, 0 for clean, -1 for noisy
    encoder_weight: float = 1.0  # multiplies the probability of sampling a group
    decoder_weight: float = 1.0
    max_group_seconds: float = 600.0


class TeacherConfig(Section):
    repository: str  # a Whisper model on the Hugging Face hub
    layers: tuple[int, ...]  # the encoder layers whose outputs are concatenated, counted from 1
    loss_batch_size: int  # the crops of a batch that get the teacher loss, which is expensive
    projection_window_count: int  # 30-second windows from which the projection to content vectors is estimated


class StackConfig(Section):
    width: int
    hidden_width: int
    dilations: tuple[int, ...]  # one residual block for each


class StageConfig(Section):
    step_count: int
    batch_size: int
    frame_count: int  # of one training crop
    learning_rate: float  # the peak


class LossConfig(Section):
    """Weights of the decoder's losses, relative to the adversarial loss."""

    spectral: float
    teacher: float
    feature_matching: float


class DiscriminatorConfig(Section):
    width: int  # the channel count of the narrowest
    spectrogram_fft_sizes: tuple[int, ...]  # one discriminator for each, besides the three on mel spectra
    periods: tuple[int, ...]  # one waveform discriminator for each


class Config(Section):
    seed: int
    corpora: dict[str, CorpusConfig]
    excluded_speakers: tuple[str, ...]  # matched against directory names, and file names up to "-" or "_"
    speeds: tuple[int, ...]  # each adds a resampled copy of the corpus, at this many fourteenths of its speed
    teacher: TeacherConfig
    encoder: StackConfig
    decoder: StackConfig
    discriminators: DiscriminatorConfig
    max_bank_size: int  # keys in a training bank, one every 20 ms
    speaker_key_count: int  # keys that are pooled into the speaker embedding
    losses: LossConfig
    stages: dict[StageName, StageConfig]
    is_compiled: bool  # torch.compile takes a few minutes and a C++ compiler, and makes a step about 1.5 times as fast
    checkpoint_interval: int  # steps


def load_config(path: Path) -> Config:
    """Read and validate the YAML file at `path`."""
    return msgspec.convert(YAML(typ="safe").load(path), Config)
