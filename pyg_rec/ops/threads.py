"""Run a GIL-free kernel on as many threads as torch uses.

A "team" is OpenMP's name for the pool of threads that runs a parallel region.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import psutil
import torch

from pyg_rec.ops.cgroups import cpu_quota

# In multiply-adds. With less work, waking a thread costs more than the thread saves.
_MIN_THREADED_WORK = 1 << 20
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_RELEASE = "omp_pause_resource_all"
_PAUSE_SOFT = 1  # omp_pause_soft
_THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS"


def run_kernel(kernel: Callable[..., None], *args: Any, work: int) -> None:
    """Call ``kernel(counter, *args)`` on each thread; it claims its tasks from the counter."""
    counter = np.zeros(1, np.int64)
    threads = torch.get_num_threads()
    if threads == 1 or work < _MIN_THREADED_WORK:
        kernel(counter, *args)
        return
    if _torch_team() is not None:
        _on_torch_team(lambda: kernel(counter, *args), threads)
        return
    futures = [
        _pool(os.getpid(), threads - 1).submit(kernel, counter, *args) for _ in range(threads - 1)
    ]
    kernel(counter, *args)
    for future in futures:
        future.result()


def _on_torch_team(task: Callable[[], None], threads: int) -> None:
    """Run ``task`` on torch's threads, which spin when idle and would compete with another pool."""
    errors: list[BaseException] = []

    def guarded(_: int) -> None:
        try:
            task()
        except BaseException as error:  # ctypes would swallow it, Ctrl-C included.
            errors.append(error)

    _torch_team()(_Task(guarded), None, threads, 0)
    if errors:
        raise errors[0]


@cache
def _torch_team() -> Any:
    """Return the function that starts a parallel region in torch's OpenMP runtime, or ``None``.

    A runtime that cannot release its threads before a fork is not used, since a child would hang.
    """
    enter = _openmp(_RELEASE) and _openmp("GOMP_parallel")
    if enter is not None:
        enter.argtypes = (_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
        enter.restype = None
    return enter


def _openmp(name: str, library: str = torch._C.__file__) -> Any:
    return getattr(ctypes.CDLL(library), name, None)


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix=f"pyg_rec-{process}")


@cache
def release_team_before_fork(library: str) -> None:
    """Release the threads of the OpenMP runtime that ``library`` links, before every fork.

    Otherwise a forked child would hang in any parallel operation, waiting for its parent's threads.
    Each process starts new threads when it needs them.
    """
    if hasattr(os, "register_at_fork") and (release := _openmp(_RELEASE, library)):
        os.register_at_fork(before=partial(release, _PAUSE_SOFT))


def _keep_to_cpu_quota() -> None:
    """Limit torch's threads to a container's CPU quota. One for each host core gets throttled."""
    if (quota := cpu_quota()) is None or any(map(os.environ.get, _THREAD_VARIABLES)):
        return
    usable, threads = len(psutil.Process().cpu_affinity()), torch.get_num_threads()
    # torch does not record a call of set_num_threads, but its own choice is one of these.
    defaults = psutil.cpu_count(logical=False), psutil.cpu_count(), usable, usable // 2
    if threads > quota and threads in defaults:
        torch.set_num_threads(quota)


release_team_before_fork(torch._C.__file__)
_keep_to_cpu_quota()  # Once, since each change of the count makes torch rebuild a pool.
