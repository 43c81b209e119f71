"""Interruptions, reruns and long recordings."""

import os
import resource
import shutil
import signal
from contextlib import suppress

import numpy as np
import psutil
import pytest
import soundfile

import vctool
from tests.support import (
    COARSE_OPTION,
    JOHN,
    LJ,
    TIMEOUT_SECONDS,
    UTTERANCE,
    compute_level_db,
    copy_speaker,
    make_vowel,
    read_directory,
    read_samples,
    run_cli,
    run_cli_process,
    start_cli,
    wait_until,
)
from vctool.batch.workers import Workers
from vctool.errors import VctoolError


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_expected_outputs(converted_directory, file_count):
    return dict(sorted(read_directory(converted_directory).items())[:file_count])


def start_partial_conversion(model_path, input_directory, output_directory):
    """Start a conversion that blocks after its first output file. Return its process, its workers and its stderr.

    `--verbose` logs each output to a pipe that is already full, so the conversion cannot finish until that is read.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b" " * 512)
    os.set_blocking(writer, True)
    process = start_cli("convert", model_path, input_directory, "-o", output_directory, "-j2", "-v", stderr=writer)
    os.close(writer)
    wait_until(lambda: any(output_directory.glob("*.wav")) or process.poll() is not None)
    return process, psutil.Process(process.pid).children(recursive=True), os.fdopen(reader)


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGHUP), (os.kill, signal.SIGKILL)],
)
def test_signal_leaves_only_complete_files_and_no_workers(
    tmp_path, model_path, converted_directory, send_signal, signal_number
):
    input_directory = copy_speaker(JOHN, tmp_path / "in", 4)
    output_directory = tmp_path / "out"
    process, workers, stderr = start_partial_conversion(model_path, input_directory, output_directory)
    with process, stderr:
        send_signal(process.pid, signal_number)
        assert "Traceback" not in stderr.read() and process.wait(TIMEOUT_SECONDS)
    assert workers
    wait_until(lambda: all(map(has_exited, workers)))
    assert signal_number == signal.SIGKILL or not list(output_directory.glob(".*"))
    completed = read_directory(output_directory)
    expected = read_expected_outputs(converted_directory, 4)
    assert completed.items() < expected.items()
    assert vctool.convert(model_path, input_directory, output_directory).up_to_date == len(completed)
    assert read_directory(output_directory) == expected


def test_killed_worker_loses_no_output(tmp_path, model_path, converted_directory):
    input_directory = copy_speaker(JOHN, tmp_path / "in", 8)  # Two workers queue six tasks, so two are not submitted.
    process, workers, stderr = start_partial_conversion(model_path, input_directory, tmp_path / "out")
    with process, stderr:
        workers[-1].kill()
        assert "8 converted" in stderr.read()
    assert read_directory(tmp_path / "out") == read_expected_outputs(converted_directory, 8)


def abort_on_input_three(value):
    if value == 3:
        signal.signal(signal.SIGABRT, signal.SIG_DFL)
        os.abort()
    return 2 * value


def test_aborting_task_does_not_fail_other_tasks():
    results = dict(Workers(2).map(abort_on_input_three, enumerate(range(12))))
    assert isinstance(results.pop(3), VctoolError)
    assert results == {value: 2 * value for value in range(12) if value != 3}


@pytest.mark.parametrize("name", ["x.wav", "x.flac", "x.npz"])
def test_write_failure_leaves_no_partial_file(tmp_path, model_path, name):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    messages = run_cli_process(
        "convert", model_path, UTTERANCE, "-o", tmp_path / name, status=1, preexec_fn=limit_file_size
    ).stderr
    assert f"{name}: cannot write: File too large" in messages
    assert not list(tmp_path.iterdir())


def test_rerun_converts_only_stale_outputs(tmp_path, model_path, gmm_model_path):
    def count_written(path=model_path, **options):
        return vctool.convert(path, directory, tmp_path / "out", **options).written

    directory = copy_speaker(JOHN, tmp_path / "in")
    assert (count_written(), count_written()) == (3, 0)
    (directory / "s01.flac").touch()
    shutil.copy(UTTERANCE, directory / "s02.flac")
    os.truncate(tmp_path / "out/s03.wav", 9000)
    assert count_written() == 2
    assert (tmp_path / "out/s01.wav").stat().st_mtime >= (directory / "s01.flac").stat().st_mtime
    assert count_written(gmm_model_path) == 3
    assert count_written(gmm_model_path, config={"conversion": {"postfilter": 0.5}}) == 3


def test_concurrent_runs_share_a_cache_and_corrupt_entries_are_recomputed(tmp_path, monkeypatch):
    directories = [copy_speaker(speaker, tmp_path / speaker.name, 2) for speaker in (JOHN, LJ)]
    command = "align", *directories, COARSE_OPTION, "-o"
    run_cli(*command, tmp_path / "expected.npz")
    monkeypatch.setenv("VCTOOL_CACHE", str(tmp_path / "cache"))
    for process in [start_cli(*command, tmp_path / name) for name in ("a.npz", "b.npz")]:
        messages = process.communicate(timeout=TIMEOUT_SECONDS)[1]
        assert process.returncode == 0, messages
    for entry in sorted((tmp_path / "cache").rglob("*.npz"))[::2]:
        os.truncate(entry, 100)
    run_cli(*command, tmp_path / "c.npz")
    expected = (tmp_path / "expected.npz").read_bytes()
    assert {(tmp_path / name).read_bytes() for name in ("a.npz", "b.npz", "c.npz")} == {expected}


def test_union_of_shards_equals_the_full_batch(tmp_path, model_path, converted_directory):
    command = "convert", model_path, copy_speaker(JOHN, tmp_path / "in", 7), "-o", tmp_path / "out", "-j1"
    for shard, count in (("1/3", 3), ("2/3", 2), ("3/3", 2)):
        assert f"{count} converted" in run_cli(*command, "--shard", shard).stderr
    assert read_directory(tmp_path / "out") == read_expected_outputs(converted_directory, 7)


def test_long_recording_has_no_discontinuity_at_segment_boundaries(tmp_path, model_path):
    soundfile.write(tmp_path / "in.wav", np.tile(make_vowel(100.0).samples, 36), 16000)
    for jobs in (1, 2):
        run_cli("convert", model_path, tmp_path / "in.wav", "-o", tmp_path / f"{jobs}.wav", "-j", jobs)
    samples = read_samples(tmp_path / "2.wav")
    assert np.array_equal(samples, read_samples(tmp_path / "1.wav")) and len(samples) == 36 * 16000
    for waveform in (samples, np.diff(samples, 2, prepend=[0, 0])):
        levels = [compute_level_db(block) for block in waveform.reshape(-1, 400)[20:-20]]
        assert np.abs(levels - np.median(levels)).max() < 3


def test_code_or_library_change_invalidates_outputs(tmp_path, model_path, monkeypatch):
    def count_written():
        return vctool.convert(model_path, UTTERANCE, tmp_path).written, vctool.extract(UTTERANCE, tmp_path).written

    assert (count_written(), count_written()) == ((1, 1), (0, 0))
    for name in ("compute_code_digest", "get_library_versions"):
        monkeypatch.setattr(f"vctool.storage.fingerprints.{name}", lambda: "upgraded")
        assert (count_written(), count_written()) == ((1, 1), (0, 0))
