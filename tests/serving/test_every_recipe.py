"""Serving behaviour that every recipe and custom model must have."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import pyg_rec
from tests.helpers import IMPERSONAL, RECIPES
from tests.serving.shop import (
    ITEMS,
    OWN_MODELS,
    USERS,
    at_home,
    community,
    fitted,
    graph_of,
    history_of,
    score_table,
)

NAMES = [*RECIPES, *OWN_MODELS, "paired"]
PERSONAL = [name for name in NAMES if name not in IMPERSONAL]
every_model = pytest.mark.parametrize("name", NAMES)
every_personal_model = pytest.mark.parametrize("name", PERSONAL)
item_lists = st.lists(st.sampled_from(ITEMS))
GUESTS = {f"guest{c}": [item for item in ITEMS if community(item) == c][:5] for c in range(4)}
NEW_ROWS = pd.DataFrame(
    [(guest, item) for guest, items in GUESTS.items() for item in items]
    + [(user, "novel") for user in USERS if community(user) == 0 and user < "u40"],
    columns=["user", "item"],
)


@cache
def model_for(name):
    if name == "paired":
        return fitted("lightgcn").then(fitted("neumf"), num_candidates=len(ITEMS))
    return fitted(name)


@every_model
@settings(max_examples=10)
@given(
    st.sampled_from(USERS), st.integers(1, 60), st.none() | item_lists, item_lists, st.booleans()
)
def test_recommend_returns_the_top_eligible_items_by_score(
    name, user, k, allowed, blocked, exclude_seen
):
    model = model_for(name)
    frame = model.recommend(user, k, items=allowed, exclude=blocked, exclude_seen=exclude_seen)
    eligible = set(ITEMS if allowed is None else allowed) - set(blocked)
    eligible -= set(history_of(user) if exclude_seen else [])
    scores = score_table(model).loc[user]
    assert frame["item"].is_unique
    assert set(frame["item"]) <= eligible
    assert frame["rank"].tolist() == list(range(1, min(k, len(eligible)) + 1))
    np.testing.assert_allclose(frame.score, scores[list(eligible)].nlargest(k), atol=1e-4)
    np.testing.assert_allclose(frame.score, scores[frame["item"]], atol=1e-4)


@every_model
def test_score_matches_the_dense_table_and_is_nan_for_unknown_ids(name):
    model, draw = model_for(name), np.random.default_rng(0)
    users, items = draw.choice(USERS, 100), draw.choice(ITEMS, 100)
    table = score_table(model)
    expected = [table.loc[pair] for pair in zip(users, items, strict=True)]
    np.testing.assert_allclose(model.score(users, items), expected, atol=1e-4)
    np.testing.assert_allclose(model.score(USERS, "i07"), table["i07"], atol=1e-4)
    assert np.isnan(model.score(["u01", "?", "u01"], ["?", "i01", "i01"])).tolist() == [1, 1, 0]


@every_personal_model
def test_recommend_from_history_lists_items_of_the_same_community(name):
    frame = model_for(name).recommend_from_history(GUESTS, 4)
    assert frame.dtypes.equals(model_for(name).recommend("u00").dtypes)
    assert not frame.fallback.any()
    assert at_home(frame) > 0.8
    assert not any(row.item in GUESTS[row.user] for row in frame.itertuples())


@every_model
@pytest.mark.parametrize("diversity", [0.0, 0.5])
def test_a_history_gets_the_same_list_alone_or_in_a_batch(name, diversity):
    model, rules = model_for(name), {"exclude": ITEMS[20:24], "diversity": diversity}
    together = model.recommend_from_history({"nobody": [], **GUESTS}, 6, **rules)
    alone = model.recommend_from_history({"guest2": [*GUESTS["guest2"][::-1], "?"]}, 6, **rules)
    assert_frame_equal(together.query("user == 'guest2'").reset_index(drop=True), alone, atol=1e-4)
    assert not together["item"].isin(rules["exclude"]).any()


@every_model
def test_similar_items_share_a_community(name):
    frame = model_for(name).similar_items(ITEMS, 3)
    assert (frame["item"] != frame.similar).all()
    assert frame.groupby("item").score.is_monotonic_decreasing.all()
    assert at_home(frame, "item", "similar") > 0.8
    among = model_for(name).similar_items("i00", 9, among=ITEMS[:5], exclude="i04")
    assert sorted(among.similar) == ITEMS[1:4]


@every_model
def test_an_explanation_sums_to_the_score(name):
    model = model_for(name)
    frame = model.explain("u05", "i09")
    assert frame.contribution.sum() == pytest.approx(model.score("u05", "i09")[0], abs=1e-4)
    own = frame[frame.source == "history"]
    assert sorted(own["item"]) == ([] if name == "popularity" else history_of("u05"))
    assert own.contribution.is_monotonic_decreasing
    assert frame["item"][len(own) :].isna().all()


@every_personal_model
def test_an_explanation_credits_the_related_half_of_a_mixed_history(name):
    """The user "mixed" has items of communities 0 and 1."""
    for side in (0, 1):
        unseen = [i for i in ITEMS if community(i) == side and i not in history_of("mixed")]
        parts = pd.concat(model_for(name).explain("mixed", item) for item in unseen[:4]).dropna()
        credit = parts.groupby(parts["item"].map(community)).contribution.sum()
        assert credit[side] > max(credit[1 - side], 0)


@every_model
def test_update_learns_new_ids_and_does_not_change_the_old_model(name):
    old = model_for(name)
    lists, weights = old.recommend(), copy.deepcopy(old.module and old.module.state_dict())
    new = old.update(graph_of(NEW_ROWS), progress=False)
    assert new.user_ids.tolist() == [*old.user_ids, *GUESTS]
    assert new.item_ids.tolist() == [*old.item_ids, "novel"]
    assert_frame_equal(old.recommend(), lists)
    torch.testing.assert_close(old.module and old.module.state_dict(), weights, rtol=0, atol=0)
    assert old.recommend("guest0").fallback.all()

    frame = new.recommend(list(GUESTS), 4)
    assert frame.fallback.any() == (name == "frequent")
    assert not any(row.item in GUESTS[row.user] for row in frame.itertuples())
    if name not in IMPERSONAL:
        assert at_home(frame[frame["item"] != "novel"]) > 0.8
        assert at_home(new.recommend(USERS, 2).query("item != 'novel'")) > 0.8
        others = [user for user in USERS if user >= "u40"]
        appeal = pd.Series(new.score(others, "novel")).groupby(list(map(community, others))).mean()
        assert appeal.idxmax() == 0


def answers(model):
    return [
        model.recommend(["u03", "?"], diversity=0.3),
        model.recommend_from_history(GUESTS),
        model.similar_items("i02"),
        model.explain("u03", "i02"),
        pd.DataFrame(model.score("u03", ITEMS)),
    ]


@pytest.mark.parametrize("name", [*RECIPES, "own encoder"])
def test_concurrent_calls_on_a_loaded_model_match_the_original(name, tmp_path):
    fitted(name).save(tmp_path / "model.rec")
    loaded, start = pyg_rec.load(tmp_path / "model.rec"), Barrier(3)
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()

    def ask(_):
        start.wait()
        with torch.inference_mode():
            return answers(loaded)

    with ThreadPoolExecutor(3) as pool:
        results, originals = list(pool.map(ask, range(3))), answers(fitted(name))
    for frames in results:
        for frame, expected in zip(frames, originals, strict=True):
            assert_frame_equal(frame, expected, atol=1e-5)
    assert torch.get_rng_state().equal(states[0])
    assert random.getstate() == states[1]
    assert (np.random.get_state()[1] == states[2]).all()


@pytest.mark.parametrize("name", ["neumf", "two-stage"])
def test_autocast_and_inference_mode_do_not_change_results(name):
    def answers(model):
        model, rows = model.to("cpu"), graph_of(NEW_ROWS)  # A copy that has derived nothing yet.
        newer = model.update(rows, epochs=1, progress=False)
        lists = model.recommend_from_history(GUESTS), model.similar_items(), newer.recommend()
        return np.concatenate([model.score(USERS, "i01"), *(frame.score for frame in lists)])

    expected = answers(fitted(name))
    with torch.autocast("cpu"), torch.inference_mode():
        np.testing.assert_array_equal(answers(fitted(name)), expected)
