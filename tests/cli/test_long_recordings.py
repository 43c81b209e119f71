"""Long-form alignment, where each speaker has one recording of the entire text."""

import re

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import JOHN, LJ, TEST_IDS, read_samples, run_cli

INDICES = list(range(1, 13))


def write_long_recording(path, speaker, indices):
    soundfile.write(
        path,
        np.concatenate([np.pad(read_samples(speaker / f"s{index:02}.flac"), (0, 6000)) for index in indices]),
        16000,
    )
    return path


@pytest.fixture(scope="module")
def long_recordings(tmp_path_factory):
    """The source repeats the third utterance, and the target omits the seventh."""
    directory = tmp_path_factory.mktemp("long")
    return write_long_recording(directory / "john.wav", JOHN, sorted([*INDICES, 3])), write_long_recording(
        directory / "lj.wav", LJ, INDICES[:6] + INDICES[7:]
    )


def test_long_recordings_train_as_well_as_separate_files_and_report_excluded_spans(tmp_path, long_recordings):
    messages = run_cli("train", *long_recordings, "--backend", "gmm", "-o", tmp_path / "long.npz").stderr
    excluded_seconds = [
        60 * int(minutes) + float(seconds) for minutes, seconds in re.findall(r"(\d+):(\d\d\.\d)", messages)
    ]
    durations = [len(read_samples(JOHN / f"s{index:02}.flac")) / 16000 + 0.375 for index in sorted([*INDICES, 3])]
    assert len(excluded_seconds) == 4 and excluded_seconds[2:] == pytest.approx(np.cumsum(durations)[6:8], abs=0.8)
    vctool.train(
        [JOHN, LJ], tmp_path / "files.npz", backend="gmm", ids=[f"s{index:02}" for index in INDICES if index != 7]
    )
    for name in ("long", "files"):
        vctool.convert(tmp_path / f"{name}.npz", JOHN, tmp_path / name, ids=TEST_IDS)
    actual, expected = (
        row.figure("mcd_db") for row in vctool.evaluate([tmp_path / "long", tmp_path / "files"], LJ).systems
    )
    assert actual < expected + 0.2  # the seed alone moves either by up to 0.06


def test_long_recordings_score_like_their_separate_utterances(long_recordings):
    expected = (
        vctool.evaluate(JOHN, LJ, ids=[f"s{index:02}" for index in INDICES if index != 7]).systems[0].figure("mcd_db")
    )
    assert vctool.evaluate(*long_recordings).systems[0].figure("mcd_db") == pytest.approx(expected, abs=0.15)


def test_long_recordings_of_different_text_are_rejected(tmp_path):
    source = write_long_recording(tmp_path / "a.wav", JOHN, range(1, 9))
    target = write_long_recording(tmp_path / "b.wav", LJ, [*range(9, 17), 9])
    for command in (["train", source, target, "--backend=gmm", "-o", tmp_path / "m.npz"], ["evaluate", source, target]):
        assert "does not seem to be the same text" in run_cli(*command, status=1).stderr
