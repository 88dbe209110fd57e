"""The slow imports, which a command makes once its flags are checked."""

import atexit
import gc
import sys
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
