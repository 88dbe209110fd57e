"""How Numba compiles our kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pickle import UnpicklingError
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):
    """Treats an unreadable or unwritable cache file as a cache miss, where Numba would raise."""

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, UnpicklingError):
            # The index may be the damaged file, or may name code that was never written.
            with suppress(OSError):
                self.flush()


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``njit`` without the GIL, cached on disk where that works."""

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher = njit(nogil=True, **options)(function)
        with suppress(RuntimeError):  # A read-only install and home leave Numba no folder.
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return compiled
