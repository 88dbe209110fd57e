"""A compiled model trains as the plain one does, and saves and serves."""

import pytest
import torch

import pyg_rec
from pyg_rec.data import from_edge_index
from pyg_rec.nn import DotDecoder, LightGCN, Model
from tests.helpers import planted, quiet_fit

GRAPH, _, TEST = planted()
NEW_ROWS = from_edge_index(torch.tensor([[90, 90], [3, 4]]))
SETTINGS = {"epochs": 2, "batch_size": 600, "optimizer": "sgd", "lr": 5.0}


def lightgcn():
    torch.manual_seed(0)
    return Model(LightGCN(90, 60, 4, 1), DotDecoder())


def wrapped(model, backend):
    return torch.compile(model, backend=backend)


def in_place(model, backend):
    model.compile(backend=backend)
    return model


def wrapped_encoder(model, backend):
    return Model(wrapped(model.encoder, backend), model.decoder)


def encoder_in_place(model, backend):
    return Model(in_place(model.encoder, backend), model.decoder)


@pytest.mark.parametrize("compiled", [wrapped, in_place, wrapped_encoder, encoder_in_place])
def test_a_compiled_model_trains_saves_and_serves(compiled, tmp_path):
    trained_through = []

    def backend(traced, _):
        def run(*inputs):
            trained_through.append(torch.is_grad_enabled())
            return traced(*inputs)

        return run

    torch.compiler.reset()
    model = quiet_fit(GRAPH, compiled(lightgcn(), backend), **SETTINGS)
    assert any(trained_through)
    expected = quiet_fit(GRAPH, lightgcn(), **SETTINGS)
    torch.testing.assert_close([*model.module.parameters()], [*expected.module.parameters()])

    model.save(tmp_path / "a")
    loaded = pyg_rec.load(tmp_path / "a")
    assert loaded.recommend().equals(model.recommend())
    supplied = pyg_rec.load(tmp_path / "a", module=compiled(lightgcn(), backend))
    for each in (loaded, supplied, model):
        assert len(each.update(NEW_ROWS, epochs=1, progress=False).recommend(90, k=3)) == 3
    assert pyg_rec.evaluate(compiled(lightgcn(), backend), TEST) == pytest.approx(
        pyg_rec.evaluate(lightgcn(), TEST)
    )
    torch.compiler.reset()
