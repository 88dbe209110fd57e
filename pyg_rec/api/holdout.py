"""Test sets: one that is held out of a graph, or the user's own, matched to a training graph."""

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    USER,
    Task,
    has_log,
    is_ordered,
    predicts_future,
)
from pyg_rec.data.ids import IdMap
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.evaluation.held_out import HeldOut, align
from pyg_rec.recipes.holdout import has_leading_events, hold_out_share
from pyg_rec.transforms import LeaveOneOutSplit

TEST_SHARE = 0.2


def hold_out(graph: HeteroData, protocol: str, seed: int) -> tuple[HeteroData, HeteroData, str]:
    """Return (train, test, a description). They depend on the seed, and never on the recipe."""
    if protocol == "sampled":
        which = "the latest" if is_ordered(graph) else "one random"
        train, _, test = LeaveOneOutSplit(val=False, seed=seed)(graph)
        return train, test, f"{which} interaction of each user"
    which = "the latest" if predicts_future(graph) else "a random"
    train, test = hold_out_share(graph, TEST_SHARE, seed)
    if has_leading_events(graph):
        return train, test, "each user's target events after a random time in their history"
    if has_log(graph) and (predicts_future(graph) or not is_ordered(graph)):
        return train, test, f"{which} {'basket' if 'time' in graph[EDGE] else 'row'} of each user"
    return train, test, f"{which} {TEST_SHARE:.0%} of each user's interactions"


def aligned_test(
    train: HeteroData, test: HeteroData, name: str = "test", *, val: HeteroData | None = None
) -> HeldOut:
    """Align ``test`` as ``evaluate`` would, so that errors and warnings come before any fit.

    The pairs of ``val`` are not ranked, whether it is a split's graph or a table of its own.
    """
    fitted_to = IdMap.of(train, USER), IdMap.of(train, ITEM), seen_matrix(train)
    task = Task.of(train)
    earlier = None if val is None or val is test else align(val, *fitted_to, "val", task=task).truth
    return align(test, *fitted_to, name, earlier, task, train)
