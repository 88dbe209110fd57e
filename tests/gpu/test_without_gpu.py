"""What a GPU runs or decides, as far as a CPU can check it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pyg_rec
from pyg_rec.nn import NGCF, DotDecoder, LightGCN, MeanGNN, Model, NeuMFDecoder, Shallow
from pyg_rec.ops import topk
from pyg_rec.sampling import NegativeSampler
from pyg_rec.training.cuda_graphs import can_replay
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings
from tests.cli.shell import run
from tests.gpu.cases import ranking_case
from tests.helpers import LARGER, larger_graph, planted, quiet_fit


@given(st.integers(0, 999), st.sampled_from([1, 3, 20, 10**6]), st.integers(1, 35), st.booleans())
def test_gpu_top_k_equals_the_cpu_kernel_including_ties_and_padding(seed, levels, k, some):
    scores, users, eligible, candidates = ranking_case(seed, levels)
    tile, candidates = (scores[:, :12], candidates) if some else (scores, None)
    expected = topk.top_k_scores(tile, k, users, eligible, candidates)
    actual = topk._on_gpu(tile.clone(), k, users, eligible, candidates)
    assert actual.items.equal(expected.items)
    assert actual.scores.equal(expected.scores)


def test_gpu_top_k_refuses_nan():
    scores = torch.ones(3, 5)
    scores[1, 2] = torch.nan
    with pytest.raises(ValueError, match="NaN scores, first at user index 8"):
        topk._on_gpu(scores, 2, torch.tensor([7, 8, 9]), topk.Eligible())


def replays(model, **settings):
    return can_replay(Objective(model, larger_graph(), TrainingSettings(**settings)))


def lightgcn():
    return Model(LightGCN(*LARGER, 4), DotDecoder())


@pytest.mark.parametrize("encoder", [Shallow, LightGCN, NGCF, MeanGNN])
def test_built_in_encoders_and_decoders_are_replayed_as_cuda_graphs(encoder):
    assert replays(Model(encoder(*LARGER, 4), DotDecoder()))
    assert replays(Model(encoder(*LARGER, 4), NeuMFDecoder(2, 2)), loss="warp")


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": lambda pos, neg: (neg - pos).mean()},
        {"extra_loss": lambda model, graph, batch: 0},
        {"optimizer": torch.optim.Adam},
        {"optimizer": "adamw"},
        {"weight_decay": 0.1},
        {"sampler": lambda graph, size, generator: []},
        {"loss": "binary", "sampler": NegativeSampler(by="pair")},
    ],
)
def test_a_step_with_custom_functions_or_changing_shapes_is_not_replayed(settings):
    assert not replays(lightgcn(), **settings)


def test_a_step_with_an_objective_is_not_replayed():
    class Own(TrainingSettings):
        def objective(self, model, graph, batch): ...

    assert not can_replay(Objective(lightgcn(), larger_graph(), Own()))


def test_a_subclassed_or_hooked_encoder_is_not_replayed():
    class Own(Shallow):
        pass

    assert not replays(Model(Own(*LARGER), DotDecoder()))
    model = lightgcn()
    for register in (
        model.encoder.convs[1].register_forward_hook,
        model.encoder.embedding.user.register_hook,
    ):
        with register(lambda *_: None):
            assert not replays(model)
        assert replays(model)


def test_a_model_with_a_live_autograd_graph_is_not_replayed():
    model = lightgcn()
    kept = model.encoder(larger_graph())
    assert not replays(model)
    del kept
    assert replays(model)


@pytest.mark.parametrize("name", ["gpu", "mps", "cuda:x", 0])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match=f"device must be 'cpu', 'cuda'.* got {name!r}"):
        quiet_fit(larger_graph(), "mf", device=name)


def test_a_missing_gpu_is_refused_by_every_function_and_command(tmp_path, capsys):
    (train, _, test), path = planted(), tmp_path / "model.rec"
    model = quiet_fit(train, "popularity", device="cpu")
    model.save(path)
    for call in (
        lambda device: quiet_fit(train, "mf", device=device),
        lambda device: pyg_rec.compare(train, ["mf"], device=device, progress=False),
        lambda device: pyg_rec.evaluate(model, test, device=device),
        lambda device: pyg_rec.load(path, device=device),
        model.to,
    ):
        with pytest.raises(ValueError, match="device 'cuda:99' is not available"):
            call("cuda:99")
    for command in (("fit", "synthetic"), ("recommend", path), ("evaluate", path, "synthetic")):
        code, _, errors = run(capsys, *command, "--device", "cuda:99")
        assert code != 0
        assert "device 'cuda:99' is not available" in errors
