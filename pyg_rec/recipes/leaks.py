"""Whether a model has kept held-out pairs from the graph that it was built with."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE
from pyg_rec.ops.matrix import SparseMatrix

_MIN_PAIRS, _SAMPLE = 10, 1000
_SHARE = 0.9


def leak_in(model: nn.Module, held_out: SparseMatrix, name: str) -> str | None:
    """A message, if an attribute of ``model`` has most of the pairs. A closure cannot be seen."""
    if held_out.num_entries < _MIN_PAIRS:
        return None
    users, items = held_out.indices()[:, :: max(held_out.num_entries // _SAMPLE, 1)].cpu()
    num_users, nodes = held_out.shape[0], sum(held_out.shape)
    # Items may be numbered after the users, and either side may come first.
    layouts = [(users, items + shift) for shift in (0, num_users)]
    layouts += [pairs[::-1] for pairs in layouts]
    for path, module in model.named_modules():
        for attribute, value in (vars(module) | module._buffers).items():
            if attribute in ("_buffers", "_parameters", "_modules"):
                continue
            for rows, columns in _edge_lists(value, held_out.shape):
                keys = rows.long().cpu() * nodes + columns.long().cpu()
                if any(
                    torch.isin(a * nodes + b, keys).float().mean() >= _SHARE for a, b in layouts
                ):
                    return (
                        f"model.{path}{'.' * bool(path)}{attribute} holds the {name} pairs, so "
                        "the model sees what it is measured on; read the edges from the graph "
                        "that forward is given, or pass a function that builds the model from "
                        "the training graph"
                    )
    return None


def _edge_lists(value: object, size: tuple[int, int], depth: int = 2) -> Iterator[Tensor]:
    shapes = size, size[::-1], (sum(size),) * 2  # The shapes of a dense adjacency.
    if isinstance(value, HeteroData):
        value = value[EDGE].get("edge_index") if EDGE in value.edge_types else None
    if isinstance(value, Mapping | list | tuple) and depth:
        for part in value.values() if isinstance(value, Mapping) else value[:16]:
            yield from _edge_lists(part, size, depth - 1)
    elif hasattr(value, "coo"):  # torch-sparse's.
        yield torch.stack(value.coo()[:2])
    elif isinstance(value, Tensor) and value.dim() == 2 and not value.is_meta:
        if value.layout != torch.strided:
            yield value.to_sparse_coo().coalesce().indices()
        elif len(value) == 2 and not value.is_floating_point():
            yield value
        elif value.shape in shapes and 2 * value.count_nonzero() < value.numel():
            yield value.nonzero().T
