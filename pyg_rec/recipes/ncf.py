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
    """A dot product, trained as gmf, mlp and neumf are."""

    name: ClassVar[str] = "ncf-mf"
    embedding_dim: int = 16

    def build(self, graph: HeteroData) -> Model:
        return Model(self._tables(graph, self.embedding_dim), DotDecoder())


@register
@dataclass(frozen=True, kw_only=True)
class GMFRecipe(_NCFRecipe):
    """Generalised matrix factorisation (He et al. 2017), a dot product with learned weights."""

    name: ClassVar[str] = "gmf"
    embedding_dim: int = 16

    def build(self, graph: HeteroData) -> Model:
        return Model(self._tables(graph, self.embedding_dim), GMFDecoder(self.embedding_dim))


@register
@dataclass(frozen=True, kw_only=True)
class MLPRecipe(_NCFRecipe):
    """An MLP over the user's and the item's embeddings (He et al. 2017)."""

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
    """NeuMF (He et al. 2017), which joins GMF and an MLP."""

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
    """GMF and an MLP trained apart with Adam, mixed by ``alpha``, and fine-tuned with SGD.

    Each branch trains for ``pretrain_epochs``, by default as many as ``epochs``.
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
        apart = replace(run, validation=None, callback=None, best=BestSoFar())
        trained: list[Any] = []
        for stage, branch in enumerate(branches):
            with restoring_losses(branch):
                seed = derived_seed(run.seed, stage)
                trained.append(branch.fit(graph, replace(apart, seed=seed)).model)
        gmf, mlp = trained
        with seeded(run.seed):  # They put the global generator back, which another fit may have.
            model = Model(
                Shallow.concat(gmf.encoder, mlp.encoder),
                NeuMFDecoder.from_pretrained(gmf.decoder, mlp.decoder, self.alpha),
            )
        return replace(self, pretrain_epochs=epochs).train(model, graph, run)
