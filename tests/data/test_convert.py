import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch_geometric.transforms as T
from torch import tensor
from torch_geometric import EdgeIndex, seed_everything
from torch_geometric.data import HeteroData

from pyg_rec.data import EDGE, REV_EDGE, IdMap, from_edge_index, from_hetero_data, from_scipy
from pyg_rec.data.graph import graph_size, has_labels, negative_pairs, positive_pairs
from pyg_rec.data.validation import check_graph
from pyg_rec.transforms import RandomSplit

RATES, RATED_BY = ("user", "rates", "movie"), ("movie", "rated_by", "user")


def pairs(index):
    return sorted(map(tuple, index.T.tolist()))


def movies():
    """Laid out as PyG's MovieLens1M."""
    edges = tensor([[user, (user + step * 3) % 20] for user in range(12) for step in range(5)]).T
    graph = HeteroData()
    graph["user"].x = torch.ones(12, 3)
    graph["movie"].x = torch.eye(20)
    for edge_type, index in [(RATES, edges), (RATED_BY, edges.flip(0))]:
        graph[edge_type].edge_index = index
        graph[edge_type].rating = torch.arange(60) % 5 + 1
        graph[edge_type].time = torch.arange(60) * 10
    return graph


def pyg_split(graph, **options):
    seed_everything(0)
    return T.RandomLinkSplit(0.1, 0.2, edge_types=RATES, **options)(graph)


@pytest.mark.parametrize("form", [sp.coo_array, sp.csr_array, sp.csc_matrix, sp.lil_matrix])
def test_every_scipy_format_gives_one_graph_without_stored_zeros(form):
    cells = ([2.0, 0.0, 1.0, 3.0, 4.0], ([2, 0, 0, 2, 1], [0, 1, 3, 0, 2]))
    matrix = form(sp.coo_array(cells, shape=(4, 5)))
    stored = matrix.nnz
    graph = from_scipy(matrix, user_ids=["a", "b", "007", "7"], weighted=True)
    assert graph[EDGE].edge_index.tolist() == [[0, 1, 2], [3, 2, 0]]
    assert graph[EDGE].edge_weight.tolist() == [1, 4, 5]
    assert graph_size(graph) == (4, 5)
    assert IdMap.of(graph, "user").ids.tolist() == ["a", "b", "007", "7"]
    assert "edge_weight" not in from_scipy(matrix)[EDGE]
    assert matrix.nnz == stored


def test_repeats_in_a_small_integer_matrix_do_not_overflow():
    matrix = sp.coo_array((np.full(2, 128, np.uint8), ([0, 0], [0, 0])))
    assert from_scipy(matrix, weighted=True)[EDGE].edge_weight.tolist() == [256]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([[1, 0]], {"item_ids": "abc"}, "item_ids has 1 ids, but the matrix has 2 columns"),
        ([[1, np.nan]], {}, "nan at row 0, column 1"),
        ([[1, -2]], {}, "-2 at row 0, column 1"),
        ([[0, 0]], {}, "no interactions"),
        ([1, 0], {}, r"shape \[users, items\]"),
    ],
)
def test_from_scipy_refuses_bad_values_shapes_and_ids(values, options, message):
    with pytest.raises(ValueError, match=message):
        from_scipy(sp.coo_array(np.array(values)), **options)


def test_converters_name_an_argument_of_the_wrong_type():
    with pytest.raises(TypeError, match="got ndarray"):
        from_scipy(np.eye(2))
    with pytest.raises(TypeError, match="a set has no order"):
        from_scipy(sp.csr_array(np.eye(2)), user_ids={"a", "b"})
    with pytest.raises(TypeError, match="time must be a tensor, got list"):
        from_edge_index(tensor([[0], [0]]), time=[1])
    with pytest.raises(TypeError, match="got Tensor"):
        from_hetero_data(tensor([[0], [0]]), RATES)


@pytest.mark.parametrize("form", [torch.Tensor.int, EdgeIndex])
def test_from_edge_index_merges_repeats_and_infers_the_size(form):
    edges = form(tensor([[0, 2, 0], [1, 0, 1]]))
    graph = from_edge_index(edges, edge_weight=tensor([1.0, 2, 3]), time=tensor([9, 8, 7]))
    assert graph_size(graph) == (3, 2)
    assert type(graph[EDGE].edge_index) is torch.Tensor
    assert graph[EDGE].edge_weight.tolist() == [4, 2]
    assert graph[EDGE].time.tolist() == [7, 8]
    assert graph_size(from_edge_index(edges, 5, 6)) == (5, 6)
    assert from_edge_index(edges, ordered=True).ordered
    assert not from_edge_index(edges).ordered


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (tensor([[0, 1, 2]]), {}, r"shape \[2, edges\]"),
        (tensor([[0.0], [1.0]]), {}, "int32 or int64"),
        (tensor([[-1], [1]]), {}, "index -1"),
        (tensor([[0], [4]]), {"num_items": 4}, "index 4"),
        (tensor([[0], [4]]), {"num_users": 1.5}, "num_users"),
        (torch.zeros(2, 0, dtype=torch.long), {}, "no interactions"),
    ],
)
def test_from_edge_index_refuses_bad_indices(edges, options, message):
    with pytest.raises(ValueError, match=message):
        from_edge_index(edges, **options)


