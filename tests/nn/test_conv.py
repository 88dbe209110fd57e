import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex
from torch_geometric.nn import LGConv

from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.nn import LightGCNConv, NGCFConv, normalized_adjacency
from pyg_rec.ops.matrix import SparseMatrix
from tests.helpers import (
    ITEMS,
    USERS,
    assert_same_with_gradients,
    dense,
    dense_graph,
    normalized,
    randn,
    small_edges,
    small_graph,
    weights_for,
)

WIDTH = 5


def coo(edges, weight):
    values = torch.ones(edges.size(1)) if weight is None else weight
    return torch.sparse_coo_tensor(edges.flip(0), values, (ITEMS, USERS))


def sorted_edge_index(edges, weight, order):
    edge_index, places = EdgeIndex(edges, sparse_size=(USERS, ITEMS)).sort_by(order)
    return edge_index, None if weight is None else weight[places]


# (user, item) pairs and optional weights -> a layer's arguments, from users to items
FORMS = {
    "int64": lambda edges, weight: (edges, weight),
    "int32": lambda edges, weight: (edges.int(), weight),
    "EdgeIndex": lambda edges, weight: (EdgeIndex(edges), weight),
    "EdgeIndex by row": lambda edges, weight: sorted_edge_index(edges, weight, "row"),
    "EdgeIndex by col": lambda edges, weight: sorted_edge_index(edges, weight, "col"),
    "COO": lambda edges, weight: (coo(edges, weight),),
    "CSR": lambda edges, weight: (coo(edges, weight).to_sparse_csr(),),
    "CSC": lambda edges, weight: (coo(edges, weight).to_sparse_csc(),),
}
LAYERS = {
    "lightgcn": LightGCNConv,
    "ngcf": lambda **options: NGCFConv(WIDTH, WIDTH, **options),
}
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def features(dtype=torch.float32):
    sides = enumerate((USERS, ITEMS))
    return tuple(randn(n, WIDTH, seed=seed).to(dtype).requires_grad_() for seed, n in sides)


def equation(conv, x, matrix):
    """The layer as published, with a message for each cell of a [sources, targets] matrix."""
    if isinstance(conv, LightGCNConv):
        return matrix.T @ x[0]
    w1, w2 = conv.lin1.weight.T, conv.lin2.weight.T
    messages = (x[0] @ w1)[:, None] + (x[0][:, None] * x[1]) @ w2
    return F.leaky_relu(x[1] @ w1 + (matrix[..., None] * messages).sum(0), 0.2)


def live_matrices():
    gc.collect()
    return sum(type(thing) is SparseMatrix for thing in gc.get_objects())


@each_layer
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("kind", ["plain", "weighted", "repeats", "unnormalised"])
def test_layer_matches_its_equation_for_every_adjacency_format(make, form, fused, kind):
    edges, x, conv = small_edges(), features(), make(normalize=kind != "unnormalised")
    conv.fuse = fused
    if kind == "repeats":
        edges = torch.cat([edges, edges[:, :6]], dim=1)
    weight = weights_for(edges) if kind in ("weighted", "unnormalised") else None
    matrix = dense(edges, weight=weight)
    expected = equation(conv, x, normalized(matrix) if conv.normalize else matrix)
    actual = conv(x, *FORMS[form](edges, weight))
    assert_same_with_gradients(actual, expected, [*x, *conv.parameters()])


@each_layer
@pytest.mark.parametrize("form", FORMS)
def test_gradients_reach_edge_weights_in_every_adjacency_format(make, form):
    edges, x, conv = small_edges(), features(), make()
    weight = weights_for(edges).requires_grad_()
    expected = equation(conv, x, normalized(dense(edges, weight=weight)))
    assert_same_with_gradients(conv(x, *FORMS[form](edges, weight)), expected, [weight, *x])


@each_layer
@pytest.mark.parametrize("weighted", [False, True])
def test_normalized_adjacency_matches_the_dense_matrix_in_both_directions(make, weighted):
    graph, x, conv = small_graph(weighted), features(), make(normalize=False)
    adjacency, matrix = normalized_adjacency(graph), normalized(dense_graph(graph))
    torch.testing.assert_close(adjacency[REV_EDGE].to_dense(), matrix)
    assert_same_with_gradients(conv(x, adjacency[EDGE]), equation(conv, x, matrix), x)
    back = x[::-1]
    assert_same_with_gradients(conv(back, adjacency[REV_EDGE]), equation(conv, back, matrix.T), x)


