import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.ops.topk import PADDING, Eligible
from pyg_rec.scoring import ranking
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.scoring.ranking import top_k, top_k_among
from tests.helpers import TableScorer, matrix_of, randn, random_mask, rng


def whole_vectors(rows, width, seed):
    """Small integers: their dot products are exact, and often tied."""
    return torch.randint(-2, 3, (rows, width), generator=rng(seed)).float()


def assert_best_of(lists, table):
    """``table`` holds -inf where an item is not eligible."""
    best = table.sort(descending=True).values[:, : lists.items.size(1)]
    assert lists.scores.equal(best)
    assert (lists.items == PADDING).equal(best == -torch.inf)
    for row, scores, items in zip(table, *lists, strict=True):
        real = items != PADDING
        assert row[items[real]].equal(scores[real])
        assert len(items[real].unique()) == real.sum()


@given(st.integers(1, 60), st.integers(1, 70), st.integers(1, 9), st.integers(1, 80), st.data())
def test_top_k_matches_a_dense_sort(num_users, num_items, width, k, data):
    seed = data.draw(st.integers(0, 99))
    z_user, z_item = (
        whole_vectors(num_users, width, seed),
        whole_vectors(num_items, width, seed + 1),
    )
    seen = random_mask(num_users, num_items, data.draw(st.sampled_from([0, 0.3, 0.95])), seed)
    allowed = random_mask(1, num_items, data.draw(st.sampled_from([1, 0.5])), seed + 1)[0]
    users = torch.randint(num_users, (num_users,), generator=rng(seed))
    table, eligible = z_user @ z_item.T, Eligible(matrix_of(seen), allowed)

    lists = top_k(DotScorer(z_user, z_item), users, k, eligible)
    assert lists.items.shape == (num_users, min(k, num_items))
    assert_best_of(lists, table.masked_fill(seen | ~allowed, -torch.inf)[users])
    assert top_k(TableScorer(table), users, k, eligible).items.equal(lists.items)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pruning_by_norm_keeps_top_k_exact(dtype):
    z_user = randn(100, 33, dtype=dtype)
    z_item = randn(700, 33, seed=1, dtype=dtype) * randn(700, 1, seed=2).exp()
    lists = top_k(DotScorer(z_user, z_item), torch.arange(100), 10, Eligible())
    expected = (z_user @ z_item.T).topk(10)
    assert lists.items.equal(expected.indices)
    torch.testing.assert_close(lists.scores, expected.values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("tile", [1, 41, 500])
def test_lists_do_not_depend_on_the_tile_size(tile, monkeypatch):
    scorer, users = TableScorer(whole_vectors(30, 40, 0)), torch.arange(30)
    candidates = randn(30, 40).argsort()[:, :12]

    def lists():
        return top_k(scorer, users, 7, Eligible()), top_k_among(scorer, users, candidates, 7)

    expected = lists()
    monkeypatch.setattr(ranking, "TILE_SCORES", tile)
    monkeypatch.setattr(ranking, "TILE_CANDIDATES", tile)
    torch.testing.assert_close(lists(), expected)


def test_ties_fall_in_one_order_that_is_not_the_index_order():
    scorer, users = TableScorer(torch.zeros(2, 1000)), torch.arange(2)
    long, short = (top_k(scorer, users, k, Eligible()).items for k in (100, 10))
    assert long[:, :10].equal(short)
    assert 400 < long.float().mean() < 600


def test_top_k_among_skips_padding():
    table, candidates = randn(6, 20), randn(6, 20, seed=1).argsort()[:, :5]
    candidates[::2, 2:] = PADDING
    offered = torch.zeros(6, 21, dtype=torch.bool).scatter(1, candidates % 21, True)[:, :20]
    lists = top_k_among(TableScorer(table), torch.arange(6), candidates, 4)
    assert_best_of(lists, table.masked_fill(~offered, -torch.inf))


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("kind", [DotScorer, lambda users, items: TableScorer(users @ items.T)])
def test_a_nan_score_is_an_error(kind, side):
    z = [randn(20, 4), randn(100, 4, seed=1)]
    z[side][13] *= 1e-3
    z[side][13, 2] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        top_k(kind(*z), torch.arange(20), 3, Eligible())


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16, torch.float16])
def test_integer_and_half_precision_scores_are_ranked(dtype):
    scorer = TableScorer(torch.tensor([[1, 7, 3]], dtype=dtype))
    assert top_k(scorer, torch.arange(1), 2, Eligible()).items.tolist() == [[1, 2]]


@pytest.mark.parametrize("scorer", [DotScorer(randn(3, 2), randn(5, 2)), TableScorer(randn(3, 5))])
def test_top_k_of_no_users_is_empty(scorer):
    assert top_k(scorer, torch.arange(0), 2, Eligible()).items.shape == (0, 2)


def test_wrong_shapes_give_an_error_that_names_them():
    scorer = TableScorer(randn(3, 5))
    scorer.size = 3, 6
    with pytest.raises(ValueError, match=r"\[3, 5\], expected \[3, 6\]"):
        top_k(scorer, torch.arange(3), 2, Eligible())
    with pytest.raises(ValueError, match="one width"):
        DotScorer(randn(3, 2), randn(3, 4))
