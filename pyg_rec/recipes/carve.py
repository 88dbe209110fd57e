"""Hold part of a graph out, in the way that suits it."""

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import (
    EDGE,
    graph_size,
    is_ordered,
    keep_edges,
    negative_pairs,
    positive_pairs,
    with_labels,
)
from pyg_rec.data.matrices import pair_matrix, seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.transforms import RandomSplit, TimeSplit

VALIDATION_SHARE = 0.1
_MIN_VALIDATION_PAIRS = 10


def carve(graph: HeteroData, share: float, seed: int) -> tuple[HeteroData, HeteroData]:
    """(train, held out): each user's latest edges if the graph is ordered, else random ones."""
    if is_ordered(graph):
        train, held, _ = TimeSplit(val=share, test=0.0, per_user=True)(graph)
    else:
        train, held, _ = RandomSplit(val=share, test=0.0, seed=seed, per_user=True)(graph)
    return train, held


def carve_validation(graph: HeteroData, seed: int) -> tuple[HeteroData, HeldOut] | None:
    """A smaller training graph and what it lacks, or ``None`` if that is too little to judge by."""
    size = graph_size(graph)
    train, held = carve(keep_edges(graph, slice(None)), VALIDATION_SHARE, seed)
    truth = pair_matrix(positive_pairs(held), size)
    if truth.num_entries < _MIN_VALIDATION_PAIRS:
        return None
    # The graph's own supervision may differ from its edges, and stays as it was but for the carve.
    ones = positive_pairs(graph)
    train = with_labels(train, ones[:, ~truth.contains(*ones)], negative_pairs(graph))
    nothing = pair_matrix(graph[EDGE].edge_index[:, :0], size)
    return train, HeldOut(truth, seen_matrix(train), nothing)
