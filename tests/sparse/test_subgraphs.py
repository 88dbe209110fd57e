import copy

import pytest
import torch
import torch_geometric.typing
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import GATConv, GraphConv, SAGEConv
from torch_geometric.transforms import ToSparseTensor

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE, from_edge_index
from pyg_rec.data.graph import keep_edges, set_edges
from pyg_rec.nn import (
    NGCF,
    DotDecoder,
    HeteroEncoder,
    LightGCN,
    LightGCNConv,
    MeanGNN,
    Model,
    NeuMFDecoder,
    Shallow,
    normalized_adjacency,
)
from pyg_rec.sampling import Batch, NegativeSampler, SubgraphSampler
from tests.helpers import (
    CHANCE,
    assert_same_with_gradients,
    dense,
    dense_graph,
    planted,
    quiet_fit,
    randn,
    random_mask,
    rng,
    same_weights,
    small_graph,
    weights_for,
)

needs_loader = pytest.mark.skipif(
    not torch_geometric.typing.WITH_TORCH_SPARSE, reason="torch-sparse is not installed"
)
SIZE = 120, 150
ALL = [-1, -1]


def thin_graph(weighted=True, seed=0):
    """So sparse that two hops from a small batch leave most of it out. Genres have features."""
    edges = random_mask(*SIZE, density=0.02, seed=seed).nonzero().T
    edges = edges[:, torch.randperm(edges.size(1), generator=rng(seed))]
    graph = from_edge_index(edges, *SIZE, edge_weight=weights_for(edges) if weighted else None)
    graph["item"].x, graph["genre"].x = randn(SIZE[1], 3), randn(50, 2)
    items = torch.arange(SIZE[1])
    graph["item", "has", "genre"].edge_index = torch.stack([items, items % 50])
    return graph


class OwnEncoder(torch.nn.Module):
    """Hands our layer the graph's edges, and then its normalised matrix."""

    def __init__(self):
        super().__init__()
        self.embedding = Shallow(*SIZE, 4)
        self.first, self.second = LightGCNConv(), LightGCNConv(normalize=False)

    def forward(self, graph):
        (users, items), edges = self.embedding(graph), graph[EDGE]
        items = items + self.first((users, items), edges.edge_index, edges.get("edge_weight"))
        return users + self.second((items, users), normalized_adjacency(graph)[REV_EDGE]), items


