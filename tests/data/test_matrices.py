import gc
import weakref

import pytest
import torch
from torch import tensor

from pyg_rec.data import EDGE
from pyg_rec.data.graph import positive_pairs, with_labels
from pyg_rec.data.matrices import pair_matrix, seen_matrix
from pyg_rec.transforms import RandomSplit
from tests.helpers import ITEMS, USERS, dense_graph, small_graph

either_way = pytest.mark.parametrize("weighted", [False, True])


def seen(graph):
    return seen_matrix(graph).to_torch().to_dense()


def test_a_training_graphs_edges_and_positives_are_one_matrix():
    train, val, _ = RandomSplit()(small_graph())
    assert pair_matrix(positive_pairs(train), (USERS, ITEMS)) is seen_matrix(train)
    assert pair_matrix(val[EDGE].edge_index, (USERS, ITEMS)) is seen_matrix(train)


@either_way
def test_the_cached_matrix_follows_changes_to_edges_weights_and_labels(weighted):
    graph = small_graph(weighted)
    assert seen_matrix(graph) is seen_matrix(graph)
    graph[EDGE].edge_index[1, 0] = ITEMS - 1
    assert seen(graph).equal(dense_graph(graph))
    if weighted:
        graph[EDGE].edge_weight.mul_(2)
        assert seen(graph).equal(dense_graph(graph))
    ones = torch.cat([graph[EDGE].edge_index[:, :1], tensor([[USERS - 1], [0]])], dim=1)
    labelled, expected = with_labels(graph, ones), dense_graph(graph)
    expected[-1, 0] = 1
    assert seen(labelled).equal(expected)
    labelled[EDGE].edge_label[1] = 0
    assert seen(labelled).equal(dense_graph(graph))


@either_way
def test_the_cached_matrix_is_freed_with_its_graph(weighted):
    graph = small_graph(weighted)
    matrix = weakref.ref(seen_matrix(graph))
    assert matrix() is not None
    del graph
    gc.collect()
    assert matrix() is None
