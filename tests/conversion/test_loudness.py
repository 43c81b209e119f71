"""Integrated loudness, against FFmpeg's meter."""

import re
import subprocess

import numpy as np
import pytest
import soxr

import vctool
from tests.support import UTTERANCE, read_samples, require_programs
from vctool.audio.loudness import LoudnessMeter

pytestmark = require_programs("ffmpeg")
SPEECH = read_samples(UTTERANCE)


def measure_with_ffmpeg(samples, rate):
    command = f"ffmpeg -f f64le -ar {rate} -i - -af ebur128 -f null -"
    log = subprocess.run(command.split(), input=samples.astype("<f8").tobytes(), capture_output=True, check=True).stderr
    return float(re.findall(rb"I: +(\S+) LUFS", log)[-1])


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_meter_agrees_with_ffmpeg(rate):
    samples = soxr.resample(np.concatenate([SPEECH, 0 * SPEECH, 0.1 * SPEECH, 0.5 * SPEECH]), 16000, rate)
    samples += 0.05 * np.sin(2 * np.pi * 12 * np.arange(len(samples)) / rate)
    meter = LoudnessMeter(rate)
    for block in np.array_split(samples, 37):
        meter.add_samples(block)
    assert meter.compute_loudness() == pytest.approx(measure_with_ffmpeg(samples, rate), abs=0.15)


@pytest.mark.parametrize("input_lufs", [-45, -14])
@pytest.mark.parametrize("model_fixture", ["gmm_model_path", "model_path"])
def test_output_has_the_input_loudness(request, model_fixture, input_lufs):
    samples = np.tanh(SPEECH * 10 ** ((input_lufs - measure_with_ffmpeg(SPEECH, 16000)) / 20))
    converted = vctool.convert_samples(vctool.load_model(request.getfixturevalue(model_fixture)), samples, 16000)
    assert measure_with_ffmpeg(converted, 16000) == pytest.approx(measure_with_ffmpeg(samples, 16000), abs=0.4)
    assert np.abs(converted).max() < 1
