import copy
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv
from torch_geometric.transforms import RandomLinkSplit

import pyg_rec
from pyg_rec import evaluate
from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.data.graph import with_labels
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import DotDecoder, HeteroEncoder, LightGCN, Model, Shallow
from pyg_rec.sampling import NegativeSampler
from pyg_rec.transforms import ColdStartSplit
from tests.helpers import (
    CHANCE,
    communities,
    dense,
    dense_graph,
    planted,
    quiet_fit,
    same_weights,
    small_graph,
)


class Recording:
    """A sampler that notes each epoch's graph."""

    def __init__(self):
        self.graphs = []

    def __call__(self, graph, batch_size, generator):
        self.graphs.append(graph)
        return NegativeSampler()(graph, batch_size, generator)


def pyg_split(reverse=REV_EDGE, **options):
    """A graph that only PyG has touched: no ids, no row order."""
    graph = HeteroData(user={"num_nodes": 90}, item={"num_nodes": 60})
    graph[EDGE].edge_index = communities()[EDGE].edge_index
    graph[REV_EDGE].edge_index = graph[EDGE].edge_index.flip(0)
    return RandomLinkSplit(0.1, 0.1, edge_types=EDGE, rev_edge_types=reverse, **options)(graph)


def test_with_epochs_fit_trains_once_on_all_edges():
    graph, sampler = communities(), Recording()
    model = quiet_fit(graph, "mf", epochs=2, sampler=sampler)
    assert [seen[EDGE].num_edges for seen in sampler.graphs] == [720, 720]
    assert list(model.history) == ["epoch", "loss", "seconds"]


def test_without_epochs_or_val_fit_uses_a_validation_split_and_refits():
    graph, sampler = communities(), Recording()
    model = quiet_fit(graph, "lightgcn", max_epochs=4, sampler=sampler)
    best = model.history["ndcg@20"].idxmax() + 1
    assert [seen[EDGE].num_edges < 720 for seen in sampler.graphs] == [True] * 4 + [False] * best
    assert same_weights(model.module, quiet_fit(graph, "lightgcn", epochs=best).module)


def test_an_ordered_graph_is_validated_on_each_users_latest_interactions():
    graph, sampler = from_edge_index(communities()[EDGE].edge_index, ordered=True), Recording()
    quiet_fit(graph, "mf", max_epochs=1, sampler=sampler)
    kept = dense_graph(sampler.graphs[0])[*graph[EDGE].edge_index].view(90, 8)
    assert kept[:, :-1].all()
    assert kept[:, -1].mean() < 0.5


@pytest.mark.parametrize("lazy", [False, True])
def test_a_custom_model_is_refitted_in_place_from_its_initial_weights(lazy):
    graph = communities()
    encoder = HeteroEncoder(graph, [SAGEConv(-1, 4)], 4) if lazy else LightGCN(90, 60, 4)
    model = Model(encoder, DotDecoder())
    twin, fitted = copy.deepcopy(model), quiet_fit(graph, model, max_epochs=3)
    assert fitted.module is model
    assert same_weights(model, quiet_fit(graph, twin, epochs=fitted.recipe.epochs).module)


def test_too_few_edges_for_a_validation_split_gives_a_warning():
    with pytest.warns(UserWarning, match="too few interactions"):
        assert len(quiet_fit(small_graph(), "mf", max_epochs=3).history) == 3


def test_held_out_edges_change_no_weight_and_are_not_marked_seen():
    train, val, test = planted()
    models = [
        quiet_fit(train, "lightgcn", val=held, epochs=1)
        for held in (val, with_labels(val, test[EDGE].edge_label_index), None)
    ]
    assert same_weights(models[0].module, models[1].module)
    assert same_weights(models[0].module, models[2].module)
    assert len(models[0].recommend(k=60)) == 90 * 60 - train[EDGE].num_edges


