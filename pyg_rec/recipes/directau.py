"""DirectAU (Wang et al. 2022, arxiv.org/abs/2206.12811): alignment and uniformity as the loss."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_number
from pyg_rec._registry import register
from pyg_rec.data.graph import graph_size
from pyg_rec.nn import DotDecoder, LightGCN, Model, l2_loss
from pyg_rec.recipes.base import NOT_A_SETTING, Space
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.sampling import Batch, NegativeSampler
from pyg_rec.sampling.base import Sampler
from pyg_rec.training.settings import Loss

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SAMPLER = NegativeSampler(0, by="edge")
_CPU_BLOCK_ROWS = 256  # A block of cosines stays in cache.


@register
@dataclass(frozen=True, kw_only=True)
class DirectAURecipe(GradientRecipe):
    """Train LightGCN for alignment and uniformity, with no negative samples (DirectAU).

    The paper is Wang et al., *Towards Representation Alignment and Uniformity in Collaborative
    Filtering*, KDD 2022. Alignment pulls each user towards their items, and uniformity spreads the
    embeddings over the unit sphere. As in SELFRec, items are ranked by the dot product of the
    unnormalised embeddings. For the training settings, run ``pyg-rec recipes directau``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
        num_layers: The number of propagation layers. With 0, the encoder is matrix factorisation.
        gamma: The weight of the uniformity loss, where the alignment loss has weight 1.
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
        sampler: The sampler that draws the batches. Only its positive pairs are used.
        l2: The weight of the L2 penalty on the output embeddings of a batch's users and positive
            items, as in SELFRec.
    """

    name: ClassVar[str] = "directau"
    can_distribute: ClassVar[bool] = False
    embedding_dim: int = 64
    num_layers: int = 3
    gamma: float = 2.0
    init_std: float | None = None
    sampler: Sampler | None = _SAMPLER
    loss: str | Loss = field(default=GradientRecipe.loss, repr=False, metadata=NOT_A_SETTING)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("gamma", self.gamma, zero=True)

    def search_space(self, graph: HeteroData) -> Space:
        return {"gamma": (0.1, 10.0), "num_layers": (0, 3), "lr": (1e-4, 3e-2)}

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        return Model(LightGCN(*shape, init_std=self.init_std), DotDecoder())

    def objective(self, model: Model, graph: HeteroData, batch: Batch) -> Tensor:
        if not isinstance(batch, Batch) or batch.negative_users is not None:
            raise ValueError(
                "directau needs a sampler of positive pairs, such as NegativeSampler(0, by='edge')"
            )
        z = model.encoder(graph, nodes=(batch.users, batch.positives))
        users, items = map(F.normalize, z)
        alignment = (users - items).square().sum(1).mean()
        uniformity = (_uniformity(users) + _uniformity(items)) / 2
        return alignment + self.gamma * uniformity + self.l2 * l2_loss(*z)


def _uniformity(x: Tensor) -> Tensor:
    """Return the log of the mean of ``exp(-2 |a - b|^2)`` over all pairs of these unit rows."""
    count = len(x)
    if count == 1:
        return x.new_zeros(())
    # The exponent is 4 a.b - 4, and each pair is needed once: the triangle above the diagonal.
    size = _CPU_BLOCK_ROWS if x.is_cpu else count
    sums = [
        (4 * x[start : start + size] @ x[start:].T).exp().triu(1).sum()
        for start in range(0, count, size)
    ]
    return (torch.stack(sums).sum() / (count * (count - 1) / 2)).log() - 4
