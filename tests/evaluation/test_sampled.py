import math

import pytest
import torch

from pyg_rec import evaluate
from pyg_rec.data.graph import with_labels
from tests.helpers import TableScorer, graph_of, randn, random_mask


def sampled(table, test, **keywords):
    return evaluate(TableScorer(table), test, protocol="sampled", **keywords)


def leave_one_out(num_users=200, num_items=150):
    seen, held = random_mask(num_users, num_items, 0.2), torch.arange(num_users) % num_items
    pairs = torch.stack([torch.arange(num_users), held])
    seen[*pairs] = False
    return seen, pairs, with_labels(graph_of(seen), pairs)


def test_negatives_are_99_unseen_items():
    seen, pairs, test = leave_one_out()
    table = 2.0 * seen
    table[*pairs] = 1
    assert sampled(table, test, k=1)["hit_ratio@1"] == 1
    table[*pairs] = -1
    last = sampled(table, test, k=[99, 100])
    assert (last["hit_ratio@99"], last["mrr@100"]) == (0, pytest.approx(1 / 100))
    assert last.protocol == "1 + 99 sampled items"


def test_sampling_every_item_is_full_ranking():
    _, _, test = leave_one_out(20, 30)
    table = randn(20, 30)
    full, metrics = evaluate(TableScorer(table), test, 10), sampled(table, test, k=10)
    assert metrics == pytest.approx({name: full[name] for name in metrics})
    assert list(metrics) == ["ndcg@10", "hit_ratio@10", "mrr@10"]


def test_the_seed_fixes_the_sample():
    table, test = randn(200, 150), leave_one_out()[2]
    first, again, other = (sampled(table, test, num_negatives=30, seed=seed) for seed in (0, 0, 1))
    assert first == again != other


def test_a_users_positives_are_averaged_and_never_used_as_negatives():
    test = with_labels(graph_of(torch.eye(2, 5)), torch.tensor([[0, 0, 0, 1], [1, 2, 3, 4]]))
    table = torch.tensor([[0.0, 9, 8, 1, 5]] * 2)
    frame = sampled(table, test, k=1, per_user=True)
    assert frame["hit_ratio@1"].tolist() == pytest.approx([2 / 3, 0])


def test_listed_negatives_are_used_and_the_positive_among_them_counts_once():
    ones, zeros = torch.tensor([[0, 1], [2, 2]]), torch.tensor([[0, 0, 1, 1], [3, 4, 2, 3]])
    test = with_labels(graph_of(torch.eye(2, 6)), ones, zeros)
    table = torch.tensor([[0.0, 0, 5, 1, 7, 9]] * 2)
    metrics = sampled(table, test, k=3)
    assert metrics.protocol == "1 + 2 listed items"
    assert metrics["ndcg@3"] == pytest.approx((1 / math.log2(3) + 1) / 2)
    assert sampled(table, test, k=3, num_negatives=4)["mrr@3"] == pytest.approx(1 / 3)
