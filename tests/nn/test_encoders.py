import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import LightGCN as PygLightGCN
from torch_geometric.nn import MessagePassing, SAGEConv

from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.nn import NGCF, HeteroEncoder, LightGCN, MeanGNN, Shallow
from pyg_rec.ops.matrix import SparseMatrix
from tests.helpers import (
    ITEMS,
    LARGER,
    USERS,
    assert_same_with_gradients,
    dense_graph,
    graph_of,
    larger_graph,
    normalized,
    random_mask,
    same_weights,
    small_graph,
)

SIZE = USERS, ITEMS
SHAPE = *SIZE, 6
ENCODERS = {
    "shallow": lambda size=SIZE: Shallow(*size, 6),
    "lightgcn": lambda size=SIZE: LightGCN(*size, 6),
    "learned alpha": lambda size=SIZE: LightGCN(*size, 6, 2, alpha=nn.Parameter(torch.ones(3))),
    "ngcf": lambda size=SIZE: NGCF(*size, 6, 2),
    "ngcf as coded": lambda size=SIZE: NGCF(*size, 6, 2, bias=True, normalize_output=True),
    "mean": lambda size=SIZE: MeanGNN(*size, 6),
    "hetero": lambda: HeteroEncoder(small_graph(), [SAGEConv(6, 6)], 6),
}
NODES = torch.tensor([3, 0, 3, USERS - 1]), torch.tensor([ITEMS - 1, 2, 2, 5, 1])
LOOSE = {"atol": 1e-4, "rtol": 1e-4}


def tables(encoder):
    return encoder.embedding.user, encoder.embedding.item


def convs_of(encoder):
    return [part for part in encoder.modules() if isinstance(part, MessagePassing)]


def unfused(encoder):
    for conv in convs_of(encoder):
        conv.fuse = False
    return encoder


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("alpha", [[1.0], [0.5] * 2, [0.25] * 4, [0, 0, 1.0], [2, -1, 0, 0.5, 0]])
def test_lightgcn_is_the_weighted_sum_of_its_layers(alpha, weighted, fused):
    graph, encoder = small_graph(weighted), LightGCN(*SHAPE, len(alpha) - 1, alpha=alpha)
    matrix, layers = normalized(dense_graph(graph)), [tables(encoder)]
    for _ in alpha[1:]:
        layers.append((matrix @ layers[-1][1], matrix.T @ layers[-1][0]))
    expected = [sum(a * h[side] for a, h in zip(alpha, layers, strict=True)) for side in (0, 1)]
    actual = (encoder if fused else unfused(encoder))(graph)
    assert_same_with_gradients(actual, expected, tables(encoder))


@pytest.mark.parametrize("alpha", [None, 0.7])
def test_lightgcn_equals_torch_geometric_lightgcn(alpha):
    graph, ours = small_graph(), LightGCN(*SHAPE, alpha=alpha)
    theirs = PygLightGCN(USERS + ITEMS, 6, 3, alpha=alpha)
    theirs.embedding.weight.data = torch.cat(tables(ours)).detach()
    edges = graph[EDGE].edge_index + torch.tensor([[0], [USERS]])
    expected = theirs.get_embedding(torch.cat([edges, edges.flip(0)], dim=1))
    torch.testing.assert_close(torch.cat(ours(graph)), expected)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("as_coded", [False, True])
def test_ngcf_concatenates_layers_whose_directions_share_weights(as_coded, weighted, fused):
    graph = small_graph(weighted)
    encoder = NGCF(*SHAPE, 2, bias=as_coded, normalize_output=as_coded)
    for parameter in encoder.parameters():
        nn.init.normal_(parameter, std=0.5)
    matrix, h = normalized(dense_graph(graph)), torch.cat(tables(encoder))
    outputs = [h]
    for layer in encoder.convs:
        conv, sums = layer.convs[EDGE], torch.cat([matrix @ h[USERS:], matrix.T @ h[:USERS]])
        h = F.leaky_relu(conv.lin1(h + sums) + conv.lin2(sums * h), 0.2)
        outputs.append(F.normalize(h) if as_coded else h)
    actual = torch.cat((encoder if fused else unfused(encoder))(graph))
    assert_same_with_gradients(actual, torch.cat(outputs, 1), [*encoder.parameters()], **LOOSE)


