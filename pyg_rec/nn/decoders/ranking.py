"""Turn any decoder into a scorer that can rank a whole catalogue."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder, call_decoder, is_plain
from pyg_rec.nn.hooks import is_watched
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.scoring.base import BaseScorer, Context, Embeddings
from pyg_rec.scoring.dot import EmbeddingScorer, describing, stored_embeddings
from pyg_rec.scoring.histories import Histories, HistoryFeatures, HistoryMap
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.weights import load_attributes, load_weights, weights_of

TILE_PAIRS = 1 << 14  # A tile's hidden layers stay in cache.
_GPU_TILE_PAIRS = 1 << 20
_PATH_POINTS = 64


def decoder_scorer(decoder: nn.Module, z_user: Tensor, z_item: Tensor) -> BaseScorer:
    """A snapshot of ``decoder`` on fixed embeddings, which later training does not change."""
    frozen = copy.deepcopy(decoder).eval().requires_grad_(False)
    if isinstance(frozen, PairDecoder) and _has_shortcut(frozen):
        return frozen._scorer(z_user, z_item)

    def score_pairs(users: Tensor, items: Tensor) -> Tensor:
        pairs = torch.stack(torch.broadcast_tensors(users, items))
        return call_decoder(frozen, z_user, z_item, pairs.flatten(1)).view(pairs.shape[1:])

    return TiledScorer(frozen, z_user, z_item, score_pairs)


def _has_shortcut(decoder: PairDecoder) -> bool:
    """Return whether ``_scorer`` is safe. A subclass or a hook may have changed the score."""
    unwatched = not any(map(is_watched, decoder.modules()))
    return unwatched and is_plain(decoder) and "_scorer" in vars(type(decoder))


@register
class TiledScorer(EmbeddingScorer):
    """Calls ``score_pairs(users [b, 1], items [b or 1, m])`` on a bounded tile at a time.

    Copying or loading the scorer rebuilds that function from the ``decoder`` and the embeddings.
    """

    kind: ClassVar[str] = "decoder"

    def __init__(
        self,
        decoder: nn.Module,
        z_user: Tensor,
        z_item: Tensor,
        score_pairs: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.decoder, self._z, self._score_pairs = decoder, (z_user, z_item), score_pairs
        self.size, self.device = (len(z_user), len(z_item)), z_user.device

    def __reduce__(self) -> tuple[Any, ...]:
        kept = {"context": vars(self).get("context")} | self._described_state()
        return decoder_scorer, (self.decoder, *self._z), kept

    def state(self) -> Tree:
        from pyg_rec.nn.records import attributes_record, part_record

        decoder = {"decoder": part_record("decoder", self.decoder)} | attributes_record(
            self.decoder
        )
        return {
            "users": self._z[0],
            "items": self._z[1],
            **decoder,
            "weights": weights_of(self.decoder),
            **self._described_state(),
        }

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> BaseScorer:
        from pyg_rec.nn.records import MissingModule, restore_part

        if "own" not in state["decoder"]:
            decoder = restore_part("decoder", state["decoder"], None, state["weights"])
        else:
            decoder = copy.deepcopy(context.module.decoder).cpu()
            if isinstance(decoder, MissingModule):
                decoder()  # Raises an error that says how to supply the code.
            load_weights(decoder, state["weights"])
        load_attributes(decoder, state.get("attributes", {}))
        scorer = decoder_scorer(decoder, *stored_embeddings(state, context))
        return describing(scorer, state.get("described", {}))

    def to(self, device: torch.device) -> BaseScorer:
        z_user, z_item = (z.to(device) for z in self._z)
        moved = decoder_scorer(copy.deepcopy(self.decoder).to(device), z_user, z_item)
        return describing(moved, self.described)

    def embeddings(self) -> Embeddings:
        return Embeddings(*self._z, "decoder")

    def for_histories(self, histories: Histories) -> BaseScorer:
        histories = histories._replace(rows=self._with_stand_ins(histories.rows))
        if self._regression is None:
            return super().for_histories(histories)
        known, predict = self._regression
        z_user = predict(known.features(histories.rows)).to(self._z[1])
        return decoder_scorer(self.decoder, z_user, self._z[1])

    @torch.no_grad()
    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        shared, users = items is None, users.to(self.device)
        if items is None:
            items = torch.arange(self.size[1], device=self.device)[None]
        items = items.to(self.device)
        out = self._z[0].new_empty(len(users), items.size(1))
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

    @torch.inference_mode(False)
    def _estimated_terms(self, row: SparseMatrix, item: int) -> tuple[Tensor, float]:
        """Integrated gradients (Sundararajan et al. 2017), from the average user to this one."""
        if self._regression is None:
            return super()._estimated_terms(row, item)
        known, predict = self._regression
        logits: Any = self.decoder.logits
        _, items, features = known.features(row).csr
        shifts = (features[:, None] * predict.weights[items]).to(self._z[1])
        start, target = predict.mean.to(shifts), self._z[1][item].clone()
        along = (torch.arange(_PATH_POINTS).to(shifts)[:, None] + 0.5) / _PATH_POINTS
        path = (start + along * shifts.sum(0)).requires_grad_()
        with torch.enable_grad():
            (slopes,) = torch.autograd.grad(logits(path, target[None]).sum(), path)
        return (shifts @ slopes.mean(0)).cpu(), float(logits(start[None], target[None]))

    @derived
    def _regression(self) -> tuple[HistoryFeatures, HistoryMap] | None:
        """The map from histories to embeddings. It is ``None`` if the decoder may use indices.

        A new user has no index, so such a decoder could not score the predicted embedding.
        """
        if not is_plain(self.decoder):
            return None
        known = HistoryFeatures(self.context.seen)
        return known, known.regress(self._z[0])
