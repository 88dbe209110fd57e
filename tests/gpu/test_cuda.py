"""On a real GPU, against the CPU."""

import copy
import io
import json
import math
import os
import subprocess
import sys

import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec._devices import CPU
from pyg_rec.baselines import ease, graph_filter
from pyg_rec.data import EDGE, from_edge_index, from_hetero_data
from pyg_rec.data.graph import graph_on
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    HeteroEncoder,
    LightGCN,
    MeanGNN,
    Model,
    NeuMFDecoder,
    Shallow,
    bpr_loss,
)
from pyg_rec.ops.product import product, spmm
from pyg_rec.ops.topk import top_k_scores
from pyg_rec.recipes import softmax
from pyg_rec.recipes.registry import setting_names
from pyg_rec.recipes.two_stage import training as ranker_training
from pyg_rec.sampling import NegativeSampler, SubgraphSampler
from pyg_rec.scoring.histories import Histories
from pyg_rec.training import epoch
from pyg_rec.training.loop import Run
from pyg_rec.transforms import KCore, LeaveOneOutSplit, RandomSplit, TimeSplit
from tests.cli.shell import run, write_table
from tests.content import catalogue
from tests.gpu.cases import GPU, assert_near, needs_gpu, no_sync, ranking_case, uneven
from tests.helpers import (
    CHANCE,
    LARGER,
    RECIPES,
    communities,
    dense_graph,
    graph_of,
    larger_graph,
    matrix_of,
    planted,
    quiet_fit,
    randn,
    random_mask,
    rng,
    walks,
    weights_for,
)
from tests.log.logs import browsing, read

pytestmark = needs_gpu
MODELS = {
    "mf": lambda: Model(Shallow(*LARGER, 16), DotDecoder()),
    "lightgcn": lambda: Model(LightGCN(*LARGER, 16), DotDecoder()),
    "ngcf": lambda: Model(NGCF(*LARGER, 16, 2, bias=True, normalize_output=True), DotDecoder()),
    "mean-gnn": lambda: Model(MeanGNN(*LARGER, 16), DotDecoder()),
    "neumf": lambda: Model(LightGCN(*LARGER, 16), NeuMFDecoder(8, 8)),
}


