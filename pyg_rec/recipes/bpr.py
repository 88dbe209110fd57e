"""The recipes that train an encoder and a dot product with the BPR loss."""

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
    """Train matrix factorisation with the BPR ranking loss.

    The paper is Rendle et al., *BPR: Bayesian Personalized Ranking from Implicit Feedback*, UAI
    2009. For the training settings, run ``pyg-rec recipes mf``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
    """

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
    """Train LightGCN, which smooths embeddings over the graph, with its paper's settings.

    The paper is He et al., *LightGCN: Simplifying and Powering Graph Convolution Network for
    Recommendation*, SIGIR 2020. For the training settings, run ``pyg-rec recipes lightgcn``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
        num_layers: The number of propagation layers. With 0, the model is matrix factorisation.
        alpha: The weight of each layer in the final embedding: ``num_layers + 1`` numbers that
            start with layer 0, or one number for all layers. ``None`` takes the mean of the layers.
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
    """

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
    """Train NGCF, a graph network with learned layers, with its paper's settings.

    The paper is Wang et al., *Neural Graph Collaborative Filtering*, SIGIR 2019. ``bias`` and
    ``normalize_output`` are on, as in the authors' code, which gave the published figures. For the
    training settings, run ``pyg-rec recipes ngcf``.

    Args:
        embedding_dim: The size of the embeddings in each layer. The output concatenates all layers.
        num_layers: The number of propagation layers.
        negative_slope: The slope of each layer's LeakyReLU for negative inputs.
        bias: Whether the layers' linear maps have a bias.
        normalize_output: Whether each layer is scaled to unit length before it joins the output.
        message_dropout: The dropout rate on each layer's output.
        node_dropout: The share of nodes whose outgoing messages are dropped in each layer during
            training.
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
    """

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
    """Train a generic graph network that averages each node's neighbours, with BPR.

    Its training settings are those of ``lightgcn``. To see them, run ``pyg-rec recipes mean-gnn``.

    Args:
        embedding_dim: The size of the embeddings in each layer. The output is the last layer.
        num_layers: The number of message-passing layers.
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
    """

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
    """Return the range of ``num_layers`` to search, unless a list of layer weights fixes it."""
    return {} if isinstance(alpha, Sized) else {"num_layers": (1, 4)}
