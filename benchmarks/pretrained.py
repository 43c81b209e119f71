"""Convert between LibriSpeech's development speakers, from the target's recordings alone.

Run it as `python -m benchmarks.pretrained`. Each speaker is a target for sentences of four others. Every fourth
utterance is held out of the targets, to serve as a source or as a reference for similarity. The layout of the output,
which judge_targets.py scores, is SPEAKER/{source,reference,SYSTEM}. Set VCTOOL_NETWORKS to try other weights.
"""

import argparse
import shlex
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile

import vctool
from recipes.pretrain.pack import read_normalised_samples
from vctool.pretrained.network_constants import SAMPLE_RATE

SPEAKERS = ("121", "1089", "4077", "8555", "237", "672", "5105", "6829")
SOURCE_COUNT = 4
SOURCE_SECONDS = (4, 10)
NOISE_RATIO_DB = 15
REVERBERATION_SECONDS = 0.5


def split_utterances(corpus: Path, speaker: str) -> tuple[list[Path], list[Path]]:
    """Return the speaker's utterances for use as a target, and the held-out ones."""
    paths = sorted((corpus / speaker).rglob("*.flac"))
    held_out = paths[3::4]
    return [path for path in paths if path not in held_out], held_out


def select_sources(corpus: Path, target: str) -> list[Path]:
    """Return one held-out utterance of each of the SOURCE_COUNT speakers after `target`."""
    sources = []
    for index in range(SOURCE_COUNT):
        speaker = SPEAKERS[(SPEAKERS.index(target) + 1 + index) % len(SPEAKERS)]
        _, held_out = split_utterances(corpus, speaker)
        candidates = [
            path for path in held_out if SOURCE_SECONDS[0] < soundfile.info(path).duration < SOURCE_SECONDS[1]
        ]
        sources.append(candidates[index % len(candidates)])
    return sources


def degrade_samples(samples: np.ndarray, condition: str) -> np.ndarray:
    """Return `samples` clean, with pink noise NOISE_RATIO_DB down, or with as much reverberation as direct sound."""
    rng = np.random.default_rng(0)
    if condition == "reverberation":
        length = round(REVERBERATION_SECONDS * SAMPLE_RATE)
        tail = rng.standard_normal(length) * np.logspace(0, -3, length)
        return (samples + scipy.signal.fftconvolve(samples, tail / np.linalg.norm(tail))[: len(samples)]) / 2**0.5
    if condition == "noise":
        spectrum = np.fft.rfft(rng.standard_normal(len(samples)))
        noise = np.fft.irfft(spectrum / np.sqrt(np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE) + 50), len(samples))
        return samples + noise * samples.std() / noise.std() * 10 ** (-NOISE_RATIO_DB / 20)
    return samples


def write_target(paths: list[Path], seconds: int, condition: str, directory: Path) -> None:
    """Write the first `seconds` of `paths` to `directory`."""
    directory.mkdir()
    remaining_count = seconds * SAMPLE_RATE
    for path in paths:
        samples = read_normalised_samples(path)[:remaining_count]
        soundfile.write(directory / f"{path.stem}.wav", degrade_samples(samples, condition) / 2, SAMPLE_RATE)
        remaining_count -= len(samples)
        if remaining_count < SAMPLE_RATE // 2:
            break


def convert_as_stream(model: Path, source: Path, latency_ms: int, output: Path) -> None:
    """Pass each file of `source` through a new stream, which knows nothing of its speaker."""
    output.mkdir(exist_ok=True)
    loaded_model = vctool.load_model(model)
    for path in source.iterdir():
        samples, sample_rate = soundfile.read(path)
        stream = vctool.Stream(loaded_model, sample_rate, config={"conversion": {"latency_ms": latency_ms}})
        soundfile.write(output / f"{path.stem}.wav", np.append(stream.process(samples), stream.flush()), sample_rate)


def convert_with_command(command: str, target: Path, source: Path, output: Path) -> None:
    model = target.with_suffix(".npz")
    subprocess.run([*shlex.split(command), "train", target, "-o", model], check=True)
    subprocess.run([*shlex.split(command), "convert", model, source, "-o", f"{output}/"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="LibriSpeech's test-clean directory")
    parser.add_argument("output", type=Path)
    parser.add_argument("--backend", default="neural")
    parser.add_argument("--vctool", help="the command of a release, to run with its defaults in place of --backend")
    parser.add_argument("--seconds", type=int, nargs="+", default=[180, 10], help="of the target's speech")
    parser.add_argument("--latencies", type=int, nargs="*", default=[], help="of streams to run too, in ms")
    parser.add_argument("--condition", default="clean", choices=["clean", "noise", "reverberation"])
    arguments = parser.parse_args()
    for speaker, seconds in product(SPEAKERS, arguments.seconds):
        directory = arguments.output / speaker
        utterances, held_out = split_utterances(arguments.corpus, speaker)
        sources = select_sources(arguments.corpus, speaker)
        for name, paths in (("source", sources), ("reference", held_out)):
            (directory / name).mkdir(parents=True, exist_ok=True)
            for path in paths:
                shutil.copy(path, directory / name)
        label = f"{seconds}s-{arguments.condition}"
        with tempfile.TemporaryDirectory() as temporary_directory:
            target = Path(temporary_directory, "target")
            write_target(utterances, seconds, arguments.condition, target)
            if arguments.vctool:
                convert_with_command(arguments.vctool, target, directory / "source", directory / f"vctool-{label}")
                continue
            model = target.with_suffix(".npz")
            system = f"{arguments.backend}-{label}"
            vctool.train(target, model, backend=arguments.backend)
            vctool.convert(model, directory / "source", f"{directory / system}/")
            for latency_ms in arguments.latencies:
                convert_as_stream(model, directory / "source", latency_ms, directory / f"{system}-live{latency_ms}")


if __name__ == "__main__":
    main()
