"""Batches of whole users with shared negatives, and their loss."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from pyg_rec.data import EDGE
from pyg_rec.nn import (
    CosineDecoder,
    DotDecoder,
    GMFDecoder,
    LightGCN,
    Model,
    Shallow,
    softmax_loss,
)
from pyg_rec.sampling import Batch, SharedSampler
from pyg_rec.sampling.shared import GROUP_USERS
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.shared_objective import shared_loss, shared_vectors
from tests.helpers import (
    assert_same_with_gradients,
    dense_graph,
    graph_of,
    quiet_fit,
    random_mask,
    rng,
)

SIZE = 2 * GROUP_USERS + 40, 30
GRAPH = graph_of(random_mask(*SIZE, density=0.1))
SOFTMAX = TrainingSettings(loss="softmax", l2=0)


def plain_loss(model, batch, temperature):
    """Each positive against its user's negatives, one pair at a time."""
    seen, terms = dense_graph(GRAPH).bool(), []
    pairs = torch.cartesian_prod(*map(torch.arange, SIZE)).T
    logits = model(GRAPH, pairs).view(SIZE) / temperature
    for place, user in enumerate(batch.users):
        rivals = batch.negatives[place // GROUP_USERS]
        rivals = rivals[~seen[user, rivals]]
        terms.append(logits[user, rivals].logsumexp(0) - logits[user, seen[user]])
    return torch.cat(terms).mean()


@pytest.mark.parametrize("batch_size", [10**6, 1000])
@pytest.mark.parametrize(("decoder", "temperature"), [(CosineDecoder(0.2), 1), (DotDecoder(), 0.1)])
def test_the_shared_softmax_and_its_gradient_equal_a_loop_over_pairs(
    decoder, temperature, batch_size
):
    torch.manual_seed(0)
    model = Model(LightGCN(*SIZE, 8, 2), decoder)
    batch = next(iter(SharedSampler(12, popularity=1)(GRAPH, batch_size, rng())))
    settings = TrainingSettings(loss=partial(softmax_loss, temperature=temperature), l2=0)
    fused = Objective(model, GRAPH, settings)(batch)
    plain = plain_loss(model, batch, temperature)
    assert_same_with_gradients(fused[None], plain[None], [*model.parameters()])


def test_the_losses_of_slices_of_users_sum_to_the_whole_loss():
    model = Model(Shallow(*SIZE, 8), CosineDecoder())
    (batch,) = SharedSampler(12)(GRAPH, 10**6, rng())
    z_user, z_item = shared_vectors(model, GRAPH, batch)

    def part(rows):
        return shared_loss(model.decoder, SOFTMAX, batch, (z_user[rows], z_item), rows)

    parts = map(part, (slice(0, 100), slice(100, 100), slice(100, 520), slice(520, None)))
    torch.testing.assert_close(sum(parts), part(slice(None)))


@pytest.mark.parametrize("batch_size", [1, 300, 10**6])
def test_an_epoch_has_every_positive_once(batch_size):
    epoch, found = SharedSampler(4)(GRAPH, batch_size, rng()), torch.zeros(SIZE)
    batches = list(epoch)
    for batch in batches:
        rows, items = batch.positives.indices()
        found[batch.users[rows], items] += 1
    assert len(batches) == len(epoch)
    assert found.equal(dense_graph(GRAPH))


def test_an_extra_loss_gets_an_ordinary_batch():
    (shared,), given = SharedSampler(8)(GRAPH, 10**6, rng()), []
    settings = replace(SOFTMAX, extra_loss=lambda model, graph, batch: given.append(batch) or 0)
    Objective(Model(Shallow(*SIZE, 4), DotDecoder()), GRAPH, settings)(shared)
    (batch,) = given
    assert type(batch) is Batch
    assert torch.stack([batch.users, batch.positives]).equal(dense_graph(GRAPH).nonzero().T)
    assert batch.negatives.shape == (len(batch.users), 1)
    assert (batch.negatives == shared.negatives[batch.users // GROUP_USERS]).any(1).all()


@pytest.mark.parametrize("power", [0, 0.5, 2])
def test_negatives_follow_the_power_of_popularity(power):
    sampler, generator = SharedSampler(20, popularity=power), rng()
    drawn = torch.cat([next(iter(sampler(GRAPH, 10**6, generator))).negatives for _ in range(200)])
    odds = (1.0 + GRAPH[EDGE].edge_index[1].bincount()) ** power
    shares = drawn.flatten().bincount() / drawn.numel()
    torch.testing.assert_close(shares, F.normalize(odds, p=1, dim=0), atol=0.004, rtol=0)


def test_a_user_who_has_every_item_has_only_the_positives_term():
    model = quiet_fit(graph_of(torch.ones(4, 3)), "lightgcn-softmax", epochs=3)
    assert model.history.loss.between(-1 / 0.1, 1 / 0.1).all()
    assert all(weight.isfinite().all() for weight in model.module.parameters())


@pytest.mark.parametrize(
    ("decoder", "loss", "message"),
    [(DotDecoder(), "bpr", "loss='softmax'"), (GMFDecoder(8), "softmax", "for GMFDecoder")],
)
def test_shared_sampler_refuses_other_losses_and_decoders(decoder, loss, message):
    with pytest.raises(ValueError, match=message):
        quiet_fit(
            GRAPH, Model(Shallow(*SIZE, 8), decoder), sampler=SharedSampler(), loss=loss, epochs=1
        )
