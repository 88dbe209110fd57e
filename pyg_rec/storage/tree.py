"""A tree of JSON values and tensors, as one JSON text and a flat table of tensors."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

Tree = dict[str, Any]


class PackedTree:
    """In ``text``, ``{"$tensor": name}`` stands for a tensor. Equal tensors share one name."""

    def __init__(self, tree: Tree) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[str, str] = {}  # by digest
        self._memory: set[int] = set()
        self.text = json.dumps(self._pack(tree, ()), separators=(",", ":"))

    @property
    def checksum(self) -> str:
        return checksum(self.text, {name: digest for digest, name in self._names.items()})

    def _pack(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            tensor = value.detach().cpu().contiguous()
            name = self._names.setdefault(tensor_digest(tensor), "/".join(path))
            if name not in self.tensors:
                # safetensors refuses tensors that share memory.
                memory = tensor.untyped_storage().data_ptr()
                self.tensors[name] = tensor.clone() if memory in self._memory else tensor
                self._memory.add(memory)
            return {"$tensor": name}
        if isinstance(value, Mapping):
            return {key: self._pack(part, (*path, key)) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self._pack(part, (*path, str(at))) for at, part in enumerate(value)]
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if not isinstance(value, bool | int | float | str | None):
            raise TypeError(
                f"{'/'.join(path)} is a {type(value).__name__}, and a file holds only dense "
                "tensors, numbers, text, lists and dicts"
            )
        return value


def unpack(text: str, tensor_named: Callable[[str], Tensor | None]) -> Tree:
    def restore(node: Tree) -> Any:
        if "$tensor" in node:
            return tensor_named(node["$tensor"])
        return float(node["$float"]) if "$float" in node else node

    return json.loads(text, object_hook=restore)


def tensor_digest(tensor: Tensor) -> str:
    dtype = str(tensor.dtype).removeprefix("torch.")
    digest = hashlib.sha256(f"{dtype}{list(tensor.shape)}".encode())
    if tensor.numel():
        digest.update(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def checksum(text: str, digests: Mapping[str, str]) -> str:
    """Of the text, and then of each tensor's digest in the order of their names."""
    parts = [text, *(digests[name] for name in sorted(digests))]
    return hashlib.sha256("".join(parts).encode()).hexdigest()
