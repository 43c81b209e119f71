import io
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import vctool
from tests.support import (
    LJ,
    ROOT,
    UTTERANCE,
    VCTOOL,
    compute_level_db,
    compute_median_f0_hz,
    compute_metrics,
    make_vowel,
    read_samples,
    run_cli,
    run_cli_process,
)
from vctool.audio.signatures import detect_file_format
from vctool.audio.waveform import Audio
from vctool.features.causal_analysis import F0Tracker, F0TrackerParameters, FramingParameters, frame_samples


@pytest.fixture(scope="module")
def model(model_path):
    return vctool.load_model(model_path)


def convert_streaming(model, samples, sample_rate=16000, **options):
    stream = vctool.Stream(model, sample_rate, **options)
    return np.concatenate([stream.process(samples), stream.flush()])


@pytest.mark.parametrize("sample_rate", [8000, 22050, 48000])
@pytest.mark.parametrize("f0_hz", [75, 130, 310])
def test_causal_tracker_finds_a_known_f0(sample_rate, f0_hz):
    tracker = F0Tracker(sample_rate, 60, 400, np.log(150), F0TrackerParameters())
    estimates = tracker.track_f0(frame_samples(make_vowel(f0_hz, 0.3, sample_rate).samples, sample_rate))
    assert np.exp(estimates[20].log_f0) == pytest.approx(f0_hz, rel=0.02)


@pytest.mark.parametrize("sample_rate", [16000, 44100])
def test_streaming_mcd_is_near_that_of_the_offline_vocoder(model, sample_rate):
    samples = soxr.resample(read_samples(UTTERANCE), 16000, sample_rate)
    reference_path = LJ / UTTERANCE.name
    offline = vctool.convert_samples(model, samples, sample_rate, config={"conversion": {"synthesis": "vocoder"}})
    live = convert_streaming(model, samples, sample_rate)
    actual, expected = (compute_metrics(Audio(output, sample_rate), reference_path) for output in (live, offline))
    assert len(live) == len(samples) and abs(compute_level_db(live) - compute_level_db(samples)) < 3
    assert actual["mcd_db"] < expected["mcd_db"] + 0.6 and actual["f0_rmse_cents"] < expected["f0_rmse_cents"] + 100


@settings(max_examples=8)
@given(st.lists(st.integers(0, 8000), max_size=12))
def test_output_is_independent_of_block_size_and_within_the_stated_delay(model, boundaries):
    samples = read_samples(UTTERANCE)[:8000]
    stream = vctool.Stream(model, 16000)
    output_blocks = []
    for block, input_count in zip(np.split(samples, sorted(boundaries)), [*sorted(boundaries), 8000], strict=True):
        output_blocks.append(stream.process(block))
        assert input_count - sum(map(len, output_blocks)) < stream.delay * 16000 <= 480
    assert np.array_equal(np.concatenate([*output_blocks, stream.flush()]), convert_streaming(model, samples))


def test_output_is_time_aligned_silent_in_silence_and_never_clips(model):
    samples = np.pad(np.clip(20 * make_vowel(110, 0.5).samples, -1, 1), 8000)
    converted = convert_streaming(model, samples)
    active_indices = np.flatnonzero(np.abs(converted) > 0.1 * np.abs(converted).max())
    assert abs(active_indices[0] - 8000) < 200 and abs(active_indices[-1] - 16000) < 320
    assert not converted[:7500].any() and not converted[18000:].any() and np.abs(converted).max() < 1


def test_pitch_shift_and_strength(model):
    samples = read_samples(UTTERANCE)
    default, shifted, unconverted = (
        convert_streaming(model, samples, config={"conversion": options})
        for options in ({}, {"semitones": 4}, {"strength": 0})
    )
    assert compute_median_f0_hz(shifted) / compute_median_f0_hz(default) == pytest.approx(2 ** (4 / 12), rel=0.03)
    assert compute_median_f0_hz(unconverted) == pytest.approx(compute_median_f0_hz(samples), rel=0.05)
    assert (
        compute_metrics(Audio(unconverted, 16000), UTTERANCE)["mcd_db"]
        < compute_metrics(Audio(default, 16000), UTTERANCE)["mcd_db"] - 2
    )
    with pytest.raises(vctool.UsageError, match="by-phrase"):
        vctool.Stream(model, 16000, config={"conversion": {"differential": True}})


def test_by_phrase_emits_each_phrase_at_its_pause_at_offline_quality(model):
    samples = np.pad(read_samples(UTTERANCE), 12000)
    stream = vctool.Stream(model, 16000, by_phrase=True)
    before_flush = stream.process(samples)
    assert len(before_flush) > len(samples) - 4000 and len(before_flush) + len(stream.flush()) == len(samples)
    offline = Audio(vctool.convert_samples(model, samples, 16000), 16000)
    actual, expected = (
        compute_metrics(output, LJ / UTTERANCE.name)["mcd_db"] for output in (Audio(before_flush, 16000), offline)
    )
    assert actual < expected + 0.3


