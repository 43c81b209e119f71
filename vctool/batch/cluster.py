"""A pool of workers on a Dask cluster."""

import logging
import math
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, wait
from functools import lru_cache
from typing import Any

from vctool.errors import ClusterError, UsageError, format_error
from vctool.runtime.threads import limit_blas_threads, preserve_start_method
from vctool.storage.fingerprints import compute_code_digest

log = logging.getLogger(__name__)
CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 1
WORKER_TIMEOUT_MINUTES = 10


@lru_cache(1)
def _unpickle_function(pickled_function: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled_function)


def run_task(pickled_function: bytes, task: bytes) -> bytes:
    """Apply the pickled function to the pickled `task` on a Dask worker, and return the pickled result."""
    function = _unpickle_function(pickled_function)
    with limit_blas_threads():  # the Dask worker may also run other programs' tasks
        return pickle.dumps(function(pickle.loads(task)))


def _create_remote_runner(code_digest: str) -> Callable[[bytes, bytes], bytes]:
    """Return a closure, which Dask pickles by value, so that it can check a worker that has no vctool or another."""

    def run_remotely(pickled_function: bytes, task: bytes) -> bytes:
        from distributed import get_worker

        try:
            from vctool.storage.fingerprints import compute_code_digest

            has_same_code = compute_code_digest() == code_digest
        except ImportError:
            has_same_code = False
        if not has_same_code:
            raise RuntimeError(f"the worker {get_worker().address} has another vctool, or none; install this one there")
        from vctool.batch.cluster import run_task

        return run_task(pickled_function, task)

    return run_remotely


class ClusterPool:
    """A `Pool` that runs `function` on the workers of the Dask scheduler at `address`."""

    def __init__(self, function: Callable[[Any], Any], address: str) -> None:
        try:
            import dask
            from distributed import Client
        except ImportError as error:
            raise UsageError("--scheduler needs Dask; in the checkout, run: pip install '.[dask]'") from error
        self._address = address
        try:
            with preserve_start_method():
                self._client = Client(address, set_as_default=False, timeout=CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise ClusterError(f"{address}: cannot connect to a Dask scheduler ({error})") from error
        self._remote_runner = _create_remote_runner(compute_code_digest())
        self._thread_count = 0
        self._last_poll_time = -math.inf
        # A task rather than scattered data, so that Dask recomputes it if the worker that holds it dies.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}):
            self._remote_function = self._client.submit(bytes, pickle.dumps(function), pure=False)
        self._pending_futures: set[Any] = set()
        # A fetch from a closing client blocks forever, and its thread would keep the process alive.
        self._fetch_lock = threading.Lock()
        self._is_closed = False

    @property
    def thread_count(self) -> int:
        """The cluster's current number of threads, which is polled because workers can join and leave."""
        if time.monotonic() - self._last_poll_time >= POLL_INTERVAL_SECONDS:
            try:
                self._thread_count = sum(self._client.nthreads().values())
                self._last_poll_time = time.monotonic()
            except Exception as error:
                raise self._create_error(error) from error
        return self._thread_count

    @property
    def size(self) -> int:
        return max(1, self.thread_count)

    def wait(self, future: Future) -> BaseException | None:
        idle_seconds = 0
        while not wait([future], POLL_INTERVAL_SECONDS).done:
            idle_seconds = 0 if self.thread_count else idle_seconds + POLL_INTERVAL_SECONDS
            if idle_seconds == POLL_INTERVAL_SECONDS:
                log.warning("%s: no workers; waiting up to %d minutes for one", self._address, WORKER_TIMEOUT_MINUTES)
            if idle_seconds > 60 * WORKER_TIMEOUT_MINUTES:
                raise ClusterError(f"{self._address}: no workers joined in {WORKER_TIMEOUT_MINUTES} minutes")
        return future.exception()

    def submit(self, task: Any) -> Future:
        from distributed import KilledWorker

        result: Future = Future()

        def copy_result(remote_future: Any) -> None:
            self._pending_futures.discard(remote_future)
            try:
                with self._fetch_lock:
                    if not self._is_closed:
                        result.set_result(pickle.loads(remote_future.result()))
            except KilledWorker:
                result.set_exception(BrokenExecutor())
            except BaseException as error:
                result.set_exception(self._create_error(error))

        try:
            # Pickled here, or Dask would traverse the task's dataclasses in search of futures.
            remote_future = self._client.submit(
                self._remote_runner, self._remote_function, pickle.dumps(task), pure=False
            )
        except Exception as error:
            raise self._create_error(error) from error
        self._pending_futures.add(remote_future)
        remote_future.add_done_callback(copy_result)
        return result

    def _create_error(self, error: BaseException) -> ClusterError:
        return ClusterError(f"{self._address}: the cluster failed ({format_error(error)})")

    def close(self) -> None:
        with self._fetch_lock:
            self._is_closed = True
        self._client.close()
