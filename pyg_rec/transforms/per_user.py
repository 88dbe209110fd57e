"""Hold out the end of each user's interactions."""

from fractions import Fraction

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, USER
from pyg_rec.ops.sorting import places_from_end


def user_degrees(graph: HeteroData) -> Tensor:
    return graph[EDGE].edge_index[0].bincount(minlength=graph[USER].num_nodes)


def tail_masks(
    graph: HeteroData, order: Tensor, num_val: Tensor, num_test: Tensor
) -> tuple[Tensor, Tensor]:
    """Mask each user's last ``num_test`` edges in ``order``, and the ``num_val`` before them."""
    users = graph[EDGE].edge_index[0]
    from_end = places_from_end(users, order, len(num_test))
    in_test, held = (from_end <= count.int()[users] for count in (num_test, num_val + num_test))
    return held & ~in_test, in_test


def share_counts(
    degrees: Tensor, val: float, test: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """How many validation and test edges each user gives, keeping at least one for training.

    Rounding each user alone would hold out nothing from users with a few edges. So what
    rounding takes from one user is carried to the next, in an order that ``generator`` draws.
    """
    val_share, test_share = _fraction(val), _fraction(test)
    num_held, num_test = torch.zeros_like(degrees), torch.zeros_like(degrees)
    if total := val_share + test_share:
        users = torch.randperm(len(degrees), generator=generator)
        users = users[degrees[users] > 1]
        num_held[users] = _apportion(degrees[users], total).minimum(degrees[users] - 1)
        num_test[users] = _apportion(num_held[users], test_share / total)
    return num_held - num_test, num_test


def _fraction(share: float | Fraction) -> Fraction:
    """Exact, so that a tenth of 30 is 3, and small enough to multiply in int64."""
    return Fraction(float(share)).limit_denominator(10**8)


def _apportion(counts: Tensor, share: Fraction) -> Tensor:
    """``share`` of each count, rounded up or down so that the running total stays nearest."""
    numerator, denominator = _fraction(share).as_integer_ratio()
    totals = (counts.cumsum(0) * numerator + denominator // 2) // denominator
    return totals.diff(prepend=totals.new_zeros(1))
