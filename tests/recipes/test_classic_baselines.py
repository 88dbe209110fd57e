"""iALS, RP3beta and Mult-VAE against their dense equations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

import pyg_rec
from pyg_rec.data import from_edge_index
from pyg_rec.ops import memory
from pyg_rec.recipes.multvae import MultVAERecipe
from pyg_rec.sampling.users import UserSampler
from tests.helpers import (
    assert_same_with_gradients,
    dense_graph,
    quiet_fit,
    randn,
    random_mask,
    rng,
)

USERS, ITEMS = 24, 18
WEIGHTS = random_mask(USERS, ITEMS, 0.3) * (randn(USERS, ITEMS).abs() + 0.3)
WEIGHTS[-1], WEIGHTS[:, -1] = 0, 0
SEEN = WEIGHTS > 0
IALS = {"embedding_dim": 5, "alpha": 4.0, "l2": 1.5}
RP3BETA = {"num_neighbors": ITEMS, "alpha": 0.7, "beta": 0.4}
MULTVAE = {"embedding_dim": 12, "latent_dim": 4, "lr": 0.02, "epochs": 20}
SETTINGS = {"ials": IALS, "rp3beta": RP3BETA, "multvae": MULTVAE}


def weighted(weights):
    pairs = weights.nonzero().T
    return from_edge_index(pairs, *weights.shape, edge_weight=weights[*pairs])


GRAPH = weighted(WEIGHTS)


def all_scores(model):
    return model._scorer.scores(torch.arange(USERS))


def terms_of(model, user, item):
    frame = model.explain(user, item)
    return frame[frame.source == "history"].sort_values("item").contribution.to_numpy()


def ials_systems(weights, fixed):
    confidence = 1 + IALS["alpha"] * weights
    systems = torch.einsum("ui,ia,ib->uab", confidence, fixed, fixed) + IALS["l2"] * torch.eye(5)
    return systems, (confidence * (weights > 0)) @ fixed


def test_ials_converges_to_a_stationary_point_of_its_loss():
    scorer = quiet_fit(GRAPH, "ials", **IALS, iterations=300)._scorer
    x, y = (z.clone().requires_grad_() for z in (scorer.z_user, scorer.z_item))
    misfit = ((1 + IALS["alpha"] * WEIGHTS) * (SEEN.float() - x @ y.T).square()).sum()
    loss = misfit + IALS["l2"] * (x.square().sum() + y.square().sum())
    assert (
        loss < 0.5 * (1 + IALS["alpha"] * WEIGHTS)[SEEN].sum()
    )  # Zero vectors are stationary too.
    assert max(grad.abs().max() for grad in torch.autograd.grad(loss, (x, y))) < 1e-2


def test_ials_user_embeddings_are_exact_solutions_even_after_one_iteration():
    scorer = quiet_fit(GRAPH, "ials", **IALS, iterations=1)._scorer
    expected = torch.linalg.solve(*ials_systems(WEIGHTS, scorer.z_item))
    torch.testing.assert_close(scorer.z_user, expected, atol=1e-4, rtol=1e-4)


def test_ials_explains_by_confidence_times_weighted_similarity():
    model = quiet_fit(GRAPH, "ials", **IALS)
    y = model._scorer.z_item
    similarity = y @ ials_systems(WEIGHTS, y)[0][3].inverse() @ y[7]
    expected = ((1 + IALS["alpha"] * WEIGHTS[3]) * similarity)[SEEN[3]]
    np.testing.assert_allclose(terms_of(model, 3, 7), expected, atol=1e-5)
    assert model.explain(3, 7).attrs["exact"]


def test_ials_initialisation_depends_on_the_seed():
    first, other = (quiet_fit(GRAPH, "ials", **IALS, iterations=1, seed=seed) for seed in (0, 1))
    assert not torch.allclose(all_scores(first), all_scores(other), atol=1e-3)


def test_ials_raises_when_its_embeddings_overflow():
    with pytest.raises(FloatingPointError, match=r"lower alpha \(now 1e\+30\)"):
        quiet_fit(GRAPH, "ials", alpha=1e30, l2=1.0)
    with pytest.raises(FloatingPointError, match="logarithm of the weights"):
        quiet_fit(GRAPH, "ials", **IALS).recommend_from_history(weighted(WEIGHTS * 1e16))


@pytest.mark.filterwarnings("ignore:there are too few interactions")
def test_ials_default_l2_does_not_shrink_a_tiny_graphs_scores_to_zero():
    model = quiet_fit(from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 1]])), "ials")
    assert model.score(0, 1)[0] > 0.5


@pytest.mark.parametrize("num_neighbors", [3, 99])
def test_rp3beta_keeps_the_largest_votes_of_a_random_walk(num_neighbors):
    to_items, to_users = (F.normalize(w, p=1) ** RP3BETA["alpha"] for w in (WEIGHTS, WEIGHTS.T))
    votes = (to_users @ to_items / SEEN.sum(0).clamp(min=1) ** RP3BETA["beta"]).fill_diagonal_(0)
    votes *= votes >= votes.topk(min(num_neighbors, ITEMS)).values[:, -1:]
    model = quiet_fit(GRAPH, "rp3beta", **RP3BETA | {"num_neighbors": num_neighbors})
    torch.testing.assert_close(all_scores(model), WEIGHTS @ votes)


@pytest.mark.filterwarnings("ignore:there are too few interactions")
@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("name", SETTINGS)
def test_scaling_all_weights_does_not_change_the_recommendations(name, scale):
    settings = {"embedding_dim": 5} if name == "ials" else SETTINGS[name]
    usual, scaled = (quiet_fit(weighted(WEIGHTS * s), name, **settings) for s in (1, scale))
    assert scaled.recommend(range(20), k=3).item.equals(usual.recommend(range(20), k=3).item)


def dense_multvae(vae, inputs, noise=0):
    hidden = (inputs @ vae.item_in + vae.hidden_bias).tanh()
    posterior = Normal(vae.mean(hidden), (vae.log_variance(hidden) / 2).exp())
    last = vae.expand(posterior.mean + noise * posterior.stddev).tanh()
    return last @ vae.item_out.T + vae.item_bias, kl_divergence(posterior, Normal(0, 1)).sum(1)


def test_multvae_loss_is_the_elbo_with_a_weighted_kl_term():
    recipe = MultVAERecipe(embedding_dim=12, latent_dim=4, dropout=0.4, beta=0.3)
    model, batch = recipe.untrained(GRAPH, 0).train(), next(iter(UserSampler()(GRAPH, 9, rng())))
    with torch.random.fork_rng():
        torch.manual_seed(1)
        loss = recipe.objective(model, GRAPH, batch)
        torch.manual_seed(1)
        inputs, seen = F.normalize(dense_graph(GRAPH)[batch.users]), SEEN[batch.users]
        inputs[seen] = F.dropout(inputs[seen], 0.4)
        logits, divergence = dense_multvae(model.encoder, inputs, torch.randn(9, 4))
    expected = (0.3 * divergence - (seen * logits.log_softmax(1)).sum(1)).mean()
    assert_same_with_gradients(loss[None], expected[None], list(model.parameters()))


def test_multvae_scores_with_the_mean_code_and_explains_by_integrated_gradients():
    model = quiet_fit(GRAPH, "multvae", **MULTVAE)
    vae, inputs = model.module.encoder, F.normalize(WEIGHTS)
    logits = dense_multvae(vae, inputs)[0]
    torch.testing.assert_close(all_scores(model), logits)
    pairs = torch.tensor([[3, 0, 3], [7, 7, 2]])
    torch.testing.assert_close(model.module(GRAPH, pairs), logits[*pairs])

    path = (torch.linspace(0, 1, 2000)[:, None] * inputs[3]).requires_grad_()
    (slopes,) = torch.autograd.grad(dense_multvae(vae, path)[0][:, 7].sum(), path)
    expected = (slopes.mean(0) * inputs[3])[SEEN[3]]
    np.testing.assert_allclose(terms_of(model, 3, 7), expected, atol=2e-3)
    assert abs(model.explain(3, 7).set_index("source").contribution["unexplained"]) < 1e-3


@pytest.mark.parametrize("name", SETTINGS)
def test_fold_in_of_a_known_users_history_reproduces_their_scores_after_loading(name, tmp_path):
    model = quiet_fit(GRAPH, name, **SETTINGS[name])
    model.save(tmp_path / "model.rec")
    lists = pyg_rec.load(tmp_path / "model.rec").recommend_from_history(weighted(WEIGHTS[:9]), 3)
    assert len(lists) == 27
    np.testing.assert_allclose(lists.score, model.recommend(range(9), 3).score, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("ials", {"embedding_dim": 500}, "lower embedding_dim"),
        ("rp3beta", {"num_neighbors": 500}, "lower num_neighbors"),
        ("multvae", {"epochs": 1}, "embedding_dim"),
        ("multvae", {"embedding_dim": 2, "batch_size": None, "epochs": 1}, "lower batch_size"),
    ],
)
def test_a_fit_that_needs_more_memory_than_is_free_is_refused(name, settings, advice, monkeypatch):
    graph = from_edge_index(torch.arange(1000).repeat(2, 1))
    monkeypatch.setattr(memory, "free_memory", lambda _: 10**6)
    with pytest.raises(MemoryError, match=advice):
        quiet_fit(graph, name, **settings)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        *[("ials", setting, 0) for setting in ("embedding_dim", "iterations", "l2")],
        *[("rp3beta", setting, 0) for setting in ("num_neighbors", "alpha")],
        *[("multvae", setting, 0) for setting in ("embedding_dim", "latent_dim")],
        *[("ials", "alpha", -1), ("rp3beta", "beta", 9), ("multvae", "dropout", 1)],
    ],
)
def test_a_setting_out_of_range_is_refused(name, setting, value):
    with pytest.raises(ValueError, match=setting):
        quiet_fit(GRAPH, name, **{setting: value})
