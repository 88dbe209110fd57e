"""Losses on logits: ``pos`` is [B], and ``neg`` is [B] or [B, M] for the same users."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_count, check_number


def bpr_loss(pos: Tensor, neg: Tensor) -> Tensor:
    r"""The mean of :math:`-\log \sigma(pos - neg)`."""
    return F.softplus(_margins(pos, neg)).mean()


def binary_loss(pos: Tensor, neg: Tensor, *, pooled: bool = False) -> Tensor:
    r"""The mean of :math:`-\log \sigma(pos)` plus the mean of :math:`-\log(1 - \sigma(neg))`.

    The two may differ in length. ``pooled`` takes one mean over all pairs, as NCF does.
    """
    if pooled:
        return F.softplus(torch.cat([-pos.flatten(), neg.flatten()])).mean()
    return _mean_or_zero(F.softplus(-pos)) + _mean_or_zero(F.softplus(neg))


def softmax_loss(pos: Tensor, neg: Tensor, *, temperature: float = 1.0) -> Tensor:
    r"""Sampled softmax: the mean of :math:`-pos/t + \mathrm{logsumexp}([pos, neg]/t)`."""
    check_number("temperature", temperature)
    # The positive's own margin, 0, keeps a row finite even if all its negatives are -inf.
    return F.pad(_margins(pos, neg) / temperature, (1, 0)).logsumexp(dim=1).mean()


def warp_loss(
    pos: Tensor, neg: Tensor, *, num_items: int | None = None, margin: float = 1.0
) -> Tensor:
    """A hinge on the first negative that comes within ``margin``, times log(1 + rank).

    The rank is the share of the M negatives that do so, times ``num_items - 1``. Without
    ``num_items`` it is their count; ``fit`` supplies the graph's.
    """
    check_number("margin", margin, zero=True)
    hinges = (margin + _margins(pos, neg)).relu()
    violating = hinges > 0
    rank = violating.sum(1).to(hinges.dtype)
    if num_items is not None:
        check_count("num_items", num_items)
        rank = rank * ((num_items - 1) / hinges.size(1))
    first = violating.byte().argmax(1, keepdim=True)
    # The product keeps a NaN score in the loss, where the trainer can see it.
    return (rank.log1p() * hinges.gather(1, first).squeeze(1) + 0 * hinges.detach().sum(1)).mean()


def l2_loss(*vectors: Tensor, batch_size: int | None = None) -> Tensor:
    """Half the sum of squares over the batch size, which defaults to the first tensor's length.

    LightGCN applies it to the layer-0 vectors of a batch's users, positives and negatives.
    """
    if not vectors:
        raise ValueError("l2_loss needs at least one tensor")
    if batch_size is not None:
        check_count("batch_size", batch_size, minimum=0)
    total = torch.stack([rows.square().sum() for rows in vectors]).sum()
    return total / (2 * max(len(vectors[0]) if batch_size is None else batch_size, 1))


def _mean_or_zero(terms: Tensor) -> Tensor:
    return terms.mean() if terms.numel() else terms.sum()


def _margins(pos: Tensor, neg: Tensor) -> Tensor:
    """[B, M]: how far each negative scores above its positive."""
    if pos.dim() != 1 or neg.dim() not in (1, 2) or len(neg) != len(pos) or neg.numel() == 0:
        raise ValueError(
            f"pos must have shape [B] and neg [B] or [B, M], got {list(pos.shape)} and "
            f"{list(neg.shape)}"
        )
    return (neg if neg.dim() == 2 else neg.unsqueeze(1)) - pos.unsqueeze(1)