@pytest.mark.parametrize("width", [1, 24, 64, 300])
def test_the_product_and_its_gradient_equal_dense_ones(width, each_path):
    values, x, add = uneven(300, 5000), randn(width, 5000).T, randn(300, width, seed=1)
    matrix, on_gpu = matrix_of(values).to(GPU), x.to(GPU).requires_grad_()
    out = product(matrix, on_gpu, alpha=0.5, add=add.to(GPU), beta=-2)
    torch.testing.assert_close(out.cpu(), 0.5 * values @ x - 2 * add, rtol=1e-4, atol=1e-4)
    again = product(matrix, on_gpu, alpha=0.5, add=add.to(GPU), beta=-2)
    assert each_path == "torch" or out.equal(again)
    spmm(matrix, on_gpu).backward(add.to(GPU))
    torch.testing.assert_close(on_gpu.grad.cpu(), values.T @ add, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("levels", [1, 5, 10**6])
def test_lists_equal_the_cpus(levels):
    scores, users, eligible, candidates = ranking_case(0, levels)
    for tile, items in ((scores, None), (scores[:, :12], candidates)):
        expected = top_k_scores(tile, 7, users, eligible, items)
        torch.testing.assert_close(top_k_scores(tile.to(GPU), 7, users, eligible, items), expected)


@pytest.mark.parametrize("by", ["user", "edge", "pair"])
@pytest.mark.parametrize("popularity", [0, 0.75])
def test_negatives_are_drawn_on_the_gpu_from_exactly_the_unseen_items(by, popularity):
    graph, sampler = larger_graph(), NegativeSampler(800, by=by, popularity=popularity)
    seen, drawn = dense_graph(graph) > 0, torch.zeros(LARGER, dtype=torch.bool)
    for seed in range(5):
        for batch in sampler(
            graph, 1 << 15 if by == "pair" else 512, torch.Generator(GPU).manual_seed(seed)
        ):
            assert batch.negatives.device == GPU
            assert seen[batch.users.cpu(), batch.positives.cpu()].all()
            owners = batch.negative_users if by == "pair" else batch.users
            drawn[owners.cpu()[:, None], batch.negatives.cpu()] = True
    assert drawn.equal(~seen & seen.any(1, keepdim=True))


@pytest.mark.parametrize("name", MODELS)
def test_the_same_batches_give_the_cpus_weights(name, each_path):
    batches, model = list(NegativeSampler(2)(larger_graph(), 8, rng()))[:12], MODELS[name]()
    settings = {"sampler": lambda *_: batches, "epochs": 1, "optimizer": "sgd", "lr": 0.5}
    expected = quiet_fit(larger_graph(), copy.deepcopy(model), **settings)
    actual = quiet_fit(larger_graph(), model, device="cuda", **settings)
    assert next(model.parameters()).device == actual.device == GPU
    assert_near(model, expected.module)
    assert actual.history.loss[0] == pytest.approx(expected.history.loss[0], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in MODELS),
        ("lightgcn", {"loss": "softmax", "optimizer": "sgd"}),
        ("lightgcn", {"loss": "warp"}),
        ("mf", {"loss": "binary", "sampler": NegativeSampler(2, by="edge", hardest_of=3)}),
    ],
)
def test_replayed_steps_equal_plain_ones_which_never_sync(name, settings, replays, monkeypatch):
    def freeze_users(model, row):
        next(model.parameters()).requires_grad_(row["epoch"] != 1)

    settings = settings | {"epochs": 3, "anneal": 1.0, "batch_size": 17, "callback": freeze_users}
    model = MODELS[name]()
    replayed = quiet_fit(larger_graph(), copy.deepcopy(model), device=GPU, **settings)
    assert len(set(replays)) == 3
    assert len(replays) > 100

    plain_step, steps = epoch._step, []

    def checked_step(*arguments):
        steps.append(None)
        if len(steps) == 1:  # It builds the adjacency.
            return plain_step(*arguments)
        with no_sync():
            return plain_step(*arguments)

    monkeypatch.setattr(epoch, "can_replay", lambda _: False)
    monkeypatch.setattr(epoch, "_step", checked_step)
    plain = quiet_fit(larger_graph(), model, device=GPU, **settings)
    assert list(replayed.history.loss) == pytest.approx(list(plain.history.loss), rel=1e-3)
    torch.testing.assert_close(
        replayed.module.state_dict(), model.state_dict(), rtol=1e-2, atol=3e-3
    )


def test_dropout_follows_the_seed_and_leaves_the_callers_generator(replays):
    settings = {"epochs": 2, "batch_size": 32, "message_dropout": 0.5, "optimizer": "sgd"}
    first = quiet_fit(larger_graph(), "ngcf", device=GPU, lr=0.05, **settings)
    torch.cuda.manual_seed(5)
    state = torch.cuda.get_rng_state()
    assert_near(
        quiet_fit(larger_graph(), "ngcf", device=GPU, lr=0.05, **settings).module, first.module
    )
    assert torch.cuda.get_rng_state().equal(state)
    assert replays


def test_the_users_code_runs_at_every_step(replays):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables, self.conv, self.calls = Shallow(*LARGER, 8), SAGEConv((-1, -1), 8), 0

        def forward(self, graph):
            self.calls += self.training
            users, items = self.tables(graph)
            return users, self.conv((users, items), graph[EDGE].edge_index)

    def loss(pos, neg):
        sizes.append(int((pos > neg[:, 0]).sum()))
        return (neg - pos[:, None]).exp().mean()

    sizes, model, graph = [], Model(Encoder(), DotDecoder()), larger_graph()
    quiet_fit(graph, model, device=GPU, loss=loss, epochs=2, batch_size=100)
    assert model.encoder.calls == len(sizes) == 2 * math.ceil(graph[EDGE].num_edges / 100)
    assert not replays


def test_a_callback_may_keep_an_autograd_graph(replays):
    kept, graph = [], graph_on(larger_graph(), GPU)
    settings = {"epochs": 3, "batch_size": 64, "lr": 0.01}
    model = quiet_fit(
        graph, "lightgcn", callback=lambda m, _: kept.append(m.encoder(graph)), **settings
    )
    assert len(set(replays)) == 1
    assert_near(model.module, quiet_fit(graph, "lightgcn", **settings).module)


