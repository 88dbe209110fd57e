import random
from datetime import date, datetime

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.transforms import Compose, RandomLinkSplit, ToUndirected

from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.data.graph import keep_edges
from pyg_rec.transforms import KCore, LeaveOneOutSplit, RandomSplit, TimeSplit

DAY = 86_400
PER_USER = [
    RandomSplit(val=0.3, test=0.4, per_user=True),
    TimeSplit(val=0.3, test=0.4, per_user=True),
    LeaveOneOutSplit(),
]
SPLITS = [RandomSplit(val=0.2, test=0.3), TimeSplit(val=0.2, test=0.3), *PER_USER]
every_split = pytest.mark.parametrize("split", SPLITS, ids=repr)
logs = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 7), st.integers(0, 3)), min_size=1, max_size=40
)


def pairs(index):
    return sorted(map(tuple, index.T.tolist()))


def labels(graph):
    return pairs(graph[EDGE].edge_label_index)


def with_degrees(degrees, timed=True):
    """User u has the items 0 to degrees[u] - 1, and item i is chosen on day i of 1970."""
    edges = tensor([(user, item) for user, count in enumerate(degrees) for item in range(count)]).T
    return from_edge_index(edges, time=edges[1] * DAY if timed else None)


def by_hand(rows):
    log = tensor(rows).T
    graph = HeteroData(user={"num_nodes": 6}, item={"num_nodes": 8})
    graph[EDGE].update(
        {"edge_index": log[:2], "time": log[2], "edge_weight": torch.ones(len(rows))}
    )
    return graph


@every_split
@given(rows=logs)
def test_each_pair_lands_in_one_split_and_never_leaks(split, rows):
    train, val, test = split(by_hand(rows))
    assert sorted(labels(train) + labels(val) + labels(test)) == sorted({row[:2] for row in rows})
    for graph, seen in [
        (train, labels(train)),
        (val, labels(train)),
        (test, labels(train) + labels(val)),
    ]:
        store = graph[EDGE]
        assert pairs(store.edge_index) == pairs(graph[REV_EDGE].edge_index.flip(0)) == sorted(seen)
        assert store.edge_label.tolist() == [1] * len(labels(graph))
        assert "edge_label_index" not in graph[REV_EDGE]
        for edge, pair in enumerate(store.edge_index.T.tolist()):
            times = [row[2] for row in rows if list(row[:2]) == pair]
            assert (store.time[edge], store.edge_weight[edge]) == (min(times), len(times))


@pytest.mark.parametrize("split", PER_USER, ids=repr)
@given(rows=logs)
def test_every_user_keeps_a_training_edge(split, rows):
    train, _, _ = split(by_hand(rows))
    assert {user for user, _ in labels(train)} == {row[0] for row in rows}


@every_split
def test_splits_keep_features_and_other_types_and_do_not_change_the_input(split):
    graph = with_degrees([6] * 5)
    graph["item"].x = torch.eye(6)
    graph["tag"].num_nodes = 2
    graph["item", "has", "tag"].edge_index = tensor([[0], [1]])
    graph[EDGE].edge_attr = graph[EDGE].edge_index.T.float()
    before = repr(graph), torch.get_rng_state().tolist(), random.getstate()
    for part in split(graph):
        assert part["item"].x is graph["item"].x
        assert part["item", "has", "tag"].edge_index.tolist() == [[0], [1]]
        assert part[EDGE].edge_attr.equal(part[EDGE].edge_index.T.float())
    assert (repr(graph), torch.get_rng_state().tolist(), random.getstate()) == before


@every_split
def test_only_a_training_graph_splits_again(split):
    train, val, test = split(with_degrees([20] * 5))
    assert sorted(pair for part in split(train) for pair in labels(part)) == labels(train)
    for held_out in (val, test):
        with pytest.raises(ValueError, match="already held out"):
            split(held_out)


def test_a_training_graph_from_pyg_splits_again_without_its_negatives():
    graph = with_degrees([30, 2, 2, 2, 2])
    train, _, _ = RandomLinkSplit(edge_types=EDGE, rev_edge_types=REV_EDGE)(graph)
    parts = RandomSplit()(train)
    assert sorted(pair for part in parts for pair in labels(part)) == pairs(train[EDGE].edge_index)


