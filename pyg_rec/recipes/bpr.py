"""The encoders that were published with a dot product and BPR."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pyg_rec._registry import register
from pyg_rec.data.graph import graph_size
from pyg_rec.nn import NGCF, DotDecoder, LightGCN, MeanGNN, Model, Shallow
from pyg_rec.recipes.base import Space
from pyg_rec.recipes.gradient import GradientRecipe

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

WIDTHS = [32, 64, 128, 256]


@register
@dataclass(frozen=True, kw_only=True)
class MFRecipe(GradientRecipe):
    """Matrix factorisation with BPR."""

    name: ClassVar[str] = "mf"
    embedding_dim: int = 64
    init_std: float | None = 0.01
    l2: float = 1e-3

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"embedding_dim": WIDTHS}

    def build(self, graph: HeteroData) -> Model:
        encoder = Shallow(*graph_size(graph), self.embedding_dim, init_std=self.init_std)
        return Model(encoder, DotDecoder())


@register
@dataclass(frozen=True, kw_only=True)
class LightGCNRecipe(GradientRecipe):
    """LightGCN with the settings of He et al. (2020)."""

    name: ClassVar[str] = "lightgcn"
    embedding_dim: int = 64
    num_layers: int = 3
    alpha: float | Sequence[float] | None = None
    init_std: float | None = 0.1

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"embedding_dim": WIDTHS} | depths(self.alpha)

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        return Model(LightGCN(*shape, alpha=self.alpha, init_std=self.init_std), DotDecoder())


@register
@dataclass(frozen=True, kw_only=True)
class NGCFRecipe(GradientRecipe):
    """NGCF with the settings of Wang et al. (2019), and their code's bias and normalisation."""

    name: ClassVar[str] = "ngcf"
    embedding_dim: int = 64
    num_layers: int = 3
    negative_slope: float = 0.2
    bias: bool = True
    normalize_output: bool = True
    message_dropout: float = 0.1
    node_dropout: float = 0.0
    init_std: float | None = None
    lr: float = 1e-4
    l2: float = 1e-5
    batch_size: int | None = 1024
    max_epochs: int = 400

    def search_space(self, graph: HeteroData) -> Space:
        own = {"embedding_dim": WIDTHS[:3], "num_layers": (1, 4), "message_dropout": (0.0, 0.5)}
        return super().search_space(graph) | own

    def build(self, graph: HeteroData) -> Model:
        encoder = NGCF(
            *graph_size(graph),
            self.embedding_dim,
            self.num_layers,
            negative_slope=self.negative_slope,
            bias=self.bias,
            normalize_output=self.normalize_output,
            message_dropout=self.message_dropout,
            node_dropout=self.node_dropout,
            init_std=self.init_std,
        )
        return Model(encoder, DotDecoder())


@register
@dataclass(frozen=True, kw_only=True)
class MeanGNNRecipe(GradientRecipe):
    """The generic mean GNN, trained as LightGCN is."""

    name: ClassVar[str] = "mean-gnn"
    embedding_dim: int = 64
    num_layers: int = 2
    init_std: float | None = 0.1

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"embedding_dim": WIDTHS[:3], "num_layers": (1, 3)}

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        return Model(MeanGNN(*shape, init_std=self.init_std), DotDecoder())


def depths(alpha: object) -> Space:
    """The numbers of layers to search, unless a weight for each layer has fixed it."""
    return {} if isinstance(alpha, Sized) else {"num_layers": (1, 4)}
