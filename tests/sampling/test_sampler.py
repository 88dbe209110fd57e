import math

import pytest
import torch

from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.data.graph import with_labels
from pyg_rec.sampling import NegativeSampler, UserSampler
from tests.helpers import dense, dense_graph, graph_of, random_mask, rng, small_graph

WAYS = ["user", "edge", "pair"]


def drawn(batches):
    """The positive and the negative pairs of an epoch."""
    positives, negatives = [], []
    for batch in batches:
        owners = batch.users if batch.negative_users is None else batch.negative_users
        owners = owners.repeat_interleave(batch.negatives.shape[1:].numel())
        positives.append(torch.stack([batch.users, batch.positives]))
        negatives.append(torch.stack([owners, batch.negatives.flatten()]))
    return torch.cat(positives, dim=1), torch.cat(negatives, dim=1)


@pytest.mark.parametrize("by", WAYS)
@pytest.mark.parametrize("shape", [(50, 3), (3, 50)])
@pytest.mark.parametrize("options", [{}, {"popularity": 0.75}, {"hardest_of": 3}])
def test_positives_are_seen_and_negatives_are_not(by, shape, options):
    seen = random_mask(*shape, 0.6)
    seen[seen.all(1), 0] = False
    epoch = NegativeSampler(4, by=by, **options)(graph_of(seen), 16, rng())
    positives, negatives = drawn(epoch)
    assert seen[*positives].all()
    assert negatives.min() >= 0
    assert not seen[*negatives].any()
    assert negatives.size(1) == positives.size(1) * 4 * options.get("hardest_of", 1)
    rows = int(seen.sum()) * (5 if by == "pair" else 1)
    assert len(epoch) == len(list(epoch)) == math.ceil(rows / 16)


@pytest.mark.parametrize("by", ["edge", "pair"])
def test_an_epoch_has_every_positive_once_with_its_own_negatives(by):
    seen = random_mask(300, 400, 0.4)  # More than is drawn at once.
    positives, negatives = drawn(NegativeSampler(4, by=by)(graph_of(seen), 1000, rng()))
    assert dense(positives, seen.shape).equal(seen.float())
    assert negatives[0].bincount().equal(4 * seen.sum(1))
    assert not positives[0].equal(positives[0].sort().values)


def test_a_batch_of_pairs_counts_positives_and_negatives_together():
    graph = small_graph()
    batches = list(NegativeSampler(4, by="pair")(graph, 8, rng()))
    sizes = [len(batch.users) + len(batch.negative_users) for batch in batches]
    assert set(sizes[:-1]) == {8}
    assert sum(sizes) == 5 * graph[EDGE].num_edges


@pytest.mark.parametrize("power", [0, 0.5, 2])
def test_positives_are_uniform_and_negatives_follow_the_popularity_power(power):
    seen = torch.tensor([[1, 1, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0], [1, 1, 0, 1, 0, 0], [0] * 6])
    positives, negatives = drawn(NegativeSampler(popularity=power)(graph_of(seen), 60_000, rng()))
    weights = ((1.0 + seen.sum(0)) ** power * (1 - seen))[:3]
    for pairs, expected in ((positives, seen[:3]), (negatives, weights)):
        shares = dense(pairs, (3, 6)) / 20_000
        torch.testing.assert_close(shares, expected / expected.sum(1, True), atol=0.015, rtol=0)


@pytest.mark.parametrize("by", WAYS)
def test_a_user_with_every_item_is_skipped_with_a_warning(by):
    graph = graph_of(torch.tensor([[1, 1, 1], [0, 1, 0]]))
    with pytest.warns(
        UserWarning, match="skipping 1 of the users, who have interacted with every item"
    ):
        positives, negatives = drawn(NegativeSampler(by=by)(graph, 8, rng()))
    assert positives[0].unique().tolist() == negatives[0].unique().tolist() == [1]


@pytest.mark.parametrize("popularity", [0, 1])
def test_sampling_works_when_users_times_items_exceeds_int32(popularity):
    edges = torch.tensor([[99_999] * 3, [0, 50_000, 99_999]])
    graph = from_edge_index(edges, 100_000, 100_000)
    positives, negatives = drawn(NegativeSampler(popularity=popularity)(graph, 5000, rng()))
    assert positives.unique(dim=1).equal(edges)
    assert not torch.isin(negatives[1], edges[1]).any()
    assert 48_000 < negatives[1].float().mean() < 52_000


