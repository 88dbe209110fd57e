"""What a command imports at its start, and how it ends without waiting for torch."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path


def import_libraries(plugins: Iterable[str] | None = None, *, pyg: bool = True) -> None:
    """Import torch, PyG if it is wanted, and then the modules that ``--plugin`` names."""
    library = "torch_geometric" if pyg else "torch"
    if library not in sys.modules and gc.isenabled():
        gc.disable()  # The imports create a million lasting objects, which it would rescan.
        try:
            import_module("pyg_rec.serving")
            import_module(library)
        finally:
            gc.freeze()
            gc.enable()
            atexit.register(gc.unfreeze)  # Or else Triton reports its objects as leaked.
    for plugin in plugins or ():
        _import_plugin(plugin)


def plugin_files(plugins: Iterable[str] | None) -> list[str]:
    return [plugin for plugin in plugins or () if plugin.endswith(".py")]


def _import_plugin(plugin: str) -> None:
    file = Path(plugin).expanduser().resolve() if plugin_files([plugin]) else None
    folder, name = (Path.cwd(), plugin) if file is None else (file.parent, file.stem)
    if file is not None and not file.is_file():
        raise FileNotFoundError(f"there is no file {plugin!r} for --plugin")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # Last, so that no file there takes a library's place.
    invalidate_caches()
    found = None
    try:
        found = None if file is not None and "." in name else find_spec(name)
        is_wanted = found and (file is None or Path(found.origin or "").resolve() == file)
        if is_wanted:
            import_module(name)
    except Exception as error:  # It is the user's code, and may raise anything.
        frames, source = traceback.extract_tb(error.__traceback__), found and found.origin
        lines = [f", at line {frame.lineno}" for frame in frames if frame.filename == source]
        raise ImportError(
            f"--plugin {plugin!r} could not be imported{''.join(lines[-1:])}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if file is not None and not is_wanted:
        raise ImportError(
            f"--plugin {plugin!r} cannot be imported as {name!r}, which has a dot or is another "
            "module's name; rename the file"
        )
    if not is_wanted:
        raise ImportError(
            f"--plugin {plugin!r} is no module that is installed or in the working directory; "
            "give a module's name, or the path of a .py file"
        )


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
