import pandas as pd
import pytest
import torch

from pyg_rec.data import from_edge_index
from pyg_rec.data.graph import EDGE, negative_pairs, positive_pairs, predicts_future, with_labels
from pyg_rec.recipes import holdout
from pyg_rec.recipes.two_stage import TwoStageRecipe
from pyg_rec.transforms import LeaveOneOutSplit, RandomSplit, TimeSplit
from tests.helpers import dense, graph_of, random_mask
from tests.log.logs import read, table_of

SIZE = 40, 50


def test_validation_ranks_a_bounded_number_of_users_with_all_their_pairs(monkeypatch):
    graph = graph_of(random_mask(*SIZE))
    _, whole = holdout.validation_split(graph, seed=1)
    monkeypatch.setattr(holdout, "_MAX_VALIDATION_USERS", 7)
    _, few = holdout.validation_split(graph, seed=1)
    assert (len(whole.users), len(few.users)) == (40, 7)
    assert (
        few.truth.take_rows(few.users).indices().equal(whole.truth.take_rows(few.users).indices())
    )
    assert few.users.equal(holdout.validation_split(graph, seed=1)[1].users)


def test_the_validation_split_removes_only_its_own_pairs_from_the_edge_labels():
    mask = random_mask(*SIZE)
    graph = graph_of(mask)
    ones, zeros = graph[EDGE].edge_index[:, ::2], (~mask).nonzero().T[:, :9]
    train, held_out = holdout.validation_split(with_labels(graph, ones, zeros), seed=0)
    held = held_out.truth.to_torch().to_dense()
    assert (dense(train[EDGE].edge_index, SIZE) + held).equal(mask.float())
    assert dense(positive_pairs(train), SIZE).equal(dense(ones, SIZE) * (1 - held))
    assert torch.equal(negative_pairs(train), zeros)


@pytest.mark.parametrize(
    ("splits", "latest"),
    [
        ([], True),
        ([RandomSplit()], False),
        ([RandomSplit(), TimeSplit()], True),
        ([RandomSplit(), LeaveOneOutSplit()], True),
        ([TimeSplit(), RandomSplit(per_user=True)], False),
    ],
)
def test_a_validation_split_imitates_the_split_that_the_graph_came_from(splits, latest):
    edges = random_mask(*SIZE).nonzero().T
    graph = whole = from_edge_index(edges, *SIZE, time=edges[1])
    for split in splits:
        graph = split(graph)[0]
    train, held = holdout.hold_out_share(graph, 0.2, seed=0)
    last_kept = (dense(train[EDGE].edge_index, SIZE) * torch.arange(SIZE[1])).amax(1)
    users, times = positive_pairs(held)
    assert bool((times > last_kept[users]).all()) == latest
    assert predicts_future(graph) == predicts_future(train) == latest
    assert predicts_future(whole)


def test_earlier_held_out_items_get_larger_ranker_weights():
    edges = torch.ones(*SIZE).nonzero().T
    graph = from_edge_index(edges, *SIZE, time=-edges[1])
    weights = TwoStageRecipe(recency=True).validation_split(graph, 0)[1].weights
    expected = torch.zeros(SIZE[1])
    expected[:5] = torch.tensor([5, 4, 3, 2, 1]) ** -1.25
    torch.testing.assert_close(weights.to_torch().to_dense(), expected.expand(SIZE))


@pytest.mark.parametrize("repeats", [False, True])
def test_the_view_just_before_a_held_out_purchase_is_held_out_with_it(repeats):
    buys = pd.DataFrame([(u, i, 1000 * i + u) for u in range(200) for i in range(6)])
    buys = buys.set_axis(["user", "item", "time"], axis=1).assign(type="buy")
    rows = pd.concat([buys, buys.assign(type="view", time=buys.time - 5)])
    train, held = holdout.hold_out_share(
        read(rows, time="time", event="type", target="buy", repeats=repeats), 0.2, seed=0
    )
    asked = table_of(held, key="edge_label_index")
    assert asked == [(user, 5) for user in range(200)]
    assert len(set(asked) & set(table_of(train, ("user", "view", "item")))) < 5
    assert len(table_of(train)) == 1000