def test_the_mean_gnn_is_a_stack_of_sage_layers():
    graph, encoder = small_graph(), MeanGNN(*SHAPE)
    h, edges = tables(encoder), graph[EDGE].edge_index
    for lin in encoder.lins:
        sage = SAGEConv(6, 6)
        sage.lin_r.weight.data, sage.lin_l.weight.data = lin.weight.detach().chunk(2, dim=1)
        sage.lin_l.bias = lin.bias
        h = sage(h[::-1], edges.flip(0)).relu(), sage(h, edges).relu()
    assert_same_with_gradients(encoder(graph), h, tables(encoder))


def test_mean_gnn_takes_a_weighted_mean_on_a_weighted_graph():
    graph, encoder = small_graph(weighted=True), MeanGNN(*SHAPE, 1)
    users, items = tables(encoder)
    means = F.normalize(dense_graph(graph), p=1) @ items
    expected = encoder.lins[0](torch.cat([users, means], dim=1)).relu()
    torch.testing.assert_close(encoder(graph)[0], expected)


@pytest.mark.parametrize("name", list(ENCODERS)[:5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "nodes",
    [
        NODES,
        tuple(n.int() for n in NODES),
        tuple(n.repeat(150) for n in NODES),
        (NODES[0][:0], NODES[1]),
    ],
    ids=["few", "int32", "many", "no users"],
)
def test_nodes_argument_selects_rows_of_the_full_output(name, dtype, nodes):
    graph, encoder = larger_graph(), ENCODERS[name](LARGER).to(dtype)
    expected = [z[rows] for z, rows in zip(encoder(graph), nodes, strict=True)]
    actual = encoder(graph, nodes=nodes)
    assert_same_with_gradients(actual, expected, [*encoder.parameters()], **LOOSE)


@pytest.mark.parametrize("name", ["lightgcn", "ngcf", "ngcf as coded"])
def test_second_derivatives_are_the_same_fused_or_not(name):
    graph, encoder = larger_graph(), ENCODERS[name](LARGER)

    def slopes():
        total = sum(z.pow(3).sum() for z in encoder(graph, nodes=NODES))
        return torch.autograd.grad(total, tables(encoder), create_graph=True)

    fused = slopes()
    unfused(encoder)
    assert_same_with_gradients(fused, slopes(), [*encoder.parameters()], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["shallow", "lightgcn", "ngcf"])
@pytest.mark.parametrize("bad", [-1, LARGER[1]])
def test_node_indices_out_of_range_are_refused(name, bad):
    with pytest.raises(ValueError, match=f"items holds the index {bad}"):
        ENCODERS[name](LARGER)(larger_graph(), nodes=(NODES[0], torch.tensor([0, bad])))


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("name", ["lightgcn", "ngcf", "mean"])
@pytest.mark.parametrize(
    "hook",
    [
        "forward_hook",
        "forward_pre_hook",
        "full_backward_hook",
        "propagate_forward_hook",
        "message_forward_hook",
        "aggregate_forward_pre_hook",
        "message_and_aggregate_forward_hook",
    ],
)
def test_a_hook_on_any_layer_is_called_and_changes_nothing(name, hook):
    graph, encoder, calls = larger_graph(), ENCODERS[name](LARGER), []
    rows = {} if name == "mean" else {"nodes": NODES}
    expected = encoder(graph, **rows)
    for conv in convs_of(encoder):
        calls.clear()
        handle = getattr(conv, f"register_{hook}")(lambda *_: calls.append(1))
        assert_same_with_gradients(encoder(graph, **rows), expected, tables(encoder))
        handle.remove()
        assert calls


def test_lightgcn_fuses_its_layers_unless_a_hook_is_registered(monkeypatch):
    calls, propagate = [], nn.Module.__call__
    monkeypatch.setattr(
        MessagePassing, "__call__", lambda *a, **k: calls.append(1) or propagate(*a, **k)
    )
    encoder = LightGCN(*SHAPE)
    encoder(small_graph())
    assert not calls
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        encoder(small_graph())
    assert len(calls) == 6


@pytest.mark.parametrize("name", ["lightgcn", "ngcf", "mean"])
def test_gradients_reach_learnable_edge_weights(name):
    graph, encoder = small_graph(weighted=True), ENCODERS[name]().double()

    def encode(weight):
        graph[EDGE].edge_weight = weight
        return encoder(graph)

    weight = graph[EDGE].edge_weight.double().requires_grad_()
    assert torch.autograd.gradcheck(encode, weight, fast_mode=True)


@pytest.mark.parametrize("name", ENCODERS)
class TestEveryEncoder:
    def test_isolated_nodes_have_finite_embeddings_and_gradients(self, name):
        encoder = ENCODERS[name]()
        z = torch.cat(encoder(small_graph()))
        z.square().sum().backward()
        assert z.isfinite().all()
        assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())

    def test_copies_give_the_same_output_and_share_no_weights(self, name):
        graph, encoder, loaded = small_graph(), ENCODERS[name](), ENCODERS[name]()
        expected = [z.detach().clone() for z in encoder(graph)]
        loaded.load_state_dict(encoder.state_dict())
        copies = [loaded, copy.deepcopy(encoder), pickle.loads(pickle.dumps(encoder))]
        for parameter in encoder.parameters():
            nn.init.zeros_(parameter)
        for other in copies:
            torch.testing.assert_close(other(graph), expected)
            assert len([*other.parameters()]) == len([*encoder.parameters()])

    def test_reset_parameters_resets_every_weight(self, name):
        trained, fresh = ENCODERS[name](), ENCODERS[name]()
        for parameter in trained.parameters():
            nn.init.constant_(parameter, 7)
        for encoder in (trained, fresh):
            torch.manual_seed(1)
            encoder.reset_parameters()
        assert same_weights(trained, fresh)

    def test_output_follows_in_place_changes_to_the_graph(self, name):
        graph, encoder = small_graph(weighted=True), ENCODERS[name]()
        encoder(graph)
        graph[EDGE].edge_index[1, 0] = ITEMS - 1
        torch.testing.assert_close(encoder(graph), encoder(graph.clone()))
        graph[EDGE].edge_weight[1] = 9
        torch.testing.assert_close(encoder(graph), encoder(graph.clone()))

    @pytest.mark.parametrize("convert", [torch.Tensor.int, EdgeIndex])
    def test_int32_and_edge_index_class_give_the_same_output(self, name, convert):
        graph, other, encoder = small_graph(), small_graph(), ENCODERS[name]()
        for edge_type in (EDGE, REV_EDGE):
            other[edge_type].edge_index = convert(graph[edge_type].edge_index)
        assert_same_with_gradients(encoder(other), encoder(graph), [*encoder.parameters()])

    def test_autocast_training_works_after_inference_mode(self, name):
        graph, encoder = small_graph(weighted=True), ENCODERS[name]()
        with torch.inference_mode():
            expected = torch.cat(encoder(graph))
        with torch.autocast("cpu", torch.bfloat16):
            z = torch.cat(encoder(graph))
        z.sum().backward()
        torch.testing.assert_close(z.float(), expected, atol=0.05, rtol=0.05)

    def test_a_graph_of_another_size_is_refused(self, name):
        with pytest.raises(ValueError, match=r"\(7, 11\).*\(11, 7\)"):
            ENCODERS[name]()(graph_of(random_mask(ITEMS, USERS)))


