"""Losses on the logits of positive and negative (user, item) pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_count, check_number


def bpr_loss(pos: Tensor, neg: Tensor) -> Tensor:
    r"""Compute the Bayesian personalised ranking (BPR) loss.

    From `BPR: Bayesian Personalized Ranking from Implicit Feedback
    <https://arxiv.org/abs/1205.2618>`_. It is the mean over all negatives of

    .. math::
        -\log \sigma(\mathrm{pos} - \mathrm{neg})

    Args:
        pos: The logits of the positive pairs, of shape ``[B]``.
        neg: The logits of the same users' negatives, of shape ``[B]`` or ``[B, M]``.

    Returns:
        A scalar tensor.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import bpr_loss
        >>> bpr_loss(torch.tensor([2.0]), torch.tensor([2.0]))  # A tie costs log 2.
        tensor(0.6931)
    """
    return F.softplus(_margins(pos, neg)).mean()


def binary_loss(pos: Tensor, neg: Tensor, *, pooled: bool = False) -> Tensor:
    r"""Compute the binary cross-entropy, with label 1 for positives and 0 for negatives.

    .. math::
        -\mathrm{mean} \log \sigma(\mathrm{pos}) - \mathrm{mean} \log(1 - \sigma(\mathrm{neg}))

    Args:
        pos: The logits of the positive pairs, of any shape.
        neg: The logits of the negative pairs, of any shape. There may be more or fewer of them.
        pooled: Take one mean over all pairs, as in `Neural Collaborative Filtering
            <https://arxiv.org/abs/1708.05031>`_, instead of adding the two means.

    Returns:
        A scalar tensor.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import binary_loss
        >>> pos, neg = torch.zeros(2), torch.zeros(2, 4)  # Each pair costs log 2.
        >>> binary_loss(pos, neg), binary_loss(pos, neg, pooled=True)
        (tensor(1.3863), tensor(0.6931))
    """
    if pooled:
        return F.softplus(torch.cat([-pos.flatten(), neg.flatten()])).mean()
    return _mean_or_zero(F.softplus(-pos)) + _mean_or_zero(F.softplus(neg))


def softmax_loss(pos: Tensor, neg: Tensor, *, temperature: float = 1.0) -> Tensor:
    r"""Compute the sampled softmax loss: the cross-entropy of each positive among its negatives.

    It is the mean over the batch of

    .. math::
        -\log \frac{e^{\mathrm{pos} / t}}{e^{\mathrm{pos} / t} + \sum_m e^{\mathrm{neg}_m / t}}

    Args:
        pos: The logits of the positive pairs, of shape ``[B]``.
        neg: The logits of the same users' negatives, of shape ``[B]`` or ``[B, M]``.
        temperature: The temperature :math:`t` that divides all logits.

    Returns:
        A scalar tensor.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import softmax_loss
        >>> softmax_loss(torch.zeros(1), torch.zeros(1, 9))  # A tie of ten items costs log 10.
        tensor(2.3026)
    """
    check_number("temperature", temperature)
    # The positive's own margin, 0, keeps a row finite even if all its negatives are -inf.
    return F.pad(_margins(pos, neg) / temperature, (1, 0)).logsumexp(dim=1).mean()


def warp_loss(
    pos: Tensor, neg: Tensor, *, num_items: int | None = None, margin: float = 1.0
) -> Tensor:
    r"""Compute the weighted approximate-rank pairwise (WARP) loss.

    From "WSABIE: Scaling Up to Large Vocabulary Image Annotation" (Weston et al. 2011). A negative
    violates the margin if its logit is above ``pos - margin``. With :math:`\mathrm{neg}` the first
    such negative and :math:`r` the positive's estimated rank, the loss is the batch mean of

    .. math::
        \log(1 + r) \, (\mathrm{margin} - \mathrm{pos} + \mathrm{neg})

    A positive with no violating negative contributes 0.

    Args:
        pos: The logits of the positive pairs, of shape ``[B]``.
        neg: The logits of the same users' negatives, of shape ``[B]`` or ``[B, M]``.
        num_items: The size of the catalogue, which ``fit`` supplies. The rank is the fraction of
            the negatives that violate the margin, times ``num_items - 1``. If this is ``None``,
            the rank is the number of violating negatives.
        margin: How far a positive should score above each of its negatives.

    Returns:
        A scalar tensor.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import warp_loss
        >>> pos, neg = torch.tensor([2.0]), torch.tensor([[0.0, 2.0]])
        >>> warp_loss(pos, neg)  # One violation, of size 1, costs log 2.
        tensor(0.6931)
    """
    check_number("margin", margin, zero=True)
    hinges = (margin + _margins(pos, neg)).relu()
    violating = hinges > 0
    rank = violating.sum(1).to(hinges.dtype)
    if num_items is not None:
        check_count("num_items", num_items)
        rank = rank * ((num_items - 1) / hinges.size(1))
    first = violating.byte().argmax(1, keepdim=True)
    # The term that is multiplied by 0 carries any NaN score into the loss, for the trainer to see.
    return (rank.log1p() * hinges.gather(1, first).squeeze(1) + 0 * hinges.detach().sum(1)).mean()


def l2_loss(*vectors: Tensor, batch_size: int | None = None) -> Tensor:
    """Compute an L2 penalty: half the sum of squares, divided by the batch size.

    LightGCN applies it to the layer-0 embeddings of a batch's users, positives and negatives.

    Args:
        *vectors: The tensors to penalise, each of any shape.
        batch_size: The divisor. By default it is the length of the first tensor.

    Returns:
        A scalar tensor.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import l2_loss
        >>> users, items = torch.ones(2, 3), torch.full((2, 3), 2.0)
        >>> l2_loss(users, items)  # (6 + 24) / 2, over a batch of 2.
        tensor(7.5000)
    """
    if not vectors:
        raise ValueError("l2_loss needs at least one tensor to penalise, got none")
    if batch_size is not None:
        check_count("batch_size", batch_size, minimum=0)
    total = torch.stack([rows.square().sum() for rows in vectors]).sum()
    return total / (2 * max(len(vectors[0]) if batch_size is None else batch_size, 1))


def _mean_or_zero(terms: Tensor) -> Tensor:
    return terms.mean() if terms.numel() else terms.sum()


def _margins(pos: Tensor, neg: Tensor) -> Tensor:
    """Return how far each negative scores above its positive, of shape [B, M]."""
    if pos.dim() != 1 or neg.dim() not in (1, 2) or len(neg) != len(pos) or neg.numel() == 0:
        raise ValueError(
            "pos must have shape [B] and neg must have shape [B] or [B, M], with B and M at "
            f"least 1, got {list(pos.shape)} and {list(neg.shape)}"
        )
    return (neg if neg.dim() == 2 else neg.unsqueeze(1)) - pos.unsqueeze(1)
