"""Named recipes keep their papers' settings."""

import pytest

from pyg_rec import evaluate
from pyg_rec.datasets import MovieLens
from pyg_rec.recipes.registry import make_recipe
from pyg_rec.transforms import RandomSplit
from tests.helpers import ITEMS, USERS, quiet_fit, small_graph

NODES = USERS + ITEMS
TOWER = 65 * 32 + 33 * 16 + 17 * 8
NCF = {"loss": "ncf", "lr": 1e-3, "batch_size": 256, "epochs": 15, "init_std": 0.01}


@pytest.mark.parametrize(
    ("name", "parameters", "settings"),
    [
        ("lightgcn", 64 * NODES, {"num_layers": 3, "lr": 1e-3, "l2": 1e-4, "batch_size": 2048}),
        ("ngcf", 64 * NODES + 6 * 65 * 64, {"lr": 1e-4, "l2": 1e-5, "message_dropout": 0.1}),
        ("ncf-mf", 16 * NODES, NCF),
        ("gmf", 16 * NODES + 17, NCF),
        ("mlp", 32 * NODES + TOWER + 9, NCF),
        ("neumf", 48 * NODES + TOWER + 25, NCF),
        ("neumf-pretrained", 48 * NODES + TOWER + 25, NCF | {"optimizer": "sgd", "alpha": 0.5}),
    ],
)
def test_parameter_counts_and_defaults_match_the_papers(name, parameters, settings):
    recipe = make_recipe(name, {})
    assert {key: getattr(recipe, key) for key in settings} == settings
    assert quiet_fit(small_graph(), name, epochs=1).num_parameters == parameters


def test_lightgcn_is_well_ahead_of_popularity_on_movielens(real_data):
    train, _, test = RandomSplit(val=0, test=0.2, per_user=True)(MovieLens("100k", real_data)[0])
    popularity = evaluate(quiet_fit(train, "popularity"), test)
    lightgcn = evaluate(quiet_fit(train, "lightgcn", epochs=12, lr=0.01, embedding_dim=32), test)
    assert lightgcn["recall@20"] > 1.5 * popularity["recall@20"] > 0.2
