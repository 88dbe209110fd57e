import re
from types import SimpleNamespace

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pyg_rec
from pyg_rec.data import from_edge_index
from pyg_rec.data.graph import edge_bytes
from pyg_rec.nn import DotDecoder, LightGCN, Model
from pyg_rec.ops import memory
from pyg_rec.recipes import base
from pyg_rec.recipes.registry import make_recipe
from pyg_rec.recipes.training_memory import training_needs
from pyg_rec.sampling import NegativeSampler, SubgraphSampler
from pyg_rec.sampling.shared import SharedSampler
from pyg_rec.training.loop import Run
from pyg_rec.transforms import RandomSplit
from tests.helpers import graph_of, quiet_fit, random_mask, small_graph

NODES = 3000
TABLE = 2 * NODES * 64 * 4
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def thin_graph():
    """So few edges that the tables are all that counts."""
    return from_edge_index(torch.arange(40).repeat(2, 1), NODES, NODES)


def needs_of(name, graph=None, run=None, **settings):
    recipe, graph = make_recipe(name, {"epochs": 1} | settings), graph or thin_graph()
    with torch.device("meta"):
        model = recipe.build(graph)
    return training_needs(model, graph, recipe, run or Run())


@pytest.fixture
def set_free(monkeypatch):
    def set_free(**sizes):
        monkeypatch.setattr(memory, "free_memory", lambda device: sizes[device.type])

    return set_free


