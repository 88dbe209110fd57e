"""An encoder, a scorer and two recipes from outside the package, on its public names alone."""

from dataclasses import dataclass

import torch

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.nn import DotDecoder, Model
from pyg_rec.recipes import BaseScorer, GradientRecipe, SolvedRecipe


class Smoothing(torch.nn.Module):
    """As research code often is: one table for all nodes, and the edges kept from the start."""

    def __init__(self, graph, width, share):
        super().__init__()
        self.num_users, self.share = graph["user"].num_nodes, share
        self.table = torch.nn.Embedding(self.num_users + graph["item"].num_nodes, width)
        torch.nn.init.normal_(self.table.weight, std=0.1)
        users, items = graph[EDGE].edge_index
        weights = graph[EDGE].get("edge_weight", torch.ones(len(users))).to(self.table.weight)
        totals = weights.new_zeros(self.num_users).index_add_(0, users, weights)
        self.register_buffer("edges", torch.stack([users, items]))
        self.register_buffer("shares", weights / totals[users])

    def forward(self, graph):
        z_user, z_item = self.table.weight[: self.num_users], self.table.weight[self.num_users :]
        messages = self.share * self.shares[:, None] * z_item[self.edges[1]]
        return z_user.index_add(0, self.edges[0], messages), z_item


@pyg_rec.register
@dataclass(frozen=True, kw_only=True)
class SmoothingRecipe(GradientRecipe):
    """Matrix factorisation, with the mean of a user's items added to the user's vector."""

    name = "plugin-smoothing"
    embedding_dim: int = 8
    share: float = 0.5
    lr: float = 0.02
    batch_size: int = 512
    max_epochs: int = 30

    def build(self, graph):
        return Model(Smoothing(graph, self.embedding_dim, self.share), DotDecoder())

    def search_space(self, graph):
        return super().search_space(graph) | {"share": (0.0, 2.0)}


@pyg_rec.register
class Cooccurrence(BaseScorer):
    """It has only what it must have, so histories, explanations and the rest are the defaults."""

    kind = "plugin-cooccurrence"

    def __init__(self, seen, counts):
        self.size, self.rows, self.counts = seen.shape, dense(seen), counts

    def scores(self, users, items=None):
        scores = self.rows[users] @ self.counts
        return scores if items is None else scores.gather(1, items)

    def state(self):
        return {"counts": self.counts}

    @classmethod
    def from_state(cls, state, context):
        return cls(context.seen, state["counts"])


@pyg_rec.register
@dataclass(frozen=True, kw_only=True)
class CooccurrenceRecipe(SolvedRecipe):
    """Items that are often had together, with the popular ones damped."""

    name = "plugin-cooccurrence"
    damping: float | None = None

    def grid(self, seen):
        return {"damping": (0.5, 0.25, 1.0)}

    def solve(self, seen):
        rows = dense(seen)
        return Cooccurrence(seen, rows.T @ rows / (1 + rows.sum(0)) ** self.damping)


def dense(seen):
    return torch.from_numpy(seen.to_scipy().toarray())
