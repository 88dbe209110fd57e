"""Fold-in, explanations, similarity and MMR against dense formulas."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from pyg_rec.nn import DotDecoder, GMFDecoder, LightGCN, Model
from pyg_rec.ops.topk import PADDING, TopK
from pyg_rec.scoring.diversity import diversify
from tests.serving.shop import (
    ITEMS,
    ROWS,
    SIZE,
    USERS,
    at_home,
    community,
    fit,
    fitted,
    graph_of,
    history_of,
    interactions,
    score_table,
)


def parts(model, user, item):
    """(each history item's, each remainder's)."""
    frame = model.explain(user, item)
    own = frame.source == "history"
    by_item = frame[own].set_index("item").contribution.sort_index()
    return by_item, frame[~own].set_index("source").contribution.to_dict()


def embeddings(model):
    z = model.module.encoder(graph_of(ROWS))
    ids = model.user_ids, model.item_ids
    return (pd.DataFrame(side.detach().double(), index) for side, index in zip(z, ids, strict=True))


def features(model, rows):
    scaled = rows * interactions(model).sum() ** -0.25
    return scaled.div(np.linalg.norm(scaled, axis=1), axis=0)


def ridge(model, z_user):
    known = features(model, interactions(model))
    gram = known.T @ known + np.eye(known.shape[1])
    return pd.DataFrame(np.linalg.solve(gram, known.T @ (z_user - z_user.mean())), model.item_ids)


@pytest.mark.parametrize("name", ["popularity", "itemknn", "ease"])
def test_baselines_give_a_history_the_same_list_as_its_known_user(name):
    model = fitted(name)
    assert_frame_equal(
        model.recommend_from_history({"u07": history_of("u07")}), model.recommend("u07"), atol=1e-5
    )


def test_recommend_from_history_uses_the_weights_of_a_graph():
    rows = ROWS.assign(plays=np.arange(len(ROWS)) % 5 + 1)
    model = fit(graph_of(rows, weight="plays"), "ease", l2=10)
    frame = model.recommend_from_history(graph_of(rows[rows.user == "u07"], weight="plays"))
    assert_frame_equal(frame, model.recommend("u07"), atol=1e-5)


@pytest.mark.parametrize("name", ["mf", "ngcf", "gmf", "neumf"])
def test_fold_in_is_ridge_regression_of_user_vectors_on_histories(name):
    model, history = fitted(name), ["i00", "i04", "i13"]
    z_user, z_item = embeddings(model)
    row = pd.DataFrame([model.item_ids.isin(history)], columns=model.item_ids)
    vector = z_user.mean() + features(model, row) @ ridge(model, z_user)
    expected = model.module.decoder.logits(
        *(torch.tensor(z.values).float() for z in (vector, z_item))
    )
    frame = model.recommend_from_history({"guest": history}, len(ITEMS), exclude_seen=False)
    scores = frame.set_index("item").score[model.item_ids]
    np.testing.assert_allclose(scores, expected.detach(), atol=0.02)


@pytest.mark.parametrize("num_users", [20, 60], ids=["solved by user", "solved by item"])
def test_ease_is_explained_by_its_weights(num_users):
    rows = ROWS[ROWS.user.isin(USERS[:num_users])]
    model = fit(graph_of(rows), "ease", l2=5)
    seen = interactions(model, rows)
    inverse = np.linalg.inv(seen.T @ seen + 5 * np.eye(seen.shape[1]))
    weights = pd.DataFrame(
        np.eye(len(inverse)) - inverse / inverse.diagonal(), *[model.item_ids] * 2
    )
    own, remainders = parts(model, "u05", "i09")
    np.testing.assert_allclose(own, weights.loc[history_of("u05"), "i09"], atol=1e-5)
    assert remainders == {}
    nearest = weights.loc["i09"].drop("i09").nlargest(4)
    np.testing.assert_allclose(model.similar_items("i09", 4).score, nearest, atol=1e-5)


def test_itemknn_is_explained_by_cosines():
    model = fit(graph_of(ROWS), "itemknn", num_neighbors=100, shrinkage=0)
    unit = interactions(model) / np.linalg.norm(interactions(model), axis=0)
    target = next(item for item in ITEMS[1::4] if item not in history_of("u05"))
    own, remainders = parts(model, "u05", target)
    np.testing.assert_allclose(own, unit[history_of("u05")].T @ unit[target], atol=1e-5)
    assert remainders == {}


def test_popularity_is_explained_by_the_count_alone():
    assert parts(fitted("popularity"), "u05", "i09")[1] == {
        "popularity": sum(ROWS["item"] == "i09")
    }


@pytest.mark.parametrize("alpha", [[0.3, 0.7], [0.1, 0.2, 0.3, 0.4]])
@pytest.mark.parametrize("decoder", [DotDecoder, lambda: GMFDecoder(8)], ids=["dot", "gmf"])
def test_lightgcn_is_explained_by_its_messages_and_the_users_own_vector(alpha, decoder):
    module = Model(LightGCN(*SIZE, 8, len(alpha) - 1, alpha=alpha), decoder())
    model = fit(graph_of(ROWS), module, epochs=3, lr=0.1)
    seen = interactions(model)
    adjacency = seen / np.sqrt(np.outer(seen.sum(axis=1), seen.sum()))
    x_user, x_item = (table.detach().numpy() for table in module.encoder.embedding.parameters())
    target, bias = list(embeddings(model))[1].loc["i09"].to_numpy(), 0
    if isinstance(module.decoder, GMFDecoder):
        weight, bias = (p.detach().numpy()[0] for p in module.decoder.parameters())
        target = target * weight
    own_vector = alpha[0] * x_user[model.user_ids.get_loc("u05")] @ target + bias
    sent = 0
    for weight in alpha[1:]:
        sent = sent + weight * x_item
        x_user, x_item = adjacency.values @ x_item, adjacency.values.T @ x_user

    own, remainders = parts(model, "u05", "i09")
    expected = (adjacency.loc["u05"] * (sent @ target))[history_of("u05")]
    np.testing.assert_allclose(own, expected, atol=1e-5)
    assert remainders == {"user's own vector": pytest.approx(own_vector, abs=1e-5)}
    assert model.explain("u05", "i09").attrs["exact"]


def test_an_explanation_is_inexact_once_the_module_has_been_trained_further():
    module = Model(LightGCN(*SIZE, 8), DotDecoder())
    first = fit(graph_of(ROWS), module, epochs=2)
    fit(graph_of(ROWS), module, epochs=5, lr=0.1)
    assert not first.explain("u05", "i09").attrs["exact"]


@pytest.mark.parametrize("name", ["mf", "ncf-mf"])
def test_a_factorisation_is_explained_by_the_terms_of_its_regression(name):
    model = fitted(name)
    z_user, z_item = embeddings(model)
    row, weights = features(model, interactions(model)).loc["u05"], ridge(model, z_user)
    own, remainders = parts(model, "u05", "i09")
    np.testing.assert_allclose(own, (row * (weights @ z_item.loc["i09"]))[own.index], atol=0.01)
    residual = z_user.loc["u05"] - z_user.mean() - row @ weights
    assert remainders == {
        "average user": pytest.approx(z_user.mean() @ z_item.loc["i09"], abs=1e-4),
        "unexplained": pytest.approx(residual @ z_item.loc["i09"], abs=0.01),
    }


@pytest.mark.parametrize("name", ["mf", "gmf", "mlp", "neumf", "own decoder"])
def test_estimated_contributions_sum_to_the_fold_in_score(name):
    model = fitted(name)
    own, remainders = parts(model, "u05", "i09")
    history = {"u05": history_of("u05")}
    folded = model.recommend_from_history(history, items=["i09"], exclude_seen=False).score[0]
    assert own.sum() + remainders["average user"] == pytest.approx(folded, abs=0.05)
    assert own.sum() > abs(remainders["unexplained"])
    assert not model.explain("u05", "i09").attrs["exact"]


@pytest.mark.parametrize("name", ["lightgcn", "gmf"])
def test_similarity_is_the_cosine_of_the_embeddings(name):
    model = fitted(name)
    z_item = list(embeddings(model))[1]
    unit = z_item.div(np.linalg.norm(z_item, axis=1), axis=0)
    expected = (unit @ unit.loc["i09"]).drop("i09").nlargest(5)
    frame = model.similar_items("i09", 5)
    assert frame.similar.tolist() == expected.index.tolist()
    np.testing.assert_allclose(frame.score, expected, atol=1e-5)


def test_a_probability_is_the_sigmoid_of_a_binary_models_score():
    expected = 1 / (1 + np.exp(-score_table(fitted("neumf")).loc["u05", ITEMS]))
    np.testing.assert_allclose(
        fitted("neumf").score("u05", ITEMS, probability=True), expected, atol=1e-5
    )
    for name in ("lightgcn", "ease"):
        with pytest.raises(ValueError, match=f"probability=True needs .* this {name} model"):
            fitted(name).score("u05", "i01", probability=True)


@given(st.integers(0, 999), st.integers(0, 8), st.integers(1, 10), st.floats(0.05, 0.95))
def test_mmr_matches_a_plain_greedy_loop(seed, length, k, diversity):
    draw = np.random.default_rng(seed)
    vectors = draw.normal(size=(12, 3))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    items, scores = draw.permutation(12)[:length].tolist(), np.sort(draw.normal(size=length))[::-1]
    spread = np.ptp(scores) if length > 1 else 1
    relevance, picked = dict(zip(items, scores / spread, strict=True)), []

    def merit(item):
        nearest = max((vectors[item] @ vectors[other] for other in picked), default=0)
        return (1 - diversity) * relevance[item] - diversity * nearest

    while len(picked) < min(k, length):
        picked.append(max((item for item in items if item not in picked), key=merit))
    padding = 8 - length
    pool = TopK(
        torch.tensor([[*scores, *[-np.inf] * padding]]), torch.tensor([items + [PADDING] * padding])
    )
    found = diversify(pool, torch.tensor(vectors), k, diversity).items[0].tolist()
    assert found == picked + [PADDING] * (min(k, 8) - len(picked))


@pytest.mark.parametrize("name", ["ease", "lightgcn", "neumf"])
def test_diversity_mixes_communities_and_keeps_the_best_item_and_the_scores(name):
    # EASE has evidence for another community only where a user joins the two.
    model, users = fitted(name), [user for user in USERS if community(user) < 2]
    plain, mixed = (model.recommend(users, 4, diversity=level) for level in (0, 0.9))
    assert at_home(mixed) < 0.7 < at_home(plain)
    assert_frame_equal(mixed[mixed["rank"] == 1], plain[plain["rank"] == 1])
    np.testing.assert_allclose(mixed.score, model.score(mixed.user, mixed["item"]), atol=1e-4)
