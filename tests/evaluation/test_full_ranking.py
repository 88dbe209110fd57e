import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import metrics as pyg

from pyg_rec import evaluate
from pyg_rec.data.graph import with_labels
from pyg_rec.evaluation import protocols
from tests.helpers import TableScorer, graph_of, randn, random_mask

PYG_METRICS = {
    "recall": pyg.LinkPredRecall,
    "precision": pyg.LinkPredPrecision,
    "ndcg": pyg.LinkPredNDCG,
    "hit_ratio": pyg.LinkPredHitRatio,
    "mrr": pyg.LinkPredMRR,
    "map": pyg.LinkPredMAP,
}


def split_of(seen, held):
    return with_labels(graph_of(seen), held.nonzero().T)


def random_case(num_users, num_items, seed=0):
    seen = random_mask(num_users, num_items, seed=seed)
    seen[0, :2] = torch.tensor([True, False])
    held = random_mask(num_users, num_items, 0.3, seed + 1)
    held[0, 1] = True
    return randn(num_users, num_items, seed=seed), seen, held & ~seen


@given(st.integers(1, 12), st.integers(2, 15), st.integers(1, 18), st.integers(0, 99))
def test_metrics_equal_pygs(num_users, num_items, k, seed):
    table, seen, held = random_case(num_users, num_items, seed)
    scores, lists = table.masked_fill(seen, -torch.inf).sort(descending=True)
    lists = lists.masked_fill(scores == -torch.inf, num_items)
    lists = torch.nn.functional.pad(lists, (0, 18), value=num_items)
    ours = evaluate(TableScorer(table), split_of(seen, held), [k, 3])
    for name, kind in PYG_METRICS.items():
        for cutoff in (k, 3):
            theirs = kind(cutoff)
            theirs.update(lists[:, :cutoff], held.nonzero().T)
            assert ours[f"{name}@{cutoff}"] == pytest.approx(theirs.compute().item(), abs=1e-6)
    assert ours.users == held.any(1).sum()


def test_recall_and_precision_equal_a_worked_example():
    table, held = torch.zeros(1, 13), torch.zeros(1, 13)
    table[0, [2, 3, 5, 9, 12]], held[0, [3, 7, 9, 11]] = 1, 1
    metrics = evaluate(TableScorer(table), split_of(torch.eye(1, 13), held), k=5)
    assert (metrics["recall@5"], metrics["precision@5"]) == (0.5, 0.4)


def test_recall_compares_within_a_user_only():
    scorer = TableScorer(torch.tensor([[0.0, 1, -1], [0, 4, 2]]))
    test = split_of(torch.tensor([[1, 0, 0]] * 2), torch.tensor([[0, 1, 0]] * 2))
    assert evaluate(scorer, test, k=1)["recall@1"] == 1


def test_padding_is_never_a_hit():
    seen, held = torch.tensor([[1, 0, 0], [1, 0, 1]]), torch.tensor([[0, 0, 1], [0, 1, 0]])
    frame = evaluate(TableScorer(randn(2, 3)), split_of(seen, held), k=3, per_user=True)
    assert frame["recall@3"].tolist() == [1, 1]
    assert frame["precision@3"].tolist() == [1 / 3] * 2


@pytest.mark.parametrize(("protocol", "chance"), [("full", 10 / 499), ("sampled", 0.1)])
def test_a_constant_scorer_is_no_better_than_chance_and_nan_is_an_error(protocol, chance):
    # Held-out items have low indices, as popular ones do in a log.
    seen, held = torch.zeros(2, 400, 500)
    seen[:, -1], held[torch.arange(400), torch.arange(400) % 100] = 1, 1
    test, table = split_of(seen, held), torch.zeros(400, 500)
    assert evaluate(TableScorer(table), test, 10, protocol=protocol)["hit_ratio@10"] < 2.1 * chance
    with pytest.raises(ValueError, match="NaN"):
        evaluate(TableScorer(table / 0), test, protocol=protocol)


def test_coverage_popularity_and_gini_equal_their_formulas():
    table, seen, held = random_case(12, 30)
    lists = table.masked_fill(seen, -torch.inf).topk(4).indices[held.any(1)]
    shown = lists.flatten().bincount(minlength=30).double()
    gini = (shown[:, None] - shown).abs().mean() / (2 * shown.mean())
    metrics = evaluate(TableScorer(table), split_of(seen, held), k=[4, 9])
    assert metrics["coverage@4"] == pytest.approx(len(lists.unique()) / 30)
    assert metrics["popularity@4"] == pytest.approx(seen.sum(0)[lists].double().mean().item())
    assert metrics["gini@4"] == pytest.approx(gini.item())


def test_metrics_do_not_depend_on_the_block_size(monkeypatch):
    table, seen, held = random_case(12, 30)
    expected = evaluate(TableScorer(table), split_of(seen, held), k=5)
    monkeypatch.setattr(protocols, "_LIST_ENTRIES", 25)
    assert evaluate(TableScorer(table), split_of(seen, held), k=5) == pytest.approx(expected)
