"""Named tasks on local cores or a Dask cluster, with each result saved as it arrives."""

import json
import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from psychexp.errors import UserError
from psychexp.files.atomic_write import write_json
from psychexp.memory import tune_allocator
from psychexp.parallel import iter_with_progress

BATCH_SIZE = 10  # observers or studies in one task

Tasks = dict[str, Callable[[], Any]]
Runner = Callable[[Tasks, str], dict[str, Any]]


@contextmanager
def open_task_runner(directory: Path, jobs: int | None, scheduler: str | None) -> Iterator[Runner]:
    """Yield a function that takes tasks and a progress label, and returns every task's result.

    Results are saved in `directory`. `scheduler` is the address of a Dask scheduler, if any.
    """
    with ExitStack() as stack:
        if scheduler:
            stack.enter_context(_connect_client(scheduler))
            stack.enter_context(joblib.parallel_config("dask"))
        parallel = joblib.Parallel(jobs or -1, return_as="generator_unordered")
        yield partial(_run_tasks, directory, parallel)


def make_batch_tasks(name: str, run_study: Callable[[int], Any], study_count: int) -> Tasks:
    """Return tasks that together call `run_study` on each index, and each return a list."""
    return {
        f"{name}-{batch.start}-{batch.stop}": partial(_run_batch, run_study, batch)
        for batch in split_into_batches(study_count)
    }


def _run_batch(run_study: Callable[[int], Any], study_indices: range) -> list:
    return [run_study(index) for index in study_indices]


def split_into_batches(item_count: int) -> list[range]:
    """Return the indices of `item_count` items, in consecutive batches of up to `BATCH_SIZE`."""
    starts = range(0, item_count, BATCH_SIZE)
    return [range(start, min(start + BATCH_SIZE, item_count)) for start in starts]


def _connect_client(scheduler: str) -> Any:
    """Return a Dask client for the address `scheduler`, or raise `UserError`."""
    try:
        from distributed import Client
    except ImportError:
        raise UserError(
            '--scheduler needs Dask. In the psychexp directory, run: pip install ".[cluster]"'
        ) from None
    try:
        return Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address."
        ) from None


def _run_task(name: str, task: Callable[[], Any]) -> tuple[str, Any]:
    if multiprocessing.parent_process():
        tune_allocator()
    with threadpool_limits(1):
        return name, task()


def _run_tasks(directory: Path, parallel: Callable, tasks: Tasks, label: str) -> dict[str, Any]:
    """Run the `tasks` that have no saved result, and return the results of all.

    Only this process writes, so the workers need no shared disk.
    """
    paths = {name: directory / f"{name}.json" for name in tasks}
    pending_tasks = [
        joblib.delayed(_run_task)(name, task)
        for name, task in tasks.items()
        if not paths[name].exists()
    ]
    if pending_tasks:
        for name, value in iter_with_progress(parallel(pending_tasks), label, len(pending_tasks)):
            write_json(paths[name], value)
    return {name: json.loads(path.read_bytes()) for name, path in paths.items()}
