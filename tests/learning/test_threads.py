"""The API leaves the caller's process-wide threading and multiprocessing settings as they were."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401 (loads BLAS)
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from vctool.runtime.threads import use_thread_count

START_METHOD_SCRIPT = """
import multiprocessing, os, sys
from vctool.batch.workers import Workers
from vctool.runtime.threads import thread_map, use_thread_count

def get_parent_pid(_task):
    return os.getppid()

if __name__ == "__main__":
    if sys.argv[1] != "None":
        multiprocessing.set_start_method(sys.argv[1])
    with use_thread_count(2):
        thread_map(abs, [1, 2])
    parent_pids = {pid for _, pid in Workers(2).map(get_parent_pid, enumerate("ab"))}
    print(multiprocessing.get_start_method(allow_none=True), parent_pids == {os.getpid()})
"""


def get_blas_thread_counts():
    return {library["num_threads"] for library in ThreadpoolController().select(user_api="blas").info()}


def test_overlapping_calls_keep_blas_single_threaded_and_then_restore_it():
    second_entered = threading.Event()
    first_exited = threading.Event()

    def run_second_call():
        with use_thread_count(1):
            second_entered.set()
            first_exited.wait()
            return get_blas_thread_counts()

    with threadpool_limits(2), ThreadPoolExecutor(1) as executor:
        with use_thread_count(1):
            second_call = executor.submit(run_second_call)
            second_entered.wait()
        first_exited.set()
        assert second_call.result() == {1}
        assert get_blas_thread_counts() == {2}


@pytest.mark.skipif(sys.platform != "linux", reason="the default start method depends on the platform")
@pytest.mark.parametrize(("start_method", "is_direct_child"), [("None", True), ("forkserver", False)])
def test_workers_use_the_callers_start_method_and_do_not_set_one(tmp_path, start_method, is_direct_child):
    script = tmp_path / "script.py"
    script.write_text(START_METHOD_SCRIPT)
    output = subprocess.check_output([sys.executable, script, start_method], text=True)
    assert output == f"{start_method} {is_direct_child}\n"
