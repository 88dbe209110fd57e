"""The best k eligible items for each user, from a tile of scores or from embeddings."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.ops import cpu_topk, gpu_topk
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.threads import run_kernel

PADDING = -1
_GPU_TILE_SCORES = 1 << 25


class TopK(NamedTuple):
    """Scores and items of shape [users, k], best first.

    A short list is filled with the item ``PADDING``, scored ``-inf``. Lists are computed on the
    device of the scores, and returned on the device of ``users``.
    """

    scores: Tensor
    items: Tensor


@dataclass(frozen=True)
class Eligible:
    """Which items may enter a list: those ``allowed``, except the user's row of ``excluded``.

    ``caps`` is [items, 2], with each item's group and that group's limit. It is only a hint: a
    search may keep just the best few of each group, as ``top_k_dot`` does on the CPU.
    """

    excluded: SparseMatrix | None = None
    allowed: Tensor | None = None
    caps: np.ndarray | None = None

    def arrays(self, users: Tensor) -> cpu_topk.Filters:
        allowed = np.empty(0, bool) if self.allowed is None else _array(self.allowed)
        if self.excluded is None:
            return np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.int32), allowed
        pointers, columns, _ = self.excluded.csr
        return _array(users.long()), _array(pointers), _array(columns), allowed

    def on(self, device: torch.device, users: Tensor) -> tuple[SparseMatrix | None, Tensor | None]:
        """Return these users' rows of ``excluded``, and ``allowed``, on ``device``."""
        allowed = None if self.allowed is None else self.allowed.to(device)
        if self.excluded is None:
            return None, allowed
        return self.excluded.take_rows(users.to(self.excluded.device)).to(device), allowed


class Catalogue:
    """Item vectors, laid out once for :func:`top_k_dot`."""

    def __init__(self, vectors: Tensor) -> None:
        vectors = vectors.detach().float()
        self.on_gpu = None if vectors.is_cpu else vectors
        if self.on_gpu is not None:
            return
        norms, order = vectors.norm(dim=1).sort(descending=True, stable=True)  # NaN sorts first.
        slots = torch.cat([order, order[-1:].expand(-len(order) % cpu_topk.PANEL)])
        panels = vectors[slots].view(-1, cpu_topk.PANEL, vectors.size(1)).transpose(1, 2)
        self.arrays = _array(panels), _array(order), _array(norms[:: cpu_topk.PANEL])


def top_k_scores(
    scores: Tensor, k: int, users: Tensor, eligible: Eligible, candidates: Tensor | None = None
) -> TopK:
    """Select from ``scores`` of all items, or of the ``candidates``, which have the same shape."""
    dtype = torch.promote_types(scores.dtype, torch.float32)
    if not scores.is_cpu:
        own = scores.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
        return _on_gpu(own, k, users, eligible, candidates)
    tile = _array(scores.to(dtype))
    names = np.empty((0, 0), np.int64) if candidates is None else _array(candidates.long())
    lists = _empty_lists(len(tile), k, tile.dtype)
    run_kernel(cpu_topk.select, tile, names, eligible.arrays(users), lists, work=8 * tile.size)
    return _finished(lists, users)


def top_k_dot(
    queries: Tensor, catalogue: Catalogue, k: int, users: Tensor, eligible: Eligible
) -> TopK:
    queries, vectors = queries.detach().float(), catalogue.on_gpu
    if vectors is not None:
        size = max(_GPU_TILE_SCORES // len(vectors), 1)
        blocks = [
            _on_gpu(some @ vectors.T, k, block, eligible)
            for some, block in zip(queries.to(vectors).split(size), users.split(size), strict=True)
        ]
        return TopK(*map(torch.cat, zip(*blocks, strict=True)))
    # The margin covers the rounding of a float32 sum, so that pruning stays exact.
    bounds = _array(torch.linalg.vector_norm(queries, dim=1)) * (1.0001 + 4e-7 * queries.size(1))
    lists = _empty_lists(len(queries), k, np.dtype(np.float32))
    run_kernel(
        cpu_topk.select_dot,
        _array(queries),
        bounds,
        catalogue.arrays,
        eligible.arrays(users),
        eligible.caps,
        lists,
        torch.get_num_threads(),
        work=(len(queries) - 1) * catalogue.arrays[0].size,
    )
    return _finished(lists, users)


def _on_gpu(
    tile: Tensor, k: int, users: Tensor, eligible: Eligible, candidates: Tensor | None = None
) -> TopK:
    if candidates is not None:
        candidates = candidates.to(tile.device, torch.int64)
    scores, items = gpu_topk.select(tile, k, candidates, *eligible.on(tile.device, users))
    items.masked_fill_(scores == -torch.inf, PADDING)
    short = 0, k - scores.size(1)
    lists = F.pad(scores, short, value=-torch.inf), F.pad(items, short, value=PADDING)
    scores, items = (part.to(users.device) for part in lists)
    _refuse_nan(_array(scores[:, 0].isnan()), users)
    return TopK(scores, items)


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _empty_lists(num_users: int, k: int, dtype: np.dtype) -> cpu_topk.Lists:
    shape = num_users, k
    return np.full(shape, -np.inf, dtype), np.full(shape, PADDING), np.zeros(num_users, bool)


def _finished(lists: cpu_topk.Lists, users: Tensor) -> TopK:
    scores, items, has_nan = lists
    _refuse_nan(has_nan, users)
    return TopK(torch.from_numpy(scores).to(users.device), torch.from_numpy(items).to(users.device))


def _refuse_nan(has_nan: np.ndarray, users: Tensor) -> None:
    if has_nan.any():
        raise ValueError(
            f"the model gives NaN scores, first at user index {users[has_nan.argmax()]}; check its "
            "weights and input features for NaN, or train it with a lower learning rate"
        )