@pytest.mark.parametrize("option", ["message_dropout", "node_dropout"])
def test_ngcf_dropout_acts_only_in_training(option):
    graph, plain, dropping = larger_graph(), NGCF(*LARGER, 6), NGCF(*LARGER, 6, **{option: 0.5})
    dropping.load_state_dict(plain.state_dict())
    for rows in (None, NODES):
        assert not dropping.train()(graph, rows)[0].allclose(plain(graph, rows)[0])
        torch.testing.assert_close(dropping.eval()(graph, rows), plain(graph, rows))


@pytest.mark.parametrize("rows", [None, (torch.arange(80), torch.arange(3))])
def test_message_dropout_drops_the_given_fraction_and_rescales_the_rest(rows):
    graph = graph_of(random_mask(200, 100, 0.1))
    encoder = NGCF(200, 100, 64, 1, message_dropout=0.25)
    dropped, whole = (encoder.train(mode)(graph, rows)[0][:, 64:] for mode in (True, False))
    assert (dropped == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    torch.testing.assert_close(dropped, whole / 0.75 * (dropped != 0), **LOOSE)


def test_parameter_counts_for_ten_million_users():
    with torch.device("meta"):
        shallow, ngcf = Shallow(10**7, 10**6), NGCF(10**7, 10**6)
        lightgcn = LightGCN(10**7, 10**6)
    counts = [sum(p.numel() for p in e.parameters()) for e in (shallow, lightgcn, ngcf)]
    assert counts == [704_000_000, 704_000_000, 704_024_576]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Shallow(0, 3), "num_users"),
        (lambda: Shallow(3, 3, 2.5), "embedding_dim"),
        (lambda: Shallow(3, 3, init_std=0), "init_std"),
        (lambda: LightGCN(*SHAPE, -1), "num_layers"),
        (lambda: LightGCN(*SHAPE, 2, alpha=[1, 1]), "3 finite weights"),
        (lambda: LightGCN(*SHAPE, 1, alpha=[1, torch.nan]), "finite"),
        (lambda: LightGCN(*SHAPE, alpha=torch.inf), "finite"),
        (lambda: LightGCN(*SHAPE, alpha=True), "alpha"),
        (lambda: LightGCN(*SHAPE, alpha=nn.Parameter(torch.ones(()))), "one fixed number"),
        (lambda: NGCF(*SHAPE, message_dropout=1), "message_dropout"),
        (lambda: MeanGNN(*SHAPE, -1), "num_layers"),
    ],
)
def test_invalid_constructor_arguments_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ENCODERS)
def test_an_edge_index_gives_the_same_output_as_its_graph(name, weighted):
    graph, encoder = small_graph(weighted), ENCODERS[name]()
    edges, weight = graph[EDGE].edge_index, graph[EDGE].get("edge_weight")
    for z in (encoder(edges, weight), encoder(edges.int(), edge_weight=weight)):
        assert_same_with_gradients(z, encoder(graph), [*encoder.parameters()])


