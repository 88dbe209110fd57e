import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_rec.baselines import ease
from pyg_rec.baselines.ease import fit_ease
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.scoring import ranking
from tests.helpers import matrix_of, randn, random_mask

CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_dtype": False}


def interactions(num_users, num_items, seed=0):
    """Weights that leave no two cosines tied."""
    values = randn(num_users, num_items, seed=seed).abs() + 0.5
    return (values * random_mask(num_users, num_items, seed=seed)).double()


def ease_weights(x, l2):
    identity = torch.eye(x.size(1), dtype=torch.float64)
    inverse = torch.linalg.inv(x.T @ x + l2 * identity)
    return identity - inverse / inverse.diagonal()


def assert_scores_are_linear(scorer, x, weights):
    users, table = torch.arange(len(x)).flip(0), x @ weights
    items = torch.arange(x.size(1)).repeat(len(x), 2)[:, 1:]
    others = interactions(3, x.size(1), seed=100)
    torch.testing.assert_close(scorer.scores(users), table[users], **CLOSE)
    torch.testing.assert_close(scorer.scores(users, items), table[users].gather(1, items), **CLOSE)
    torch.testing.assert_close(scorer.row_scores(matrix_of(others)), others @ weights, **CLOSE)


@given(st.integers(1, 12), st.integers(1, 12), st.sampled_from([0.5, 30]), st.integers(0, 99))
def test_ease_matches_the_closed_form_on_the_user_side_and_the_item_side(
    num_users, num_items, l2, seed
):
    x = interactions(num_users, num_items, seed)
    scorer = fit_ease(matrix_of(x), l2, None)
    assert_scores_are_linear(scorer, x, ease_weights(x, l2))


@pytest.mark.parametrize("shape", [(9, 30), (30, 9)])
def test_ease_matches_the_closed_form_in_tiles_and_float32(shape, monkeypatch):
    for module in (ease, ranking):
        monkeypatch.setattr(module, "TILE_SCORES", 20)
    monkeypatch.setattr(ease, "_MAX_DOUBLE_SIDE", 0)
    x = interactions(*shape)
    scorer = fit_ease(matrix_of(x), 2.0, None)
    assert_scores_are_linear(scorer, x, ease_weights(x, 2.0))
    assert scorer.num_parameters < 30**2 / 2


@pytest.mark.parametrize(("shape", "count"), [((9, 30), 100), ((30, 9), 1e5)])
def test_ease_stays_accurate_with_one_very_large_weight(shape, count):
    x = interactions(*shape)
    x[0, 0] = count
    scores, unseen = fit_ease(matrix_of(x), 10.0, None).scores(torch.arange(len(x))), x == 0
    assert scores.isfinite().all()
    torch.testing.assert_close(scores[unseen], (x @ ease_weights(x, 10.0))[unseen], **CLOSE)


def test_ease_refuses_a_count_that_would_leave_only_rounding_error():
    x = interactions(9, 30)
    x[0, 0] = 1e5
    with pytest.raises(ValueError, match="l2=10 is too small for these weights"):
        fit_ease(matrix_of(x), 10.0, None)


def test_ease_is_refused_with_the_memory_that_it_needs():
    with pytest.raises(MemoryError, match=r"needs [\d.e-]+ GiB, but max_memory is 1e-06 GiB"):
        fit_ease(matrix_of(interactions(20, 30)), 1.0, 1e-6)


@given(st.integers(2, 12), st.integers(1, 14), st.sampled_from([0.1, 5]), st.integers(0, 99))
def test_item_knn_keeps_each_items_nearest_by_shrunk_cosine(num_items, k, shrinkage, seed):
    x = interactions(9, num_items, seed)
    norms = x.norm(dim=0)
    cosines = (x.T @ x / (norms[:, None] * norms + shrinkage)).fill_diagonal_(0)
    values, nearest = cosines.topk(min(k, num_items))
    weights = torch.zeros_like(cosines).scatter(1, nearest, values)
    assert_scores_are_linear(ItemKNN.fit(matrix_of(x), k, shrinkage), x, weights)


def test_item_knn_without_shrinkage_scores_zero_for_an_item_with_no_users():
    scorer = ItemKNN.fit(matrix_of(torch.tensor([[1, 1, 0], [1, 0, 0]])), 5, 0)
    assert scorer.scores(torch.tensor([1]))[0].tolist() == pytest.approx([0, 0.5**0.5, 0])


def test_popularity_counts_users_and_not_weights():
    scorer = Popularity(matrix_of(torch.tensor([[9, 1, 0], [0, 1, 0]])))
    assert scorer.scores(torch.arange(2)).tolist() == [[1, 2, 0]] * 2


@pytest.mark.parametrize(
    ("solve", "cause"),
    [
        (lambda seen: fit_ease(seen, 0, None), "l2 must be"),
        (lambda seen: fit_ease(seen, 1e-30, None), "too small"),
        (lambda seen: fit_ease(seen, 1, -1), "max_memory"),
        (lambda seen: ItemKNN.fit(seen, 0, 1), "num_neighbors"),
        (lambda seen: ItemKNN.fit(seen, 1, -1), "shrinkage"),
    ],
)
def test_bad_settings_are_refused(solve, cause):
    with pytest.raises(ValueError, match=cause):
        solve(matrix_of(torch.ones(4, 4)))
