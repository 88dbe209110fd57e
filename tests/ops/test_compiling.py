import resource

import pytest
from numba import config
from numba.core.caching import CacheImpl

from pyg_rec.ops.compiling import kernel


def double(number):
    return 2 * number


def test_a_kernel_is_cached_on_disk_and_still_runs_without_a_writable_folder(monkeypatch):
    assert kernel()(double).stats.cache_path is not None
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # As if no folder could be written to.
    compiled = kernel()(double)
    assert compiled.stats.cache_path is None
    assert compiled(21) == 42


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("length", [0, 40])
def test_a_cache_file_that_is_empty_or_cut_short_is_written_again(cache, suffix, length):
    kernel()(double)(1)
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:length])
    for hits in (0, 1):
        compiled = kernel()(double)
        assert compiled(21) == 42
        assert sum(compiled.stats.cache_hits.values()) == hits


@pytest.mark.parametrize("room", [0, 2000])
def test_a_kernel_runs_when_the_disk_is_full(cache, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    compiled = kernel()(double)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        doubled = compiled(21)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert doubled == 42
    assert not list(cache.rglob("*.nbc"))