def test_bad_input_raises_and_leaves_the_gpu_usable():
    batch = next(iter(NegativeSampler()(larger_graph(), 8, rng())))
    batch.positives[3] = LARGER[1]
    with pytest.raises(ValueError, match="positives holds the index 110"):
        quiet_fit(larger_graph(), "mf", device=GPU, sampler=lambda *_: [batch], epochs=1)
    settings = {"optimizer": "sgd", "lr": 1e30, "epochs": 1, "batch_size": 32}
    with pytest.raises(FloatingPointError, match=r"at step [23] of epoch 1"):
        quiet_fit(larger_graph(), "mf", device=GPU, **settings)
    assert torch.ones(2, device=GPU).sum() == 2


@pytest.mark.real_gpu
def test_memory_does_not_grow_from_epoch_to_epoch(each_path):
    def record(model, row):
        row["reserved"] = torch.cuda.memory_reserved()

    model = quiet_fit(larger_graph(), "ngcf", device=GPU, epochs=20, batch_size=64, callback=record)
    assert model.history.reserved[19] == model.history.reserved[5]


def test_a_checkpoint_resumes_on_either_device(tmp_path, each_path):
    def interrupt(model, row):
        if row["epoch"] == 3:
            raise KeyboardInterrupt

    def fit(device, **keywords):
        settings = {"epochs": 4, "batch_size": 64, "lr": 0.01}
        return quiet_fit(larger_graph(), "lightgcn", device=device, **settings, **keywords)

    for device in ("cuda", "cpu"):
        with pytest.warns(UserWarning, match="interrupted"):
            assert fit(GPU, checkpoint=tmp_path / device, callback=interrupt).device == GPU
    unbroken = fit(GPU)
    assert_near(fit(GPU, checkpoint=tmp_path / "cuda").module, unbroken.module)
    losses = list(fit("cpu", checkpoint=tmp_path / "cpu").history.loss)
    assert losses[:2] == pytest.approx(list(unbroken.history.loss[:2]), rel=1e-4)
    assert len(losses) == 4


