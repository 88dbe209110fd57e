"""A loss's own parameters are trained, checkpointed, and never carried from one run to another."""

from functools import partial

import pytest
import torch
from torch import nn

import pyg_rec
from pyg_rec.api.fitting import fit_and_refit
from pyg_rec.data import from_edge_index
from pyg_rec.nn import DotDecoder, Model, Shallow, bpr_loss
from tests.helpers import planted, quiet_fit, same_weights

TRAIN, VAL, TEST = planted()
ONE_STEP = {"batch_size": 600, "lr": 0.1}  # In an epoch.


class Learned(nn.Module):
    """Its gradient is 1, so each of Adam's steps lowers its weight by the learning rate."""

    def __init__(self, start=0.0):
        super().__init__()
        self.weight, self.seen = nn.Parameter(torch.tensor(start)), []

    def forward(self, first, second, batch=None):
        self.seen.append(round(self.weight.item(), 3))
        if batch is None:
            return bpr_loss(first, second) + self.weight
        return next(first.parameters()).square().mean() + self.weight


def table():
    return Model(Shallow(90, 60, 4), DotDecoder())


@pytest.mark.parametrize("setting", ["loss", "extra_loss", "objective"])
@pytest.mark.parametrize("form", [lambda m: m, lambda m: m.forward, partial])
def test_a_loss_module_is_trained_in_place(setting, form):
    loss = Learned()
    model = quiet_fit(TRAIN, table(), epochs=3, **ONE_STEP, **{setting: form(loss)})
    assert loss.weight.item() == pytest.approx(-0.3)
    assert list(model.module.state_dict()) == ["encoder.user", "encoder.item"]


def test_a_loss_module_ends_with_the_weights_of_the_best_epoch():
    loss = Learned()
    quiet_fit(TRAIN, "mf", loss=loss, val=VAL, metric="recall@60", patience=2, **ONE_STEP)
    assert len(loss.seen) == 3
    assert loss.weight.item() == pytest.approx(-0.1)


QUIET = {"progress": False, **ONE_STEP}
TWO_RUNS = {
    "a refit": partial(pyg_rec.fit, TRAIN, "mf", max_epochs=2),
    "a refit of your own model": partial(pyg_rec.fit, TRAIN, table(), max_epochs=2),
    "refit_on": lambda progress, **settings: fit_and_refit(
        TRAIN, "mf", settings | {"epochs": 2}, refit_on=TRAIN, progress=progress
    ),
    "tune": partial(pyg_rec.tune, TRAIN, "mf", {"l2": [0.0, 0.1]}, trials=2, epochs=2),
    "compare": partial(pyg_rec.compare, TRAIN, ["mf"], test=TEST, seeds=2, epochs=2),
}


@pytest.mark.parametrize("case", TWO_RUNS)
def test_each_run_starts_from_the_given_weights(case):
    loss = Learned()
    TWO_RUNS[case](loss=loss, **QUIET)
    assert loss.seen[:3] == [0, -0.1, 0]


def test_each_stage_of_pretraining_starts_from_the_given_weights():
    loss = Learned()
    quiet_fit(TRAIN, "neumf-pretrained", loss=loss, epochs=1, **ONE_STEP)
    assert loss.seen == [0, 0, 0]


def test_update_trains_a_copy_of_the_loss_module():
    loss = Learned()
    model = quiet_fit(TRAIN, "mf", loss=loss, epochs=2, **ONE_STEP)
    updated = model.update(from_edge_index(torch.tensor([[90], [3]])), epochs=1, progress=False)
    assert loss.weight.item() == pytest.approx(-0.2)
    assert updated.recipe.loss.weight.item() == pytest.approx(-0.3)


@pytest.mark.parametrize("interrupted_call", [2, 5])
def test_a_loss_module_resumes_from_a_checkpoint(interrupted_call, tmp_path):
    calls = []

    def interrupt(*_):
        calls.append(None)
        if len(calls) == interrupted_call:
            raise KeyboardInterrupt

    def fit(loss, **keywords):
        return quiet_fit(TRAIN, "mf", loss=loss, max_epochs=3, **ONE_STEP, **keywords)

    unbroken = fit(expected := Learned())
    with pytest.raises(KeyboardInterrupt):
        fit(Learned(), checkpoint=tmp_path / "a", callback=interrupt, on_interrupt="raise")
    resumed = fit(actual := Learned(start=5.0), checkpoint=tmp_path / "a")
    assert same_weights(actual, expected)
    assert same_weights(resumed.module, unbroken.module)


def test_ctrl_c_with_a_loss_module_returns_the_best_model():
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="interrupted"):
        model = quiet_fit(TRAIN, "mf", loss=Learned(), val=VAL, callback=interrupt)
    assert model.recipe.epochs == 1
