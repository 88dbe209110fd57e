from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch_geometric.data import HeteroData

from pyg_rec.data import EDGE, REV_EDGE, IdMap, from_edge_index
from pyg_rec.data.graph import build_graph, graph_size
from pyg_rec.transforms import KCore, RandomSplit


def id_pairs(graph):
    users, items = (IdMap.of(graph, name).ids for name in ("user", "item"))
    return {(users[user], items[item]) for user, item in graph[EDGE].edge_index.T.tolist()}


def peeled(pairs, min_user, min_item):
    users, items = Counter(user for user, _ in pairs), Counter(item for _, item in pairs)
    kept = {(u, i) for u, i in pairs if users[u] >= min_user and items[i] >= min_item}
    return kept if kept == pairs else peeled(kept, min_user, min_item)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 6)), min_size=10, max_size=30),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_kcore_matches_a_naive_version_on_a_graph_with_repeats_and_no_ids(rows, min_user, min_item):
    graph = HeteroData(user={"num_nodes": 6}, item={"num_nodes": 7})
    graph[EDGE].edge_index = tensor(rows).T
    transform = KCore(min_user=min_user, min_item=min_item)
    if expected := peeled(set(rows), min_user, min_item):
        core = transform(graph)
        assert id_pairs(core) == expected
        assert graph_size(core) == tuple(len(set(side)) for side in zip(*expected, strict=True))
    else:
        with pytest.raises(ValueError, match="lower the minimums"):
            transform(graph)


def test_kcore_drops_nodes_repeatedly_and_the_rest_keep_their_ids_and_features():
    edges = tensor([[0, 0, 1, 1, 2, 2, 3, 3], [0, 1, 1, 2, 2, 3, 2, 3]])
    graph = build_graph(edges, IdMap(list("abcd")), IdMap(list("wxyz")), time=torch.arange(8))
    graph["item"].x = torch.arange(4.0)[:, None]
    core = KCore(2)(graph)
    assert id_pairs(core) == {("c", "y"), ("c", "z"), ("d", "y"), ("d", "z")}
    assert core["item"].x.tolist() == [[2], [3]]
    assert core[REV_EDGE].time.tolist() == [4, 5, 6, 7]
    assert graph_size(graph) == (4, 4)


def test_kcore_refuses_k_below_one_and_a_split_graph():
    with pytest.raises(ValueError, match="k must be an integer of at least 1, got 0"):
        KCore(0)
    train, _, _ = RandomSplit()(from_edge_index(tensor([[0, 1], [0, 1]])))
    with pytest.raises(ValueError, match="before splitting"):
        KCore(1)(train)