class PeakOfTensors(TorchDispatchMode):
    """The most bytes that the results of torch's operations held at once."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.alive = {ref: size for ref, size in self.alive.items() if not ref.expired()}
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and leaf.is_cpu:
                self.alive[StorageWeakRef(leaf.untyped_storage())] = leaf.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mf", {}),
        ("mf", {"optimizer": "sgd"}),
        ("neumf", {}),
        ("lightgcn", {}),
        ("lightgcn", {"num_layers": 1}),
        ("ngcf", {}),
        ("ngcf", {"num_layers": 1, "message_dropout": 0.0}),
        ("mean-gnn", {}),
        ("lightgcn-softmax", {"sampler": SharedSampler(8), "batch_size": 40}),
    ],
)
def test_the_memory_estimate_is_slightly_below_the_measured_peak(name, settings):
    graph, settings = thin_graph(), {"batch_size": 32, "epochs": 2} | settings
    estimate = needs_of(name, graph, **settings)[CPU].total()
    with PeakOfTensors() as tensors:
        quiet_fit(graph, name, **settings)
    assert 0.75 * tensors.peak < estimate <= tensors.peak


def test_the_memory_estimates_terms_match_the_documented_formulas():
    graph = graph_of(random_mask(50, 60))
    table, edges = 110 * 64 * 4, graph.num_edges // 2
    batch = 2048 * 3 * 16
    plain = {"weights": 4 * table, "layers": table, "edges": 20 * edges, "a batch": batch}
    assert needs_of("lightgcn", graph) == {CPU: plain}
    kept = int(0.9 * edges)
    split = {"weights": 5 * table, "edges": 20 * kept, "the validation split": 48 * kept}
    assert needs_of("lightgcn", graph, epochs=None) == {CPU: plain | split}
    assert needs_of("lightgcn", graph, Run(device=GPU)) == {
        GPU: plain | {"edges": 60 * edges},
        CPU: {"weights": table},
    }
    assert needs_of("ngcf", sampler=SubgraphSampler([5, 5, 5]))[CPU]["layers"] == 0


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"embedding_dim": 10**13}, "GiB is for weights: .*embedding_dim"),
        ({"batch_size": 10**14}, "GiB is for a batch: lower batch_size"),
        ({"sampler": NegativeSampler(10**12)}, "number of negatives"),
    ],
)
def test_an_oversized_fit_is_refused_before_the_validation_split(settings, advice, monkeypatch):
    monkeypatch.setattr(base, "validation_split", None)
    message = rf"training on 7 users, 11 items and \d+ interactions needs at least .*{advice}"
    with pytest.raises(MemoryError, match=message):
        quiet_fit(small_graph(), "lightgcn", **settings)


def test_a_custom_models_allocated_weights_are_not_counted_again(set_free):
    set_free(cpu=int(4.5 * TABLE))
    with pytest.raises(MemoryError):
        quiet_fit(thin_graph(), "lightgcn", epochs=1)
    model = Model(LightGCN(NODES, NODES), DotDecoder())
    assert len(quiet_fit(thin_graph(), model, epochs=1).history) == 1


def test_a_gpu_fit_is_checked_against_free_gpu_memory(set_free):
    recipe, run = make_recipe("lightgcn", {"epochs": 1}), Run(device=GPU)
    set_free(cpu=TABLE, cuda=6 * TABLE)
    recipe.check_memory(thin_graph(), run)
    set_free(cpu=100 * TABLE, cuda=4 * TABLE)
    with pytest.raises(MemoryError, match="is free on cuda:0"):
        recipe.check_memory(thin_graph(), run)


def test_distributed_ranks_share_memory_and_all_raise_if_one_lacks_it(set_free, monkeypatch):
    def run(*others):
        return Run(group=SimpleNamespace(size=2, all_gather=lambda own: [own, *others]))

    recipe, graph = make_recipe("lightgcn", {"epochs": 1}), thin_graph()
    assert needs_of("lightgcn", run=run())[CPU]["weights"] == 3 * TABLE  # All meet at the end.
    assert needs_of("mf", run=run(), epochs=None)[CPU]["weights"] == 2.5 * TABLE
    assert needs_of("mean-gnn", run=run()) == needs_of("mean-gnn")
    set_free(cpu=4 * TABLE)
    recipe.check_memory(graph, run(None))
    with pytest.raises(MemoryError, match="the other rank's"):
        recipe.check_memory(graph, run(MemoryError("the other rank's")))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(MemoryError, match="in 2 processes on one machine"):
        recipe.check_memory(graph, run(None))


def test_building_or_splitting_a_graph_is_refused_without_enough_memory(set_free):
    edges = random_mask(50, 60).nonzero().T
    graph, count = from_edge_index(edges), edges.size(1)
    assert edge_bytes(graph) == 40 * count
    set_free(cpu=39 * count)
    with pytest.raises(MemoryError, match=f"^a graph of {count:,} interactions needs"):
        from_edge_index(edges)
    from_edge_index(edges[:, : count // 2].repeat(1, 2))  # Repeats take no room in the graph.
    with pytest.raises(MemoryError, match=f"^splitting {count:,} interactions needs"):
        RandomSplit()(graph)


def test_load_update_and_linear_models_are_refused_without_enough_memory(set_free, tmp_path):
    graph = graph_of(random_mask(50, 60))
    model = quiet_fit(graph, "mf", epochs=1, embedding_dim=4)
    model.save(tmp_path / "a")
    size = (tmp_path / "a").stat().st_size
    for free, cause in ((size - 1, "^loading"), (size, "^a model of")):
        set_free(cpu=free)
        with pytest.raises(MemoryError, match=cause):
            pyg_rec.load(tmp_path / "a")
    with pytest.raises(MemoryError, match="lower num_neighbors"):
        quiet_fit(graph, "itemknn", num_neighbors=60, shrinkage=0)
    with pytest.raises(MemoryError, match=r"^EASE on 50 users"):
        quiet_fit(graph, "ease", l2=1, max_memory=4)
    set_free(cpu=10**9)
    wide = quiet_fit(graph, "mf", epochs=1, embedding_dim=512)
    set_free(cpu=500_000)
    with pytest.raises(MemoryError, match=r"^training on"):
        wide.update(graph, progress=False)


def test_huge_ids_passed_as_indices_are_refused():
    message = re.escape("num_items=9,780,141,036,145 needs") + ".*read_interactions"
    with pytest.raises(MemoryError, match=message):
        from_edge_index(torch.tensor([[0], [9780141036144]]))