@pytest.mark.parametrize("name", ["frequent", "transitions", "sequence", "two-stage"])
def test_a_model_of_a_log_serves_as_its_copy_on_the_cpu_does(name):
    graph = read(browsing(60, 40), time="time", event="type", target="buy", repeats=True)
    settings = {"epochs": 2, "recency": True} if name == "two-stage" else {}
    model = quiet_fit(graph, name, device="cuda", **settings)
    assert model.device == GPU
    for ask in (
        lambda m: m.recommend(k=3).score,
        lambda m: m.recommend_from_history({"guest": [1, 2, 1]}, k=3).score,
        lambda m: m.explain(0, 1).contribution,
    ):
        assert ask(model).tolist() == pytest.approx(ask(model.to("cpu")).tolist(), abs=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_learns_and_serves_as_its_copy_on_the_cpu_does(name, tmp_path):
    train, val, test = planted()
    brisk = {} if "softmax" in name else {"epochs": 12, "lr": 0.01, "batch_size": 128}
    settings = {key: brisk[key] for key in brisk if key in setting_names(RECIPES[name]())}
    model = quiet_fit(train, name, val=val, device="cuda", **settings)
    assert name == "popularity" or model.device == GPU
    assert model.module is None or next(model.module.parameters()).device == GPU
    model.save(tmp_path / "model.rec")
    host = pyg_rec.load(tmp_path / "model.rec")
    assert host.device.type == model.to("cpu").device.type == "cpu"
    assert host.to(GPU).device == pyg_rec.load(tmp_path / "model.rec", device=GPU).device
    assert host.to(GPU).device == model.device

    for protocol in ("sampled", "full"):
        figures = pyg_rec.evaluate(model, test, 10, protocol=protocol)
        for device in ("cpu", "cuda"):
            expected = pyg_rec.evaluate(host, test, 10, protocol=protocol, device=device)
            assert figures == pytest.approx(expected, rel=0.02, abs=0.01)
    assert name in ("popularity", "frequent", "mlp") or figures["recall@10"] > 1.5 * CHANCE

    user, items = model.user_ids[3], list(model.item_ids[:20])
    for ask in (
        lambda m: m.recommend([user, 10**6], 5, exclude=items).score,
        lambda m: m.recommend(user, 1, diversity=0.5).score,
        lambda m: m.recommend_from_history({"guest": items[:4]}, 5).score,
        lambda m: m.similar_items(items[0], 5).score,
        lambda m: m.explain(user, items[5]).contribution,
        lambda m: m.score(user, items),
        lambda m: m.then(m, num_candidates=20).to(m.device).recommend(user, 5).score,
    ):
        assert list(ask(model)) == pytest.approx(list(ask(host)), rel=1e-2, abs=1e-3)
    news = pyg_rec.read_interactions(pd.DataFrame({"user": 10**6, "item": [*items[:3], 10**6]}))
    updated = model.update(news, progress=False)
    assert updated.device == model.device
    assert not updated.recommend(10**6, 4, exclude_seen=name != "frequent").fallback.any()


def test_content_gives_new_users_and_items_the_cpus_scores():
    segments = {"category": catalogue.cells("category", catalogue.USERS)}
    graph = catalogue.read({"text": catalogue.cells("text")}, segments)
    model = quiet_fit(graph, "content", device="cuda")
    assert model.device == GPU
    for ask in (
        lambda m: m.recommend([0, 120], 5).score,
        lambda m: m.score(catalogue.USERS, 80),
        lambda m: m.score(catalogue.USERS, 0),
        lambda m: m.audience(80, 5).score,
        lambda m: m.explain(120, 0).contribution,
    ):
        assert list(ask(model)) == pytest.approx(list(ask(model.to("cpu"))), abs=1e-4)


@pytest.mark.parametrize("shape", [(40, 25), (25, 40)])
@pytest.mark.parametrize("name", ["ease", "itemknn", "graph-filter", "rp3beta"])
def test_a_solved_model_has_the_cpus_scores(name, shape):
    graph = graph_of(random_mask(*shape, 0.2))
    graph[EDGE].edge_weight = weights_for(graph[EDGE].edge_index)
    recipe, users = RECIPES[name](), torch.arange(shape[0])
    there, here = (recipe.fit(graph, Run(device=device)).scorer for device in (GPU, CPU))
    for scorer in (there, here.to(GPU), there.for_histories(Histories(here.seen))):
        scores = scorer.scores(users)
        assert scores.device == GPU
        torch.testing.assert_close(scores.cpu(), here.scores(users), rtol=1e-3, atol=1e-4)


def test_auto_runs_on_the_gpu_and_computes_singular_vectors_once(monkeypatch):
    calls = []

    def watch(module, name, describe):
        function = getattr(module, name)

        def watched(first, *others):
            calls.append((module, *describe(first, *others)))
            return function(first, *others)

        monkeypatch.setattr(module, name, watched)

    watch(softmax, "right_singular_vectors", lambda matrix, *_: [matrix.device])
    watch(graph_filter, "right_singular_vectors", lambda m, n, *_: [m.device, m.num_entries, n])
    watch(ease, "_regularised_inverse", lambda matrix, *_: [matrix.device])
    watch(ranker_training, "train_network", lambda lists, *_: [lists.features.device])
    quiet_fit(walks(), epochs=2, device=GPU)
    assert {call[:2] for call in calls} == {
        (module, GPU) for module in (softmax, graph_filter, ease, ranker_training)
    }
    solves = [call for call in calls if call[0] is graph_filter]
    assert len(solves) == len(set(solves))


class BiasedDot(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Embedding(40, 1)

    def forward(self, z_user, z_item, pairs):
        return (z_user[pairs[0]] * z_item[pairs[1]]).sum(1, keepdim=True) + self.bias(pairs[1])


def with_features(graph):
    graph["item"].x = randn(40, 3).to(graph[EDGE].edge_index.device)
    encoder = HeteroEncoder(graph, [SAGEConv((-1, -1), 8)], 8)
    return {"recipe": Model(encoder, BiasedDot())}


def small_vectors(model, graph, batch):
    return model.encoder(graph, nodes=(batch.users, batch.positives))[1].square().mean()


COMPOSED = {
    "auto": lambda _: {},
    "ease under a ranker": lambda _: {"recipe": "two-stage", "linear": "ease", "recency": True},
    "shared, in parts": lambda _: {
        "recipe": "lightgcn-softmax",
        "batch_size": 900,
        "l2": 1e-4,
        "extra_loss": small_vectors,
    },
    "subgraphs": lambda _: {"recipe": "ngcf", "sampler": SubgraphSampler([3, 3, 3])},
    "features and a decoder of the user's": with_features,
}


@pytest.mark.parametrize("name", COMPOSED)
@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_composed_fits_serve_and_update_wherever_the_graph_is(name, home, tmp_path):
    if name == "subgraphs":
        pytest.importorskip("torch_sparse")
    train, val, test = (part.to(home) for part in TimeSplit(per_user=True)(walks()))
    settings = COMPOSED[name](train) | {"epochs": 2}
    model = quiet_fit(train, val=val, device="cuda", **settings)
    host = model.to("cpu")
    assert pyg_rec.evaluate(model, test) == pytest.approx(pyg_rec.evaluate(host, test), abs=0.02)
    for ask in (
        lambda m: m.recommend_from_history({"guest": [1, 2, 3]}, 5, diversity=0.2).score,
        lambda m: m.explain(0, 5).contribution,
        lambda m: m.similar_items(3, 5).score,
    ):
        assert list(ask(model)) == pytest.approx(list(ask(host)), rel=1e-2, abs=1e-3)
    model.save(tmp_path / "model.rec")
    news = from_edge_index(torch.tensor([[300], [7]]), 301, 40, time=torch.tensor([9])).to(home)
    assert not model.update(news, progress=False).recommend(300).fallback.any()


@pytest.mark.parametrize(
    "transform",
    [
        *(kind(per_user=each) for kind in (RandomSplit, TimeSplit) for each in (False, True)),
        LeaveOneOutSplit(),
        lambda graph: [KCore(9)(graph)],
        lambda graph: [from_hetero_data(graph, EDGE, time="time")],
        lambda graph: [from_edge_index(graph[EDGE].edge_index, time=graph[EDGE].time)],
    ],
)
def test_a_graph_on_the_gpu_is_transformed_as_on_the_cpu(transform):
    for actual, expected in zip(transform(walks().to(GPU)), transform(walks()), strict=True):
        assert actual[EDGE].edge_index.device == GPU
        torch.testing.assert_close(actual.cpu()[EDGE].to_dict(), expected[EDGE].to_dict())


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_compare_and_tune_train_on_the_gpu(home):
    pytest.importorskip("optuna")

    def on_card(pos, neg):
        devices.add(pos.device)
        return bpr_loss(pos, neg)

    devices, graph = set(), communities().to(home)
    settings = {"epochs": 1, "loss": on_card, "device": "cuda", "progress": False}
    pyg_rec.compare(graph, ["mf", "itemknn"], seeds=1, **settings)
    pyg_rec.tune(graph, "mf", {"lr": [0.01, 0.1]}, trials=2, **settings)
    assert devices == {GPU}


@pytest.mark.real_gpu
def test_the_command_trains_on_a_gpu_and_its_file_serves_without_one(tmp_path, capsys):
    log, path = write_table(tmp_path / "log.csv", communities()), tmp_path / "model.rec"
    flags = "--recipe", "lightgcn", "--set", "lr=0.05", "--device", "cuda", "--json"
    code, out, _ = run(capsys, "fit", log, *flags, "--set", "max_epochs=40", "--out", path)
    assert code == 0
    assert json.loads(out)["metrics"]["recall@20"] > 0.8
    here = run(capsys, "recommend", path, "-k", "1", "--device", "cuda")[1]
    there = subprocess.run(
        [sys.executable, "-m", "pyg_rec", "recommend", path, "-k", "1"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    ours, theirs = (pd.read_csv(io.StringIO(text)) for text in (here, there))
    assert list(ours.score) == pytest.approx(list(theirs.score), rel=1e-4)


def test_an_objectives_parameters_and_its_own_batches_go_to_the_gpu():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(1))

        def forward(self, model, graph, batch):
            return (self.scale * model.encoder.user[batch["nodes"][0]]).square().sum()

    objective, model = Scaled(), Model(Shallow(*LARGER, 4), DotDecoder())
    batches = [{"nodes": (torch.arange(3),)}]
    settings = {"objective": objective, "sampler": lambda *_: batches, "optimizer": "adamw"}
    quiet_fit(larger_graph(), model, device=GPU, epochs=2, **settings)
    assert objective.scale.device == GPU
    assert objective.scale.item() < 1