def test_from_hetero_data_keeps_features_and_other_types():
    foreign = movies()
    foreign["genre"].num_nodes = 2
    foreign["movie", "has", "genre"].edge_index = tensor([[3], [1]])
    foreign.title = "films"
    graph = from_hetero_data(foreign, RATES)
    check_graph(graph)
    assert set(graph.edge_types) == {EDGE, REV_EDGE, ("item", "has", "genre")}
    assert graph["item"].x is foreign["movie"].x
    assert (graph["genre"].num_nodes, graph.title, graph.ordered) == (2, "films", True)
    assert graph[EDGE].rating.equal(foreign[RATES].rating)
    assert "edge_weight" not in graph[EDGE]
    assert from_hetero_data(foreign, RATES, weight="rating")[REV_EDGE].edge_weight.sum() == 180
    assert foreign.node_types == ["user", "movie", "genre"]
    assert list(foreign["user"]) == ["x"]


def test_from_hetero_data_keeps_existing_ids():
    graph = from_hetero_data(from_scipy(sp.eye_array(2), item_ids=["x", "y"]), EDGE)
    assert IdMap.of(graph, "item").ids.tolist() == ["x", "y"]


@pytest.mark.parametrize("ratings", [None, tensor([4.0, 2.0])], ids=["AmazonBook", "MovieLens100K"])
def test_published_test_edges_are_never_trained_on_by_accident(ratings):
    foreign = movies()
    foreign[RATES].edge_label_index = tensor([[0, 1], [1, 2]])
    foreign[RATES].edge_label = ratings
    with pytest.raises(ValueError, match="say what it is"):
        from_hetero_data(foreign, RATES)
    train, test = from_hetero_data(foreign, RATES, labels="held-out")
    assert not has_labels(train)
    assert test[EDGE].edge_index.equal(train[EDGE].edge_index)
    assert pairs(positive_pairs(test)) == [(0, 1), (1, 2)]
    assert not has_labels(from_hetero_data(foreign, RATES, labels="drop"))


@pytest.mark.parametrize("split_labels", [False, True])
@pytest.mark.parametrize("disjoint", [0.0, 0.5])
def test_pyg_splits_keep_their_labels(split_labels, disjoint):
    train, _, test = pyg_split(
        movies(), rev_edge_types=RATED_BY, split_labels=split_labels, disjoint_train_ratio=disjoint
    )
    _, held_out = from_hetero_data(test, RATES, labels="held-out")
    supervised = from_hetero_data(train, RATES, labels="supervision")
    for ours, theirs in [(held_out, test), (supervised, train)]:
        store = theirs[RATES]
        if split_labels:
            ones, zeros = store.pos_edge_label_index, store.neg_edge_label_index
        else:
            ones, zeros = store.edge_label_index.chunk(2, dim=1)
        assert positive_pairs(ours).equal(ones)
        assert negative_pairs(ours).equal(zeros)
        assert ours[EDGE].edge_index.equal(store.edge_index)
    with pytest.raises(ValueError, match="repeated edges must be converted before"):
        from_hetero_data(pyg_split(movies(), rev_edge_types=RATED_BY)[0], RATES, labels="held-out")


@pytest.mark.parametrize("reverse", [None, ("movie", "rev_rates", "user")])
def test_a_leak_through_reverse_edges_of_any_name_is_refused(reverse):
    foreign = T.ToUndirected()(movies()) if reverse else movies()
    train, _, _ = pyg_split(foreign, rev_edge_types=reverse)
    with pytest.raises(ValueError, match=r"leaks.*18 pairs.*rated_by"):
        from_hetero_data(train, RATES, labels="supervision")


def test_a_wider_relation_is_not_mistaken_for_a_leak():
    foreign = movies()
    viewed = torch.cat([foreign[RATES].edge_index, tensor([[0], [1]])], dim=1)
    foreign["user", "views", "movie"].edge_index = viewed
    graph = from_hetero_data(T.ToUndirected()(foreign), RATES)
    train, _, _ = RandomSplit()(graph)
    assert set(train.edge_types) == {
        EDGE,
        REV_EDGE,
        ("user", "views", "item"),
        ("item", "rev_views", "user"),
    }


@pytest.mark.parametrize(
    ("edge_type", "options", "message"),
    [
        (("user", "likes", "movie"), {}, "its edge types are"),
        (RATED_BY, {}, "from users to items"),
        (RATES, {"labels": "heldout"}, "did you mean 'held-out'"),
        (RATES, {"labels": "held-out"}, "has no edge_label_index"),
        (RATES, {"weight": "ratings"}, "did you mean 'rating'"),
    ],
)
def test_from_hetero_data_refuses_bad_arguments(edge_type, options, message):
    with pytest.raises(ValueError, match=message):
        from_hetero_data(movies(), edge_type, **options)


def test_clashing_names_are_refused():
    foreign = movies()
    foreign["user", "interacts", "movie"].edge_index = tensor([[0], [1]])
    with pytest.raises(ValueError, match="rename or remove"):
        from_hetero_data(foreign, RATES)
    foreign["item"].num_nodes = 3
    with pytest.raises(ValueError, match="'movie' would become 'item'"):
        from_hetero_data(foreign, RATES)


def test_an_edge_of_weight_zero_is_kept_and_warned_of():
    edges, weight = tensor([[0, 0, 1, 1], [0, 0, 1, 2]]), tensor([0.0, 2, 0, 1])
    foreign = HeteroData(user={"num_nodes": 2}, movie={"num_nodes": 3})
    foreign[RATES].edge_index, foreign[RATES].plays = edges, weight
    with pytest.warns(UserWarning, match=r"weight 0 \(1 in all\)"):
        assert from_edge_index(edges, edge_weight=weight)[EDGE].edge_weight.tolist() == [2, 0, 1]
    with pytest.warns(UserWarning, match=r"weight 0 \(1 in all\)"):
        graph = from_hetero_data(foreign, RATES, weight="plays")
    assert graph[EDGE].edge_weight.tolist() == [2, 0, 1]
