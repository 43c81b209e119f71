import json
import shutil

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import JOHN, LJ, ROOT, copy_speaker, run_cli
from vctool.evaluation.rows import is_reliable
from vctool.pretrained.perceptual import RESEMBLYZER
from vctool.pretrained.recogniser import Transcript
from vctool.pretrained.wheels import read_wheel_file


@pytest.mark.parametrize("target_names", [("a", "b"), ("s01", "s02")])
def test_perceptual_metrics_match_the_makers_code_when_the_target_recorded_other_text(tmp_path, target_names):
    """The expected values are from distillmos 0.9.1 and resemblyzer 0.1.4."""
    (tmp_path / "target").mkdir()
    for name, original in zip(target_names, ("s03", "s04"), strict=True):
        shutil.copy(LJ / f"{original}.flac", tmp_path / f"target/{name}.flac")
    converted = copy_speaker(LJ, tmp_path / "converted", 2)
    evaluation = vctool.evaluate(converted, tmp_path / "target", source=JOHN, perceptual=True, jobs=1)
    assert evaluation.metrics == ["naturalness", "similarity", "gv_ratio", "pause_db"]
    for row, expected in ((evaluation.systems[0], (3.8881, 0.9045)), (evaluation.source, (4.2683, 0.5437))):
        assert [row.files["s01"].figures[key] for key in evaluation.metrics[:2]] == pytest.approx(expected, abs=0.001)
    assert evaluation.target.figure("similarity") == pytest.approx(0.8227, abs=0.001)
    assert "other sentences" in evaluation.notes[0] and "model-judged" in evaluation.notes[1]


def test_silence_has_no_similarity(tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(8000), 16000)
    target = copy_speaker(LJ, tmp_path / "target", 2)
    assert vctool.evaluate(tmp_path / "silence.wav", target, perceptual=True).systems[0].figure("similarity") == 0


def test_error_rates_use_the_true_text_and_the_report_shows_transcripts_and_failures(tmp_path):
    converted = copy_speaker(LJ, tmp_path / "converted", 2)
    (converted / "s02.flac").write_bytes(b"not audio")
    sentence = (ROOT / "recipes/demo/sentences.txt").read_text().splitlines()[0]
    (tmp_path / "text").write_text(f"s01 {sentence} <b>\n")  # ten spoken words, and one more
    outputs = "--report", tmp_path / "report.html", "--per-file", tmp_path / "scores.json"
    run_cli("evaluate", converted, "--transcripts", tmp_path / "text", "--whisper=tiny", *outputs, status=1)
    (score,) = json.loads((tmp_path / "scores.json").read_text())
    assert score["hypothesis"] == sentence and score["word_errors"] == pytest.approx(1 / 11, abs=0.001)
    report = (tmp_path / "report.html").read_text()
    assert f"{sentence}</dd>" in report and "&lt;b&gt;" in report and "s02.flac" in report


def test_empty_uncertain_and_repetitive_transcripts_are_unreliable():
    assert is_reliable(Transcript("He will follow us soon.", "en", -0.3))
    for text, log_probability in (("...", -0.1), ("He will.", -1.2), ("la " * 40, -0.1)):
        assert not is_reliable(Transcript(text, "en", log_probability))


def test_weights_with_another_checksum_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("VCTOOL_WEIGHTS", str(tmp_path))
    (tmp_path / "resemblyzer").mkdir()
    (tmp_path / RESEMBLYZER.member).write_bytes(b"other")
    with pytest.raises(vctool.VctoolError, match="damaged"):
        read_wheel_file(RESEMBLYZER)
