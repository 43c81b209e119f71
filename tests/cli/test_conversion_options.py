"""The ensemble back-end, and the conversion options."""

import json

import numpy as np
import pytest
import soundfile

import vctool
from benchmarks.hard_speech import track_semitones
from tests.support import (
    COARSE_OPTION,
    CORPUS,
    JOHN,
    LJ,
    TEST_IDS,
    UTTERANCE,
    analyse_file,
    compute_level_db,
    compute_median_f0_hz,
    compute_metrics,
    copy_speaker,
    read_samples,
    run_cli,
)
from vctool.audio.reader import read_audio
from vctool.audio.waveform import Audio

REFERENCE = LJ / UTTERANCE.name


@pytest.fixture
def convert_utterance(tmp_path, model_path):
    def run_conversion(*options, audio=UTTERANCE):
        run_cli("convert", model_path, audio, *options, "-o", tmp_path / "out.wav")
        return tmp_path / "out.wav"

    return run_conversion


def test_train_reports_its_backend_and_an_accurate_mcd_estimate(tmp_path):
    messages = run_cli(
        "train", JOHN, LJ, "--ids", CORPUS / "train.txt", "--backend=ensemble", "-o", tmp_path / "m.npz"
    ).stderr
    assert "ensemble: " in messages and "network" in messages and "warning" not in messages
    training = json.loads(run_cli("info", tmp_path / "m.npz", "--json").stdout)["training"]
    assert f"{training['converted_mcd_db']} dB after" in messages
    vctool.convert(tmp_path / "m.npz", JOHN, tmp_path / "out", ids=TEST_IDS)
    measured = vctool.evaluate(tmp_path / "out", LJ).systems[0].figure("mcd_db")
    assert training["converted_mcd_db"] == pytest.approx(measured, abs=1)


def test_insufficient_data_warning_is_repeated_by_info(tmp_path):
    train_result = run_cli(
        "train",
        JOHN / "s01.flac",
        LJ / "s01.flac",
        "--backend=ensemble",
        COARSE_OPTION,
        "--set=seed=4",
        "-q",
        "-o",
        tmp_path / "m.npz",
    )
    info_text = run_cli("info", tmp_path / "m.npz").stdout.decode()
    assert "too little for good" in train_result.stderr and "too little for good" in info_text
    assert "to ljspeech" in info_text and "seed=4" in info_text


def test_unpaired_option_is_suggested_and_lowers_mcd(tmp_path):
    source = copy_speaker(JOHN, tmp_path / "a", 5)
    target = copy_speaker(LJ, tmp_path / "b", 10)
    for path in source.iterdir():
        (target / path.name).unlink()
    assert (
        "--unpaired"
        in run_cli("train", source, target, "--backend=ensemble", "-o", tmp_path / "m.npz", status=1).stderr
    )
    run_cli("align", source, target, "--unpaired", "-o", tmp_path / "aligned.npz")
    run_cli("train", tmp_path / "aligned.npz", "--backend=ensemble", "-o", tmp_path / "m.npz")
    vctool.convert(tmp_path / "m.npz", JOHN, tmp_path / "out", ids=TEST_IDS)
    after, before = (
        row.figure("mcd_db") for row in vctool.evaluate([tmp_path / "out", JOHN], LJ, ids=TEST_IDS).systems
    )
    assert after < before - 1


def test_keep_pitch_and_semitones_set_the_output_f0(convert_utterance, converted_path):
    for options, baseline, shift in ((["--keep-pitch"], UTTERANCE, 0), (["--semitones", -5], converted_path, -5)):
        change = track_semitones(read_samples(convert_utterance(*options))) - track_semitones(read_samples(baseline))
        assert np.nanmedian(change) == pytest.approx(shift, abs=0.2)


@pytest.mark.parametrize("text", ["0 150\n4 300", "Time_s\tF0_Hz\r\n0,0\t150,0\r\n1,5\t--undefined--\r\n4\t300\r\n"])
def test_output_follows_an_f0_contour_file(tmp_path, convert_utterance, text):
    (tmp_path / "s13.txt").write_text(text)
    f0_hz = analyse_file(convert_utterance("--contour", tmp_path)).f0_hz
    expected = 150 * 2 ** (np.arange(len(f0_hz)) / 800)
    assert np.median(np.abs(f0_hz / expected - 1)[f0_hz > 0]) < 0.01


