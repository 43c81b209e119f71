import csv
import json
import shutil

import numpy as np
import pytest
import soundfile
import soxr
from scipy import stats

import vctool
from tests.support import CORI, JOHN, LJ, copy_speaker, read_samples, run_cli

MARKUP_NAME = "=1+1 <img src=x onerror=alert(1)> $中$"
# Returns the indices of the players that are told to pause. Real playback would need a sound device.
PLAY_SECOND_CLIP = """() => {
  const players = [...document.querySelectorAll("audio")];
  const paused = [];
  players.forEach((player, index) => (player.pause = () => paused.push(index)));
  players[1].dispatchEvent(new Event("play"));
  return paused;
}"""


@pytest.fixture(scope="module")
def systems(tmp_path_factory, converted_directory):
    directory = tmp_path_factory.mktemp("systems")
    return copy_speaker(converted_directory, directory / MARKUP_NAME, 4), copy_speaker(CORI, directory / "007", 4)


def test_intervals_and_paired_tests_match_scipy(tmp_path, systems):
    output = run_cli("evaluate", *systems, LJ, "--source", JOHN, "--json", "--per-file", tmp_path / "x.json").stdout
    first, second = map(json.loads, output.splitlines())
    rows = json.loads((tmp_path / "x.json").read_text())
    first_mcds, second_mcds, source = (
        [row["mcd_db"] for row in rows if row["system"] == name] for name in (MARKUP_NAME, "007", "unconverted")
    )
    assert first["ci95"]["mcd_db"] == pytest.approx(stats.t.ppf(0.975, 3) * stats.sem(first_mcds), abs=0.002)
    assert first["unconverted"]["mcd_db"] == pytest.approx(np.mean(source), abs=0.002)
    test = stats.ttest_rel(second_mcds, first_mcds)
    low, high = test.confidence_interval()
    expected = {"difference": (low + high) / 2, "ci95": (high - low) / 2, "p": test.pvalue}
    assert second["against"][MARKUP_NAME]["mcd_db"] == pytest.approx(expected, rel=0.02, abs=1e-5)


def test_limits_fail_the_command_and_names_stay_text_in_csv(tmp_path, systems, training_ids_path):
    limit = "--max", "mcd_db=7.5", "--ids", training_ids_path
    result = run_cli("evaluate", *systems, LJ, *limit, "--per-file", tmp_path / "x.csv", status=1)
    assert result.stderr.startswith("error: 007: mcd_db is") and len(result.stderr.splitlines()) == 1
    assert f"007 minus {MARKUP_NAME}" in result.stdout.decode()
    with (tmp_path / "x.csv").open(encoding="utf-8-sig") as handle:
        assert {row["system"] for row in csv.DictReader(handle)} == {f"'{MARKUP_NAME}", "'007"}
    run_cli("evaluate", systems[0], LJ, *limit, "--min", "gv_ratio=0.7")
    assert "expected METRIC=NUMBER" in run_cli("evaluate", systems[0], LJ, "--max", "mcd=1", status=2).stderr


def test_a_limit_fails_when_outputs_are_missing(tmp_path):
    reference = copy_speaker(LJ, tmp_path / "reference")
    converted = copy_speaker(LJ, tmp_path / "converted", 1)
    result = run_cli("evaluate", converted, reference, "--max", "mcd_db=99", "--json", status=1)
    assert "converted: no output for s02, s03" in result.stderr and json.loads(result.stdout)["missing_files"] == 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ids": ["s01"]}, []),
        ({"ids": ["s01", "s05"]}, ["s05"]),
        ({"pairs": [("s01", "s01"), ("s04", "s04")]}, ["s04"]),
        ({}, ["s02"]),
    ],
)
def test_the_expected_outputs_follow_the_ids_the_pairs_or_the_source(tmp_path, options, expected):
    source = copy_speaker(JOHN, tmp_path / "source", 2)
    result = vctool.evaluate(copy_speaker(LJ, tmp_path / "converted", 1), LJ, source=source, **options)
    assert result.systems[0].missing == expected
    assert len(result.list_limit_violations({}, {"gv_ratio": 0})) == len(expected) and not result.list_limit_violations(
        {}, {}
    )


