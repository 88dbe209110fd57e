"""Graphs that keep the whole log: an edge type for each event type, with an edge for each row.

In the code, an event type is called a kind. ``graph[EDGE]`` still has each user-item pair once.
Those are the pairs of the target kinds, so a model that ignores events trains on the right pairs.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor

from pyg_rec.data.graph.building import merge_repeats
from pyg_rec.data.graph.edges import keep_edges, set_edges
from pyg_rec.data.graph.schema import EDGE, ITEM, USER, empty_graph, time_order
from pyg_rec.data.ids import IdMap, set_ids
from pyg_rec.ops import sorting

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType

UNNAMED = "events"  # The one event type of a log that has no event column.
MAX_KINDS = 32
_ROW_KEYS = ("edge_index", "row_order", "time", "edge_weight")


@dataclass(frozen=True)
class Task:
    """Describe what is to be predicted.

    Attributes:
        kinds: The event types. A graph that keeps no log has none.
        targets: The event types to predict.
        repeats: Whether an item from the user's history may be predicted again.
        active: A mask of the users who have an event of any type.
    """

    kinds: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    repeats: bool = False
    active: Tensor | None = None

    @classmethod
    def of(cls, graph: HeteroData) -> Self:
        return cls.of_stores(dict(graph.edge_items()), graph.stores[0], graph[USER].num_nodes)

    @classmethod
    def of_stores(
        cls, edges: Mapping[EdgeType, Any], attributes: Mapping[str, Any], num_users: int
    ) -> Self:
        logs = {
            edge_type[1]: store
            for edge_type, store in sorted(edges.items(), key=lambda one: one[0])
            if "is_target" in store
        }
        if not logs:
            return cls()
        active = torch.zeros(num_users, dtype=torch.bool)
        for store in logs.values():
            active[store["edge_index"][0].long().cpu()] = True
        targets = tuple(kind for kind, store in logs.items() if store["is_target"])
        return cls(tuple(logs), targets, bool(attributes.get("repeats", False)), active)

    @property
    def has_named_kinds(self) -> bool:
        return self.kinds not in ((), (UNNAMED,))

    @property
    def target_flags(self) -> tuple[bool, ...]:
        return tuple(kind in self.targets for kind in self.kinds) or (True,)

    def is_target(self, kinds: Tensor) -> Tensor:
        return torch.tensor(self.target_flags)[kinds]


def build_log(
    edge_index: Tensor,
    users: IdMap,
    items: IdMap,
    kinds: Tensor,
    task: Task,
    *,
    weight: Tensor | None = None,
    time: Tensor | None = None,
    ordered: bool = False,
) -> HeteroData:
    """Build the graph of checked rows. ``kinds`` has their positions in ``task.kinds``."""
    if not task.is_target(kinds).any():
        raise ValueError(
            f"no row of the target event type {' or '.join(task.targets)} is left after filtering; "
            "loosen the filters, or choose another target"
        )
    rows = empty_graph()
    set_ids(rows, USER, users)
    set_ids(rows, ITEM, items)
    rows.ordered = ordered or time is not None
    edges = {"edge_index": edge_index.long(), "row_order": torch.arange(len(kinds)), "kind": kinds}
    optional = {"time": time, "edge_weight": None if weight is None else weight.float()}
    set_edges(rows, edges | {key: value for key, value in optional.items() if value is not None})
    return from_rows(rows, task)


def event_types(graph: HeteroData) -> list[EdgeType]:
    return sorted(edge_type for edge_type, store in graph.edge_items() if "is_target" in store)


def has_log(graph: HeteroData) -> bool:
    return any("is_target" in store for store in graph.edge_stores)


def without_log(graph: HeteroData) -> HeteroData:
    """Return a shallow copy with only the merged pairs."""
    plain = copy.copy(graph)
    for edge_type in event_types(graph):
        del plain[edge_type]
    plain.repeats = None  # None removes it.
    return plain


def joined_rows(stores: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Concatenate the edge attributes of ``stores``. ``kind`` is each edge's store number."""
    edges = {
        key: torch.cat([store[key].cpu() for store in stores], dim=-1)
        for key in _ROW_KEYS
        if key in stores[0]
    }
    counts = torch.tensor([store["edge_index"].size(1) for store in stores])
    edges["edge_index"], edges["kind"] = edges["edge_index"].long(), torch.repeat_interleave(counts)
    edges.setdefault("row_order", torch.arange(len(edges["kind"])))
    return edges


def all_rows(graph: HeteroData) -> HeteroData:
    """Return a graph with an edge for every event, whose attribute ``kind`` is its type."""
    edges = joined_rows([graph[edge_type] for edge_type in event_types(graph) or [EDGE]])
    rows = without_log(graph)
    rows[EDGE].pop("adj_t", None)
    set_edges(rows, edges)
    return keep_edges(rows, edges["row_order"].argsort(stable=True))


def from_rows(rows: HeteroData, task: Task) -> HeteroData:
    """Undo ``all_rows``: return the graph with merged pairs and an edge type for each kind."""
    store = rows[EDGE]
    graph = keep_edges(rows, task.is_target(store.kind))
    set_edges(graph, {key: graph[EDGE][key] for key in _ROW_KEYS if key in store})
    graph = merge_repeats(graph)
    for position, kind in enumerate(task.kinds):
        own = (store.kind == position).nonzero()[:, 0]
        edges = {key: store[key].index_select(-1, own) for key in _ROW_KEYS if key in store}
        graph[USER, kind, ITEM].update(edges | {"is_target": kind in task.targets})
    graph.repeats = task.repeats
    return graph


def rows_in_terms_of(task: Task, graph: HeteroData, name: str) -> HeteroData:
    """Return ``all_rows(graph)`` with the kinds of ``task``, which are matched by name.

    Where either side has no names, the rows that ``graph`` predicts count as the first target.
    """
    own, rows = Task.of(graph), all_rows(graph)
    kinds = rows[EDGE].kind
    if own.has_named_kinds and task.has_named_kinds:
        places = [task.kinds.index(kind) if kind in task.kinds else -1 for kind in own.kinds]
        kinds = torch.tensor(places)[kinds]
        if (kinds < 0).any():
            unknown = ", ".join(repr(kind) for kind in own.kinds if kind not in task.kinds)
            warnings.warn(
                f"{int((kinds < 0).sum()):,} rows of {name} are left out, since the model knows no "
                f"events of the kind {unknown}; its event types are {', '.join(task.kinds)}",
                stacklevel=4,
            )
    else:
        first = task.kinds.index(task.targets[0]) if task.kinds else 0
        kinds = torch.where(own.is_target(kinds), first, -1)
    rows[EDGE].kind = kinds
    return keep_edges(rows, kinds >= 0)


def baskets(rows: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the rows' positions by user and then time, and the basket of each of those.

    A basket is the rows of one user with one time. Without times, each row is one.
    """
    users = rows["edge_index"][0]
    order = sorting.sorted_by(time_order(rows, len(users)), users)
    starts = torch.ones(len(order), dtype=torch.bool)
    if "time" in rows:
        users, times = users[order], rows["time"][order]
        starts[1:] = (users[1:] != users[:-1]) | (times[1:] != times[:-1])
    return order, starts.cumsum(0) - 1
