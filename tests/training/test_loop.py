import copy
from functools import partial

import pytest
import torch
from torch import nn

from pyg_rec import evaluate
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    LightGCN,
    Model,
    NeuMFDecoder,
    Shallow,
    binary_loss,
    bpr_loss,
    warp_loss,
)
from pyg_rec.sampling import Batch, NegativeSampler
from tests.helpers import LARGER, larger_graph, planted, quiet_fit, rng, same_weights

USERS, ITEMS = LARGER
MODELS = {
    "mf": lambda: Model(Shallow(USERS, ITEMS, 4), DotDecoder()),
    "lightgcn": lambda: Model(LightGCN(USERS, ITEMS, 4), DotDecoder()),
    "ngcf": lambda: Model(NGCF(USERS, ITEMS, 4, 2, bias=True), DotDecoder()),
    "neumf": lambda: Model(Shallow(USERS, ITEMS, 4), NeuMFDecoder(2, 2, (5,))),
}


def random_batch(size, *negatives, seed=0):
    draw = partial(torch.randint, generator=rng(seed))
    return Batch(draw(USERS, (size,)), draw(ITEMS, (size,)), draw(ITEMS, (size, *negatives)))


def fit_on(batches, model, graph=None, **settings):
    graph = larger_graph() if graph is None else graph
    return quiet_fit(graph, model, sampler=lambda *_: batches, epochs=1, **settings)


def plain_loss(model, batch, loss, l2):
    """From the whole tables, with the hardest negatives chosen before the step."""
    z_user, z_item = model.encoder(larger_graph())
    pairs = torch.cartesian_prod(torch.arange(USERS), torch.arange(ITEMS)).T
    table = model.decoder(z_user, z_item, pairs).view(USERS, ITEMS)
    negatives = batch.negatives.view(len(batch.users), -1, *batch.negatives.shape[2:])
    if negatives.dim() == 3:
        hardest = table[batch.users[:, None, None], negatives].argmax(2, keepdim=True)
        negatives = negatives.gather(2, hardest).squeeze(2)
    start = getattr(model.encoder, "embedding", model.encoder)
    rows = start.user[batch.users], start.item[batch.positives], start.item[negatives]
    penalty = l2 / 2 * sum(part.square().sum() for part in rows) / len(batch.users)
    return (
        loss(table[batch.users, batch.positives], table[batch.users[:, None], negatives]) + penalty
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(3,), (3, 2), (600, 2), (40, 5), (4, 2, 3)])
@pytest.mark.parametrize(
    ("optimizer", "kind"), [("adam", torch.optim.Adam), ("sgd", torch.optim.SGD)]
)
def test_training_equals_a_plain_torch_loop(name, shape, optimizer, kind):
    model, batches = MODELS[name](), [random_batch(*shape, seed=seed) for seed in range(3)]
    plain, losses = copy.deepcopy(model), []
    steps = kind(plain.parameters(), lr=0.01)
    for batch in batches:
        steps.zero_grad()
        losses.append(plain_loss(plain, batch, binary_loss, l2=0.3))
        losses[-1].backward()
        steps.step()
    fitted = fit_on(batches, model, loss=binary_loss, optimizer=optimizer, lr=0.01, l2=0.3)
    assert fitted.history.loss[0] == pytest.approx(torch.stack(losses).mean().item(), rel=1e-4)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=2e-5, rtol=1e-4)


def test_the_loss_and_l2_term_are_means_over_the_batch():
    model, batch = MODELS["lightgcn"](), random_batch(5)
    twice = Batch(batch.users.repeat(2), batch.positives.repeat(2), batch.negatives.repeat(2))
    wider = Model(LightGCN(USERS + 50, ITEMS, 4), DotDecoder())
    wider.encoder.embedding.item.data[:] = model.encoder.embedding.item.data
    wider.encoder.embedding.user.data[:USERS] = model.encoder.embedding.user.data
    with_idle = larger_graph()
    with_idle["user"].num_nodes = USERS + 50
    del with_idle["user"].code
    expected = plain_loss(model, batch, bpr_loss, l2=5).item()
    assert fit_on([twice], model, l2=5).history.loss[0] == pytest.approx(expected)
    assert fit_on([batch], wider, with_idle, l2=5).history.loss[0] == pytest.approx(expected)


def test_warp_is_told_the_size_of_the_catalogue():
    model, batch = MODELS["mf"](), random_batch(5, 3)
    expected = plain_loss(model, batch, partial(warp_loss, num_items=ITEMS), l2=0).item()
    assert fit_on([batch], model, loss=warp_loss, l2=0).history.loss[0] == pytest.approx(expected)


def test_pair_batches_may_lack_positives_or_negatives():
    graph, sizes = from_edge_index(torch.arange(9).expand(2, -1), *LARGER), []

    def watched(pos, neg):
        sizes.append((pos.numel(), neg.numel()))
        return binary_loss(pos, neg)

    sampler = NegativeSampler(1, by="pair", hardest_of=2)
    quiet_fit(graph, MODELS["lightgcn"](), loss=watched, sampler=sampler, batch_size=1, epochs=1)
    assert sorted(sizes) == [(0, 1)] * graph[EDGE].num_edges + [(1, 0)] * graph[EDGE].num_edges


def test_an_extra_loss_sees_the_model_and_the_batch_and_is_trained_on():
    model, batch = MODELS["mf"](), random_batch(3)
    model.extra = nn.Parameter(torch.tensor(1.0))
    fit_on(
        [batch], model, extra_loss=lambda m, _, b: m.extra * len(b.users), optimizer="sgd", lr=0.1
    )
    assert model.extra.item() == pytest.approx(0.7)