@pytest.fixture(scope="module")
def report(systems, model_path):
    path = systems[0].with_name("report.html")
    run_cli("evaluate", systems[0], LJ, "--source", JOHN, "--model", model_path, "--report", path)
    return path


def test_the_report_stands_alone_fits_a_phone_and_plays_one_clip_at_a_time(page, report):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(report.as_uri())
    page.wait_for_function("[...document.querySelectorAll('audio')].filter(clip => clip.duration > 1).length == 9")
    assert page.locator("#system-1").inner_text() == MARKUP_NAME
    assert [text.split(":")[0] for text in page.locator("h3").all_inner_texts()] == [
        f"{label} of {MARKUP_NAME}" for label in ("Best", "Median", "Worst")
    ]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True] * 17
    assert page.evaluate("[...document.querySelectorAll('[src],link')].every(e => /^data:/.test(e.src || e.href))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390 and report.stat().st_size < 1_500_000
    conclusion = page.inner_text("#conclusion")
    assert "better than unconverted" in conclusion and "4 of 4 sentences" in conclusion
    assert page.evaluate(PLAY_SECOND_CLIP) == [0, *range(2, 9)]


def test_the_best_two_of_five_are_compared(tmp_path, systems):
    directories = [copy_speaker(voice, tmp_path / name) for name, voice in zip("abc", (JOHN, CORI, JOHN), strict=True)]
    text = " ".join(
        run_cli("evaluate", *directories, systems[0], copy_speaker(LJ, tmp_path / "e"), LJ).stdout.decode().split()
    )
    assert "e is best" in text and f"better than {MARKUP_NAME}" in text and f"{MARKUP_NAME} minus e" in text


def test_other_sentences_are_refused(tmp_path, converted_directory):
    other = copy_speaker(converted_directory, tmp_path / "other", 4, lambda name: name.replace("s0", "s1"))
    assert "not seem to be the same sentences" in run_cli("evaluate", other, LJ, status=1).stderr
    mixed = copy_speaker(converted_directory, tmp_path / "mixed", 4)
    shutil.copy(converted_directory / "s09.wav", mixed / "s02.wav")
    result = run_cli("evaluate", mixed, LJ, "--json", status=1)
    assert "s02.wav: it does not seem" in result.stderr and json.loads(result.stdout)["files"] == 3


def test_narrow_speech_is_compared_within_its_band(tmp_path):
    soundfile.write(tmp_path / "s01.wav", soxr.resample(read_samples(LJ / "s01.flac"), 16000, 8000), 8000)
    result = run_cli("evaluate", tmp_path, LJ, "--json")
    assert json.loads(result.stdout)["mcd_db"] < 1 and "up to 4000 Hz" in result.stderr


def test_words_are_judged_against_the_source_alone(tmp_path):
    kept = copy_speaker(LJ, tmp_path / "kept", 1)
    lost = copy_speaker(LJ, tmp_path / "lost", 1)
    shutil.copy(LJ / "s02.flac", lost / "s01.flac")
    command = "--source", JOHN, "--words", "--whisper=tiny", "--json"
    files = "--report", tmp_path / "r.html", "--per-file", tmp_path / "f.csv"
    good, bad = (json.loads(run_cli("evaluate", directory, *command, *files).stdout) for directory in (kept, lost))
    assert good["character_errors"] < 0.1 and bad["character_errors"] > 0.6 and "mcd_db" not in good
    assert "model-judged" in (tmp_path / "r.html").read_text()
    assert "no language xx" in run_cli("evaluate", kept, *command, "--language=xx", status=2).stderr
    assert "--words with --source" in run_cli("evaluate", kept, status=2).stderr


def test_a_report_needs_no_source_or_model_and_takes_features(tmp_path):
    run_cli("extract", shutil.copy(JOHN / "s01.flac", tmp_path), "-o", tmp_path / "features")
    run_cli("evaluate", tmp_path / "features", LJ, "--report", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<audio") == 2