def test_a_copy_of_the_interactions_is_refused():
    with pytest.raises(ValueError, match=r"rev_rev_interacts.*would leak"):
        RandomSplit()(ToUndirected()(with_degrees([3, 3])))


def test_splits_accept_edge_index_objects_and_work_in_compose():
    graph = with_degrees([10] * 10)
    expected = labels(RandomSplit()(graph)[2])
    graph[EDGE].edge_index = EdgeIndex(graph[EDGE].edge_index)
    assert labels(RandomSplit()(graph)[2]) == expected
    assert labels(Compose([KCore(2), RandomSplit()])(graph)[2]) == expected


@pytest.mark.parametrize(
    "make",
    [RandomSplit, lambda seed: RandomSplit(seed=seed, per_user=True), LeaveOneOutSplit],
)
def test_the_seed_fixes_the_split(make):
    graph = with_degrees([10] * 10, timed=False)
    first, again, other = (labels(make(seed=seed)(graph)[2]) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("kind", [RandomSplit, TimeSplit])
@pytest.mark.parametrize("per_user", [False, True])
@pytest.mark.parametrize(("val", "test"), [(0.1, 0.2), (0, 0.1), (0.1, 0), (0, 0)])
def test_shares_hold_overall_for_users_with_few_edges(kind, per_user, val, test):
    parts = kind(val=val, test=test, per_user=per_user)(with_degrees([2, 3, 4, 5] * 50))
    assert [len(labels(part)) for part in parts[1:]] == [round(700 * val), round(700 * test)]


@pytest.mark.parametrize("kind", [RandomSplit, TimeSplit])
def test_shares_hold_within_each_user(kind):
    _, val, test = kind(val=0.1, test=0.2, per_user=True)(with_degrees([10, 30, 1, 70]))
    assert val[EDGE].edge_label_index[0].bincount().tolist() == [1, 3, 0, 7]
    assert test[EDGE].edge_label_index[0].bincount().tolist() == [2, 6, 0, 14]


@pytest.mark.parametrize(
    ("times", "val_item", "test_item"), [(tensor([9, 9, 1, 2]), 0, 1), (None, 2, 3)]
)
def test_leave_one_out_takes_the_latest_and_the_later_row_wins(times, val_item, test_item):
    graph = from_edge_index(tensor([[0, 0, 0, 0], [0, 1, 2, 3]]), time=times, ordered=True)
    _, val, test = LeaveOneOutSplit()(keep_edges(graph, tensor([3, 1, 2, 0])))
    assert (labels(val), labels(test)) == ([(0, val_item)], [(0, test_item)])


def test_leave_one_out_needs_two_edges_to_test_and_three_to_validate():
    graph = with_degrees([1, 2, 3])
    _, val, test = LeaveOneOutSplit()(graph)
    assert (labels(val), labels(test)) == ([(2, 1)], [(1, 1), (2, 2)])
    assert labels(LeaveOneOutSplit(val=False)(graph)[1]) == []


def test_time_split_takes_the_global_or_each_users_tail():
    graph = with_degrees([5, 10])
    assert labels(TimeSplit(test=0.2)(graph)[2]) == [(1, 7), (1, 8), (1, 9)]
    _, val, test = TimeSplit(val=0.2, test=0.2, per_user=True)(graph)
    assert (labels(val), labels(test)) == ([(0, 3), (1, 6), (1, 7)], [(0, 4), (1, 8), (1, 9)])


@pytest.mark.parametrize("val", ["1970-01-07", 0.2])
@pytest.mark.parametrize(
    "test",
    [
        "1970-01-09",
        date(1970, 1, 9),
        datetime(1970, 1, 8, 12),
        pd.Timestamp("1970-01-09T02:00+02:00"),
    ],
)
def test_a_cut_date_belongs_to_the_later_part(val, test):
    _, val, test = TimeSplit(val=val, test=test)(with_degrees([10]))
    assert (labels(val), labels(test)) == ([(0, 6), (0, 7)], [(0, 8), (0, 9)])


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_a_cut_date_works_in_any_unit_of_unix_time(per_second):
    graph = with_degrees([10])
    graph[EDGE].time = (graph[EDGE].time + 1_704_067_200) * per_second  # From 1 January 2024.
    assert labels(TimeSplit(test="2024-01-09")(graph)[2]) == [(0, 8), (0, 9)]
    with pytest.raises(ValueError, match="from 2024-01-01 00:00:00 to 2024-01-10 00:00:00"):
        TimeSplit(test="2025-01-01")(graph)


@pytest.mark.parametrize(
    "time",
    [
        lambda day: 20240101 + day,
        lambda day: (20240101 + day) * 10**4 + 930,
        lambda day: (20240101 + day) * 10**6 + 93000,
        lambda day: 45292 + day,  # A spreadsheet's 1 January 2024.
        lambda day: 45292.5 + day.double(),
    ],
)
def test_a_cut_date_works_with_dates_written_as_numbers(time):
    graph = with_degrees([10])
    graph[EDGE].time = time(torch.arange(10))
    assert labels(TimeSplit(test="2024-01-09")(graph)[2]) == [(0, 8), (0, 9)]
    assert labels(TimeSplit(test="2024-01-08 23:00")(graph)[2]) == [(0, 8), (0, 9)]
    with pytest.raises(ValueError, match=r"from 2024-01-01 .* to 2024-01-10"):
        TimeSplit(test="2025-01-01")(graph)


@every_split
@pytest.mark.parametrize("size", [(1, 1), (1, 10), (10, 1), (5, 10)], ids=str)
def test_splits_handle_complete_graphs_whose_times_are_all_equal(split, size):
    edges = torch.ones(size).nonzero().T
    parts = split(from_edge_index(edges, time=torch.zeros(edges.size(1))))
    train, val, test = map(labels, parts)
    assert sorted(train + val + test) == pairs(edges)
    assert train
    assert test or size[1] == 1
    if not isinstance(split, RandomSplit):  # The rows break the tie.
        assert not any(user == u and item < i for user, item in val + test for u, i in train)


@pytest.mark.parametrize("transform", [*SPLITS, KCore()], ids=repr)
def test_an_empty_graph_is_refused(transform):
    with pytest.raises(ValueError, match="no interactions"):
        transform(keep_edges(with_degrees([1]), tensor([False])))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": "1971-01-01"}, "times run from 0 to 777600"),
        ({"val": "1969-01-01"}, "times run from 0 to 777600"),
        ({"val": "1970-01-09", "test": "1970-01-05"}, "choose an earlier val"),
        ({"val": 0.5, "test": "1970-01-03"}, "nothing to train on"),
    ],
)
def test_cut_dates_that_leave_a_part_empty_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        TimeSplit(**options)(with_degrees([10]))


