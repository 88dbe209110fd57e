import pytest
import torch
from torch_geometric.nn import GATConv, GraphConv, HeteroConv, SAGEConv

from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.nn import HeteroEncoder, LightGCN, LightGCNConv
from tests.helpers import ITEMS, USERS, assert_same_with_gradients, randn, small_graph

pytestmark = pytest.mark.filterwarnings("ignore:There exist node types")
HAS_GENRE = "item", "has", "genre"


def with_genres():
    graph = small_graph(weighted=True)
    graph["item"].x = randn(ITEMS, 3, dtype=torch.float64)
    graph["genre"].num_nodes = 2
    graph[HAS_GENRE].edge_index = torch.stack([torch.arange(ITEMS), torch.arange(ITEMS) % 2])
    return graph


def test_a_stack_of_lightgcn_layers_is_lightgcn():
    graph, expected = small_graph(weighted=True), LightGCN(USERS, ITEMS, 4, 2)
    encoder = HeteroEncoder(graph, [LightGCNConv()] * 2, 4, act=None, readout="mean")
    encoder.embedding = expected.embedding
    assert_same_with_gradients(encoder(graph), expected(graph), [*expected.parameters()])


def test_activations_sit_between_layers_and_concat_keeps_every_depth():
    graph = small_graph()
    encoder = HeteroEncoder(graph, [SAGEConv(4, 3), SAGEConv(3, 2)], 4, readout="concat")
    first, second = encoder.convs
    x = {"user": encoder.embedding.user, "item": encoder.embedding.item}
    h = {side: out.relu() for side, out in first(x, graph.edge_index_dict).items()}
    expected = torch.cat([x["user"], h["user"], second(h, graph.edge_index_dict)["user"]], dim=1)
    torch.testing.assert_close(encoder(graph)[0], expected)
    assert not first.convs[EDGE].lin_l.weight.equal(first.convs[REV_EDGE].lin_l.weight)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SAGEConv(4, 4),
        lambda: SAGEConv((-1, -1), 4),
        lambda: GraphConv(4, 4),
        lambda: GATConv((4, 4), 2, heads=2, add_self_loops=False),
        LightGCNConv,
    ],
)
def test_user_embeddings_depend_on_item_features_and_genres(make):
    graph = with_genres()
    graph["item"].x.requires_grad_()
    encoder = HeteroEncoder(graph, [make(), make()], 4, act=None, readout="mean")
    z_user, z_item = encoder(graph)
    assert (z_user.shape, z_item.shape) == ((USERS, 4), (ITEMS, 4))
    sources = graph["item"].x, encoder.other_embeddings["genre"].weight
    assert all(grad.any() for grad in torch.autograd.grad(z_user.square().sum(), sources))


@pytest.mark.parametrize("shape", [(ITEMS,), (ITEMS, 2, 3)])
def test_node_features_of_any_shape_are_flattened(shape):
    graph = small_graph()
    graph["item"].x = randn(*shape)
    encoder = HeteroEncoder(graph, [], 4)
    expected = encoder.embedding.item + encoder.lins["item"](graph["item"].x.view(ITEMS, -1))
    torch.testing.assert_close(encoder(graph)[1], expected)


def test_a_node_type_with_no_incoming_messages_keeps_its_embeddings():
    graph = small_graph()
    encoder = HeteroEncoder(graph, [HeteroConv({EDGE: SAGEConv(4, 4)})], 4)
    assert encoder(graph)[0].equal(encoder.embedding.user)


def test_a_graph_with_a_missing_edge_type_or_missing_features_is_refused():
    encoder = HeteroEncoder(with_genres(), [SAGEConv(4, 4)], 4)
    graph = with_genres()
    del graph[HAS_GENRE]
    with pytest.raises(ValueError, match="genre"):
        encoder(graph)
    graph = with_genres()
    del graph["item"].x
    with pytest.raises(ValueError, match=r"graph\['item'\].x"):
        encoder(graph)


def test_invalid_constructor_arguments_are_refused():
    with pytest.raises(ValueError, match="rates"):
        HeteroEncoder(small_graph(), [HeteroConv({("user", "rates", "item"): SAGEConv(4, 4)})])
    with pytest.raises(ValueError, match="readout"):
        HeteroEncoder(small_graph(), [], readout="sum")
    with pytest.raises(TypeError, match="list"):
        HeteroEncoder(small_graph(), SAGEConv(4, 4))
