"""`convert_samples`, which converts an array in memory."""

import os

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import UTTERANCE, read_samples
from vctool.audio.waveform import MAX_SAMPLE_MAGNITUDE
from vctool.errors import VctoolError


@pytest.mark.parametrize(("repeat_count", "config"), [(1, {"conversion": {"semitones": 2}}), (9, None)])
def test_array_conversion_matches_file_conversion(tmp_path, model_path, monkeypatch, repeat_count, config):
    model = vctool.load_model(model_path)
    samples = np.tile(soundfile.read(UTTERANCE, dtype="int16")[0], repeat_count)
    soundfile.write(tmp_path / "in.wav", samples, 16000)
    assert vctool.convert(model, tmp_path / "in.wav", tmp_path / "out.wav", config=config, encoding="float").written
    assert vctool.convert(
        model_path, tmp_path / "in.wav", tmp_path / "out.wav", config=config, encoding="float"
    ).up_to_date
    monkeypatch.delattr(os, "fork")
    for input_samples in (samples, samples / 32768, np.column_stack([samples, samples])):
        assert np.array_equal(
            vctool.convert_samples(model, input_samples, 16000, config=config), read_samples(tmp_path / "out.wav")
        )


@pytest.mark.parametrize("samples", [np.zeros((2, 16000)), np.zeros(100, np.int64), [0.0, np.nan]])
def test_ambiguous_samples_are_rejected(model_path, samples):
    with pytest.raises(VctoolError, match="the samples"):
        vctool.convert_samples(vctool.load_model(model_path), samples, 16000)


@pytest.mark.parametrize(("value", "dtype"), [(1e39, np.float64), (-3e38, np.float32), (1e20, np.float32)])
def test_out_of_range_sample_is_rejected(model_path, value, dtype):
    samples = np.zeros((1000, 2), dtype)
    samples[700, 1] = value
    with pytest.raises(VctoolError, match="at index 700 is out of range"):
        vctool.convert_samples(vctool.load_model(model_path), samples, 16000)


def test_largest_accepted_samples_give_finite_output(model_path):
    samples = read_samples(UTTERANCE)
    samples *= MAX_SAMPLE_MAGNITUDE / np.abs(samples).max()
    converted = vctool.convert_samples(vctool.load_model(model_path), samples, 16000)
    assert 0.1 < np.abs(converted).max() <= 1


def test_dir_lists_the_public_api():
    assert {"convert_samples", "train"} < set(dir(vctool)) and all(getattr(vctool, name) for name in dir(vctool))
