"""The five stages: extract, align, train, convert and evaluate."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import (
    COARSE_CONFIG,
    COARSE_OPTION,
    CORI,
    CORPUS,
    JOHN,
    LJ,
    ROOT,
    UTTERANCE,
    compute_level_db,
    compute_metrics,
    copy_speaker,
    read_samples,
    run_cli,
)
from vctool.alignment.parallel_corpus import ParallelCorpus
from vctool.storage import archive


def test_conversion_lowers_mcd_and_preserves_length_and_level(converted_path):
    before = compute_metrics(UTTERANCE, LJ / UTTERANCE.name)
    after = compute_metrics(converted_path, LJ / UTTERANCE.name)
    assert after["mcd_db"] < before["mcd_db"] - 0.5
    assert after["f0_rmse_cents"] < 0.7 * before["f0_rmse_cents"]
    assert 0.8 < after["gv_ratio"] < 1.25
    info = soundfile.info(converted_path)
    assert (info.frames, info.samplerate, info.channels, info.subtype) == (
        len(read_samples(UTTERANCE)),
        16000,
        1,
        "PCM_16",
    )
    assert compute_level_db(read_samples(converted_path)) == pytest.approx(
        compute_level_db(read_samples(UTTERANCE)), abs=1.5
    )


def test_separate_stages_give_the_same_model_as_one_command(tmp_path):
    (tmp_path / "ids.txt").write_text("s01\ns02\n")
    selection = "--ids", tmp_path / "ids.txt", COARSE_OPTION
    run_cli("extract", CORPUS, *selection, "-o", tmp_path)
    run_cli("align", tmp_path / "john", tmp_path / "ljspeech", "-o", tmp_path / "aligned.npz")
    run_cli("train", tmp_path / "aligned.npz", "--backend=ensemble", "-o", tmp_path / "staged.npz", "-j1")
    run_cli("train", JOHN, LJ, *selection, "--backend=ensemble", "-o", tmp_path / "direct.npz", "-j2")
    assert (tmp_path / "staged.npz").read_bytes() == (tmp_path / "direct.npz").read_bytes()


def test_extract_recomputes_only_stale_features(tmp_path):
    audio = copy_speaker(JOHN, tmp_path / "john")
    features = tmp_path / "features"
    assert "john: pitch" in run_cli("extract", audio, "-o", features).stderr
    assert "3 up to date" in run_cli("extract", audio, "-o", features).stderr
    shutil.copy(UTTERANCE, audio / "s01.flac")
    (features / "s02.npz").write_bytes((features / "s02.npz").read_bytes().replace(b"\0\0\0\0" * 8, b"\1" * 32, 1))
    assert "2 analysed, 1 up to date" in run_cli("extract", audio, "-o", features).stderr
    assert vctool.load_features(features / "s01.npz").recording_samples == len(read_samples(UTTERANCE))
    result = run_cli("extract", audio, "-o", features, "--set", "speakers.john.f0_floor_hz=77")
    assert "pitch 77 to" in result.stderr and "3 analysed" in result.stderr


def test_profile_is_reused_until_new_profile_is_given(tmp_path):
    def extract_f0_floor_hz(*options):
        run_cli("extract", audio / "s01.flac", "-o", tmp_path / "out", *options)
        return vctool.load_features(tmp_path / "out/s01.npz").profile.f0_floor_hz

    audio = copy_speaker(JOHN, tmp_path / "in")
    first = extract_f0_floor_hz()
    copy_speaker(LJ, audio)
    assert extract_f0_floor_hz() == first < extract_f0_floor_hz("--new-profile") - 20


@pytest.mark.parametrize("in_one_run", [True, False])
def test_speakers_in_one_output_directory_keep_separate_profiles(tmp_path, in_one_run):
    directories = [
        copy_speaker(speaker, tmp_path / name / "wav", 2, f"{name}-{{}}".format)
        for speaker, name in ((JOHN, "anna"), (LJ, "ben"))
    ]
    runs = [directories] if in_one_run else [[directory] for directory in directories]
    messages = "".join(run_cli("extract", *inputs, "-o", tmp_path / "out").stderr for inputs in runs)
    assert "anna: pitch" in messages and "ben: pitch" in messages
    anna, ben = (vctool.load_features(tmp_path / f"out/{name}-s01.npz").profile for name in ("anna", "ben"))
    assert anna.f0_floor_hz < ben.f0_floor_hz - 20


def test_mixture_count_depends_only_on_that_sources_data(tmp_path):
    subset = copy_speaker(CORI, tmp_path / "cori", 2)
    for directories, name in (([subset, JOHN, LJ], "both"), ([subset, LJ], "alone")):
        vctool.train(directories, tmp_path / f"{name}.npz", backend="gmm", config=COARSE_CONFIG)
    both, alone = (vctool.load_model(tmp_path / f"{name}.npz").parameters for name in ("both", "alone"))
    assert both.mappings[0].component_count == alone.mappings[0].component_count < both.mappings[1].component_count
    assert both.warping_weights[0] == pytest.approx(alone.warping_weights[0])


def test_align_reports_and_excludes_unpaired_and_mismatched_files(tmp_path):
    source = copy_speaker(JOHN, tmp_path / "a", 7)
    target = copy_speaker(LJ, tmp_path / "b", 6)
    shutil.copy(LJ / "s12.flac", target / "s03.flac")
    messages = run_cli("align", source, target, "-o", tmp_path / "x.npz").stderr
    assert "no partner for" in messages and "s07.flac" in messages
    assert "s03.flac do not seem to be the same sentence" in messages
    corpus = archive.load(tmp_path / "x.npz", "alignment", ParallelCorpus)
    assert [utterance.name for utterance in corpus.sentences] == ["s01", "s02", "s04", "s05", "s06"]
    for pair in corpus.get_pairs(0):
        assert pair.source.speech[pair.path[0]].all() and pair.target.speech[pair.path[1]].all()


@pytest.mark.parametrize("setting", ["gmm.trajectory=true", "gmm.trajectory=false"])
def test_gmm_trains_on_one_utterance(tmp_path, setting):
    source = shutil.copy(JOHN / "s01.flac", tmp_path / "me.flac")
    run_cli("train", source, CORI / "s01.flac", "--backend", "gmm", "--set", setting, "-o", tmp_path / "m.npz")
    run_cli("convert", tmp_path / "m.npz", UTTERANCE, "-o", tmp_path / "x.wav")
    before, after = (compute_metrics(path, CORI / UTTERANCE.name)["mcd_db"] for path in (UTTERANCE, tmp_path / "x.wav"))
    assert after < before - 1


def test_several_sources_share_a_target(tmp_path, training_ids_path):
    run_cli(
        "train", JOHN, CORI, LJ, "--ids", training_ids_path, "--backend=gmm", COARSE_OPTION, "-o", tmp_path / "m.npz"
    )
    speech = CORI / "s14.flac"
    reference = LJ / "s14.flac"
    assert "--from" in run_cli("convert", tmp_path / "m.npz", speech, "-o", tmp_path / "x.wav", status=2).stderr
    run_cli("convert", tmp_path / "m.npz", speech, "--from", "cori", "-o", tmp_path / "x.wav")
    assert compute_metrics(tmp_path / "x.wav", reference)["mcd_db"] < compute_metrics(speech, reference)["mcd_db"] - 0.5


def test_feature_file_converts_like_its_audio(tmp_path, model_path, converted_path):
    run_cli("extract", UTTERANCE, "-o", tmp_path / "in.npz")
    run_cli("convert", model_path, tmp_path / "in.npz", "-o", tmp_path / "out.wav")
    run_cli("convert", model_path, UTTERANCE, "-o", tmp_path / "out.npz")
    assert len(read_samples(tmp_path / "out.wav")) == len(read_samples(converted_path))
    assert compute_metrics(tmp_path / "out.wav", converted_path)["mcd_db"] < 3
    assert json.loads(run_cli("evaluate", tmp_path / "out.npz", converted_path, "--json").stdout)["mcd_db"] < 4


def test_loud_input_never_clips(tmp_path, model_path):
    soundfile.write(tmp_path / "loud.wav", np.clip(8 * read_samples(UTTERANCE), -1, 1), 16000)
    run_cli("convert", model_path, tmp_path / "loud.wav", "-o", tmp_path / "out.wav", "--encoding", "float")
    assert 0.9 < np.abs(read_samples(tmp_path / "out.wav")).max() < 0.99


def test_evaluate_matches_the_standalone_scorer(tmp_path):
    directory = copy_speaker(JOHN, tmp_path / "john")
    actual = json.loads(run_cli("evaluate", directory, LJ, "--json").stdout)
    script = "import runpy, vctool.dsp.native_imports; runpy.run_path('benchmarks/score.py', run_name='__main__')"
    expected = json.loads(subprocess.check_output([sys.executable, "-c", script, directory, LJ], cwd=ROOT))
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=0.01, rel=0.002)
    assert b"Protocol: 16 kHz" in run_cli("evaluate", directory, LJ).stdout


@pytest.mark.parametrize("gain", [1e-5, 0.3, 40])
def test_file_scores_zero_against_itself_at_any_gain(tmp_path, gain):
    soundfile.write(tmp_path / "x.wav", gain * read_samples(UTTERANCE), 16000, "FLOAT")
    scores = json.loads(run_cli("evaluate", tmp_path / "x.wav", UTTERANCE, "--json").stdout)
    assert (scores["mcd_db"], scores["gv_ratio"], scores["f0_rmse_cents"], scores["vuv_error"]) == (0, 1, 0, 0)


def test_usage_error_exits_with_2(tmp_path):
    subset = copy_speaker(JOHN, tmp_path / "john", 1)
    assert (
        "did you mean gmm" in run_cli("train", JOHN, LJ, "--backend", "gnm", "-o", tmp_path / "m.npz", status=2).stderr
    )
    assert "two directories" in run_cli("train", subset, "--backend=gmm", "-o", tmp_path / "m.npz", status=2).stderr
    assert b"mixtures: 4" in run_cli("config", "--set", "gmm.mixtures=4").stdout


def test_workers_started_by_spawn_give_the_same_audio(tmp_path, model_path, converted_path):
    script = "import multiprocessing as m; m.set_start_method('spawn'); from vctool.cli.main import main; main()"
    for arguments in (["convert", model_path], ["extract"]):
        subprocess.run(
            [sys.executable, "-c", script, *arguments, UTTERANCE, JOHN / "s14.flac", "-o", tmp_path], check=True
        )
    assert np.array_equal(read_samples(tmp_path / "s13.wav"), read_samples(converted_path))
    assert (tmp_path / "s14.npz").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers import the script again")
def test_script_without_a_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, vctool\n"
        "vctool.train(sys.argv[1:], 'model.npz', backend='gmm', ids=['s01'], jobs=2)\n"
        "print(vctool.convert('model.npz', sys.argv[1], 'out', ids=['s13', 's14'], jobs=2).written)"
    )
    assert subprocess.check_output([sys.executable, "script.py", JOHN, LJ], cwd=tmp_path, text=True) == "2\n"
