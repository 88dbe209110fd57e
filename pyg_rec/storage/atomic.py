"""Replace a file in one step."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

StrPath = str | os.PathLike[str]


def check_output_path(path: StrPath) -> None:
    """Refuse a path that cannot be written, before the work that would be lost with it."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {str(path)!r}: it is a folder or a device; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"cannot write {str(path)!r}: there is no folder {str(target.parent)!r}"
        )
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {str(path)!r}: its folder is read-only")


@contextmanager
def atomic_write(path: StrPath) -> Iterator[Path]:
    """Gives a draft's path, which takes the place of ``path`` if the block ends without error."""
    check_output_path(path)
    target = Path(path).expanduser().resolve()  # Through a link, as `open` would write.
    # A folder, so that whatever a writer puts beside its draft is removed too.
    with TemporaryDirectory(prefix=".pyg-rec-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.touch()
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # safetensors makes its files private.
        draft.replace(target)
