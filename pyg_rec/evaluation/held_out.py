"""A validation or test graph, converted to the indices of the model that is measured on it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor

from pyg_rec._random import generator_for
from pyg_rec._wording import named
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    USER,
    Task,
    has_labels,
    has_log,
    joined_rows,
    keep_edges,
    merge_repeats,
    negative_pairs,
    positive_pairs,
    rows_in_terms_of,
    with_edge_index,
)
from pyg_rec.data.ids import IdMap
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.reading.report import has_numbered_users
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.fallback import Fallback

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class LeftOutWarning(UserWarning):
    """Some held-out pairs are left out of the main metrics."""


@dataclass(frozen=True)
class HeldOut:
    """Held-out data, as sparse matrices of shape [users, items].

    Attributes:
        truth: The held-out pairs, which a model should rank highly.
        excluded: The pairs that are never ranked, such as training pairs.
        listed: The pairs with the label 0, which the sampled protocol may use as negatives.
        dropped: The numbers of held-out pairs that were left out as ``unknown`` or ``seen``.
        fallback: Fills lists with popular items, as serving does. A scorer alone has none.
        had: The seen pairs, if repeats are predicted. They are then ranked and not excluded.
        weights: The weight of each held-out pair in training a ranker.
        has_only_new_users: Whether no held-out pair has a user with training interactions.
        may_be_trained_on: Whether every pair is a repeat, with no time to show that it is later.
    """

    truth: SparseMatrix
    excluded: SparseMatrix
    listed: SparseMatrix
    dropped: dict[str, int] = field(default_factory=dict)
    fallback: Fallback | None = None
    had: SparseMatrix | None = None
    weights: SparseMatrix | None = None
    has_only_new_users: bool = False
    may_be_trained_on: bool = False

    @property
    def users(self) -> Tensor:
        return self.truth.row_lengths().nonzero().flatten()

    def unseen_pairs(self) -> Tensor:
        """Return the held-out pairs that are not repeats of a seen pair."""
        pairs = self.truth.indices()
        return pairs if self.had is None else pairs[:, ~self.had.contains(*pairs)]

    def for_model(self, collaborative: bool) -> HeldOut:
        """Return a copy with the fallback that a model of this kind is served with."""
        if self.fallback is None:
            return self
        return replace(self, fallback=replace(self.fallback, collaborative=collaborative))

    def of_users(self, users: Tensor) -> HeldOut:
        """Return a copy that holds out only these users' pairs."""
        from torch_geometric.utils import index_to_mask

        pairs, size = self.truth.indices(), self.truth.shape
        kept = pairs[:, index_to_mask(users, size[0])[pairs[0]]]
        return replace(self, truth=pair_matrix(kept, size))

    def of_few_users(self, count: int, seed: int) -> HeldOut:
        """Return a copy with at most ``count`` users, drawn at random."""
        users = self.users
        if len(users) <= count:
            return self
        order = torch.randperm(len(users), generator=generator_for(seed))
        return self.of_users(users[order[:count]])


def align(
    graph: HeteroData,
    users: IdMap,
    items: IdMap,
    trained: SparseMatrix | None,
    name: str,
    earlier: SparseMatrix | None = None,
    task: Task | None = None,
    log: HeteroData | None = None,
) -> HeldOut:
    """Match ``graph`` by id to a model that was fitted to the pairs ``trained``.

    A graph with labels holds those out and excludes its edges. One without, such as a table that
    was read separately, holds its edges out and excludes ``trained``. Both exclude the ``earlier``
    pairs of validation, which a split's test graph has among its edges. A user with no pair in
    ``trained`` is unknown, as in serving, where such a user is not given the model's own list.

    If repeats are predicted, nothing is excluded. A table's rows are then left out if ``log``, the
    training graph, has a row with the same user, item and time.
    """
    held_out = match(graph, users, items, trained, name, earlier, task, log)
    if name == "val" and held_out.has_only_new_users:
        # Most models give all new users the same popular items, so every setting would tie.
        raise ValueError(
            f"nothing is left to measure: {named('val')} has only new users, and settings are "
            "chosen on users who have training interactions. Leave it out, so that a validation "
            "split is taken from the training data. If the users are not meant to be new, check "
            "that their ids match those of the training data"
        )
    report(held_out, name, stacklevel=5)
    return held_out


