"""The content recipe, as its users meet it."""

import sys

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.transforms import ColdStartSplit
from tests.content.catalogue import (
    BUYERS,
    ITEMS,
    NEW,
    NEWCOMERS,
    OLD,
    ROWS,
    USERS,
    at_home,
    cells,
    fit,
    read,
)
from tests.helpers import quiet_fit

ROLES = "text", "category", "tags", "number", "date", "vector"
TITLES = {"text": cells("text")}


@pytest.mark.parametrize("role", ROLES)
def test_each_column_role_serves_cold_start_items_despite_missing_values(role, tmp_path):
    column = pd.Series(cells(role)).where(~np.isin(ITEMS, [0, 1, 2, 3, 95]), None)
    fit(read({role: column})).save(tmp_path / "model.rec")
    model = pyg_rec.load(tmp_path / "model.rec")
    lists = model.recommend(BUYERS, 2, items=NEW)
    assert at_home(lists) > 0.95
    assert not lists.fallback.any()
    assert at_home(model.similar_items(NEW[:-1], 3)) > 0.95
    assert at_home(model.recommend_from_history({n: [n] for n in NEW[:-1]}, 3)) > 0.95
    # With no value, interactions still count; with neither, there is only popularity.
    assert at_home(model.similar_items([0, 1, 2, 3], 3)) == 1
    assert (model.score([4, 5, 6, 7], [0, 1, 2, 3]) > 0).all()
    assert model.similar_items(95).fallback.all()


@pytest.mark.parametrize(
    ("role", "extremes"),
    [("number", [1.7e308, -1.7e308, 1e-320, 0.0]), ("vector", [[3e38, 2.0], [-3e38, 2.0]])],
)
def test_extreme_feature_values_do_not_affect_other_items(role, extremes):
    model = fit(read({role: [*cells(role)[: -len(extremes)], *extremes]}))
    assert np.isfinite(model.recommend().score).all()
    assert at_home(model.similar_items(NEW[:8], 3, among=OLD)) > 0.9


def test_an_explanation_names_the_items_that_a_new_one_resembles():
    mixed = pd.DataFrame({"user": 999, "item": [0, 4, 1, 5]})
    model = fit(read(TITLES, rows=pd.concat([ROWS, mixed])))
    for item, alike in ((80, {0, 4}), (81, {1, 5})):
        parts = model.explain(999, item)
        assert set(parts["item"][:2]) == alike
        assert parts.contribution.sum() == pytest.approx(model.score(999, item)[0], rel=1e-4)
        for row in parts.itertuples():
            alone = model.recommend_from_history({"guest": [row.item]}, items=[item])
            assert row.contribution == pytest.approx(alone.score[0], abs=1e-6)


def test_columns_of_noise_change_no_list():
    draw = np.random.default_rng(2)
    noise = {f"{role}_noise": cells(role, draw.permutation(ITEMS)) for role in ROLES}
    assert_frame_equal(fit(read(TITLES | noise)).recommend(), fit(read(TITLES)).recommend())


