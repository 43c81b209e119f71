"""A song keeps its melody and its key. Praat measures the F0."""

import logging

import numpy as np
import pytest

import vctool
from benchmarks.hard_speech import RATE, replace_pitch, track_semitones
from tests.conversion.test_input_conditions import make_chords
from tests.support import UTTERANCE, make_vowel, read_samples
from vctool.errors import UsageError

SPEECH = read_samples(UTTERANCE)


@pytest.fixture(scope="module")
def model(model_path):
    return vctool.load_model(model_path)


def make_song(steps, note_seconds=0.8):
    return np.concatenate([make_vowel(110 * 2 ** (step / 12), note_seconds).samples for step in steps])


def measure_shifts(model, samples, **options):
    """Return the output's F0 minus the input's in semitones, in the frames that are voiced in both."""
    converted = vctool.convert_samples(model, samples, RATE, config={"conversion": options})
    shifts = track_semitones(converted, 60, 900) - track_semitones(samples, 60, 900)
    return shifts[np.isfinite(shifts)]


def test_long_song_gets_one_octave_shift_that_is_reported(gmm_model_path, caplog):
    caplog.set_level(logging.INFO, "vctool")
    shifts = measure_shifts(vctool.load_model(gmm_model_path), make_song([0, 2, 4, -1] * 4 + [7, 9, 5, 4] * 4))
    assert np.mean(np.abs(shifts - 12) < 0.5) > 0.95
    assert [(record.levelname, record.message) for record in caplog.records] == [
        ("INFO", "the samples: a song, shifted by +12 semitones; if it is speech, use --no-song")
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 12), ({"semitones": 2}, 14), ({"strength": 0.8}, 12), ({"strength": 0.3}, 0), ({"keep_pitch": True}, 0)],
)
def test_quick_melody_stays_in_key_under_the_controls(model, caplog, options, expected):
    caplog.set_level(logging.INFO, "vctool")
    samples = replace_pitch(SPEECH, "120 * 2^(3 * sin(2 * pi * 3 * x) / 12)")
    shifts = measure_shifts(model, samples, song=True, **options)
    assert np.mean(np.abs(shifts - expected) < 0.5) > 0.9
    assert f"shifted by {expected:+} semitones" in caplog.text


def test_speech_and_no_song_get_the_target_f0(model, caplog):
    caplog.set_level(logging.INFO, "vctool")
    measure_shifts(model, SPEECH)
    measure_shifts(model, make_song([0, 2, 4, 0]), song=False)
    assert "song" not in caplog.text


@pytest.mark.parametrize("has_backing", [False, True])
def test_backing_track_gives_a_warning(model, caplog, has_backing):
    song = make_song([12, 14, 16, 11, 12], 0.8)
    chords = make_chords(4)
    measure_shifts(model, song + has_backing * chords * song.std() / chords.std() / 2, song=True)
    assert ("backing track" in caplog.text) == has_backing


def test_song_is_rejected_with_an_f0_contour(model):
    with pytest.raises(UsageError, match="--contour cannot be used with --song"):
        vctool.convert_samples(model, SPEECH, RATE, contour=[(0, 100), (1, 120)], config={"conversion": {"song": True}})
