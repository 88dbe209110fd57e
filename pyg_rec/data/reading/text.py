"""A local file, compressed or not, as text."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from pyg_rec.data.reading import table
from pyg_rec.ops.memory import require_memory

MAX_LINE = 2**20
_BLOCK = 2**23
_PARSE_BYTES = 16  # For each character of a block, while its cells are Python's objects.


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        return archive.open(_only_member(path))


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": pa.input_stream,
    ".zip": _open_zip,
}
# zipfile raises a RuntimeError for a password or a method that it lacks.
_DAMAGED = (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def inner_name(path: Path) -> str:
    """The lower-case name of the file once it is decompressed."""
    if path.suffix.lower() == ".zip":
        with _reporting_damage(path):
            return Path(_only_member(path)).name.lower()
    return (path.stem if path.suffix.lower() in _OPENERS else path.name).lower()


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    try:
        "a".encode(encoding)  # unlike a look-up, this refuses "hex" and its like
        codec = codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise ValueError(f"unknown encoding {encoding!r}; try 'utf-8' or 'cp1252'") from None
    opener = _OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    codec = "utf-8-sig" if codec == "utf-8" else codec
    try:
        with _reporting_damage(path), io.TextIOWrapper(opener(path), codec) as text:
            yield text
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding} text ({getattr(error, 'reason', error)}); pass the "
            "encoding that it was saved in, such as encoding='cp1252' or encoding='utf-16'. "
            "If it is no text file, give it the suffix of its format"
        ) from None


def read_block(name: str, text: IO[str], size: int = 0) -> str:
    """About ``size`` characters of whole lines, or "" at the end."""
    block = text.read(size or _BLOCK)
    if len(block) > MAX_LINE:  # Asking takes longer than reading a small file.
        require_memory(_PARSE_BYTES * len(block), f"reading more of {name}", "read a part of it")
    rest = text.readline(MAX_LINE)
    if len(rest) == MAX_LINE:
        raise ValueError(f"{name} has a line past the limit of {MAX_LINE:,} characters")
    # Files that were joined end to end each bring their byte-order mark.
    block = (block + rest).removeprefix("\ufeff").replace("\n\ufeff", "\n")
    return block + "\n" if block and not block.endswith("\n") else block


def check_length(path: Path, encoding: str, head: str) -> None:
    """Count the lines of a file that looks too long, which is far cheaper than parsing them."""
    expansion = 1.0
    if path.suffix.lower() in _OPENERS:  # Twice what zlib makes of the head, to err high.
        sample = head[: 2**16].encode()
        expansion = 2 * len(sample) / len(zlib.compress(sample))
    if path.stat().st_size * expansion * head.count("\n") > table.MAX_ROWS * len(head):
        with open_text(path, encoding) as text:
            lines = -1  # the header
            while block := text.read(_BLOCK):
                lines += block.count("\n")
                table.check_rows(path.name, lines)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGED as error:
        raise ValueError(f"cannot read {path.name}: {error}") from None


def _only_member(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    if len(names) != 1:
        raise ValueError(f"{path.name} holds {len(names)} files; unzip it and name one of them")
    return names[0]
