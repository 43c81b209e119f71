"""Analysis and synthesis, including the inputs on which unmodified WORLD fails."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import (
    ANALYSIS,
    JOHN,
    LJ,
    PROFILE,
    UTTERANCE,
    analyse_file,
    compute_level_db,
    compute_metrics,
    make_vowel,
    read_samples,
)
from vctool.audio.reader import read_audio
from vctool.audio.waveform import PEAK_CEILING, Audio, limit_peaks
from vctool.config.schema import AnalysisConfig
from vctool.dsp.native_imports import pysptk, pyworld
from vctool.features.analysis import analyse_audio, analyse_long_audio
from vctool.features.cheaptrick import estimate_power_envelope
from vctool.features.f0 import PitchStatistics, convert_pitch
from vctool.speakers.profile import choose_analysis, find_profile
from vctool.synthesis.vocoder import synthesise_audio


@pytest.mark.parametrize("sample_rate", [16000, 48000])
def test_cepstral_matrices_match_sptk(sample_rate):
    analysis = choose_analysis(AnalysisConfig(), sample_rate)
    samples = read_audio(UTTERANCE).resample_to(sample_rate)[sample_rate // 2 : sample_rate]
    envelope = pyworld.cheaptrick(samples, *pyworld.dio(samples, sample_rate), sample_rate, fft_size=analysis.fft_size)[
        ::10
    ]
    mcep = pysptk.sp2mc(envelope, analysis.order, analysis.alpha)
    assert np.allclose(analysis.compute_mcep(np.log(envelope)), mcep, atol=1e-4)
    assert np.allclose(
        analysis.compute_log_spectrum(mcep), np.log(pysptk.mc2sp(mcep, analysis.alpha, analysis.fft_size)), atol=1e-4
    )


@pytest.mark.parametrize("tracker", ["swift", "dio", "harvest", "rapt"])
def test_each_tracker_finds_a_known_f0(tracker):
    features = analyse_audio(make_vowel(137), replace(ANALYSIS, tracker=tracker), PROFILE)
    assert len(features.f0_hz) == 201
    assert np.median(features.f0_hz) == pytest.approx(137, rel=0.01)


@pytest.mark.parametrize("sample_rate", [4000, 6000, 8000, 11025, 12000, 22050, 44100, 96000])
@pytest.mark.parametrize("gain", [1, 1e-4])
def test_resynthesis_preserves_periodicity_and_level_at_any_rate_and_gain(sample_rate, gain):
    audio = Audio(gain * make_vowel(120, 0.5, sample_rate).samples, sample_rate)
    result = synthesise_audio(
        analyse_audio(audio, choose_analysis(AnalysisConfig(), max(8000, min(sample_rate, 48000))), PROFILE)
    )
    assert (result.rate, len(result.samples)) == (sample_rate, len(audio.samples))
    middle = result.resample_to(48000)[4800:-4800]
    period = 400
    assert np.corrcoef(middle[period:], middle[:-period])[0, 1] > 0.9
    assert compute_level_db(result.samples) == pytest.approx(compute_level_db(audio.samples), abs=1.5)


def test_vowel_with_a_rising_spectrum_is_voiced():
    samples = np.diff(make_vowel(200).samples, 3)
    assert analyse_audio(Audio(samples, 16000), ANALYSIS, PROFILE).voiced.mean() > 0.9


@pytest.mark.parametrize("length", [1, 79, 80, 16000])
def test_silence_of_any_length_gives_silence(length):
    result = synthesise_audio(analyse_audio(Audio(np.zeros(length), 16000), ANALYSIS, PROFILE))
    assert len(result.samples) == length
    assert np.abs(result.samples).max() < 1e-6


def test_silent_recording_gives_a_valid_profile():
    profile = find_profile([Audio(np.zeros(8000), 16000)])
    assert 40 < profile.f0_floor_hz < profile.f0_ceiling_hz


@pytest.mark.parametrize("f0_hz", [np.nan, 15900.0])
def test_invalid_f0_neither_aborts_nor_silences_synthesis(f0_hz):
    features = analyse_file()
    assert (
        compute_level_db(synthesise_audio(replace(features, f0_hz=np.full_like(features.f0_hz, f0_hz))).samples) > -40
    )


def test_resynthesis_has_low_mcd():
    assert compute_metrics(synthesise_audio(analyse_file()), UTTERANCE)["mcd_db"] < 3.8


def test_long_recording_is_analysed_in_aligned_segments():
    samples = read_audio(UTTERANCE).samples[:32000]
    features = analyse_long_audio(Audio(np.tile(samples, 16), 16000), ANALYSIS, PROFILE)
    assert len(features.f0_hz) == 6401
    assert np.median(np.abs(features.mcep[400:800] - features.mcep[4400:4800])) < 0.01


def test_limiter_bounds_peaks_and_leaves_other_samples_unchanged():
    samples = make_vowel().samples
    samples[8000:8100] *= 5
    result = limit_peaks(Audio(samples, 16000)).samples
    assert np.abs(result).max() == pytest.approx(PEAK_CEILING)
    assert np.array_equal(result[:7000], samples[:7000].astype(np.float32))


def test_converted_f0_has_the_target_statistics():
    f0_hz = np.exp(np.random.default_rng(0).normal(4.7, 0.1, 500)) * (np.arange(500) % 5 > 0)
    result = convert_pitch(f0_hz, PitchStatistics.measure([f0_hz]), PitchStatistics(5.3, 0.15))
    assert np.array_equal(result > 0, f0_hz > 0)
    assert (np.log(result[result > 0]).mean(), np.log(result[result > 0]).std()) == pytest.approx((5.3, 0.15), abs=1e-4)


@pytest.mark.parametrize("sample_rate", [16000, 44100])
def test_rapt_keeps_no_state_between_recordings(sample_rate):
    analysis = choose_analysis(AnalysisConfig(tracker="rapt"), sample_rate)
    audio = read_audio(UTTERANCE)
    for length in (30000, 30001):
        first, second = (
            analyse_audio(Audio(audio.resample_to(sample_rate)[:length], sample_rate), analysis, PROFILE).f0_hz
            for _ in range(2)
        )
        assert np.array_equal(first, second)


@pytest.mark.parametrize("speaker", [JOHN, LJ])
def test_envelope_approximates_cheaptrick(speaker):
    features = analyse_file(speaker / "s01.flac")
    samples = read_samples(speaker / "s01.flac")
    f0_hz = features.f0_hz.astype(float)
    times = np.arange(len(features.f0_hz)) / 200
    expected = pyworld.cheaptrick(samples, f0_hz, times, 16000, fft_size=ANALYSIS.fft_size)
    errors_db = 10 * np.log10(estimate_power_envelope(samples, f0_hz, times, ANALYSIS) / expected)[features.speech]
    assert np.sqrt(np.mean(errors_db**2)) < 0.4 and abs(errors_db.mean()) < 0.2


@pytest.mark.parametrize("sample_rate", [16000, 48000])
def test_envelope_matches_cheaptrick_at_a_fixed_fft_size(monkeypatch, sample_rate):
    analysis = replace(ANALYSIS, sample_rate=sample_rate)
    rng = np.random.default_rng(0)
    monkeypatch.setattr("vctool.features.cheaptrick.MIN_FFT_SIZE", analysis.fft_size)
    samples = make_vowel(sample_rate=sample_rate).samples + rng.normal(0, 1e-3, sample_rate)
    times = np.linspace(0, 1, 80)
    f0_hz = np.append([0, 30], np.geomspace(50, 800, 78))
    expected = pyworld.cheaptrick(samples, f0_hz, times, sample_rate, fft_size=analysis.fft_size)
    assert np.abs(10 * np.log10(estimate_power_envelope(samples, f0_hz, times, analysis) / expected)).max() < 0.1