@pytest.mark.parametrize("name", ["lightgcn", "ngcf", "mean"])
def test_the_matrices_of_an_edge_index_are_cached_between_calls(name, monkeypatch):
    store, encoder = small_graph(weighted=True)[EDGE], ENCODERS[name]()
    first = encoder(store.edge_index, store.edge_weight)
    monkeypatch.setattr(SparseMatrix, "from_entries", pytest.fail)
    if name == "lightgcn":
        monkeypatch.setattr(MessagePassing, "__call__", pytest.fail)
    torch.testing.assert_close(encoder(store.edge_index, store.edge_weight), first)


def test_edge_index_input_works_with_nodes_and_torch_compile():
    graph, encoder = small_graph(weighted=True), LightGCN(*SHAPE, 1)
    edges, weight = graph[EDGE].edge_index, graph[EDGE].edge_weight
    torch.testing.assert_close(encoder(edges, NODES, weight), encoder(graph, NODES))
    compiled = torch.compile(encoder, backend="eager")
    torch.testing.assert_close(compiled(edges, weight), encoder(graph))


@pytest.mark.parametrize("name", ENCODERS)
def test_an_invalid_edge_index_or_edge_weight_is_refused(name):
    graph, encoder = small_graph(), ENCODERS[name]()
    edges = graph[EDGE].edge_index
    with pytest.raises(ValueError, match="each numbered from 0"):
        encoder(edges + torch.tensor([[0], [USERS]]))
    with pytest.raises(ValueError, match="edge_weight must be a tensor of shape"):
        encoder(edges, torch.ones(3))
    with pytest.raises(ValueError, match="a graph holds its own weights"):
        encoder(graph, edge_weight=torch.ones(edges.size(1)))
    with pytest.raises(TypeError, match="sparse"):
        encoder(dense_graph(graph).to_sparse())
