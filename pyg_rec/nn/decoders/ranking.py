"""How any decoder ranks a catalogue."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pyg_rec.nn.decoders.base import PairDecoder, call_decoder, is_plain
from pyg_rec.nn.hooks import is_watched
from pyg_rec.scoring.scorer import Scorer

TILE_PAIRS = 1 << 14  # A tile's hidden layers stay in cache.
_GPU_TILE_PAIRS = 1 << 20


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
