"""Detect a model that has kept held-out pairs from the graph that it was built with."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from pyg_rec.data.graph import EDGE
from pyg_rec.ops.matrix import SparseMatrix

_MIN_PAIRS, _SAMPLE = 10, 1000
_SHARE = 0.9
_TORCHS_OWN = set(vars(nn.Module()))


def leak_in(model: nn.Module, held_out: SparseMatrix, name: str) -> str | None:
    """Return a message if an attribute of ``model`` holds most pairs. Closures are not searched."""
    if held_out.num_entries < _MIN_PAIRS:
        return None
    users, items = held_out.indices()[:, :: max(held_out.num_entries // _SAMPLE, 1)].cpu()
    num_users, nodes = held_out.shape[0], sum(held_out.shape)
    # Items may be numbered after the users, and either side may come first.
    layouts = [(users, items + shift) for shift in (0, num_users)]
    layouts += [pairs[::-1] for pairs in layouts]
    for path, module in model.named_modules():
        kept = vars(module) | module._buffers | module._parameters
        kept = {name: value for name, value in kept.items() if name not in _TORCHS_OWN}
        vectors = {name: v for name, v in kept.items() if _is_index(v) and v.dim() == 1}
        for (one, rows), (other, columns) in combinations(vectors.items(), 2):
            if len(rows) == len(columns):
                kept[f"{one} with {other}"] = torch.stack([rows.cpu(), columns.cpu()])
        for attribute, value in kept.items():
            for rows, columns in _edge_lists(value, held_out.shape):
                keys = rows.long().cpu() * nodes + columns.long().cpu()
                if any(
                    torch.isin(a * nodes + b, keys).float().mean() >= _SHARE for a, b in layouts
                ):
                    return (
                        f"model.{path}{'.' * bool(path)}{attribute} holds the {name} pairs, so "
                        "held-out data leaks into training; read the edges from the graph that "
                        "is passed to forward, or pass a function that builds the model from "
                        "the training graph"
                    )
    return None


def _is_index(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64)


def _edge_lists(value: Any, size: tuple[int, int], depth: int = 2) -> Iterator[Tensor]:
    from torch_geometric.data import HeteroData

    shapes = size, size[::-1], (sum(size),) * 2  # The shapes of a dense adjacency.
    if isinstance(value, HeteroData):
        value = value[EDGE].get("edge_index") if EDGE in value.edge_types else None
    if isinstance(value, Mapping | list | tuple) and depth:
        for part in value.values() if isinstance(value, Mapping) else value[:16]:
            yield from _edge_lists(part, size, depth - 1)
    elif hasattr(value, "coo"):  # torch-sparse's.
        yield torch.stack(value.coo()[:2])
    elif issparse(value):
        yield torch.from_numpy(np.stack(value.nonzero()))
    elif isinstance(value, Tensor) and not value.requires_grad and value.dim() == 2:
        if value.layout != torch.strided:
            yield value.to_sparse_coo().coalesce().indices()
        elif 2 in value.shape and _is_index(value):
            yield value if len(value) == 2 else value.T
        elif value.shape in shapes and 2 * value.count_nonzero() < value.numel():
            yield value.nonzero().T
