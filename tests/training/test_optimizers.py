"""Any torch optimizer takes the steps that it would in a plain loop."""

from functools import partial

import pytest
import torch
from torch import optim

import pyg_rec
from pyg_rec.data import from_edge_index
from pyg_rec.nn import DotDecoder, Model, Shallow, bpr_loss
from pyg_rec.sampling import NegativeSampler
from tests.helpers import LARGER, larger_graph, quiet_fit, rng, same_weights

GRAPH = larger_graph()
BATCHES = list(NegativeSampler()(GRAPH, 300, rng()))


def table():
    torch.manual_seed(0)
    return Model(Shallow(*LARGER, 4), DotDecoder())


def fit(model, **keywords):
    return quiet_fit(GRAPH, model, sampler=lambda *_: BATCHES, l2=0, lr=0.05, epochs=3, **keywords)


def two_rates(parameters, lr, model):
    groups = [{"params": [model.encoder.user]}, {"params": [model.encoder.item], "lr": lr / 5}]
    return optim.SGD(groups, lr=lr, momentum=0.9)


class Slowing(optim.SGD):
    """It keeps what it learns in its group."""

    def step(self, closure=None):
        self.param_groups[0]["lr"] *= 0.9
        return super().step(closure)


def plain_loop(make, anneal=False):
    model = table()
    optimizer = make(model)
    rates = [group["lr"] for group in optimizer.param_groups]
    for epoch in range(3):
        for group, rate in zip(optimizer.param_groups if anneal else (), rates, strict=False):
            group["lr"] = rate * (1 - epoch / 3)
        for batch in BATCHES:

            def closure(batch=batch):
                optimizer.zero_grad()
                users, items = model.encoder.user[batch.users], model.encoder.item
                pos, neg = items[batch.positives], items[batch.negatives[:, 0]]
                loss = bpr_loss((users * pos).sum(1), (users * neg).sum(1))
                loss.backward()
                return loss

            optimizer.step(closure)
    return model


ADAMW = partial(optim.AdamW, weight_decay=0.5, betas=(0.5, 0.8))
LBFGS = partial(optim.LBFGS, max_iter=3)
CASES = {
    "adamw": ({"optimizer": "adamw"}, optim.AdamW),
    "adamw's options": ({"optimizer": "adamw", "weight_decay": 0.5, "betas": (0.5, 0.8)}, ADAMW),
    "adam's decay": ({"weight_decay": 0.01}, partial(optim.Adam, weight_decay=0.01)),
    "adagrad": ({"optimizer": "adagrad"}, optim.Adagrad),
    "rmsprop": ({"optimizer": "rmsprop"}, optim.RMSprop),
    "a class": ({"optimizer": optim.NAdam}, optim.NAdam),
    "a partial": ({"optimizer": ADAMW}, ADAMW),
    "factored state": ({"optimizer": optim.Adafactor}, optim.Adafactor),
    "a closure": ({"optimizer": LBFGS}, LBFGS),
    "state in its group": ({"optimizer": Slowing}, Slowing),
}


@pytest.mark.parametrize("case", CASES)
def test_an_optimizer_equals_a_plain_loop_and_resumes_from_a_checkpoint(case, tmp_path):
    def interrupt(_, row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    keywords, kind = CASES[case]
    expected = plain_loop(lambda model: kind(model.parameters(), lr=0.05))
    unbroken = fit(table(), **keywords).module
    torch.testing.assert_close(unbroken.state_dict(), expected.state_dict(), atol=1e-3, rtol=1e-3)

    keywords = keywords | {"checkpoint": tmp_path / "fit.ckpt", "on_interrupt": "raise"}
    with pytest.raises(KeyboardInterrupt):
        fit(table(), callback=interrupt, **keywords)
    assert same_weights(fit(table(), **keywords).module, unbroken)


def test_each_group_anneals_from_its_own_rate():
    expected = plain_loop(lambda model: two_rates(None, 0.05, model), anneal=True)
    actual = fit(table(), optimizer=two_rates, anneal=1.0).module
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-7, rtol=0)


def test_sparse_adam_moves_only_the_rows_of_a_batch():
    first, second = (next(iter(NegativeSampler()(GRAPH, 2, rng(seed)))) for seed in (0, 1))
    one, both = (
        quiet_fit(GRAPH, table(), optimizer=optim.SparseAdam, sampler=sampler, epochs=1).module
        for sampler in (lambda *_: [first], lambda *_: [first, second])
    )
    moved = (one.encoder.user != both.encoder.user).any(1).nonzero().flatten()
    assert moved.tolist() == sorted(second.users.tolist())


def test_a_named_optimizer_is_saved(tmp_path):
    quiet_fit(GRAPH, "mf", optimizer="adamw", weight_decay=0.2, epochs=1).save(tmp_path / "a")
    recipe = pyg_rec.load(tmp_path / "a").recipe
    assert (recipe.optimizer, recipe.weight_decay) == ("adamw", 0.2)


def test_an_optimizer_of_your_own_is_supplied_to_load_for_an_update(tmp_path):
    rows = from_edge_index(torch.tensor([[0], [1]]), edge_weight=torch.ones(1))
    quiet_fit(GRAPH, "lightgcn", optimizer=ADAMW, epochs=1).save(tmp_path / "a")
    with pytest.raises(ImportError, match=r"load\(path, optimizer=...\)"):
        pyg_rec.load(tmp_path / "a").update(rows, progress=False)
    updated = pyg_rec.load(tmp_path / "a", optimizer=ADAMW).update(rows, progress=False)
    assert updated.recipe.optimizer is ADAMW


def test_an_option_that_the_partial_already_sets_gives_a_warning():
    with pytest.warns(UserWarning, match="ignores weight_decay"):
        fit(table(), optimizer=ADAMW, weight_decay=0.1)


@pytest.mark.parametrize(
    ("optimizer", "error", "cause"),
    [
        (optim.Adam(table().parameters()), TypeError, "not an instance"),
        (partial(optim.Adam, lr=0.1), ValueError, "pass lr= to fit"),
        (lambda parameters, lr: None, TypeError, "must return a torch.optim.Optimizer"),
        (lambda _, lr: optim.Adam(table().parameters()), ValueError, "parameters of another model"),
    ],
)
def test_a_bad_optimizer_is_refused(optimizer, error, cause):
    with pytest.raises(error, match=cause):
        fit(table(), optimizer=optimizer)
