"""The encoders that were published with a dot product and BPR."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import graph_size
from pyg_rec.nn import DotDecoder, LightGCN, Model, Shallow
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
