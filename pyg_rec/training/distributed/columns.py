"""Each rank trains its own columns of the embedding tables.

LightGCN's diffusion treats each column alone, and a dot product is a sum over columns. So a rank
needs no other's weights, gradients or Adam state: only the sum of their partial scores.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pyg_rec.data.graph import USER
from pyg_rec.nn import DotDecoder, LightGCN, Model, Shallow
from pyg_rec.nn.decoders.cosine import CosineDecoder
from pyg_rec.nn.encoders.layers import can_fuse
from pyg_rec.nn.encoders.shallow import Pair
from pyg_rec.nn.hooks import is_watched
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch, SharedSampler
from pyg_rec.training.distributed.agreement import DistributedObjective
from pyg_rec.training.distributed.collectives import joined_columns, own_columns, summed, whole_rows
from pyg_rec.training.distributed.process_group import Group
from pyg_rec.training.loss_modules import loss_modules
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.shared_objective import shared_loss, shared_vectors

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def columns_are_apart(
    model: Model, graph: HeteroData, settings: TrainingSettings, group: Group
) -> bool:
    """Return whether a step treats each embedding column alone, and each rank can get a column."""
    from pyg_rec.nn.conv import LightGCNConv

    table = model.encoder
    if type(table) is LightGCN and can_fuse(table.convs, LightGCNConv, graph):
        table = table.embedding
    joins_vectors = type(settings.batch_sampler()) is SharedSampler
    return (
        type(table) is Shallow
        and type(model.decoder) in ((DotDecoder, CosineDecoder) if joins_vectors else (DotDecoder,))
        and isinstance(settings.optimizer, str)
        and not loss_modules(settings).state_dict()
        and settings.objective is None
        and settings.extra_loss is None
        and set(model.parameters()) == {table.user, table.item}
        and not any(map(is_watched, model.modules()))
        and table.user is not table.item
        and table.user.size(1) == table.item.size(1) >= group.size
    )


class Columns:
    """Within ``with``, the model's tables are narrow ones, of this rank's columns alone.

    An optimizer that is made meanwhile has state for those alone. In eval mode the encoder still
    returns whole vectors, so all ranks must call it together.
    """

    def __init__(self, model: Model, group: Group) -> None:
        self._encoder, self.group = model.encoder, group
        (self._holder,) = (part for part in model.modules() if type(part) is Shallow)
        self._wide = dict(self._holder.named_parameters())
        self._narrow = {side: nn.Parameter() for side in self._wide}
        self.names = {name for name, _ in model.named_parameters()}
        self.width = self._holder.user.size(1)

    def __enter__(self) -> None:
        for side, wide in self._wide.items():
            narrow = self._narrow[side]
            narrow.data = own_columns(wide.data, self.group)
            setattr(self._holder, side, narrow.requires_grad_(wide.requires_grad))
            wide.grad, wide.data = None, wide.data.new_empty(0)
        self._hook = self._encoder.register_forward_hook(self._join_in_eval_mode)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._holder.user is self._wide[USER]:  # A failure within `whole` has lost nothing.
            return
        self._hook.remove()
        for side, wide in self._wide.items():
            narrow = self._narrow[side]
            part, narrow.data = narrow.data, narrow.data.new_empty(0)
            wide.data = self.joined(part) if failure is None else self._with_gaps(part)
            setattr(self._holder, side, wide)

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Give the model its full tables within ``with``. Changes to the weights are kept."""
        self.__exit__(None)
        yield
        self.__enter__()

    def joined(self, part: Tensor) -> Tensor:
        return joined_columns(part, self.group, self.width)

    def _join_in_eval_mode(self, encoder: nn.Module, _: object, z: Pair) -> Pair:
        return z if encoder.training else (self.joined(z[0]), self.joined(z[1]))

    def _with_gaps(self, part: Tensor) -> Tensor:
        """After a failure the other ranks may not answer, but a model must get its shape back."""
        whole = part.new_full((len(part), self.width), torch.nan)
        whole[:, self.group.share(self.width)] = part
        return whole


class ColumnObjective(DistributedObjective):
    def __init__(
        self, model: Model, graph: HeteroData, settings: TrainingSettings, columns: Columns
    ) -> None:
        super().__init__(model, graph, settings, columns.group)
        self._width = columns.width

    def score(self, batch: Batch, users: Tensor, items: Tensor) -> Tensor:
        return summed(super().score(batch, users, items), self.group)

    def shared_term(self, batch: SharedBatch) -> Tensor:
        """Exchange embeddings and not scores, since this batch has far more scores."""
        group, (z_user, z_item) = self.group, shared_vectors(self.model, self.graph, batch)
        shares = [group.share(len(z_user), rank) for rank in range(group.size)]
        z = (
            whole_rows(z_user, group, self._width, shares),
            whole_rows(z_item, group, self._width, [slice(None)] * group.size),
        )
        part = shared_loss(self.model.decoder, self.settings, batch, z, shares[group.rank])
        return summed(part, group)

    def squares(self, batch: Batch | SharedBatch, nodes: Pair, weight: float) -> Tensor:
        return summed(super().squares(batch, nodes, weight), self.group)
