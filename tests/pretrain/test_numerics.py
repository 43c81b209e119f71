"""The recipe's signal processing, teacher and optimiser, each against an independent answer."""

import numpy as np
import pytest
import scipy.signal
import soxr
import torch

from recipes.pretrain.config import StackConfig, TeacherConfig
from recipes.pretrain.corpus import SPEED_DENOMINATOR, resample_samples
from recipes.pretrain.encoder import Encoder
from recipes.pretrain.optimiser import orthogonalise_matrices
from recipes.pretrain.pack import label_pitch, read_normalised_samples, write_teacher
from recipes.pretrain.spectra import Analyser
from recipes.pretrain.styles import Speech, simulate_song
from recipes.pretrain.synthesis import PRE_DELAY, Synthesiser, accumulate_phase, generate_pulses
from recipes.pretrain.teacher import Teacher
from tests.support import UTTERANCE
from vctool.audio.waveform import Audio
from vctool.backends.neural.encoder import encode_audio
from vctool.backends.neural.framing import Framing, build_mel_interpolation, compute_log_band_power
from vctool.backends.neural.synthesis import StreamingSynthesiser
from vctool.pretrained.network_constants import BIN_COUNT, HEAD_DELAYS, HOP, MEL_COUNT, SAMPLE_RATE, WINDOW_LOOKAHEAD
from vctool.pretrained.whisper import Encoder as WhisperEncoder

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded_generator():
    torch.manual_seed(0)


def test_analyser_gives_the_variance_of_white_noise():
    analyser = Analyser()
    power = analyser.compute_causal_power(0.1 * torch.randn(1, 400 * HOP))
    assert power.shape == (1, 400, BIN_COUNT)
    assert analyser.compute_level(analyser.compute_log_mel(power)).exp().mean() == pytest.approx(0.01, rel=0.03)


@torch.no_grad()
def test_each_head_reads_exactly_its_lookahead():
    encoder = Encoder(StackConfig(width=16, hidden_width=16, dilations=(1, 2)))
    samples = torch.randn(1, 60 * HOP).repeat(2, 1)
    samples[1, 30 * HOP + WINDOW_LOOKAHEAD :] *= 5
    original, changed = encoder(Analyser().compute_causal_power(samples)).content
    first_changed_frames = ((original - changed).abs().amax(-1) > 1e-4).int().argmax(-1)
    assert first_changed_frames.tolist() == [31 - delay for delay in HEAD_DELAYS]


def test_pulses_equal_the_sum_of_their_harmonics():
    f0_hz = torch.full((1, 800), 250.0)
    seconds = np.arange(1, 801) / SAMPLE_RATE
    expected = sum(np.cos(2 * np.pi * 250 * harmonic * seconds) for harmonic in range(1, 32)) * np.sqrt(2 / 31)
    np.testing.assert_allclose(generate_pulses(f0_hz, accumulate_phase(f0_hz))[0], expected, atol=2e-3)


