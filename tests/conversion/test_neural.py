"""The neural back-end, with the weights that ship in the package."""

import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import vctool
from tests.support import (
    CORI,
    JOHN,
    LJ,
    UTTERANCE,
    compute_level_db,
    compute_median_f0_hz,
    compute_metrics,
    copy_speaker,
    read_samples,
    run_cli,
)
from vctool.arrays import normalise_rows
from vctool.audio.waveform import Audio
from vctool.backends.neural.bank import Bank
from vctool.backends.neural.streaming import F0_OPTIONS, RunningMean

SAMPLES = read_samples(UTTERANCE)


@pytest.fixture(scope="module")
def model(neural_model_path):
    return vctool.load_model(neural_model_path)


@pytest.fixture(scope="module")
def target_f0_hz(training_ids_path):
    names = training_ids_path.read_text().split()
    return compute_median_f0_hz(np.concatenate([read_samples(LJ / f"{name}.flac") for name in names]))


def convert_as_file(model, samples, sample_rate=16000, **options):
    return vctool.convert_samples(model, samples, sample_rate, config={"conversion": options})


def convert_as_stream(model, samples, sample_rate=16000, **options):
    stream = vctool.Stream(model, sample_rate, config={"conversion": options})
    return np.concatenate([stream.process(samples), stream.flush()])


def compute_semitones(f0_hz, reference_hz):
    return 12 * np.log2(f0_hz / reference_hz)


def compute_band_level_db(samples, sample_rate, low_hz, high_hz):
    frequencies_hz, density = scipy.signal.welch(samples, sample_rate, nperseg=1024)
    return 10 * np.log10(density[(frequencies_hz > low_hz) & (frequencies_hz < high_hz)].mean() + 1e-30)


both_modes = pytest.mark.parametrize("convert", [convert_as_file, convert_as_stream])


@both_modes
@pytest.mark.parametrize("sample_rate", [8000, 16000, 22050, 44100])
def test_output_has_the_target_voice_and_the_source_level_at_any_rate(model, target_f0_hz, convert, sample_rate):
    samples = soxr.resample(SAMPLES, 16000, sample_rate)
    output = convert(model, samples, sample_rate)
    assert len(output) == len(samples)
    output = soxr.resample(output, sample_rate, 16000)
    assert abs(compute_semitones(compute_median_f0_hz(output), target_f0_hz)) < 2
    assert compute_level_db(output) == pytest.approx(compute_level_db(SAMPLES), abs=3)
    if sample_rate > 8000:
        reference = LJ / UTTERANCE.name
        assert (
            compute_metrics(Audio(output, 16000), reference)["mcd_db"]
            < compute_metrics(UTTERANCE, reference)["mcd_db"] - 0.5
        )


@both_modes
@pytest.mark.parametrize("gain_db", [-35, 0])
def test_silence_stays_silent_and_the_input_gain_does_not_change_the_voice(model, target_f0_hz, convert, gain_db):
    samples = np.pad(SAMPLES, 8000) * 10 ** (gain_db / 20)
    output = convert(model, samples)
    assert max(np.abs(output[:7000]).max(), np.abs(output[-6000:]).max()) < 1e-6
    assert compute_level_db(output) == pytest.approx(compute_level_db(samples), abs=3)
    assert abs(compute_semitones(compute_median_f0_hz(output * 10 ** (-gain_db / 20)), target_f0_hz)) < 2


@both_modes
@pytest.mark.parametrize("samples", [np.zeros(1), np.zeros(1600), np.full(160, 0.5), np.full(8000, 0.5)])
def test_constant_input_gives_near_silence(model, convert, samples):
    output = convert(model, samples)
    assert len(output) == len(samples)
    assert np.abs(output).max() < 0.02


@settings(max_examples=4)
@given(st.lists(st.integers(0, 8000), max_size=6).map(sorted), st.sampled_from([30, 50]))
def test_stream_is_independent_of_block_size_and_within_its_delay(model, boundaries, latency_ms):
    samples = SAMPLES[8000:16000]
    stream = vctool.Stream(model, 16000, config={"conversion": {"latency_ms": latency_ms}})
    assert stream.delay == pytest.approx(latency_ms / 1000)
    blocks = []
    for stop, block in zip([*boundaries, len(samples)], np.split(samples, boundaries), strict=True):
        blocks.append(stream.process(block))
        assert stop - sum(map(len, blocks)) < stream.delay * 16000
    expected = convert_as_stream(model, samples, latency_ms=latency_ms)
    np.testing.assert_array_equal(np.concatenate([*blocks, stream.flush()]), expected)


