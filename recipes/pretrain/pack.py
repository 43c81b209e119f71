"""Pack directories of audio into shards: Opus audio at 16 kHz, with F0 and voicing labels every 10 ms.

Shards are small enough to copy to a training machine, which then needs no F0 tracker.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import click
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray
from tqdm import tqdm

from recipes.pretrain.config import CorpusConfig, TeacherConfig, load_config
from vctool.audio.waveform import Audio
from vctool.dsp.native_imports import pyworld
from vctool.features.swift_f0 import STEP_SECONDS, estimate_f0_and_confidence
from vctool.pretrained.network_constants import (
    HOP,
    MAX_F0_HZ,
    MIN_F0_HZ,
    SAMPLE_RATE,
    SPEECH_LEVEL_DB,
    TEACHER_FILE_NAME,
)
from vctool.pretrained.whisper import build_mel_filterbank, load_weights
from vctool.runtime.atomic_files import atomic_write

AUDIO_SUFFIXES = {".flac", ".mp3", ".ogg", ".opus", ".wav"}
SHARD_SECONDS = 600


def find_groups(directory: Path, corpus: CorpusConfig, excluded_speakers: Sequence[str]) -> list[list[Path]]:
    """Return the audio files under `directory` by group, without those of `excluded_speakers`."""
    groups = defaultdict(list)
    for path in sorted(directory.rglob("*")):
        names = {*path.relative_to(directory).parent.parts, re.split("[-_]", path.stem)[0]}
        if path.suffix.lower() in AUDIO_SUFFIXES and names.isdisjoint(excluded_speakers):
            groups[path.parent if corpus.group_by == "directory" else path].append(path)
    if not groups:
        raise click.ClickException(f"{directory} contains no audio files of speakers that are not excluded")
    return list(groups.values())


def read_normalised_samples(path: Path) -> NDArray:
    """Return mono samples at 16 kHz, a whole number of frame pairs long, with the speech at SPEECH_LEVEL_DB."""
    channels, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    samples = soxr.resample(channels.mean(1), sample_rate, SAMPLE_RATE)
    samples = np.pad(samples - samples.mean(), (0, -len(samples) % (2 * HOP)))
    power = np.square(samples).reshape(-1, 2 * HOP).mean(1) + 1e-12
    return samples * 10 ** (SPEECH_LEVEL_DB / 20) / np.sqrt(power[power > power.mean() / 30].mean())


def label_pitch(samples: NDArray) -> tuple[NDArray, NDArray]:
    """Return each frame's F0 in Hz, interpolated through unvoiced frames, and its voicing decision."""
    coarse_hz, confidence = estimate_f0_and_confidence(Audio(samples, SAMPLE_RATE))
    coarse_seconds = np.arange(len(coarse_hz)) * STEP_SECONDS
    seconds = np.arange(len(samples) // HOP) * HOP / SAMPLE_RATE
    is_confident = confidence >= min(0.5, confidence.max())
    f0_hz = np.exp(np.interp(seconds, coarse_seconds[is_confident], np.log(coarse_hz[is_confident])))
    is_voiced = np.interp(seconds, coarse_seconds, confidence) > 0.5
    refined_hz = pyworld.stonemask(samples.astype(np.float64), f0_hz * is_voiced, seconds, SAMPLE_RATE)
    f0_hz = np.where(np.abs(refined_hz / f0_hz - 1) < 0.05, refined_hz, f0_hz)
    return f0_hz.clip(MIN_F0_HZ, MAX_F0_HZ), is_voiced


def encode_opus(samples: NDArray, bit_rate: int) -> NDArray:
    """Return the bytes of an Ogg Opus file. The low-delay mode is the transform codec, which keeps the waveform."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="ogg") as container:
        options = {"application": "lowdelay", "compression_level": "5", "b": str(bit_rate)}
        stream = container.add_stream("libopus", SAMPLE_RATE, options, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return np.frombuffer(buffer.getvalue(), np.uint8)


def plan_shards(groups: list[list[Path]], max_group_seconds: float) -> Iterator[list[list[Path]]]:
    """Yield runs of groups that last about SHARD_SECONDS, each group cut to about `max_group_seconds`."""
    shard = []
    shard_seconds = 0.0
    for paths in groups:
        end_seconds = np.cumsum([soundfile.info(path).duration for path in paths])
        file_count = max(1, int((end_seconds <= max_group_seconds).sum()))
        shard.append(paths[:file_count])
        shard_seconds += end_seconds[file_count - 1]
        if shard_seconds >= SHARD_SECONDS or paths is groups[-1]:
            yield shard
            shard = []
            shard_seconds = 0.0


def save_arrays(path: Path, **arrays: Any) -> None:
    """Write a compressed .npz file atomically."""
    with atomic_write(path) as file:
        np.savez_compressed(file, **arrays)


def write_shard(path: Path, groups: list[list[Path]], corpus_name: str, bit_rate: int) -> None:
    """Analyse and encode the files of `groups`, and write them to `path`."""
    recordings = [[read_normalised_samples(audio_path) for audio_path in paths] for paths in groups]
    utterances = [samples for group in recordings for samples in group]
    f0_hz, is_voiced = map(np.concatenate, zip(*map(label_pitch, utterances), strict=True))
    save_arrays(
        path,
        corpus=corpus_name,
        opus=encode_opus(np.concatenate(utterances), bit_rate),
        f0_hz=f0_hz.astype(np.float16),
        is_voiced=is_voiced,
        group_frame_counts=[sum(map(len, group)) // HOP for group in recordings],
    )


def write_teacher(path: Path, config: TeacherConfig) -> None:
    """Write the part of Whisper's encoder that the teacher needs, in float16, with its mel filterbank."""
    layer_prefixes = (f"encoder.layers.{index}." for index in range(max(config.layers)))
    weights = load_weights(config.repository, ("encoder.conv", "encoder.embed", *layer_prefixes))
    arrays = {name: weight.astype(np.float16) for name, weight in weights.items()}
    save_arrays(path, mel_filterbank=build_mel_filterbank(weights["encoder.conv1.weight"].shape[1]), **arrays)


@click.command()
@click.argument("config_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("corpus_root", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("shard_directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--corpus", "corpus_names", multiple=True, help="Pack only this corpus of the config.")
def pack_corpora(config_path: Path, corpus_root: Path, shard_directory: Path, corpus_names: tuple[str, ...]) -> None:
    """Pack the corpora under CORPUS_ROOT into SHARD_DIRECTORY. Existing shards are kept."""
    config = load_config(config_path)
    if unknown_names := set(corpus_names) - set(config.corpora):
        raise click.BadParameter(f"{config_path} has no corpus named {min(unknown_names)}", param_hint="--corpus")
    shard_directory.mkdir(parents=True, exist_ok=True)
    write_teacher(shard_directory / TEACHER_FILE_NAME, config.teacher)
    for name in corpus_names or config.corpora:
        corpus = config.corpora[name]
        groups = find_groups(corpus_root / corpus.directory, corpus, config.excluded_speakers)
        for index, shard in enumerate(tqdm(list(plan_shards(groups, corpus.max_group_seconds)), name, disable=None)):
            path = shard_directory / f"{name}-{index:04d}.npz"
            if not path.exists():
                write_shard(path, shard, name, corpus.bit_rate)


if __name__ == "__main__":
    pack_corpora()
