"""Our layers inside PyG's containers, its explainer and ``torch.compile``."""

from typing import get_args, get_type_hints

import pytest
import torch
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_hetero_masks
from torch_geometric.inspector import Inspector
from torch_geometric.nn import HeteroConv, Sequential, to_hetero

import pyg_rec.nn
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    LightGCN,
    LightGCNConv,
    MeanGNN,
    Model,
    NGCFConv,
    normalized_adjacency,
)
from tests.helpers import (
    ITEMS,
    USERS,
    assert_same_with_gradients,
    dense,
    dense_graph,
    normalized,
    randn,
    small_graph,
    weights_for,
)

each_layer = pytest.mark.parametrize(
    "make", [LightGCNConv, lambda **options: NGCFConv(4, 4, **options)], ids=["lightgcn", "ngcf"]
)


@pytest.fixture
def x():
    return {
        "user": randn(USERS, 4).requires_grad_(),
        "item": randn(ITEMS, 4, seed=1).requires_grad_(),
    }


@each_layer
def test_layers_work_in_hetero_conv(make, x):
    graph, conv, on_adjacency = small_graph(weighted=True), make(), make(normalize=False)
    on_adjacency.load_state_dict(conv.state_dict())
    edges, weight = graph[EDGE].edge_index, graph[EDGE].edge_weight
    expected = {
        "item": conv((x["user"], x["item"]), edges, weight),
        "user": conv((x["item"], x["user"]), edges.flip(0), weight),
    }
    layer = HeteroConv({EDGE: conv, REV_EDGE: conv})
    out = layer(x, graph.edge_index_dict, edge_weight_dict=graph.edge_weight_dict)
    torch.testing.assert_close(out, expected)
    layer = HeteroConv({EDGE: on_adjacency, REV_EDGE: on_adjacency})
    torch.testing.assert_close(layer(x, normalized_adjacency(graph)), expected)


@each_layer
def test_layers_work_in_sequential(make, x):
    edges, pair, conv = small_graph()[EDGE].edge_index, (x["user"], x["item"]), make()
    model = Sequential("x, edge_index", [(conv, "x, edge_index -> x"), nn.Tanh()])
    torch.testing.assert_close(model(pair, edges), conv(pair, edges).tanh())


def test_layers_work_with_to_hetero(x):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = LightGCNConv(), NGCFConv(4, 3)

        def forward(self, x, edge_index):
            return self.second(self.first(x, edge_index), edge_index)

    graph = small_graph()
    model, matrix = to_hetero(Stack(), graph.metadata()), normalized(dense_graph(graph))
    hidden = matrix @ x["item"], matrix.T @ x["user"]
    to_items, to_users = (model.second["__".join(way)] for way in (EDGE, REV_EDGE))
    assert not to_items.lin1.weight.equal(to_users.lin1.weight)
    expected = to_items(hidden, graph[EDGE].edge_index)
    assert_same_with_gradients(model(x, graph.edge_index_dict)["item"], expected, x.values())


@pytest.mark.parametrize("name", pyg_rec.nn.__all__)
def test_type_hints_resolve_and_graph_arguments_are_hetero_data(name):
    export = getattr(pyg_rec.nn, name)
    is_class = isinstance(export, type)
    for function in (export.__init__, export.forward) if is_class else (export,):
        graph = get_type_hints(function).get("graph", HeteroData)
        assert HeteroData in (graph, *get_args(graph))


def test_inspector_reads_the_signature_of_a_model():
    assert Inspector(Model).inspect_signature("forward").param_dict["graph"].type is HeteroData


@each_layer
def test_a_layer_compiles_to_one_graph(make, x):
    graph, conv = small_graph(weighted=True), make()
    arguments = (x["user"], x["item"]), graph[EDGE].edge_index, graph[EDGE].edge_weight
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    assert_same_with_gradients(compiled(*arguments), conv(*arguments), x.values())


