"""Convert values for a file, and check the tensors that are read from one."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_rec.storage.tree import Tree


def is_scalar(value: object) -> bool:
    return value is None or isinstance(value, bool | int | float | str | np.number | np.bool_)


def plain(value: Any) -> Any:
    """NumPy's and torch's numbers and arrays as Python's."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray | Tensor) else value


def plain_rows(rows: Iterable[Mapping[Any, Any]]) -> list[Tree]:
    """Convert a training history. Values that are not scalars, from a callback, become text."""

    def cell(value: Any) -> Any:
        return plain(value) if is_scalar(plain(value)) else str(value)

    return [{str(name): cell(value) for name, value in row.items()} for row in rows]


def checked_floats(
    name: str, tensor: Tensor, shape: tuple[int | None, ...], dtype: torch.dtype | None = None
) -> Tensor:
    """``tensor``, if it has this shape. ``None`` is any length, or any floating type."""
    fits = tensor.dim() == len(shape) and all(
        wanted in (None, length) for wanted, length in zip(shape, tensor.shape, strict=True)
    )
    if not (fits and tensor.is_floating_point() and dtype in (None, tensor.dtype)):
        raise ValueError(
            f"{name} must be {dtype or 'floats'} of shape {list(shape)}, "
            f"got {tensor.dtype} of shape {list(tensor.shape)}"
        )
    return tensor
