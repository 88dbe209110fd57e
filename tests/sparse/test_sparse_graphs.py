"""Graphs from ToSparseTensor: torch's CSR and COO, and SparseTensor where it is installed."""

import pytest
import torch
from torch_geometric.nn import SAGEConv
from torch_geometric.transforms import ToSparseTensor

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE, from_edge_index, from_hetero_data
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    HeteroEncoder,
    LightGCN,
    MeanGNN,
    Model,
    Shallow,
    normalized_adjacency,
)
from pyg_rec.nn.adjacency import user_item_matrix
from pyg_rec.transforms import KCore, RandomSplit, TimeSplit
from tests.helpers import (
    ITEMS,
    USERS,
    communities,
    dense,
    dense_graph,
    normalized,
    planted,
    quiet_fit,
    small_graph,
)


@pytest.fixture(params=[torch.sparse_csr, torch.sparse_coo, "SparseTensor"], ids=str)
def sparsify(request):
    if request.param == "SparseTensor":
        pytest.importorskip("torch_sparse")
        return ToSparseTensor()
    return ToSparseTensor(layout=request.param)


def with_genres(graph):
    graph["genre"].num_nodes = 3
    graph["item", "has", "genre"].edge_index = torch.stack(
        [torch.arange(ITEMS), torch.arange(ITEMS) % 3]
    )
    return graph


@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("kind", [LightGCN, NGCF, MeanGNN, HeteroEncoder])
def test_encoders_give_the_same_output_for_adj_t_and_edge_index(sparsify, kind, weighted):
    graph = with_genres(small_graph(weighted))
    sparse = sparsify(graph)
    if kind is HeteroEncoder:
        encoder = HeteroEncoder(sparse, [SAGEConv(4, 4)] * 2, 4)
        assert len(encoder.convs[0].convs) == 4
    else:
        encoder = kind(USERS, ITEMS, 4)
    torch.testing.assert_close(encoder(sparse), encoder(graph))
    assert "edge_index" not in sparse[EDGE]


def test_the_normalised_adj_t_is_correct_and_cached(sparsify):
    graph = small_graph(weighted=True)
    sparse = sparsify(graph)
    adjacency = normalized_adjacency(sparse)[REV_EDGE].to_dense()
    torch.testing.assert_close(adjacency, normalized(dense_graph(graph)))
    first, second = (user_item_matrix(sparse, torch.float32) for _ in range(2))
    assert first.csr is second.csr


@pytest.mark.parametrize("recipe", ["ease", "lightgcn"])
def test_fit_and_evaluate_give_the_same_metrics_for_adj_t_and_edge_index(
    sparsify, recipe, tmp_path
):
    splits, settings = planted(), {"epochs": 3, "lr": 0.05} if recipe == "lightgcn" else {}
    results = []
    for train, val, test in (splits, map(sparsify, splits)):
        fitted = quiet_fit(train, recipe, val=val, **settings)
        fitted.save(tmp_path / "model.rec")
        results.append(pyg_rec.evaluate(pyg_rec.load(tmp_path / "model.rec"), test))
    assert results[1] == pytest.approx(results[0], abs=1e-3)


def test_compare_and_evaluate_accept_an_adj_t_graph(sparsify):
    test, model = planted()[2], Model(LightGCN(90, 60, 8), DotDecoder())
    assert pyg_rec.evaluate(model, sparsify(test)) == pytest.approx(pyg_rec.evaluate(model, test))
    runs = pyg_rec.compare(sparsify(communities()), ["itemknn"], seeds=1, progress=False).runs
    assert runs["recall@20"][0] > 0.8


class OnAdjT(torch.nn.Module):
    """An encoder as PyG's users write one, which notes the edges that it is shown."""

    def __init__(self):
        super().__init__()
        self.embedding, self.conv, self.shown = Shallow(90, 60, 8), SAGEConv(8, 8), []

    def forward(self, graph):
        users, items = self.embedding(graph)
        edges = dense(graph[EDGE].edge_index, (90, 60))
        assert graph[REV_EDGE].adj_t.to_dense().equal(edges)
        assert graph[EDGE].adj_t.to_dense().equal(edges.T)
        self.shown.append(int(edges.sum()))
        return self.conv((items, users), graph[REV_EDGE].adj_t), items


@pytest.mark.filterwarnings("ignore:Converting sparse tensor to CSR")
def test_an_encoder_that_reads_adj_t_does_not_train_on_validation_edges(sparsify):
    graph, encoder = communities(), OnAdjT()
    quiet_fit(sparsify(graph), Model(encoder, DotDecoder()), max_epochs=2)
    assert encoder.shown[0] < encoder.shown[-1] == graph[EDGE].num_edges


@pytest.mark.filterwarnings("ignore:Converting sparse tensor to CSR")
def test_a_fit_on_an_adj_t_graph_supports_checkpoints_and_updates(sparsify, tmp_path):
    graph, encoder = communities(), OnAdjT()
    model, path = Model(encoder, DotDecoder()), tmp_path / "fit.ckpt"
    fitted = quiet_fit(sparsify(graph), model, epochs=1, checkpoint=path)
    unseen = (dense_graph(graph) == 0).nonzero()[:2].T
    updated = fitted.update(sparsify(from_edge_index(unseen, 90, 60)), progress=False)
    assert updated.module.encoder.shown[-1] == graph[EDGE].num_edges + 2


def test_splits_rebuild_adj_t_and_keep_times_with_their_edges(sparsify):
    graph = small_graph(weighted=True)
    graph[EDGE].time = graph[REV_EDGE].time = torch.randperm(graph[EDGE].num_edges)
    split = TimeSplit(val=0.2, test=0.2)
    for part, expected in zip(split(sparsify(graph)), split(graph), strict=True):
        torch.testing.assert_close(part[REV_EDGE].adj_t.to_dense(), dense_graph(expected))
        assert dense(part[EDGE].edge_label_index).equal(dense(expected[EDGE].edge_label_index))


def test_from_hetero_data_converts_an_adj_t_graph(sparsify):
    graph = small_graph(weighted=True)
    converted = from_hetero_data(
        sparsify(graph.clone().rename("item", "book")), (*EDGE[:2], "book")
    )
    torch.testing.assert_close(dense_graph(converted), dense_graph(graph))


def test_a_reverse_adj_t_that_leaks_held_out_edges_is_refused(sparsify):
    graph = communities()
    train = RandomSplit()(graph)[0]
    train[REV_EDGE].edge_index = graph[REV_EDGE].edge_index
    with pytest.raises(ValueError, match="leaks held-out edges"):
        quiet_fit(sparsify(train), "popularity")


def test_kcore_refuses_an_adj_t_graph(sparsify):
    with pytest.raises(ValueError, match="before ToSparseTensor"):
        KCore(1)(sparsify(small_graph()))
