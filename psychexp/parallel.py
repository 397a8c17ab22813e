"""Progress reports, and maps that use several cores."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
PROGRESS_INTERVAL_S = 5  # the minimum interval between two progress lines in a log
MIN_FORKED_WORK_S = 0.25  # less remaining work does not repay the cost of forking
TARGET_CHUNK_S = 0.02
MAX_CHUNK_SIZE = 8
MAX_DEFAULT_WORKERS = 8
MIN_SPAWNED_ITEMS = 5  # for each spawned worker; fewer do not repay its imports

_inherited_tasks: list[Callable[[int], Any]] = []  # workers inherit it, so it is never pickled
_last_progress_time = time.monotonic()


def iter_with_progress(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, with a bar on standard error or, if that is redirected, occasional lines."""
    global _last_progress_time
    if total is None and isinstance(items, Sized):
        total = len(items)
    if sys.stderr and (sys.stderr.isatty() or "ipykernel" in sys.modules):
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        yield from track(
            items, f"{label:<28}", total, auto_refresh=False, console=console, transient=True
        )
        return
    total_text = f" of {total}" if total else ""
    for completed_count, item in enumerate(items, 1):
        yield item
        if time.monotonic() > _last_progress_time + PROGRESS_INTERVAL_S:
            print(f"{label}: {completed_count}{total_text}", file=sys.stderr, flush=True)
            _last_progress_time = time.monotonic()


def _count_workers(jobs: int | None) -> int:
    """Return the number of workers for `jobs`. As in joblib, −1 means every core."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not jobs:
        return min(core_count, MAX_DEFAULT_WORKERS)
    if jobs < 0:
        return max(core_count + 1 + jobs, 1)
    return jobs


def map_in_threads(
    function: Callable[[T], R], items: Sequence[T], label: str, jobs: int | None = None
) -> list[R]:
    """Return `function` of each item, in order. Kernels, BLAS and codecs all release the GIL."""
    worker_count = _count_workers(jobs)
    if worker_count == 1:
        return [function(item) for item in iter_with_progress(items, label)]
    with ThreadPoolExecutor(worker_count) as pool:
        return list(iter_with_progress(pool.map(function, items), label, len(items)))


def uses_spawn() -> bool:
    """Return whether processes must be spawned: outside Linux, or where the program chose that."""
    return sys.platform != "linux" or multiprocessing.get_start_method(allow_none=True) == "spawn"


def can_fork() -> bool:
    """Return whether forking is safe: on Linux, with no other thread, and outside a worker."""
    return not uses_spawn() and threading.active_count() == 1 and not _inherited_tasks


def map_in_spawned_processes(
    function: Callable[[T], R], items: Sequence[T], label: str, jobs: int | None = None
) -> list[R]:
    """Map in new interpreters, which take seconds to start and get a copy of `function`'s data."""
    from joblib import Parallel, delayed

    worker_count = min(_count_workers(jobs), max(len(items) // MIN_SPAWNED_ITEMS, 1))
    results = Parallel(worker_count, return_as="generator")(
        delayed(function)(item) for item in items
    )
    return list(iter_with_progress(results, label, len(items)))


def map_in_processes(
    function: Callable[[T], R], items: Sequence[T], label: str, jobs: int | None = None
) -> list[R]:
    """Map as `map_in_threads` does, but in forked processes where that is safe.

    This suits a `function` that spends its time in Python and has no side effects in memory.
    """
    worker_count = _count_workers(jobs)
    if not can_fork() or worker_count == 1:
        return map_in_threads(function, items, label, jobs)
    return list(iter_with_progress(_map_forked(function, items, worker_count), label, len(items)))


def _map_forked(function: Callable[[T], R], items: Sequence[T], worker_count: int) -> Iterator[R]:
    """Yield results from this process, until enough work remains to repay forking.

    The first items also load the modules and kernels that every worker would otherwise load.
    """
    for completed_count, item in enumerate(items, 1):
        start_time = time.perf_counter()
        yield function(item)
        item_duration_s = time.perf_counter() - start_time
        remaining_count = len(items) - completed_count
        if remaining_count > 1 and item_duration_s * remaining_count > MIN_FORKED_WORK_S:
            break
    else:
        return
    chunk_size = min(max(int(TARGET_CHUNK_S / item_duration_s), 1), MAX_CHUNK_SIZE)
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker)
    _inherited_tasks.append(lambda index: function(items[index]))
    try:
        with warnings.catch_warnings():
            # The idle threads of numerical libraries do no harm.
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            indices = range(completed_count, len(items))
            results = pool.map(_run_inherited_task, indices, chunksize=chunk_size)
        yield from results
    finally:
        _inherited_tasks.clear()
        pool.shutdown(cancel_futures=True)


def _run_inherited_task(index: int) -> Any:
    return _inherited_tasks[0](index)


def _initialize_worker() -> None:
    """Make a worker exit with its parent, since an orphan would keep the study locked."""
    parent = multiprocessing.parent_process()
    assert parent

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)  # its threads do not survive the fork
    gc.freeze()  # a collection would touch, and so copy, all of the parent's objects
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
