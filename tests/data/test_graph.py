import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.data.graph import (
    chronology,
    distinct_pairs,
    has_labels,
    keep_edges,
    negative_pairs,
    pairs_in,
    positive_pairs,
    with_labels,
)

small = st.integers(0, 4)


@pytest.mark.filterwarnings("ignore:edges of weight 0")
@given(st.lists(st.tuples(small, small, small, small), min_size=1, max_size=30))
def test_repeats_sum_their_weights_and_keep_their_first_time_and_row(rows):
    expected = {}
    for row, (user, item, weight, time) in enumerate(rows):
        first_row, total, first_time = expected.get((user, item), (row, 0, time))
        expected[user, item] = (first_row, total + weight, min(first_time, time))
    log = tensor(rows).T
    graph = from_edge_index(log[:2], edge_weight=log[2], time=log[3])
    assert list(map(tuple, graph[EDGE].edge_index.T.tolist())) == list(expected)
    assert graph[REV_EDGE].edge_index.equal(graph[EDGE].edge_index.flip(0))
    for store in (graph[EDGE], graph[REV_EDGE]):
        columns = (store[key].tolist() for key in ("row_order", "edge_weight", "time"))
        assert list(zip(*columns, strict=True)) == list(expected.values())


def test_a_million_by_a_million_does_not_overflow_pair_keys():
    # In 32 bits, the keys of the first two pairs are equal.
    edges = tensor([[0, 4294, 999_999], [0, 967_296, 999_999]], dtype=torch.int32)
    graph = from_edge_index(edges)
    assert graph[EDGE].edge_index.tolist() == edges.tolist()
    assert distinct_pairs(edges, 10**6).tolist() == edges.tolist()
    assert pairs_in(edges, edges[:, :1], 10**6).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_weight": tensor([1.0])}, r"edge_weight must have shape \[2\]"),
        ({"edge_weight": tensor([1.0, -1.0])}, "-1 at 1"),
        ({"time": tensor([1])}, r"time must have shape \[2\]"),
        ({"time": tensor([1, torch.nan])}, "time is missing at 1"),
    ],
)
def test_bad_edge_weights_and_times_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        from_edge_index(tensor([[0, 1], [1, 0]]), **options)


@pytest.mark.parametrize("keep", [tensor([True, False, True]), tensor([0, 2])])
def test_keep_edges_selects_attributes_and_leaves_the_original(keep):
    graph = from_edge_index(tensor([[0, 0, 1], [0, 1, 2]]), time=tensor([5, 6, 7]))
    graph[EDGE].review = ["good", "bad", "fair"]
    graph[EDGE].unit = "seconds"
    kept = keep_edges(with_labels(graph, graph[EDGE].edge_index), keep)
    assert kept[REV_EDGE].edge_index.tolist() == [[0, 2], [0, 1]]
    assert kept[REV_EDGE].time.tolist() == [5, 7]
    assert (kept[EDGE].review, kept[EDGE].unit) == (["good", "fair"], "seconds")
    assert not has_labels(kept)
    assert graph[REV_EDGE].num_edges == 3


def test_positive_and_negative_pairs_follow_the_labels():
    graph = from_edge_index(tensor([[0, 1], [0, 1]]), 2, 3)
    labelled = with_labels(graph, tensor([[0], [2]]), tensor([[1], [0]]))
    assert positive_pairs(labelled).tolist() == [[0], [2]]
    assert negative_pairs(labelled).tolist() == [[1], [0]]
    assert positive_pairs(graph).equal(graph[EDGE].edge_index)
    assert negative_pairs(graph).shape == (2, 0)


def test_chronology_survives_a_shuffle():
    graph = from_edge_index(tensor([[0, 0, 0, 0], [0, 1, 2, 3]]), time=tensor([2, 1, 2, 0]))
    shuffled = keep_edges(graph, tensor([2, 3, 0, 1]))
    assert shuffled[EDGE].edge_index[1, chronology(shuffled)].tolist() == [3, 1, 0, 2]
