"""The encoders that were published with a dot product and BPR."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import graph_size
from pyg_rec.nn import NGCF, DotDecoder, LightGCN, MeanGNN, Model, Shallow
from pyg_rec.recipes.gradient import GradientRecipe


@dataclass(frozen=True, kw_only=True)
class MFRecipe(GradientRecipe):
    """Matrix factorisation with BPR."""

    name: ClassVar[str] = "mf"
    embedding_dim: int = 64
    init_std: float | None = 0.01
    l2: float = 1e-3

    def build(self, graph: HeteroData) -> Model:
        encoder = Shallow(*graph_size(graph), self.embedding_dim, init_std=self.init_std)
        return Model(encoder, DotDecoder())


@dataclass(frozen=True, kw_only=True)
class LightGCNRecipe(GradientRecipe):
    """LightGCN with the settings of He et al. (2020)."""

    name: ClassVar[str] = "lightgcn"
    embedding_dim: int = 64
    num_layers: int = 3
    alpha: Sequence[float] | None = None
    init_std: float | None = 0.1

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        return Model(LightGCN(*shape, alpha=self.alpha, init_std=self.init_std), DotDecoder())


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


@dataclass(frozen=True, kw_only=True)
class MeanGNNRecipe(GradientRecipe):
    """The generic mean GNN, trained as LightGCN is."""

    name: ClassVar[str] = "mean-gnn"
    embedding_dim: int = 64
    num_layers: int = 2
    init_std: float | None = 0.1

    def build(self, graph: HeteroData) -> Model:
        shape = *graph_size(graph), self.embedding_dim, self.num_layers
        return Model(MeanGNN(*shape, init_std=self.init_std), DotDecoder())
