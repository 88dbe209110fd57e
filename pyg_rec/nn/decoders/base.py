"""What our decoders share, and how any decoder ranks a catalogue."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_edge_shape
from pyg_rec.nn.encoders.shallow import take_nodes
from pyg_rec.nn.hooks import is_watched
from pyg_rec.scoring.scorer import Scorer

TILE_PAIRS = 1 << 14  # A tile's hidden layers stay in cache.
_GPU_TILE_PAIRS = 1 << 20


class PairDecoder(nn.Module):
    """A decoder whose score depends on the two vectors alone."""

    def forward(self, z_user: Tensor, z_item: Tensor, edge_label_index: Tensor) -> Tensor:
        """One logit for each (user, item) column of ``edge_label_index``."""
        check_edge_shape("edge_label_index", edge_label_index)
        nodes = edge_label_index[0], edge_label_index[1]
        return self.logits(*take_nodes((z_user, z_item), nodes))

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        """Logits ``[...]`` from vectors ``[..., width]``, whose leading dimensions broadcast."""
        raise NotImplementedError

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> Scorer:
        """The quickest way to rank with these embeddings. It owns all the tensors it needs."""
        raise NotImplementedError

    def _check_width(self, users: Tensor, items: Tensor, width: int) -> None:
        if users.size(-1) != width or items.size(-1) != width:
            raise ValueError(
                f"{type(self).__name__} takes embeddings of width {width}, got {users.size(-1)} "
                f"for users and {items.size(-1)} for items"
            )


def is_plain(decoder: nn.Module) -> bool:
    """Whether ``decoder.logits`` can stand in for a call of it."""
    return type(decoder).forward is PairDecoder.forward and not is_watched(decoder)


def decoder_scorer(decoder: nn.Module, z_user: Tensor, z_item: Tensor) -> Scorer:
    """A snapshot of ``decoder`` on fixed embeddings, which later training does not change."""
    frozen = copy.deepcopy(decoder).eval().requires_grad_(False)
    if isinstance(frozen, PairDecoder) and _has_shortcut(frozen):
        return frozen._scorer(z_user, z_item)

    def score_pairs(users: Tensor, items: Tensor) -> Tensor:
        pairs = torch.stack(torch.broadcast_tensors(users, items))
        return call_decoder(frozen, z_user, z_item, pairs.flatten(1)).view(pairs.shape[1:])

    return TiledScorer(frozen, z_user, z_item, score_pairs)


def _has_shortcut(decoder: PairDecoder) -> bool:
    """A subclass may have changed the score, and so outgrown its parent's shortcut."""
    unwatched = not any(map(is_watched, decoder.modules()))
    return unwatched and is_plain(decoder) and "_scorer" in vars(type(decoder))


def call_decoder(decoder: nn.Module, z_user: Tensor, z_item: Tensor, pairs: Tensor) -> Tensor:
    logits = decoder(z_user, z_item, pairs)
    if logits.shape not in ((pairs.size(1),), (pairs.size(1), 1)):
        raise ValueError(
            f"a decoder must return one logit for each of the {pairs.size(1)} pairs, "
            f"got shape {list(logits.shape)}"
        )
    return logits.flatten()


class TiledScorer:
    """Calls ``score_pairs(users [b, 1], items [b or 1, m])`` on a bounded tile at a time.

    A copy, or a model file, makes that function again from the ``decoder`` and the ``embeddings``.
    """

    def __init__(
        self,
        decoder: nn.Module,
        z_user: Tensor,
        z_item: Tensor,
        score_pairs: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.decoder, self.embeddings, self._score_pairs = decoder, (z_user, z_item), score_pairs
        self.size, self.device = (len(z_user), len(z_item)), z_user.device

    def __reduce__(self) -> tuple[Callable[..., Scorer], tuple[object, ...]]:
        return decoder_scorer, (self.decoder, *self.embeddings)

    def to(self, device: torch.device) -> Scorer:
        z_user, z_item = (z.to(device) for z in self.embeddings)
        return decoder_scorer(copy.deepcopy(self.decoder).to(device), z_user, z_item)

    @torch.no_grad()
    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        shared, users = items is None, users.to(self.device)
        if items is None:
            items = torch.arange(self.size[1], device=self.device)[None]
        items = items.to(self.device)
        out = self.embeddings[0].new_empty(len(users), items.size(1))
        pairs = TILE_PAIRS if out.is_cpu else _GPU_TILE_PAIRS
        columns = max(min(items.size(1), pairs // 16), 1)
        rows = max(pairs // columns, 1)
        for row in range(0, len(users), rows):
            block = slice(row, row + rows)
            for column in range(0, items.size(1), columns):
                span = slice(column, column + columns)
                tile = items[:, span] if shared else items[block, span]
                out[block, span] = self._score_pairs(users[block, None], tile)
        return out
