"""What the benchmarks share. A corpus directory holds one directory a speaker, train.txt and test.txt."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile

VCTOOL = Path(sys.executable).with_name("vctool")


@dataclass(frozen=True)
class SpeakerPair:
    corpus: Path
    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> SpeakerPair:
        """CORPUS_DIR:SOURCE:TARGET"""
        corpus, source, target = text.rsplit(":", 2)
        return cls(Path(corpus), source, target)

    def __str__(self) -> str:
        return f"{self.source} to {self.target}"

    @property
    def directories(self) -> tuple[Path, Path]:
        return self.corpus / self.source, self.corpus / self.target

    def read_ids(self, name: str) -> list[str]:
        return (self.corpus / f"{name}.txt").read_text().split()


@dataclass
class ResourceUsage:
    wall_s: float
    cpu_s: float
    peak_mb: float  # of the largest process
    output: str

    def __add__(self, other: ResourceUsage) -> ResourceUsage:
        return ResourceUsage(
            self.wall_s + other.wall_s, self.cpu_s + other.cpu_s, max(self.peak_mb, other.peak_mb), other.output
        )

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s wall, {self.cpu_s:.2f} s CPU, {self.peak_mb:.0f} MB"


def measure_command(*command: object, **environment: str) -> ResourceUsage:
    """Run a command to its end. CPU time and memory include its workers."""
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    peak_mb = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return ResourceUsage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_mb, output)


def run_peer(python: str, pair: SpeakerPair, sentences: int, output: Path) -> tuple[ResourceUsage, dict[str, float]]:
    """sprocket's whole job, and the seconds of each of its stages. Its mixture counts are its best at each size."""
    mixtures = 1 if sentences <= 3 else 8 if sentences <= 20 else 32
    script = Path(__file__).with_name("run_sprocket.py")
    arguments = pair.corpus, pair.source, pair.target, sentences, mixtures, output
    usage = measure_command(python, "-W", "ignore", script, *arguments, OPENBLAS_NUM_THREADS="1")
    return usage, json.loads(usage.output)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """A temporary directory, with an empty feature cache in it."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["VCTOOL_CACHE"] = str(Path(directory, "cache"))
        yield Path(directory)


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(cells: Sequence[str]) -> None:
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def read_speech(directories: Sequence[Path]) -> Iterator[tuple[np.ndarray, int]]:
    for directory in directories:
        yield from map(soundfile.read, sorted(directory.iterdir()))


def write_long_recording(path: Path, directories: Sequence[Path], seconds: float) -> Path:
    """One recording of that length, from the directories' sentences over and over."""
    sentences = list(read_speech(directories))
    with soundfile.SoundFile(path, "w", sentences[0][1], 1) as output_file:
        for samples, rate in cycle(sentences):
            output_file.write(samples[: round(seconds * rate) - output_file.frames])
            if output_file.frames >= round(seconds * rate):
                break
    return path


def measure_best_seconds(operation: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(operation, number=1, repeat=repeats))


def create_parser(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