def match(
    graph: HeteroData,
    users: IdMap,
    items: IdMap,
    trained: SparseMatrix | None,
    name: str,
    earlier: SparseMatrix | None = None,
    task: Task | None = None,
    log: HeteroData | None = None,
) -> HeldOut:
    """As ``align``, with no warning or error about pairs that are left out. It may keep none."""
    graph = with_edge_index(graph)
    check_graph(graph, name)
    task, given = task or Task(), graph
    if has_log(graph) and task.has_named_kinds and not has_labels(graph):
        # Hold out the event types that the model predicts, whatever the table's own target is.
        graph = rows_in_terms_of(task, graph, name)
        given = keep_edges(graph, task.is_target(graph[EDGE].kind))
        graph = merge_repeats(given)
    if has_numbered_users(graph) and not has_labels(graph):
        warnings.warn(
            f"the users of {name} are only the row numbers of its baskets, so they may not "
            "be the model's users with the same numbers; read both tables with user=, or split "
            "one graph",
            stacklevel=4,
        )
    size = len(users), len(items)
    user_index = users.indices(IdMap.of(graph, USER).ids)
    item_index = items.indices(IdMap.of(graph, ITEM).ids)
    same_ids = user_index.equal(torch.arange(size[0])) and item_index.equal(torch.arange(size[1]))

    def known(pairs: Tensor) -> Tensor:
        if same_ids:  # Keep the same tensor, whose sparse matrix may be cached.
            return pairs.cpu()
        pairs = torch.stack([user_index[pairs[0].cpu()], item_index[pairs[1].cpu()]])
        return pairs[:, (pairs >= 0).all(0)]

    if has_labels(graph):
        excluded = pair_matrix(known(graph[EDGE].edge_index), size)
    elif trained is None:
        raise ValueError(f"{name} has no edge_label_index to hold out; split the graph first")
    else:
        excluded = trained
    asked = positive_pairs(graph)
    if earlier is not None:
        pairs = earlier.indices()
        if has_labels(graph):  # What is labelled stays held out.
            pairs = pairs[:, ~pair_matrix(known(asked), size).contains(*pairs)]
        excluded = pair_matrix(torch.cat([excluded.indices(), pairs], dim=1), size)
    had, matched = None, known(asked)
    if task.repeats:
        had, excluded = excluded, pair_matrix(matched[:, :0], size)
    has_only_new_users = False
    if trained is not None:
        active = trained.row_lengths() > 0 if task.active is None else task.active
        matched = matched[:, active[matched[0]]]
        if asked.numel() and not matched.numel():
            owners = user_index[asked[0].cpu()]
            has_only_new_users = not active[owners[owners >= 0]].any()
    truth, may_be_trained_on = matched[:, ~excluded.contains(*matched)], False
    if had is not None and log is not None and not has_labels(graph):
        if "time" in graph[EDGE] and "time" in log[EDGE]:
            truth = truth[:, ~only_in_log(truth, given, user_index, item_index, log)]
        else:
            may_be_trained_on = bool(had.contains(*truth).all())
    dropped = {"unknown": asked.size(1) - matched.size(1), "seen": matched.size(1) - truth.size(1)}
    listed = pair_matrix(known(negative_pairs(graph)), size)
    fallback = None if trained is None else Fallback(trained)
    matrices = pair_matrix(truth, size), excluded, listed
    return HeldOut(*matrices, dropped, fallback, had, None, has_only_new_users, may_be_trained_on)


def only_in_log(
    pairs: Tensor, graph: HeteroData, user_index: Tensor, item_index: Tensor, log: HeteroData
) -> Tensor:
    """Return a mask of the ``pairs`` for which every row of ``graph`` is also a row of ``log``.

    ``pairs`` has the indices of ``log``, which ``user_index`` and ``item_index`` map ``graph`` to.
    """
    rows, logged, num_items = _target_rows(graph), _target_rows(log), log[ITEM].num_nodes
    times, logged_times = rows["time"].double(), logged["time"].double()
    overlaps = logged_times >= times.min()  # Usually there are few such rows, or none.
    if not overlaps.any():
        return torch.zeros(pairs.size(1), dtype=torch.bool)

    def keys(users: Tensor, items: Tensor) -> Tensor:
        is_known = (users >= 0) & (items >= 0) & (items < num_items)
        return (users * num_items + items).where(is_known, -1)

    def events(pair: Tensor, time: Tensor) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([pair.numpy(), time.numpy()])

    own = keys(user_index[rows["edge_index"][0]], item_index[rows["edge_index"][1]])
    trained_on = events(keys(*logged["edge_index"][:, overlaps]), logged_times[overlaps])
    is_logged, asked = torch.tensor(events(own, times).isin(trained_on)), keys(*pairs)
    return torch.isin(asked, own[is_logged]) & ~torch.isin(asked, own[~is_logged])


def _target_rows(graph: HeteroData) -> dict[str, Tensor]:
    stores = [store for store in graph.edge_stores if store.get("is_target")]
    return joined_rows(stores or [graph[EDGE]])


def report(held_out: HeldOut, name: str, stacklevel: int = 4) -> None:
    """Warn of the pairs that were left out or trained on, and raise if none is left."""
    kept, unknown, seen = held_out.truth.num_entries, *held_out.dropped.values()
    if kept + unknown + seen == 0:
        raise ValueError(
            f"{name} has no pair with the label 1, so nothing is held out; use a split that "
            "holds out more interactions"
        )
    causes = [f"{unknown:,} have a user or item that the model does not know"] * bool(unknown)
    why = "are among the seen pairs (interactions that are excluded from the ranking)"
    if held_out.had is not None:
        why = "are rows of the training data (with the same user, item and time)"
    causes += [f"{seen:,} {why}"] * bool(seen)
    message = f"of {name}'s {kept + unknown + seen:,} held-out pairs, {' and '.join(causes)}"
    if kept == 0:
        raise ValueError(
            f"nothing is left to measure: {message}; pass interactions that were not trained on, "
            "with the same user and item ids as the training data"
        )
    if causes:
        warnings.warn(f"{message}; they are left out", LeftOutWarning, stacklevel=stacklevel)
    if held_out.may_be_trained_on:
        warnings.warn(
            f"all of {name}'s {kept:,} held-out pairs are repeats of training pairs, so they may "
            "be the training rows themselves, which would make the metrics too high; to have that "
            "checked, read both tables with their times",
            stacklevel=stacklevel,
        )
    if held_out.fallback is not None:
        warn_of_leak(held_out.fallback.seen.contains(*held_out.unseen_pairs()), held_out, name)


def warn_of_leak(
    is_trained_on: Tensor, held_out: HeldOut, name: str, model: str = "the model"
) -> None:
    """``is_trained_on`` has a true value for each held-out pair that leaked."""
    if leaked := int(is_trained_on.sum()):
        warnings.warn(
            f"{model} trains on {leaked:,} of {name}'s {held_out.truth.num_entries:,} held-out "
            "pairs, so its metrics are too high; fit it only to the rows that are not held out",
            stacklevel=5,
        )
