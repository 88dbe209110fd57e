"""The L2 term on a batch's rows of the embedding tables, with a hand-written gradient.

Autograd would build a table of zeros for each table, add the rows to it, and add that to the
gradient. Here the rows go straight into the gradient, as an optimizer's weight decay does.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from pyg_rec.ops.rows import add_rows_


def has_gradient_hooks(parameter: Tensor) -> bool:
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def can_decay(table: Tensor) -> bool:
    """Whether the table's gradient can bypass autograd without skipping a hook or a parent."""
    return table.is_leaf and not has_gradient_hooks(table)


class RowDecay:
    """Half of ``weight`` times the squares of ``table[nodes]``, summed over the pairs given."""

    @torch.no_grad()
    def __init__(self, parts: Iterable[tuple[Tensor, Tensor]], weight: float) -> None:
        self._weight, self._few, self._many = weight, [], []
        gathered = []
        for table, nodes in parts:
            if nodes.size(0) < table.size(0):
                gathered.append(table.index_select(0, nodes))
                self._few.append((table, nodes, gathered[-1]))
            else:  # Counted with no bincount, which would wait for a GPU.
                counts = nodes.new_zeros(table.size(0)).index_add_(0, nodes, torch.ones_like(nodes))
                counts = counts.to(table.dtype).unsqueeze(1)
                gathered.append(table * counts.sqrt())
                self._many.append((table, counts))
        norms = torch.stack(torch._foreach_norm(gathered))
        self.squares = norms.dot(norms)

    @torch.no_grad()
    def add_to_gradients(self) -> None:
        for table, nodes, rows in self._few:
            if table.requires_grad:
                add_rows_(_gradient(table), nodes, rows, self._weight)
        for table, counts in self._many:
            if table.requires_grad:
                _gradient(table).addcmul_(table, counts, value=self._weight)


def _gradient(table: Tensor) -> Tensor:
    if table.grad is None:
        table.grad = torch.zeros_like(table)
    return table.grad
