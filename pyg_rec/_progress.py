"""Progress bars, which are drawn only where they can be redrawn."""

import sys
from typing import Any

from tqdm import tqdm

_NOTEBOOKS = ("ipykernel", "marimo")  # The packages whose streams redraw a line.


def progress_bar(shown: bool, **options: Any) -> tqdm:
    """Return a bar on standard error. It draws nothing in a log, which would keep every redraw."""
    is_notebook = type(sys.stderr).__module__.startswith(_NOTEBOOKS)
    is_terminal = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
    return tqdm(disable=not (shown and (is_terminal or is_notebook)), **options)
