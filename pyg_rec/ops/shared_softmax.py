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

_CPU_GROUPS_PER_THREAD = 16  # In one pass, whose negatives' gradients wait in a buffer.
_MIN_PASS_LOGITS = 1 << 26


class Groups(NamedTuple):
    """User ``u`` has the row ``(u + offset) // size`` of ``negatives``; every row has a user."""

    negatives: Tensor
    size: int
    offset: int = 0


def shared_softmax(
    z_user: Tensor, z_item: Tensor, positives: SparseMatrix, groups: Groups, scale: float = 1.0
) -> Tensor:
    r""":math:`\sum_{u,i} P_{ui} (\mathrm{logsumexp}_j \, s_{uj} - s_{ui})`.

    Here :math:`s` is ``scale`` times the dot product, and :math:`j` runs over the negatives of the
    user's group, less the user's own positives. If that leaves none, the logsumexp counts as 0.
    """
    return _SharedSoftmax.apply(z_user, z_item, positives, groups, scale)


class _SharedSoftmax(torch.autograd.Function):
    """It finds its gradient on the way forward, so that no logit is kept."""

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
        loss = scale * (grads[0].flatten() @ z_user.flatten())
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
    """The negatives' part of the loss. Its gradient, over ``scale``, is added to ``grads``."""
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
    """The same in batched products, whose shapes are fixed and which never wait for a GPU.

    A pass holds at most twice as many logits as the users' vectors have numbers, so the number of
    passes does not grow with the users.
    """
    (z_user, z_item), (negatives, size, offset) = z, groups
    count, padding = negatives.size(1), (offset, len(negatives) * size - offset - len(z_user))
    owners, items, shares = memoized(
        positives.csr.values,
        ("entries", padding, z_user.dtype),
        lambda: _entries(positives, padding, z_user.dtype),
        positives.csr.columns,
    )
    # The copies of a repeated negative are merged into the first, so that one search masks all.
    keys = torch.arange(len(negatives), device=negatives.device)[:, None] * len(z_item)
    negatives = negatives.sort().values
    keys = (keys + negatives).flatten()
    copies = torch.searchsorted(keys, keys, right=True) - torch.searchsorted(keys, keys)
    is_first = F.pad(keys.diff(), (1, 0), value=1) != 0
    log_copies = (copies * is_first).to(z_user.dtype).log().view(-1, 1, count)
    asked = owners // size * len(z_item) + items
    slots = torch.searchsorted(keys, asked).clamp_(max=len(keys) - 1)
    own_cells = torch.where(keys[slots] == asked, owners * count + slots % count, -1)

    users = F.pad(z_user, (0, 0, *padding)).unflatten(0, (-1, size))
    shares, grad_users = shares.view(-1, size, 1), torch.empty_like(users)
    per_pass = -(-max(_MIN_PASS_LOGITS, 2 * users.numel()) // (size * count))
    losses = []
    for first in range(0, len(negatives), per_pass):
        part = slice(first, first + per_pass)
        drawn = negatives[part].flatten()
        rivals = z_item.index_select(0, drawn).unflatten(0, (-1, count))
        # The last cell takes the marks of the entries that are not among these negatives.
        cells = users.new_empty(len(drawn) * size + 1)
        logits = cells[:-1].view(-1, size, count)
        torch.baddbmm(log_copies[part], users[part], rivals.mT, alpha=scale, out=logits)
        marks = (own_cells - first * size * count).clamp_(-1, logits.numel())
        cells.index_fill_(0, marks, MASKED)
        peaks = logits.amax(2, keepdim=True)
        sums = logits.sub_(peaks).exp_().sum(2, keepdim=True)
        weights = shares[part] * (peaks > MASKED)
        losses.append((weights * (peaks + sums.log())).sum())
        weights /= sums
        torch.bmm(logits, rivals, out=grad_users[part]).mul_(weights)
        grads[1].index_add_(0, drawn, (logits.mT @ (users[part] * weights)).flatten(0, 1))
    grads[0].add_(grad_users.flatten(0, 1)[offset : offset + len(z_user)])
    return sum(losses[1:], losses[0])


def _entries(
    positives: SparseMatrix, padding: tuple[int, int], dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Each positive's padded row and its item, and each padded row's share of the loss."""
    owners, items = positives.indices()
    values = positives.csr.values.to(dtype)
    shares = values.new_zeros(positives.shape[0]).index_add_(0, owners, values)
    return owners + padding[0], items, F.pad(shares, padding)
