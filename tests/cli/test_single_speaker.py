"""Models from the target's recordings alone. These download the real encoder, once."""

import json
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file

import vctool
from tests.support import (
    COARSE_OPTION,
    CORI,
    CORPUS,
    JOHN,
    LJ,
    ROOT,
    UTTERANCE,
    analyse_file,
    compute_median_f0_hz,
    compute_metrics,
    copy_speaker,
    read_samples,
    require_programs,
    run_cli,
    run_cli_process,
    run_shell,
)
from vctool.audio.waveform import Audio
from vctool.backends.knn.backend import ENCODER
from vctool.pretrained.hub import fetch_model_file

TRAINING_IDS_PATH = CORPUS / "train.txt"


@pytest.fixture(scope="module")
def knn_model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("voice") / "lj.npz"
    messages = run_cli("train", LJ, "--ids", TRAINING_IDS_PATH, "--backend=knn", "-o", path).stderr
    assert "knn:" in messages and "s of speech is usable" in messages
    return path


@pytest.mark.parametrize("source", [JOHN, CORI])
@pytest.mark.parametrize("synthesis", ["auto", "vocoder"])
def test_conversion_lowers_mcd_for_any_source_speaker(knn_model_path, tmp_path, source, synthesis):
    input_path = source / UTTERANCE.name
    reference_path = LJ / UTTERANCE.name
    run_cli(
        "convert", knn_model_path, input_path, "-o", tmp_path / "out.wav", f"--set=conversion.synthesis={synthesis}"
    )
    assert (
        compute_metrics(tmp_path / "out.wav", reference_path)["mcd_db"]
        < compute_metrics(input_path, reference_path)["mcd_db"] - 0.25
    )
    assert len(read_samples(tmp_path / "out.wav")) == len(read_samples(input_path))


def test_each_speaker_of_a_dialogue_is_mapped_to_the_target_f0(knn_model_path):
    turns = [
        np.pad(read_samples(directory / f"s1{index}.flac"), 2000)
        for index in (3, 4, 5, 6)
        for directory in (JOHN, CORI)
    ]
    model = vctool.load_model(knn_model_path)
    converted = vctool.convert_samples(model, np.concatenate(turns), 16000)
    median_f0_hz = [
        compute_median_f0_hz(part) for part in np.split(converted, np.cumsum([len(turn) for turn in turns])[:-1])
    ]
    assert compute_median_f0_hz(turns[1]) > 1.5 * compute_median_f0_hz(turns[0])
    assert np.abs(np.log(median_f0_hz) - model.speakers[0].pitch.log_mean).max() < 3 * np.log(2) / 12


@pytest.mark.parametrize("samples", [np.zeros(16000), np.zeros(1), np.full(100, 0.5)])
def test_silent_or_very_short_input_gives_silent_output(knn_model_path, samples):
    converted = vctool.convert_samples(vctool.load_model(knn_model_path), samples, 16000)
    assert len(converted) == len(samples) and np.abs(converted).max() < 1e-3


def test_training_from_features_ignores_a_source_directory_and_the_job_count(tmp_path):
    run_cli("extract", copy_speaker(LJ, tmp_path / "audio"), "-o", tmp_path / "ljspeech")
    command = "train", "--backend=knn"
    run_cli(*command, "ljspeech", "-o", "staged.npz", "-j1", cwd=tmp_path)
    run_cli(*command, copy_speaker(JOHN, tmp_path / "john"), "ljspeech", "-o", "both.npz", "-j2", cwd=tmp_path)
    assert (tmp_path / "staged.npz").read_bytes() == (tmp_path / "both.npz").read_bytes()


def test_batches_pipes_and_feature_files_give_equivalent_output(knn_model_path, tmp_path):
    command = "convert", knn_model_path
    piped = run_cli_process(*command, "-", "-o", "-", input=UTTERANCE.read_bytes())
    (tmp_path / "piped.wav").write_bytes(piped.stdout)
    run_cli(*command, UTTERANCE, CORI / "s14.flac", "-o", tmp_path / "batch")
    assert np.array_equal(read_samples(tmp_path / "piped.wav"), read_samples(tmp_path / "batch/s13.wav"))
    run_cli("extract", UTTERANCE, "-o", tmp_path / "s13.npz")
    run_cli(*command, tmp_path / "s13.npz", "-o", tmp_path / "from-features.wav")
    assert compute_metrics(tmp_path / "from-features.wav", tmp_path / "batch/s13.wav")["mcd_db"] < 5
    run_cli(*command, UTTERANCE, "-o", tmp_path / "to-features.npz")
    assert "content" not in np.load(tmp_path / "to-features.npz")
    run_cli(*command, UTTERANCE, "--prosody-from", LJ, "-o", tmp_path / "timed.wav")
    assert len(read_samples(tmp_path / "timed.wav")) == len(read_samples(LJ / UTTERANCE.name))