def test_synthesiser_applies_a_minimum_phase_filter():
    denominator = [1, -1.2, 0.72]
    _, response = scipy.signal.freqz(1, denominator, BIN_COUNT, include_nyquist=True)
    log_gains = torch.full((1, 40, 3, BIN_COUNT), -30.0)
    log_gains[:, :, 0] = torch.tensor(np.log(np.abs(response)))
    actual = Synthesiser()(log_gains, torch.zeros(1, 40, BIN_COUNT), torch.full((1, 20, 1), 130.0))[0]
    f0_hz = torch.full((1, 21 * HOP), 130.0)
    expected = scipy.signal.lfilter([1], denominator, generate_pulses(f0_hz, accumulate_phase(f0_hz))[0])[HOP // 2 :]
    np.testing.assert_allclose(actual[HOP : 18 * HOP], expected[HOP : 18 * HOP], atol=0.02)


def test_synthesiser_completes_samples_without_the_next_frame():
    inputs = torch.randn(1, 40, 3, BIN_COUNT), torch.randn(1, 40, BIN_COUNT), 100 + 100 * torch.rand(1, 20, 1)
    outputs = []
    for _ in range(2):
        torch.manual_seed(1)
        outputs.append(Synthesiser()(*inputs)[0])
        for value in inputs:
            value[:, value.shape[1] // 2 :] *= 1.5  # frames 10 and later
    first_changed_sample = int(((outputs[0] - outputs[1]).abs() > 1e-4).int().argmax())
    assert 0 <= first_changed_sample - (9 * HOP - PRE_DELAY) < 4


@pytest.mark.parametrize("speed", [12, 16])
def test_resampling_matches_soxr(speed):
    samples = scipy.signal.lfilter(scipy.signal.firwin(101, 0.7), 1, torch.randn(8000)).astype(np.float32)
    expected = soxr.resample(samples, speed * 1000, SPEED_DENOMINATOR * 1000)
    actual = resample_samples(torch.from_numpy(samples), speed)
    np.testing.assert_allclose(actual[200:6000], expected[200:6000], atol=2e-3)


def test_teacher_matches_the_onnx_whisper_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr("recipes.pretrain.teacher.get_product_dtype", lambda _: torch.float32)
    config = TeacherConfig(
        loss_batch_size=1, repository="openai/whisper-tiny", layers=(1, 2), projection_window_count=1
    )
    write_teacher(tmp_path / "teacher.npz", config)
    teacher = Teacher(tmp_path / "teacher.npz", config.layers, torch.device("cpu"))
    samples = np.pad(read_normalised_samples(UTTERANCE), 2 * HOP).astype(np.float32)
    actual = teacher.compute_features(teacher.compute_power(torch.from_numpy(samples)[None]))[0].numpy()
    expected = WhisperEncoder(config.repository, config.layers, eight_bit=False).encode_samples(samples)
    assert np.linalg.norm(actual - expected) < 0.005 * np.linalg.norm(expected)


def test_simulated_song_has_the_f0_of_its_label():
    samples = read_normalised_samples(UTTERANCE)
    f0_hz, is_voiced = label_pitch(samples)
    fields = samples, f0_hz[:, None], is_voiced[:, None]
    song = simulate_song(Speech(*(torch.tensor(field, dtype=torch.float32)[None] for field in fields)))
    measured_hz, _ = label_pitch(song.samples[0].numpy())
    cents = 1200 * np.log2(measured_hz / song.f0_hz.flatten().numpy())[is_voiced]
    assert np.median(np.abs(cents)) < 20


@pytest.mark.parametrize("shape", [(3, 16, 40), (3, 40, 16)])
def test_orthogonalisation_approaches_the_polar_factor(shape):
    matrices = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise_matrices(matrices) - left @ right, 2).max() < 0.35


def test_vctool_analysis_equals_the_recipe():
    samples = read_normalised_samples(UTTERANCE).astype(np.float32)
    analyser = Analyser()
    # vctool's windows end with their hop.
    shifted = torch.from_numpy(samples[HOP - WINDOW_LOOKAHEAD :])
    expected = analyser.compute_log_mel(analyser.compute_causal_power(shifted[None]))[0, 3:200]
    power = encode_audio(Audio(samples, SAMPLE_RATE), -24).power[3:200]
    actual = compute_log_band_power(power, build_mel_interpolation(MEL_COUNT))
    assert np.abs(actual - expected.numpy())[:, 5:].mean() < 0.01  # the lowest bands differ by the DC removal


def test_vctool_synthesis_equals_the_recipe(monkeypatch):
    frame_count = 40
    rng = np.random.default_rng(0)
    log_gains = scipy.signal.resample(rng.normal(-3, 1, (2 * frame_count, 3, 12)), BIN_COUNT, axis=-1).astype("f4")
    pulse_phase = scipy.signal.resample(rng.normal(0, 1, (2 * frame_count, 12)), BIN_COUNT, axis=-1).astype("f4")
    f0_hz = np.linspace(90, 300, frame_count, dtype=np.float32)
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((1, frame_count * HOP, 2), np.float32))
    draws = [noise[..., 0], noise[..., 1]]
    monkeypatch.setattr(torch, "randn_like", lambda _: draws.pop())
    expected = Synthesiser()(*(torch.from_numpy(array)[None] for array in (log_gains, pulse_phase, f0_hz[:, None])))
    actual = StreamingSynthesiser(Framing(SAMPLE_RATE)).synthesise_frames(
        log_gains.reshape(frame_count, 2, 3, -1), pulse_phase.reshape(frame_count, 2, -1), f0_hz
    )[HOP + PRE_DELAY :]
    np.testing.assert_allclose(actual, expected[0, : len(actual)], atol=1e-3)
