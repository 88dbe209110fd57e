"""The safetensors file that models and checkpoints are kept in. See docs/model-files.md."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

import pyg_rec
from pyg_rec.ops.memory import require_memory
from pyg_rec.storage.atomic import StrPath, atomic_write
from pyg_rec.storage.tree import PackedTree, Tree, checksum, tensor_digest, unpack

FORMAT_VERSION = 2  # The latest. A file is written in the earliest that can hold it.
_FORMAT_PREFIX = "pyg-rec "
_LENGTH_BYTES = 8  # A safetensors file starts with the length of its JSON header.
# torch's words on x86-64 Linux and macOS, and on Windows and aarch64.
_OUT_OF_MEMORY = "can't allocate memory", "not enough memory"
MORE_MEMORY = "free some, or use a larger machine"


@dataclass(frozen=True)
class Stored:
    content: Tree
    format_version: int
    package_version: str


def write_file(path: StrPath, kind: str, content: Tree, *, version: int = 1) -> None:
    """Write a ``"model"`` or a ``"checkpoint"``, or else leave ``path`` as it was."""
    packed = PackedTree(content)
    metadata = {
        "format": _FORMAT_PREFIX + kind,
        "format_version": str(version),
        "package_version": pyg_rec.__version__,
        "content": packed.text,
        "sha256": packed.checksum,
    }
    with atomic_write(path) as draft:
        try:
            save_file(packed.tensors, draft, metadata)
        except SafetensorError as error:
            raise OSError(error) from error


def read_file(path: StrPath, kind: str) -> Stored:
    """The whole file, in memory and checked against its checksum."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileNotFoundError(f"there is no {kind} file {str(path)!r}")
    with reading(path, kind), torch.inference_mode(False):
        if not looks_stored(source):
            raise ValueError(f"it is not a pyg-rec {kind} file, or it is cut short")
        require_memory(source.stat().st_size, f"loading {str(path)!r}", MORE_MEMORY)
        try:
            # Not mapped, so that a file which shrinks meanwhile is an error and not a crash.
            with safe_open(source, "pt", backend="pread") as file:
                return _read(file, kind)
        except SafetensorError as error:
            raise ValueError(f"it is cut short or damaged ({error})") from error


def looks_stored(path: Path) -> bool:
    """Whether a file starts as safetensors does: a length of under 4 GiB, and then JSON."""
    with path.open("rb") as file:
        return file.read(_LENGTH_BYTES + 1)[4:] == b"\0\0\0\0{"


@contextmanager
def reading(path: StrPath, kind: str) -> Iterator[None]:
    """Whatever is wrong with a file's content becomes one ``ValueError`` that names the file."""
    prefix = f"cannot load the {kind} {str(path)!r}"
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{prefix}: {error}") from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        if any(words in str(error) for words in _OUT_OF_MEMORY):  # No fault of the file's.
            raise MemoryError(f"{prefix}: the memory ran out; {MORE_MEMORY}") from error
        raise ValueError(f"{prefix}: it is damaged ({type(error).__name__}: {error})") from error


def _read(file: safe_open, kind: str) -> Stored:
    metadata = file.metadata() or {}
    found = metadata.get("format", "")
    if not found.startswith(_FORMAT_PREFIX):
        raise ValueError("it is a safetensors file that pyg-rec did not write")
    if found != _FORMAT_PREFIX + kind:
        raise ValueError(f"it is a {found}, not a {kind}")
    version, package_version = int(metadata["format_version"]), metadata["package_version"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"pyg-rec {package_version} wrote it in format version {version}, and pyg-rec "
            f"{pyg_rec.__version__} reads up to {FORMAT_VERSION}; upgrade pyg-rec"
        )
    # Copies are aligned as torch's own tensors are, and sums depend on alignment.
    tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    digests = {name: tensor_digest(tensor) for name, tensor in tensors.items()}
    if checksum(metadata["content"], digests) != metadata["sha256"]:
        raise ValueError("it is damaged: its checksum does not match; copy or save it again")
    return Stored(_unpacked(metadata["content"], tensors), version, package_version)


def _unpacked(text: str, tensors: dict[str, Tensor]) -> Tree:
    """Each use of a tensor gets a copy of its own."""
    uses: Counter[str] = Counter()
    unpack(text, lambda name: uses.update([name]))
    copies = sum((count - 1) * tensors[name].nbytes for name, count in uses.items())
    require_memory(copies, "unpacking the file", MORE_MEMORY)

    def tensor_named(name: str) -> Tensor:
        uses[name] -= 1
        return tensors[name].clone() if uses[name] else tensors[name]

    return unpack(text, tensor_named)
