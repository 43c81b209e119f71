"""A setting is either applied or rejected, and a model records the effective settings."""

import os

import pytest

import vctool
from tests.support import COARSE_OPTION, JOHN, LJ, UTTERANCE, copy_speaker, run_cli
from vctool.config.loader import load_config
from vctool.errors import VctoolError


@pytest.mark.parametrize(
    ("directory", "key"), [("007", "007"), ("1_1", "1_1"), ("Zoe\u0308", "Zo\u00eb"), ("anna/wav", "anna")]
)
def test_speaker_settings_match_the_directory_name(tmp_path, directory, key):
    audio = copy_speaker(JOHN, tmp_path / directory, 1)
    (tmp_path / "c.yaml").write_text(f"analysis: {{frame_period_ms: 20}}\nspeakers:\n  {key}: {{f0_floor_hz: 77}}\n")
    vctool.extract(audio, tmp_path / "out", config=tmp_path / "c.yaml")
    vctool.train([audio, LJ], tmp_path / "m.npz", config=tmp_path / "c.yaml", backend="gmm")
    assert vctool.load_features(tmp_path / "out/s01.npz").profile.f0_floor_hz == 77
    assert vctool.load_model(tmp_path / "m.npz").speakers[0].profile.f0_floor_hz == 77


def test_settings_for_an_unknown_speaker_are_rejected(tmp_path, model_path, alignment_path):
    for command in (
        ["extract", JOHN],
        ["train", JOHN, LJ, "--backend=gmm"],
        ["train", alignment_path, "--backend=gmm"],
        ["convert", model_path, JOHN],
        ["simulate", JOHN],
    ):
        result = run_cli(*command, "--set", "speakers.jon.silence_db=-20", "-o", tmp_path / "out", status=2)
        assert "speakers.jon: no such speaker" in result.stderr


def test_one_config_is_valid_for_every_stage(tmp_path):
    config = {"speakers": {"john": {"f0_floor_hz": 77}, "cori": {"silence_db": -20}}, "analysis": {"order": 20}}
    for speaker in (JOHN, LJ):
        vctool.extract(speaker, tmp_path / speaker.name, ids=["s01"], config=config)
    (tmp_path / "cori").mkdir()
    vctool.align([tmp_path / "john", tmp_path / "ljspeech"], tmp_path / "a.npz", config=config)
    vctool.train(tmp_path / "a.npz", tmp_path / "m.npz", backend="gmm", config=config)
    assert vctool.convert(tmp_path / "m.npz", UTTERANCE, tmp_path / "x.wav", config=config).written == 1


@pytest.mark.parametrize("config", [{"analysis": {"order": 24}}, {"profile": {"f0_floor_hz": 77}}])
def test_setting_for_a_completed_stage_is_rejected(tmp_path, alignment_path, config):
    vctool.extract(JOHN, tmp_path / "john", ids=["s01"])
    for data in ([tmp_path / "john", LJ], alignment_path):
        with pytest.raises(VctoolError, match=r"again|extract"):
            vctool.train(data, tmp_path / "m.npz", backend="gmm", config=config)


def test_model_records_the_effective_settings(tmp_path):
    vctool.align(
        [JOHN, LJ], tmp_path / "a.npz", ids=["s01"], config={"analysis": {"order": 20}, "alignment": {"rounds": 1}}
    )
    config = {"gmm": {"mixtures": 2, "trajectory": False}, "electrolarynx": {"atoms": 5}}
    vctool.train(tmp_path / "a.npz", tmp_path / "m.npz", backend="ensemble", config=config)
    model = vctool.load_model(tmp_path / "m.npz")
    settings = load_config(model.training.settings)
    context = model.parameters.sources[0].context_gmm.mapping
    assert (settings.analysis.order, settings.alignment.rounds, settings.electrolarynx.atoms) == (20, 1, 1000)
    assert (context.component_count, context.trajectory) == (2, False)


def test_non_utf_8_names_work_in_every_stage(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    directories = [
        copy_speaker(speaker, tmp_path / f"{name}{speaker.name}", 1, lambda _: f"{name}.flac") for speaker in (JOHN, LJ)
    ]
    run_cli("train", *directories, "--backend=gplvm", COARSE_OPTION, "-o", tmp_path / "m.npz")
    run_cli("convert", tmp_path / "m.npz", directories[0], "-o", tmp_path / "out")
    run_cli("evaluate", tmp_path / "out", *directories, "--per-file", tmp_path / "x.csv")
    assert b"caf" in run_cli("info", tmp_path / "m.npz").stdout and (tmp_path / "out" / f"{name}.wav").exists()
