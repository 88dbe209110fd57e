"""Where a model has no evidence, its lists hold the popular items and say so."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.ops.topk import Eligible
from tests import helpers
from tests.helpers import IMPERSONAL, RECIPES, quiet_fit
from tests.serving import shop
from tests.serving.shop import ROWS, graph_of

PERSONAL = [name for name in RECIPES if name not in IMPERSONAL]
LINEAR = {
    "itemknn": {"num_neighbors": 50, "shrinkage": 0.0},
    "ease": {"l2": 1.0},
    "rp3beta": {"num_neighbors": 50, "alpha": 1.0, "beta": 0.5},
    "graph-filter": {"flatness": 1.5, "alpha": 0.2, "beta": 0.4, "num_vectors": 2},
}
# Nobody else has the item of "solo". The two twins share theirs only with each other.
LONERS = [("solo", "rare"), ("twin", "odd"), ("other twin", "odd")]
WITH_LONERS = pd.concat([ROWS, pd.DataFrame(LONERS, columns=["user", "item"])])
COUNTS = WITH_LONERS["item"].value_counts()


@cache
def with_loners(name):
    quick = {"epochs": 2} if hasattr(RECIPES[name], "epochs") else {}
    return quiet_fit(graph_of(WITH_LONERS), name, **LINEAR.get(name, quick))


def pairs(rows):
    return graph_of(pd.DataFrame(rows, columns=["user", "item"]), verbose=False)


@pytest.mark.parametrize("name", PERSONAL)
def test_an_isolated_user_gets_popular_items_as_a_fallback(name, tmp_path):
    with_loners(name).save(tmp_path / "model.rec")
    model, blocked = pyg_rec.load(tmp_path / "model.rec"), COUNTS.index[:2].tolist()
    if model.recipe.name == "popularity":  # The choice of auto.
        return
    for frame in (
        model.recommend("solo", 6, exclude=blocked),
        model.recommend("twin", 6, exclude=blocked, diversity=0.5),
        model.recommend_from_history({"guest": ["rare"]}, 6, exclude=blocked),
        model.similar_items("rare", 6, exclude=blocked).drop(columns="item"),
    ):
        assert frame.fallback.all()
        assert COUNTS[frame.iloc[:, -4]].tolist() == COUNTS[2:8].tolist()
    assert model.explain("solo", "i00").attrs["fallback"]
    assert not model.recommend("u00", 2).fallback.any()
    assert model.recommend(["solo", "u00"], 2, unknown="skip").user.tolist() == ["u00", "u00"]


@pytest.mark.parametrize("name", [*LINEAR, "lightgcn"])
def test_evaluate_measures_the_lists_that_are_served(name):
    model, top = with_loners(name), COUNTS.index[0]
    wanted = {"solo": top, "twin": COUNTS.index[-3], "u02": "i01", "u03": "i00", "u06": top}
    held = [(user, item) for user, item in wanted.items() if item not in shop.history_of(user)]
    lists = model.recommend([user for user, _ in held], 30)
    hits = lists[lists["item"] == lists.user.map(wanted)].set_index("user")["rank"]
    measured = pyg_rec.evaluate(model, pairs(held), 30, per_user=True)["mrr@30"]
    np.testing.assert_allclose(measured, (1 / hits).reindex(measured.index, fill_value=0))
    sampled = pyg_rec.evaluate(model, pairs(held[:1]), 30, protocol="sampled", num_negatives=49)
    assert measured["solo"] == sampled["mrr@30"] >= 1 / (COUNTS.max() == COUNTS).sum()


def test_validation_measures_lists_with_their_fallbacks():
    """Every user has an item of their own, and the held-out item is the one that sells."""
    rows = [(f"u{n}", f"own{n}") for n in range(40)] + [(f"fan{n}", "hit") for n in range(5)]
    val = pairs([(f"u{n}", "hit") for n in range(40)])
    for name in ("ease", "mf", "auto"):
        settings = {} if name == "ease" else {"epochs": 2}
        model = quiet_fit(pairs(rows), name, val=val, metric="mrr@3", **settings)
        assert (model.history["mrr@3"].dropna() == 1).all()
    result = pyg_rec.compare(pairs(rows), ["itemknn"], test=val, seeds=1, k=1, progress=False)
    assert result.runs["recall@1"].tolist() == [1]


@pytest.mark.parametrize("name", LINEAR)
@given(st.integers(0, 10_000), st.integers(1, 9), st.booleans())
def test_a_list_is_ordered_by_score_and_then_by_popularity(name, seed, k, exclude_seen):
    mask = helpers.random_mask(12, 9, density=0.13, seed=seed)
    mask[0, 0] = True
    model, allowed = quiet_fit(helpers.graph_of(mask), name, **LINEAR[name]), list(range(1, 9))
    frame = model.recommend(k=k, items=allowed, exclude_seen=exclude_seen)
    reach = torch.linalg.matrix_power((mask.T.double() @ mask.double()).fill_diagonal_(1), 9)
    scores = model.score(*np.indices(mask.shape).reshape(2, -1)).reshape(mask.shape)
    for user in mask.any(1).nonzero().flatten().tolist():
        own = frame[frame.user == user]
        items, is_fallback = own["item"].to_numpy(), own.fallback.to_numpy()
        eligible = [item for item in allowed if not (exclude_seen and mask[user, item])]
        assert len(items) == len(set(items)) == min(k, len(eligible))
        assert set(items) <= set(eligible)
        # Evidence needs a path from the user's items.
        assert (mask[user].double() @ reach)[items[~is_fallback].tolist()].all()
        assert (is_fallback == (own.score.to_numpy() == 0)).all()
        spare, counts = items[is_fallback].tolist(), mask.sum(0)
        left = [i for i in set(eligible) - set(items) if scores[user, i] == 0]
        assert counts[spare].tolist() == sorted(counts[spare + left].tolist())[::-1][: len(spare)]


@pytest.mark.parametrize("name", LINEAR)
def test_a_long_tie_of_rare_items_falls_back_to_popular_items(name):
    hoard = [("hoarder", f"book{n}") for n in range(15)] + [("reader", "book0")]
    rows = pd.concat([ROWS, pd.DataFrame(hoard, columns=["user", "item"])])
    model = quiet_fit(graph_of(rows), name, **LINEAR[name])
    frame = model.recommend("reader", 12)
    assert frame.fallback.all()
    assert COUNTS[frame["item"]].tolist() == COUNTS[:12].tolist()
    assert_frame_equal(model.recommend("reader", 3), frame[:3])


@pytest.mark.parametrize("name", [*LINEAR, "lightgcn-softmax", "two-stage"])
def test_compare_and_evaluate_measure_the_same_lists(name):
    hoard = [("hoarder", f"book{n}") for n in range(25)] + [("reader", "book0")]
    train = graph_of(pd.concat([WITH_LONERS, pd.DataFrame(hoard, columns=["user", "item"])]))
    test = pairs([(user, COUNTS.index[0]) for user in ("reader", "solo")])
    settings = LINEAR.get(name, {"epochs": 20, "popularity": 0.0})
    settings = settings | ({"num_candidates": 12} if name == "two-stage" else {})
    model = quiet_fit(train, name, **settings)
    assert model.recommend(["reader", "solo"]).fallback.all()
    runs = pyg_rec.compare(train, {name: settings}, test=test, seeds=1, k=10, progress=False).runs
    measured = pyg_rec.evaluate(model, test, 10)
    assert runs[list(measured)].iloc[0].to_dict() == pytest.approx(measured)
    assert measured["recall@10"] == 1


def test_a_custom_model_does_not_fall_back_for_an_isolated_user():
    graph = graph_of(WITH_LONERS)
    encoder = shop.OwnEncoder(graph["user"].num_nodes, graph["item"].num_nodes)
    model = quiet_fit(graph, pyg_rec.nn.Model(encoder, pyg_rec.nn.DotDecoder()), epochs=1)
    assert not model.recommend("solo").fallback.any()


def test_itemknn_makes_lists_without_scoring_the_catalogue(monkeypatch):
    model = with_loners("itemknn")
    table = shop.interactions(model, WITH_LONERS)
    unit = table / np.sqrt((table**2).sum())
    monkeypatch.delattr(ItemKNN, "row_scores")
    assert len(model.recommend("u00")) == len(model.recommend_from_history({1: ["i00"]})) == 10
    frame = model.similar_items(k=14)
    found = frame[~frame.fallback]
    cosines = (unit.T @ unit).stack()
    np.testing.assert_allclose(
        found.score, cosines[pd.MultiIndex.from_frame(found.iloc[:, :2])], rtol=1e-5
    )
    others = (cosines > 0).groupby(level=0).sum() - 1
    assert found.groupby("item").size().to_dict() == others[others > 0].clip(upper=14).to_dict()
    assert (frame.groupby("item").similar.nunique() == 14).all()


@given(st.integers(0, 10_000), st.sampled_from([0.01, 0.03, 0.2]), st.integers(1, 12))
def test_itemknn_ranks_its_sparse_scores_as_it_would_the_dense_ones(seed, density, k):
    values = helpers.random_mask(40, 90, density, seed) * helpers.randn(40, 90, seed=seed).abs()
    model, users = ItemKNN.fit(helpers.matrix_of(values), 4, 0.5), torch.arange(40).flip(0)
    allowed = torch.arange(90) % 7 > 0
    with patch("pyg_rec.scoring.ranking.TILE_SCORES", 256):  # Several tiles of each width.
        lists = model.top_k(users, k, Eligible(model.seen, allowed))
    dense = values @ torch.from_numpy(model.similarity.to_scipy().toarray())
    dense = (dense * (values == 0) * allowed)[users]
    torch.testing.assert_close(lists.scores.clamp(min=0), dense.topk(k).values)
    found = lists.scores > 0
    torch.testing.assert_close(dense.gather(1, lists.items * found)[found], lists.scores[found])
