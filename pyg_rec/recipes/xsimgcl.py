"""XSimGCL (Yu et al. 2023, arxiv.org/abs/2209.02544): contrastive learning on noisy layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._registry import register
from pyg_rec.data.graph import graph_size
from pyg_rec.nn import DotDecoder, LightGCN, Model, l2_loss
from pyg_rec.nn.adjacency import user_item_matrix
from pyg_rec.ops.product import spmm
from pyg_rec.ops.rows import Pair, take_rows
from pyg_rec.recipes.base import Space
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.sampling import Batch, NegativeSampler
from pyg_rec.sampling.base import Sampler

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SAMPLER = NegativeSampler(by="edge")
# The rows of logits, and of noise, that stay in a CPU's cache.
_CPU_BLOCK_ROWS, _CPU_NOISE_ROWS = 256, 4096


@register
@dataclass(frozen=True, kw_only=True)
class XSimGCLRecipe(GradientRecipe):
    """Train LightGCN with noise in its layers and a contrastive loss (XSimGCL).

    The paper is Yu et al., *XSimGCL: Towards Extremely Simple Graph Contrastive Learning for
    Recommendation*, TKDE 2023. One noisy forward pass feeds both the ranking loss and an InfoNCE
    loss between the output and one layer. For the training settings, run
    ``pyg-rec recipes xsimgcl``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
        num_layers: The number of propagation layers. The output is their mean, without layer 0.
        eps: The length of the random noise that training adds to each embedding in each layer.
        temperature: The temperature of the InfoNCE loss.
        contrast_weight: The weight of the InfoNCE loss, which the paper calls lambda.
        contrast_layer: The layer that is contrasted with the output. Layer 0 is the embedding
            tables.
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
        sampler: The sampler that draws the batches. It must give each positive its own negatives,
            with no ``hardest_of`` and no subgraph.
        l2: The weight of the L2 penalty on the output embeddings of a batch's users and positive
            items, as in the authors' code.
    """

    name: ClassVar[str] = "xsimgcl"
    can_distribute: ClassVar[bool] = False
    embedding_dim: int = 64
    num_layers: int = 3
    eps: float = 0.2
    temperature: float = 0.15
    contrast_weight: float = 0.2
    contrast_layer: int = 1
    init_std: float | None = None
    sampler: Sampler | None = _SAMPLER

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_layers", self.num_layers)
        check_number("eps", self.eps, zero=True)
        check_number("temperature", self.temperature)
        check_number("contrast_weight", self.contrast_weight, zero=True)
        check_count("contrast_layer", self.contrast_layer, minimum=0)
        if self.contrast_layer > self.num_layers:
            raise ValueError(
                f"contrast_layer must be at most num_layers={self.num_layers}, "
                f"got {self.contrast_layer}"
            )

    def search_space(self, graph: HeteroData) -> Space:
        weights = {"contrast_weight": (0.01, 1.0), "eps": (0.0, 0.5), "temperature": (0.1, 0.5)}
        return weights | {"lr": (1e-4, 3e-2)}

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        alpha = [0.0] + [1 / self.num_layers] * self.num_layers
        return Model(LightGCN(*shape, alpha=alpha, init_std=self.init_std), DotDecoder())

    def objective(self, model: Model, graph: HeteroData, batch: Batch) -> Tensor:
        _check_batch(batch)
        users, user_rows = batch.users.unique(return_inverse=True)
        candidates = torch.column_stack([batch.positives, batch.negatives])
        items, item_rows = candidates.unique(return_inverse=True)
        tables = model.get_submodule("encoder.embedding")(graph)
        (z_user, z_item), view = self._noisy_pass(graph, tables, (users, items))

        queries = take_rows(z_user, user_rows)
        keys = take_rows(z_item, item_rows.flatten()).unflatten(0, item_rows.shape)
        scores = (queries.unsqueeze(1) * keys).sum(2)
        ranking = self.loss_function(graph_size(graph)[1])(scores[:, 0], scores[:, 1:])
        positives = item_rows[:, 0].unique()
        contrast = _info_nce(z_user, view[0], self.temperature) + _info_nce(
            take_rows(z_item, positives), take_rows(view[1], positives), self.temperature
        )
        return ranking + self.contrast_weight * contrast + self.l2 * l2_loss(queries, keys[:, 0])

    def _noisy_pass(self, graph: HeteroData, x: Pair, nodes: Pair) -> tuple[Pair, Pair]:
        """Return the output and the contrasted layer, for these distinct users and items."""
        matrix, layers = user_item_matrix(graph, x[0].dtype), {}
        for depth in range(self.num_layers):
            if depth > 0 or self.contrast_layer == 0:
                layers[depth] = take_rows(x[0], nodes[0]), take_rows(x[1], nodes[1])
            rows = nodes if depth == self.num_layers - 1 else (None, None)
            x = spmm(matrix, x[1], rows[0]), spmm(matrix.t(), x[0], rows[1])
            for side in x:
                _add_noise_(side.detach(), self.eps)  # Its gradient is 0.
        layers[self.num_layers] = x
        sides = zip(*(layer for depth, layer in layers.items() if depth > 0), strict=True)
        z_user, z_item = (torch.stack(side).mean(0) for side in sides)
        return (z_user, z_item), layers[self.contrast_layer]


def _add_noise_(x: Tensor, eps: float) -> None:
    """Move each row by ``eps``, in a random direction that has the signs of the row."""
    for rows in x.split(_CPU_NOISE_ROWS if x.is_cpu else len(x)):
        # A draw gives eight uniform bytes. torch.rand would be slower than the propagation.
        draws = x.new_empty(-(-rows.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        noise = draws.view(torch.uint8)[: rows.numel()].view(rows.shape).to(x.dtype).add_(0.5)
        rows.addcmul_(noise.div_(noise.norm(dim=1, keepdim=True)), rows.sign(), value=eps)


def _info_nce(one: Tensor, other: Tensor, temperature: float) -> Tensor:
    """Return the mean cross-entropy of finding each row of ``one`` in ``other`` by its cosine."""
    queries, keys = F.normalize(one) / temperature, F.normalize(other)
    size = _CPU_BLOCK_ROWS if one.is_cpu else len(one)
    targets = torch.arange(len(one), device=one.device)
    terms = [
        F.cross_entropy(block @ keys.T, own, reduction="sum")
        for block, own in zip(queries.split(size), targets.split(size), strict=True)
    ]
    return torch.stack(terms).sum() / len(one)


def _check_batch(batch: object) -> None:
    if not (
        isinstance(batch, Batch)
        and batch.negative_users is None
        and batch.subgraph is None
        and batch.negatives.dim() < 3
        and batch.negatives.numel()
    ):
        raise ValueError(
            "xsimgcl needs a sampler that gives each positive its own negatives, with no "
            "hardest_of and no subgraph, such as NegativeSampler(by='edge')"
        )
