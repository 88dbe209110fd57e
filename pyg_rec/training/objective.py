"""The loss of one batch."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import ITEM
from pyg_rec.nn.encoders.shallow import Shallow
from pyg_rec.nn.losses import l2_loss
from pyg_rec.nn.model import Model, encode, score_items
from pyg_rec.nn.subgraph_view import on_subgraph
from pyg_rec.ops.rows import take_rows
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.shared_objective import as_batch, shared_loss, shared_vectors


class Objective:
    """The ranking loss, the L2 term and the user's extra term."""

    def __init__(self, model: Model, graph: HeteroData, settings: TrainingSettings) -> None:
        self.model, self.graph, self.settings = model, graph, settings
        self.loss = settings.loss_function(graph[ITEM].num_nodes)
        self.tables = [part for part in model.encoder.modules() if isinstance(part, Shallow)]

    def __call__(self, batch: Batch | SharedBatch) -> Tensor:
        if isinstance(batch, Batch):
            pos, neg, *nodes = self._scores(batch)
            loss = self.loss(pos, neg)
        elif isinstance(batch, SharedBatch):
            loss = self.shared_term(batch)
        else:
            raise TypeError(
                f"a sampler must yield pyg_rec.sampling.Batch objects, got {type(batch).__name__}"
            )
        if self.settings.l2:
            users, items = nodes if isinstance(batch, Batch) else _shared_nodes(batch)
            loss = loss + self.settings.l2 * self.penalty(batch, users, items)
        if self.settings.extra_loss is not None:
            plain = batch if isinstance(batch, Batch) else as_batch(batch)
            loss = loss + self.settings.extra_loss(self.model, self.graph, plain)
        if not isinstance(loss, Tensor) or loss.dim() != 0:
            raise ValueError(f"the loss must be a tensor of one number, got {loss!r:.80}")
        return loss

    def score(self, batch: Batch, users: Tensor, items: Tensor) -> Tensor:
        """Logits in the shape of ``items``. A step asks for all of its own in one call."""
        return score_items(self._model_for(batch), self.graph, users, items)

    def shared_term(self, batch: SharedBatch) -> Tensor:
        """The ranking loss of a batch whose negatives are shared."""
        z = shared_vectors(self.model, self.graph, batch)
        return shared_loss(self.model.decoder, self.settings, batch, z)

    def penalty(self, batch: Batch | SharedBatch, users: Tensor, items: Tensor) -> Tensor:
        """The L2 term of these nodes, before its weight."""
        return l2_loss(*self._layer_zero(batch, users, items), batch_size=len(users))

    def _scores(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The logits of positives and negatives, from one pass; and the nodes that they involve."""
        users, negatives = batch.users, batch.negatives
        if batch.negative_users is None:
            items = torch.cat([batch.positives[:, None], negatives.reshape(len(users), -1)], dim=1)
            scores = self.score(batch, users, items)
            pos, neg = scores[:, 0], scores[:, 1:]
        else:
            each = negatives.shape[1:].numel()
            owners = (
                batch.negative_users if each == 1 else batch.negative_users.repeat_interleave(each)
            )
            users, items = (
                torch.cat([users, owners]),
                torch.cat([batch.positives, negatives.flatten()]),
            )
            scores = self.score(batch, users, items)
            pos, neg = scores.split([len(batch.positives), len(owners)])
        neg = neg.reshape(negatives.shape)
        if negatives.dim() == 3:
            neg, hardest = neg.max(dim=2, keepdim=True)
            neg, negatives = neg.squeeze(2), negatives.gather(2, hardest).squeeze(2)
            items = torch.cat([batch.positives, negatives.flatten()])
            if batch.negative_users is not None:
                users = torch.cat([batch.users, batch.negative_users])
        return pos, neg, users, items.flatten()

    def _model_for(self, batch: Batch | SharedBatch) -> Model:
        if isinstance(batch, SharedBatch) or batch.subgraph is None:
            return self.model
        return on_subgraph(self.model, batch.subgraph)

    def _layer_zero(self, batch: Batch | SharedBatch, users: Tensor, items: Tensor) -> list[Tensor]:
        if not self.tables:
            return list(encode(self._model_for(batch), self.graph, (users, items)))
        return [
            _penalised_rows(weight, nodes)
            for table in self.tables
            for nodes, weight in ((users, table.user), (items, table.item))
        ]


def _shared_nodes(batch: SharedBatch) -> tuple[Tensor, Tensor]:
    return batch.users, torch.cat([batch.positives.csr.columns.long(), batch.negatives.flatten()])


def _penalised_rows(table: Tensor, nodes: Tensor) -> Tensor:
    """Rows whose squares sum as those of ``table[nodes]`` do."""
    if not table.is_cpu:  # Counting waits for the device, and a sparse gradient is not captured.
        return take_rows(table, nodes)
    if len(nodes) >= len(table):
        counts = torch.bincount(nodes, minlength=len(table))
        return table * counts.to(table.dtype).sqrt().unsqueeze(1)
    # A sparse gradient adds into the main one in place, which saves two passes over the table.
    return F.embedding(nodes, table, sparse=True)
