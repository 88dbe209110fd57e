"""Encoders that read a user's latest rows in order, and so need no vector for each user."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_number
from pyg_rec._devices import module_device
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, with_edge_index
from pyg_rec.data.log import Log, Windows
from pyg_rec.nn.base import Encoder
from pyg_rec.nn.dropout import dropout
from pyg_rec.ops.rows import Pair

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_USERS_AT_ONCE = 4096
_AGE_BOUNDS = (1, 2, 3, 5, 9, 17, 33)  # Ages between two of these share a weight.
_FORGETTING = (3.0, 0.7, 0.15, 0.01)  # Each head's start, as a fall in log weight for each basket.


class SequenceEncoder(Encoder):
    """The base class of an encoder that finds a user's vector from the user's latest rows.

    A subclass writes ``encode`` and ``item_embeddings``, whose dot product is the score.

    Args:
        max_length: How many of a user's latest rows it reads.
    """

    uses_weights = False

    def __init__(self, max_length: int = 50) -> None:
        super().__init__()
        check_count("max_length", max_length)
        self.max_length = max_length

    def encode(self, windows: Windows) -> Tensor:
        """Return [B, width] from ``items``, ``ages`` and ``is_target``, each [B, ``max_length``].

        Rows run from old to new. A short history starts with padding, whose item is -1. An age is
        the number of later baskets in the window.
        """
        raise NotImplementedError

    def item_embeddings(self) -> Tensor:
        """Return [items, width]."""
        raise NotImplementedError

    def embed_items(self, items: Tensor) -> Tensor:
        """Return these rows of ``item_embeddings``. Override it to compute no others."""
        return self.item_embeddings().index_select(0, items)

    def forward(self, graph: HeteroData) -> Pair:
        """Return the embeddings of all users, and of all items."""
        return encode_log(self, Log.of(with_edge_index(graph))), self.item_embeddings()


def encode_log(encoder: SequenceEncoder, log: Log) -> Tensor:
    """Return the vector of each user of ``log``, as of the end of their rows."""
    device, blocks = module_device(encoder), torch.arange(log.shape[0]).split(_USERS_AT_ONCE)
    windows = (log.latest(users, encoder.max_length) for users in blocks)
    return torch.cat(
        [encoder.encode(Windows(*(part.to(device) for part in one))) for one in windows]
    )


@register
class PooledSequence(SequenceEncoder):
    """A few learned, age-weighted means of a user's latest items, and a perceptron over them.

    Items send their vectors to a node for each range of ages, which is one sparse product. Only
    those few sums meet the learned weights. The score is a bias plus a cosine over ``temperature``.
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        embedding_dim: int = 128,
        max_length: int = 50,
        dropout: float = 0.3,
        temperature: float = 0.1,
    ) -> None:
        from pyg_rec.nn.conv import LightGCNConv

        super().__init__(max_length)
        check_count("embedding_dim", embedding_dim)
        check_number("dropout", dropout, zero=True, below=1)
        check_number("temperature", temperature)
        self.embedding_dim, self.dropout, self.temperature = embedding_dim, dropout, temperature
        self.item = nn.Parameter(torch.empty(num_items, embedding_dim))
        self.item_shift = nn.Parameter(torch.empty(num_items, embedding_dim))  # As a follower.
        self.item_bias = nn.Parameter(torch.empty(num_items))
        # For targets and then for other kinds of event.
        self.age_weights = nn.Parameter(torch.empty(len(_FORGETTING), 2 * (len(_AGE_BOUNDS) + 1)))
        self.conv = LightGCNConv(normalize=False)
        self.hidden = nn.Linear(len(_FORGETTING) * embedding_dim, 2 * embedding_dim)
        self.output = nn.Linear(2 * embedding_dim, embedding_dim)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start all learned weights afresh."""
        nn.init.normal_(self.item, std=0.02)
        self.item_shift.zero_()
        self.item_bias.zero_()
        ages = torch.tensor((0, *_AGE_BOUNDS) * 2)
        self.age_weights.copy_(-(torch.tensor(_FORGETTING)[:, None] * ages).clamp(max=20))
        self.hidden.reset_parameters()
        self.output.reset_parameters()

    def node_tables(self) -> dict[str, str]:
        return dict.fromkeys(("item", "item_shift", "item_bias"), ITEM)

    def encode(self, windows: Windows) -> Tensor:
        count, ranges = len(windows.items), self.age_weights.size(1) // 2
        slots = (windows.items.flatten() >= 0).nonzero()[:, 0]
        items, ages, is_target = (part.flatten().index_select(0, slots) for part in windows)
        bounds = torch.tensor(_AGE_BOUNDS).to(ages)
        groups = torch.bucketize(ages, bounds, right=True) + ranges * ~is_target
        # Short histories, and logs of one kind, leave most groups empty.
        used, groups = _renumbered(groups, 2 * ranges)
        items, sources = _renumbered(items, len(self.item))
        nodes, size = groups * count + slots // windows.items.size(1), len(used) * count
        x = F.normalize(self.item.index_select(0, items))
        sums = self.conv(x, torch.stack([sources, nodes]), size=(len(x), size))
        sizes = torch.bincount(nodes, minlength=size).view(len(used), count).to(x)
        weights = self.age_weights.index_select(1, used).exp()
        means = weights @ sums.view(len(used), count * self.embedding_dim)
        means = means.view(len(weights), count, self.embedding_dim)
        means = means * (weights @ sizes).clamp(min=1e-12).reciprocal()[..., None]
        means = dropout(means.transpose(0, 1).contiguous(), self.dropout, self.training)
        hidden = dropout(F.gelu(self.hidden(means.flatten(1))), self.dropout, self.training)
        direction = F.normalize(means.mean(1) + self.output(hidden))
        return F.pad(direction / self.temperature, (0, 1), value=1)

    def item_embeddings(self) -> Tensor:
        return torch.column_stack([F.normalize(self.item + self.item_shift), self.item_bias])

    def embed_items(self, items: Tensor) -> Tensor:
        own, shift, bias = (
            table.index_select(0, items) for table in (self.item, self.item_shift, self.item_bias)
        )
        return torch.column_stack([F.normalize(own + shift), bias])


def _renumbered(indices: Tensor, size: int) -> Pair:
    """As ``unique(return_inverse=True)``, with no sort."""
    is_used = torch.bincount(indices, minlength=size) > 0
    return is_used.nonzero()[:, 0], (is_used.cumsum(0) - 1).index_select(0, indices)