def test_frozen_parameters_are_not_updated():
    model = MODELS["lightgcn"]()
    tables, before = model.encoder.embedding, copy.deepcopy(model.encoder.embedding)
    tables.item.requires_grad_(False)
    fit_on([random_batch(3)], model)
    assert tables.item.equal(before.item)
    assert not tables.user.equal(before.user)


def test_a_custom_encoder_with_sparse_gradients_trains():
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(USERS + ITEMS, 4, sparse=True)

        def forward(self, graph):
            return self.table(torch.arange(USERS + ITEMS)).split([USERS, ITEMS])

    losses = quiet_fit(
        larger_graph(), Model(Tables(), DotDecoder()), epochs=30, lr=0.1
    ).history.loss
    assert losses.iloc[-1] < losses[0] / 2


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes_train_even_under_no_grad(dtype):
    with torch.no_grad():
        fitted = quiet_fit(larger_graph(), MODELS["lightgcn"]().to(dtype), epochs=30, lr=0.1)
    assert fitted.history.loss.iloc[-1] < 0.4
    assert len(fitted.recommend(0, k=2)) == 2


def test_early_stopping_returns_the_best_epoch():
    (train, val, _), copies = planted(), []
    fitted = quiet_fit(
        train,
        "mf",
        val=val,
        metric="mrr@5",
        patience=3,
        lr=0.05,
        callback=lambda model, _: copies.append(copy.deepcopy(model)),
    )
    curve = fitted.history["mrr@5"]
    assert len(curve) == curve.idxmax() + 1 + 3
    assert fitted.recipe.epochs == curve.idxmax() + 1
    assert same_weights(fitted.module, copies[curve.idxmax()])
    assert evaluate(fitted, val, k=5)["mrr@5"] == curve.max()


def test_a_callback_adds_to_the_history_and_stops_the_run():
    def callback(model, row):
        row["twice"] = 2 * row["epoch"]
        return row["epoch"] == 3

    history = quiet_fit(larger_graph(), "mf", epochs=50, callback=callback).history
    assert history.twice.tolist() == [2, 4, 6]


def test_a_callbacks_rows_are_labelled_and_the_history_is_not():
    rows = []
    model = quiet_fit(
        larger_graph(), "ngcf", epochs=1, seed=7, callback=lambda _, r: rows.append(r)
    )
    assert [rows[0]["recipe"], rows[0]["seed"], rows[0].get("phase")] == ["ngcf", 7, "fit"]
    assert list(rows[0]) == list(model.history) == ["epoch", "loss", "seconds"]


def test_validation_and_callbacks_do_not_disturb_training():
    (train, val, _), copies = planted(), []

    def callback(model, _):
        torch.rand(5)
        copies.append(copy.deepcopy(model.eval()))

    quiet_fit(train, "ngcf", val=val, epochs=3, callback=callback)
    assert same_weights(copies[-1], quiet_fit(train, "ngcf", epochs=3).module)


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        (
            {"loss": lambda p, n: p.sum() * torch.nan},
            FloatingPointError,
            "NaN at step 1 of epoch 1",
        ),
        ({"lr": 1e30, "epochs": 5}, FloatingPointError, "lower lr"),
        ({"loss": lambda pos, neg: pos}, ValueError, "one number"),
        ({"sampler": lambda *_: []}, ValueError, "no batch"),
        ({"sampler": NegativeSampler(by="pair")}, ValueError, "by='pair'"),
        ({"sampler": "uniform"}, TypeError, "sampler must be callable"),
        ({"sampler": NegativeSampler}, TypeError, "instance"),
        ({"sampler": lambda *_: [(0, 1, 2)]}, TypeError, "Batch"),
        ({"callback": "print"}, TypeError, "callback must be callable"),
        ({"loss": "brp"}, ValueError, "did you mean 'bpr'"),
        ({"optimizer": "lion"}, ValueError, "optimizer"),
        ({"lr": 0}, ValueError, "lr"),
        ({"l2": -1}, ValueError, "l2"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"epochs": 0}, ValueError, "epochs"),
        ({"patience": 0}, ValueError, "patience"),
    ],
)
def test_bad_settings_are_refused(settings, error, cause):
    with pytest.raises(error, match=cause):
        quiet_fit(larger_graph(), "lightgcn", **{"epochs": 1} | settings)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("bad", [-1, ITEMS])
def test_a_samplers_index_out_of_range_is_refused(name, size, bad):
    batch = random_batch(size, 8)
    batch.negatives[1, 1] = bad
    with pytest.raises(ValueError, match=f"index {bad}"):
        fit_on([batch], MODELS[name]())


def test_a_model_with_no_trainable_parameter_is_refused():
    with pytest.raises(ValueError, match="no parameter"):
        quiet_fit(larger_graph(), MODELS["mf"]().requires_grad_(False), epochs=1)


def test_annealing_and_betas_equal_torchs_adam_with_the_rate_set_by_hand():
    model, batch = MODELS["mf"](), random_batch(16)
    expected = copy.deepcopy(model)
    optimizer = torch.optim.Adam(expected.parameters(), betas=(0.5, 0.8))
    for lr in (0.1, 0.1, 0.1, 0.1, 0.05):
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        plain_loss(expected, batch, bpr_loss, 0).backward()
        optimizer.step()
    settings = {"lr": 0.1, "anneal": 0.4, "betas": (0.5, 0.8), "l2": 0}
    quiet_fit(larger_graph(), model, sampler=lambda *_: [batch], epochs=5, **settings)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"anneal": 1.5}, "anneal is a fraction"),
        ({"betas": 0.9}, "two"),
        ({"betas": (0, 1)}, "below"),
    ],
)
def test_bad_schedules_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        quiet_fit(larger_graph(), "mf", **settings)