@each_layer
def test_a_compiled_layer_takes_a_sparse_matrix(make, x):
    torch.compiler.reset()
    conv = make(normalize=False)
    arguments = (x["user"], x["item"]), normalized_adjacency(small_graph())[EDGE]
    compiled = torch.compile(conv, backend="aot_eager")
    assert_same_with_gradients(compiled(*arguments), conv(*arguments), x.values())
    torch.compiler.reset()  # Or it would go on skipping the frames that it gave up on.


@pytest.mark.filterwarnings("ignore:Dynamo detected a call")
@pytest.mark.parametrize("kind", [LightGCN, NGCF, MeanGNN])
def test_a_model_compiles(kind):
    graph, model = small_graph(), Model(kind(USERS, ITEMS, 4, 1), DotDecoder())
    arguments = graph, graph[EDGE].edge_index
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_with_gradients(compiled(*arguments), model(*arguments), [*model.parameters()])


@pytest.mark.parametrize("kind", [LightGCN, NGCF, MeanGNN])
def test_torch_func_gives_per_sample_gradients_and_leaves_the_graph_usable(kind):
    graph, model = small_graph(), Model(kind(USERS, ITEMS, 4, 2), DotDecoder())
    weights, pairs = dict(model.named_parameters()), graph[EDGE].edge_index.T[:3, :, None]

    def logit(weights, pair):
        return torch.func.functional_call(model, weights, (graph, pair))[0]

    slopes = torch.vmap(torch.func.grad(logit), (None, 0))(weights, pairs)
    expected = torch.autograd.grad(model(graph, pairs[2]), list(weights.values()))
    torch.testing.assert_close([each[2] for each in slopes.values()], list(expected))


def test_ngcf_normalize_output_gives_unit_length_in_half_precision():
    graph, encoder = small_graph(), NGCF(USERS, ITEMS, 16, 1, normalize_output=True, init_std=0.01)
    lengths = encoder.half()(graph)[0][:, 16:].float().norm(dim=1)
    torch.testing.assert_close(lengths, torch.ones(USERS), atol=0.01, rtol=0)


def test_an_edge_mask_scales_messages_and_does_not_change_degrees():
    graph, encoder = small_graph(), LightGCN(USERS, ITEMS, 4, 1, alpha=[0, 1])
    edges, unmasked = graph[EDGE].edge_index, encoder(graph)
    masks = {EDGE: weights_for(edges), REV_EDGE: 2 - weights_for(edges)}
    set_hetero_masks(encoder, masks, graph.edge_index_dict, apply_sigmoid=False)
    to_items, to_users = (dense(edges, weight=m) * normalized(dense(edges)) for m in masks.values())
    expected = to_users @ encoder.embedding.item, to_items.T @ encoder.embedding.user
    torch.testing.assert_close(encoder(graph), expected)
    clear_masks(encoder)
    torch.testing.assert_close(encoder(graph), unmasked)


@pytest.mark.parametrize("kind", [LightGCN, NGCF, MeanGNN])
def test_gnn_explainer_marks_the_edges_into_the_scored_user_and_item(kind, x):
    class OnGraph(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = Model(kind(USERS, ITEMS, 16, 1), DotDecoder())

        def forward(self, x_dict, edge_index_dict, pairs):
            return self.model(graph, pairs)

    graph, (user, item) = small_graph(), (2, 3)
    explainer = Explainer(
        OnGraph(),
        GNNExplainer(epochs=2),
        explanation_type="model",
        edge_mask_type="object",
        model_config={"mode": "binary_classification", "task_level": "edge", "return_type": "raw"},
    )
    explanation = explainer(x, graph.edge_index_dict, pairs=torch.tensor([[user], [item]]))
    users, items = graph[EDGE].edge_index
    assert (explanation[EDGE].edge_mask > 0).equal(items == item)
    assert (explanation[REV_EDGE].edge_mask > 0).equal(users == user)
