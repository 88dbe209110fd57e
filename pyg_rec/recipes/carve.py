"""Hold part of a graph out, in the way that suits it."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import index_to_mask

from pyg_rec._random import generator_for
from pyg_rec.data.graph import (
    EDGE,
    graph_size,
    negative_pairs,
    positive_pairs,
    positives_are_edges,
    predicts_future,
    with_labels,
    without_labels,
)
from pyg_rec.data.matrices import pair_matrix, seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.transforms import RandomSplit, TimeSplit

VALIDATION_SHARE = 0.1
_MIN_VALIDATION_PAIRS = 10
# Each is ranked against every item after every epoch. More would hardly sharpen a mean.
_MAX_VALIDATION_USERS = 100_000


def carve(graph: HeteroData, share: float, seed: int) -> tuple[HeteroData, HeteroData]:
    """(train, held out): each user's latest edges if the future is the aim, else random ones."""
    if predicts_future(graph):
        train, held, _ = TimeSplit(val=share, test=0.0, per_user=True)(graph)
    else:
        train, held, _ = RandomSplit(val=share, test=0.0, seed=seed, per_user=True)(graph)
    return train, held


def carve_validation(graph: HeteroData, seed: int) -> tuple[HeteroData, HeldOut] | None:
    """A smaller training graph and what it lacks, or ``None`` if that is too little to judge by."""
    size = graph_size(graph)
    train, held = carve(without_labels(graph), VALIDATION_SHARE, seed)
    pairs = positive_pairs(held)
    if pairs.size(1) < _MIN_VALIDATION_PAIRS:
        return None
    # The graph's own supervision may differ from its edges, and stays as it was but for the carve.
    ones = train[EDGE].edge_index
    if not positives_are_edges(graph):
        ones = positive_pairs(graph)
        ones = ones[:, ~pair_matrix(pairs, size).contains(*ones)]
    train = with_labels(train, ones, negative_pairs(graph))
    truth = pair_matrix(_of_few_users(pairs, size[0], seed), size)
    return train, HeldOut(truth, seen_matrix(train), pair_matrix(pairs[:, :0], size))


def _of_few_users(pairs: Tensor, num_users: int, seed: int) -> Tensor:
    users = index_to_mask(pairs[0], num_users).nonzero().flatten()
    drawn = torch.randperm(len(users), generator=generator_for(seed))[:_MAX_VALIDATION_USERS]
    return pairs[:, index_to_mask(users[drawn], num_users)[pairs[0]]]
