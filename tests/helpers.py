"""Small graphs, and dense formulas that share no code with the package."""

import copy
import multiprocessing
from contextlib import contextmanager

import pyarrow as pa
import torch

import pyg_rec
import pyg_rec.recipes
from pyg_rec._registry import registered
from pyg_rec.data import EDGE, from_edge_index
from pyg_rec.data.attributes import Attributes, has_features
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.transforms import RandomSplit

RECIPES = registered("recipe")  # With those of any installed plug-in.
IMPERSONAL = "popularity", "frequent"  # With no repeats, the second has only bestsellers to list.
USERS, ITEMS = 7, 11
LARGER = 70, 110
# Recall@10 of a random order on `planted`, where a user has about 52 unseen items.
CHANCE = 10 / 52


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, generator=rng(seed), dtype=dtype)


def random_mask(num_users, num_items, density=0.4, seed=0):
    return torch.rand(num_users, num_items, generator=rng(seed)) < density


def small_edges(seed=0):
    """Distinct, shuffled pairs. The last user and the last item have none."""
    edges = random_mask(USERS - 1, ITEMS - 1, seed=seed).nonzero().T
    return edges[:, torch.randperm(edges.size(1), generator=rng(seed))]


def weights_for(edges):
    return torch.rand(edges.size(1), generator=rng(1)) + 0.5


def small_graph(weighted=False, seed=0):
    edges = small_edges(seed)
    return from_edge_index(
        edges, USERS, ITEMS, edge_weight=weights_for(edges) if weighted else None
    )


def larger_graph():
    """Weighted, and large enough that a few rows are worth computing alone."""
    edges = random_mask(*LARGER, density=0.1).nonzero().T
    return from_edge_index(edges, *LARGER, edge_weight=weights_for(edges))


def graph_of(mask):
    return from_edge_index(mask.nonzero().T, *mask.shape)


def matrix_of(values):
    entries = values.nonzero().T
    return SparseMatrix.from_entries(entries, values.float()[*entries], tuple(values.shape))


def communities():
    """90 users and 60 items in six communities, in which popularity says nothing."""
    return SyntheticCommunities(90, 60, 6, interactions_per_user=8, noise=0, popularity_skew=0)[0]


def planted():
    return RandomSplit(val=0.125, test=0.125, per_user=True)(communities())


def walks():
    """300 users who each walk nine steps, up or down, round a ring of 40 items."""
    starts = torch.randint(40, (300, 1), generator=rng())
    items = (starts + torch.tensor([[1], [-1]]).repeat(150, 1) * torch.arange(9)) % 40
    edges = torch.stack([torch.arange(300).repeat_interleave(9), items.flatten()])
    return from_edge_index(edges, 300, 40, time=torch.arange(9).repeat(300))


def dense(edges, size=(USERS, ITEMS), weight=None):
    weight = torch.ones(edges.size(1)) if weight is None else weight
    return weight.new_zeros(size).index_put(tuple(edges.long()), weight, accumulate=True)


def dense_graph(graph):
    size = graph["user"].num_nodes, graph["item"].num_nodes
    return dense(graph[EDGE].edge_index, size, graph[EDGE].get("edge_weight"))


def normalized(matrix):
    degrees = matrix.sum(1, keepdim=True) * matrix.sum(0, keepdim=True)
    return matrix / torch.where(degrees > 0, degrees, 1).sqrt()


def assert_same_with_gradients(actual, expected, inputs, **tolerance):
    """Compare two tensors, or two tuples of them, and their gradients for a random cotangent."""
    torch.testing.assert_close(actual, expected, **tolerance)

    def gradients(outputs):
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        total = sum((out * randn(*out.shape, seed=9 + n)).sum() for n, out in enumerate(outputs))
        return torch.autograd.grad(total, list(inputs), retain_graph=True, materialize_grads=True)

    torch.testing.assert_close(gradients(actual), gradients(expected), **tolerance)


def same_weights(module, other):
    pairs = zip(module.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def graph_for(recipe, graph):
    """``content`` needs a table, so where there is none, an item's users become its tags."""
    is_content = getattr(recipe, "name", recipe) == "content"
    if not is_content or has_features(graph, "item") or has_features(graph, "user"):
        return graph
    tags = [[str(user) for user in row.nonzero()[:, 0].tolist()] for row in dense_graph(graph).T]
    table = pa.table({"tags": pa.array(tags, pa.list_(pa.string()))})
    Attributes(table, {"tags": "tags"}).attach(graph := copy.copy(graph), "item")
    return graph


def quiet_fit(graph, recipe=None, **keywords):
    return pyg_rec.fit(graph_for(recipe, graph), recipe, progress=False, **keywords)


class TableScorer:
    """A scorer that looks its scores up."""

    def __init__(self, table):
        self.table, self.size = table, tuple(table.shape)

    def scores(self, users, items=None):
        return self.table[users] if items is None else self.table[users].gather(1, items)


def exit_code_in_a_fork(function):
    """``None`` if the child hangs."""
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    code = child.exitcode
    child.kill()
    return code


@contextmanager
def thread_count(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
