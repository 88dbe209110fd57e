"""Encoders and decoders that say how they were built are rebuilt by ``load``."""

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from pandas.testing import assert_frame_equal
from torch import nn

import pyg_rec
from pyg_rec import _registry
from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.nn import (
    Decoder,
    DotDecoder,
    Encoder,
    HeteroEncoder,
    LightGCN,
    LightGCNConv,
    MLPDecoder,
    Model,
    NGCFConv,
    Shallow,
    normalized_adjacency,
)
from pyg_rec.nn.records import module_record, part_record, restore_module
from pyg_rec.nn.subgraph_model import on_subgraph
from pyg_rec.storage.file import read_file, write_file
from tests.helpers import graph_of, quiet_fit, randn, random_mask

SIZE = 12, 12  # Equal, so that a table's side cannot be told from its length.
GRAPH = graph_of(random_mask(*SIZE))
NEW_ROWS = from_edge_index(torch.tensor([[12, 13, 13], [3, 3, 12]]))


@pytest.fixture(autouse=True)
def _own_registrations(monkeypatch):
    for role in ("encoder", "decoder"):
        monkeypatch.setitem(_registry._CLASSES, role, _registry.registered(role))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.rec"


def reloaded(model, path):
    model.save(path)
    return pyg_rec.load(path)


def assert_updates_alike(model, other):
    updated = [one.update(NEW_ROWS, progress=False).recommend(k=3) for one in (model, other)]
    assert_frame_equal(*updated, check_exact=True)


class Unnamed(Encoder):
    """Its tables' names do not say whose they are, and two of its layers share a weight."""

    def __init__(self, num_users, num_items, width=4, scale=1.0):
        super().__init__()
        self.width, self.scale = width, scale
        self.left, self.right = nn.Embedding(num_users, width), nn.Embedding(num_items, width)
        self.one, self.other = nn.Linear(width, width), nn.Linear(width, width)
        self.other.weight = self.one.weight
        self.register_buffer("shift", torch.arange(width) / 10, persistent=False)

    def node_tables(self):
        return {"left.weight": "user", "right.weight": "item"}

    def forward(self, graph):
        return self.one(self.left.weight) * self.scale, self.other(self.right.weight) + self.shift


class FromGraph(Encoder):
    def __init__(self, graph, eps=0.2):
        super().__init__()
        self.eps, self.tables = eps, Shallow(graph["user"].num_nodes, graph["item"].num_nodes, 4)

    def forward(self, graph):
        users, items = self.tables(graph)
        return users + self.eps * normalized_adjacency(graph)[REV_EDGE] @ items, items


class Shifted(LightGCN):
    def __init__(self, num_users, num_items, num_layers=1, shift=0.0):
        super().__init__(num_users, num_items, 4, num_layers)
        self.shift, self.num_hops = shift, num_layers

    def forward(self, graph):
        return tuple(z + self.shift for z in super().forward(graph))


class Distance(Decoder):
    def __init__(self, power=2):
        super().__init__()
        self.power, self.scale = power, nn.Parameter(torch.ones(()))

    def forward(self, z_user, z_item, pairs):
        return -self.scale * (z_user[pairs[0]] - z_item[pairs[1]]).norm(self.power, dim=1)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Model(Unnamed(*SIZE, 6, scale=3.0), DotDecoder()),
        lambda: Model(Unnamed(*SIZE), Distance(power=1)).double(),
        lambda: Model(FromGraph(GRAPH, eps=0.7), DotDecoder()),
        lambda: Model(Shifted(*SIZE, 2, shift=0.5), DotDecoder()),
    ],
)
def test_registered_classes_are_rebuilt_by_load_and_can_update(build, path):
    for cls in (Unnamed, FromGraph, Shifted, Distance):
        pyg_rec.register(cls)
    model, state = quiet_fit(GRAPH, build(), epochs=2, lr=0.1), torch.get_rng_state()
    loaded = reloaded(model, path)
    assert torch.get_rng_state().equal(state)
    assert_updates_alike(model, loaded)


def test_a_file_serves_where_its_encoder_is_not_registered(path):
    pyg_rec.register(FromGraph)
    model = quiet_fit(GRAPH, Model(FromGraph(GRAPH), DotDecoder()), epochs=1)
    model.save(path)
    del _registry._CLASSES["encoder"]["FromGraph"]
    bare = pyg_rec.load(path)
    assert_frame_equal(bare.recommend(k=3), model.recommend(k=3))
    with pytest.raises(ImportError, match="own encoder, FromGraph"):
        bare.update(NEW_ROWS, progress=False)
    bare.save(path)
    pyg_rec.register(FromGraph)
    assert_updates_alike(model, pyg_rec.load(path))


