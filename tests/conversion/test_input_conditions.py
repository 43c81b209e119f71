"""Telephone speech, song, whisper, laughter and music, under default settings. Praat measures the F0."""

import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, sawtooth, sosfilt

import vctool
from benchmarks.hard_speech import RATE, apply_telephone_band, compute_block_levels_db, replace_pitch, track_semitones
from tests.support import (
    CORI,
    JOHN,
    LJ,
    UTTERANCE,
    analyse_file,
    compute_level_db,
    copy_speaker,
    make_vowel,
    read_samples,
    run_cli,
)
from vctool.audio.waveform import Audio
from vctool.features.music_detection import MusicCues, compute_music_cues, count_steps, find_music_spans
from vctool.speakers.profile import find_profile
from vctool.synthesis.vocoder import synthesise_audio

SPEECH = read_samples(UTTERANCE)
SECOND_SPEECH = read_samples(JOHN / "s14.flac")


@pytest.fixture(scope="module", params=["model_path", "gmm_model_path"], ids=["ensemble", "gmm"])
def convert_samples(request):
    model = vctool.load_model(request.getfixturevalue(request.param))
    return lambda samples, **settings: vctool.convert_samples(model, samples, RATE, config=settings)


def make_chords(seconds):
    times = np.arange(seconds * RATE) / RATE
    roots = 110 * 2 ** (np.array([0, 5, 3, 7])[(times // 1).astype(int) % 4] / 12)
    notes = (
        np.sin(2 * np.pi * roots * 2 ** (step / 12) * k * times) / k for step in (0, 6, 11, 16) for k in (1, 2, 3, 4)
    )
    return sum(notes) * np.exp(-(times % 0.5)) / 30


@pytest.mark.parametrize(
    ("degrade", "shift", "tolerance"), [(apply_telephone_band, 0, 0.5), (None, 12, 1.25), (None, -5, 1.75)]
)
def test_voiced_speech_stays_voiced_and_keeps_its_f0_shift(convert_samples, degrade, shift, tolerance):
    clean = track_semitones(convert_samples(SPEECH))
    change = (
        track_semitones(
            convert_samples(degrade(SPEECH) if degrade else replace_pitch(SPEECH, f"self * 2^({shift}/12)")), 50, 900
        )
        - clean
    )
    change = change[np.isfinite(clean) & np.isfinite(track_semitones(SPEECH))]
    assert np.isfinite(change).mean() > 0.9
    assert np.nanmedian(change) == pytest.approx(shift, abs=tolerance)
    assert np.mean(np.abs(change - np.nanmedian(change)) > 9) < 0.03


def test_telephone_speech_gets_its_true_f0_range():
    clean, narrowband = (find_profile([Audio(samples, RATE)]) for samples in (SPEECH, apply_telephone_band(SPEECH)))
    assert (narrowband.f0_floor_hz, narrowband.f0_ceiling_hz) == pytest.approx(
        (clean.f0_floor_hz, clean.f0_ceiling_hz), rel=0.1
    )


def test_explicit_f0_ceiling_is_respected(convert_samples):
    high = replace_pitch(SPEECH, "self * 3")
    unbounded = track_semitones(convert_samples(high, conversion={"keep_pitch": True}), 50, 900)
    bounded = track_semitones(
        convert_samples(high, conversion={"keep_pitch": True}, profile={"f0_ceiling_hz": 150}), 50, 900
    )
    assert np.nanmedian(unbounded - track_semitones(high, 50, 900)) == pytest.approx(0, abs=0.2)
    assert np.mean(np.abs(bounded - unbounded) < 1) < 0.3 * np.isfinite(unbounded).mean()


def test_song_keeps_its_intervals(convert_samples):
    intervals = np.array([0, 4, 7, 12, 5])
    song = np.concatenate([make_vowel(110 * 2 ** (step / 12), 0.8).samples for step in intervals])
    notes = track_semitones(convert_samples(song), 60, 900).reshape(5, -1)[:, 15:-15]
    assert np.nanmedian(notes, axis=1) - np.nanmedian(notes[0]) == pytest.approx(intervals, abs=0.15)
    assert np.nanstd(notes, axis=1).max() < 0.1


def test_whisper_stays_unvoiced(convert_samples):
    features = analyse_file()
    whisper = synthesise_audio(replace(features, f0_hz=0 * features.f0_hz)).samples
    result = convert_samples(sosfilt(butter(4, 500, "high", fs=RATE, output="sos"), whisper))
    assert np.isfinite(track_semitones(result, 70, 300)).mean() < 0.1


def test_laughter_keeps_its_amplitude_modulation(convert_samples):
    pulse = np.pad(make_vowel(170, 0.09).samples * np.hanning(1440), (0, 2080))
    laugh = np.tile(pulse, 6) + np.random.default_rng(0).normal(0, 0.004, 6 * len(pulse))
    result = convert_samples(laugh).reshape(6, -1)
    assert compute_level_db(result[:, 1900:3200]) < compute_level_db(result[:, :1440]) - 20


def test_quiet_utterance_keeps_its_relative_level(convert_samples):
    loud = np.pad(SPEECH, (0, 4000))
    quiet = SECOND_SPEECH / 10
    first, second = np.split(convert_samples(np.concatenate([loud, quiet])), [len(loud)])
    assert compute_level_db(second) - compute_level_db(first) == pytest.approx(
        compute_level_db(quiet) - compute_level_db(loud), abs=1.5
    )


def test_long_pause_with_mains_hum_stays_quiet(convert_samples):
    samples = np.concatenate([SPEECH, np.zeros(50 * RATE), SECOND_SPEECH])
    samples += SPEECH.std() / 40 * sawtooth(2 * np.pi * 120 * np.arange(len(samples)) / RATE)
    levels = compute_block_levels_db(convert_samples(samples)[len(SPEECH) + RATE : len(SPEECH) + 49 * RATE], 1)
    assert levels.max() < compute_level_db(SPEECH) - 35 and np.ptp(levels) < 10


def test_keep_music_copies_music_and_converts_speech(convert_samples, caplog):
    music = make_chords(6).astype(np.float32)
    samples = np.concatenate([music, SPEECH, SECOND_SPEECH], dtype=np.float32)
    is_copied = (convert_samples(samples, conversion={"keep_music": True}) == samples) & (samples != 0)
    assert is_copied[: 5 * RATE].mean() > 0.99 and is_copied[len(music) :].sum() < 0.2 * RATE
    assert re.search(r"music from 0.0 s to [56]\.\d s", caplog.text)
    assert np.mean(convert_samples(samples) == samples) < 0.01


def test_keep_music_with_a_prosody_reference_rejects_only_a_recording_with_music(tmp_path, model_path):
    soundfile.write(tmp_path / "music.wav", np.concatenate([make_chords(6), SPEECH]), RATE)
    options = {"prosody": LJ / UTTERANCE.name, "config": {"conversion": {"keep_music": True}}}
    (error,) = vctool.convert(model_path, tmp_path / "music.wav", tmp_path / "out.wav", **options).failures.values()
    assert "conversion.keep_music=true cannot keep the music from 0.0 s" in str(error)
    assert vctool.convert(model_path, UTTERANCE, tmp_path / "out.wav", **options).written == 1


def test_source_too_long_to_align_with_a_prosody_reference_fails(tmp_path, model_path):
    soundfile.write(tmp_path / "long.wav", np.resize(SPEECH, 61 * RATE), RATE)
    report = vctool.convert(model_path, tmp_path / "long.wav", tmp_path / "out.wav", prosody=LJ / UTTERANCE.name)
    (error,) = report.failures.values()
    assert "only up to 60 s" in str(error)


def mix_with_music(speech):
    """Return six seconds of music with `speech` mixed in at -6 dB."""
    music = make_chords(6)
    speech = np.resize(speech, len(music))
    return (music + speech * music.std() / speech.std() / 2).astype(np.float32)


def test_keep_music_converts_speech_6_db_under_music(convert_samples):
    samples = mix_with_music(np.concatenate([SPEECH, SECOND_SPEECH]))
    assert np.mean(convert_samples(samples, conversion={"keep_music": True}) == samples) < 0.01


def test_undetected_whisper_under_music_is_converted_by_default(tmp_path, model_path):
    features = analyse_file()
    samples = mix_with_music(synthesise_audio(replace(features, f0_hz=0 * features.f0_hz)).samples)
    assert find_music_spans(compute_music_cues(Audio(samples, RATE)))
    soundfile.write(tmp_path / "in.wav", samples, RATE, "FLOAT")
    model = vctool.load_model(model_path)
    vctool.convert(model, tmp_path / "in.wav", tmp_path / "out.wav", encoding="float")
    stream = vctool.Stream(model, RATE, by_phrase=True)
    streamed = np.concatenate([stream.process(samples), stream.flush()])
    for converted in (read_samples(tmp_path / "out.wav"), vctool.convert_samples(model, samples, RATE), streamed):
        assert converted.any()
        assert np.mean(converted == samples) < 0.01


@pytest.mark.parametrize(("has_dense_glides", "expected_start_seconds"), [(True, 3.5), (False, 0.0)])
def test_sparse_glides_after_speech_are_not_music(has_dense_glides, expected_start_seconds):
    gliding = np.zeros(count_steps(10), bool)
    gliding[count_steps(0.5) : count_steps(1)] = has_dense_glides
    gliding[[count_steps(2), count_steps(3)]] = True
    constant = np.ones(len(gliding))
    ((start_seconds, _),) = find_music_spans(MusicCues(constant, constant, gliding, 0 * constant))
    assert start_seconds == pytest.approx(expected_start_seconds, abs=0.5)


def test_speaker_mismatch_gives_the_target_f0_and_one_warning(tmp_path, model_path):
    messages = run_cli("convert", model_path, copy_speaker(CORI, tmp_path / "in"), "-o", tmp_path / "out").stderr
    assert messages.count("warning") == 1 and "does not sound like john" in messages
    expected = vctool.load_model(model_path).speakers[1].pitch.log_mean * 12 / np.log(2)
    assert np.nanmedian(track_semitones(read_samples(tmp_path / "out/s01.wav"))) == pytest.approx(expected, abs=1.5)
