"""Gather rows of a table, with a backward pass that does not sort them as torch's does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_rec.ops.cpu_product import scatter_rows
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.tracing import is_traced

Pair = tuple[Tensor, Tensor]  # (users, items)

_MANY_ROWS = 512  # With fewer rows, a custom autograd function costs more than torch's sort.


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """``table.index_select(0, rows)``."""
    plain = is_traced() or not (table.is_cpu and table.requires_grad)
    if plain or rows.numel() < _MANY_ROWS:
        return table.index_select(0, rows)
    return _TakeRows.apply(table, rows)


def are_few(rows: Sequence[Tensor], sizes: Sequence[int]) -> bool:
    """Return whether computing only these rows of each table is faster than computing all.

    They must be under a third of all rows, since a batch favours the nodes with the most edges.
    """
    return 3 * sum(map(len, rows)) < sum(sizes)


def add_rows_(table: Tensor, rows: Tensor, values: Tensor, alpha: float = 1.0) -> Tensor:
    """``table.index_add_(0, rows, values, alpha=alpha)``, for ``rows`` that are in range."""
    tuned = table.is_cpu and table.dim() == 2 and table.dtype == values.dtype == torch.float32
    if not tuned or (torch.is_grad_enabled() and values.requires_grad):
        return table.index_add_(0, rows, values, alpha=alpha)
    sources = values.detach().contiguous().numpy()
    scatter_rows(table.numpy(), rows.long().contiguous().numpy(), sources, alpha)
    return table


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.shape = table.shape
        return table.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        zeros = on_huge_pages(grad.new_empty(ctx.shape)).zero_()
        return add_rows_(zeros, ctx.saved_tensors[0], grad), None