def test_a_config_that_does_not_rebuild_the_encoder_is_warned_of(path):
    @pyg_rec.register
    class Forgetful(FromGraph):
        def config(self):
            return {}

    model = quiet_fit(GRAPH, Model(Forgetful(GRAPH, eps=0.7), DotDecoder()), epochs=1)
    with pytest.warns(UserWarning, match=r"Forgetful cannot be rebuilt from its config\(\)"):
        loaded = reloaded(model, path)
    with pytest.raises(ImportError, match="module="):
        loaded.update(NEW_ROWS, progress=False)


@pytest.mark.parametrize(
    ("tables", "message"),
    [({"lft.weight": "user"}, "got 'lft.weight'"), ({"one.weight": "user"}, r"shape is \[4, 4\]")],
)
def test_wrong_node_tables_are_refused(tables, message):
    encoder = Unnamed(*SIZE)
    encoder.node_tables = lambda: Unnamed.node_tables(encoder) | tables
    with pytest.raises(ValueError, match=message):
        quiet_fit(GRAPH, Model(encoder, DotDecoder()), epochs=1).update(NEW_ROWS, progress=False)


def test_a_subgraph_with_fewer_hops_than_a_custom_encoder_is_refused():
    encoder, subgraph = FromGraph(GRAPH), GRAPH.clone()
    encoder.num_hops, subgraph.num_hops = 2, 1
    with pytest.raises(ValueError, match="2 layers, but num_neighbors reaches only 1"):
        on_subgraph(Model(encoder, DotDecoder()), subgraph)


def shop():
    graph = GRAPH.clone()
    graph["item"].x, graph["genre"].num_nodes = randn(SIZE[1], 3), SIZE[0]
    graph["item", "has", "genre"].edge_index = torch.arange(SIZE[1]).repeat(2, 1)
    return graph


def two_layers():
    return nn.Sequential(nn.Linear(4, 5, bias=False), nn.LeakyReLU(0.3), nn.Linear(5, 4))


def rebuilt(convs, **keywords):
    """The model, its record, and the encoder that the record gives."""
    graph = shop()
    model = Model(HeteroEncoder(graph, convs, 4, **keywords), DotDecoder()).eval()
    model.encoder(graph)
    record = module_record(model, graph)
    return model, record["encoder"], restore_module(record, graph, None).encoder


NO_LOOPS = {"add_self_loops": False}


@pytest.mark.filterwarnings("ignore:There exist node types")
@pytest.mark.parametrize(
    ("conv", "act"),
    [
        (lambda: pyg.SAGEConv(-1, 4, aggr="max", normalize=True, bias=False), "relu"),
        (lambda: pyg.SAGEConv((4, 4), 4, aggr=["mean", "sum"], project=True), "prelu"),
        (lambda: pyg.GraphConv((-1, -1), 4, aggr="mean"), nn.LeakyReLU(0.4)),
        (lambda: pyg.GATConv((-1, -1), 2, heads=2, residual=True, **NO_LOOPS), F.elu),
        (lambda: pyg.GATv2Conv(4, 4, 2, False, share_weights=True, **NO_LOOPS), torch.tanh),
        (lambda: pyg.TransformerConv(-1, 2, heads=2, beta=True, bias=False), None),
        (lambda: pyg.ResGatedGraphConv(4, 4, act=nn.Tanh()), "gelu"),
        (lambda: pyg.GeneralConv(4, 4, skip_linear=True, attention=True), "silu"),
        (lambda: pyg.LEConv(4, 4, bias=False), "elu"),
        (lambda: pyg.SimpleConv("mean", "sum"), "tanh"),
        (lambda: pyg.GINConv(two_layers(), train_eps=True), "relu"),
        (lambda: pyg.EdgeConv(nn.Linear(8, 4)), "relu"),
        (lambda: LightGCNConv(normalize=False), None),
        (lambda: NGCFConv(4, 4, 0.5, bias=True), None),
        (lambda: NGCFConv(-1, 4), None),
        (
            lambda: pyg.HeteroConv(
                {EDGE: pyg.SAGEConv(4, 4), ("genre", "rev_has", "item"): LightGCNConv()}, "max"
            ),
            "relu",
        ),
    ],
)
def test_pyg_layers_are_rebuilt_from_their_records(conv, act):
    model, record, encoder = rebuilt([conv(), conv()], act=act, readout="concat")
    assert record["type"] == "HeteroEncoder"
    torch.testing.assert_close(encoder(shop()), model.encoder(shop()), rtol=0, atol=0)


