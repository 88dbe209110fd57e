"""Mult-VAE (Liang et al. 2018, arxiv.org/abs/1802.05814): an autoencoder of users' histories."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_number
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, graph_size, with_edge_index
from pyg_rec.data.matrices import seen_matrix_on
from pyg_rec.nn import DotDecoder, Model
from pyg_rec.nn.base import Encoder
from pyg_rec.nn.encoders.shallow import take_nodes
from pyg_rec.ops.full_softmax import full_softmax
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.product import product, spmm
from pyg_rec.ops.rows import Pair
from pyg_rec.recipes.base import NOT_A_SETTING, Space
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.sampling.base import Sampler
from pyg_rec.sampling.users import UserBatch, UserSampler
from pyg_rec.scoring.base import Context
from pyg_rec.scoring.dot import DotScorer, stored_embeddings
from pyg_rec.scoring.histories import Histories
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats
from pyg_rec.training.loop import Run
from pyg_rec.training.settings import Loss

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SAMPLER = UserSampler()
_PATH_POINTS = 64


@register
class MultVAE(Encoder):
    """The whole autoencoder, as an encoder for a dot product.

    A user's vector is the last hidden layer and a 1. An item's is its output weights and its bias.
    No parameter belongs to a user.
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        embedding_dim: int = 600,
        latent_dim: int = 200,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.embedding_dim, self.latent_dim, self.dropout = embedding_dim, latent_dim, dropout
        self.item_in = nn.Parameter(on_huge_pages(torch.empty(num_items, embedding_dim)))
        self.hidden_bias = nn.Parameter(torch.empty(embedding_dim))
        self.mean = nn.Linear(embedding_dim, latent_dim)
        self.log_variance = nn.Linear(embedding_dim, latent_dim)
        self.expand = nn.Linear(latent_dim, embedding_dim)
        self.item_out = nn.Parameter(on_huge_pages(torch.empty(num_items, embedding_dim)))
        self.item_bias = nn.Parameter(torch.empty(num_items))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start all learned weights afresh."""
        for weight in self.parameters():
            (nn.init.xavier_normal_ if weight.dim() == 2 else nn.init.zeros_)(weight)

    def node_tables(self) -> dict[str, str]:
        return dict.fromkeys(("item_in", "item_out", "item_bias"), ITEM)

    def forward(self, graph: HeteroData, nodes: Pair | None = None) -> Pair:
        """Return all vectors, or only those of ``nodes``: (user indices, item indices)."""
        rows = seen_matrix_on(with_edge_index(graph), self.item_in.device)
        if nodes is not None:
            users = torch.arange(rows.shape[0], device=rows.device)
            users, _ = take_nodes((users, self.item_bias), nodes)  # It checks the indices.
            rows = rows.take_rows(users)
        items = slice(None) if nodes is None else nodes[1]
        z_item = torch.column_stack([self.item_out[items], self.item_bias[items]])
        return F.pad(self.encode(rows)[0], (0, 1), value=1), z_item

    def encode(self, rows: SparseMatrix) -> Pair:
        """Return each history's last hidden layer, and the KL divergence of its latent code."""
        inputs = _unit_rows(rows)
        inputs = inputs.with_values(F.dropout(inputs.csr.values, self.dropout, self.training))
        hidden = (spmm(inputs, self.item_in) + self.hidden_bias).tanh()
        code, log_variance = self.mean(hidden), self.log_variance(hidden)
        divergence = (code.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        if self.training:
            code = code + torch.randn_like(code) * (log_variance / 2).exp()
        return self.expand(code).tanh(), divergence


class Layers(NamedTuple):
    """Map a history to its embedding. Without sampling noise, the two middle layers merge."""

    first: Tensor
    first_bias: Tensor
    second: Tensor
    second_bias: Tensor

    def activations(self, inputs: Tensor) -> Pair:
        """Return both hidden layers, from histories that have been multiplied by ``first``."""
        hidden = (inputs + self.first_bias).tanh()
        return hidden, torch.addmm(self.second_bias, hidden, self.second).tanh()


@register
class MultVAEScorer(DotScorer):
    """A dot product that finds any history's vector with the trained encoder."""

    kind: ClassVar[str] = "multvae"

    def __init__(self, z_user: Tensor, z_item: Tensor, layers: Layers) -> None:
        super().__init__(z_user, z_item)
        self.layers = layers  # On the CPU, since a request brings few histories.

    def state(self) -> Tree:
        return super().state() | self.layers._asdict()

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> MultVAEScorer:
        z_user, z_item = stored_embeddings(state, context)
        width = z_item.size(1) - 1
        shapes = (len(z_item), width), (width,), (width, width), (width,)
        layers = (
            checked_floats(f"its layer {name}", state[name], shape, torch.float32)
            for name, shape in zip(Layers._fields, shapes, strict=True)
        )
        return cls(z_user, z_item, Layers(*layers))

    def for_histories(self, histories: Histories) -> DotScorer:
        _, hidden = self.layers.activations(product(_unit_rows(histories.rows), self.layers.first))
        return self.with_users(F.pad(hidden, (0, 1), value=1))

    def _estimated_terms(self, row: SparseMatrix, item: int) -> tuple[Tensor, float]:
        """Integrate the gradient from an empty history to this one (Sundararajan et al. 2017)."""
        (_, items, inputs), layers = _unit_rows(row).csr, self.layers
        shifts, target = inputs[:, None] * layers.first[items], self.z_item[item].float().cpu()
        along = (torch.arange(_PATH_POINTS).to(shifts)[:, None] + 0.5) / _PATH_POINTS
        first, second = layers.activations(along * shifts.sum(0))
        slopes = (1 - first.square()) * (((1 - second.square()) * target[:-1]) @ layers.second.T)
        _, empty = layers.activations(torch.zeros_like(first[:1]))
        return shifts @ slopes.mean(0), float(empty[0] @ target[:-1] + target[-1])


@register
@dataclass(frozen=True, kw_only=True)
class MultVAERecipe(GradientRecipe):
    """Train Mult-VAE, a variational autoencoder of each user's history.

    The paper is Liang et al., *Variational Autoencoders for Collaborative Filtering*, WWW 2018. Its
    loss is a softmax over all items, so there is no ``loss`` or ``l2`` to set. For the training
    settings, run ``pyg-rec recipes multvae``.

    Args:
        embedding_dim: The size of the hidden layer of the encoder, and of the decoder.
        latent_dim: The size of the latent code between the encoder and the decoder.
        dropout: The share of a history's items that each training step hides from the encoder.
        beta: The weight of the KL divergence in the loss. It is constant, while the paper raises it
            from 0 during training.
        sampler: The sampler that draws the batches. It must yield whole histories, as
            ``UserSampler`` does.
        batch_size: The number of users in a step. ``None`` takes all users in each step.
    """

    name: ClassVar[str] = "multvae"
    can_distribute: ClassVar[bool] = False
    own_meanings: ClassVar[tuple[str, ...]] = ("beta", "dropout", "batch_size")
    embedding_dim: int = 600
    latent_dim: int = 200
    dropout: float = 0.5
    beta: float = 0.2
    sampler: Sampler | None = _SAMPLER
    batch_size: int | None = 500
    max_epochs: int = 200
    loss: str | Loss = field(default=GradientRecipe.loss, repr=False, metadata=NOT_A_SETTING)
    l2: float = field(default=GradientRecipe.l2, repr=False, metadata=NOT_A_SETTING)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("embedding_dim", self.embedding_dim)
        check_count("latent_dim", self.latent_dim)
        check_number("dropout", self.dropout, zero=True, below=1)
        check_number("beta", self.beta, zero=True)

    def search_space(self, graph: HeteroData) -> Space:
        return {"lr": (3e-4, 1e-2), "dropout": (0.0, 0.8), "beta": (0.0, 1.0)}

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        super().check_memory(graph, run)
        users, items = graph_size(graph)
        count = min(self.batch_limit, users)
        job = f"the softmax of {count:,} users over {items:,} items"
        require_memory(4 * count * items, job, "lower batch_size", run.device)

    def build(self, graph: HeteroData) -> Model:
        encoder = MultVAE(*graph_size(graph), self.embedding_dim, self.latent_dim, self.dropout)
        return Model(encoder, DotDecoder())

    def objective(self, model: Model, graph: HeteroData, batch: UserBatch) -> Tensor:
        if not isinstance(batch, UserBatch):
            raise ValueError("multvae needs a sampler of whole histories, such as UserSampler()")
        vae, users, wanted = cast(MultVAE, model.encoder), batch.users, batch.histories
        hidden, divergence = vae.encode(seen_matrix_on(graph, users.device).take_rows(users))
        csr = Csr(wanted.crow_indices(), wanted.col_indices(), wanted.values())
        targets = SparseMatrix(csr, (len(users), wanted.size(1)))
        reconstruction = full_softmax(hidden, vae.item_out, vae.item_bias, targets)
        return reconstruction / len(users) + self.beta * divergence.mean()

    @torch.no_grad()
    def scorer(self, model: Model, graph: HeteroData) -> MultVAEScorer:
        vae, vectors = cast(MultVAE, model.encoder), cast(DotScorer, super().scorer(model, graph))
        middle = (vae.expand.weight @ vae.mean.weight).T.contiguous(), vae.expand(vae.mean.bias)
        parts = vae.item_in, vae.hidden_bias, *middle
        layers = Layers(*(part.to("cpu", torch.float32, copy=True) for part in parts))
        return MultVAEScorer(vectors.z_user, vectors.z_item, layers)


def _unit_rows(rows: SparseMatrix) -> SparseMatrix:
    owners, weights = rows.indices()[0], rows.csr.values.double()  # Squares may overflow float32.
    lengths = weights.new_zeros(rows.shape[0]).index_add_(0, owners, weights.square()).sqrt()
    return rows.with_values((weights / lengths.where(lengths > 0, 1)[owners]).float())
