"""A user's own model that reads side information ranks the nodes that have nothing else."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec.data.ids import IdMap
from pyg_rec.nn import DotDecoder, HeteroEncoder, LightGCN, MLPDecoder, Model
from tests.content.catalogue import ITEMS, NEW, NEWCOMERS, USERS, at_home, cells, read
from tests.helpers import quiet_fit

QUICK = {"epochs": 25, "lr": 0.03, "batch_size": 1024}


class FromFeatures(nn.Module):
    def __init__(self):
        super().__init__()
        self.lins = nn.ModuleDict({side: nn.Linear(4, 8) for side in ("user", "item")})

    def forward(self, graph):
        return tuple(lin(graph[side].x) for side, lin in self.lins.items())


def with_features():
    """The last user and the last item have neither interactions nor features."""
    graph = read({"number": ITEMS}, {"number": USERS})
    for side, last in (("user", USERS[-1]), ("item", ITEMS[-1])):
        ids = torch.tensor(IdMap.of(graph, side).ids.to_numpy(np.int64))
        graph[side].x = torch.eye(4)[ids % 4] * (ids != last)[:, None]
    return graph


@pytest.mark.parametrize("decoder", [DotDecoder, lambda: MLPDecoder(8, [16])])
def test_cold_start_nodes_with_features_are_ranked_by_the_model_not_the_fallback(decoder, tmp_path):
    torch.manual_seed(0)
    model = quiet_fit(with_features(), Model(FromFeatures(), decoder()), **QUICK)
    model.save(tmp_path / "model.rec")
    for one in (model, pyg_rec.load(tmp_path / "model.rec").to("cpu")):
        for frame in (
            one.recommend(NEWCOMERS[:-1], 5, exclude=ITEMS[-1]),
            one.similar_items(NEW[:-1], 5),
            one.recommend_from_history({n: [n] for n in NEW[:-1]}, 5, exclude=ITEMS[-1]),
        ):
            assert not frame.fallback.any()
            assert at_home(frame) > 0.9
        assert one.recommend(NEWCOMERS[-1]).fallback.all()
        assert one.similar_items(NEW[-1]).fallback.all()
        assert not one.explain(NEWCOMERS[0], NEW[0]).attrs["fallback"]


def test_a_hetero_encoder_serves_cold_start_nodes_by_their_tags():
    torch.manual_seed(0)
    graph = read({"category": cells("category")}, {"category": cells("category", USERS)})
    encoder = HeteroEncoder(graph, [SAGEConv(8, 8)], 8)
    model = quiet_fit(graph, Model(encoder, DotDecoder()), **QUICK)
    for frame in (model.recommend(NEWCOMERS, 5), model.similar_items(NEW, 3)):
        assert not frame.fallback.any()
        assert at_home(frame) > 0.6
    newer = model.update(users=pd.DataFrame({"user": [500], "category": "aisle 0"}), progress=False)
    assert not newer.recommend([500, *NEWCOMERS]).fallback.any()


def test_an_encoder_that_ignores_the_features_still_falls_back():
    encoder = LightGCN(len(USERS), len(ITEMS), 8, 1)
    model = quiet_fit(with_features(), Model(encoder, DotDecoder()), epochs=1)
    assert model.recommend(NEWCOMERS).fallback.all()
    assert model.similar_items(NEW).fallback.all()