@pytest.mark.parametrize("by", WAYS)
def test_labelled_pairs_are_the_positives_and_optionally_the_negatives(by):
    ones, zeros = torch.tensor([[0, 1], [2, 3]]), torch.tensor([[0, 1, 1], [3, 0, 4]])
    graph = with_labels(graph_of(torch.eye(2, 5)), ones, zeros)
    positives, negatives = drawn(NegativeSampler(50, by=by)(graph, 200, rng()))
    assert positives.unique(dim=1).equal(ones)
    assert negatives.unique(dim=1).T.tolist() == [[0, 1], [0, 3], [0, 4], [1, 0], [1, 2], [1, 4]]
    _, negatives = drawn(NegativeSampler(50, by=by, use_labels=True)(graph, 200, rng()))
    assert negatives.unique(dim=1).equal(zeros)


@pytest.mark.parametrize("by", WAYS)
def test_only_the_given_generator_is_used(by):
    graph, sampler, state = small_graph(), NegativeSampler(by=by), torch.get_rng_state()
    first, again, other = (drawn(sampler(graph, 8, rng(seed)))[1] for seed in (0, 0, 1))
    assert first.equal(again)
    assert not first.equal(other)
    assert torch.get_rng_state().equal(state)


def test_the_sampler_sees_in_place_changes_to_the_graph():
    graph, sampler = graph_of(torch.eye(1, 2)), NegativeSampler()
    del graph["item", "rev_interacts", "user"]
    assert drawn(sampler(graph, 4))[1][1].unique().tolist() == [1]
    graph[EDGE].edge_index[1, 0] = 1
    assert dense_graph(graph).tolist() == [[0, 1]]
    assert drawn(sampler(graph, 4))[1][1].unique().tolist() == [0]


def test_with_no_negatives_a_user_who_has_every_item_is_kept():
    seen = torch.tensor([[1, 1, 1], [0, 1, 0]])
    batches = list(NegativeSampler(0, by="edge")(graph_of(seen), 3, rng()))
    pairs = torch.cat([torch.stack([batch.users, batch.positives], 1) for batch in batches])
    assert sorted(pairs.tolist()) == seen.nonzero().tolist()
    assert [batch.negatives.shape for batch in batches] == [(3, 0), (1, 0)]


def test_an_epoch_of_users_holds_each_history_once():
    seen = torch.tensor([[1.0, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1]])
    epoch = UserSampler()(graph_of(seen), 2, rng())
    batches = list(epoch)
    assert len(epoch) == len(batches) == 2
    assert sorted(torch.cat([batch.users for batch in batches]).tolist()) == [0, 2, 3]
    assert all(batch.histories.to_dense().equal(seen[batch.users]) for batch in batches)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_negatives": -1}, "num_negatives"),
        ({"num_negatives": 0, "by": "pair"}, "draws no negatives"),
        ({"num_negatives": 0, "hardest_of": 2}, "draws no negatives"),
        ({"by": "users"}, "did you mean 'user'"),
        ({"popularity": -1}, "popularity"),
        ({"hardest_of": 1.5}, "hardest_of"),
        ({"use_labels": True, "popularity": 1}, "use_labels"),
    ],
)
def test_bad_sampler_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        NegativeSampler(**options)


def test_graphs_with_no_positives_or_no_negatives_are_refused():
    graph = small_graph()
    with pytest.raises(ValueError, match="every item"):
        NegativeSampler()(graph_of(torch.ones(2, 3)), 4)
    with pytest.raises(ValueError, match="no pair labelled 0"):
        NegativeSampler(use_labels=True)(graph, 4)
    with pytest.raises(ValueError, match="marks no pair as positive"):
        NegativeSampler()(with_labels(graph, graph[EDGE].edge_index[:, :0]), 4)
    with pytest.raises(ValueError, match="batch_size"):
        NegativeSampler()(graph, 0)
