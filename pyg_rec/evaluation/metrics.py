"""Metrics of top-k lists. The accuracy ones are defined as PyG's ``LinkPred*`` metrics are."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyg_rec.ops.topk import PADDING

ACCURACY = ("recall", "precision", "ndcg", "hit_ratio", "mrr", "map")
BUILT_IN = (*ACCURACY, "coverage", "popularity", "gini")


def split_name(metric: str) -> tuple[str, int | None]:
    """Return ``("recall", 20)`` for ``"recall@20"``, and ``None`` for a cutoff that is absent."""
    name, at, k = metric.partition("@")
    if at and (not k.isdecimal() or k.startswith("0")):
        raise no_cutoff(metric)
    return name, int(k) if at else None


def no_cutoff(metric: str) -> ValueError:
    name = metric.partition("@")[0]
    return ValueError(f"metric needs a cutoff of at least 1, as in '{name}@20', got {metric!r}")


def accuracy(hits: Tensor, held_out: Tensor, k: int) -> dict[str, Tensor]:
    """Return each list's metrics, from ``hits`` [lists, depth] and its count of held-out items."""
    hits = hits[:, :k].double()
    ranks = torch.arange(1, hits.size(1) + 1, dtype=torch.float64, device=hits.device)
    gains = 1 / torch.log2(ranks + 1)
    found, reachable = hits.sum(1), held_out.clamp(max=k)
    return {
        "recall": found / held_out,
        "precision": found / k,
        "ndcg": hits @ gains / gains.cumsum(0)[reachable - 1],
        "hit_ratio": (found > 0).double(),
        "mrr": (hits / ranks).amax(1),
        "map": (hits * hits.cumsum(1) / ranks).sum(1) / reachable,
    }


def accuracy_at(hits: Tensor, held_out: Tensor, ks: Sequence[int]) -> dict[str, Tensor]:
    """Return ``accuracy`` at each cutoff, under names such as ``"recall@20"``."""
    return {f"{name}@{k}": v for k in ks for name, v in accuracy(hits, held_out, k).items()}


def diversity(exposure: Tensor, degrees: Tensor) -> dict[str, float]:
    """Return the metrics of how many lists each item is in, given its number of users.

    Coverage is the share of the catalogue that is in any list. Popularity is the mean number of
    users of a listed item. Gini is 0 if all items are shown equally, and near 1 if only a few are.
    """
    exposure, num_items = exposure.double(), len(exposure)
    shown = exposure.sum().clamp(min=1)
    centred_ranks = torch.arange(1 - num_items, num_items, 2, device=exposure.device).double()
    return {
        "coverage": float((exposure > 0).double().mean()),
        "popularity": float(exposure @ degrees.double() / shown),
        "gini": float(centred_ranks @ exposure.sort().values / (num_items * shown)),
    }


def exposure_of(lists: Tensor, num_items: int) -> Tensor:
    return torch.bincount(lists[lists != PADDING], minlength=num_items)
