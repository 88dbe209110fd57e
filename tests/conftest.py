import atexit
import gc
import os
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from numba.core.caching import IndexDataCacheFile

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def one_process_at_a_time(function):
    import fcntl

    def locked(*arguments):
        with open(__file__) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return function(*arguments)

    return locked


# The workers share Numba's cache, so that a kernel is compiled once. The cache has no lock of its
# own, and two processes that write to it at once can lose each other's kernels.
if "PYTEST_XDIST_WORKER" in os.environ:
    IndexDataCacheFile.save = one_process_at_a_time(IndexDataCacheFile.save)
    IndexDataCacheFile.load = one_process_at_a_time(IndexDataCacheFile.load)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked slow.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        slow = [item for item in items if item.get_closest_marker("slow")]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


def pytest_collection_finish():
    """torch and PyG leave a million lasting objects, which each full collection would scan."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
    atexit.register(gc.unfreeze)  # Otherwise Triton reports its objects as leaked.


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets."""
    if not os.environ.get("PYG_REC_DATA"):
        pytest.skip("PYG_REC_DATA is not set")
    return Path(os.environ["PYG_REC_DATA"])


@pytest.fixture(autouse=True)
def _seeded_weights():
    """Modules draw their start from the global generator; no test may depend on another's draws."""
    torch.manual_seed(0)


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is gone after it."""
    import pyg_rec.recipes  # noqa: F401
    from pyg_rec import _registry

    copied = defaultdict(dict, {role: dict(one) for role, one in _registry._CLASSES.items()})
    monkeypatch.setattr(_registry, "_CLASSES", copied)