def test_two_partly_informative_columns_are_combined():
    halves = {"category_a": (ITEMS % 2).astype(str), "number_b": ITEMS % 4 // 2}
    assert at_home(fit(read(halves)).recommend(BUYERS, 4, items=NEW)) == 1


@pytest.mark.parametrize(
    ("asked", "found"),
    [("CRÈME brûlée", "creme BRULEE"), ("running", "runnings"), ("无线耳机", "蓝牙耳机黑色")],
)
def test_words_match_across_case_accents_endings_and_scripts(asked, found):
    model = fit(read({"text": [*TITLES["text"][:-2], found, asked]}))
    assert model.similar_items(95, 1)[["similar", "fallback"]].to_numpy().tolist() == [[94, False]]


@pytest.mark.parametrize("with_items", [False, True])
def test_a_user_with_only_features_gets_a_personal_list(with_items, tmp_path):
    segments = [*cells("category", USERS)[:-1], None]
    fit(read(TITLES if with_items else None, {"category": segments})).save(tmp_path / "model.rec")
    model = pyg_rec.load(tmp_path / "model.rec")
    lists = model.recommend([*BUYERS[:8], *NEWCOMERS[:-1]], 5)
    assert at_home(lists) == 1
    assert not lists.fallback.any()
    assert model.recommend(NEWCOMERS[-1]).fallback.all()
    parts = model.explain(120, 0).set_index("source").contribution
    assert parts["average user"] == pytest.approx((ROWS["item"] == 0).sum() / len(BUYERS))
    assert parts.sum() == pytest.approx(model.score(120, 0)[0])


def test_scores_are_equal_whether_computed_by_user_or_by_item():
    segments = [*cells("category", USERS)[:-1], None]
    model = fit(read(TITLES, {"category": segments}))
    by_user = np.stack([model.score(user, ITEMS) for user in USERS])
    together = model.score(USERS.repeat(len(ITEMS)), np.tile(ITEMS, len(USERS)))
    np.testing.assert_allclose(together.reshape(by_user.shape), by_user, atol=1e-5)
    assert at_home(model.audience(NEW, 10)) == 1


@pytest.mark.parametrize("role", ROLES)
def test_update_uses_the_features_of_new_and_changed_items(role, tmp_path):
    fit(read({role: cells(role)})).save(tmp_path / "model.rec")
    old = pyg_rec.load(tmp_path / "model.rec")
    # The item 80 moves to the department 1.
    rows = pd.DataFrame({"item": [102, 103, 80], role: cells(role, np.array([102, 103, 81]))})
    new = old.update(items=rows, progress=False)
    nearest = new.similar_items([102, 103, 80], 1, among=OLD)
    assert (nearest.similar % 4).tolist() == [2, 3, 1]
    assert new.recommend([2, 3], 1, items=[102, 103])["item"].tolist() == [102, 103]
    assert old.similar_items(80, 1, among=OLD).similar[0] % 4 == 0


def test_a_category_that_first_comes_with_an_update_is_learned():
    rows = pd.DataFrame({"item": [200, 201], "category": "garden"})
    model = fit(read({"category": cells("category")})).update(items=rows, progress=False)
    assert model.recommend_from_history({"guest": [200]}, 1)["item"].tolist() == [201]


def test_view_events_count_towards_a_users_content_scores(tmp_path):
    views = pd.DataFrame({"user": 501, "item": [1, 5, 5], "type": "view"})
    rows = pd.concat([ROWS.assign(type="buy"), views])
    graph = read(TITLES, rows=rows, event="type", target="buy", repeats=True)
    fit(graph).save(tmp_path / "model.rec")
    model = pyg_rec.load(tmp_path / "model.rec")
    lists = model.recommend(501, 4, items=NEW)
    assert at_home(lists) == 1
    assert not lists.fallback.any()
    assert_frame_equal(model.recommend_from_history(views, 4, items=NEW), lists, atol=1e-6)


def test_settings_are_chosen_on_hidden_items():
    graph = read(TITLES)
    model = quiet_fit(graph, "content", metric="recall@6")
    # About four of the hidden items are of a user's department, so six places hold nearly all.
    assert model.history["recall@6"].max() > 0.9
    assert len(model.history) > 2
    assert_frame_equal(quiet_fit(graph, model.recipe).recommend(), model.recommend())


def test_auto_tries_content_only_with_a_feature_table():
    train, val, _ = ColdStartSplit(val=0.2)(read(TITLES))
    tried = quiet_fit(train, val=val, epochs=1).history.set_index("candidate")["ndcg@20"]
    assert tried["content"] > 2 * tried["ease"]
    assert "content" not in quiet_fit(read(), epochs=1).history.candidate.tolist()


@pytest.mark.parametrize(
    ("tables", "settings", "message"),
    [
        (None, {}, "content needs a table .* items= or users="),
        (TITLES, {"hop_weight": 1}, "hop_weight must be .* below 1, got 1"),
        (TITLES, {"l2": 0}, "l2 must be"),
        (TITLES, {"text_model": 3}, "text_model must be a name .* got 3"),
    ],
)
def test_bad_input_is_refused(tables, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(read(tables), **settings)


def test_a_text_model_with_no_text_is_warned_of():
    with pytest.warns(UserWarning, match="ignores text_model, since no table has a column of text"):
        fit(read({"tags": cells("tags")}), text_model="never/loaded")


def test_a_loaded_model_serves_without_importing_sklearn(tmp_path, monkeypatch):
    fit(read(TITLES)).save(tmp_path / "model.rec")
    for name in [name for name in sys.modules if name.partition(".")[0] == "sklearn"]:
        monkeypatch.setitem(sys.modules, name, None)
    model = pyg_rec.load(tmp_path / "model.rec")
    lists = model.recommend(0), model.similar_items(80), model.recommend_from_history({0: [80]})
    assert all(at_home(frame) == 1 for frame in lists)
    assert len(model.explain(0, 80)) == 6
