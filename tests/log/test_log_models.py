"""Models of a whole log: what they predict, how they are measured, and how they serve."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.recipes import SequenceRecipe
from pyg_rec.storage.file import read_file
from pyg_rec.transforms import LeaveOneOutSplit
from tests.cli.shell import run
from tests.helpers import quiet_fit, walks
from tests.log.logs import browsing, groceries, read

BASKETS, VISITS = groceries(160, 120), browsing(120, 100)
SPLIT = LeaveOneOutSplit(val=False)
GROCERIES = SPLIT(read(BASKETS, time="time", repeats=True))[::2]
BROWSING = SPLIT(read(VISITS, time="time", event="type", target="buy"))[::2]
SMALL = {"two-stage": {"epochs": 3, "embedding_dim": 8, "num_candidates": 40}, "mf": {"epochs": 1}}
SMALL["sequence"] = {"epochs": 2, "embedding_dim": 32, "batch_size": 256, "num_negatives": 64}
RECIPES = ["frequent", "transitions", "sequence", "two-stage", "ease", "mf"]


@cache
def fitted(recipe, events=False):
    return quiet_fit((BROWSING if events else GROCERIES)[0], recipe, **SMALL.get(recipe, {}))


def test_frequent_scores_are_decayed_sums_of_a_users_events():
    rows = VISITS.assign(age=lambda rows: 9 - rows.time)
    graph = read(rows, time="time", event="type", target="buy")
    model = quiet_fit(graph, "frequent", decay=0.5, other_event_weight=0.25)
    votes = 0.5**rows.age * np.where(rows.type == "buy", 1, 0.25)
    expected = votes.groupby([rows.user, rows["item"]]).sum()
    users, items = zip(*expected.index, strict=True)
    np.testing.assert_allclose(model.score(users, items), expected, rtol=2e-3)
    lists = model.recommend(0, k=12)
    assert lists.fallback.tolist() == [False] * 10 + [True] * 2


def test_transitions_scores_match_dense_normalised_transition_counts():
    rows = groceries(30, 12, 5)
    baskets = np.zeros((30, 5, 12))
    baskets[rows.user, rows.time, rows["item"]] = 1
    counts = sum(
        weight * np.einsum("uti,utj->ij", baskets[:, :-gap], baskets[:, gap:])
        for gap, weight in ((1, 1), (2, 0.75))
    )
    matrix = counts / counts.sum(1, keepdims=True) ** 0.6 / counts.sum(0) ** 0.3
    np.fill_diagonal(matrix, 0)
    expected = np.einsum("uti,t->ui", baskets, 0.5 ** np.arange(4, -1, -1)) @ matrix
    model = quiet_fit(read(rows, time="time", repeats=True), "transitions", decay=0.5, window=2)
    scores = model.score(np.arange(30).repeat(12), np.tile(np.arange(12), 30))
    np.testing.assert_allclose(scores, expected.flatten(), rtol=2e-3)


def test_a_sequence_is_trained_on_the_baskets_before_each_row():
    rows = pd.DataFrame({"user": 0, "item": range(5), "time": [1, 2, 2, 3, 3]})
    sampler = SequenceRecipe(max_length=2).batch_sampler()
    (batch,) = sampler(read(rows, time="time"), 9, torch.Generator())
    parts = zip(batch.positives.tolist(), batch.windows.items.tolist(), strict=True)
    assert dict(parts) == {1: [-1, 0], 2: [-1, 0], 3: [1, 2], 4: [1, 2]}


def test_the_sampled_softmax_approximates_the_full_softmax():
    recipe = SequenceRecipe(embedding_dim=8, temperature=0.3, num_negatives=20_000)
    model = recipe.untrained(GROCERIES[0], 0).eval()
    batch = next(recipe.batch_sampler()(GROCERIES[0], 50, torch.Generator()))
    logits = model.encoder.encode(batch.windows) @ model.encoder.item_embeddings().T
    expected = torch.nn.functional.cross_entropy(logits, batch.positives)
    assert recipe.objective(model, None, batch).item() == pytest.approx(expected.item(), abs=0.02)


def test_sequence_learns_the_direction_of_a_walk():
    train, _, test = LeaveOneOutSplit(val=False)(walks())
    model = quiet_fit(train, "sequence", **SMALL["sequence"] | {"epochs": 20})
    assert pyg_rec.evaluate(model, test, 1)["recall@1"] > 0.9
    histories = {"up": [10, 11, 12, 13], "down": [23, 22, 21, 20]}
    assert model.recommend_from_history(histories, k=1)["item"].tolist() == [14, 19]


def test_auto_predicts_both_repeat_purchases_and_new_items():
    model = quiet_fit(GROCERIES[0], epochs=3)
    ours, counts = (pyg_rec.evaluate(one, GROCERIES[1], 8) for one in (model, fitted("frequent")))
    assert model.recipe.name == "two-stage"
    assert ours["recall@8"] > counts["recall@8"] + 0.1
    assert ours["new_recall@8"] > 0.7 > 0.1 > counts["new_recall@8"]


def test_an_abandoned_cart_is_recommended_and_a_purchase_is_not():
    model = fitted("two-stage", events=True)
    assert pyg_rec.evaluate(model, BROWSING[1], 1)["recall@1"] > 0.95
    bought = VISITS.query("type == 'buy' and time < 9")
    assert model.recommend(k=20).merge(bought).empty


def test_overall_repeat_and_new_recall_match_the_recommended_lists():
    past, future = (BASKETS.query(when) for when in ("time < 7", "time == 7"))
    model = fitted("two-stage")
    future = future.merge(model.recommend(k=5), how="left").assign(hit=lambda f: f["rank"].notna())
    is_repeat = future.set_index(["user", "item"]).index.isin(
        past.set_index(["user", "item"]).index
    )
    parts = {
        "recall@5": future,
        "repeat_recall@5": future[is_repeat],
        "new_recall@5": future[~is_repeat],
    }
    for test in (GROCERIES[1], read(future)):
        metrics = pyg_rec.evaluate(model, test, 5)
        for name, part in parts.items():
            assert metrics[name] == pytest.approx(part.groupby("user").hit.mean().mean())


def test_a_table_of_later_events_is_measured_on_the_models_targets():
    future, model = VISITS.query("time >= 8"), fitted("frequent", events=True)
    expected = pyg_rec.evaluate(model, BROWSING[1])
    assert pyg_rec.evaluate(model, read(future, event="type")) == pytest.approx(expected)


def test_exclude_seen_follows_the_data_unless_it_is_given():
    model, had = fitted("frequent"), BASKETS.query("time < 7 and user == 0")["item"]
    assert model.recommend(0, k=3)["item"].isin(had).all()
    assert not model.recommend(0, exclude_seen=True)["item"].isin(had).any()
    assert model.recommend_from_history({"guest": [5, 9, 5]}, k=2)["item"].tolist() == [5, 9]


@pytest.mark.parametrize("recipe", ["frequent", "transitions", "sequence"])
def test_a_known_users_events_passed_as_a_history_reproduce_their_list(recipe):
    model, rows = fitted(recipe, events=True), VISITS.query("user < 3 and time < 9")
    histories = read(rows.iloc[::-1], time="time", event="type")
    lists = model.recommend_from_history(histories).sort_values(["user", "rank"], ignore_index=True)
    assert_frame_equal(lists, model.recommend(range(3)), atol=1e-4)


@pytest.mark.parametrize("events", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_is_saved_explained_and_updated(recipe, events, tmp_path):
    model = fitted(recipe, events)
    model.save(path := tmp_path / "model.rec")
    loaded = pyg_rec.load(path)
    assert read_file(path, "model").format_version == 2
    assert_frame_equal(loaded.recommend(), model.recommend())
    parts = loaded.explain(0, item := model.recommend(0, 1)["item"][0])
    assert parts.contribution.sum() == pytest.approx(model.score(0, item)[0], abs=1e-4)
    assert parts.detail.notna().equals(parts.source == "history")

    rows = pd.DataFrame({"user": 999, "item": [7, 7, 8], "time": [9, 10, 10], "type": "cart"})
    new_rows = read(rows, time="time", **({"event": "type"} if events else {"repeats": True}))
    lists = loaded.update(new_rows, progress=False).recommend(999, k=2)
    if recipe in ("frequent", "two-stage"):
        assert 7 in lists["item"].tolist()
    assert lists.fallback.any() == (events and recipe in ("ease", "mf"))


def test_an_update_equals_a_fit_to_the_whole_log():
    def frequent(rows):
        graph = read(rows, time="time", event="type", target="buy")
        return quiet_fit(graph, "frequent", decay=0.8, other_event_weight=0.2)

    early, late = (VISITS.query(when) for when in ("time < 5", "time >= 5"))
    updated = frequent(early).update(read(late, time="time", event="type"))
    pairs = VISITS.user, VISITS["item"]
    np.testing.assert_allclose(updated.score(*pairs), frequent(VISITS).score(*pairs), rtol=1e-6)
    with pytest.raises(ValueError, match="several kinds of event, but new_rows has none"):
        updated.update(read(late, time="time"))
    with pytest.warns(UserWarning, match="no events of the kind 'share'"):
        updated.update(read(late.replace("cart", "share"), time="time", event="type"))


def test_an_explanations_detail_gives_frequency_and_recency():
    rows = pd.DataFrame({"user": 0, "item": list("aabac"), "time": [1, 2, 2, 3, 5]})
    model = quiet_fit(
        read(rows, time="time", repeats=True), "frequent", decay=1, other_event_weight=None
    )
    assert model.explain(0, "a").set_index("item").detail.to_dict() == {
        "a": "3 times, last 1 basket ago",
        "b": "once, 2 baskets ago",
        "c": "once, in the latest basket",
    }


def test_update_and_recommend_commands_reuse_the_reading_options_of_fit(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    VISITS.to_csv("log.csv", index=False)
    pd.DataFrame({"user": 999, "item": [7], "type": "cart", "time": 11}).to_csv(
        "new.csv", index=False
    )
    flags = "--time", "time", "--event", "type", "--target", "buy", "--recipe", "frequent"
    status, out, _ = run(capsys, "fit", "log.csv", *flags, "--out", "m.rec", "--json")
    assert status == 0
    # A cart comes half a wait before its purchase, so the cut leaves about half of them known.
    assert 0.45 < json.loads(out)["metrics"]["recall@20"] < 0.7
    assert run(capsys, "update", "m.rec", "new.csv", "--out", "m.rec")[0] == 0
    for whom in (("--user", "999"), ("--history", "new.csv")):
        assert (
            run(capsys, "recommend", "m.rec", *whom, "-k", "1")[1]
            .splitlines()[1]
            .startswith("999,7,")
        )


def test_a_date_split_reports_how_many_repeats_it_leaves_out(tmp_path, capsys):
    rows = BASKETS.assign(time=lambda rows: 20240101 + rows.time)
    rows.to_csv(path := tmp_path / "log.csv", index=False)
    flags = "--time", "time", "--test-from", "2024-01-08", "--recipe", "popularity"
    status, _, said = run(capsys, "fit", str(path), *flags, "--out", str(tmp_path / "m.rec"))
    repeats = rows.sort_values("time").duplicated(["user", "item"])[rows.time == 20240108].sum()
    assert status == 0
    assert f"{repeats:,} are among the seen pairs" in said
    assert read_file(tmp_path / "m.rec", "model").format_version == 1


@pytest.mark.parametrize("blank", [None, " "])
def test_a_weighted_model_accepts_view_events_with_no_weight(blank):
    rows = browsing(40).assign(weight=lambda rows: np.where(rows.type == "buy", 2, np.nan))
    model = quiet_fit(read(rows, event="type", target="buy", weight="weight"), "itemknn")
    views = pd.DataFrame({"user": [0, 99], "item": rows["item"][:2], "type": "view"})
    session = pd.concat([views.assign(weight=blank), views.assign(type="buy", weight="3")])
    assert model.recommend(99, k=3, history=session).user.tolist() == [99] * 3
    only_views = read(views.assign(weight=blank), event="type", weight="weight")
    for new_rows in (only_views, read(views, event="type")):
        assert 99 in model.update(new_rows, progress=False).user_ids
