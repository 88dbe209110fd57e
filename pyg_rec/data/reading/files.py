"""The local files that a source names, and their text."""

import codecs
import glob
import io
import os
import re
import shutil
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from pyg_rec._wording import argument
from pyg_rec.ops.memory import require_memory

MAX_LINE = 2**20
_BLOCK = 2**23
_PARSE_BYTES = 16  # For each character of a block.
_NOT_DATA = re.compile(r"[._]|~\$|(?i:readme|licen[cs]e|desktop\.ini|thumbs\.db)")


def is_local(source: Any) -> bool:
    """Whether ``source`` is a path or a list of paths, and not a frame."""
    names = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(name, str | os.PathLike) for name in names)


def list_files(source: Any, ordered: bool = False) -> list[Path]:
    """The files of a path, a folder, a glob or a list. If ``ordered``, part 2 precedes part 10."""
    if isinstance(source, list | tuple):
        return list(dict.fromkeys(path for name in source for path in list_files(name, ordered)))
    if "://" in str(source):
        raise ValueError(f"source must be a local path, got the URL {source!r}; download it first")
    path = Path(source).expanduser()
    if path.is_dir():
        inside = (part.relative_to(path) for part in path.rglob("*") if part.is_file())
        found = [path / part for part in inside if not any(map(_NOT_DATA.match, part.parts))]
    elif path.exists() or str(source) == "-":
        return [path]
    else:
        found = [part for name in glob.glob(str(path), recursive=True) for part in list_files(name)]
    if not (found or path.exists()):
        raise FileNotFoundError(f"there is no file {str(source)!r}")
    found = sorted(set(found), key=str)
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20 * ordered), str(p)))


@contextmanager
def rereadable(source: Any) -> Iterator[Any]:
    """``source``, with standard input or a pipe saved to a file: its head is read twice."""
    is_stdin = isinstance(source, str | Path) and str(source) == "-"
    if not (is_stdin or (isinstance(source, str | Path) and Path(source).is_fifo())):
        yield source
        return
    with TemporaryDirectory(prefix="pyg-rec-") as folder:
        saved = Path(folder, "standard input" if is_stdin else Path(source).name)
        with (
            nullcontext(sys.stdin.buffer) if is_stdin else open(source, "rb") as pipe,
            saved.open("wb") as file,
        ):
            shutil.copyfileobj(pipe, file)
        yield saved


def peek(path: Path) -> tuple[str, bytes]:
    """The file's lower-case name and its first bytes, once it is decompressed."""
    with _opened(path) as (name, file):
        return name.lower(), file.read(64)


def text_blocks(
    path: Path, encoding: str, size: int = 0, max_line: int = MAX_LINE
) -> Iterator[str]:
    """The file's whole lines, about ``size`` characters at a time."""
    if encoding != "utf-8" and peek(path)[1].startswith(codecs.BOM_UTF8):
        encoding = "utf-8"  # The file says so itself, and one encoding is given for several files.
    with _opened(path) as (_, file):
        try:
            text = io.TextIOWrapper(file, encoding)
            while block := text.read(size or _BLOCK):
                if len(block) > MAX_LINE:  # The check takes longer than reading a small file.
                    require_memory(
                        _PARSE_BYTES * len(block),
                        f"reading {path.name}",
                        "split the file into smaller ones",
                    )
                if len(rest := text.readline(max_line)) == max_line:
                    raise ValueError(f"it has a line past the limit of {max_line:,} characters")
                if encoding != "utf-8":
                    _warn_if_utf8(path, block + rest, encoding)
                # Files that were joined end to end each bring their byte-order mark.
                block = (block + rest).removeprefix("\ufeff").replace("\n\ufeff", "\n")
                yield block if block.endswith("\n") else block + "\n"
        except (LookupError, TypeError):
            raise ValueError(f"unknown encoding {encoding!r}; try 'utf-8' or 'cp1252'") from None
        except UnicodeError as error:
            other = "cp1252" if encoding == "utf-8" else "utf-8"
            raise ValueError(
                f"it is not {encoding} text ({getattr(error, 'reason', error)}); pass the encoding "
                f"that it was saved in, such as {argument('encoding', other)} or "
                f"{argument('encoding', 'utf-16')}. If it is not a text file, give it the suffix "
                "of its format, such as .xlsx"
            ) from None


def _warn_if_utf8(path: Path, text: str, encoding: str) -> None:
    """A single-byte encoding accepts nearly any bytes, so reading UTF-8 with it raises no error."""
    with suppress(UnicodeError):
        if len(raw := text.encode(encoding)) == len(text) and raw.decode() != text:
            warnings.warn(
                f"{path.name} is UTF-8 text, so reading it as {encoding} garbles its accented "
                f"letters; pass {argument('encoding', 'utf-8')}, or save the file with a "
                "byte-order mark (Excel's 'CSV UTF-8'), which overrides a given or saved encoding",
                stacklevel=1,
            )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    compression = infer_compression(path.name.lower())
    try:
        if compression != "zip":
            with LocalFileSystem().open(str(path), compression=compression) as file:
                yield path.stem if compression else path.name, file
            return
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise ValueError(f"it holds {len(names)} files; unzip it and name one of them")
            with archive.open(names[0]) as file:
                yield Path(names[0]).name, file
    except MemoryError:
        raise
    except Exception as error:  # Each decompressor has its own class of error.
        raise ValueError(f"cannot read {path.name}: {error}") from None