class OwnSAGE(pyg.SAGEConv):
    pass


def hooked():
    conv = pyg.SAGEConv(4, 4)
    conv.register_message_forward_hook(lambda module, inputs, out: 2 * out)
    return conv


@pytest.mark.parametrize(
    ("convs", "act"),
    [
        (lambda: [OwnSAGE(4, 4)], "relu"),
        (lambda: [hooked()], "relu"),
        (lambda: [pyg.SAGEConv(4, 4, aggr="softmax", aggr_kwargs={"t": 9.0})], "relu"),
        (lambda: [pyg.HeteroConv(dict.fromkeys((EDGE, REV_EDGE), pyg.SAGEConv(4, 4)))], "relu"),
        (lambda: [pyg.ResGatedGraphConv(4, 4, act=lambda x: x)], "relu"),
        (lambda: [pyg.SAGEConv(4, 4)], lambda x: x.abs()),
    ],
)
def test_layers_that_cannot_be_rebuilt_exactly_are_recorded_as_custom_code(convs, act):
    assert rebuilt(convs(), act=act)[1] == {"own": "HeteroEncoder"}


def sage(**keywords):
    return Model(HeteroEncoder(shop(), [pyg.SAGEConv(-1, 4, **keywords)], 4), DotDecoder())


def test_a_loaded_hetero_encoder_updates(path):
    model = quiet_fit(shop(), sage(), epochs=2)
    assert_updates_alike(model, reloaded(model, path))
    updated = model.update(NEW_ROWS, progress=False)
    assert type(reloaded(updated, path).module.encoder) is HeteroEncoder


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"$layer": "Popen"}, "layer 'Popen'"),
        ({"arguments": {"convs": [], "aggr": "load"}}, "unknown aggr 'load'"),
        ({"$layer": "Linear", "arguments": {"device": "cpu"}}, "unknown argument 'device'"),
    ],
)
def test_an_unknown_layer_is_not_built_and_the_file_still_serves(change, cause, path):
    model = quiet_fit(shop(), sage(), epochs=1)
    model.save(path)
    content = read_file(path, "model").content
    content["module"]["encoder"]["arguments"]["convs"][0] |= change
    write_file(path, "model", content)
    loaded = pyg_rec.load(path)
    assert_frame_equal(loaded.recommend(k=3), model.recommend(k=3))
    with pytest.warns(UserWarning, match=f"could not be rebuilt.*{cause}"):
        assert type(loaded.module.encoder) is not HeteroEncoder


def test_a_checkpoint_detects_changed_layers_and_an_older_checkpoint_still_resumes(path):
    quiet_fit(shop(), sage(), epochs=1, checkpoint=path)
    with pytest.raises(ValueError, match="another fit, whose encoder's config"):
        quiet_fit(shop(), sage(bias=False), epochs=1, checkpoint=path)
    content = read_file(path, "checkpoint").content
    del content["identity"]["encoder's config"]
    assert content["identity"]["encoder"] == {"own": "HeteroEncoder"}
    write_file(path, "checkpoint", content)
    quiet_fit(shop(), sage(), epochs=1, checkpoint=path, callback=pytest.fail)


def test_decoder_dropout_is_recorded_only_if_it_is_not_zero():
    """A checkpoint from before that argument must still match."""
    assert part_record("decoder", MLPDecoder(4, [3]))["arguments"] == {
        "embedding_dim": 4,
        "hidden_dims": [3],
    }
    assert part_record("decoder", MLPDecoder(4, [3], dropout=0.5))["arguments"]["dropout"] == 0.5


@pytest.mark.parametrize("recipe", ["mlp", "neumf", "neumf-pretrained"])
def test_the_dropout_setting_reaches_the_decoder_and_survives_saving(recipe, path):
    model = quiet_fit(GRAPH, recipe, epochs=1, dropout=0.25)
    assert reloaded(model, path).module.decoder.tower.dropout == 0.25
