"""The loss of one batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_rec.data.graph import ITEM
from pyg_rec.nn.model import Model, encode, pair_index, score_items
from pyg_rec.nn.subgraph_model import on_subgraph
from pyg_rec.ops.rows import Pair, take_rows
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training.l2_penalty import RowDecay, can_decay
from pyg_rec.training.loss_modules import with_losses
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.shared_objective import as_batch, shared_loss, shared_vectors

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class Objective:
    """The ranking loss and the L2 term, or the settings' own objective; and the extra term."""

    def __init__(self, model: Model, graph: HeteroData, settings: TrainingSettings) -> None:
        self.model, self.graph, self.settings = model, graph, settings
        self.loss = settings.loss_function(graph[ITEM].num_nodes)
        parts: list[Any] = list(model.encoder.modules())
        self.tables = [part for part in parts if hasattr(type(part), "_l2_tables")]
        self.trained = with_losses(model, settings)
        self._parameters = list(self.trained.parameters())
        self._model_got_gradient = settings.objective is None
        self._decay: RowDecay | None = None
        self._one: Tensor | None = None  # The gradient of the loss, kept to save a kernel launch.

    def __call__(self, batch: Any) -> Tensor:
        """Return the whole loss. Its gradient needs :meth:`backward`."""
        settings = self.settings
        if settings.objective is None:
            loss = self._ranking_and_l2(batch)
        else:
            loss = settings.objective(self._model_for(batch), self.graph, _public(batch))
        if settings.extra_loss is not None:
            loss = loss + settings.extra_loss(self.model, self.graph, _public(batch))
        if not isinstance(loss, Tensor) or loss.dim() != 0:
            raise ValueError(f"the loss must be a tensor of one number, got {loss!r:.80}")
        return loss

    def _ranking_and_l2(self, batch: Batch | SharedBatch) -> Tensor:
        if isinstance(batch, Batch):
            pos, neg, *nodes = self._scores(batch)
            loss = self.loss(pos, neg)
        elif isinstance(batch, SharedBatch):
            loss = self.shared_term(batch)
        else:
            raise TypeError(
                f"a sampler must yield pyg_rec.sampling.Batch objects, got {type(batch).__name__}"
            )
        if not self.settings.l2:
            return loss
        users, items = nodes if isinstance(batch, Batch) else _shared_nodes(batch)
        weight = self.settings.l2 / max(users.size(0), 1)
        return torch.add(loss, self.squares(batch, (users, items), weight), alpha=weight / 2)

    def backward(self, loss: Tensor) -> None:
        """Give the parameters their dense gradients of the latest loss."""
        decay, self._decay = self._decay, None
        if loss.requires_grad or (decay is None and self._model_got_gradient):
            if self._one is None or self._one.dtype != loss.dtype:
                self._one = torch.ones_like(loss)
            loss.backward(self._one)
        for parameter in self._parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.to_dense()
        if decay is not None:
            decay.add_to_gradients()
        if not self._model_got_gradient:
            self._model_got_gradient = any(
                part.grad is not None for part in self.model.parameters()
            )
        if not self._model_got_gradient:
            raise ValueError(
                "the objective gave the model no gradient; compute the loss from the objective's "
                "model argument and not from an outer variable, since tune, compare and update "
                "train a copy of your model"
            )

    def clear_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def score(self, batch: Batch, users: Tensor, items: Tensor) -> Tensor:
        """Return logits in the shape of ``items``. A step asks for all of its own in one call."""
        model = self._model_for(batch)
        if model._compiled_call_impl is not None:  # Only its own call runs what was compiled.
            return model(self.graph, pair_index(users, items)).view(items.shape)
        return score_items(model, self.graph, users, items)

    def shared_term(self, batch: SharedBatch) -> Tensor:
        """Return the ranking loss of a batch whose negatives are shared."""
        z = shared_vectors(self.model, self.graph, batch)
        return shared_loss(self.model.decoder, self.settings, batch, z)

    def squares(self, batch: Batch | SharedBatch, nodes: Pair, weight: float) -> Tensor:
        """Return the squared norm of these nodes' layer 0. The loss adds it times weight / 2."""
        parts = [
            (table, side)
            for tables in self.tables
            for table, side in zip(tables._l2_tables(), nodes, strict=True)
        ]
        if not parts:
            rows = list(encode(self._model_for(batch), self.graph, nodes))
        elif all(can_decay(table) for table, _ in parts):
            self._decay = RowDecay(parts, weight)
            return self._decay.squares
        else:
            rows = [take_rows(*part) for part in parts]
        return torch.stack([part.square().sum() for part in rows]).sum()

    def _scores(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the logits of positives and negatives, from one pass, and their nodes."""
        users, negatives = batch.users, batch.negatives
        if batch.negative_users is None:
            columns = negatives if negatives.dim() == 2 else negatives.reshape(len(users), -1)
            items = torch.cat([batch.positives.unsqueeze(1), columns], dim=1)
            pos, neg = self.score(batch, users, items).split([1, columns.size(1)], dim=1)
            pos = pos.squeeze(1)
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
        if neg.shape != negatives.shape:
            neg = neg.reshape(negatives.shape)
        if negatives.dim() == 3:
            neg, hardest = neg.max(dim=2, keepdim=True)
            neg, negatives = neg.squeeze(2), negatives.gather(2, hardest).squeeze(2)
            items = torch.cat([batch.positives, negatives.flatten()])
            if batch.negative_users is not None:
                users = torch.cat([batch.users, batch.negative_users])
        return pos, neg, users, items.flatten()

    def _model_for(self, batch: object) -> Model:
        if not isinstance(batch, Batch) or batch.subgraph is None:
            return self.model
        return on_subgraph(self.model, batch.subgraph)


def _public(batch: Any) -> Any:
    """Return the batch as the user's code gets it. The form of a shared one is private."""
    return as_batch(batch) if isinstance(batch, SharedBatch) else batch


def _shared_nodes(batch: SharedBatch) -> tuple[Tensor, Tensor]:
    return batch.users, torch.cat([batch.positives.csr.columns.long(), batch.negatives.flatten()])
