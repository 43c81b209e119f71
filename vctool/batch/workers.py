"""Running tasks on worker processes, in order and in bounded memory, with recovery from a worker's death."""

import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from vctool.errors import VctoolError, wrap_error
from vctool.runtime.atomic_files import discard_partial_files
from vctool.runtime.signals import register_termination_handler
from vctool.runtime.threads import limit_blas_threads

WORKER_DEATH_MESSAGE = "the worker process died while processing it (killed, out of memory, or an abort inside WORLD)"
MAX_WINDOWS_WORKER_COUNT = 61
_worker_function: Callable[[Any], Any]


def capture_error[T, R](function: Callable[[T], R], task: T | VctoolError) -> R | VctoolError:
    """Return `function(task)`, or the exception that it raised as a VctoolError. An error as `task` is returned."""
    try:
        return task if isinstance(task, VctoolError) else function(task)
    except Exception as error:
        return wrap_error(error)


def _may_have_children() -> bool:
    """Return False in a daemon, such as a worker of the caller's multiprocessing.Pool."""
    import multiprocessing

    return not multiprocessing.current_process().daemon


def _initialise_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    register_termination_handler(_exit_immediately)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_immediately(status: int) -> None:
    discard_partial_files()
    os._exit(status)


def _exit_with_parent() -> None:
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        _exit_immediately(1)


def _run_in_worker(task: Any) -> Any:
    # Ctrl-C stops a task, and lets it clean up; an idle worker would only print a traceback.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return capture_error(_worker_function, task)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


class Pool(Protocol):
    """Workers that apply one function. `wait` blocks until `future` is done, and returns its exception if any."""

    @property
    def size(self) -> int: ...
    def submit(self, task: Any) -> Future: ...
    def wait(self, future: Future) -> BaseException | None: ...
    def close(self) -> None: ...


class LocalPool:
    """A `Pool` of `size` processes on this machine."""

    def __init__(self, function: Callable[[Any], Any], size: int) -> None:
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context, get_start_method

        # Forked workers start at once, share the model's memory, and do not run the caller's script again.
        context = get_context(get_start_method(allow_none=True) or ("fork" if sys.platform == "linux" else "spawn"))
        self.size = min(size, MAX_WINDOWS_WORKER_COUNT) if sys.platform == "win32" else size
        self._executor = ProcessPoolExecutor(self.size, context, initializer=_initialise_worker, initargs=(function,))

    def submit(self, task: Any) -> Future:
        try:
            return self._executor.submit(_run_in_worker, task)
        except BrokenExecutor as error:
            failed_future: Future = Future()
            failed_future.set_exception(error)
            return failed_future

    def wait(self, future: Future) -> BaseException | None:
        return future.exception()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Workers:
    """Where tasks run: `jobs` local processes, by default one per core, or the workers of a Dask `scheduler`."""

    jobs: int | None = None
    scheduler: str | None = None

    @property
    def count(self) -> int:
        return self.jobs or os.process_cpu_count() or 1

    def _create_pool(self, function: Callable[[Any], Any], max_size: int) -> Pool:
        if self.scheduler:
            from vctool.batch.cluster import ClusterPool

            return ClusterPool(partial(capture_error, function), self.scheduler)
        return LocalPool(function, min(self.count, max_size))

    def map[K, T, R](
        self, function: Callable[[T], R], tasks: Iterable[tuple[K, T | VctoolError]]
    ) -> Iterator[tuple[K, R | VctoolError]]:
        """Yield (label, result or error) for each (label, task), in order. `function` is sent to each worker once."""
        tasks = iter(tasks)
        first_tasks = list(islice(tasks, self.count + 1))
        tasks = chain(first_tasks, tasks)
        # Starting a process would take longer than one task.
        if not first_tasks or (not self.scheduler and (len(first_tasks) < 2 or not _may_have_children())):
            with limit_blas_threads():
                yield from ((label, capture_error(function, task)) for label, task in tasks)
            return
        pool = self._create_pool(function, len(first_tasks))
        pending: deque[tuple[K, Any, Future]] = deque()
        try:
            while True:
                capacity = max(0, 3 * pool.size - len(pending))
                pending += ((*item, pool.submit(item[1])) for item in islice(tasks, capacity))
                if not pending:
                    return
                if not isinstance(pool.wait(pending[0][2]), BrokenExecutor):
                    label, _, future = pending.popleft()
                    yield label, future.result()
                    continue
                # Any task in flight may be the cause, so each runs again alone.
                pool.close()
                while pending:
                    label, task, _ = pending.popleft()
                    yield label, self._run_isolated(function, task)
                pool = self._create_pool(function, len(first_tasks))
        finally:
            pool.close()

    def _run_isolated[T, R](self, function: Callable[[T], R], task: T) -> R | VctoolError:
        pool = self._create_pool(function, 1)
        try:
            future = pool.submit(task)
            return (
                VctoolError(WORKER_DEATH_MESSAGE) if isinstance(pool.wait(future), BrokenExecutor) else future.result()
            )
        finally:
            pool.close()
