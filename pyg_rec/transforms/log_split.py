"""Split a graph that keeps its events. Rows are held out, and a basket is never divided."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._random import generator_for
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    USER,
    Task,
    all_rows,
    baskets,
    distinct_pairs,
    from_rows,
    keep_edges,
    pair_keys,
    with_labels,
)

Masks = Callable[[HeteroData], tuple[Tensor, Tensor]]


def split_log(
    graph: HeteroData, held_out: Masks, *, follows_order: bool, cuts_all_users: bool
) -> tuple[HeteroData, HeteroData, HeteroData]:
    """Return (train, val, test). ``held_out`` gets a graph with an edge for each basket.

    With ``follows_order``, a user's events of every type are removed from the held-out basket on.
    """
    task, rows = Task.of(graph), all_rows(graph)
    order, basket = baskets(rows[EDGE])
    rows = keep_edges(rows, order)
    pairs, is_target = rows[EDGE].edge_index, task.is_target(rows[EDGE].kind)
    first = torch.arange(len(order))  # Without repeats, a target follows its pair's first row.
    if not task.repeats:
        keys = pair_keys(pairs, graph[ITEM].num_nodes).where(is_target, -1 - first)
        slots = keys.unique(return_inverse=True)[1]
        first = first.scatter_reduce(0, slots, first, "amin", include_self=False)[slots]
    is_label = is_target & (first == torch.arange(len(order)))
    # A cut at one time for all users also applies to the users who have no target event.
    units = basket.unique() if cuts_all_users else basket[is_label].unique()
    in_val, in_test = held_out(keep_edges(rows, torch.searchsorted(basket, units)))
    part = torch.zeros(len(order), dtype=torch.int64).index_put_((units,), in_val + 2 * in_test)
    part = part[basket]
    if follows_order:
        floor = 3 * pairs[0]  # So that a running maximum starts afresh with each user.
        part = (floor + part).cummax(0).values - floor
    else:
        part = part[first] * is_target
    original = rows[EDGE].row_order.argsort(stable=True)
    train, seen = (from_rows(keep_edges(rows, original[part[original] <= n]), task) for n in (0, 1))
    val, test = (
        distinct_pairs(pairs[:, is_label & (part == n)], graph[ITEM].num_nodes) for n in (1, 2)
    )
    return (
        with_labels(train, train[EDGE].edge_index),
        with_labels(train, val),
        with_labels(seen, test),
    )


def split_before_last_target(graph: HeteroData, seed: int) -> tuple[HeteroData, HeteroData]:
    """Return (train, held out), with each user cut at a random moment before their last target.

    The view and the cart that lead to a purchase come minutes before it, and a model that is fitted
    overnight has seen neither. So the cut comes earlier by up to the mean wait between two targets.
    A user who would be left with no target is not cut.
    """
    task, rows, count = Task.of(graph), all_rows(graph), graph[USER].num_nodes
    targets = keep_edges(rows, task.is_target(rows[EDGE].kind)) if task.repeats else graph
    users, times = targets[EDGE].edge_index[0], _times(targets)
    first, last = (
        times.new_zeros(count).scatter_reduce_(0, users, times, end, include_self=False)
        for end in ("amin", "amax")
    )
    waits = len(baskets(targets[EDGE])[1].unique()) - len(users.unique())
    leads = torch.rand(count, generator=generator_for(seed), dtype=torch.float64)
    cuts = last - leads * (last - first).sum() / max(waits, 1)
    cuts[cuts <= first] = torch.inf

    def held_out(units: HeteroData) -> tuple[Tensor, Tensor]:
        is_late = _times(units) >= cuts[units[EDGE].edge_index[0]]
        return torch.zeros_like(is_late), is_late

    return split_log(graph, held_out, follows_order=True, cuts_all_users=True)[::2]


def _times(rows: HeteroData) -> Tensor:
    return rows[EDGE]["time" if "time" in rows[EDGE] else "row_order"].double()