@both_modes
def test_output_is_aligned_with_the_input(model, convert):
    envelopes = [
        np.convolve(np.abs(samples), np.hanning(320), "same") ** 0.5 for samples in (convert(model, SAMPLES), SAMPLES)
    ]
    correlation = scipy.signal.correlate(*(envelope - envelope.mean() for envelope in envelopes))
    assert abs(correlation.argmax() - (len(SAMPLES) - 1)) < 80


def test_stream_follows_a_change_of_speaker(model, target_f0_hz):
    second_speaker = read_samples(CORI / "s13.flac")
    output = convert_as_stream(model, np.concatenate([SAMPLES, second_speaker]))
    assert compute_semitones(compute_median_f0_hz(second_speaker), compute_median_f0_hz(SAMPLES)) > 8
    assert abs(compute_semitones(compute_median_f0_hz(output[len(SAMPLES) + 16000 :]), target_f0_hz)) < 2.5


def test_running_mean_ignores_an_octave_error_and_restarts_for_another_speaker():
    mean = RunningMean(0.0, F0_OPTIONS)
    for f0_hz in [100] * 300 + [200] * 10:
        mean.add_value(math.log(f0_hz))
    assert math.exp(mean.mean) == pytest.approx(100, rel=0.02)
    for _ in range(100):
        mean.add_value(math.log(200))
    assert math.exp(mean.mean) == pytest.approx(200, rel=0.04)


@both_modes
def test_pitch_and_strength_controls(model, convert):
    source_f0_hz = compute_median_f0_hz(SAMPLES)
    shifted = convert(model, SAMPLES, keep_pitch=True, semitones=3)
    assert compute_semitones(compute_median_f0_hz(shifted), source_f0_hz) == pytest.approx(3, abs=0.5)
    distances = [
        compute_metrics(Audio(convert(model, SAMPLES, strength=strength), 16000), UTTERANCE)["mcd_db"]
        for strength in (0, 0.5, 1)
    ]
    assert distances[0] + 0.5 < distances[1] < distances[2] - 0.5


def test_postfilter_raises_the_spectral_variance(model):
    ratios = [
        compute_metrics(Audio(convert_as_file(model, SAMPLES, postfilter=value), 16000), UTTERANCE)["gv_ratio"]
        for value in (0, 1)
    ]
    assert ratios[1] > 1.05 * ratios[0]


def test_output_follows_a_contour(model):
    output = vctool.convert_samples(model, SAMPLES, 16000, contour=[(0, 250), (9, 250)])
    assert compute_median_f0_hz(output) == pytest.approx(250, rel=0.01)


def test_upper_band_is_the_targets_and_never_the_sources(model, tmp_path):
    def add_upper_band(samples, band_hz):
        wideband = soxr.resample(samples, 16000, 48000)
        noise = np.random.default_rng(0).normal(0, 0.2, len(wideband)) * np.abs(wideband)
        return wideband + scipy.signal.sosfilt(scipy.signal.butter(12, band_hz, "band", fs=48000, output="sos"), noise)

    target = add_upper_band(np.concatenate([read_samples(LJ / f"s0{index}.flac") for index in (1, 2)]), (7000, 13000))
    soundfile.write(tmp_path / "target.wav", target, 48000, "FLOAT")
    vctool.train(tmp_path / "target.wav", tmp_path / "model.npz", backend="neural")
    source = add_upper_band(SAMPLES, (17000, 21000))
    outputs = [convert_as_file(item, source, 48000) for item in (vctool.load_model(tmp_path / "model.npz"), model)]

    def compute_tilt_db(samples):
        return compute_band_level_db(samples, 48000, 9000, 12000) - compute_band_level_db(samples, 48000, 5000, 7000)

    assert compute_tilt_db(outputs[0]) == pytest.approx(compute_tilt_db(target), abs=8)
    assert compute_tilt_db(outputs[1]) < -40
    for output in outputs:
        levels_db = [compute_band_level_db(samples, 48000, 18000, 20000) for samples in (output, source)]
        assert levels_db[0] < levels_db[1] - 30


@pytest.mark.parametrize("key_count", [12, 50, 1001])
def test_neighbour_search_equals_a_full_sort(key_count):
    rng = np.random.default_rng(0)
    keys = rng.normal(size=(key_count, 96)).astype(np.float32)
    queries = rng.normal(size=(20, 96)).astype(np.float32)
    similarities, indices = Bank(keys, np.zeros((key_count, 3, 82)), None).find_neighbours(queries)
    expected = normalise_rows(queries) @ normalise_rows(keys).T
    np.testing.assert_array_equal(indices, np.argsort(-expected)[:, :12])
    np.testing.assert_allclose(similarities, -np.sort(-expected)[:, :12], atol=1e-6)


