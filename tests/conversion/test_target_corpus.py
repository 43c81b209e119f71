"""The filtering of a single-speaker training corpus."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from tests.support import ANALYSIS, CORI, JOHN, LJ, PROFILE
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio
from vctool.config.loader import load_config
from vctool.corpus.discovery import Recording
from vctool.corpus.filtering import build_single_speaker_corpus
from vctool.corpus.voice_selection import Voice, are_voices_distinct
from vctool.errors import UsageError, VctoolError
from vctool.features.analysis import analyse_long_audio

SWIFT_ANALYSIS = replace(ANALYSIS, tracker="swift")


@cache
def analyse_recording(directory, index, sample_rate=16000, noise_ratio=0.0):
    samples = read_audio(directory / f"s{index + 1:02}.flac").resample_to(sample_rate)
    samples += np.random.default_rng(index).normal(0, noise_ratio * samples.std(), len(samples))
    return analyse_long_audio(Audio(samples, sample_rate), SWIFT_ANALYSIS, PROFILE)


def analyse_speaker(directory, count):
    return [analyse_recording(directory, index) for index in range(count)]


def cut_clips(recordings, frame_count=140):
    return [
        features.select_frames(slice(start, start + frame_count))
        for features in recordings
        for start in range(0, len(features.f0_hz) - frame_count, frame_count)
    ]


def select_indices(recordings, voice="auto"):
    """Return the indices of the `recordings` that the corpus keeps."""
    features_by_recording = {
        Recording(Path(f"{index}.wav"), str(index)): features for index, features in enumerate(recordings)
    }
    corpus = build_single_speaker_corpus("target", features_by_recording, load_config({"alignment": {"voice": voice}}))
    assert all(utterance.target.sound is not None for utterance in corpus.sentences)
    return [int(utterance.name) for utterance in corpus.sentences]


@pytest.mark.parametrize("sample_rates", [[16000] + [44100, 48000] * 3, [16000, 48000] * 3, [48000, 8000, 8000]])
def test_mixed_sample_rates_keep_every_recording(sample_rates):
    recordings = [analyse_recording(LJ, index, sample_rate) for index, sample_rate in enumerate(sample_rates)]
    assert select_indices(recordings) == list(range(len(recordings)))


def test_narrowband_minority_is_excluded_with_a_warning(caplog):
    assert select_indices([*analyse_speaker(LJ, 3), analyse_recording(LJ, 3, 8000)]) == [0, 1, 2]
    assert "narrower band than the 8000 Hz of the rest: 3.wav" in caplog.text


@pytest.mark.parametrize("directory", [LJ, JOHN, CORI], ids=lambda directory: directory.name)
def test_clean_speech_is_kept_as_utterances_and_as_short_clips(directory):
    recordings = analyse_speaker(directory, 10)
    assert select_indices(recordings) == list(range(10))
    clips = cut_clips(recordings)
    assert len(select_indices(clips)) >= 0.9 * len(clips)


def test_noisy_speech_is_excluded_as_an_utterance_and_as_short_clips():
    clean = analyse_speaker(LJ, 10)
    noisy = [analyse_recording(LJ, 10, noise_ratio=0.3)]
    assert select_indices(clean + noisy) == list(range(10))
    assert max(select_indices(cut_clips(clean + noisy))) < len(cut_clips(clean))


@pytest.mark.parametrize("second_speaker", [JOHN, CORI], ids=lambda directory: directory.name)
def test_two_speakers_with_equal_durations_are_rejected(second_speaker):
    with pytest.raises(VctoolError, match=r"2 speakers in similar proportions.*alignment\.voice=lower"):
        select_indices(analyse_speaker(LJ, 8) + analyse_speaker(second_speaker, 8))


@pytest.mark.parametrize(("voice", "expected"), [("higher", range(8)), ("lower", range(8, 16)), ("all", range(16))])
def test_voice_setting_selects_one_of_two_speakers(voice, expected):
    assert select_indices(analyse_speaker(LJ, 8) + analyse_speaker(JOHN, 8), voice) == list(expected)


@pytest.mark.parametrize("minority_count", [1, 3])
def test_minority_speaker_is_excluded(minority_count):
    assert select_indices(analyse_speaker(LJ, 10) + analyse_speaker(JOHN, minority_count)) == list(range(10))


def test_voice_setting_is_rejected_for_one_speaker():
    with pytest.raises(UsageError, match="only one voice"):
        select_indices(analyse_speaker(LJ, 10), "lower")


@pytest.mark.parametrize(("second_speaker", "count", "expected"), [(LJ, 1, False), (JOHN, 1, True), (LJ, 4, True)])
def test_clusters_of_a_few_seconds_are_distinct_only_if_their_f0_differs_too(second_speaker, count, expected):
    voices = [Voice(dict(enumerate(analyse_speaker(directory, count)))) for directory in (LJ, second_speaker)]
    assert are_voices_distinct(voices) == expected
