"""A command replaces only an empty file, or its own earlier output."""

import re
import shutil
from pathlib import Path

import pytest

import vctool
from tests.support import COARSE_CONFIG, JOHN, LJ, UTTERANCE, copy_speaker, read_directory, run_cli
from vctool.storage.name_digests import digest_basename


def test_converting_into_the_target_directory_fails_before_writing(tmp_path, model_path):
    anna = copy_speaker(JOHN, tmp_path / "anna")
    ben = copy_speaker(LJ, tmp_path / "ben")
    (ben / "s01.flac").unlink()
    before = read_directory(ben)
    command = ["convert", model_path, anna, "--format", "flac", "-o", ben]
    assert re.search(r"s02\.flac.*--force", run_cli(*command, status=1).stderr)
    assert read_directory(ben) == before
    assert "3 converted" in run_cli(*command, "--force").stderr


@pytest.fixture(scope="module")
def existing_files(tmp_path_factory, model_path, alignment_path):
    """A directory with one file of each kind."""
    directory = tmp_path_factory.mktemp("owned")
    for source, name in (
        (model_path, "model.npz"),
        (alignment_path, "aligned.npz"),
        (LJ / "s01.flac", "recording.flac"),
    ):
        shutil.copy(source, directory / name)
    vctool.extract(UTTERANCE, directory / "features.npz")
    for name in ("converted.npz", "converted.raw"):
        vctool.convert(model_path, UTTERANCE, directory / name)
    vctool.simulate(UTTERANCE, directory / "simulated.flac")
    vctool.listening_test([JOHN, LJ], directory / "test", sentences=1)
    (directory / "notes.csv").write_text("system,file\n")
    (directory / "recording.raw").write_bytes(bytes(range(200)))
    return directory


COMMANDS = {
    "extract": lambda model, path, **options: vctool.extract(UTTERANCE, path, **options),
    "align": lambda model, path, **options: vctool.align([JOHN, LJ], path, ids=["s01"], **options),
    "train": lambda model, path, **options: vctool.train(
        [JOHN, LJ], path, ids=["s01"], backend="gmm", config=COARSE_CONFIG, **options
    ),
    "convert": lambda model, path, **options: vctool.convert(model, JOHN / "s01.flac", path, **options),
    "resynthesise": lambda model, path, **options: vctool.resynthesise(UTTERANCE, path, **options),
    "per_file": lambda model, path, **options: vctool.evaluate(UTTERANCE, UTTERANCE, per_file=path, **options),
    "report": lambda model, path, **options: vctool.evaluate(UTTERANCE, UTTERANCE, report=path, **options),
}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("extract", "converted.npz"),
        ("align", "model.npz"),
        ("train", "recording.flac"),
        ("train", "aligned.npz"),
        ("convert", "features.npz"),
        ("convert", "simulated.flac"),
        ("convert", "recording.raw"),
        ("resynthesise", "converted.raw"),
        ("per_file", "test.key.json"),
        ("per_file", "notes.csv"),
        ("report", "test/index.html"),
    ],
)
def test_overwriting_another_kind_of_file_needs_force_but_a_rerun_does_not(
    tmp_path, model_path, existing_files, command, name
):
    path = Path(shutil.copy(existing_files / name, tmp_path))
    with pytest.raises(vctool.VctoolError, match=f"{path.name}.*--force"):
        COMMANDS[command](model_path, path)
    assert path.read_bytes() == (existing_files / name).read_bytes()
    assert not COMMANDS[command](model_path, path, force=True).failures
    assert path.read_bytes() != (existing_files / name).read_bytes()
    assert not COMMANDS[command](model_path, path).failures


def test_empty_file_is_overwritten_with_its_mode_unless_write_protected(tmp_path, model_path):
    path = tmp_path / "x.wav"
    path.touch(0o400)
    assert "write-protected" in run_cli("convert", model_path, UTTERANCE, "-o", path, "--force", status=1).stderr
    path.chmod(0o640)
    run_cli("convert", model_path, UTTERANCE, "-o", path)
    assert path.stat().st_size and path.stat().st_mode & 0o777 == 0o640


def test_earlier_outputs_under_an_input_directory_are_not_inputs(tmp_path, model_path):
    directory = copy_speaker(JOHN, tmp_path / "n", 2)
    assert vctool.extract(directory, directory / "features").written == 2
    assert [vctool.convert(model_path, directory, directory / name).written for name in ("out1", "out2")] == [2, 2]
    vctool.train([directory, LJ], tmp_path / "m.npz", backend="gmm", config=COARSE_CONFIG)
    assert vctool.load_model(tmp_path / "m.npz").training.sentences == sorted(map(digest_basename, ["s01", "s02"]))
    assert vctool.convert(model_path, directory / "out1", tmp_path / "twice").written == 2