def test_model_works_with_other_weights_of_its_content_space(model):
    older_model = replace(model, parameters=replace(model.parameters, weights_digest="0" * 32))
    np.testing.assert_array_equal(convert_as_file(older_model, SAMPLES), convert_as_file(model, SAMPLES))


def test_recordings_stand_in_for_a_model_and_are_never_replaced(tmp_path):
    directory = copy_speaker(LJ, tmp_path / "target", 2)
    run_cli("extract", directory, "-o", tmp_path / "features")
    run_cli("train", tmp_path / "features", "-o", tmp_path / "model.npz", "--backend=neural")
    for name in ("model.npz", "target"):
        run_cli("convert", tmp_path / name, UTTERANCE, "-o", tmp_path / f"{name}.wav")
    np.testing.assert_array_equal(read_samples(tmp_path / "target.wav"), read_samples(tmp_path / "model.npz.wav"))
    assert vctool.convert(directory, UTTERANCE, tmp_path / "target.wav").up_to_date == 1
    result = run_cli("convert", directory, UTTERANCE, "-o", directory / "s01.flac", "--force", status=1)
    assert "s01.flac" in result.stderr
    assert (directory / "s01.flac").read_bytes() == (LJ / "s01.flac").read_bytes()
    (directory / "broken.wav").write_text("not audio")
    assert "broken.wav" in run_cli("convert", directory, UTTERANCE, "-o", tmp_path / "x.wav", status=1).stderr


def test_feature_files_convert_in_and_out(model, target_f0_hz, tmp_path):
    shutil.copy(JOHN / "s13.flac", tmp_path)
    vctool.extract(tmp_path / "s13.flac", tmp_path / "features")
    vctool.convert(model, tmp_path / "features/s13.npz", tmp_path / "converted.npz")
    vctool.resynthesise(tmp_path / "converted.npz", tmp_path / "converted.wav")
    output = read_samples(tmp_path / "converted.wav")
    assert len(output) == len(SAMPLES)
    assert abs(compute_semitones(compute_median_f0_hz(output), target_f0_hz)) < 2


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--differential", "conversion.differential"),
        ("--match-tempo", "--match-tempo"),
        ("--set=conversion.synthesis=vocoder", "conversion.synthesis"),
        (f"--prosody-from={LJ}", "--prosody-from"),
    ],
)
def test_unsupported_option_is_refused_by_name(neural_model_path, tmp_path, option, name):
    assert name in run_cli("convert", neural_model_path, UTTERANCE, "-o", tmp_path / "x.wav", option, status=2).stderr


def test_latency_that_cannot_be_met_is_refused(model):
    with pytest.raises(vctool.UsageError, match="--latency 50"):
        vctool.Stream(model, 16000, by_phrase=True, config={"conversion": {"latency_ms": 50}})


def add_reverberation(samples):
    tail = np.random.default_rng(0).normal(size=9600) * np.logspace(0, -3, 9600)
    return (samples + scipy.signal.fftconvolve(samples, tail / np.linalg.norm(tail))[: len(samples)]) / 2


DEGRADATIONS = {
    "fair": lambda samples: samples,
    "s of speech; record at least": lambda samples: samples[:48000],
    "noise": lambda samples: samples + np.random.default_rng(0).normal(0, samples.std() / 6, len(samples)),
    "reverberation": add_reverberation,
    "bandwidth": lambda samples: soxr.resample(soxr.resample(samples, 16000, 8000), 8000, 16000),
}


@pytest.mark.parametrize("expected", DEGRADATIONS)
def test_train_names_what_limits_the_model(tmp_path, expected):
    samples = np.concatenate([read_samples(LJ / f"s0{index}.flac") for index in (1, 2, 3)])
    soundfile.write(tmp_path / "target.wav", DEGRADATIONS[expected](samples), 16000, "FLOAT")
    messages = run_cli("train", tmp_path / "target.wav", "-o", tmp_path / "model.npz", "--backend=neural").stderr
    assert [name for name in DEGRADATIONS if name in messages.splitlines()[-1]] == [expected]


@pytest.mark.parametrize(("options", "expected"), [([], "neural"), (["--set=conversion.synthesis=vocoder"], "knn")])
def test_one_speaker_gets_neural_unless_a_setting_needs_features(tmp_path, options, expected):
    run_cli("train", LJ / "s01.flac", "-o", tmp_path / "model.npz", *options)
    assert vctool.info(tmp_path / "model.npz")["backend"] == expected


def test_shipped_weights_keep_the_content_space_of_stored_models(model):
    assert model.parameters.content_space_digest == "a00ce656320c52943f2b6b96add31bdb"
