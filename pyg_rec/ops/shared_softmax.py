"""Sampled softmax over negatives that groups of users share, with its gradient."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_rec.ops.cpu_dense import LANES
from pyg_rec.ops.cpu_softmax import MASKED, softmax_groups
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.product import is_tuned, product
from pyg_rec.ops.rows import Pair, add_rows_
from pyg_rec.ops.threads import run_kernel

_CPU_GROUPS_PER_THREAD = 16  # For each pass. It bounds the buffer of the negatives' gradients.
_MIN_PASS_LOGITS = 1 << 26
_PASS_LOGITS_PER_USER = 256


class Groups(NamedTuple):
    """Groups of users that share negatives. User ``u`` has ``negatives[(u + offset) // size]``.

    Every row of ``negatives`` has at least one user, and is sorted in ascending order.
    """

    negatives: Tensor
    size: int
    offset: int = 0


def shared_softmax(
    z_user: Tensor, z_item: Tensor, positives: SparseMatrix, groups: Groups, scale: float = 1.0
) -> Tensor:
    r""":math:`\sum_{u,i} P_{ui} (\mathrm{logsumexp}_j \, s_{uj} - s_{ui})`.

    Here :math:`s` is ``scale`` times the dot product, and :math:`j` runs over the negatives of the
    user's group, except the user's own positives. If none is left, the logsumexp counts as 0.
    """
    return _SharedSoftmax.apply(z_user, z_item, positives, groups, scale)


class _SharedSoftmax(torch.autograd.Function):
    """Computes the gradient in the forward pass, so that no logits are saved."""

    @staticmethod
    def forward(
        ctx: Any,
        z_user: Tensor,
        z_item: Tensor,
        positives: SparseMatrix,
        groups: Groups,
        scale: float,
    ) -> Tensor:
        z = z_user.detach(), z_item.detach()
        grads = product(positives, z_item, alpha=-1.0), product(positives.t(), z_user, alpha=-1.0)
        loss = scale * (grads[0] * z_user).sum(1).sum()  # BLAS's sum varies with its threads.
        add_negatives = _by_kernel if is_tuned(positives, z_user) else _in_batches
        loss += add_negatives(z, positives, groups, scale, grads)
        ctx.save_for_backward(*grads)
        ctx.scale = scale
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        factor = ctx.scale * grad
        return *(part * factor for part in ctx.saved_tensors), None, None, None


def _by_kernel(
    z: Pair, positives: SparseMatrix, groups: Groups, scale: float, grads: Pair
) -> Tensor:
    """Return the logsumexp term, and add its gradient, divided by ``scale``, to ``grads``."""
    (num_users, width), negatives = z[0].shape, groups.negatives.contiguous()
    if extra := -width % LANES:
        wide = [F.pad(part, (0, extra)) for part in (*z, *grads)]
        loss = _by_kernel((wide[0], wide[1]), positives, groups, scale, (wide[2], wide[3]))
        for grad, padded in zip(grads, wide[2:], strict=True):
            grad.copy_(padded[:, :width])
        return loss
    starts = (torch.arange(len(negatives) + 1) * groups.size - groups.offset).clamp_(0, num_users)
    losses = torch.empty(len(negatives), dtype=torch.float64)
    per_pass = min(_CPU_GROUPS_PER_THREAD * torch.get_num_threads(), len(negatives))
    buffer = z[0].new_empty(per_pass, negatives.size(1), width)
    tables = z[0].contiguous().numpy(), z[1].contiguous().numpy()
    for first in range(0, len(negatives), per_pass):
        drawn = negatives[first : first + per_pass]
        run_kernel(
            softmax_groups,
            tables,
            positives.csr.numpy(),
            drawn.numpy(),
            starts[first : first + per_pass + 1].numpy(),
            float(scale),
            (losses[first:].numpy(), grads[0].numpy(), buffer.numpy()),
            work=(len(drawn) - 1) * groups.size * buffer[0].numel(),
        )
        add_rows_(grads[1], drawn.flatten(), buffer[: len(drawn)].flatten(0, 1))
    return losses.sum().float()


def _in_batches(
    z: Pair, positives: SparseMatrix, groups: Groups, scale: float, grads: Pair
) -> Tensor:
    """Do what ``_by_kernel`` does, in batched products of fixed shapes, with no GPU sync.

    A pass holds a bounded number of logits for each user, so the number of passes does not grow
    with the users.
    """
    (z_user, z_item), (negatives, size, offset) = z, groups
    (num_groups, count), width = negatives.shape, z_user.size(1)
    layout = memoized(
        positives.csr.values,
        ("layout", num_groups, count, size, offset, z_user.dtype),
        lambda: _layout(positives, groups, z_user.dtype),
        positives.csr.columns,
    )
    # The copies of a repeated negative are merged into the first, so that one search masks all.
    keys = (layout.group_keys + negatives).view(-1)
    firsts = torch.searchsorted(keys, keys)
    copies = z_user.new_zeros(len(keys)).index_add_(0, firsts, layout.ones)
    slots = torch.searchsorted(keys, layout.positive_keys).clamp_(max=len(keys) - 1)
    own_cells = (layout.positive_cells + slots).masked_fill_(
        keys.take(slots) != layout.positive_keys, -1
    )

    padding = offset, num_groups * size - offset - len(z_user)
    users = F.pad(z_user, (0, 0, *padding)).view(-1, size, width)
    grad_users, losses = torch.empty_like(users), torch.empty_like(layout.shares)
    passes = min(-(-count // _PASS_LOGITS_PER_USER), -(-size * len(keys) // _MIN_PASS_LOGITS))
    per_pass = -(-num_groups // passes)
    # A positive that is not among a pass's negatives masks the spare last cell instead.
    cells = users.new_empty(per_pass * size * count + 1)
    wholes = negatives, copies.log_().view(-1, 1, count), users, layout.shares, grad_users, losses
    parts = zip(*(whole.split(per_pass) for whole in wholes), strict=True)
    for done, (drawn, log_copies, queries, shares, grad, loss) in enumerate(parts):
        z_negative = F.embedding(drawn, z_item)
        logits = cells.as_strided((len(drawn), size, count), (size * count, count, 1))
        torch.baddbmm(log_copies, queries, z_negative.mT, alpha=scale, out=logits)
        marks = (own_cells - done * per_pass * size * count).clamp_(-1, len(cells) - 1)
        cells.index_fill_(0, marks, MASKED)
        peaks = logits.amax(2, keepdim=True)
        sums = logits.sub_(peaks).exp_().sum(2, keepdim=True)
        weights = shares * (peaks > MASKED)
        torch.mul(weights, peaks.add_(sums.log()), out=loss)
        torch.bmm(logits, z_negative, out=grad).mul_(weights.div_(sums))
        grad_negative = torch.bmm(logits.mT, queries * weights)
        grads[1].index_add_(0, drawn.flatten(), grad_negative.flatten(0, 1))
    grads[0].add_(grad_users.flatten(0, 1)[offset : offset + len(z_user)])
    return losses.sum()


class _Layout(NamedTuple):
    """Tensors that are reused while the negatives change. A key encodes a (group, item) pair."""

    group_keys: Tensor
    ones: Tensor  # One for each negative.
    positive_keys: Tensor
    positive_cells: Tensor  # Add the matching negative's position to get the logit to mask.
    shares: Tensor  # Each user's total weight in the loss.


def _layout(positives: SparseMatrix, groups: Groups, dtype: torch.dtype) -> _Layout:
    (negatives, size, offset), (rows, items) = groups, positives.indices()
    (num_groups, count), num_items, rows = negatives.shape, positives.shape[1], rows + offset
    values, group_of = positives.csr.values.to(dtype), rows // size
    return _Layout(
        torch.arange(num_groups, device=rows.device)[:, None] * num_items,
        values.new_ones(num_groups * count),
        group_of * num_items + items,
        (rows - group_of) * count,
        values.new_zeros(num_groups * size).index_add_(0, rows, values).view(-1, size, 1),
    )
