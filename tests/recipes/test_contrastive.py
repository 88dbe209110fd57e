"""XSimGCL and DirectAU against their equations, in dense form."""

import pytest
import torch
import torch.nn.functional as F

from pyg_rec.data import EDGE
from pyg_rec.recipes import xsimgcl
from pyg_rec.recipes.directau import DirectAURecipe
from pyg_rec.recipes.xsimgcl import XSimGCLRecipe
from pyg_rec.sampling import Batch, NegativeSampler, UserSampler
from tests.helpers import (
    assert_same_with_gradients,
    dense_graph,
    graph_of,
    normalized,
    quiet_fit,
    randn,
    random_mask,
    rng,
)

GRAPH = graph_of(random_mask(400, 350, density=0.02))
MATRIX = normalized(dense_graph(GRAPH))
# More distinct rows than one block holds, and some repeats.
BATCH = next(iter(NegativeSampler(2, by="edge")(GRAPH, 700, rng())))


def built(recipe):
    torch.manual_seed(0)
    return recipe.build(GRAPH)


def dense_layers(model, count, change=lambda x: x):
    layers = [(model.encoder.embedding.user, model.encoder.embedding.item)]
    for _ in range(count):
        users, items = layers[-1]
        layers.append((change(MATRIX @ items), change(MATRIX.T @ users)))
    return layers


def mean_of(layers):
    return [sum(side) / len(layers) for side in zip(*layers, strict=True)]


def info_nce(one, other, temperature):
    terms = (F.cosine_similarity(one[:, None], other[None], dim=2) / temperature).exp()
    return -(terms.diag() / terms.sum(1)).log().mean()


@pytest.mark.parametrize(("num_layers", "contrast_layer"), [(3, 1), (2, 0), (2, 2), (1, 1)])
def test_xsimgcl_equals_its_equation(num_layers, contrast_layer, monkeypatch):
    def fixed_noise(x, eps=0.3):
        return eps * x.sign() * F.normalize(torch.arange(1.0, 9.0), dim=0)

    monkeypatch.setattr(xsimgcl, "_add_noise_", lambda x, eps: x.add_(fixed_noise(x, eps)))
    settings = {"eps": 0.3, "temperature": 0.4, "contrast_weight": 0.7, "l2": 0.5}
    recipe = XSimGCLRecipe(
        embedding_dim=8, num_layers=num_layers, contrast_layer=contrast_layer, **settings
    )
    model = built(recipe)
    layers = dense_layers(model, num_layers, lambda x: x + fixed_noise(x))
    z = mean_of(layers[1:])
    users, positives, negatives = z[0][BATCH.users], z[1][BATCH.positives], z[1][BATCH.negatives]
    margins = (users[:, None] * (positives[:, None] - negatives)).sum(2)
    expected = -margins.sigmoid().log().mean()
    expected = expected + 0.5 * (users.square().sum() + positives.square().sum()) / (2 * 700)
    for side, nodes in enumerate((BATCH.users.unique(), BATCH.positives.unique())):
        assert len(nodes) > 256
        view = layers[contrast_layer][side]
        expected = expected + 0.7 * info_nce(z[side][nodes], view[nodes], 0.4)
    actual = recipe.objective(model, GRAPH, BATCH)
    assert_same_with_gradients(actual[None], expected[None], list(model.parameters()))
    served = mean_of(dense_layers(model, num_layers)[1:])
    torch.testing.assert_close(list(model.encoder(GRAPH)), served)


def test_xsimgcls_noise_is_a_normalised_uniform_vector_with_the_rows_signs():
    torch.manual_seed(0)
    x = randn(20_001, 5)
    noisy = x.clone()
    xsimgcl._add_noise_(noisy, 0.2)
    noise = (noisy - x) * x.sign()
    torch.testing.assert_close(noise.norm(dim=1), torch.full((len(x),), 0.2))
    expected, levels = 0.2 * F.normalize(torch.rand_like(x)), torch.linspace(0, 1, 11)
    quantiles = noise.quantile(levels, dim=0), expected.quantile(levels, dim=0)
    torch.testing.assert_close(*quantiles, atol=0.01, rtol=0)


@pytest.mark.parametrize("num_layers", [0, 3])
def test_directau_equals_its_equation(num_layers):
    recipe = DirectAURecipe(embedding_dim=8, num_layers=num_layers, gamma=0.7, l2=0.5)
    model = built(recipe)
    z = mean_of(dense_layers(model, num_layers))
    rows = z[0][BATCH.users], z[1][BATCH.positives]
    users, items = (side / side.norm(dim=1, keepdim=True) for side in rows)
    expected = (users - items).norm(dim=1).square().mean()
    for unit, side in zip((users, items), rows, strict=True):
        expected = expected + 0.7 / 2 * (-2 * torch.pdist(unit).square()).exp().mean().log()
        expected = expected + 0.5 * side.square().sum() / (2 * 700)
    actual = recipe.objective(model, GRAPH, BATCH)
    assert_same_with_gradients(actual[None], expected[None], list(model.parameters()))


@pytest.mark.parametrize("recipe", [XSimGCLRecipe(), DirectAURecipe()], ids=lambda one: one.name)
class TestBatches:
    def test_a_batch_of_one_pair_has_a_finite_loss(self, recipe):
        users, items = GRAPH[EDGE].edge_index[:, :1]
        assert recipe.objective(built(recipe), GRAPH, Batch(users, items, items + 1)).isfinite()

    @pytest.mark.parametrize("sampler", [UserSampler(), NegativeSampler(by="pair")])
    def test_a_sampler_of_another_kind_is_refused(self, recipe, sampler):
        with pytest.raises(ValueError, match=f"{recipe.name} needs a sampler"):
            quiet_fit(GRAPH, recipe, sampler=sampler, epochs=1)