def test_weights_multiply_a_sparse_matrix_in_row_major_order():
    edges, x = dense(small_edges()).T.nonzero().T.flip(0), features()
    weight = weights_for(edges)
    out = LightGCNConv(normalize=False)(x, coo(edges, weight).to_sparse_csc(), weight)
    torch.testing.assert_close(out, dense(edges, weight=weight**2).T @ x[0])


@pytest.mark.parametrize("weighted", [False, True])
def test_lightgcn_conv_equals_lgconv_on_the_undirected_homogeneous_graph(weighted):
    edges, x = small_edges(), features()
    weight = weights_for(edges) if weighted else None
    offset = edges + torch.tensor([[0], [USERS]])
    square = torch.cat([offset, offset.flip(0)], dim=1), weight.repeat(2) if weighted else None
    conv, expected = LightGCNConv(), LGConv()(torch.cat(x), *square)
    sides = torch.cat([conv(x[::-1], edges.flip(0), weight), conv(x, edges, weight)])
    assert_same_with_gradients(sides, expected, x)
    assert_same_with_gradients(conv(torch.cat(x), *square), expected, x)


@each_layer
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_second_derivatives_match_the_dense_equation(make, dtype):
    edges, x, conv = small_edges(), features(dtype), make().to(dtype)

    def slope(out):
        return torch.autograd.grad(out.square().sum(), x[0], create_graph=True)

    expected = equation(conv, x, normalized(dense(edges).to(dtype)))
    tolerance = {"atol": 1e3 * torch.finfo(dtype).eps, "rtol": 0}
    assert_same_with_gradients(slope(conv(x, edges)), slope(expected), x, **tolerance)


@each_layer
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast_are_close_to_float32(make, fused, dtype):
    edges, x, conv = small_edges(), features(), make()
    conv.fuse = fused
    expected, rough = conv(x, edges), {"atol": 0.1, "rtol": 0.05}
    with torch.autocast("cpu", dtype):
        out = conv(x, edges)
    assert_same_with_gradients(out.float(), expected, x, **rough)
    out = conv.to(dtype)(tuple(side.to(dtype) for side in x), edges)
    assert out.dtype == dtype
    torch.testing.assert_close(out.float(), expected, **rough)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_work_after_a_call_in_inference_mode(form, dtype):
    edges, x, conv = small_edges(), features(dtype), LightGCNConv()
    arguments, expected = FORMS[form](edges, None), normalized(dense(edges).to(dtype)).T @ x[0]
    with torch.inference_mode():
        torch.testing.assert_close(conv(x, *arguments), expected)
        torch.testing.assert_close(conv(x, *FORMS[form](edges.clone(), None)), expected)
    assert_same_with_gradients(conv(x, *arguments), expected, x)


@pytest.mark.parametrize("fused", [True, False])
def test_number_of_targets_is_read_from_size_or_the_adjacency(fused):
    edges, x, conv = small_edges(), features(), LightGCNConv()
    conv.fuse = fused
    for out in (
        conv(x[0], edges, size=(USERS, ITEMS)),
        conv((x[0], None), edges, size=(None, ITEMS)),
        conv((x[0], None), coo(edges, None)),
        conv((x[0], None), coo(edges, None), size=(USERS, None)),
        conv((x[0], None), EdgeIndex(edges, sparse_size=(USERS, ITEMS))),
    ):
        torch.testing.assert_close(out, conv(x, edges))


@pytest.mark.parametrize("fused", [True, False])
def test_no_edges_or_zero_weights_give_zeros(fused):
    edges, x, conv = small_edges(), features(), LightGCNConv()
    conv.fuse = fused
    assert conv(x, edges[:, :0]).equal(torch.zeros(ITEMS, WIDTH))
    assert conv(x, edges, torch.zeros(edges.size(1))).equal(torch.zeros(ITEMS, WIDTH))


def test_a_sparse_graph_with_a_million_nodes_needs_no_dense_matrix():
    edges = torch.arange(10).expand(2, -1) * 111_111
    adjacency = normalized_adjacency(from_edge_index(edges, 10**6, 10**6))
    out = LightGCNConv(normalize=False)(torch.ones(10**6, 1), adjacency[EDGE])
    assert out.flatten().nonzero().flatten().equal(edges[1])


