"""Run a GIL-free kernel on as many threads as torch uses."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch

# In multiply-adds. Below it, waking a thread costs more than the thread saves.
_MIN_THREADED_WORK = 1 << 20
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_RELEASE = "omp_pause_resource_all"
_PAUSE_SOFT = 1  # omp_pause_soft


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
    helpers = [
        _pool(os.getpid(), threads - 1).submit(kernel, counter, *args) for _ in range(threads - 1)
    ]
    kernel(counter, *args)
    for helper in helpers:
        helper.result()


def _on_torch_team(task: Callable[[], None], threads: int) -> None:
    """torch's workers spin between operations: threads of our own would compete with them."""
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
    """The entry to a parallel region of the OpenMP runtime that torch links, if it has one.

    A team that cannot be let go before a fork is not used, since a child would wait for it.
    """
    enter = _openmp(_RELEASE) and _openmp("GOMP_parallel")
    if enter is not None:
        enter.argtypes = (_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
        enter.restype = None
    return enter


def _openmp(name: str) -> Any:
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix=f"pyg_rec-{process}")


# A forked child would wait for ever for its parent's team, in any large torch operation. So the
# team is let go first, and each process starts another when it needs one.
if hasattr(os, "register_at_fork") and (_release_team := _openmp(_RELEASE)):
    os.register_at_fork(before=partial(_release_team, _PAUSE_SOFT))
