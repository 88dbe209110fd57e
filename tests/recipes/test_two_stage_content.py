"""``two-stage`` and ``auto`` on a shop whose catalogue has products that nobody has bought."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.api.fitting import fit_and_refit
from pyg_rec.data import EDGE
from pyg_rec.data.graph import without_log
from pyg_rec.data.log import Log
from pyg_rec.recipes.two_stage import TwoStageRecipe
from pyg_rec.transforms import RandomSplit
from tests.helpers import quiet_fit

GROUPS, SOLD, ITEMS, USERS = 8, 160, 192, 240
SMALL = {"embedding_dim": 16, "epochs": 10, "linear": "itemknn", "num_candidates": 40}


def tables():
    """A user buys within one group. An item's shelf, and a user's club, tell the group."""
    draw = np.random.default_rng(0)
    rows = [
        (user, item, day)
        for user in range(USERS)
        for day, item in enumerate(draw.choice(np.arange(user % GROUPS, SOLD, GROUPS), 8, False))
    ]
    items, users = np.arange(ITEMS), np.arange(USERS + GROUPS)
    return (
        pd.DataFrame(rows, columns=["user", "item", "day"]),
        pd.DataFrame({"item": items, "shelf": [f"shelf {n % GROUPS}" for n in items]}),
        pd.DataFrame({"user": users, "club": [f"club {n % GROUPS}" for n in users]}),
    )


def shop(with_events=False):
    rows, items, users = tables()
    log = {}
    if with_events:
        rows = pd.concat([rows.assign(type="buy"), rows[::3].assign(type="view")])
        log = {"event": "type", "target": "buy", "time": "day"}
    return pyg_rec.read_interactions(rows, items=items, users=users, verbose=False, **log)


@cache
def fitted(with_events):
    return quiet_fit(shop(with_events), "two-stage", recency=with_events, **SMALL)


def in_own_group(lists, owner="user", listed="item"):
    return (lists[owner] % GROUPS == lists[listed] % GROUPS).mean()


@pytest.mark.parametrize("with_events", [False, True])
def test_cold_start_items_are_recommended_to_matching_users(with_events):
    # A user has 12 known items and 4 new ones left in their group.
    lists = fitted(with_events).recommend(range(USERS), k=16)
    assert (lists["item"] >= SOLD).mean() > 0.15
    assert in_own_group(lists) > 0.9
    assert not lists.fallback.any()
    scores = fitted(with_events).score(lists.user[:64], lists["item"][:64])
    np.testing.assert_allclose(scores, lists.score[:64], atol=1e-4)


def test_cold_start_items_are_rarely_recommended_with_content_false():
    lists = quiet_fit(shop(), "two-stage", content=False, **SMALL).recommend(range(USERS), k=16)
    assert (lists["item"] >= SOLD).mean() < 0.05


@pytest.mark.parametrize("with_events", [False, True])
def test_a_user_with_only_features_or_only_new_items_gets_a_personal_list(with_events):
    model = fitted(with_events)
    lists = model.recommend([USERS + 3, 5, USERS + 1, 2], k=5)
    assert lists.user.unique().tolist() == [USERS + 3, 5, USERS + 1, 2]
    guests = model.recommend_from_history({6: [SOLD + 6], 1: [1, 9, SOLD + 1]}, k=5)
    for frame in (lists, guests):
        assert in_own_group(frame) == 1
        assert not frame.fallback.any()
    assert model.explain(USERS + 3, 3).attrs["score"] == pytest.approx(model.score(USERS + 3, 3)[0])


@pytest.mark.parametrize("with_events", [False, True])
def test_an_item_added_by_update_works_in_recommend_similar_audience_and_explain(
    with_events, tmp_path
):
    fitted(with_events).save(path := tmp_path / "model.rec")
    loaded = pyg_rec.load(path)
    assert_frame_equal(loaded.recommend(range(20)), fitted(with_events).recommend(range(20)))
    model = loaded.update(items=pd.DataFrame({"item": [802], "shelf": ["shelf 2"]}), progress=False)
    assert 802 in model.recommend(2, k=18)["item"].tolist()
    assert 802 not in model.recommend(3, k=12)["item"].tolist()
    assert in_own_group(model.similar_items([802, 7, SOLD], k=5), "item", "similar") == 1
    assert in_own_group(model.audience(802, k=10)) == 1
    assert model.explain(2, 802).query("source == 'history'").contribution.abs().sum() > 0
    assert len(model.recommend(2, k=5, diversity=0.3)) == 5


def test_many_unsold_items_do_not_crowd_out_the_sold_ones():
    stock = np.arange(800, 4000)
    table = pd.DataFrame({"item": stock, "shelf": [f"shelf {n % GROUPS}" for n in stock]})
    lists = fitted(False).update(items=table, progress=False).recommend(range(40), k=8)
    assert (lists["item"] < SOLD).mean() > 0.9


@pytest.mark.parametrize("with_events", [False, True])
def test_hidden_items_leave_training_and_keep_their_share_of_held_out_pairs(with_events):
    train, held_out = TwoStageRecipe().validation_split(shop(with_events), seed=0)
    is_hidden = train["item"].is_hidden
    assert not is_hidden[torch.cat([Log.of(train).items, train[EDGE].edge_index[1]])].any()
    share = is_hidden[held_out.truth.csr.columns].float().mean()
    assert share == pytest.approx(int(is_hidden.sum()) / SOLD, abs=0.05)
    assert share > 0


def test_auto_serves_new_items_and_users():
    model = quiet_fit(shop(), epochs=5)
    assert "content" in model.history.candidate.tolist()
    lists = model.recommend([0, USERS + 1], k=16)
    assert (lists["item"] >= SOLD).any()
    assert not lists.fallback.any()


@pytest.mark.parametrize("recipe", ["auto", "two-stage"])
def test_a_text_model_with_no_text_is_warned_of(recipe):
    graph = pyg_rec.read_interactions(tables()[0][:160], verbose=False)
    with pytest.warns(UserWarning, match="ignores text_model"):
        quiet_fit(graph, recipe, text_model="any", epochs=1)


def test_an_item_with_only_a_few_views_is_still_treated_as_cold_start():
    views = pd.DataFrame({"user": 0, "item": range(SOLD, ITEMS), "type": "view", "day": 9})
    rows = pyg_rec.read_interactions(views, event="type", time="day", verbose=False)
    model = fitted(True).update(rows, epochs=1, progress=False)
    assert (model.recommend(range(1, 100), k=16)["item"] >= SOLD).mean() > 0.15
    for items, among in ((range(SOLD, ITEMS), None), (range(8), range(SOLD, ITEMS))):
        assert in_own_group(model.similar_items(items, k=3, among=among), "item", "similar") == 1


def test_audience_ranks_users_with_interactions_above_cold_start_users():
    assert (fitted(False).audience(range(GROUPS), k=5).user < USERS).all()


def test_a_refit_gives_the_ranker_the_signals_that_it_was_trained_on(tmp_path):
    whole = shop(with_events=True)
    train = RandomSplit(val=0, test=0.5)(whole)[0]
    train.attribute_tables = None
    model = fit_and_refit(train, "two-stage", SMALL | {"epochs": 2}, refit_on=whole)
    model.save(path := tmp_path / "model.rec")
    assert_frame_equal(pyg_rec.load(path).recommend(range(9)), model.recommend(range(9)))
    with pytest.raises(ValueError, match="other signals"):
        fit_and_refit(train, "two-stage", SMALL | {"epochs": 1}, refit_on=without_log(whole))
