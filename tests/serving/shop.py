"""A small shop with four communities, and a model of each kind that has learned them."""

from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec.nn import DotDecoder, HeteroEncoder, LightGCN, Model, NeuMFDecoder, Shallow
from tests.helpers import graph_for

USERS = [f"u{n:02}" for n in range(60)]
ITEMS = [f"i{n:02}" for n in range(48)]
SIZE = len(USERS) + 1, len(ITEMS)


def community(name):
    return int(name.lstrip("guesti")) % 4


def _rows():
    draw = np.random.default_rng(0)
    rows = [(u, i) for u in USERS for i in draw.choice(ITEMS[community(u) :: 4], 7, replace=False)]
    rows += [("mixed", item) for item in ITEMS[:12] if community(item) < 2]
    return pd.DataFrame(rows, columns=["user", "item"])


ROWS = _rows()


def history_of(user):
    return sorted(ROWS["item"][ROWS.user == user])


def graph_of(rows, **columns):
    return pyg_rec.read_interactions(pd.DataFrame(rows), user="user", item="item", **columns)


class OwnEncoder(nn.Module):
    def __init__(self, num_users, num_items):
        super().__init__()
        self.people = nn.Embedding(num_users, 8)
        self.goods = nn.Parameter(0.1 * torch.randn(num_items, 8))
        nn.init.normal_(self.people.weight, std=0.1)

    def forward(self, graph):
        return self.people.weight, self.goods


class IndexDecoder(nn.Module):
    """It reads the indices, so there is no vector to give a person that it never saw."""

    def __init__(self, num_users):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(num_users))

    def forward(self, z_user, z_item, pairs):
        return (z_user[pairs[0]] * z_item[pairs[1]]).sum(1) + self.bias[pairs[0]]


OWN_MODELS = {
    "own encoder": lambda: Model(OwnEncoder(*SIZE), DotDecoder()),
    "own decoder": lambda: Model(Shallow(*SIZE, 8), IndexDecoder(SIZE[0])),
    "lightgcn + neumf": lambda: Model(LightGCN(*SIZE, 16, 2), NeuMFDecoder(8, 8)),
    "sage": lambda: Model(HeteroEncoder(graph_of(ROWS), [SAGEConv(24, 24)], 24), DotDecoder()),
}
_QUICK = {"epochs": 30, "lr": 0.02, "batch_size": 512}
_NCF = _QUICK | {"epochs": 15, "init_std": 0.1}
# The default temperature suits large graphs, and memorises one as small as this.
_SOFTMAX = {"embedding_dim": 16, "epochs": 30, "temperature": 0.3}
_SETTINGS = {
    **{name: _QUICK | {"embedding_dim": 8} for name in ("mf", "ngcf", "lightgcn")},
    **dict.fromkeys(("ncf-mf", "gmf", "mlp", "neumf", "neumf-pretrained"), _NCF),
    **dict.fromkeys(("lightgcn-softmax", "two-stage"), _SOFTMAX),
    "sequence": _QUICK | {"embedding_dim": 16, "temperature": 0.3},
    "auto": {"epochs": 15},
    "mean-gnn": _QUICK | {"embedding_dim": 32},
    # At their default strengths, uniformity and contrast would push one community's items apart.
    "directau": _QUICK | {"embedding_dim": 16, "gamma": 0.5},
    "xsimgcl": _QUICK | {"embedding_dim": 16, "contrast_weight": 0.02, "temperature": 0.5},
    "multvae": _QUICK | {"embedding_dim": 32, "latent_dim": 16},
}


def fit(graph, recipe, **settings):
    return pyg_rec.fit(graph_for(recipe, graph), recipe, progress=False, **settings)


@cache
def fitted(name):
    if name in OWN_MODELS:
        torch.manual_seed(0)
        return fit(graph_of(ROWS), OWN_MODELS[name](), **_QUICK)
    return fit(graph_of(ROWS), name, **_SETTINGS.get(name, {}))


@cache
def score_table(model):
    """[user id, item id], from the module itself where there is one."""
    users, items = model.user_ids, model.item_ids
    if model.module is None or model.recipe.name == "two-stage":
        scores = model._scorer.scores(torch.arange(len(users)))
    else:
        pairs = torch.cartesian_prod(torch.arange(len(users)), torch.arange(len(items))).T
        scores = model.module(graph_of(ROWS), pairs).detach().view(len(users), -1)
    return pd.DataFrame(scores.numpy(), users, items).loc[USERS]


def interactions(model, rows=ROWS):
    """The dense matrix, in the model's order."""
    table = pd.crosstab(rows.user, rows["item"]).clip(upper=1)
    return table.reindex(index=model.user_ids, columns=model.item_ids).astype(float)


def at_home(frame, owner="user", listed="item"):
    """The share of rows whose two ids are in the same community."""
    return (frame[owner].map(community) == frame[listed].map(community)).mean()