def test_fit_does_not_modify_the_graph():
    graph = communities()
    before = graph.clone()
    quiet_fit(graph, "lightgcn", max_epochs=1)
    for store, expected in zip(graph.edge_stores, before.edge_stores, strict=True):
        torch.testing.assert_close(dict(store), dict(expected))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"neg_sampling_ratio": 0.0},
        {"add_negative_train_samples": False},
        {"disjoint_train_ratio": 0.3},
        {"split_labels": True},
        {"split_labels": True, "disjoint_train_ratio": 0.3, "neg_sampling_ratio": 2.0},
    ],
    ids=str,
)
def test_pygs_random_link_split_trains_and_evaluates(options):
    train, val, test = pyg_split(**options)
    for keywords in ({"val": val, "epochs": 8}, {"max_epochs": 8}):
        model = quiet_fit(train, "lightgcn", lr=0.05, **keywords)
        metrics = evaluate(model, test, k=10)
        assert metrics["recall@10"] > 3 * CHANCE
        assert metrics.dropped == {"unknown": 0, "seen": 0}
        assert len(model.recommend(k=60)) == 90 * 60 - val[EDGE].num_edges
    assert evaluate(model, test, protocol="sampled").protocol == "1 + 99 sampled items"


@pytest.mark.parametrize("split_labels", [False, True])
def test_pygs_negatives_are_trained_on_when_asked(split_labels):
    train, drawn = pyg_split(split_labels=split_labels)[0], []

    def note(model, graph, batch):
        drawn.append(torch.stack([batch.negative_users, batch.negatives.flatten()]))
        return 0

    sampler = NegativeSampler(by="pair", use_labels=True)
    quiet_fit(train, "mf", loss="binary", sampler=sampler, extra_loss=note, epochs=1)
    store = train[EDGE]
    if split_labels:
        zeros = store.neg_edge_label_index
    else:
        zeros = store.edge_label_index[:, store.edge_label == 0]
    assert dense(torch.cat(drawn, dim=1), (90, 60)).equal(dense(zeros, (90, 60)))


@pytest.mark.parametrize("convert", [torch.Tensor.int, EdgeIndex])
def test_int32_and_pyg_edge_index_give_the_same_lists(convert):
    graph, results = communities(), []
    for _ in range(2):
        results.append(quiet_fit(graph, "lightgcn", max_epochs=2).recommend())
        for store in graph.edge_stores:
            store.edge_index = convert(store.edge_index)
    pd.testing.assert_frame_equal(*results)


def test_a_split_that_leaks_through_its_reverse_edges_is_refused():
    (train, val, test), clean = pyg_split(reverse=None), pyg_split()[0]
    for call in (
        lambda: quiet_fit(train, "popularity"),
        lambda: quiet_fit(clean, "popularity", val=val),
        lambda: evaluate(quiet_fit(clean, "popularity"), test),
    ):
        with pytest.raises(ValueError, match=r"leaks held-out edges.*rev_edge_types"):
            call()