@pytest.mark.parametrize("wrap", [lambda edges: edges, EdgeIndex])
def test_writing_to_edges_or_weights_invalidates_the_cached_matrix(wrap):
    edges, x, conv = small_edges(), features(), LightGCNConv()
    edge_index, weight = wrap(edges.clone()), weights_for(edges)
    conv(x, edge_index, weight)
    edges[1, 0] = edge_index[1, 0] = ITEMS - 1
    expected = normalized(dense(edges, weight=weight)).T @ x[0]
    torch.testing.assert_close(conv(x, edge_index, weight), expected)
    weight[3] = 9
    expected = normalized(dense(edges, weight=weight)).T @ x[0]
    torch.testing.assert_close(conv(x, edge_index, weight), expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda adjacency: adjacency.mul_(2),
        lambda adjacency: adjacency.values()[:4].zero_(),
        lambda adjacency: adjacency.col_indices()[-1:].fill_(USERS - 1),
        lambda adjacency: adjacency.zero_(),
    ],
    ids=["scaled", "values", "indices", "emptied"],
)
def test_writing_to_a_normalized_adjacency_takes_effect_and_leaves_the_graph_unchanged(write):
    graph, x, conv = small_graph(), features(), LightGCNConv(normalize=False)
    adjacency = normalized_adjacency(graph)[EDGE]
    conv(x, adjacency)
    write(adjacency)
    torch.testing.assert_close(conv(x, adjacency), adjacency.to_dense() @ x[0])
    fresh = normalized_adjacency(graph)[EDGE]
    torch.testing.assert_close(fresh.to_dense(), normalized(dense_graph(graph)).T)


def test_a_matrix_is_built_once_and_freed_with_its_edges(monkeypatch):
    builds, build = [], SparseMatrix.from_entries
    monkeypatch.setattr(SparseMatrix, "from_entries", lambda *a: builds.append(1) or build(*a))
    x, conv, before = features(), LightGCNConv(), live_matrices()
    for form in FORMS.values():
        arguments = form(small_edges(), weights_for(small_edges()))
        for _ in range(3):
            conv(x, *arguments).sum().backward()
        given = weakref.ref(arguments[0])
        del arguments
    assert len(builds) == len(FORMS)
    assert live_matrices() == before
    assert given() is None


@each_layer
def test_nothing_per_edge_is_kept_for_backward(make):
    edges, shapes = small_edges(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(t.shape), lambda _: None):
        make()(features(), edges)
    assert not any(edges.size(1) in shape for shape in shapes)


def test_message_hooks_and_overrides_take_effect():
    class Doubled(LightGCNConv):
        def message(self, x_j, edge_weight):
            return 2 * super().message(x_j, edge_weight)

    class Summed(LightGCNConv):
        def aggregate(self, inputs, index, ptr=None, dim_size=None):
            return 2 * super().aggregate(inputs, index, ptr, dim_size)

    edges, x, hooked = small_edges(), features(), LightGCNConv()
    hooked.register_message_forward_hook(lambda _, __, messages: 2 * messages)
    for conv in (hooked, Doubled(), Summed()):
        torch.testing.assert_close(conv(x, edges), 2 * LightGCNConv()(x, edges))


def test_an_overridden_message_can_read_target_features():
    class Gated(LightGCNConv):
        def message(self, x_i, x_j, edge_weight):
            return x_i * super().message(x_j, edge_weight)

    edges, x = small_edges(), features()
    assert_same_with_gradients(Gated()(x, edges), x[1] * LightGCNConv()(x, edges), x)


@pytest.mark.parametrize(
    "options", [{"aggr": "mean"}, {"aggr": "max"}, {"flow": "target_to_source"}, {"node_dim": 0}]
)
def test_message_passing_keywords_act_as_in_lgconv(options):
    edges, x = small_edges(), randn(ITEMS, WIDTH)
    arguments = x, edges, weights_for(edges)
    expected = LGConv(normalize=False, **options)(*arguments)
    torch.testing.assert_close(LightGCNConv(normalize=False, **options)(*arguments), expected)


@each_layer
def test_layers_support_reverse_flow_and_batched_features(make):
    edges, x, conv, back = small_edges(), features(), make(), make(flow="target_to_source")
    back.load_state_dict(conv.state_dict())
    torch.testing.assert_close(back(x[1], edges), conv(x[1], edges.flip(0)))
    with pytest.raises(ValueError, match="flip the edges"):
        back(x, edges)
    stacked = conv(tuple(torch.stack([side, -side]) for side in x), edges, size=(USERS, ITEMS))
    torch.testing.assert_close(stacked[1], conv((-x[0], -x[1]), edges))


def test_a_channel_count_passed_as_normalize_is_refused():
    with pytest.raises(TypeError, match="normalize must be True or False, got 64"):
        LightGCNConv(64)


