"""Replace a file in one step."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from uuid import uuid4

if sys.platform != "win32":
    import fcntl

StrPath = str | os.PathLike[str]

_PREFIX = ".pyg-rec-"
_LOCK = ".pyg-rec-lock"


def check_output_path(path: StrPath) -> None:
    """Refuse a path that cannot be written, before the work that would be lost with it."""
    target = Path(path).expanduser().resolve()
    if str(path).endswith(("/", os.sep)) or (target.exists() and not target.is_file()):
        raise ValueError(f"cannot write {str(path)!r}: it is a folder or a device; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"cannot write {str(path)!r}: there is no folder {str(target.parent)!r}"
        )
    if target.exists() and not os.access(target, os.W_OK):  # A rename would ignore its mode.
        raise PermissionError(f"cannot write {str(path)!r}: it is read-only")
    with _naming(path):
        TemporaryFile(prefix=_PREFIX, dir=target.parent).close()


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path, which replaces ``path`` if the block ends without an error."""
    check_output_path(path)
    target = Path(path).expanduser().resolve()  # Through a link, as `open` would write.
    _remove_abandoned_drafts(target)
    # A folder, so that whatever a writer puts beside its draft is removed too.
    with (
        _naming(path),
        draft_folder(target.parent) as folder,
        Path(folder, _LOCK).open("wb", buffering=0) as lock,
    ):
        if _take(lock):
            lock.write(os.fsencode(target.name))
        draft = Path(folder, target.name)
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # safetensors makes its files private.
        draft.replace(target)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder in ``parent``, for files that will be moved out of it."""
    folder = parent / f"{_PREFIX}{uuid4().hex[:16]}"
    # On Windows, a file keeps the owner-only ACL that it inherits from a private folder.
    folder.mkdir(0o777 if sys.platform == "win32" else 0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned_drafts(target: Path) -> None:
    """Remove the drafts of killed writers. A lock file names its target only once it is held."""
    for folder in target.parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), (folder / _LOCK).open("rb+") as lock:
            if lock.read() == os.fsencode(target.name) and _take(lock):
                shutil.rmtree(folder)


def _take(lock: IO[bytes]) -> bool:
    """Whether this process got the lock, which the system frees when it ends."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


@contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    """Make an ``OSError`` name ``path``, where the system names the draft or no file at all."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"cannot write {str(path)!r}: {error.strerror or error}") from error
