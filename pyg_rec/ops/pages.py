"""Large tables on huge pages, where Linux gives them on request."""

import ctypes
import mmap
from functools import cache
from typing import Any

from torch import Tensor

_HUGE_PAGE = 1 << 21
_MIN_BYTES = 2 * _HUGE_PAGE  # A smaller tensor may not span one whole aligned page.


def on_huge_pages(fresh: Tensor) -> Tensor:
    """Ask Linux for 2 MiB pages for a contiguous tensor that is not yet written to, and return it.

    With 4 KiB pages, filling a table costs a page fault for every few rows, and gathering from it
    costs a page-table walk for each row. NumPy does the same for its large arrays; torch does not.
    """
    if fresh.nbytes >= _MIN_BYTES and fresh.is_cpu and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -fresh.data_ptr() % _HUGE_PAGE
        length = (fresh.nbytes - skipped) // _HUGE_PAGE * _HUGE_PAGE
        _madvise()(fresh.data_ptr() + skipped, length, mmap.MADV_HUGEPAGE)  # A refusal is harmless.
    return fresh


@cache
def _madvise() -> Any:
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return advise
