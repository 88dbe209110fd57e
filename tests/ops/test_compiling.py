from numba.core.caching import CacheImpl

from pyg_rec.ops.compiling import kernel


def double(number):
    return 2 * number


def test_a_kernel_is_cached_where_it_can_be_and_runs_where_it_cannot(monkeypatch):
    assert kernel()(double).stats.cache_path is not None
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])  # As if no folder could be written to.
    compiled = kernel()(double)
    assert compiled.stats.cache_path is None
    assert compiled(21) == 42
