"""How a model is trained."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from torch import Tensor

from pyg_rec._checks import check_choice, check_count, check_number
from pyg_rec.nn.inference import model_scorer
from pyg_rec.nn.losses import binary_loss, bpr_loss, softmax_loss, warp_loss
from pyg_rec.nn.model import Model
from pyg_rec.sampling.base import Sampler, traits_of
from pyg_rec.sampling.sampler import NegativeSampler
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.training.optimizers import (
    DEFAULT_BETAS,
    OptimizerChoice,
    check_optimizer,
    takes_option,
)

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Loss = Callable[[Tensor, Tensor], Tensor]
BatchLoss = Callable[[Model, "HeteroData", Any], Tensor]

LOSSES: dict[str, Loss] = {
    "bpr": bpr_loss,
    "binary": binary_loss,
    "ncf": partial(binary_loss, pooled=True),
    "softmax": softmax_loss,
    "warp": warp_loss,
}
_USUAL_SAMPLERS = {
    "ncf": NegativeSampler(4, by="pair"),
    # With one negative, these two are little more than BPR.
    "softmax": NegativeSampler(32),
    "warp": NegativeSampler(32),
}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The keywords that ``fit`` takes for anything trained by gradient.

    A subclass may define the method ``objective(self, model, graph, batch)``, which returns the
    whole loss of a batch, in place of the terms that ``loss`` and ``l2`` stand for. It gets
    whatever the sampler yields, on the model's device. ``extra_loss`` is still added.

    Args:
        loss: A function of ``(pos, neg)`` logits, or a name in ``LOSSES``. If this or another
            loss is a module, its parameters are trained in place.
        sampler: What draws the batches. By default, the loss's usual one.
        extra_loss: A further term, from ``(model, graph, batch)``.
        optimizer: ``"adam"``, ``"adamw"``, ``"sgd"``, ``"adagrad"`` or ``"rmsprop"``; or any class,
            ``partial`` or function, which is called as ``optimizer(parameters, lr=lr)``. One with
            an argument ``model`` also gets the module that holds those parameters.
        lr: The learning rate.
        anneal: The last share of ``epochs``, over which the rate falls in a line towards 0.
        betas: Adam's two decay rates.
        weight_decay: The optimizer's own, on all parameters. By default, the optimizer's default.
        l2: The weight of :func:`~pyg_rec.nn.l2_loss` on the batch's layer-0 vectors.
        batch_size: Positives in a step, labelled pairs for the ``"ncf"`` loss, or users for a
            ``UserSampler``. With that or a ``SharedSampler``, ``None`` is all of them.
        epochs: How many to train; with validation data, the most. ``None`` leaves it to validation.
        max_epochs: The most when ``epochs`` is ``None``.
        patience: Epochs without a better validation metric before a stop. By default 20, or more
            if those are under 1,000 steps.
    """

    loss: str | Loss = "bpr"
    sampler: Sampler | None = None
    extra_loss: BatchLoss | None = None
    optimizer: OptimizerChoice = "adam"
    lr: float = 1e-3
    anneal: float = 0.0
    betas: tuple[float, float] = DEFAULT_BETAS
    weight_decay: float | None = None
    l2: float = 1e-4
    batch_size: int | None = 2048
    epochs: int | None = None
    max_epochs: int = 1000
    patience: int | None = None
    # It is no field here, since a field's default would hide a subclass's method.
    objective = cast(Any, None)

    def __post_init__(self) -> None:
        if not callable(self.loss):
            check_choice("loss", self.loss, LOSSES)
        for name in ("sampler", "extra_loss", "objective"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise TypeError(f"{name} must be callable, got {getattr(self, name)!r}")
        if isinstance(self.sampler, type):
            raise TypeError(f"sampler must be an instance, such as {self.sampler.__name__}()")
        check_optimizer(self.optimizer)
        if self.weight_decay is not None:
            check_number("weight_decay", self.weight_decay, zero=True)
        check_number("lr", self.lr)
        check_number("l2", self.l2, zero=True)
        check_number("anneal", self.anneal, zero=True)
        if self.anneal > 1:
            raise ValueError(f"anneal is a share of the epochs, from 0 to 1, got {self.anneal}")
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ValueError(f"betas must be two numbers, such as (0.9, 0.999), got {self.betas!r}")
        for beta in self.betas:
            check_number("betas", beta, zero=True, below=1)
        traits = traits_of(self.batch_sampler())
        if self.batch_size is None and not traits.takes_whole_graph:
            raise ValueError(
                "batch_size=None takes the whole graph in each step, which only a SharedSampler "
                "or a UserSampler can; with another, give a batch_size and an lr that suits it"
            )
        check_count("max_epochs", self.max_epochs)
        for name in ("batch_size", "epochs", "patience"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.objective is not None:
            return
        if not traits.has_negatives:
            raise ValueError(
                f"a loss of (pos, neg) needs negatives, and {self.sampler} draws none; "
                "that sampler is for a model of your own with an objective"
            )
        if not traits.negatives_per_user and self.loss_name in ("bpr", "softmax", "warp"):
            raise ValueError(
                f"the {self.loss_name} loss compares a user's items, so it cannot use a sampler "
                "with by='pair'; use by='user' or by='edge'"
            )

    def scorer(self, model: Model, graph: "HeteroData") -> BaseScorer:
        """Return what ranks and serves for the model as it is now. It shares no tensor with it."""
        return model_scorer(model, graph)

    def unused_settings(self) -> dict[str, str]:
        """Return the settings that the others leave with no effect, each with the reason."""
        unused: dict[str, str] = {}
        if vars(self).get("objective") is not None:  # A method, unlike a keyword, may read them.
            unused |= dict.fromkeys(("loss", "l2"), "its objective gives the whole loss")
        for name in ("betas", "weight_decay"):
            if not takes_option(self.optimizer, name):
                unused[name] = "its optimizer has no such option, or was given its own"
        return unused

    @property
    def optimizer_options(self) -> dict[str, Any]:
        """The options that differ from their defaults, so that an optimizer keeps its own."""
        options: dict[str, Any] = {}
        if tuple(self.betas) != DEFAULT_BETAS:
            options["betas"] = tuple(map(float, self.betas))
        if self.weight_decay is not None:
            options["weight_decay"] = float(self.weight_decay)
        return options

    def lr_factor(self, epoch: int) -> float:
        """Return what ``anneal`` multiplies the rates by in an epoch, counted from 1."""
        left = 1 - (epoch - 1) / (self.epochs or self.max_epochs)
        return min(1.0, left / self.anneal)

    @property
    def batch_limit(self) -> int:
        return self.batch_size or sys.maxsize

    @property
    def loss_name(self) -> str | None:
        """Which of our losses this is, even when it was given as a function or a ``partial``."""
        if isinstance(self.loss, str):
            return self.loss
        function = getattr(self.loss, "func", self.loss)
        if function is binary_loss and getattr(self.loss, "keywords", {}).get("pooled"):
            return "ncf"
        return next((name for name, loss in LOSSES.items() if loss is function), None)

    def loss_function(self, num_items: int) -> Loss:
        loss = LOSSES[self.loss] if isinstance(self.loss, str) else self.loss
        if self.loss_name == "warp" and "num_items" not in getattr(loss, "keywords", {}):
            return partial(loss, num_items=num_items)  # type: ignore[call-arg]
        return loss

    def batch_sampler(self) -> Sampler:
        if self.sampler is not None:
            return self.sampler
        return _USUAL_SAMPLERS.get(self.loss_name or "", NegativeSampler())
