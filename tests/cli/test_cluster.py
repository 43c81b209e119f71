"""A real Dask scheduler and workers, on loopback."""

import json
import shutil
import subprocess
import sys
from functools import partial

import pytest

import vctool
from tests.support import JOHN, LJ, ROOT, TIMEOUT_SECONDS, copy_speaker, read_directory, run_cli, start_cli, wait_until


@pytest.fixture
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dask")
    processes = []

    def start_dask(*arguments, cwd=directory):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, cwd=cwd, stderr=subprocess.DEVNULL))

    try:
        start_dask("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        text = wait_until(lambda: "".join(path.read_text() for path in directory.glob("scheduler.json")))
        address = json.loads(text)["address"]
        yield address, processes, partial(start_dask, "worker", address, "--no-nanny", "--nthreads")
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_matches_local_output_after_a_worker_is_killed(tmp_path, model_path, converted_directory, cluster):
    address, processes, add_worker = cluster
    source = copy_speaker(JOHN, tmp_path / "john")
    process = start_cli("extract", source, "-o", "remote", "--scheduler", address, cwd=tmp_path)
    assert "no workers" in process.stderr.readline()
    for thread_count in "12":
        add_worker(thread_count)
    process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0
    vctool.extract(source, tmp_path / "local")
    assert read_directory(tmp_path / "remote") == read_directory(tmp_path / "local")

    process = start_cli("convert", model_path, JOHN, "-o", tmp_path / "out", "--scheduler", address)
    wait_until(lambda: any((tmp_path / "out").glob("*.wav")))
    processes[1].kill()
    assert process.communicate(timeout=TIMEOUT_SECONDS)[1] == "16 converted\n"
    assert read_directory(tmp_path / "out") == read_directory(converted_directory)


def test_cluster_and_shards_agree_for_a_speaker_independent_model(tmp_path, cluster):
    address, _, add_worker = cluster
    add_worker("2")
    model_path = tmp_path / "lj.npz"
    vctool.train(copy_speaker(LJ, tmp_path / "lj", 2), model_path, backend="knn")
    source = copy_speaker(JOHN, tmp_path / "john")
    for shard in (1, 2):
        vctool.convert(model_path, source, tmp_path / "local", shard=(shard, 2))
    run_cli("convert", model_path, source, "-o", tmp_path / "remote", "--scheduler", address)
    assert read_directory(tmp_path / "remote") == read_directory(tmp_path / "local")


def test_worker_with_different_code_is_rejected(tmp_path, model_path, cluster):
    address, _, add_worker = cluster
    shutil.copytree(ROOT / "vctool", tmp_path / "vctool")
    (tmp_path / "vctool/newer.py").write_text("CHANGED = True\n")
    add_worker("1", cwd=tmp_path)
    assert (
        "another vctool"
        in run_cli("convert", model_path, JOHN, "-o", tmp_path / "out", "--scheduler", address, status=1).stderr
    )
    assert not list(tmp_path.glob("out/*"))
