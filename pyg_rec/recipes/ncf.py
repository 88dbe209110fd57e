"""The models of Neural Collaborative Filtering (He et al. 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar

from pyg_rec._checks import check_count, check_number
from pyg_rec._random import derived_seed, seeded
from pyg_rec._registry import register
from pyg_rec.data.graph import graph_size
from pyg_rec.nn import DotDecoder, GMFDecoder, MLPDecoder, Model, NeuMFDecoder, Shallow
from pyg_rec.recipes.base import Fitted, Space
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.training.loop import Run
from pyg_rec.training.loss_modules import restoring_losses
from pyg_rec.training.optimizers import OptimizerChoice
from pyg_rec.training.settings import Loss
from pyg_rec.training.stopping import BestSoFar

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_EPOCHS = 15
_WIDTHS, _TOWERS = [8, 16, 32, 64], [(32, 16, 8), (64, 32, 16), (128, 64, 32)]


@dataclass(frozen=True, kw_only=True)
class _NCFRecipe(GradientRecipe):
    """Hold the training settings of the paper, which all of its models share.

    Args:
        init_std: The standard deviation of the initial embeddings. ``None`` uses Xavier
            initialisation.
    """

    loss: str | Loss = "ncf"
    l2: float = 0.0
    batch_size: int | None = 256
    epochs: int | None = _EPOCHS
    init_std: float | None = 0.01

    def search_space(self, graph: HeteroData) -> Space:
        space: Space = {"lr": (1e-4, 1e-2), "l2": [0.0, 1e-5, 1e-4, 1e-3, 1e-2]}
        space |= {name: _WIDTHS for name in self.settings() if name.endswith("_dim")}
        return space | ({"hidden_dims": _TOWERS} if "hidden_dims" in self.settings() else {})

    def _tables(self, graph: HeteroData, width: int) -> Shallow:
        return Shallow(*graph_size(graph), width, init_std=self.init_std)


@register
@dataclass(frozen=True, kw_only=True)
class NCFMFRecipe(_NCFRecipe):
    """Train matrix factorisation with the loss and sampler of gmf, mlp and neumf.

    It is the dot-product baseline for the models of He et al., *Neural Collaborative Filtering*,
    WWW 2017. For the training settings, run ``pyg-rec recipes ncf-mf``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
    """

    name: ClassVar[str] = "ncf-mf"
    embedding_dim: int = 16

    def build(self, graph: HeteroData) -> Model:
        return Model(self._tables(graph, self.embedding_dim), DotDecoder())


@register
@dataclass(frozen=True, kw_only=True)
class GMFRecipe(_NCFRecipe):
    """Train generalised matrix factorisation (GMF), a dot product with learned weights.

    The paper is He et al., *Neural Collaborative Filtering*, WWW 2017. For the training settings,
    run ``pyg-rec recipes gmf``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
    """

    name: ClassVar[str] = "gmf"
    embedding_dim: int = 16

    def build(self, graph: HeteroData) -> Model:
        return Model(self._tables(graph, self.embedding_dim), GMFDecoder(self.embedding_dim))


@register
@dataclass(frozen=True, kw_only=True)
class MLPRecipe(_NCFRecipe):
    """Train a multilayer perceptron that scores a user's and an item's embeddings.

    The paper is He et al., *Neural Collaborative Filtering*, WWW 2017. For the training settings,
    run ``pyg-rec recipes mlp``.

    Args:
        embedding_dim: The size of each user's and each item's embedding.
        hidden_dims: The sizes of the MLP's hidden layers.
        dropout: The dropout rate on the input of each hidden layer.
    """

    name: ClassVar[str] = "mlp"
    embedding_dim: int = 32
    hidden_dims: Sequence[int] = (32, 16, 8)
    dropout: float = 0.0

    def build(self, graph: HeteroData) -> Model:
        decoder = MLPDecoder(self.embedding_dim, self.hidden_dims, dropout=self.dropout)
        return Model(self._tables(graph, self.embedding_dim), decoder)


@register
@dataclass(frozen=True, kw_only=True)
class NeuMFRecipe(_NCFRecipe):
    """Train NeuMF, which joins a GMF branch and an MLP branch in one output layer.

    The paper is He et al., *Neural Collaborative Filtering*, WWW 2017. For the training settings,
    run ``pyg-rec recipes neumf``.

    Args:
        gmf_dim: The size of the embeddings of the GMF branch.
        mlp_dim: The size of the embeddings of the MLP branch.
        hidden_dims: The sizes of the MLP's hidden layers.
        dropout: The dropout rate on the input of each hidden layer.
    """

    name: ClassVar[str] = "neumf"
    gmf_dim: int = 16
    mlp_dim: int = 32
    hidden_dims: Sequence[int] = (32, 16, 8)
    dropout: float = 0.0

    def build(self, graph: HeteroData) -> Model:
        decoder = NeuMFDecoder(self.gmf_dim, self.mlp_dim, self.hidden_dims, dropout=self.dropout)
        return Model(self._tables(graph, self.gmf_dim + self.mlp_dim), decoder)


@register
@dataclass(frozen=True, kw_only=True)
class PretrainedNeuMFRecipe(NeuMFRecipe):
    """Pre-train GMF and an MLP separately, then join them as NeuMF and fine-tune it.

    The paper is He et al., *Neural Collaborative Filtering*, WWW 2017. For the settings that it
    shares with ``neumf``, run ``pyg-rec recipes neumf-pretrained``.

    Args:
        optimizer: The optimizer for fine-tuning, as a name, such as ``"sgd"`` or ``"adam"``, or as
            a class. Pre-training always uses Adam.
        alpha: The weight of GMF's logit when the two models are joined, from 0 to 1. The MLP's
            logit gets the rest.
        pretrain_epochs: The number of epochs for which each of the two models is pre-trained.
            ``None`` uses ``epochs``, or 15 if that is ``None`` too.
    """

    name: ClassVar[str] = "neumf-pretrained"
    own_meanings: ClassVar[tuple[str, ...]] = ("alpha",)
    optimizer: OptimizerChoice = "sgd"
    alpha: float = 0.5
    pretrain_epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pretrain_epochs is not None:
            check_count("pretrain_epochs", self.pretrain_epochs)
        check_number("alpha", self.alpha, zero=True)
        if self.alpha > 1:
            raise ValueError(f"alpha must be between 0 and 1, got {self.alpha!r}")

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"alpha": (0.0, 1.0)}

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        unused = super().unused_arguments(has_val)
        unused.pop("betas", None)  # The branches train with Adam.
        return unused

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        epochs = self.pretrain_epochs or self.epochs or _EPOCHS
        shared = {field.name: getattr(self, field.name) for field in fields(_NCFRecipe)}
        shared |= {"optimizer": "adam", "epochs": epochs, "extra_loss": None}
        branches = (
            GMFRecipe(embedding_dim=self.gmf_dim, **shared),
            MLPRecipe(
                embedding_dim=self.mlp_dim,
                hidden_dims=self.hidden_dims,
                dropout=self.dropout,
                **shared,
            ),
        )
        pretraining = replace(run, validation=None, callback=None, best=BestSoFar())
        trained: list[Any] = []
        for stage, branch in enumerate(branches):
            with restoring_losses(branch):
                seed = derived_seed(run.seed, stage)
                trained.append(branch.fit(graph, replace(pretraining, seed=seed)).model)
        gmf, mlp = trained
        with seeded(run.seed):  # Both constructors touch the global random generator.
            model = Model(
                Shallow.concat(gmf.encoder, mlp.encoder),
                NeuMFDecoder.from_pretrained(gmf.decoder, mlp.decoder, self.alpha),
            )
        return replace(self, pretrain_epochs=epochs).train(model, graph, run)
