"""What every recipe does alike."""

import logging
import random
import re
from dataclasses import fields
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_rec import evaluate
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.recipes.registry import make_recipe, setting_names
from tests.helpers import (
    CHANCE,
    IMPERSONAL,
    ITEMS,
    RECIPES,
    USERS,
    dense_graph,
    graph_of,
    planted,
    quiet_fit,
    small_graph,
    walks,
)

pytestmark = pytest.mark.parametrize("name", RECIPES)
TRAIN, VAL, TEST = planted()
FIRST_WALKS = walks()[EDGE].edge_index[:, : 40 * 9]
ORDERED = from_edge_index(FIRST_WALKS, 40, 40, time=torch.arange(9).repeat(40))


def fit_with(graph, name, *, val=None, seed=0, **wishes):
    """Fit with those of ``wishes`` that the recipe has."""
    known = setting_names(make_recipe(name, {}))
    settings = {key: value for key, value in wishes.items() if key in known}
    return quiet_fit(graph, name, val=val, seed=seed, **settings)


@cache
def trained(name):
    dropouts = {"message_dropout": 0.5, "node_dropout": 0.5}
    return fit_with(TRAIN, name, val=VAL, epochs=20, lr=0.02, batch_size=540, **dropouts)


def test_personalised_recipes_find_the_planted_communities(name):
    recall = evaluate(trained(name), TEST, k=10)["recall@10"]
    assert recall < 1.5 * CHANCE if name in IMPERSONAL else recall > 3 * CHANCE


def test_lists_are_sorted_unseen_and_the_same_each_time(name):
    lists = trained(name).recommend(k=5)
    pd.testing.assert_frame_equal(trained(name).recommend(k=5), lists)
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 90
    assert (lists.groupby("user").score.diff().dropna() <= 0).all()
    assert not lists.duplicated(["user", "item"]).any()
    assert not dense_graph(TRAIN)[lists.user.tolist(), lists.item.tolist()].any()


def test_filters_leave_only_eligible_items_each_once_with_the_same_scores(name):
    seen = dense_graph(TRAIN)[0].nonzero().flatten().tolist()
    lists = trained(name).recommend(0, k=99, items=[*range(20), *seen, 3], exclude=range(5))
    assert sorted(lists.item) == [item for item in range(5, 20) if item not in seen]
    unfiltered = trained(name).recommend(0, k=99).set_index("item").score
    np.testing.assert_allclose(lists.score, unfiltered[lists.item], rtol=1e-5, atol=1e-6)


def test_evaluate_measures_the_lists_that_are_recommended(name):
    held = pd.DataFrame(VAL[EDGE].edge_label_index.T.numpy(), columns=["user", "item"])
    hits = trained(name).recommend(k=5).merge(held)
    assert evaluate(trained(name), VAL, k=5)["precision@5"] == pytest.approx(len(hits) / (90 * 5))


def test_refitting_the_fitted_recipe_reproduces_the_model_without_validation(name):
    is_trained = "lr" in setting_names(make_recipe(name, {}))  # Then 20 epochs are slow to repeat.
    chosen = fit_with(TRAIN, name, val=VAL, epochs=3) if is_trained else trained(name)
    pd.testing.assert_frame_equal(quiet_fit(TRAIN, chosen.recipe).recommend(), chosen.recommend())


def test_the_seed_fixes_the_result_and_global_state_is_unchanged(name):
    def state():
        generators = (
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
        )
        return generators, torch.get_num_threads(), logging.root.level, [*logging.root.handlers]

    def fit(seed):
        return fit_with(TRAIN, name, seed=seed, epochs=1)

    torch.rand(1)  # So that a fit which reseeds the global generator is noticed.
    before, model = state(), fit(1)
    evaluate(model, TEST, protocol="sampled")
    assert state() == before
    torch.rand(1)
    lists = model.recommend()
    assert lists.equals(fit(1).recommend())
    assert model.module is None or not lists.equals(fit(2).recommend())


@pytest.mark.filterwarnings("ignore:there are too few interactions")
def test_weights_and_nodes_without_edges_give_finite_scores(name):
    model = fit_with(small_graph(weighted=True), name, epochs=1)
    lists = model.recommend(k=ITEMS, exclude_seen=False)
    assert len(lists) == USERS * ITEMS
    assert np.isfinite(lists.score).all()


@pytest.mark.filterwarnings("ignore:there are too few interactions")
def test_a_graph_with_one_interaction_can_be_fitted(name):
    model = fit_with(graph_of(torch.eye(1, 2)), name, epochs=1)
    assert model.recommend().item.tolist() == [1]


def test_torchs_default_dtype_may_be_double(name):
    torch.set_default_dtype(torch.float64)
    try:
        model = fit_with(ORDERED, name, epochs=1, recency=True)
        lists = model.recommend(0), model.recommend_from_history({"guest": [1, 2]})
        parts = model.explain(0, 1)
    finally:
        torch.set_default_dtype(torch.float32)
    assert np.isfinite([*pd.concat(lists).score, *parts.contribution]).all()


def test_a_printed_recipe_shows_exactly_its_settings(name):
    recipe = make_recipe(name, {})
    shown = [one.name for one in fields(recipe) if re.search(rf"\b{one.name}=", repr(recipe))]
    assert shown == setting_names(recipe)


def test_an_unknown_keyword_is_refused(name):
    with pytest.raises(ValueError, match="'epoch'"):
        quiet_fit(TRAIN, name, epoch=1)
