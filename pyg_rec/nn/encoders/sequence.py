"""Encoders that read a user's latest interactions in order, and learn no per-user embedding."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_number
from pyg_rec._devices import module_device
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, with_edge_index
from pyg_rec.data.log import Log, Windows
from pyg_rec.nn.base import Encoder
from pyg_rec.nn.dropout import dropout
from pyg_rec.ops.rows import Pair

_USERS_AT_ONCE = 4096
_AGE_BOUNDS = (1, 2, 3, 5, 9, 17, 33)  # Ages between two adjacent bounds share a weight.
_DECAY_RATES = (3.0, 0.7, 0.15, 0.01)  # Each head's initial drop in log weight per basket of age.


class SequenceEncoder(Encoder):
    """Compute each user's embedding from that user's latest interactions, in order.

    This is a base class. A subclass implements :meth:`encode` and :meth:`item_embeddings`, and an
    item's score is the dot product or the cosine of the two. To train it, derive a recipe from
    ``pyg_rec.recipes.SequenceRecipe`` whose ``build`` uses it, as ``examples/sasrec.py`` does.
    ``fit`` refuses to train it with a ranking loss, whose positives would be in its input.

    Args:
        max_length: How many of a user's latest interactions are read.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.nn import SequenceEncoder
        >>> class LastItem(SequenceEncoder):
        ...     def item_embeddings(self):
        ...         return torch.eye(3)
        ...
        ...     def encode(self, windows):
        ...         last = windows.items[:, -1]
        ...         return self.embed_items(last.clamp(min=0)) * (last >= 0)[:, None]
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [2, 1, 0]]), ordered=True)
        >>> z_user, z_item = LastItem(max_length=5)(graph)
        >>> z_user.tolist()
        [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]
    """

    uses_weights = False
    _predicts_next_item = True

    def __init__(self, max_length: int = 50) -> None:
        super().__init__()
        check_count("max_length", max_length)
        self.max_length = max_length

    def encode(self, windows: Windows) -> Tensor:
        """Compute user embeddings from a batch of histories. A subclass must implement this.

        Args:
            windows: A named tuple of three tensors of shape ``[B, max_length]``. Each row is one
                history, from oldest to newest. ``items`` holds the item indices, and a short
                history is padded at the start with -1. ``ages`` holds how many later baskets the
                history has, where a basket is a user's interactions with the same time.
                ``is_target`` says whether the interaction is of an event type that is predicted.

        Returns:
            The user embeddings, of shape ``[B, width]``.

        Example:
            >>> import torch
            >>> from pyg_rec.data import from_edge_index
            >>> from pyg_rec.nn import SequenceEncoder
            >>> class Inspect(SequenceEncoder):
            ...     def item_embeddings(self):
            ...         return torch.eye(3)
            ...
            ...     def encode(self, windows):
            ...         print(windows.items.tolist(), windows.ages.tolist())
            ...         return torch.zeros(len(windows.items), 3)
            >>> graph = from_edge_index(torch.tensor([[0, 0], [2, 1]]), ordered=True)
            >>> z_user, z_item = Inspect(max_length=3)(graph)
            [[-1, 2, 1]] [[0, 1, 0]]
        """
        raise NotImplementedError

    def item_embeddings(self) -> Tensor:
        """Compute the embeddings of all items. A subclass must implement this.

        Returns:
            The item embeddings, of shape ``[items, width]``.

        Example:
            >>> import torch
            >>> from pyg_rec.nn import SequenceEncoder
            >>> class Learned(SequenceEncoder):
            ...     def __init__(self, num_items, width):
            ...         super().__init__()
            ...         self.table = torch.nn.Embedding(num_items, width)
            ...
            ...     def item_embeddings(self):
            ...         return self.table.weight
            >>> Learned(num_items=3, width=8).item_embeddings().shape
            torch.Size([3, 8])
        """
        raise NotImplementedError

    def embed_items(self, items: Tensor) -> Tensor:
        """Compute the embeddings of the items in a training batch.

        By default this selects rows of :meth:`item_embeddings`. Override it if computing all items
        at every step is slow.

        Args:
            items: Item indices, of shape ``[n]``.

        Returns:
            The items' embeddings, of shape ``[n, width]``.

        Example:
            >>> import torch
            >>> from pyg_rec.nn import SequenceEncoder
            >>> class OneHot(SequenceEncoder):
            ...     def item_embeddings(self):
            ...         return torch.eye(3)
            >>> OneHot().embed_items(torch.tensor([2])).tolist()
            [[0.0, 0.0, 1.0]]
        """
        return self.item_embeddings().index_select(0, items)

    def forward(self, graph: HeteroData) -> Pair:
        """Compute the embeddings of all users, from their latest interactions, and of all items.

        Args:
            graph: The interaction graph, which gives each user's history.

        Returns:
            ``(z_user, z_item)``, of shapes ``[users, width]`` and ``[items, width]``.
        """
        return encode_log(self, Log.of(with_edge_index(graph))), self.item_embeddings()


def encode_log(encoder: SequenceEncoder, log: Log) -> Tensor:
    """Return the embedding of each user in ``log``, from that user's latest interactions."""
    device, blocks = module_device(encoder), torch.arange(log.shape[0]).split(_USERS_AT_ONCE)
    windows = (log.latest(users, encoder.max_length) for users in blocks)
    return torch.cat(
        [encoder.encode(Windows(*(part.to(device) for part in one))) for one in windows]
    )


@register
class PooledSequence(SequenceEncoder):
    """Pools a user's latest items into a few age-weighted means, and applies an MLP to them.

    Items send their embeddings to one node for each range of ages, which is one sparse product. The
    learned age weights are applied to only those few sums. An item's score is its bias plus a
    cosine divided by ``temperature``.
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
        # It is added to an item's embedding where the item is scored, and not in a history.
        self.item_shift = nn.Parameter(torch.empty(num_items, embedding_dim))
        self.item_bias = nn.Parameter(torch.empty(num_items))
        # The first half of the columns is for target events, and the second for other event types.
        self.age_weights = nn.Parameter(torch.empty(len(_DECAY_RATES), 2 * (len(_AGE_BOUNDS) + 1)))
        self.conv = LightGCNConv(normalize=False)
        self.hidden = nn.Linear(len(_DECAY_RATES) * embedding_dim, 2 * embedding_dim)
        self.output = nn.Linear(2 * embedding_dim, embedding_dim)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        nn.init.normal_(self.item, std=0.02)
        self.item_shift.zero_()
        self.item_bias.zero_()
        ages = torch.tensor((0, *_AGE_BOUNDS) * 2)
        self.age_weights.copy_(-(torch.tensor(_DECAY_RATES)[:, None] * ages).clamp(max=20))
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
        # Short histories, and logs with one event type, leave most groups empty.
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
    """Return ``indices.unique(return_inverse=True)``, without sorting."""
    is_used = torch.bincount(indices, minlength=size) > 0
    return is_used.nonzero()[:, 0], (is_used.cumsum(0) - 1).index_select(0, indices)
