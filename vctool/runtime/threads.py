"""Parallel fitting whose result does not depend on the number of cores.

A threaded BLAS sums in an order that depends on its thread count. So BLAS is limited to one thread, and
independent tasks run in parallel instead.
"""

import os
import threading
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from contextvars import ContextVar

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_thread_count = ContextVar("threads", default=1)  # a worker thread sees the default, so nested maps are sequential
_blas_lock = threading.Lock()
_blas_reference_count = 0
_original_thread_counts: dict[str, tuple[LibController, int]] = {}  # by the library's path
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


def _set_thread_count(library: LibController, thread_count: int) -> None:
    """threadpoolctl ignores the call unless this thread controls OpenBLAS, so take control and then release it."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(thread_count)
    OpenBLASController.clear_controlling_thread()


@contextmanager
def limit_blas_threads() -> Generator[None]:
    """Limit BLAS to one thread. A process-wide thread pool is restored when the last overlapping call exits."""
    global _blas_reference_count
    controller = ThreadpoolController()
    try:
        with _blas_lock:
            _blas_reference_count += 1
            for library in controller.select(threading_layer=["pthreads", "windows"]).lib_controllers:
                _original_thread_counts.setdefault(library.filepath, (library, library.num_threads))
                _set_thread_count(library, 1)
        with controller.limit(limits=1):  # the other libraries have a limit for each thread
            yield
    finally:
        with _blas_lock:
            _blas_reference_count -= 1
            while _original_thread_counts and not _blas_reference_count:
                _set_thread_count(*_original_thread_counts.popitem()[1])


@contextmanager
def preserve_start_method() -> Generator[None]:
    """Leave multiprocessing's start method unset if it was unset.

    Creating a lock or pool, as ThreadPool and tqdm do, sets it to Python's default. That is indistinguishable from
    the caller's choice, and makes the caller's later `set_start_method` raise.
    """
    import multiprocessing

    was_unset = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if was_unset:
            multiprocessing.set_start_method(None, force=True)


@contextmanager
def use_thread_count(thread_count: int) -> Generator[None]:
    """Let `thread_map` use `thread_count` threads inside the block, and limit BLAS to one."""
    token = _thread_count.set(thread_count)
    try:
        with limit_blas_threads():
            yield
    finally:
        _thread_count.reset(token)


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to `items` on the threads that `use_thread_count` allows. The results are in order."""
    items = list(items)
    if _thread_count.get() == 1 or len(items) < 2:
        return [function(item) for item in items]
    from multiprocessing.pool import ThreadPool  # its threads are daemons, so Ctrl-C need not wait for them

    with preserve_start_method():
        pool = ThreadPool(min(_thread_count.get(), len(items)))
    with pool:
        return pool.map(function, items, chunksize=1)
