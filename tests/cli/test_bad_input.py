"""Invalid input produces one error line with the file name and the cause, and no data is lost."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import vctool
from tests.support import (
    COARSE_OPTION,
    JOHN,
    LJ,
    UTTERANCE,
    copy_speaker,
    read_samples,
    run_cli,
    run_shell,
)
from vctool.storage import archive
from vctool.storage.archive import FORMAT_VERSION


def encode_audio(container, samples=None, sample_rate=16000, subtype=None):
    buffer = io.BytesIO()
    soundfile.write(
        buffer, read_samples(UTTERANCE) if samples is None else samples, sample_rate, subtype, format=container
    )
    return buffer.getvalue()


def encode_truncated_audio(container):
    data = encode_audio(container)
    return data[: len(data) // 2]


INVALID_FILES = {
    "empty.wav": (b"", "empty"),
    "header only.wav": (encode_audio("WAV", np.zeros(0)), "empty"),
    "text.wav": (b"not audio at all" * 9, "not audio"),
    "nan.wav": (encode_audio("WAV", np.append(np.zeros(8000), np.nan), subtype="FLOAT"), "NaN"),
    "phone.m4a": (b"\0\0\0\x20ftypM4A " + bytes(99), "damaged"),
    "playlist.wav": (
        b"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n%b\n#EXT-X-ENDLIST\n" % bytes(UTTERANCE),
        "not audio",
    ),
    "slow.wav": (encode_audio("WAV", sample_rate=1000), "sample rate"),
    **{
        f"cut {kind}.{kind}": (encode_truncated_audio(kind.upper()), "truncated")
        for kind in ("wav", "flac", "ogg", "mp3", "aiff", "nist", "rf64", "w64", "caf", "au")
    },
}


@pytest.mark.parametrize("command", ["extract", "convert"])
def test_batch_processes_valid_files_and_reports_invalid_ones(tmp_path, model_path, command):
    directory = copy_speaker(JOHN, tmp_path / "in", 2)
    for name, (data, _) in INVALID_FILES.items():
        (directory / name).write_bytes(data)
    arguments = [command, model_path] if command == "convert" else [command]
    lines = run_cli(
        *arguments, directory, tmp_path / "missing.wav", "-o", tmp_path / "out", status=1
    ).stderr.splitlines()
    for name, (_, cause) in {**INVALID_FILES, "missing.wav": (None, "No such file")}.items():
        (line,) = [line for line in lines if f"/{name}: " in line]
        assert line.startswith("error: ") and cause in line.partition(f"/{name}: ")[2]
    assert lines[-1].endswith(f"{len(INVALID_FILES) + 1} failed")
    assert len(lines) <= len(INVALID_FILES) + 3  # with the missing file, a profile and a summary
    assert sorted(path.stem for path in (tmp_path / "out").glob("[!.]*")) == ["s01", "s02"]


def get_error_line(*arguments, status=1):
    (line,) = run_cli(*arguments, "-q", status=status).stderr.splitlines()
    return line


def test_truncated_or_invalid_model_is_reported_by_name(tmp_path, model_path, alignment_path):
    def get_conversion_error(path):
        return get_error_line("convert", path, UTTERANCE, "-o", tmp_path / "x.wav")

    (tmp_path / "cut.npz").write_bytes(model_path.read_bytes()[:-999])
    assert "cut.npz: damaged" in get_conversion_error(tmp_path / "cut.npz")
    assert "alignment file" in get_conversion_error(alignment_path)
    with zipfile.ZipFile(model_path) as original, zipfile.ZipFile(tmp_path / "new.npz", "w") as newer:
        current_version = b'"format_version": %d' % FORMAT_VERSION
        newer.writestr("header.npy", original.read("header.npy").replace(current_version, b'"format_version": 9'))
    assert "upgrade vctool" in get_conversion_error(tmp_path / "new.npz")
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("header.npy", bytes(50_000_000))
    assert "above the limit" in get_conversion_error(tmp_path / "bomb.npz")
    assert not (tmp_path / "x.wav").exists()


def test_features_with_different_analysis_settings_are_rejected(tmp_path, model_path):
    run_cli("extract", UTTERANCE, "-o", tmp_path / "x.npz", "--set", "analysis.order=20")
    assert "x.npz: features from other settings (order is 20" in get_error_line(
        "convert", model_path, tmp_path / "x.npz", "-o", tmp_path / "x.wav"
    )


def test_training_without_pairs_fails(tmp_path):
    target = copy_speaker(LJ, tmp_path / "b", 2, lambda name: f"other{name[2:]}")
    assert "no pairs" in get_error_line("train", JOHN, target, "--backend=gmm", "-o", tmp_path / "m.npz")


def test_output_never_overwrites_an_input(tmp_path, model_path):
    directory = tmp_path / "in"
    directory.mkdir()
    (directory / "a.wav").write_bytes(encode_audio("WAV"))
    (tmp_path / "link").symlink_to(directory)
    model_copy = shutil.copy(model_path, tmp_path / "m.npz")
    for output in (directory, tmp_path / "link", directory / "a.wav", model_copy):
        assert "would overwrite the input" in get_error_line("convert", model_copy, directory, "-o", output)
    assert (directory / "a.wav").read_bytes() == encode_audio(
        "WAV"
    ) and model_copy.read_bytes() == model_path.read_bytes()


def test_output_name_collision_is_rejected(tmp_path, model_path):
    assert "would both be named s13" in get_error_line(
        "convert", model_path, UTTERANCE, LJ / UTTERANCE.name, "-o", tmp_path
    )
    assert "cannot share one output" in get_error_line("convert", model_path, JOHN, "-o", tmp_path / "x.wav", status=2)
    assert not list(tmp_path.iterdir())


def test_model_with_out_of_range_speaker_index_is_rejected(tmp_path, model_path):
    model = vctool.load_model(model_path)
    model.target_index = 7
    archive.save(tmp_path / "m.npz", "model", model)
    assert "m.npz: damaged" in get_error_line("convert", tmp_path / "m.npz", UTTERANCE, "-o", tmp_path / "x.wav")


def test_failed_profile_estimation_reports_only_the_error(tmp_path):
    (tmp_path / "a.wav").write_text("not audio")
    (line,) = run_cli("extract", tmp_path, "-o", tmp_path / "out", status=1).stderr.splitlines()
    assert "a.wav: not audio" in line


def test_unusable_arguments_produce_one_message(tmp_path, model_path):
    output = "-o", tmp_path / "out"
    assert "nothing to do" in get_error_line("extract", "--files-from", "/dev/null", *output, status=0)
    assert "must be a directory" in get_error_line(
        "convert", model_path, UTTERANCE, "--root", UTTERANCE, *output, status=2
    )
    soundfile.write(tmp_path / "fast.wav", np.zeros(9600), 384000)
    assert "cannot hold 384000 Hz" in get_error_line(
        "convert", model_path, tmp_path / "fast.wav", "-o", tmp_path / "x.ogg"
    )


def test_closed_standard_streams_fail_only_commands_that_use_them(tmp_path, model_path, converted_path):
    run_shell(f"vctool convert {model_path} {UTTERANCE} -o {tmp_path}/x.wav <&- >&- 2>&-")
    assert (tmp_path / "x.wav").read_bytes() == converted_path.read_bytes()
    for arguments in (f"{UTTERANCE} -o - >&-", f"- -o {tmp_path}/y.wav <&-"):
        (line,) = run_shell(f"! vctool convert {model_path} {arguments}").stderr.splitlines()
        assert line.startswith("error: ")


def test_unreadable_directory_entries_do_not_stop_a_batch(tmp_path, model_path, monkeypatch):
    directory = copy_speaker(JOHN, tmp_path / "in", 1)
    (directory / "loop").symlink_to("loop")
    (directory / "loop.wav").symlink_to("loop.wav")
    (directory / "locked").mkdir()
    os.mkfifo(directory / "idle.wav")

    def list_or_deny(path, original_iterdir=Path.iterdir):  # File modes do not restrict root.
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return original_iterdir(path)

    monkeypatch.setattr(Path, "iterdir", list_or_deny)
    for report in (
        vctool.convert(model_path, directory, tmp_path / "out"),
        vctool.extract(directory, tmp_path / "features"),
    ):
        assert report.written == 1 and {path.name for path in report.failures} == {"locked", "loop.wav"}


def test_unwritable_cache_is_bypassed(tmp_path, monkeypatch):
    command = "train", JOHN / "s01.flac", LJ / "s01.flac", "--backend=gmm", COARSE_OPTION, "-o"
    run_cli(*command, tmp_path / "expected.npz")
    monkeypatch.setenv("VCTOOL_CACHE", str(UTTERANCE / "cache"))
    assert "without the cache" in run_cli(*command, tmp_path / "actual.npz").stderr
    assert (tmp_path / "actual.npz").read_bytes() == (tmp_path / "expected.npz").read_bytes()


def test_verbose_prints_worker_traceback(tmp_path):
    script = (
        "from unittest.mock import patch; from vctool.cli.main import main\n"
        "with patch('vctool.batch.extraction.analyse_long_audio', side_effect=ZeroDivisionError): main()"
    )
    command = [sys.executable, "-c", script, "extract", copy_speaker(JOHN, tmp_path / "in"), "-o", tmp_path / "out"]
    default, verbose = (
        subprocess.run(command + options, capture_output=True, text=True).stderr for options in ([], ["-v"])
    )
    assert "ZeroDivisionError" in default and "Traceback" not in default and "Traceback" in verbose


def test_missing_speaker_directory_is_named(tmp_path):
    assert "absent: no such" in run_cli("train", JOHN, tmp_path / "absent", "-o", tmp_path / "m.npz", status=1).stderr
