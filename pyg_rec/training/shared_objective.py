"""The ranking loss of a batch whose negatives are shared."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pyg_rec.data.graph import graph_size
from pyg_rec.nn.decoders.base import is_plain
from pyg_rec.nn.decoders.cosine import CosineDecoder, unit_rows
from pyg_rec.nn.decoders.dot import DotDecoder
from pyg_rec.nn.encoders.shallow import Pair
from pyg_rec.nn.model import Model, encode
from pyg_rec.ops.shared_softmax import Groups, shared_softmax
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import GROUP_USERS, SharedBatch
from pyg_rec.training.settings import TrainingSettings

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def shared_vectors(model: Model, graph: HeteroData, batch: SharedBatch) -> Pair:
    """Return the embeddings of the batch's users, and of all items."""
    z_user, z_item = encode(model, graph)
    everyone = len(batch.users) == graph_size(graph)[0]
    return z_user if everyone else z_user.index_select(0, batch.users), z_item


def shared_loss(
    decoder: nn.Module,
    settings: TrainingSettings,
    batch: SharedBatch,
    z: Pair,
    rows: slice = slice(None),
) -> Tensor:
    """Return the loss of these ``rows`` of the batch's users. ``z`` holds those users alone."""
    (z_user, z_item), positives = z, batch.positives
    scale = _logit_scale(decoder, settings)
    start, stop, _ = rows.indices(len(batch.users))
    if start >= stop:
        return z_user[:0].sum() + z_item[:0].sum()
    if stop - start < len(batch.users):
        positives = positives.take_rows(torch.arange(start, stop, device=positives.device))
    if type(decoder) is CosineDecoder:
        z_user, z_item = unit_rows(z_user), unit_rows(z_item)
    negatives = batch.negatives[start // GROUP_USERS : (stop - 1) // GROUP_USERS + 1]
    groups = Groups(negatives, GROUP_USERS, start % GROUP_USERS)
    return shared_softmax(z_user, z_item, positives, groups, scale)


def as_batch(batch: SharedBatch) -> Batch:
    """Return a row for each positive. A group's rows take its negatives in turn."""
    rows, items = batch.positives.indices()
    turns = torch.arange(len(rows), device=rows.device) % batch.negatives.size(1)
    return Batch(batch.users[rows], items, batch.negatives[rows // GROUP_USERS, turns, None])


def _logit_scale(decoder: nn.Module, settings: TrainingSettings) -> float:
    instead = "use a NegativeSampler, with a batch_size of a few thousand"
    if settings.loss_name != "softmax":
        raise ValueError(f"a SharedSampler needs loss='softmax'; for another loss, {instead}")
    if type(decoder) not in (DotDecoder, CosineDecoder) or not is_plain(decoder):
        raise ValueError(
            f"a SharedSampler needs a DotDecoder or a CosineDecoder with no hook; for "
            f"{type(decoder).__name__}, {instead}"
        )
    of_loss = getattr(settings.loss, "keywords", {}).get("temperature", 1.0)
    return 1 / (of_loss * getattr(decoder, "temperature", 1.0))
