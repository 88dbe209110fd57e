"""Each rank holds the whole model and scores its share of a batch: ``DistributedDataParallel``.

The scores, a few numbers for each row, are put together before the loss is taken. So any loss,
whether or not it is a mean over rows, has the gradient that one process would find.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pyg_rec.nn.model import Model
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training.distributed.agreement import DistributedObjective
from pyg_rec.training.distributed.collectives import summed
from pyg_rec.training.distributed.process_group import Group
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.shared_objective import shared_loss, shared_vectors

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class ReplicaObjective(DistributedObjective):
    def __init__(
        self, model: Model, graph: HeteroData, settings: TrainingSettings, group: Group
    ) -> None:
        super().__init__(model, graph, settings, group)
        self._parallel = DistributedDataParallel(
            _Step(self.trained),
            process_group=group.handle,
            init_sync=False,
            find_unused_parameters=True,
        )
        self._parallel.broadcast_buffers = False  # The keyword's name depends on torch's version.

    def __call__(self, batch: Batch | SharedBatch) -> Tensor:
        whole_loss = super().__call__
        return self._parallel(lambda: whole_loss(batch))

    def score(self, batch: Batch, users: Tensor, items: Tensor) -> Tensor:
        if len(users) < 2 * self.group.size:  # BatchNorm, for one, cannot train on a single row.
            return super().score(batch, users, items)
        rows = self.group.share(len(users))
        own = super().score(batch, users[rows], items[rows])
        scores = own.new_zeros(items.shape)
        scores[rows] = own
        return self._summed(scores)

    def shared_term(self, batch: SharedBatch) -> Tensor:
        z_user, z_item = shared_vectors(self.model, self.graph, batch)
        rows = self.group.share(len(z_user))
        z = z_user[rows], z_item
        return self._summed(shared_loss(self.model.decoder, self.settings, batch, z, rows))

    def _summed(self, part: Tensor) -> Tensor:
        """DDP takes the mean of the ranks' gradients, and those of parts must add up."""
        return summed(part, self.group, gradient_scale=self.group.size)


class _Step(nn.Module):
    """DDP must see all that a step computes as one ``forward``."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        # A step may leave layers out. DDP warns if it is told to look for those and finds none.
        self.unused = nn.Parameter(next(model.parameters()).new_zeros(1, dtype=torch.float32))

    def forward(self, compute_loss: Callable[[], Tensor]) -> Tensor:
        return compute_loss()
