"""The settings of gradient training: the loss, the sampler, the optimizer and the epochs."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from torch import Tensor

from pyg_rec._checks import check_choice, check_count, check_number
from pyg_rec._hints import HeteroData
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

Loss = Callable[[Tensor, Tensor], Tensor]
BatchLoss = Callable[[Model, HeteroData, Any], Tensor]

LOSSES: dict[str, Loss] = {
    "bpr": bpr_loss,
    "binary": binary_loss,
    "ncf": partial(binary_loss, pooled=True),
    "softmax": softmax_loss,
    "warp": warp_loss,
}
_DEFAULT_SAMPLERS = {
    "ncf": NegativeSampler(4, by="pair"),
    # With one negative, these two are little more than BPR.
    "softmax": NegativeSampler(32),
    "warp": NegativeSampler(32),
}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Hold the settings that ``fit`` accepts for every model that is trained by gradient descent.

    A subclass may define the method ``objective(self, model, graph, batch)`` to compute the whole
    loss of a batch, which replaces the ``loss`` and ``l2`` terms. The batch is whatever the sampler
    yields, moved to the model's device. ``extra_loss`` is still added.

    Args:
        loss: The ranking loss: ``"bpr"``, ``"binary"``, ``"ncf"``, ``"softmax"``, ``"warp"``, or a
            function ``loss(pos, neg)`` of the positive and negative logits. If it is a module, its
            parameters are trained in place.
        sampler: The sampler that draws batches and their negative items. With ``None``, the
            ``"softmax"`` and ``"warp"`` losses get 32 negatives for each positive, ``"ncf"`` gets
            four, and any other loss gets one.
        extra_loss: A function ``extra_loss(model, graph, batch)`` whose result is added to the
            loss. If it is a module, its parameters are trained in place.
        optimizer: ``"adam"``, ``"adamw"``, ``"sgd"``, ``"adagrad"`` or ``"rmsprop"``; or a class,
            ``partial`` or function that is called as ``optimizer(parameters, lr=lr)``. If it has an
            argument named ``model``, it also receives the module that holds those parameters.
        lr: The learning rate.
        anneal: The fraction of the epochs, at the end of training, over which the learning rate
            falls linearly towards 0. A value of 0 keeps the learning rate constant.
        betas: The two decay rates of Adam's moving averages.
        weight_decay: The optimizer's weight decay, which applies to all parameters. ``None`` keeps
            the optimizer's default.
        l2: The weight of the L2 penalty (:func:`~pyg_rec.nn.l2_loss`) on the embeddings of the
            batch's users and items, before any propagation.
        batch_size: The number of positive interactions in a step. It counts positive and negative
            pairs for the ``"ncf"`` loss, and users for a ``UserSampler``. With a ``UserSampler`` or
            a ``SharedSampler``, ``None`` puts the whole graph in each step.
        epochs: The number of epochs to train, or the maximum if there is validation data. With
            ``None``, early stopping on a validation split chooses the number.
        max_epochs: The maximum number of epochs when ``epochs`` is ``None``.
        patience: Stop after this many epochs with no improvement in the validation metric. With
            ``None``, training waits for at least 20 epochs and at least 1,000 steps.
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
    # Not a dataclass field, since a field's default would hide a subclass's method.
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
            raise ValueError(
                f"anneal is a fraction of the epochs, so it must be from 0 to 1, got {self.anneal}"
            )
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise ValueError(f"betas must be two numbers, such as (0.9, 0.999), got {self.betas!r}")
        for beta in self.betas:
            check_number("betas", beta, zero=True, below=1)
        traits = traits_of(self.batch_sampler())
        if self.batch_size is None and not traits.takes_whole_graph:
            raise ValueError(
                "batch_size=None takes the whole graph in each step, which only a SharedSampler "
                "or a UserSampler supports; with another sampler, give a batch_size and an lr that "
                "suits it"
            )
        check_count("max_epochs", self.max_epochs)
        for name in ("batch_size", "epochs", "patience"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.objective is not None:
            return
        if not traits.has_negatives:
            raise ValueError(
                f"a ranking loss needs negatives, but the sampler {self.sampler} draws none; use "
                "NegativeSampler(), or pass an objective that needs no negatives"
            )
        if not traits.negatives_per_user and self.loss_name in ("bpr", "softmax", "warp"):
            raise ValueError(
                f"the {self.loss_name} loss compares a user's items, so it cannot use a sampler "
                "with by='pair'; use by='user' or by='edge'"
            )

    def scorer(self, model: Model, graph: HeteroData) -> BaseScorer:
        """Build the scorer that ranks items with the model's current weights.

        It is called after each validated epoch, and once more for the fitted model. Override it if
        your model does not score by decoding one embedding for each user and item. The scorer must
        share no tensor with the model, whose training may continue.

        Args:
            model: The model that ``build`` returned.
            graph: The training graph.

        Returns:
            A :class:`~pyg_rec.recipes.BaseScorer` over the graph's users and items.

        Example:
            >>> import torch, pyg_rec
            >>> graph = pyg_rec.data.from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 2]]))
            >>> fitted = pyg_rec.fit(graph, "mf", epochs=1, progress=False)
            >>> scorer = fitted.recipe.scorer(fitted.module, graph)
            >>> scorer.scores(torch.tensor([0, 1])).shape
            torch.Size([2, 3])
        """
        return model_scorer(model, graph)

    def unused_settings(self) -> dict[str, str]:
        """Return the settings that other settings make irrelevant, each with the reason."""
        unused: dict[str, str] = {}
        if vars(self).get("objective") is not None:  # A keyword, which cannot read them.
            unused |= dict.fromkeys(("loss", "l2"), "its objective gives the whole loss")
        for name in ("betas", "weight_decay"):
            if not takes_option(self.optimizer, name):
                unused[name] = "its optimizer has no such option, or its partial already sets it"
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
        """The name of the built-in loss, even if it was given as a function or a ``partial``."""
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
        return _DEFAULT_SAMPLERS.get(self.loss_name or "", NegativeSampler())
