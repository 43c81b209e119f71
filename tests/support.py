"""Paths, command runners and signal measurements that the tests share."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile

from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.cli.main import main
from vctool.evaluation.metrics import SpeechFrames, compute_acoustic_metrics
from vctool.features.analysis import analyse_audio
from vctool.features.swift_f0 import estimate_f0_and_confidence
from vctool.features.types import Analysis, Profile

ROOT = Path(__file__).parent.parent
CORPUS = ROOT / "recipes" / "demo" / "corpus"
JOHN = CORPUS / "john"
LJ = CORPUS / "ljspeech"
CORI = CORPUS / "cori"
TEST_IDS = (CORPUS / "test.txt").read_text().split()
UTTERANCE = JOHN / "s13.flac"
VCTOOL = str(Path(sys.executable).with_name("vctool"))
ANALYSIS = Analysis(16000, 5.0, 39, 0.41, "dio")
PROFILE = Profile(60.0, 400.0, -30.0)
# A quarter of the default frame rate, which speeds up training where a test does not measure fine detail.
COARSE_CONFIG = {"analysis": {"frame_period_ms": 20}}
COARSE_OPTION = "--set=analysis.frame_period_ms=20"
TIMEOUT_SECONDS = 600  # Only ends a hung test, so it is far above any duration on a loaded machine.


def require_programs(*programs):
    """Return a mark that skips a test unless all of `programs` are on the PATH."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


@contextmanager
def preserve_process_state():
    """Restore the logger and the signal handlers, which the command line configures for its whole process."""
    logger = logging.getLogger("vctool")
    log_handlers = logger.handlers
    signal_handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        yield
    finally:
        logger.handlers = log_handlers
        logger.propagate = True
        logger.setLevel(logging.NOTSET)
        for number, handler in signal_handlers.items():
            signal.signal(number, handler)


def check_result(result, status):
    """Decode `result.stderr`, and assert that the exit status is `status` with no traceback or Python warning."""
    result.stderr = result.stderr.decode()
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert not re.search(r"\wWarning", result.stderr)
    return result


def run_cli(*arguments, status=0, cwd="."):
    """Run the command line in this process, and return a CompletedProcess with bytes `stdout` and text `stderr`."""
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as directory:
        # Files rather than buffers, because the command and its forked workers use the descriptors.
        stdout_path = Path(directory, "stdout")
        stderr_path = Path(directory, "stderr")
        with (
            stdout_path.open("a") as stdout,
            stderr_path.open("a", buffering=1, errors="backslashreplace") as stderr,
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            chdir(cwd),
            preserve_process_state(),
            pytest.raises(SystemExit) as exit_info,
        ):
            main(arguments, prog_name="vctool")
        result = subprocess.CompletedProcess(
            arguments, exit_info.value.code, stdout_path.read_bytes(), stderr_path.read_bytes()
        )
    return check_result(result, status)


def run_cli_process(*arguments, status=0, **options):
    """Like `run_cli`, but in a subprocess, for cases about standard input, the environment or resource limits."""
    command = [VCTOOL, *map(str, arguments)]
    return check_result(subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS, **options), status)


def start_cli(*arguments, stderr=subprocess.PIPE, **options):
    """Start vctool in its own process group, as a shell does, with its pipes in text mode."""
    return subprocess.Popen([VCTOOL, *map(str, arguments)], stderr=stderr, text=True, start_new_session=True, **options)


def run_shell(script, **options):
    """Run `script` in bash with vctool on the PATH, and assert that every command succeeds."""
    environment = os.environ | {"PATH": f"{Path(VCTOOL).parent}{os.pathsep}{os.environ['PATH']}"}
    for name in ("MAKEFLAGS", "MAKELEVEL"):
        environment.pop(name, None)
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    result = subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=TIMEOUT_SECONDS, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def wait_until(condition):
    """Poll `condition` and return its first true result."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition still false after {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
    return result


def copy_speaker(source, directory, count=3, rename=str):
    """Copy the first `count` files of `source` into `directory`, with `rename` applied to each file name."""
    directory.mkdir(parents=True, exist_ok=True)
    for path in sorted(source.iterdir())[:count]:
        shutil.copy(path, directory / rename(path.name))
    return directory


def read_directory(directory):
    """Return the bytes of each non-hidden file under `directory`, by relative path."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def read_samples(path):
    return soundfile.read(path)[0]


def analyse_file(path=UTTERANCE, **options):
    return analyse_audio(read_audio(path), ANALYSIS, PROFILE, **options)


@cache
def measure_corpus_file(path):
    return SpeechFrames.from_audio(read_audio(path))


def measure_signal(source):
    """Analyse a path or an Audio for `compare`. The files of CORPUS never change, so their results are cached."""
    if isinstance(source, Path) and source.is_relative_to(CORPUS):
        return measure_corpus_file(source)
    return SpeechFrames.from_audio(source if isinstance(source, Audio) else read_audio(source))


def compute_metrics(converted, reference):
    """Return the metrics of `vctool evaluate`. Each argument is a path or an Audio."""
    return compute_acoustic_metrics(measure_signal(converted), measure_signal(reference))


def compute_level_db(samples):
    return 10 * np.log10(np.mean(np.square(samples)) + 1e-30)


def estimate_voiced_f0_hz(audio):
    """Return the F0 of the frames in which SwiftF0 is confident of a voice."""
    f0_hz, confidence = estimate_f0_and_confidence(audio)
    return f0_hz[confidence > 0.6]


def compute_median_f0_hz(samples):
    """Return the median F0 of `samples`, which are at 16 kHz."""
    return np.median(estimate_voiced_f0_hz(Audio(samples, 16000)))


def make_vowel(f0_hz=120.0, seconds=1.0, sample_rate=16000):
    """Synthesise a stationary harmonic signal with formants at 600 Hz and 1700 Hz."""
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    harmonics = f0_hz * np.arange(1, int(0.45 * sample_rate / f0_hz))
    weights = 1 / (1 + ((harmonics - 600) / 200) ** 2) + 0.4 / (1 + ((harmonics - 1700) / 300) ** 2)
    samples = sum(weight * np.sin(2 * np.pi * hz * times) for weight, hz in zip(weights, harmonics, strict=True))
    return Audio(0.5 * samples / np.abs(samples).max(), sample_rate)
