from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import Eligible
from pyg_rec.recipes.two_stage import ranker, signals
from pyg_rec.recipes.two_stage.candidates import Proposal, fused
from pyg_rec.recipes.two_stage.training import Lists, train_network
from pyg_rec.recipes.two_stage.users import entry_ages
from pyg_rec.storage.file import read_file, write_file
from pyg_rec.transforms import LeaveOneOutSplit
from tests.helpers import dense_graph, graph_of, normalized, planted, quiet_fit, randn, rng, walks

TRAIN, VAL, TEST = LeaveOneOutSplit()(walks())
SMALL = {"embedding_dim": 16, "epochs": 15, "linear": "ease", "num_candidates": 20}


@cache
def fitted(recency):
    order = {"recency": True, "sequence": True} if recency else {}
    return quiet_fit(TRAIN, "two-stage", **order, **SMALL)


def test_recency_learns_the_direction_of_a_walk_and_the_unordered_model_does_not():
    plain, ordered = (pyg_rec.evaluate(fitted(r), VAL, k=1)["recall@1"] for r in (False, True))
    assert plain < 0.6
    assert ordered > 0.9


def test_a_history_is_ordered_by_position_in_a_dict_and_by_time_in_a_table():
    histories = {"nobody": ["?"], "up": [13, 10, 11, 12, 13], "down": [23, 22, 21, 20]}
    best = fitted(True).recommend_from_history(histories, k=1).set_index("user")["item"]
    assert best[["up", "down"]].tolist() == [14, 19]
    table = pd.DataFrame({"user": "down", "item": [20, 21, 22, 23], "time": [4, 3, 2, 1]})
    graph = pyg_rec.read_interactions(table, time="time", verbose=False)
    assert fitted(True).recommend_from_history(graph, k=1)["item"].tolist() == [19]


def test_scores_do_not_depend_on_k_filters_or_the_other_users_in_a_request():
    model = fitted(True)
    everything = model.recommend(range(70), k=99).set_index(["user", "item"]).score
    for some in (model.recommend(3, k=2), model.recommend([69, 3], k=5, items=range(0, 40, 7))):
        expected = everything[list(zip(some.user, some["item"], strict=True))]
        np.testing.assert_allclose(some.score, expected, atol=1e-4)
        np.testing.assert_allclose(model.score(some.user, some["item"]), expected, atol=1e-4)


@pytest.mark.parametrize("filters", [{}, {"exclude_seen": False}, {"exclude": [3, 4]}])
def test_retrieved_scores_are_reused_only_without_filters(filters):
    model = fitted(False)
    with patch.object(signals, "top_k_dot", wraps=signals.top_k_dot) as second_search:
        lists = model.recommend(range(0, 200, 3), k=5, **filters)
    assert second_search.called == bool(filters)
    np.testing.assert_allclose(lists.score, model.score(lists.user, lists["item"]), atol=1e-4)


def contributions(model, user, item):
    frame = model.explain(user, item)
    assert frame.contribution.sum() == pytest.approx(model.score(user, item)[0], abs=1e-4)
    return frame[frame.source == "history"].set_index("item").contribution


@pytest.mark.parametrize("recency", [False, True])
def test_a_long_history_is_explained_by_its_latest_and_most_similar_items(recency, monkeypatch):
    model, (users, items) = fitted(recency), TRAIN[EDGE].edge_index
    walk = items[users == 0][TRAIN[EDGE].time[users == 0].argsort()].tolist()
    item = (walk[0] - 1) % 40
    whole = contributions(model, 0, item)
    assert set(whole.index) == set(walk)
    monkeypatch.setattr(ranker, "_MAX_EXPLAIN_EVENTS", 1)
    monkeypatch.setattr(ranker, "_MIN_EXPLAIN_ITEMS", 2)
    some, similar = contributions(model, 0, item), model.similar_items(item, among=walk).similar
    assert set(some.index) == {similar[0], walk[-1] if recency else similar[1]}
    np.testing.assert_allclose(some, whole[some.index], atol=1e-4)
    assert walk[3] in contributions(model, 0, walk[3])


def test_sequence_leaves_out_only_the_items_that_its_encoder_reads():
    model = quiet_fit(TRAIN, "sequence", embedding_dim=8, max_length=3, num_negatives=8, epochs=1)
    users, items = TRAIN[EDGE].edge_index
    walk = items[users == 0][TRAIN[EDGE].time[users == 0].argsort()].tolist()
    with patch.object(Log, "without_each", autospec=True, side_effect=Log.without_each) as copies:
        terms = contributions(model, 0, 5)
    assert sum(len(call.args[1]) for call in copies.call_args_list) == 3
    assert (terms[walk[:-3]] == 0).all()
    assert (terms[walk[-3:]] != 0).all()
    # Without the last item, the other events keep their distances, as in a shorter history.
    shorter = model.recommend_from_history({0: walk[:-1]}, items=[5], exclude_seen=False).score[0]
    assert terms[walk[-1]] == pytest.approx(model.score(0, 5)[0] - shorter, abs=1e-4)


def test_the_ranker_never_learns_from_val():
    with_val = quiet_fit(TRAIN, "two-stage", val=VAL, **SMALL)
    assert_frame_equal(with_val.recommend(), fitted(False).recommend())
    metric = pyg_rec.evaluate(with_val, VAL)["ndcg@20"]
    assert with_val.history["ndcg@20"].iloc[-1] == pytest.approx(metric)


