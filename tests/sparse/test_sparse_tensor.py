"""Our layers beside torch-sparse and torch-scatter. `make test-sparse` installs those."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from pyg_rec.nn import LightGCNConv, NGCFConv
from pyg_rec.ops.adjacency import adjacency_matrix
from tests.helpers import (
    ITEMS,
    USERS,
    assert_same_with_gradients,
    dense,
    normalized,
    randn,
    small_edges,
    weights_for,
)
from tests.sparse.answers import answers

torch_scatter = pytest.importorskip("torch_scatter")
SparseTensor = pytest.importorskip("torch_sparse").SparseTensor

EDGES = small_edges()


def adj_t(edges=EDGES, values=None):
    return SparseTensor.from_edge_index(edges.flip(0), values, (ITEMS, USERS))


def features():
    return randn(USERS, 4).requires_grad_(), randn(ITEMS, 4, seed=1).requires_grad_()


def layer(kind, fuse=True, **options):
    conv = LightGCNConv(**options) if kind is LightGCNConv else NGCFConv(4, 3, **options)
    conv.fuse = fuse
    return conv


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("kind", [LightGCNConv, NGCFConv])
def test_a_sparse_tensor_gives_the_dense_answer(kind, normalize, weighted, fuse):
    edges = torch.cat([EDGES, EDGES[:, :3]], dim=1)  # Repeats add up.
    weight, x = weights_for(edges) if weighted else None, features()
    conv, matrix = layer(kind, fuse, normalize=normalize), dense(edges, weight=weight)
    expected = (normalized(matrix) if normalize else matrix).T @ x[0]
    if kind is NGCFConv:
        expected = F.leaky_relu(conv.lin1(x[1] + expected) + conv.lin2(x[1] * expected), 0.2)
    assert_same_with_gradients(conv(x, adj_t(edges, weight)), expected, [*x, *conv.parameters()])


def test_sparse_tensor_values_get_gradients_and_are_multiplied_by_edge_weight():
    values, x = weights_for(EDGES).requires_grad_(), features()
    matrix = adj_t(values=values)
    targets, sources, _ = matrix.coo()
    extra = torch.arange(1.0, len(values) + 1)
    weights = dense(EDGES, weight=values) * dense(torch.stack([sources, targets]), weight=extra)
    out = LightGCNConv()(x[0], matrix, extra, size=(USERS, None))
    assert_same_with_gradients(out, normalized(weights).T @ x[0], [x[0], values])


def test_a_sparse_tensors_matrix_is_cached_until_it_changes_or_is_freed():
    def built():
        return adjacency_matrix(matrix, None, (USERS, ITEMS), normalize=False, dtype=torch.float32)

    matrix, x = adj_t(values=weights_for(EDGES)), features()
    before = LightGCNConv(normalize=False)(x, matrix)
    assert built() is built()
    matrix.storage.value().mul_(2)
    torch.testing.assert_close(LightGCNConv(normalize=False)(x, matrix), 2 * before)
    matrix.set_value_(None)
    torch.testing.assert_close(LightGCNConv(normalize=False)(x, matrix), dense(EDGES).T @ x[0])
    kept, matrix = weakref.ref(built()), None
    gc.collect()
    assert kept() is None


def test_a_compiled_layer_accepts_a_sparse_tensor():
    conv, x = LightGCNConv(), features()
    compiled = torch.compile(conv, backend="eager")
    torch.testing.assert_close(compiled(x, adj_t()), conv(x, EDGES))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (lambda: adj_t().t(), r"\[targets, sources\] = \[11, 7\], got \[7, 11\]"),
        (lambda: adj_t(values=torch.ones(EDGES.size(1), 2)), r"got \[11, 7, 2\]"),
        (lambda: adj_t(values=-weights_for(EDGES)), "not negative"),
    ],
)
def test_a_sparse_tensor_with_a_wrong_shape_or_negative_values_is_refused(matrix, message):
    with pytest.raises(ValueError, match=message):
        LightGCNConv()(features(), matrix())


@pytest.mark.parametrize("kind", [LightGCNConv, NGCFConv])
def test_message_passing_matches_torch_scatter(kind):
    (users, items), x, weight = EDGES, features(), weights_for(EDGES).requires_grad_()
    conv, messages = layer(kind), []
    conv.register_message_forward_hook(lambda _, inputs, out: messages.append(out))
    out = conv(x, EDGES, weight)

    degrees = (torch_scatter.scatter_add(weight, nodes)[nodes] for nodes in (users, items))
    norm = (weight / (next(degrees) * next(degrees)).sqrt())[:, None]
    sent = norm * x[0][users]
    torch.testing.assert_close(messages, [sent])
    if kind is NGCFConv:  # The paper's form, with both maps applied on each edge.
        sent = norm * (conv.lin1(x[0][users]) + conv.lin2(x[0][users] * x[1][items]))
    expected = torch_scatter.scatter_add(sent, items, dim=0, dim_size=ITEMS)
    if kind is NGCFConv:
        expected = F.leaky_relu(conv.lin1(x[1]) + expected, 0.2)
    assert_same_with_gradients(out, expected, [*x, weight, *conv.parameters()])


def test_results_are_the_same_without_torch_sparse_and_torch_scatter(tmp_path):
    script = (
        "import sys; sys.modules.update(torch_scatter=None, torch_sparse=None)\n"
        "import torch, torch_geometric.typing as found\n"
        "assert not (found.WITH_TORCH_SCATTER or found.WITH_TORCH_SPARSE)\n"
        "from tests.sparse.answers import answers\n"
        "torch.save(answers(), sys.argv[1])"
    )
    path, root = tmp_path / "answers.pt", Path(__file__).parents[2]
    subprocess.run([sys.executable, "-W", "ignore", "-c", script, path], cwd=root, check=True)
    torch.testing.assert_close(answers(), torch.load(path, weights_only=True))
