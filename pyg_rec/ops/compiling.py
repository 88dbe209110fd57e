"""How Numba compiles our kernels."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """``njit`` without the GIL, cached on disk if any folder can be written to."""

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            return njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # A read-only install and home: each process compiles for itself.
            return njit(nogil=True, **options)(function)

    return compiled
