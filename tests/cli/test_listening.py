import json

import numpy as np
import pytest
import soundfile
from scipy import stats

from tests.support import CORI, JOHN, LJ, compute_level_db, copy_speaker, read_directory, read_samples, run_cli

KINDS = [f"--kind={kind}" for kind in ("naturalness", "intelligibility", "similarity", "abx")]


@pytest.fixture
def build_arguments(tmp_path):
    loud = copy_speaker(CORI, tmp_path / "<i>loudsystem", 2)
    quiet = tmp_path / "quietsystem"
    quiet.mkdir()
    for name in ("s01", "s02"):
        soundfile.write(quiet / f"{name}.wav", read_samples(LJ / f"{name}.flac") / 30, 16000)
    arguments = ["listening-test", loud, quiet, "--source", JOHN, "--target", LJ, "-o", tmp_path / "test"]
    run_cli(*arguments, *KINDS)
    return arguments


def test_systems_are_hidden_and_levels_matched(tmp_path, build_arguments):
    files = read_directory(tmp_path / "test")
    assert not any(b"loudsystem" in data or b"quietsystem" in data or "s0" in path.name for path, data in files.items())
    levels = [compute_level_db(read_samples(path)) for path in (tmp_path / "test/audio").iterdir()]
    assert len(levels) == 4 * (1 + 1 + 2 + 3) and np.ptp(levels) < 2
    run_cli(*build_arguments, *KINDS)
    assert "would be lost" in run_cli(*build_arguments, status=1).stderr
    assert read_directory(tmp_path / "test") == files


def test_answers_are_scored_and_only_the_later_save_counts(tmp_path, build_arguments):
    key = json.loads((tmp_path / "test.key.json").read_text())
    answers = {}
    naturalness = iter([2, 3])
    for trial, trial_key in key["trials"].items():
        favoured = trial_key["system"] == "quietsystem"
        if trial_key["kind"] == "abx":
            answers[trial] = trial_key["target_choice"] if favoured else 3 - trial_key["target_choice"]
        else:
            answers[trial] = 5 if favoured else next(naturalness) if trial_key["kind"] == "naturalness" else 1
    saved = {"test": key["test"], "listener": "Ann", "sitting": "a", "revision": 17, "answers": answers}
    (tmp_path / "answers").mkdir()
    (tmp_path / "answers/one.json").write_text(json.dumps(saved))
    (tmp_path / "answers/two.json").write_text(json.dumps(saved | {"sitting": "b", "listener": "ann "}))
    earlier = saved | {"revision": 16, "answers": dict.fromkeys(answers, 1)}
    (tmp_path / "answers/z-copied-last.json").write_text(json.dumps(earlier))
    command = "listening-results", tmp_path / "test.key.json", tmp_path / "answers"
    assert "Chose the target" in run_cli(*command).stdout.decode()
    result = run_cli(*command, "--json")
    assert "saved more than once" in result.stderr and "2 sittings have the name ann" in result.stderr
    assert {row["listeners"] for row in json.loads(result.stdout)} == {1}
    rows = {(row["kind"], row["system"]): [row["mean"], row["low"], row["high"]] for row in json.loads(result.stdout)}
    interval = stats.t.interval(0.95, 3, 2.5, stats.sem([2, 3, 2, 3]))
    assert rows["naturalness", "<i>loudsystem"] == pytest.approx([2.5, *interval], abs=0.001)
    assert rows["abx", "quietsystem"] == pytest.approx(
        [1, *stats.binomtest(4, 4).proportion_ci(method="wilson")], abs=0.001
    )
    assert (rows["abx", "<i>loudsystem"][0], rows["similarity", "quietsystem"][0]) == (0, 5)


def test_answers_to_another_test_are_refused(tmp_path, build_arguments):
    (tmp_path / "x.json").write_text(json.dumps({"test": "0", "listener": "1", "sitting": "a", "answers": {}}))
    assert (
        "another test" in run_cli("listening-results", tmp_path / "test.key.json", tmp_path / "x.json", status=1).stderr
    )


def test_abx_needs_two_sentences(tmp_path):
    arguments = "listening-test", copy_speaker(CORI, tmp_path / "system", 1), "--source", JOHN, "--target", LJ
    assert "at least two" in run_cli(*arguments, "--kind=abx", "-o", tmp_path / "test", status=2).stderr