def test_mcd_from_the_source_increases_with_strength(convert_utterance):
    distances = [
        compute_metrics(convert_utterance("--strength", strength), UTTERANCE)["mcd_db"] for strength in (0, 0.5, 1)
    ]
    assert distances[0] < 3 and distances[0] + 1 < distances[1] < distances[2] - 1


def test_differential_conversion_changes_the_spectrum_and_preserves_f0(tmp_path, model_path, convert_utterance):
    assert read_samples(convert_utterance("--differential", "--strength", 0)) == pytest.approx(
        read_samples(UTTERANCE), abs=0.002
    )
    result = convert_utterance("--differential")
    assert compute_metrics(result, REFERENCE)["mcd_db"] < compute_metrics(UTTERANCE, REFERENCE)["mcd_db"] - 1
    assert compute_median_f0_hz(read_samples(result)) == pytest.approx(
        compute_median_f0_hz(read_samples(UTTERANCE)), rel=0.03
    )
    rejected = run_cli(
        "convert", model_path, UTTERANCE, "--differential", "--semitones", 2, "-o", tmp_path / "x.wav", status=2
    )
    assert "cannot be used with --semitones" in rejected.stderr


def test_resynthesis_needs_no_model(tmp_path):
    run_cli("resynthesise", UTTERANCE, "-o", tmp_path / "out.wav")
    assert compute_metrics(tmp_path / "out.wav", UTTERANCE)["mcd_db"] < 3
    assert len(read_samples(tmp_path / "out.wav")) == len(read_samples(UTTERANCE))


@pytest.mark.parametrize("distortion", ["noise", "channel_response"])
def test_channel_compensation_removes_most_input_distortion(tmp_path, convert_utterance, converted_path, distortion):
    samples = read_samples(UTTERANCE)
    noise = np.random.default_rng(0).normal(0, samples.std() / 10, len(samples))
    samples = samples + noise if distortion == "noise" else np.convolve(samples, [1, -0.9], "same")
    soundfile.write(tmp_path / "in.wav", samples, 16000, "FLOAT")
    restored, unrestored = (
        compute_metrics(convert_utterance(f"--set=conversion.restore={flag}", audio=tmp_path / "in.wav"), REFERENCE)[
            "mcd_db"
        ]
        for flag in (True, False)
    )
    clean = compute_metrics(converted_path, REFERENCE)["mcd_db"]
    assert restored - clean < (unrestored - clean) / 2


def test_wideband_corpus_keeps_its_bandwidth(tmp_path):
    def add_high_band(path):
        samples = read_audio(path).resample_to(44100)
        return samples + np.abs(samples) * np.random.default_rng(0).normal(0, 0.05, len(samples))

    for speaker in (JOHN, LJ):
        (tmp_path / speaker.name).mkdir()
        for name in ("s01", "s13"):
            soundfile.write(tmp_path / speaker.name / f"{name}.wav", add_high_band(speaker / f"{name}.flac"), 44100)
    vctool.train([tmp_path / "john", tmp_path / "ljspeech"], tmp_path / "m.npz", backend="ensemble", ids=["s01"])
    analysis = vctool.load_model(tmp_path / "m.npz").analysis
    assert analysis.sample_rate == 44100 and analysis.order > 50 and analysis.alpha == pytest.approx(0.544, abs=0.01)
    vctool.convert(tmp_path / "m.npz", tmp_path / "john/s13.wav", tmp_path / "out.wav")
    output_spectrum, target_spectrum = (
        np.abs(np.fft.rfft(read_samples(tmp_path / name))) for name in ("out.wav", "ljspeech/s13.wav")
    )
    high_band_db = [
        compute_level_db(spectrum[len(spectrum) // 2 :]) - compute_level_db(spectrum)
        for spectrum in (output_spectrum, target_spectrum)
    ]
    assert high_band_db[0] == pytest.approx(high_band_db[1], abs=5)
    assert (
        compute_metrics(tmp_path / "out.wav", Audio(add_high_band(REFERENCE), 44100))["mcd_db"]
        < compute_metrics(UTTERANCE, REFERENCE)["mcd_db"]
    )