def test_another_process_gets_the_same_weights_and_lists_from_cached_kernels(tmp_path):
    names = "lightgcn", "ngcf", "neumf"
    expected = [quiet_fit(communities(), name, epochs=2).module.state_dict() for name in names]
    table = pd.DataFrame({"user": [*"aabbc"], "item": ["007", "7", "7", "NA", "007"]})
    saved = quiet_fit(pyg_rec.read_interactions(table, verbose=False), "lightgcn", epochs=1)
    saved.save(tmp_path / "model")
    lists = saved.recommend().to_csv()
    script = (
        "import sys, torch, pyg_rec; from tests.helpers import communities, quiet_fit\n"
        "print(pyg_rec.load(sys.argv[2]).recommend().to_csv())\n"
        f"models = [quiet_fit(communities(), name, epochs=2) for name in {names}]\n"
        "torch.save([model.module.state_dict() for model in models], sys.argv[1])\n"
        "assert pyg_rec.tune and 'optuna' not in sys.modules, 'Optuna must load on first use'"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "weights.pt", tmp_path / "model"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    torch.testing.assert_close(torch.load(tmp_path / "weights.pt"), expected, atol=0, rtol=0)
    assert lists in result.stdout
    assert "data loaded" in result.stdout
    assert "data saved" not in result.stdout


def test_progress_goes_to_standard_error_or_nowhere(capsys):
    quiet_fit(small_graph(), "mf", epochs=2)
    assert tuple(capsys.readouterr()) == ("", "")
    pyg_rec.fit(small_graph(), "mf", epochs=2)
    out, err = capsys.readouterr()
    assert not out
    assert "epoch 2" in err


def with_edges(edge_index):
    graph = HeteroData(user={"num_nodes": 2}, item={"num_nodes": 3})
    graph[EDGE].edge_index = edge_index
    return graph


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"graph": pd.DataFrame({"user": [1], "item": [2]})}, TypeError, "read_interactions"),
        ({"graph": HeteroData()}, ValueError, "from_hetero_data"),
        ({"graph": with_edges(torch.zeros(2, 0).long())}, ValueError, "empty"),
        ({"graph": with_edges(torch.tensor([[0], [3]]))}, ValueError, "index 3"),
        ({"graph": with_edges(torch.zeros(3, 2).long())}, ValueError, r"\[2, edges\]"),
        ({"recipe": "lightgnc"}, ValueError, "did you mean 'lightgcn'"),
        ({"recipe": Shallow(2, 3)}, TypeError, r"Model\(encoder, decoder\)"),
        ({"recipe": Model(Shallow(2, 3), DotDecoder())}, ValueError, "but the graph has"),
        ({"layers": 2}, ValueError, "did you mean 'num_layers'"),
        ({"num_layers": -1}, ValueError, "num_layers"),
        ({"seed": -1}, ValueError, "seed"),
        ({"metric": "ndcg"}, ValueError, "cutoff"),
        ({"metric": "ndcg@0"}, ValueError, "cutoff"),
        ({"metric": "auc@5"}, ValueError, "unknown metric"),
        ({"val": small_graph()}, ValueError, "nothing is left to measure"),
        ({"val": 0.1}, TypeError, "val must be a HeteroData"),
    ],
)
def test_bad_arguments_are_refused(keywords, error, cause):
    with pytest.raises(error, match=cause):
        quiet_fit(**{"graph": small_graph(), "recipe": "lightgcn", "epochs": 1} | keywords)


def test_extra_loss_never_sees_the_edges_of_the_validation_split():
    graph, sizes = SyntheticCommunities(50, 60)[0], []

    def note(model, graph, batch):
        sizes.append(graph[EDGE].num_edges)
        return 0

    quiet_fit(graph, "mf", extra_loss=note, max_epochs=1)
    edges = graph[EDGE].num_edges
    assert (sizes[0], sizes[-1]) == (pytest.approx(0.9 * edges, abs=1), edges)


def test_a_validation_set_of_only_new_users_is_refused_with_the_cause():
    train, val, test = ColdStartSplit("user")(communities())
    other_ids = pd.DataFrame({"user": ["nobody"], "item": ["3"]})
    for call in (
        lambda: quiet_fit(train, "ease", val=val),
        lambda: quiet_fit(train, "ease", val=pyg_rec.read_interactions(other_ids, verbose=False)),
        lambda: pyg_rec.tune(train, "ease", val=val),
    ):
        with pytest.raises(ValueError, match=r"val has only new users.*Leave it out"):
            call()
    with pytest.warns(UserWarning, match="those of its 9 new users"):
        assert evaluate(quiet_fit(train, "ease"), test).users == 9

    known_user = int(train[EDGE].edge_index[0, 0])
    new_item = from_edge_index(torch.tensor([[known_user], [60]]))
    with pytest.raises(ValueError, match="1 have a user or item that the model does not know"):
        quiet_fit(train, "ease", val=new_item)