def test_interaction_order_survives_save_load_and_update(tmp_path):
    fitted(True).save(path := tmp_path / "model.rec")
    loaded = pyg_rec.load(path)
    assert_frame_equal(loaded.recommend(k=3), fitted(True).recommend(k=3))
    rows = pd.DataFrame({"user": 999, "item": [33, 32, 31, 30], "time": range(4)})
    updated = loaded.update(pyg_rec.read_interactions(rows, time="time", verbose=False))
    assert updated.recommend(999, k=1)["item"].tolist() == [29]


@pytest.mark.parametrize(
    ("part", "damage", "message"),
    [
        ("ages", lambda ages: ages + 1, "its order"),
        ("log", lambda log: log | {"followers": log["followers"][:1]}, "item-to-item"),
        ("sequence", lambda model: model | {"items": model["items"][1:]}, "sequence model"),
        ("ranker", lambda weights: weights | {"low": weights["low"][1:]}, "low"),
        ("ranker", lambda weights: weights | {"bias": weights["bias"] * torch.nan}, "finite"),
    ],
)
def test_a_damaged_ranker_is_refused(tmp_path, part, damage, message):
    fitted(True).save(path := tmp_path / "model.rec")
    content = read_file(path, "model").content
    content["scorer"][part] = damage(content["scorer"][part])
    write_file(path, "model", content)
    with pytest.raises(ValueError, match=message):
        pyg_rec.load(path)


def test_fitting_a_fitted_recipe_trains_a_new_ranker():
    shuffled = walks()
    shuffled[EDGE].time = torch.randperm(shuffled[EDGE].num_edges, generator=rng())
    recipe = quiet_fit(shuffled, "two-stage", recency=True, **SMALL).recipe
    assert pyg_rec.evaluate(quiet_fit(TRAIN, recipe), VAL, k=1)["recall@1"] > 0.9


def test_the_retrievers_order_is_kept_with_too_few_interactions_for_a_ranker():
    graph, settings = graph_of(randn(4, 9) > 0.5), {"epochs": 2, "popularity": 0.5}
    with pytest.warns(UserWarning, match="too few"):
        lists = quiet_fit(graph, "two-stage", **settings).recommend()
    expected = quiet_fit(graph, "lightgcn-softmax", **settings).recommend()
    assert lists["item"].tolist() == expected["item"].tolist()


def test_a_loaded_sequence_encoder_reproduces_the_stored_user_embeddings(tmp_path):
    fitted(True).save(path := tmp_path / "model.rec")
    models = pyg_rec.load(path)._scorer.models
    torch.testing.assert_close(models.sequence.encode(models.log.log), models.sequence.z_user)
    alone = quiet_fit(TRAIN, "two-stage", recency=True, **SMALL | {"epochs": 1})
    assert alone._scorer.models.sequence is None


def test_rank_fusion_weights_proposals_by_votes_and_drops_excluded_items():
    retrieved, scores = torch.tensor([[0, 1, 2]]), torch.tensor([[0.0, 0, 0, 0, 0, 3, 2, 1]])
    eligible = Eligible(SparseMatrix.from_entries(torch.tensor([[0], [5]]), None, (1, 8)))
    weak, strong = (
        fused(
            retrieved, 1, [Proposal(scores, votes)], torch.tensor([0]), eligible, 8
        ).items.tolist()
        for votes in (0.95, 8.0)
    )
    assert (weak, strong) == ([[0, 6, 1]], [[6, 7, 0]])


def test_the_two_hop_feature_matches_the_dense_formula():
    ranker, users = fitted(False)._scorer, torch.tensor([7, 2, 7])
    items, rows = torch.tensor([[0, 5, 5], [9, 1, 30], [3, 2, 1]]), dense_graph(TRAIN)
    scale, some = rows.sum(0).sqrt(), ranker.users.take(users)
    expected = (rows[users] / scale) @ normalized(rows).T @ normalized(rows) * scale
    hops = signals.GraphSignal(ranker.users).two_hops(some, torch.ones(len(some.items)), items)
    torch.testing.assert_close(hops.sinh() / 100, expected.gather(1, items))


def test_ages_count_a_users_later_items():
    rows = SparseMatrix.from_entries(torch.tensor([[0, 0, 0, 2, 2], [1, 4, 6, 0, 4]]), None, (3, 7))
    pairs = torch.tensor([[0, 2, 0, 0, 0], [6, 4, 1, 6, 4]])
    assert entry_ages(rows, pairs).tolist() == [2, 0, 1, 0, 1]


@pytest.mark.parametrize("informative", [True, False])
def test_the_rankers_out_of_fold_metric_is_high_only_with_informative_features(informative):
    features = randn(200, 20, 6)
    best = features[..., 3].argmax(1) if informative else torch.randint(20, (200,), generator=rng())
    hits = torch.nn.functional.one_hot(best, 20).bool()
    lists = Lists(features, hits, torch.ones_like(hits), torch.ones(200, dtype=torch.int64))
    metric = hits.gather(1, train_network(lists, 1, seed=0)[1]).float().mean()
    assert metric > 0.8 if informative else metric < 0.12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"recency": True}, "name their time column"),
        ({"recency": "yes"}, "recency must be"),
        ({"linear": "mf"}, "unknown linear"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        quiet_fit(planted()[0], "two-stage", **settings)
