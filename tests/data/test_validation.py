import pytest
import torch
from torch import tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit

from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.data.validation import check_graph


@pytest.fixture
def graph():
    return from_edge_index(tensor([[0, 0, 1, 2], [0, 1, 2, 4]]))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"edge_index": tensor([[3], [0]])}, r"edge_index\[0\] holds the index 3"),
        ({"edge_index": torch.zeros(2, 0, dtype=torch.long)}, "is empty"),
        ({"edge_label_index": tensor([[0], [5]])}, r"edge_label_index\[1\] holds the index 5"),
        ({"edge_label_index": tensor([[0], [0]]), "edge_label": tensor([4])}, "0s and 1s, got 4"),
        ({"edge_label_index": tensor([[0], [0]]), "edge_label": torch.ones(2)}, r"shape \[1\]"),
        ({"edge_weight": tensor([1, 1, torch.inf, 1])}, "inf at 2"),
        ({"time": tensor([1, torch.nan, 1, 1])}, "time is missing at 1"),
    ],
)
def test_check_graph_refuses_bad_edge_attributes(graph, attributes, message):
    graph[EDGE].update(attributes)
    with pytest.raises(ValueError, match=message):
        check_graph(graph)


def test_check_graph_refuses_missing_node_and_edge_types(graph):
    with pytest.raises(TypeError, match="train must be a HeteroData, got tuple"):
        check_graph((graph,), "train")
    with pytest.raises(ValueError, match="from_hetero_data"):
        check_graph(HeteroData())
    del graph["item"]
    with pytest.raises(ValueError, match=r"set graph\['item'\].num_nodes"):
        check_graph(graph)


def test_a_pyg_split_passes_only_if_it_split_the_reverse_edges(graph):
    for part in RandomLinkSplit(1, 1, edge_types=EDGE, rev_edge_types=REV_EDGE)(graph):
        check_graph(part)
    train, _, _ = RandomLinkSplit(1, 1, edge_types=EDGE)(graph)
    with pytest.raises(ValueError, match=r"leaks.*2 pairs.*rev_edge_types"):
        check_graph(train)


def test_reverse_edges_may_be_in_any_order(graph):
    graph[REV_EDGE].edge_index = graph[REV_EDGE].edge_index.flip(1)
    check_graph(graph)