def test_music_noise_and_other_speakers_are_excluded_from_a_long_recording(tmp_path):
    times = np.arange(8 * 16000) / 16000
    chords = sum(np.sin(2 * np.pi * hz * 2 ** (times // 2 % 2 / 6) * times) for hz in (220, 277, 330, 440, 554)) / 20
    parts = [read_samples(path) for path in sorted(LJ.iterdir())]
    parts[3:3] = [chords]
    parts[8:8] = [read_samples(JOHN / "s01.flac")]
    parts[12:12] = [np.random.default_rng(0).normal(0, 0.05, 32000)]
    soundfile.write(tmp_path / "talk.wav", np.concatenate([np.pad(part, 6000) for part in parts]), 16000)
    messages = run_cli("train", tmp_path / "talk.wav", "--backend=knn", "-o", tmp_path / "model.npz").stderr
    assert all(f"s of {reason}" in messages for reason in ("music", "noise", "other voices"))
    model = vctool.load_model(tmp_path / "model.npz")
    assert model.training.seconds == pytest.approx(
        sum(analyse_file(path).speech.sum() for path in LJ.iterdir()) / 200, 0.15
    )
    assert np.mean(model.bank.f0_hz[model.bank.f0_hz > 0] < 125) < 0.02


def test_weights_load_from_a_directory_and_mismatched_weights_are_rejected(knn_model_path, tmp_path):
    weights = {
        name: tensor
        for name, tensor in load_file(fetch_model_file(ENCODER[0], "model.safetensors")).items()
        if ".encoder." in name
    }
    environment = os.environ | {"VCTOOL_WEIGHTS": str(tmp_path), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = "convert", knn_model_path, UTTERANCE, "-o", tmp_path / "out.wav"
    assert "has neither" in run_cli_process(*command, env=environment, status=1).stderr
    save_file(weights, tmp_path / "model.safetensors")
    run_cli_process(*command, env=environment)
    weights["model.encoder.conv1.bias"] += 0.01
    save_file(weights, tmp_path / "model.safetensors")
    assert "not those that the model was trained with" in run_cli_process(*command, env=environment, status=1).stderr
    (tmp_path / "model.safetensors").write_text("half a download")
    assert "damaged" in run_cli_process(*command, env=environment, status=1).stderr


def test_failed_download_gives_one_error_and_cached_weights_are_not_downloaded(knn_model_path, tmp_path):
    requested_paths = []

    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requested_paths.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        command = "convert", knn_model_path, UTTERANCE, "-o", tmp_path / "out.wav"
        run_cli_process(*command, env=environment)
        environment["HF_HUB_CACHE"] = str(tmp_path)
        pair = (copy_speaker(directory, tmp_path / directory.name, 1) for directory in (JOHN, LJ))
        run_cli_process(
            "train", *pair, "--backend=ensemble", COARSE_OPTION, "-o", tmp_path / "paired.npz", env=environment
        )
        assert not requested_paths
        messages = run_cli_process(*command, env=environment, status=1).stderr
        server.shutdown()
    assert requested_paths and messages.count("error: ") == 1 and "VCTOOL_WEIGHTS" in messages


def test_libraries_write_no_telemetry(tmp_path):
    (home := tmp_path / "home").mkdir()
    # The environment is minimal, because onnxruntime disables telemetry by itself when CI variables are set.
    run_cli_process("resynthesise", UTTERANCE, "-o", tmp_path / "out.wav", env={"HOME": str(home)})
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_options_that_need_two_speakers_are_rejected(knn_model_path, tmp_path):
    assert "two directories" in run_cli("train", LJ, "--backend", "gmm", "-o", tmp_path / "x.npz", status=2).stderr
    assert (
        "one voice"
        in run_cli("convert", knn_model_path, UTTERANCE, "--from", "a", "-o", tmp_path / "x.wav", status=2).stderr
    )
    assert json.loads(run_cli("info", knn_model_path, "--json").stdout)["target"] == "ljspeech"


@require_programs("make")
def test_augment_recipe_converts_a_kaldi_directory_to_each_target(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wav.scp").write_text(f"john-1 {UTTERANCE}\n")
    targets = " ".join(str(copy_speaker(directory, tmp_path / directory.name, 2)) for directory in (LJ, CORI))
    make = f"make -C {ROOT}/recipes/augment TRAIN_OPTIONS=--backend=knn"
    run_shell(f"{make} CORPUS={tmp_path}/data VOICES='{targets}' OUT={tmp_path}/out")
    first, second = ((tmp_path / "out" / name / "wav.scp").read_text().split() for name in ("ljspeech", "cori"))
    assert first[0] == second[0] == "john-1" and not np.array_equal(read_samples(first[1]), read_samples(second[1]))


def test_unmatched_frames_fall_back_to_the_source_spectrum(knn_model_path):
    model = vctool.load_model(knn_model_path)
    reversed_samples = read_samples(CORI / "s13.flac")[::-1]
    with_fallback = vctool.convert_samples(model, reversed_samples, 16000)
    model.parameters.matching = replace(model.parameters.matching, residual_weights=((0, 1), (0, 0)))
    without_fallback = vctool.convert_samples(model, reversed_samples, 16000)
    fallback_mcd_db, baseline_mcd_db = (
        compute_metrics(Audio(samples, 16000), Audio(reversed_samples, 16000))["mcd_db"]
        for samples in (with_fallback, without_fallback)
    )
    assert fallback_mcd_db < baseline_mcd_db - 0.1
