from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch_geometric.data import HeteroData
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput

from pyg_rec.data import EDGE, IdMap, read_interactions
from pyg_rec.data.graph import build_graph
from pyg_rec.data.ids import extend_ids, pack_ids, unpack_ids


def ids(graph, node_type):
    return IdMap.of(graph, node_type).ids.tolist()


@pytest.fixture
def graph():
    edges = tensor([[0, 1, 2], [1, 0, 1]])
    return build_graph(edges, IdMap(["007", "7", "zoë"]), IdMap(["a", "b"]))


@given(
    st.lists(st.text("07 aë\0😀"), unique=True)
    | st.lists(st.integers(-(2**63), 2**63 - 1), unique=True)
)
def test_ids_round_trip_through_tensors(values):
    id_map = IdMap(unpack_ids(pack_ids(IdMap(values))))
    assert id_map.ids.tolist() == values
    assert id_map.indices(values).tolist() == list(range(len(values)))


@pytest.mark.parametrize(
    ("given_ids", "kept"),
    [
        (np.array([17850.0, 3.0]), [17850, 3]),
        ([2**53 + 1, 2.0], [2**53 + 1, 2]),
        ([1, "a"], ["1", "a"]),
        ([Decimal("12.00")], [12]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        (pd.Series(["b", "a"], dtype="category"), ["b", "a"]),
    ],
)
def test_ids_are_all_integers_or_all_text(given_ids, kept):
    assert IdMap(given_ids).ids.tolist() == kept


def test_leading_zeros_distinguish_text_ids():
    assert IdMap(["007", "7"]).indices([7, "007", "07"]).tolist() == [1, 0, -1]
    assert IdMap([7, 196]).indices(["196", "007"]).tolist() == [1, -1]


SPELLINGS = [int, np.int64, str, "{}.0".format]


@pytest.mark.parametrize("stored", SPELLINGS)
@pytest.mark.parametrize("asked", SPELLINGS)
def test_whole_numbers_match_with_or_without_a_point(stored, asked):
    known = IdMap([stored(5), stored(-7)])
    for copies in (1, 50):
        found = known.indices([asked(-7), asked(9)] * copies)
        assert found.tolist() == [1, -1] * copies
    assert extend_ids(known, [asked(9), asked(5)]).ids.tolist() == [stored(n) for n in (5, -7, 9)]


def test_a_decimal_point_distinguishes_ids_unless_all_are_whole_numbers():
    assert IdMap(["2", "Heat"]).indices(["2.0"]).tolist() == [-1]
    assert IdMap(["2.0", "2"]).indices(["2", "2.0"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    "values",
    [pd.DataFrame({"a": [1]}), {"a": [1]}, pd.Series([True]), [False], np.ones((2, 2), int)],
)
def test_tables_and_masks_are_not_ids(values):
    with pytest.raises(TypeError, match="ids"):
        IdMap(["a"]).indices(values)


@pytest.mark.parametrize(
    "values",
    [
        [["b"], ["a"]],
        [("b",), ("a",)],
        ["b", {"a"}],
        pd.Series([["b"], ["a"]]),
        list(tensor([[1], [2]])),
        list(np.array([["b"], ["a"]])),
        list(pa.array([["b"], ["a"]])),
        ["b", object()],
        ["b", True],
    ],
)
def test_nested_lists_are_not_ids(values):
    with pytest.raises(TypeError, match="ids"):
        IdMap(["a", "b"]).indices(values)


@pytest.mark.parametrize("known", [[5, 7, 9], ["5", "7", "9"], [b"5", b"7", b"9"]])
@pytest.mark.parametrize(
    "asked",
    [
        list(tensor([9, 5])),
        list(tensor([9.0, 5.0], requires_grad=True)),
        list(np.array([9, 5], np.float32)),
        [np.array(9), np.uint8(5)],
        pd.Series(list(tensor([9, 5])), dtype=object),
        pa.array([9, 5]),
        pa.chunked_array([["9"], ["5"]]),
        [b"9", bytearray(b"5")],
        np.array([b"9", b"5"]),
        pd.Series([b"9", b"5"]),
    ],
)
def test_scalars_of_any_library_are_ids(known, asked):
    assert IdMap(known).indices(asked).tolist() == [2, 0]


def test_bytes_are_looked_up_as_they_were_read():
    frame = pd.DataFrame({"user": [b"u1", "zoë".encode()], "item": "a"})
    users = IdMap.of(read_interactions(frame, verbose=False), "user")
    assert users.ids.tolist() == ["u1", "zoë"]
    assert users.indices(frame.user[::-1]).tolist() == [1, 0]
    assert users.indices(b"u1").tolist() == [0]
    with pytest.raises(ValueError, match="raw bytes"):
        users.indices([b"\xff"])


@pytest.mark.parametrize(
    ("values", "message"), [(["a", "b", "a"], "'a' is there twice"), (["a", None], "position 1")]
)
def test_duplicate_and_missing_ids_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        IdMap(values)


def test_attach_takes_one_id_for_each_node(graph):
    IdMap([20, 10]).attach(graph, "item")
    assert ids(graph, "item") == [20, 10]
    with pytest.raises(ValueError, match="2 ids for 3 user nodes"):
        IdMap([20, 10]).attach(graph, "user")
    with pytest.raises(ValueError, match="did you mean 'user'"):
        IdMap.of(graph, "users")


def test_ids_follow_a_subgraph(graph):
    part = graph.subgraph({"user": tensor([2, 0]), "item": tensor([False, True])})
    assert (ids(part, "user"), ids(part, "item")) == (["zoë", "007"], ["b"])


def test_ids_follow_a_loader(graph):
    class OwnEdge(BaseSampler):
        """Each user's one edge, which has the user's position."""

        sample_from_edges = None

        def sample_from_nodes(self, seeds):
            local = {EDGE: torch.arange(len(seeds.node))}
            nodes = {"user": seeds.node, "item": graph[EDGE].edge_index[1, seeds.node]}
            return HeteroSamplerOutput(
                nodes, local, local, {EDGE: seeds.node}, metadata=(seeds.input_id, None)
            )

    loader = NodeLoader(graph, OwnEdge(), input_nodes=("user", tensor([2, 1])), batch_size=2)
    (batch,) = loader
    assert (ids(batch, "user"), ids(batch, "item")) == (["zoë", "7"], ["b", "a"])


def test_ids_survive_a_weights_only_reload(graph, tmp_path):
    torch.save(graph.to_dict(), tmp_path / "graph.pt")
    loaded = HeteroData.from_dict(torch.load(tmp_path / "graph.pt", weights_only=True))
    assert ids(loaded, "user") == ["007", "7", "zoë"]


def test_ids_survive_a_clone_and_a_move(graph):
    assert ids(graph.clone().to("cpu"), "user") == ["007", "7", "zoë"]


def test_a_graph_without_ids_uses_its_indices_as_ids():
    assert ids(HeteroData(user={"num_nodes": 3}), "user") == [0, 1, 2]
