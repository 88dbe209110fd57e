"""Draw a batch's subgraph with PyG's loader, and tell it the whole graph's degrees."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_rec._checks import check_edges
from pyg_rec.data.graph import EDGE, ITEM, LABEL_KEYS, REV_EDGE, graph_size, pair_keys
from pyg_rec.data.matrices import item_degrees, seen_matrix
from pyg_rec.data.subgraphs import FACTOR, declare_factors, directions
from pyg_rec.sampling.batch import Batch

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.data.storage import EdgeStorage
    from torch_geometric.typing import EdgeType

# The loader sets the ids only where they are missing, and nothing sparse can be cut by it.
_NOT_CARRIED = {"n_id", "e_id", "adj_t", *LABEL_KEYS}


class Neighborhoods:
    """What is prepared once for all the subgraphs of an epoch, from a graph on the CPU.

    Like the loader, it draws from torch's global generator.
    """

    def __init__(self, graph: HeteroData, num_neighbors: Sequence[int], hide: bool) -> None:
        # torch-sparse favours a node's first neighbours: of one draw, the last is never taken.
        all_directions = directions(graph)
        stored = dict.fromkeys(stored_as for stored_as, _ in all_directions.values())
        orders = {edge_type: torch.randperm(graph[edge_type].num_edges) for edge_type in stored}
        self._orders = {
            direction: orders[stored_as] for direction, (stored_as, _) in all_directions.items()
        }
        self._graph, self._num_neighbors = _loadable(graph, self._orders), list(num_neighbors)
        self._graph.whole_size, self._graph.num_hops = graph_size(graph), len(num_neighbors)
        self._graph[ITEM].whole_degree = item_degrees(seen_matrix(graph))
        self._degrees = {
            direction: _Degrees(store) for direction, store in self._graph.edge_items()
        }
        self._pairs = _EdgesByPair(self._graph) if hide else None
        self._neighbor_sampler = None

    def around(self, batch: Batch) -> HeteroData:
        """Return the batch's subgraph. Its labels are the positives and then the negatives."""
        from torch_geometric.loader import LinkNeighborLoader

        pairs = _pairs_of(batch).cpu()
        check_edges("the batch", pairs, graph_size(self._graph))
        labels = torch.arange(pairs.size(1)) < len(batch.positives)
        loader = LinkNeighborLoader(
            self._graph,
            self._num_neighbors,
            edge_label_index=(EDGE, pairs),
            edge_label=labels.float(),
            neighbor_sampler=self._neighbor_sampler,
            filter_per_worker=False,
        )
        self._neighbor_sampler = loader.link_sampler  # It holds the sorted edges.
        subgraph = loader(torch.arange(pairs.size(1)))

        hidden = None
        if self._pairs is not None:
            hidden = self._pairs.edges_of(pairs[:, : len(batch.positives)])
        for edge_type, store in subgraph.edge_items():
            # The two directions of the interactions number their edges alike.
            without = hidden if edge_type in (EDGE, REV_EDGE) else None
            if without is not None:
                keys = "e_id", *self._graph[edge_type].edge_attrs()
                _select_edges(subgraph, edge_type, keys, ~torch.isin(store.e_id, without))
            store[FACTOR] = self._degrees[edge_type].factors(store, without)
            store.e_id = self._orders[edge_type][store.e_id]
        declare_factors(subgraph)
        return subgraph


class _Degrees:
    """The weighted degrees at both ends of one edge type, and its targets' numbers of edges."""

    def __init__(self, store: EdgeStorage) -> None:
        self._edge_index, weight = store.edge_index, store.get("edge_weight")
        self._size = store.size()
        self._weight = None if weight is None else weight.detach().double()
        self._totals = self._sums(slice(None))

    def factors(self, sampled: EdgeStorage, hidden: Tensor | None) -> Tensor:
        """Return, for each sampled edge, (target's edges / those drawn) / sqrt(both degrees)."""
        totals = self._totals
        if hidden is not None:
            totals = [total - part for total, part in zip(totals, self._sums(hidden), strict=True)]
        sources, targets = self._edge_index[:, sampled.e_id]
        degrees = totals[0][sources] * totals[1][targets]
        drawn = torch.bincount(sampled.edge_index[1])[sampled.edge_index[1]]
        return totals[2][targets] / drawn * degrees.masked_fill(degrees <= 0, 1).rsqrt()

    def _sums(self, edges: Tensor | slice) -> list[Tensor]:
        sources, targets = self._edge_index[:, edges]
        weight = None if self._weight is None else self._weight[edges]
        return [
            torch.bincount(sources, weight, self._size[0]).double(),
            torch.bincount(targets, weight, self._size[1]).double(),
            torch.bincount(targets, minlength=self._size[1]).double(),
        ]


class _EdgesByPair:
    """Finds the edges that join a user and an item; a graph built by hand may have several."""

    def __init__(self, graph: HeteroData) -> None:
        self._num_items = graph[ITEM].num_nodes
        self._keys, self._order = pair_keys(graph[EDGE].edge_index, self._num_items).sort()

    def edges_of(self, pairs: Tensor) -> Tensor:
        keys = pair_keys(pairs, self._num_items).unique()
        starts = torch.searchsorted(self._keys, keys)
        counts = torch.searchsorted(self._keys, keys, right=True) - starts
        places = torch.repeat_interleave(starts - (counts.cumsum(0) - counts), counts)
        return self._order[places + torch.arange(len(places))]


def _pairs_of(batch: Batch) -> Tensor:
    owners = batch.users if batch.negative_users is None else batch.negative_users
    users = torch.cat([batch.users, owners.repeat_interleave(batch.negatives.shape[1:].numel())])
    return torch.stack([users, torch.cat([batch.positives, batch.negatives.flatten()])]).long()


def _loadable(graph: HeteroData, orders: Mapping[EdgeType, Tensor]) -> HeteroData:
    """The graph's tensors, with every direction of message passing as an edge type of its own."""
    from torch_geometric.data import HeteroData

    loadable = HeteroData()
    for node_type, nodes in graph.node_items():
        loadable[node_type].update({**_tensors(nodes), "num_nodes": nodes.num_nodes})
    for edge_type, (stored_as, is_reversed) in directions(graph).items():
        store, (sources, targets) = loadable[edge_type], graph[stored_as].edge_index.long()
        store.update(_tensors(graph[stored_as]))
        store.edge_index = torch.stack([targets, sources] if is_reversed else [sources, targets])
        _select_edges(loadable, edge_type, store.edge_attrs(), orders[edge_type])
    return loadable


def _select_edges(
    graph: HeteroData, direction: EdgeType, keys: Iterable[str], edges: Tensor
) -> None:
    from torch_geometric.utils import select

    # Not edge_subgraph, which would cut the labels too if they were as many as the edges.
    store = graph[direction]
    for key in keys:
        store[key] = select(store[key], edges, graph.__cat_dim__(key, store[key], store))


def _tensors(store: Mapping[str, Any]) -> dict[str, Tensor]:
    return {
        key: value
        for key, value in store.items()
        if isinstance(value, Tensor) and key not in _NOT_CARRIED
    }
