"""The seconds that torch and PyG cost a command, at its start and at its end."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module


def import_libraries() -> None:
    """torch and PyG make a million lasting objects, which the collector would scan many times."""
    if "torch_geometric" in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        import_module("pyg_rec.serving")
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or else Triton reports its objects as leaked.


@contextmanager
def quick_exit() -> Iterator[None]:
    """After ``sys.exit`` and the libraries' exit handlers, leave without freeing each object."""
    statuses: list[int] = []

    def leave() -> None:
        with suppress(OSError, ValueError, AttributeError):  # Python's own exit reports these.
            sys.stdout.flush()
            sys.stderr.flush()
            if statuses:
                os._exit(statuses[0])

    atexit.register(leave)  # Handlers run in reverse, so this follows those that imports add.
    try:
        yield
    except SystemExit as stop:
        statuses += [stop.code] if isinstance(stop.code, int) else []
        raise