class BiasedDot(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = torch.nn.Parameter(randn(SIZE[1]))

    def forward(self, z_user, z_item, pairs):
        return (z_user[pairs[0]] * z_item[pairs[1]]).sum(1) + self.bias[pairs[1]]


def unfused(encoder):
    for module in encoder.modules():
        module.fuse = False
    return encoder


ENCODERS = {
    "shallow": lambda graph: Shallow(*SIZE, 4),
    "lightgcn": lambda graph: LightGCN(*SIZE, 4, 2),
    "messages": lambda graph: unfused(LightGCN(*SIZE, 4, 2)),
    "ngcf": lambda graph: NGCF(*SIZE, 4, 2),
    "mean-gnn": lambda graph: MeanGNN(*SIZE, 4, 2),
    "pyg": lambda graph: HeteroEncoder(
        graph, [GraphConv(4, 4), GATConv(4, 4, add_self_loops=False)], 4
    ),
    "mixed": lambda graph: HeteroEncoder(graph, [LightGCNConv(), SAGEConv(4, 4)], 4),
    "own": lambda graph: OwnEncoder(),
}


def first_batch(sampler, graph, size=6, seed=0):
    return next(iter(sampler(graph, size, rng(seed))))


def pairs_of(batch):
    items = torch.cat([batch.positives, batch.negatives[:, 0]])
    return torch.stack([batch.users.repeat(2), items])


def true_edges(subgraph, edge_type):
    source, target = subgraph[edge_type].edge_index
    return torch.stack([subgraph[edge_type[0]].n_id[source], subgraph[edge_type[2]].n_id[target]])


def without_positives(graph, batch):
    hidden = dense(torch.stack([batch.users, batch.positives]), SIZE) > 0
    return keep_edges(graph, ~hidden[*graph[EDGE].edge_index])


@needs_loader
@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_all_neighbours_give_the_scores_and_gradients_of_a_full_pass(encoder, weighted, hide):
    graph = thin_graph(weighted)
    model = Model(ENCODERS[encoder](graph), DotDecoder())
    batch = first_batch(SubgraphSampler(ALL, hide_positives=hide), graph)
    assert batch.subgraph["user"].num_nodes < SIZE[0] * 0.8
    expected = model(without_positives(graph, batch) if hide else graph, pairs_of(batch))
    for subgraph in (batch.subgraph, batch.subgraph.clone()):
        if encoder != "own" or subgraph is batch.subgraph:
            scores = model(subgraph, subgraph[EDGE].edge_label_index)
            assert_same_with_gradients(scores, expected, list(model.parameters()))
    assert batch.subgraph[EDGE].edge_label.tolist() == [1] * 6 + [0] * 6


@needs_loader
@pytest.mark.parametrize(
    ("encoder", "decoder", "loss", "inner"),
    [
        ("lightgcn", DotDecoder, "bpr", NegativeSampler()),
        ("lightgcn", BiasedDot, "softmax", NegativeSampler(3, by="edge")),
        ("ngcf", DotDecoder, "bpr", NegativeSampler(2, hardest_of=2)),
        ("mixed", lambda: NeuMFDecoder(2, 2, [4]), "ncf", NegativeSampler(1, by="pair")),
        ("own", DotDecoder, "bpr", NegativeSampler()),
    ],
)
def test_fit_with_all_neighbours_is_the_full_fit(encoder, decoder, loss, inner):
    graph = thin_graph()
    whole = Model(ENCODERS[encoder](graph), decoder())
    sampled, start = copy.deepcopy(whole), copy.deepcopy(whole)
    settings = {"epochs": 2, "batch_size": 64, "optimizer": "sgd", "lr": 0.5, "l2": 0.01}
    for model, sampler in ((whole, inner), (sampled, SubgraphSampler(ALL, inner))):
        quiet_fit(graph, model, loss=loss, sampler=sampler, **settings)
    torch.testing.assert_close(sampled.state_dict(), whole.state_dict())
    assert not same_weights(whole, start)


@needs_loader
@given(st.integers(0, 999), st.integers(1, 3), st.booleans())
def test_a_subgraph_holds_true_edges_within_the_fan_out_and_no_seen_negative(seed, fan_out, hide):
    graph = small_graph(weighted=True, seed=seed)
    seen = dense_graph(graph)
    sampler = SubgraphSampler([fan_out] * 2, NegativeSampler(4), hide_positives=hide)
    batch = first_batch(sampler, graph, 3, seed)
    subgraph = batch.subgraph
    users, items = subgraph[EDGE].edge_label_index
    labelled = seen[subgraph["user"].n_id[users], subgraph["item"].n_id[items]] > 0
    assert labelled.equal(subgraph[EDGE].edge_label == 1)
    if hide:
        seen[batch.users, batch.positives] = 0
    for edge_type, matrix in ((EDGE, seen), (REV_EDGE, seen.T)):
        edges = true_edges(subgraph, edge_type)
        assert matrix[*edges].equal(subgraph[edge_type].edge_weight)
        stored = graph[EDGE].edge_index[:, subgraph[edge_type].e_id]
        assert edges.equal(stored if edge_type == EDGE else stored.flip(0))
        assert (edges[1].bincount() <= fan_out).all()


@needs_loader
def test_a_sum_over_few_neighbours_is_right_on_average():
    graph, draws = small_graph(weighted=True), 100
    user = dense_graph(graph).count_nonzero(1).argmax().view(1)
    encoder = LightGCN(7, 11, 11, num_layers=1, alpha=[0, 1]).requires_grad_(False)
    encoder.embedding.item.copy_(torch.eye(11))  # So each neighbour has a column of its own.
    sampler = SubgraphSampler([1], lambda *_: [Batch(user, user * 0, user * 0)])
    drawn = (first_batch(sampler, graph, seed=seed).subgraph for seed in range(draws))
    sums = torch.stack([encoder(subgraph)[0][0] for subgraph in drawn])
    assert (sums.count_nonzero(1) == 1).all()
    assert ((sums.mean(0) - encoder(graph)[0][user]).abs() <= 4 * sums.std(0) / draws**0.5).all()


@needs_loader
def test_hide_positives_removes_every_repeat_of_a_pair():
    graph = thin_graph(weighted=False)
    set_edges(graph, {"edge_index": graph[EDGE].edge_index.repeat(1, 2).int()})
    model = Model(LightGCN(*SIZE, 4, 2), DotDecoder())
    batch = first_batch(SubgraphSampler(ALL, hide_positives=True), graph)
    torch.testing.assert_close(
        model(batch.subgraph, batch.subgraph[EDGE].edge_label_index),
        model(without_positives(graph, batch), pairs_of(batch)),
    )


@needs_loader
def test_a_compiled_encoder_uses_the_whole_graphs_degrees():
    graph, encoder = thin_graph(), LightGCN(*SIZE, 4, 2)
    subgraph = first_batch(SubgraphSampler(ALL), graph).subgraph
    torch.testing.assert_close(torch.compile(encoder, backend="eager")(subgraph), encoder(subgraph))


@needs_loader
def test_a_sampled_fit_learns_is_reproducible_and_can_be_saved_and_updated(tmp_path):
    train, _, test = planted()
    sampler = SubgraphSampler([3, 3], NegativeSampler(2, by="edge"), hide_positives=True)
    settings = {"num_layers": 2, "embedding_dim": 16, "epochs": 8, "lr": 0.05, "batch_size": 128}
    state = torch.get_rng_state()
    fitted = quiet_fit(ToSparseTensor()(train), "lightgcn", sampler=sampler, **settings)
    assert torch.get_rng_state().equal(state)
    assert pyg_rec.evaluate(fitted, test, k=10)["recall@10"] > 4 * CHANCE

    fitted.save(tmp_path / "model.rec")
    loaded = pyg_rec.load(tmp_path / "model.rec")
    assert loaded.recipe.sampler == sampler
    torch.manual_seed(1)
    assert same_weights(quiet_fit(ToSparseTensor()(train), loaded.recipe).module, fitted.module)
    newcomer = from_edge_index(torch.tensor([[90, 90], [0, 1]]), 91, 60)
    assert not loaded.update(newcomer, progress=False).recommend([90]).fallback.any()


@needs_loader
def test_the_popularity_term_counts_the_whole_graphs_users():
    graph, model = thin_graph(), Model(Shallow(*SIZE, 4), DotDecoder(), popularity=2.0).eval()
    subgraph = first_batch(SubgraphSampler([1]), graph).subgraph
    users, items = local = subgraph[EDGE].edge_label_index
    whole = torch.stack([subgraph["user"].n_id[users], subgraph["item"].n_id[items]])
    torch.testing.assert_close(model(subgraph, local), model(graph, whole))


@needs_loader
def test_an_epoch_keeps_its_samplers_length():
    graph = thin_graph()
    assert len(SubgraphSampler(ALL)(graph, 50)) == len(NegativeSampler()(graph, 50))


@needs_loader
def test_mismatched_layers_sizes_weights_and_indices_are_refused():
    graph = thin_graph()
    with pytest.raises(ValueError, match="3 layers, but num_neighbors reaches only 2"):
        quiet_fit(graph, "lightgcn", sampler=SubgraphSampler(ALL), epochs=1)
    subgraph = first_batch(SubgraphSampler(ALL), graph).subgraph
    with pytest.raises(ValueError, match=r"the graph has \(120, 150\)"):
        Shallow(130, 150)(subgraph)
    with pytest.raises(ValueError, match="only for its own edge_weight"):
        LightGCNConv()(Shallow(*SIZE)(subgraph), subgraph[EDGE].edge_index)
    beyond = torch.tensor([SIZE[1]])
    with pytest.raises(ValueError, match="index 150, which is out of range"):
        first_batch(SubgraphSampler(ALL, lambda *_: [Batch(beyond * 0, beyond, beyond)]), graph)


@pytest.mark.parametrize("counts", [10, [], [0], [5, -2], [2.5], [True], "10"])
def test_num_neighbors_is_checked(counts):
    with pytest.raises(ValueError, match="num_neighbors must hold a count for each layer"):
        SubgraphSampler(counts)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    for add_on in ("WITH_TORCH_SPARSE", "WITH_PYG_LIB"):
        monkeypatch.setattr(torch_geometric.typing, add_on, False)
    with pytest.raises(ImportError, match="needs the sparse extra"):
        quiet_fit(small_graph(), "mf", sampler=SubgraphSampler([5]), epochs=1)
