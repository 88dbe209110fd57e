"""Hold out part of a graph for validation, by time or at random as suits the data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyg_rec.data.graph import (
    EDGE,
    Task,
    graph_size,
    has_log,
    is_ordered,
    negative_pairs,
    positive_pairs,
    positives_are_edges,
    predicts_future,
    with_labels,
    without_labels,
)
from pyg_rec.data.matrices import pair_matrix, seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.scoring.fallback import Fallback

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

VALIDATION_SHARE = 0.1
_MIN_VALIDATION_PAIRS = 10
# Each is ranked against every item after every epoch. More would hardly sharpen a mean.
_MAX_VALIDATION_USERS = 100_000


def hold_out_share(graph: HeteroData, share: float, seed: int) -> tuple[HeteroData, HeteroData]:
    """Return (train, held out), with each user's latest edges or else random ones held out.

    The latest are held out if the task is to predict the future. A graph that keeps its event log
    is measured on what comes next, so the end of each user's log is held out, whatever ``share``
    is.
    """
    from pyg_rec.transforms import LeaveOneOutSplit, RandomSplit, TimeSplit
    from pyg_rec.transforms.log_split import split_before_last_target

    if has_leading_events(graph):
        return split_before_last_target(without_labels(graph), seed)
    if has_log(graph) and (predicts_future(graph) or not is_ordered(graph)):
        train, _, held = LeaveOneOutSplit(val=False, seed=seed)(graph)
    elif predicts_future(graph):
        train, held, _ = TimeSplit(val=share, test=0.0, per_user=True)(graph)
    else:
        train, held, _ = RandomSplit(val=share, test=0.0, seed=seed, per_user=True)(graph)
    return train, held


def has_leading_events(graph: HeteroData) -> bool:
    """Return whether events that are not targets, such as views, come before the targets."""
    return predicts_future(graph) and not all(Task.of(graph).target_flags)


def validation_split(graph: HeteroData, seed: int) -> tuple[HeteroData, HeldOut] | None:
    """Return a smaller training graph and the held-out pairs, or ``None`` if those are too few."""
    size = graph_size(graph)
    train, held = hold_out_share(without_labels(graph), VALIDATION_SHARE, seed)
    pairs = positive_pairs(held)
    if pairs.size(1) < _MIN_VALIDATION_PAIRS:
        return None
    # The graph's own supervision may differ from its edges, and stays as it was but for the split.
    ones = train[EDGE].edge_index
    if not positives_are_edges(graph):
        ones = positive_pairs(graph)
        ones = ones[:, ~pair_matrix(pairs, size).contains(*ones)]
    train = with_labels(train, ones, negative_pairs(graph))
    seen, nothing, repeats = (
        seen_matrix(train),
        pair_matrix(pairs[:, :0], size),
        Task.of(graph).repeats,
    )
    held_out = HeldOut(
        pair_matrix(pairs, size), nothing if repeats else seen, nothing, fallback=Fallback(seen)
    )
    return train, held_out.of_few_users(_MAX_VALIDATION_USERS, seed)