@pytest.mark.parametrize(("noise_seconds", "pause_seconds"), [(0.03, 1.0), (0.03, 0.1), (0.4, 1.0)])
def test_by_phrase_a_loud_noise_does_not_mute_the_quiet_speech_after_it(model, noise_seconds, pause_seconds):
    speech = 0.02 * read_samples(UTTERANCE)
    noise = np.random.default_rng(0).uniform(-0.9, 0.9, round(noise_seconds * 16000))
    samples = np.concatenate([np.pad(noise, (8000, round(pause_seconds * 16000))), speech])
    converted = convert_streaming(model, samples, by_phrase=True)[-len(speech) :]
    for actual, expected in zip(np.array_split(converted, 3), np.array_split(speech, 3), strict=True):
        assert compute_level_db(actual) > compute_level_db(expected) - 4


def test_by_phrase_background_noise_after_a_silent_start_is_not_a_phrase(model):
    noise = np.random.default_rng(0).normal(0, 1e-3, 32000)
    assert not convert_streaming(model, np.pad(noise, (1600, 0)), by_phrase=True).any()


@pytest.mark.parametrize("format_name", ["WAV", "FLAC", "OGG", "MP3", "AIFF", "AU", "CAF", "NIST", "W64"])
def test_audio_file_is_not_detected_as_headerless_samples(format_name):
    encoded = io.BytesIO()
    soundfile.write(encoded, read_samples(UTTERANCE), 16000, format=format_name)
    assert detect_file_format(encoded.getvalue()[:4096]).upper() == format_name.replace("W64", "WAV")


@pytest.mark.parametrize("first_bytes", [b"", b"\xff\xfb", b"\xff\xf3", b"\xff\xf1"])
def test_samples_that_start_like_an_mpeg_frame_are_headerless(first_bytes):
    for block in np.array_split((read_samples(UTTERANCE) * 2**15).astype("<i2"), 14):
        assert detect_file_format(first_bytes + block.tobytes()) is None


def test_stream_uses_the_causal_parameters_stored_in_its_model(model):
    def replace_parameters(**changes):
        return replace(
            model,
            causal_network=replace(
                model.causal_network, parameters=replace(model.causal_network.parameters, **changes)
            ),
        )

    samples = read_samples(UTTERANCE)[:16000]
    attenuated = convert_streaming(replace_parameters(gain_limits_db=(-25.0, -24.0)), samples)
    assert compute_level_db(attenuated) < compute_level_db(convert_streaming(model, samples)) - 15
    assert vctool.Stream(replace_parameters(framing=FramingParameters(hop_seconds=0.02)), 16000).by_phrase


def test_released_model_falls_back_to_by_phrase_with_a_message():
    released = ROOT / "tests/storage/released/version-1/gmm.npz"
    data = (read_samples(UTTERANCE) * 2**15).astype("<i2").tobytes()
    result = run_cli_process("live", released, "--input=-", "--output=-", "--raw-rate=16000", input=data)
    assert "converting at each pause" in result.stderr and len(result.stdout) == len(data)


def test_pipe_emits_output_before_end_of_input_and_matches_the_stream(model_path, model):
    samples = read_samples(UTTERANCE).astype("<f4")
    command = [VCTOOL, "live", model_path, "--input=-", "--output=-", "--raw-rate=16000", "--raw-encoding=float"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(samples.tobytes()[:4001])
        first = process.stdout.read(4000)
        rest = process.communicate(samples.tobytes()[4001:])[0]
    assert first and np.allclose(np.frombuffer(first + rest, "<f4"), convert_streaming(model, samples), atol=1e-5)
    rejected = run_cli_process(*command[1:], input=UTTERANCE.read_bytes(), status=2)
    assert "FLAC format" in rejected.stderr and not rejected.stdout
    assert "--raw-rate" in run_cli(*command[1:5], status=2).stderr


@pytest.mark.parametrize("sample_rate", [16000, 48000])
def test_streaming_enhancer_attenuates_radiated_noise(tmp_path, sample_rate):
    vctool.simulate(UTTERANCE, tmp_path / "device/a.wav")
    vctool.train(tmp_path / "device", tmp_path / "m.npz", backend="enhancer")
    input_audio = Audio(soxr.resample(read_samples(tmp_path / "device/a.wav"), 16000, sample_rate), sample_rate)
    live = Audio(
        convert_streaming(vctool.load_model(tmp_path / "m.npz"), input_audio.samples, sample_rate), sample_rate
    )
    assert compute_metrics(live, UTTERANCE)["pause_db"] < compute_metrics(input_audio, UTTERANCE)["pause_db"] - 8
    assert abs(compute_level_db(live.samples) - compute_level_db(input_audio.samples)) < 4
    # Ambient noise before the electrolarynx starts must not become the estimate of its radiated noise.
    ambient_noise = np.random.default_rng(0).normal(0, input_audio.samples.std() / 300, sample_rate)
    delayed = convert_streaming(
        vctool.load_model(tmp_path / "m.npz"), np.concatenate([ambient_noise, input_audio.samples]), sample_rate
    )[sample_rate:]
    assert (
        compute_metrics(Audio(delayed, sample_rate), UTTERANCE)["pause_db"]
        < compute_metrics(input_audio, UTTERANCE)["pause_db"] - 8
    )