def test_ngcf_conv_applies_its_bias_and_negative_slope():
    conv, x, edges = NGCFConv(WIDTH, 3, negative_slope=0.5, bias=True), features(), small_edges()
    torch.nn.init.ones_(conv.lin1.bias), torch.nn.init.normal_(conv.lin2.bias)
    sums = normalized(dense(edges)).T @ x[0]
    expected = F.leaky_relu(conv.lin1(x[1] + sums) + conv.lin2(sums * x[1]), 0.5)
    assert_same_with_gradients(conv(x, edges), expected, [*x, *conv.parameters()])
    assert repr(conv) == "NGCFConv(5, 3)"
    with pytest.raises(ValueError, match="two tensors of width 5"):
        conv((x[0], None), edges)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda conv, x, e: conv(x[::-1], e), r"edge_index\[1\] holds the index 9"),
        (lambda conv, x, e: conv(x, e - 1), "index -1"),
        (lambda conv, x, e: conv(x, e.T), r"shape \[2, edges\]"),
        (lambda conv, x, e: conv(x, e.float()), "int32 or int64"),
        (lambda conv, x, e: conv(x, coo(e, None).t()), r"\[targets, sources\]"),
        (lambda conv, x, e: conv(x, e, torch.ones(3)), "edge_weight must have shape"),
        (lambda conv, x, e: conv(x, e, -weights_for(e)), "not negative"),
        (lambda conv, x, e: conv(x, e, weights_for(e) * torch.nan), "finite"),
        (lambda conv, x, e: conv((x[0], None), e), "number of targets"),
        (lambda conv, x, e: conv((x[0], None), e, size=(USERS, None)), "number of targets"),
        (lambda conv, x, e: conv(x, e, size=(USERS, 99)), "size is"),
        (lambda conv, x, e: conv(x, EdgeIndex(e), size=(USERS, 99)), "size is"),
        (lambda conv, x, e: conv(x, EdgeIndex(e, sparse_size=(USERS, 99))), "size is"),
        (lambda conv, x, e: conv((x[0].long(), x[1]), e), "floats"),
        (lambda conv, x, e: conv((x[0][:, 0], x[1]), e), r"\[nodes, width\]"),
        (lambda conv, x, e: conv((None, x[1]), e), "sources' features"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(call, cause, fused):
    conv = LightGCNConv()
    conv.fuse = fused
    with pytest.raises(ValueError, match=cause):
        call(conv, features(), small_edges())


def test_directed_graph_is_normalised_by_out_degree_and_in_degree_unlike_lgconv():
    x, edges = torch.tensor([[1.0], [2], [4], [8]]), torch.tensor([[0, 1, 2, 3], [0, 0, 1, 1]])
    # Every node sends one edge, and nodes 0 and 1 each receive two.
    expected = torch.tensor([[3.0], [12], [0], [0]]) / 2**0.5
    torch.testing.assert_close(LightGCNConv()(x, edges), expected)
    torch.testing.assert_close(LGConv()(x, edges), torch.tensor([[1.5], [0], [0], [0]]))


@pytest.mark.parametrize("targets", [WIDTH, 2])
@pytest.mark.parametrize("lazy", ["neither", "source", "target", "both"])
def test_ngcf_takes_paired_and_lazy_widths(lazy, targets):
    given = {
        "neither": (WIDTH, targets),
        "source": (-1, targets),
        "target": (WIDTH, -1),
        "both": -1,
    }
    conv, fresh = (NGCFConv(given[lazy], 3, bias=True) for _ in range(2))
    optimized = set(conv.parameters())
    x, edges = (randn(USERS, WIDTH), randn(ITEMS, targets, seed=1)), small_edges()
    out = conv(x, edges)
    assert set(conv.parameters()) <= optimized
    assert (conv.lin_src is None) == (targets == WIDTH)
    sums = normalized(dense(edges)).T @ (x[0] if targets == WIDTH else conv.lin_src(x[0]))
    expected = F.leaky_relu(conv.lin1(x[1] + sums) + conv.lin2(sums * x[1]), 0.2)
    assert_same_with_gradients(out, expected, [*conv.parameters()])
    fresh.load_state_dict(conv.state_dict())
    torch.testing.assert_close(fresh(x, edges), out)
    for layer in (conv, fresh):
        with pytest.raises(ValueError, match=f"two tensors of width {WIDTH}"):
            layer((x[0][:, :1], x[1]), edges)


@pytest.mark.parametrize("in_channels", [0, -2, (4, 0), (4, 4, 4), 2.5])
def test_ngcf_conv_refuses_invalid_in_channels(in_channels):
    with pytest.raises(ValueError, match="in_channels"):
        NGCFConv(in_channels, 3)