def test_time_split_without_times_needs_ordered_rows_and_shares():
    graph = with_degrees([5, 5], timed=False)
    with pytest.raises(ValueError, match="ordered=True"):
        TimeSplit()(graph)
    graph.ordered = True
    with pytest.raises(ValueError, match="has no times"):
        TimeSplit(test="1970-01-03")(graph)
    with pytest.warns(UserWarning, match="grouped by user"):
        assert labels(TimeSplit()(graph)[2]) == [(1, 4)]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (RandomSplit, {"val": 10}, "val must be .* below 1, got 10"),
        (RandomSplit, {"test": -0.1}, "test must be"),
        (RandomSplit, {"val": 0.5, "test": 0.5}, "nothing to train on"),
        (RandomSplit, {"seed": None}, "seed must be"),
        (LeaveOneOutSplit, {"val": 0.1}, "True or False"),
        (TimeSplit, {"test": "01/02/2024"}, "test must be a share or a date"),
        (TimeSplit, {"test": "2020-01-01", "per_user": True}, "takes shares"),
    ],
)
def test_bad_split_options_are_refused(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options)


@pytest.mark.parametrize(("val", "test"), [(0.1, 0.1), (0.33, 0.07)])
def test_a_random_split_holds_out_what_pygs_does_from_the_same_seed(val, test):
    graph = with_degrees([7, 30, 2, 19], timed=False)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(5)
        theirs = RandomLinkSplit(val, test, neg_sampling_ratio=0.0, edge_types=EDGE)(graph)
    ours = RandomSplit(val=val, test=test, seed=5)(graph)
    assert list(map(labels, ours)) == list(map(labels, theirs))


@every_split
def test_repeats_are_merged_even_where_rows_are_numbered(split):
    graph = with_degrees([6] * 5)
    doubled = keep_edges(graph, torch.arange(30).repeat(2))
    assert list(map(labels, split(doubled))) == list(map(labels, split(graph)))
